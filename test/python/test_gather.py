"""Gather, slices, ordered results, synchronize, patterns, named parts, structured types and assembly."""

import asyncio
import contextlib
import itertools
import socket
from concurrent.futures import ThreadPoolExecutor

import framecast
import numpy as np
import pytest
from framecast import Part

MEMORIES = ["host", *(["pinned", "cuda"] if framecast.cuda_device_count() else [])]
POINT = np.dtype([("xyz", "f4", (3,)), ("ring", ">u2"), ("time", [("s", "u1"), ("ms", "u1")])])
PARTS = {
    "image": Part((4, 5), "uint16"),
    "peaks": Part(9, POINT, varies=True),
    "mask": Part((4, 5), bool),
    "count": Part((), "int64"),
}


def points(count):
    cloud = np.zeros(count, POINT)
    cloud["xyz"], cloud["ring"], cloud["time"]["ms"] = np.arange(3 * count).reshape(-1, 3), 300, 7
    return cloud


def shot(peaks):
    image = np.arange(20, dtype="uint16").reshape(5, 4).T
    return {"image": image, "peaks": points(peaks), "mask": image > 9, "count": peaks}


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
def test_a_gather_gives_blocks_of_some_rows(client, transport, memory):
    blocks = client.gather(
        "s", range(3), depth=4, part=np.s_[2:5], transport=transport, memory=memory, deadline=120
    )
    sent = np.random.default_rng(1).integers(1, 99, (6, 3, 8, 2), np.int8)
    for source in range(3):
        with client.publisher("s", shape=8, dtype="complex_int8", source=source) as publisher:
            for row in range(6 if source else 5):
                publisher.publish(sent[row, source], index=512 * row)
    first, last = blocks
    expected = np.concatenate([sent[:, :, 2:5], np.zeros((2, 3, 3, 2), np.int8)])
    expected[5, 0] = 0
    assert np.array_equal(np.concatenate([first.to_numpy(), last.to_numpy()]), expected)
    assert (last.index, last.step, last.rows, first.present.all()) == (2048, 512, 2, True)
    assert (
        last.present.tolist()
        == last.present_in_memory.to_numpy().tolist()
        == expected[4:, :, 0, 0].astype(bool).tolist()
    )
    stats = blocks.stats()
    assert (stats.blocks, stats.present, stats.absent, stats.late, stats.others) == (2, 17, 1, 0, 0)
    assert 0 < stats.copied <= 17
    assert sorted(account.delivered for account in blocks.accounts()) == [5, 6, 6]


def test_a_view_keeps_its_block_from_being_filled_again(client):
    blocks = client.gather("s", [0], blocks=1)
    publisher = client.publisher("s", shape=2, dtype=POINT)
    for _ in range(2):
        publisher.publish(points(2))
    view = np.asarray(blocks.next(30)["xyz"])
    assert view.tolist() == [[[[0, 1, 2], [3, 4, 5]]]]
    with pytest.raises(framecast.TimedOut, match="holds all the blocks"):
        blocks.next(0.05)
    del view
    assert asyncio.run(blocks.next_async(30)).index == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"part": np.s_[1:9]}, "rows 1:9 are not within a frame's 4"),
        ({"part": np.s_[::2]}, "one slice with no step"),
        ({"part": np.s_[-2:]}, "whole numbers, from 0"),
        ({"byte_range": range(4, 5)}, "bytes 4:5 are not within"),
        ({"sources": range(10**12)}, "over the limit of 1024"),
        ({"persistent": True}, "cannot be persistent"),
    ],
)
def test_a_gather_refuses_bad_options_when_it_opens(client, options, message):
    with client.publisher("s", shape=4), pytest.raises(framecast.InvalidArgument, match=message):
        client.gather("s", **{"sources": [0], **options})


def test_a_gather_cannot_be_required(client):
    blocks = client.gather("s", [0], name="keeper")
    publisher = client.publisher("s", shape=1, required="keeper")
    publisher.publish(b"x")
    with pytest.raises(framecast.Failed, match="give it another name"):
        blocks.next(30)
    publisher.abort()


def test_streams_are_matched_with_no_copy(client):
    matched = client.synchronize(["left", "right", client.subscriber("lidar", transport="udp")], within=0.005)
    for name, times in [("left", range(0, 300, 20)), ("right", range(1, 300, 20)), ("lidar", [38, 150, 243])]:
        with client.publisher(name, shape=(), dtype="int64") as publisher:
            for time in times:
                publisher.publish(time, capture_time_ns=time * 10**6)
    tuples = list(matched)
    assert [[int(np.asarray(frame)) for frame in frames] for frames in tuples] == [
        [40, 41, 38],
        [240, 241, 243],
    ]
    assert not any(frame.copied for frames in tuples for frame in frames)
    assert matched.unmatched() == [13, 13, 1]
    assert [one.stats().delivered for one in matched.subscribers] == [15, 15, 3]


def test_one_thread_can_publish_streams_whose_slots_cannot_hold_a_slow_ones_period(client):
    matched = client.synchronize(["camera", "lidar"], within=0.001, patience=0.05)
    camera, lidar = (client.publisher(name, shape=1, slots=4) for name in ("camera", "lidar"))

    async def replay():
        for time in range(41):
            await camera.publish_async(b"c", 60, capture_time_ns=time * 10**7)
            if time % 10 == 0:
                await lidar.publish_async(b"l", 60, capture_time_ns=time * 10**7)
        await asyncio.gather(camera.finish_async(60), lidar.finish_async(60))

    async def read():
        return [image.sequence async for image, _ in matched]

    async def both():
        return (await asyncio.gather(replay(), read()))[1]

    assert asyncio.run(both()) == [0, 10, 20, 30, 40]


def test_streams_on_different_clocks_say_so_and_a_failure_ends_them(client):
    matched = client.synchronize(["a", "b"], within=0.01, patience=0.1)
    first, second = (client.publisher(name, shape=1) for name in "ab")
    first.publish(b"a", capture_time_ns=0)
    second.publish(b"b", capture_time_ns=37 * 10**9)
    with pytest.raises(framecast.TimedOut, match="37 s apart"):
        matched.next(0.2)
    first.fail("the lens is off")
    with pytest.raises(framecast.Failed, match="the lens is off"):
        matched.next(30)


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("transport", ["local", "udp"])
def test_each_part_of_a_frame_is_an_array_of_its_own(pair, transport, memory):
    publisher, subscriber = pair(parts=PARTS, transport=transport, memory=memory)
    for peaks in (0, 4, 9):
        publisher.publish(shot(peaks))
        frame = subscriber.next(30)
        assert frame.keys() == list(PARTS)
        for name, sent in shot(peaks).items():
            got = frame[name].to_numpy()
            assert (got.dtype, got.tolist() if got.dtype != POINT else got.tobytes()) == (
                np.asarray(sent).dtype,
                np.asarray(sent).tolist() if got.dtype != POINT else sent.tobytes(),
            )
        assert frame["peaks"]["time"]["ms"].to_numpy().tolist() == [7] * peaks


def test_parts_are_filled_and_read_in_place_and_keep_their_frame(pair):
    publisher, subscriber = pair(parts=PARTS, slots=1)
    slot = publisher.acquire()
    np.from_dlpack(slot["image"])[:] = 5
    np.asarray(slot["peaks"])[:2] = points(2)
    slot.trim(2)
    publisher.publish(slot)
    del slot
    frame = subscriber.next(30)
    image, address = np.from_dlpack(frame["image"]), frame.address
    assert (image.ctypes.data, image.sum(), image.flags.writeable) == (address, 100, False)
    assert np.asarray(frame["peaks"]["ring"]).tolist() == [300, 300]
    del frame
    with pytest.raises(framecast.TimedOut):
        publisher.acquire(0.05)
    del image
    publisher.acquire(30)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"peaks": points(10)}, r"the part peaks is up to .*\[9\], and this is .*\[10\]"),
        ({"image": np.zeros((4, 5), "float32")}, r"the part image is uint16\[4, 5\], and this is float32"),
        ({"mask": np.zeros((3, 5), bool)}, "the part mask is bool"),
        ({"extra": 1}, "a frame has the parts"),
    ],
)
def test_an_unfit_part_is_refused(client, change, message):
    with pytest.raises(framecast.InvalidArgument, match=message):
        client.publisher("s", parts=PARTS).publish({**shot(1), **change})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"parts": {"a": Part(2, varies=True), "b": Part(2, varies=True)}}, "only one can"),
        ({"parts": {"a b": Part(2)}}, "not a part's name"),
        ({"parts": {"a": (2, "uint8")}}, "framecast.Part"),
        ({"parts": {"a": Part(2)}, "shape": 2}, "take no shape"),
        ({"dtype": POINT, "frame_bytes": 64}, "need a shape"),
        ({"dtype": [("a", object)], "shape": 1}, "an object array"),
    ],
)
def test_bad_parts_are_refused_when_the_stream_opens(client, options, message):
    with pytest.raises(framecast.InvalidArgument, match=message):
        client.publisher("s", **options)


def test_a_point_cloud_of_varying_length_keeps_its_fields(pair):
    publisher, subscriber = pair({"shape": 100, "dtype": POINT}, shape=100, dtype=POINT)
    publisher.publish(points(14)[::2])
    frame = subscriber.next(30)
    assert (np.asarray(frame).dtype, frame.shape) == (POINT, (7,))
    assert np.asarray(frame).tobytes() == points(14)[::2].tobytes()
    assert np.array_equal(np.from_dlpack(frame["xyz"]), points(14)[::2]["xyz"])
    with pytest.raises(KeyError, match="no part or field 'x'"):
        frame["x"]


@pytest.mark.parametrize(
    "descr", ["[('a', '|O')]", "[('a', '<u4')]", "__import__('os')", "[" * 999, "'<u8'", "[1]"]
)
def test_fields_that_do_not_fit_leave_frames_as_bytes(pair, descr):
    publisher, subscriber = pair(shape=(2, 8), attributes={"numpy.descr": descr})
    publisher.publish(bytes(16))
    assert np.asarray(subscriber.next(30)).shape == (2, 8)


def test_a_command_saves_one_part(client, start, output, tmp_path):
    savers = [
        start("framecast", "sub", "s", "--part", name, "--out", tmp_path / f"{name}.npy")
        for name in ("mask", "peaks", "x")
    ]
    with client.publisher("s", parts=PARTS) as publisher:
        assert "there are image, peaks, mask, count" in savers.pop().communicate(timeout=60)[1]
        publisher.wait_for(2, 60)
        for _ in range(2):
            publisher.publish(shot(9))
    for saver, name in zip(savers, ("mask", "peaks"), strict=True):
        output(saver)
        assert np.array_equal(
            np.load(tmp_path / f"{name}.npy"), np.stack([shot(9)[name]] * 2, dtype=shot(9)[name].dtype)
        )


def test_a_pattern_follows_streams_that_appear(client):
    cameras = client.subscriber("camera/*", publishers=2)
    for name, shape in [("camera/a", 2), ("lidar", 1), ("camera/b", 3)]:
        with client.publisher(name, shape=shape) as publisher:
            for _ in range(2):
                publisher.publish(bytes(shape))
    assert (
        sorted((frame.stream_name, frame.shape) for frame in cameras)
        == [("camera/a", (2,))] * 2 + [("camera/b", (3,))] * 2
    )
    assert sorted(account.stream_name for account in cameras.accounts()) == ["camera/a", "camera/b"]


@pytest.mark.parametrize("memory", MEMORIES)
@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
def test_a_slice_is_an_array_of_its_own_shape(client, transport, memory):
    publisher = client.publisher("s", shape=8, dtype=POINT, partitions=4, source=3)
    rows, head = (
        client.subscriber("s", transport=transport, memory=memory, sources=range(2, 4), **kept)
        for kept in ({"part": np.s_[2:4]}, {"byte_range": np.s_[: POINT.itemsize]})
    )
    publisher.publish(points(8), source=1)
    publisher.publish(points(8))
    frame = rows.next(60)
    assert (frame.source, rows.stats().skipped) == (3, 1)
    assert np.array_equal(frame.to_numpy(), points(8)[2:4])
    assert head.next(60).to_numpy().tolist() == list(points(1).tobytes())


def test_a_pool_of_stages_gives_its_results_in_order_with_what_it_gave_up(client):
    def square(job):
        index = job.input.index
        if index == 20 or (index % 7 == 3 and job.input.attempt == 1):
            raise ValueError(index)
        return np.int64(index**2)

    results = client.subscriber("squares", publishers=3, ordered=True)
    stages = [
        framecast.Stage(
            client.subscriber("s", group="pool"),
            client.publisher("squares", shape=(), dtype="int64", source=number),
            square,
        )
        for number in range(3)
    ]
    seen = []
    with ThreadPoolExecutor(3) as threads:
        for stage in stages:
            threads.submit(stage.run)
        with client.publisher("s", shape=(), dtype="int64") as source:
            for index in range(50):
                source.publish(index)
        with contextlib.suppress(framecast.FramesLost):
            for item in results.items():
                if isinstance(item, framecast.Frame):
                    seen.append(int(np.asarray(item)))
                elif item.kind == "missed":
                    seen.append((item.missed.first, item.missed.count, item.missed.cause))
    assert "1 frames" in results.loss()
    assert seen == [(20, 1, "attempts") if index == 20 else index**2 for index in range(50)]


@pytest.mark.parametrize("memory", MEMORIES)
def test_packets_are_assembled_into_frames_in_any_memory(client, start, tmp_path, memory):
    layout = tmp_path / "layout.toml"
    layout.write_text(
        "frame = { offset = 0, bytes = 1 }\npacket = { offset = 1, bytes = 1 }\n"
        "payload = { offset = 2, bytes = 500 }\npackets = 4\n"
    )
    images = np.random.default_rng(1).integers(0, 256, (3, 4, 500), np.uint8)
    frames = client.subscriber("s", memory=memory)
    options = ["--assemble", layout, "--memory", memory, "--count=3", "--wait-for=1"]
    publisher = start("framecast", "pub", "s", "udp://127.0.0.1:5000", *options)
    frames.description(60)
    with socket.socket(type=socket.SOCK_DGRAM) as sensor:
        for number, packet in itertools.product(range(3), (2, 0, 3, 1)):
            sensor.sendto(bytes([number, packet]) + images[number, packet].tobytes(), ("127.0.0.1", 5000))
    assert [frame.to_numpy().tobytes() for frame in frames] == [image.tobytes() for image in images]
    assert publisher.wait(60) == 0
