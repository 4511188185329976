"""Nothing is lost by default, and never in silence."""

import asyncio
import contextlib
import itertools
import os
import re
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import framecast
import numpy as np
import pytest

KEEPER = """
import framecast, sys, time
keeper = framecast.connect().subscriber("s", name="keeper", transport=transport)
for _ in range(500):
    with keeper.next() as frame:
        last = frame.sequence
time.sleep(0.5)
print(last)
time.sleep(60 if killed else 0)
"""


@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
@pytest.mark.parametrize("killed", [True, False], ids=["killed", "closed"])
def test_a_keepers_successor_gets_all_that_it_did_not_release(
    client, start, python, tmp_path, transport, killed
):
    np.save(tmp_path / "in.npy", np.arange(4000, dtype="u4")[:, None])
    client.streams()  # This process hosts the registry.
    publisher = start("framecast", "pub", "s", tmp_path / "in.npy", "--require", "keeper")
    first = python(f"transport, killed = {transport!r}, {killed}", KEEPER)
    assert first.stdout.readline() == "499\n"
    if killed:
        first.kill()
    first.wait()
    got = [
        (int(frame.to_numpy()[0]), frame.attempt)
        for frame in client.subscriber("s", name="keeper", transport=transport)
    ]
    assert [number for number, _ in got] == list(range(500, 4000))
    assert (got[0][1], got[-1][1]) == (2, 1)
    assert publisher.wait(60) == 0


def test_a_frame_whose_block_raises_goes_to_the_keepers_successor(pair, client):
    publisher, keeper = pair({"name": "keeper"}, shape=4, required="keeper")
    send(publisher, 3)
    keeper.next(30).release()
    with contextlib.suppress(OSError), keeper, keeper.next(30):
        raise OSError("the disk is full")
    successor = client.subscriber("s", name="keeper")
    assert [successor.next(30).sequence for _ in range(2)] == [1, 2]


FAILING_KEEPERS = {
    "uncaught": "save(keeper.next())",
    "caught": """
        try:
            save(keeper.next())
        except OSError:
            sys.exit(1)
        """,
    "swallowed": """
        with contextlib.suppress(OSError):
            save(keeper.next().to_numpy())
        del keeper
        """,
    "no traceback": "int(keeper.next())",
    "closed afterwards": """
        with contextlib.suppress(TypeError, ValueError):
            int(keeper.next())
        keeper.close()
        """,
    "finally": """
        try:
            [keeper.next().sequence, save(None)]
        finally:
            keeper.close()
        """,
    "thread": """
        thread = threading.Thread(target=lambda: save(keeper.next()))
        thread.start()
        thread.join()
        time.sleep(6)
        os.kill(os.getpid(), 9)
        """,
}


@pytest.mark.parametrize("way", FAILING_KEEPERS)
def test_a_frame_that_an_exception_drops_goes_to_the_keepers_successor(client, python, way):
    prologue = """
        import contextlib, framecast, os, sys, threading, time
        def save(frame):
            raise OSError("the disk is full")
        keeper = framecast.connect().subscriber("s", name="keeper")
        keeper.next()
        """
    publisher = client.publisher("s", shape=4, required="keeper")
    first = python(prologue, FAILING_KEEPERS[way])
    send(publisher, 3)
    first.wait(60)
    successor = client.subscriber("s", name="keeper")
    frame = successor.next(30)
    publisher.abort()
    assert (frame.sequence, frame.attempt) == (1, 2)


@pytest.mark.parametrize("way", ["release", "done", "batch", "close", "ask", "wait"])
def test_a_keeper_that_takes_just_its_frames_lets_the_publisher_finish(pair, way):
    publisher, keeper = pair({"name": "keeper"}, shape=4, required="keeper")
    send(publisher, 1)
    if way in ("release", "done"):
        getattr(keeper.next(30), way)()
    elif way == "batch":
        framecast.done(keeper.next_batch(1, 30))
    else:
        keeper.next(30)
    if way == "close":
        keeper.close()
    elif way == "ask":
        with pytest.raises(TimeoutError):
            keeper.next(0)
    publisher.finish(30)
    assert publisher.stats().dropped_subscribers == 0


def test_a_keeper_may_drop_the_last_frame_and_wait_for_the_publishers_process(client, start, tmp_path):
    np.save(tmp_path / "in.npy", np.zeros((3, 4), "u1"))
    keeper = client.subscriber("s", name="keeper")
    publisher = start("framecast", "pub", "s", tmp_path / "in.npy", "--require", "keeper")
    assert [keeper.next(30).sequence for _ in range(3)] == [0, 1, 2]
    assert publisher.wait(60) == 0


def test_one_thread_may_be_the_publisher_and_the_keeper_of_one_slot(pair):
    publisher, keeper = pair({"name": "keeper"}, shape=4, slots=1, required="keeper")
    send(publisher, 1)
    keeper.next(30)
    send(publisher, 1)
    with keeper.next(30) as frame:
        assert frame.sequence == 1


@pytest.mark.parametrize("transport", ["local", "tcp"])
def test_a_keeper_that_waits_goes_on_when_its_window_is_dropped(client, start, tmp_path, transport):
    np.save(tmp_path / "in.npy", np.zeros((9, 4), "u1"))
    keeper = client.subscriber("s", name="keeper", transport=transport)
    start("framecast", "pub", "s", tmp_path / "in.npy", "--require", "keeper", "--slots", 2)
    held = [keeper.next(30), keeper.next(30)]

    async def drop_while_waiting():
        asyncio.get_running_loop().call_later(0.3, held.clear)
        return (await asyncio.wait_for(keeper.next_async(), 30)).sequence

    assert asyncio.run(drop_while_waiting()) == 2


def test_a_keepers_loop_lets_one_publisher_finish_while_another_goes_on(client):
    keeper = client.subscriber("s", name="keeper")
    brief, lasting = (client.publisher("s", shape=4, required="keeper", source=n) for n in range(2))
    assert [keeper.receive(30).kind for _ in range(2)] == ["joined", "joined"]
    send(brief, 1)
    with ThreadPoolExecutor() as threads:
        finishing = threads.submit(brief.finish, 30)
        held = list(itertools.islice(keeper.items(), 2))
        assert held[-1].kind == "finished"
        del held
        with pytest.raises(TimeoutError):
            keeper.next(0)
        finishing.result()
    lasting.abort()


@pytest.mark.parametrize("fails", [True, False], ids=["fails", "succeeds"])
def test_frames_held_past_the_end_go_to_a_successor_if_the_keeper_fails(pair, client, fails):
    publisher, keeper = pair({"name": "keeper"}, shape=4, required="keeper")
    send(publisher, 20)
    with ThreadPoolExecutor() as threads:
        finishing = threads.submit(publisher.finish, 60)
        with contextlib.suppress(OSError), keeper:
            frames = list(keeper)
            if fails:
                raise OSError("the disk is full")
        if fails:
            with client.subscriber("s", name="keeper") as successor:
                assert [frame.sequence for frame in successor] == list(range(20))
        finishing.result()
    assert len(frames) == 20


def test_a_publisher_waits_for_a_subscriber_that_has_yet_to_find_the_new_registry(python):
    host = python("import framecast, time; client = framecast.connect(); print(); time.sleep(60)")
    host.stdout.readline()
    reader = python('import framecast; feed = framecast.connect().subscriber("s"); print(); feed.next(30)')
    reader.stdout.readline()
    with framecast.connect() as client:
        host.send_signal(signal.SIGSTOP)
        os.waitpid(host.pid, os.WUNTRACED)
        publisher = client.publisher("s", shape=4)
        assert publisher.stats().subscribers == 1
        send(publisher, 1)
        assert reader.wait(60) == 0


def test_a_viewer_that_hangs_behind_a_required_relay_stops_nobody(client, start):
    viewer, reader = client.subscriber("t", delivery="latest"), client.subscriber("t")
    relay = start("framecast", "relay", "s", "t", "--name", "relay", "--transport", "tcp", "--wait-for", 2)
    with client.publisher("s", shape=4, slots=8, required="relay") as publisher:
        send(publisher, 1)
        held = viewer.next(60)
        send(publisher, 200)
    assert (len([frame.sequence for frame in reader]), held.sequence, relay.wait(60)) == (201, 0, 0)


def test_a_persistent_subscribers_loss_belongs_to_its_own_run(client):
    guest = client.subscriber("s", persistent=True)
    with client.publisher("s", shape=4, slots=8, live=True) as publisher:
        send(publisher, 20)
    with pytest.raises(framecast.Failed, match="12 frames") as failure:
        [frame.sequence for frame in guest]
    assert guest.loss() == str(failure.value)
    with client.publisher("s", shape=4, slots=8, live=True) as publisher:
        send(publisher, 4)
    assert ([frame.sequence for frame in guest], guest.loss()) == ([0, 1, 2, 3], "")


def test_a_guest_that_falls_behind_raises_with_the_ranges(pair):
    publisher, guest = pair(shape=4, slots=8, live=True)
    with publisher:
        for _ in range(100):
            publisher.publish(b"abcd", timeout=0)
    with pytest.raises(framecast.FramesLost, match=r"were lost: 0-91 \(lagged\)") as failure:
        [frame.sequence for frame in guest]
    assert guest.loss() == str(failure.value)
    assert guest.accounts()[0].missed == [framecast.Missed(0, 92, "lagged", lost=True)]


@contextlib.contextmanager
def pool(client, work, size=3):
    """Gives a list, which has the events and the indices of the pool's results once the block has ended."""
    results, got = client.subscriber("results", publishers=size), []

    def collect():
        with contextlib.suppress(framecast.Failed):
            got.extend(getattr(item, "index", item) for item in results.items())
        got.append(results.loss())

    stages = [
        framecast.Stage(
            client.subscriber("s", **({"group": "pool"} if size > 1 else {})),
            client.publisher("results", shape=4, source=source),
            work,
        )
        for source in range(size)
    ]
    with ThreadPoolExecutor(size + 1) as threads:
        running = [threads.submit(collect), *(threads.submit(stage.run) for stage in stages)]
        yield got
        for future in running:
            future.result(120)


def send(publisher, count):
    for _ in range(count):
        publisher.publish(b"abcd", timeout=60)


def events(got, kind):
    return [item for item in got if isinstance(item, framecast.Event) and item.kind == kind]


def test_a_pool_reports_a_sources_drop_once(client):
    with pool(client, lambda job: job.input) as got, client.publisher("s", shape=4, source=9) as publisher:
        send(publisher, 20)
        publisher.declare_dropped(5)
        send(publisher, 20)
    assert [(event.source, event.missed.count, event.missed.cause) for event in events(got, "missed")] == [
        (9, 5, "source")
    ]
    assert got[-1] == ""


def test_a_crash_before_a_stage_is_told_beyond_it(client):
    with pool(client, lambda job: job.input, 1) as got:
        crashing = client.publisher("s", shape=4, source=9)
        send(crashing, 5)
        crashing.flush(60)
        crashing.abort()
        with client.publisher("s", shape=4, source=9) as publisher:
            send(publisher, 5)
    assert [event.source for event in events(got, "upstream_failed")] == [9]
    assert [item for item in got if isinstance(item, int)] == 2 * list(range(5))


def test_one_frame_that_makes_the_work_raise_ends_no_worker_and_is_accounted_for(client, caplog):
    def work(job):
        if job.input.sequence == 10:
            raise ArithmeticError("a bad frame")

    with pool(client, work) as got, client.publisher("s", shape=4) as publisher:
        send(publisher, 60)
    assert sorted(item for item in got if isinstance(item, int)) == [*range(10), *range(11, 60)]
    assert [(event.missed.count, event.missed.cause) for event in events(got, "missed")] == [(1, "attempts")]
    assert "(attempts)" in got[-1]
    assert publisher.stats().given_up == 1
    assert caplog.text.count("ArithmeticError: a bad frame") == 3


def test_a_worker_whose_work_always_raises_gives_up(client):
    stage = framecast.Stage(
        client.subscriber("s", group="pool"), client.publisher("results", shape=4), lambda job: 1 / 0
    )
    publisher = client.publisher("s", shape=4)
    send(publisher, 30)
    with pytest.raises(ZeroDivisionError):
        stage.run()


@pytest.mark.parametrize("crashes", [True, False], ids=["crashes", "finishes"])
def test_attributes_follow_a_restart(client, crashes):
    stayed = client.subscriber("s", publishers=1 if crashes else 2)
    first = client.publisher("s", shape=4, attributes={"exposure_ms": "10"})
    send(first, 1)
    before = stayed.next(30)
    first.abort() if crashes else first.close()
    second = client.publisher("s", shape=4, attributes={"exposure_ms": "20"})
    newcomer = client.subscriber("s")
    send(second, 1)
    (stream,) = client.streams()
    now = [
        stayed.next(30).description,
        stayed.description(),
        newcomer.description(),
        stream.description,
        stream.publishers[0].description,
    ]
    assert [description.attributes for description in now] == 5 * [{"exposure_ms": "20"}]
    assert before.description == stayed.accounts()[0].description == first.description


@pytest.mark.parametrize("order", [1, -1], ids=["publisher_first", "subscriber_first"])
def test_a_notebook_cell_can_be_edited_and_run_again(order):
    opening = ['camera = client.publisher("s", shape=(side, side))', 'feed = client.subscriber("s")'][::order]
    passing = ['camera.publish(np.full((side, side), run, "u1"))', "image = np.asarray(feed.next(30))"]
    notebook = {"framecast": framecast, "np": np}
    for run, side in enumerate([4, 8, 8, 2]):
        notebook.update(run=run, side=side)
        exec("\n".join(["client = framecast.connect()", *opening, *passing]), notebook)
        assert np.array_equal(notebook["image"], np.full((side, side), run))
    notebook.clear()


def test_workers_that_hang_inside_with_stop_nobody(client):
    publisher = client.publisher("s", shape=(64, 64), dtype="u2", slots=4, stall_limit=0.5)
    lossless = client.subscriber("s")
    workers = [client.subscriber("s", group="pool", attempts=10) for _ in range(5)]
    over, done, hung = threading.Event(), set(), []

    def work(number):
        with contextlib.suppress(framecast.Error):
            for frame in workers[number]:
                with frame:
                    image = np.asarray(frame)
                    if number < 4 and frame.sequence >= 20 * number and not over.is_set():
                        hung.append(number)
                        over.wait(120)
                    assert (image == frame.sequence).all()
                    done.add(frame.sequence)

    with ThreadPoolExecutor(6) as threads:
        running = [threads.submit(work, number) for number in range(5)]
        reading = threads.submit(lambda: [int(frame.to_numpy()[0, 0]) for frame in lossless])
        try:
            for number in range(150):
                publisher.publish(np.full((64, 64), number, "u2"), timeout=30)
            publisher.finish(60)
            assert (sorted(hung), done) == ([0, 1, 2, 3], set(range(150)))
            assert reading.result(60) == list(range(150))
        finally:
            over.set()
            for subscriber in [lossless, *workers]:
                subscriber.close()
        for future in running:
            future.result()


def resident_mb():
    return int(re.search(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1000


@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
def test_markers_for_a_stopped_viewer_take_bounded_memory(client, start, transport):
    publisher = client.publisher("s", shape=4)
    viewer = start("framecast", "sub", "s", "--delivery", "latest", "--transport", transport)
    publisher.wait_for(1, 60)
    viewer.send_signal(signal.SIGSTOP)
    before = resident_mb()
    for _ in range(8000):
        publisher.mark("remark", {"header": "h" * 60_000})
        send(publisher, 1)
    assert resident_mb() - before < 100  # All of them are 480 MB.


def test_a_groups_gap_is_counted_however_often_another_has_formed_meanwhile(client):
    publisher = client.publisher("s", shape=1)

    def form_and_leave(group):
        client.subscriber("s", group=group).close()
        deadline = time.monotonic() + 30
        while publisher.stats().subscribers > 0:
            assert time.monotonic() < deadline
            time.sleep(0.001)

    form_and_leave("rare")
    for _ in range(70):
        form_and_leave("frequent")
    for _ in range(3):
        publisher.publish([1])
    publisher.flush(30)
    with client.subscriber("s", group="rare"):
        assert publisher.stats().given_up == 3
