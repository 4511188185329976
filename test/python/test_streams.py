"""What the SDK offers, in Python's habits."""

import asyncio
import dataclasses
import inspect
import itertools
import re
import select
import threading
import time
import typing
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import framecast
import numpy as np
import pytest

HEADERS = Path(__file__).parents[2] / "include/framecast"


def send(publisher, numbers):
    with publisher:
        for number in numbers:
            publisher.publish(np.full(4, number, "u1"), timeout=30)


def test_iteration_gives_events_in_their_places_and_ends(pair):
    publisher, subscriber = pair(shape=4, attributes={"lens": "é"}, name="camera")
    with publisher:
        publisher.mark("run_start", {"sample": "tooth"})
        publisher.publish(b"abcd")
        publisher.declare_dropped(2)
        publisher.publish(b"efgh")
    joined, marker, first, gap, second, finished = subscriber.items()
    assert (joined.kind, joined.message, finished.kind) == ("joined", "camera", "finished")
    assert marker.marker == framecast.Marker("run_start", {"sample": "tooth"})
    assert gap.missed == framecast.Missed(1, 2, "source", lost=True)
    assert (bytes(first), bytes(second), second.sequence) == (b"abcd", b"efgh", 3)
    [account] = subscriber.accounts()
    assert (account.published, account.delivered, account.missed, account.state) == (
        4,
        2,
        [gap.missed],
        "finished",
    )
    assert subscriber.description() == publisher.description
    assert (subscriber.stats().lost, publisher.stats().published) == (2, 4)
    with pytest.raises(EOFError):
        subscriber.next()


@pytest.mark.parametrize("reason", ["the lens fell off", "\udc80" + "é" * 1_000_000], ids=["plain", "huge"])
def test_an_exception_fails_the_stream_after_its_frames(pair, reason):
    publisher, subscriber = pair(shape=4)

    def numbers():
        yield 1
        raise OSError(reason)

    with pytest.raises(OSError, match=reason[1:9]):
        send(publisher, numbers())
    assert bytes(subscriber.next(10)) == b"\1" * 4
    with pytest.raises(framecast.Failed, match=f"OSError: .*{reason[1:9]}"):
        subscriber.next(10)


def test_a_dropped_publisher_finishes_and_an_aborted_one_crashes(client):
    dropped, aborted = client.subscriber("a"), client.subscriber("b", restart_limit=0)
    client.publisher("a", shape=4).publish(b"abcd")
    assert [bytes(frame) for frame in dropped] == [b"abcd"]
    client.publisher("b", shape=4).abort()
    with pytest.raises(framecast.Failed):
        aborted.next(30)


def test_a_clients_own_publisher_is_found_just_after_the_registry_changes_hands():
    first = framecast.connect()
    first.streams()
    with framecast.connect() as client:
        publisher = client.publisher("s", shape=4)
        first.close()
        subscriber = client.subscriber("s")
        publisher.publish(b"abcd")
        assert bytes(subscriber.next(10)) == b"abcd"


def test_batches(pair):
    publisher, subscriber = pair(shape=4, slots=8)
    slots = publisher.acquire_batch(5)
    for number, slot in enumerate(slots):
        slot.write(bytes([number] * 4))
    with pytest.raises(framecast.InvalidArgument, match="too large"):
        publisher.publish_batch(slots, [{"nbytes": 1 + number} for number in range(5)])
    with pytest.raises(framecast.InvalidArgument, match="already"):
        publisher.publish_batch([slots[0], slots[0]])
    assert publisher.publish_batch(slots, [{"index": 10 * number} for number in range(5)]) == 0
    frames = subscriber.next_batch(64, 10)
    assert [(frame.index, bytes(frame)[0]) for frame in frames] == [
        (10 * number, number) for number in range(5)
    ]
    kept = np.asarray(frames[2])
    framecast.done(frames)
    assert len(publisher.acquire_batch(8)) == 7
    assert kept[0] == 2


@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
def test_a_worker_that_keeps_its_last_view_still_finishes(pair, transport):
    publisher, worker = pair({"group": "pool", "transport": transport}, shape=4)
    seen = []
    with ThreadPoolExecutor() as threads:
        sending = threads.submit(send, publisher, range(10))
        for frame in worker:
            try:
                with frame:
                    view = np.asarray(frame)
                    seen.append((int(view[0]), frame.attempt))
                    if seen[-1] in [(3, 1), (9, 1)]:
                        raise ArithmeticError
            except ArithmeticError:
                pass
        sending.result()
    assert sorted(seen) == sorted([*((number, 1) for number in range(10)), (3, 2), (9, 2)])
    [group] = publisher.groups()
    assert (group.delivered, group.lost, group.redelivered, publisher.stats().dropped_subscribers) == (
        10,
        0,
        2,
        0,
    )


def test_a_subscriber_that_hoards_frames_is_told(pair):
    publisher, subscriber = pair({"slots": 1}, shape=4)
    publisher.publish(b"abcd")
    publisher.publish(b"efgh")
    held = subscriber.next(10)
    with (
        pytest.warns(RuntimeWarning, match="tensors that view it"),
        pytest.raises(TimeoutError, match="holds all"),
    ):
        subscriber.next(3.2)
    held.release()
    assert bytes(subscriber.next(10)) == b"efgh"


def test_latest_history_names_and_the_registry(client):
    publisher = client.publisher("s", shape=4, history=3, name="camera")
    for number in range(5):
        publisher.publish(bytes([number] * 4))
    with pytest.raises(framecast.TimedOut, match='"viewer" is missing'):
        publisher.wait_for("viewer", 0.01)
    late, viewer = client.subscriber("s", history=2), client.subscriber("s", delivery="latest", name="viewer")
    publisher.wait_for(["viewer"], 10)
    publisher.wait_for(np.int64(2), 10)
    assert select.select([viewer], [], [], 10)[0]
    assert (late.next(10).sequence, viewer.next(10).sequence) == (3, 4)
    [stream] = client.streams()
    assert (stream.name, stream.description, stream.publishers[0].name) == (
        "s",
        publisher.description,
        "camera",
    )
    assert len(stream.subscribers) == 2


def test_a_subscriber_that_does_not_forward_is_listed_below_one_that_does(client):
    publisher = client.publisher("s", shape=4, transport="tcp")
    leaf, top = client.subscriber("s", name="leaf", forward=False), client.subscriber("s", name="top")
    publisher.wait_for(2, 30)
    deadline = time.monotonic() + 30
    while not (stream := client.streams()[0]).publishers[0].tree:
        assert time.monotonic() < deadline
        time.sleep(0.05)
    places = [(stream.subscribers[index].name, depth) for index, depth in stream.publishers[0].tree]
    assert places == [("top", 0), ("leaf", 1)]
    publisher.publish(b"abcd")
    assert bytes(leaf.next(30)) == bytes(top.next(30)) == b"abcd"


@pytest.mark.parametrize("in_place", [True, False])
def test_a_stage_passes_on_all_but_the_payload(client, pair, in_place):
    publisher, subscriber = pair(shape=4, control_bytes=2, source=5)
    output, reader = client.publisher("t", shape=4, control_bytes=2), client.subscriber("t")

    def double(job):
        job.publish = job.input.index != 11
        if not in_place:
            return np.asarray(job.input) * 2
        np.multiply(job.input, 2, out=np.asarray(job.output))
        return None

    publisher.mark("run_start")
    for index in (10, 11):
        publisher.publish(b"\1\2\3\4", index=index, capture_time_ns=77, control=b"hi")
    publisher.declare_dropped(3)
    publisher.fail("no beam")
    with pytest.raises(framecast.Failed, match="no beam"):
        framecast.Stage(subscriber, output, double).run()
    _, marker, frame, gap, failed = itertools.islice(reader.items(), 5)
    assert (marker.marker.kind, marker.source, gap.missed.count) == ("run_start", 5, 3)
    assert (bytes(frame), frame.source, frame.index, frame.capture_time_ns, frame.control) == (
        b"\2\4\6\10",
        5,
        10,
        77,
        b"hi",
    )
    assert "no beam" in failed.message


def test_the_work_of_a_stage_may_release_its_input(client, pair):
    def copy(job):
        with job.input:
            return bytes(job.input)

    publisher, subscriber = pair(shape=4)
    output, reader = client.publisher("t", shape=4), client.subscriber("t")
    publisher.publish(b"abcd")
    stage = framecast.Stage(subscriber, output, copy)
    for _ in ("joined", "frame"):
        stage.step(10)
    assert bytes(reader.next(10)) == b"abcd"


def test_the_end_of_something_else_is_not_the_end_of_a_stage(client, pair):
    publisher, subscriber = pair(shape=4)
    output, reader, other = client.publisher("t", shape=4), client.subscriber("t"), client.subscriber("u")
    publisher.publish(b"abcd")
    other.close()
    with pytest.raises(framecast.Failed, match="work reads has ended"):
        framecast.Stage(subscriber, output, lambda _: other.next()).run()
    with pytest.raises(framecast.Failed):
        next(reader)


def test_a_channel_carries_bytes_and_arrays_both_ways(client):
    table = np.arange(12, dtype=">i4").reshape(3, 4).T
    with client.channel("console", "detector") as console:
        detector = client.channel("detector", "console")
        for message in (b"start", b"", table):
            console.send(message, 30)
        detector.send(bytearray(b"ok"), 30)
        assert (bytes(console.receive(30)), console.path().transport) == (b"ok", "tcp")
        with pytest.raises(framecast.InvalidArgument, match="encode"):
            console.send("text")
    assert [bytes(message) for message in detector] == [b"start", b"", table.astype("<i4").tobytes()]


def test_asyncio_runs_both_ends_in_one_thread(client, pair):
    publisher, subscriber = pair(shape=4, slots=4)

    async def produce():
        async with publisher:
            await publisher.wait_for_async(1)
            for number in range(50):
                await publisher.publish_async(bytes([number] * 4))

    async def consume():
        return [bytes(frame)[0] async for frame in subscriber]

    async def converse():
        async with framecast.connect() as own, client.channel("b", "a") as other:
            one = own.channel("a", "b")
            reply = asyncio.ensure_future(other.receive_async())
            await one.send_async(b"hello")
            return bytes(await reply)

    async def main():
        for _ in range(3):
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(subscriber.next_async(), 0.01)
        with pytest.raises(framecast.TimedOut):
            await subscriber.next_batch_async(2, 0.01)
        assert await subscriber.description_async() == publisher.description
        return await asyncio.wait_for(asyncio.gather(consume(), consume(), produce(), converse()), 60)

    one, other, _, reply = asyncio.run(main())
    assert (sorted(one + other), reply) == (list(range(50)), b"hello")


def test_closing_ends_another_threads_loop(pair):
    _publisher, subscriber = pair(shape=4)
    reading = threading.Thread(target=list, args=[subscriber])
    reading.start()
    subscriber.close()
    reading.join(30)
    assert not reading.is_alive()


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda client: client.publisher("s"), ValueError, "needs a shape"),
        (lambda client: client.publisher("a//b", shape=1), ValueError, "not a valid stream name"),
        (lambda client: client.publisher(7, shape=1), ValueError, "stream must be a string"),
        (lambda client: client.publisher("s", shape=(-1,)), ValueError, "shape must be whole numbers"),
        (
            lambda client: client.publisher("s", shape=1, slots=2.5),
            ValueError,
            "slots must be a whole number",
        ),
        (lambda client: client.publisher("s", shape=1, dtype="pixel"), ValueError, "one of uint8"),
        (
            lambda client: client.publisher("s", shape=1, attributes={"gain": 2}),
            ValueError,
            "strings to strings",
        ),
        (lambda client: client.publisher("s", shape=1, memory="gpu"), ValueError, "host, pinned"),
        (lambda client: client.publisher("s", shape=1, memory="cuda:99"), framecast.Unavailable, "GPU"),
        (
            lambda client: client.publisher("s", frame_bytes=framecast.limits.frame_bytes + 1),
            ValueError,
            "over the limit",
        ),
        (lambda client: client.publisher("s", shape=1).publish(b"x", index=-1), ValueError, "index must be"),
        (lambda client: client.publisher("s", shape=1).publish(b"x", indx=1), TypeError, "indx"),
        (lambda client: client.publisher("s", shape=1).mark("begin"), ValueError, "run_start"),
        (lambda client: client.publisher("s", shape=1).declare_dropped(-1), ValueError, "count must be"),
        (
            lambda client: client.subscriber("s", delivery="newest"),
            ValueError,
            "one of lossless, best-effort",
        ),
        (lambda client: client.subscriber("s", deadline=float("nan")), ValueError, "deadline must be"),
        (lambda client: client.subscriber("s").next(float("nan")), ValueError, "timeout must be"),
        (lambda client: client.subscriber("s").next(0), TimeoutError, "no publisher has come"),
        (lambda client: client.subscriber("s").next_batch(0), ValueError, "most must be"),
        (
            lambda client: [client.publisher("s", shape=1), client.subscriber("s", shape=2)],
            framecast.Conflict,
            "conflicts",
        ),
        (lambda _: framecast.connect("127.0.0.1:9").streams(), ConnectionError, "cannot reach the daemon"),
    ],
)
def test_a_mistake_raises_its_cause(client, call, kind, message):
    with pytest.raises(kind, match=message):
        call(client)


def cpp_fields(header, struct):
    body = re.search(rf"^struct {struct}\b.*?^}};", (HEADERS / header).read_text(), re.M | re.S)[0]
    return set(re.findall(r"^  [\w:<>]+ (\w+)(?:\{\}| = .*);", body, re.M))


@pytest.mark.skipif(not HEADERS.exists(), reason="the C++ headers are not here")
def test_every_cpp_option_and_counter_is_offered():
    client = framecast.Client
    for name, method in [
        ("client", client),
        ("publisher", client.publisher),
        ("subscriber", client.subscriber),
        ("channel", client.channel),
    ]:
        offered = set(inspect.signature(method).parameters) - {"self", "stream", "peer", "parts"}
        offered = {{"part": "rows", "byte_range": "bytes"}.get(option, option) for option in offered}
        assert cpp_fields(f"{name}.hpp", f"{name.title()}Options") | {"name"} == offered | {"name"}
    for name, stats in [("publisher", framecast.PublisherStats), ("subscriber", framecast.SubscriberStats)]:
        assert cpp_fields(f"{name}.hpp", stats.__name__) == {
            field.name for field in dataclasses.fields(stats)
        }


def test_all_that_is_public_has_a_docstring_and_types():
    for name in set(framecast.__all__) - {"limits"}:
        public = getattr(framecast, name)
        if typing.get_origin(public) is typing.Literal:  # A list of words cannot have a docstring.
            continue
        members = [
            member
            for key, member in vars(public).items()
            if key[0] != "_" and (callable(member) or isinstance(member, property))
        ]
        assert all(each.__doc__ for each in [public, *members]), name
    assert {"py.typed", "_core.pyi"} <= {path.name for path in Path(framecast.__file__).parent.iterdir()}


@pytest.mark.parametrize("name", ["u8", "i8", "f16"])
def test_a_type_name_that_means_another_width_in_cpp_is_refused(client, name):
    with pytest.raises(framecast.InvalidArgument, match="bits in C"):
        client.publisher("s", shape=1, dtype=name)


@pytest.mark.parametrize(
    ("reading", "required"),
    [({"group": "pool"}, []), ({"name": "keeper"}, ["keeper"])],
    ids=["worker", "required"],
)
def test_a_stages_result_outlives_it_once_its_frame_is_done(client, pair, reading, required):
    publisher, reader = pair(reading, shape=1, required=required)
    stage = framecast.Stage(reader, client.publisher("results", shape=4_000_000), lambda job: None)
    collector = client.subscriber("results", transport="udp")
    for _ in range(4):
        publisher.publish(b"x")
    for _ in range(5):
        stage.step(60)
    stage.abort()
    assert [collector.next(60).sequence for _ in range(4)] == [0, 1, 2, 3]


def test_frames_that_no_worker_marks_done_are_warned_of(pair, capfd):
    publisher, worker = pair({"group": "pool", "attempts": 1}, shape=1)
    publisher.publish(b"x")
    worker.next(60).release()
    publisher.finish(60)
    assert 'no worker of "pool" marked done were given up; it lost 1 of 1' in capfd.readouterr().err
