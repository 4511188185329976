"""Recordings to work with: info, framecast.open, excerpts, parts, compression and triggers."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import framecast
import h5py
import hdf5plugin
import numpy as np
import pytest
from mcap.reader import make_reader

FIXTURES = Path(__file__).parents[1] / "fixtures"
START_NS = 1_800_000_000 * 10**9
LARGE = (700, 800)


def image(number, shape=LARGE):
    return (np.arange(np.prod(shape)).reshape(shape) % 50 + number).astype("u2")


def send(publisher, numbers, pause=0):
    for number in numbers:
        frame = image(number, publisher.description.shape)
        publisher.publish(
            frame, index=100 + 2 * number, capture_time_ns=START_NS + number * 10**8, control=b"%d" % number
        )
        time.sleep(pause)


def numbers_in(stream):
    assert all(np.array_equal(frame, image(frame.flat[0], frame.shape)) for frame in stream)
    return [int(frame.flat[0]) for frame in stream]


def markers_in(stream):
    return [(position, event.marker.kind) for position, event in stream.events if event.marker]


@pytest.fixture
def recorded(client, start, output, tmp_path):
    """Twelve frames in a run, with three dropped before the sixth."""

    def record(*options, shape=LARGE, pause=0):
        recorder = start("framecast", "record", "cam", "--out", tmp_path / "run.mcap", *options)
        with client.publisher(
            "cam", shape=shape, dtype="u2", control_bytes=2, attributes={"note": "\x1b"}
        ) as camera:
            camera.wait_for(1, 60)
            camera.mark("run_start", {"sample": "tooth"})
            send(camera, range(5), pause)
            camera.declare_dropped(3)
            send(camera, range(5, 12), pause)
            camera.mark("run_end")
        output(recorder)
        return tmp_path / "run.mcap"

    return record


@pytest.mark.parametrize("shape", [LARGE, (5, 6), (2, 3, 400_000)], ids=str)
@pytest.mark.parametrize("options", ["", "--compress zstd", "--compress lz4", "--split-size 3M"])
def test_frames_are_found_by_position_index_and_time(recorded, shape, options):
    with framecast.open(recorded(*options.split(), shape=shape)) as recording:
        assert list(recording) == ["cam"]
        camera = recording["cam"]
        assert (len(camera), camera.description.shape, camera[0].dtype) == (12, shape, "u2")
        order = np.random.default_rng(1).integers(0, 12, 30).tolist()
        with ThreadPoolExecutor(3) as threads:
            assert numbers_in(list(threads.map(camera.__getitem__, order))) == order
        assert numbers_in([camera[-1], camera.by_index(106), camera.at(0.44), camera.at(-5)]) == [11, 3, 4, 0]
        assert numbers_in(camera[2:9:3]) == [2, 5, 8]
        assert numbers_in(camera.between(0.5, 0.8)) == [5, 6, 7]
        assert camera.between(5, 6).shape == (0, *shape)
        assert (camera.control(10), camera.facts["sequence"][5], camera.times[2]) == (b"10", 8, 0.2)
        assert markers_in(camera) == [(0, "run_start"), (12, "run_end")]
        assert [
            (at, event.missed.first, event.missed.count) for at, event in camera.events if event.missed
        ] == [(5, 5, 3)]
        with pytest.raises(KeyError, match="0 frames with the index 101"):
            camera.by_index(101)
        with pytest.raises(IndexError):
            camera[12]
        with pytest.raises(KeyError, match="it has cam"):
            recording["lidar"]
    with pytest.raises(framecast.InvalidArgument, match="closed"):
        camera[0]


@pytest.mark.parametrize("compression", ["zstd", "lz4"])
def test_a_compressed_recording_is_small_and_others_read_it(recorded, compression):
    path = recorded("--compress", compression)
    assert path.stat().st_size < image(0).nbytes
    with path.open("rb") as file:
        messages = list(make_reader(file, validate_crcs=True).iter_messages(topics=["/cam"]))
    assert [message.data[-image(0).nbytes :] for *_, message in messages] == [
        image(n).tobytes() for n in range(12)
    ]


def test_info_tells_what_it_holds(recorded, start, output):
    path = recorded()
    told = json.loads(output(start("framecast", "info", path, "--json")))
    [stream] = told["streams"]
    expected = {
        "name": "cam",
        "frames": 12,
        "bytes": 12 * image(0).nbytes,
        "lost": 3,
        "markers": 2,
        "last_index": 122,
    }
    assert expected.items() <= stream.items()
    assert (told["cut"], stream["description"]["shape"]) == (False, list(LARGE))
    text = output(start("framecast", "info", path))
    assert all(part in text for part in ("cam: 12 frames", "u16[700,800]", "3 lost"))
    assert "\x1b" not in text


def test_damage_spoils_only_its_own_frame_and_a_cut_only_the_end(recorded, start, output):
    path = recorded()
    data = bytearray(path.read_bytes())
    data[int(3.5 * image(0).nbytes)] ^= 1
    path.write_bytes(data[: int(9.5 * image(0).nbytes)])
    with pytest.warns(UserWarning, match="truncated"):
        camera = framecast.open(path)["cam"]
    with pytest.raises(framecast.InvalidArgument, match="checksum"):
        camera[3]
    assert numbers_in(camera[4:]) == [4, 5, 6, 7, 8]
    assert json.loads(output(start("framecast", "info", path, "--json")))["cut"]
    assert "checksum" in start("framecast", "info", path, "--check").communicate(timeout=60)[1]


def test_the_first_releases_recording_and_a_bag_open():
    with (FIXTURES / "recording-1.mcap").open("rb") as file:
        stored = [
            (channel.topic, message.data[int.from_bytes(message.data[:4], "little") :])
            for _, channel, message in make_reader(file).iter_messages()
            if channel.message_encoding == "framecast.frame"
        ]
    recording = framecast.open(FIXTURES / "recording-1.mcap")
    assert (
        sorted(stored)
        == sorted((name, bytes(frame.base)) for name in recording for frame in recording[name])
        != []
    )
    assert len(list(reversed(framecast.open(FIXTURES / "files/bag")["scan"]))) == 6
    assert len(list(reversed(framecast.open(FIXTURES / "files/scan.mcap.zstd")["scan"]))) > 0
    with pytest.raises(framecast.InvalidArgument, match="not an MCAP"):
        framecast.open(FIXTURES / "files/plain.pcap")


def test_the_saved_recording_of_version_2_opens_and_replays(client, start, output):
    saved = FIXTURES / "recording-2.mcap"
    camera = framecast.open(saved)["cam"]
    assert (numbers_in(camera), camera.control(2), camera[3].shape) == ([0, 1, 2, 3], b"2", (2, 6))
    assert replayed(client, start, output, saved) == ["run_start", 0, 1, 2, 3, "run_end"]


def replayed(client, start, output, *arguments):
    with client.subscriber("cam") as subscriber:
        replay = start("framecast", "replay", *arguments, "--speed", "max")
        items = [
            item.marker.kind if isinstance(item, framecast.Event) else numbers_in([item.to_numpy()])[0]
            for item in subscriber.items()
            if isinstance(item, framecast.Frame) or item.marker
        ]
    output(replay)
    return items


def test_an_excerpt_keeps_the_start_of_its_run(recorded, client, start, output):
    path = recorded(pause=0.02)
    logged = framecast.open(path)["cam"].facts["log_time_ns"]
    first, last = ((logged[at : at + 2] - logged[0]).mean() / 1e9 for at in (2, 8))
    assert replayed(client, start, output, path, "--from", first, "--to", last) == [
        "run_start",
        3,
        4,
        5,
        6,
        7,
        8,
    ]
    assert "no frame between" in start("framecast", "replay", path, "--from", 9999).communicate(timeout=60)[1]


def test_parts_stand_alone_and_replay_as_one(recorded, client, start, output, tmp_path):
    path = recorded("--split-size", "5M")
    parts = sorted(tmp_path.glob("*.mcap"))
    assert [part.name for part in parts] == ["run_0000.mcap", "run_0001.mcap", "run_0002.mcap"]
    assert replayed(client, start, output, parts[1]) == ["run_start", 5, 6, 7, 8, 9]
    assert replayed(client, start, output, path) == ["run_start", *range(12), "run_end"]
    parts[1].rename(tmp_path / "aside")
    with pytest.raises(framecast.InvalidArgument, match=r"run_0001\.mcap.* is missing"):
        framecast.open(path)
    forced = start("framecast", "record", "cam", "--out", path, "--split-size", "1G", "--force")
    assert "run_0002.mcap" in forced.communicate(timeout=60)[1]
    (tmp_path / "aside").rename(parts[1])
    unforced = start("framecast", "record", "cam", "--out", path, "--split-size", "1G")
    assert "exists" in unforced.communicate(timeout=60)[1]
    recorded("--split-size", "1G", "--force")
    assert list(tmp_path.glob("*.mcap")) == parts[:1]


def test_parts_end_by_time(recorded, tmp_path):
    recorded("--split-duration", 0.05, shape=(5, 6), pause=0.03)
    parts = [framecast.open(part)["cam"] for part in sorted(tmp_path.glob("*.mcap"))]
    assert [number for part in parts for number in numbers_in(part)] == list(range(12))
    assert len(parts) > 1
    assert all(np.ptp(part.facts["log_time_ns"]) < 0.05e9 for part in parts)


@pytest.mark.parametrize("trigger", ["signal", "stream", "the end"])
def test_only_the_last_seconds_before_a_trigger_are_kept(client, start, output, tmp_path, trigger):
    path = tmp_path / "run.mcap"
    recorder = start(
        "framecast", "record", "cam", "--out", path, "--last", 3, "--trigger", "alarm", "--name", "box"
    )
    alarm = client.publisher("alarm", frame_bytes=1)
    with (
        alarm,
        client.publisher(
            "cam", shape=(5, 6), dtype="u2", control_bytes=2, slots=1, required=["box"]
        ) as camera,
    ):
        alarm.wait_for(1, 60)
        camera.mark("run_start")
        send(camera, range(5))
        camera.acquire(60).release()  # The recorder has had them all.
        time.sleep(3.1)
        send(camera, range(5, 8))
        camera.acquire(60).release()
        assert path.stat().st_size == 0
        if trigger != "the end":
            recorder.send_signal(signal.SIGUSR1) if trigger == "signal" else alarm.publish(b"!")
            deadline = time.monotonic() + 60
            while path.stat().st_size == 0 and time.monotonic() < deadline:
                time.sleep(0.01)
            assert path.stat().st_size > 0
        send(camera, [8])
    output(recorder)
    kept = framecast.open(path)["cam"]
    assert (numbers_in(kept), markers_in(kept)) == ([5, 6, 7, 8], [(0, "run_start")])


def test_the_frames_before_a_silence_are_kept(client, start, output, tmp_path):
    recorder = start("framecast", "record", "cam", "--out", tmp_path / "run.mcap", "--last", 0.01)
    with client.publisher("cam", shape=(5, 6), dtype="u2", control_bytes=2) as camera:
        camera.wait_for(1, 60)
        send(camera, [7], pause=0.5)
    output(recorder)
    assert numbers_in(framecast.open(tmp_path / "run.mcap")["cam"]) == [7]


def test_the_buffer_before_a_trigger_is_bounded(recorded):
    assert numbers_in(framecast.open(recorded("--last", 999, "--buffer-size", "4M"))["cam"]) == [9, 10, 11]


def test_hdf5_has_attributes_markers_losses_and_control_blocks(client, start, output, tmp_path):
    writer = start("framecast", "sub", "cam", "--out", tmp_path / "run.h5")
    with client.publisher(
        "cam", shape=(5, 6), dtype="u2", control_bytes=2, attributes={"λ/nm": "0.1"}, source=4
    ) as camera:
        camera.wait_for(1, 60)
        camera.mark("run_start", {"sample": "tooth\0"})
        send(camera, [0, 1])
        camera.declare_dropped(3)
        send(camera, [12])
        camera.mark("run_end")
    output(writer)
    with h5py.File(tmp_path / "run.h5") as file:
        data, markers, missed = (file["entry"][name] for name in ("data", "markers", "missed"))
        assert numbers_in(data["data"][:]) == [0, 1, 12]
        assert [list(data[name]) for name in ("index", "sequence", "source")] == [
            [100, 102, 124],
            [0, 1, 5],
            [4] * 3,
        ]
        assert (data["time"][1], data["control"][:].tobytes()) == (START_NS + 10**8, b"0\x001\x0012")
        assert dict(file["entry/stream/attributes"].attrs) == {"λ/nm": "0.1"}
        assert (list(markers["kind"].asstr()), list(markers["position"])) == (
            ["run_start", "run_end"],
            [0, 3],
        )
        assert list(file["entry/publishers/event"].asstr()) == ["joined", "finished"]
        assert json.loads(markers["metadata"][0]) == {"sample": "tooth\0"}
        assert [missed[name][0] for name in ("first", "count", "cause", "lost", "position")] == [
            2,
            3,
            b"source",
            True,
            2,
        ]


@pytest.mark.parametrize(
    ("format", "filter"),
    [
        ("bslz4", hdf5plugin.Bitshuffle()),
        ("lz4", hdf5plugin.LZ4()),
        ("zstd", hdf5plugin.Zstd()),
        ("zlib", {"compression": 4}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_compressed_frames_go_into_hdf5_untouched(client, start, tmp_path, format, filter):
    with h5py.File(tmp_path / "made.h5", "w") as file:
        made = file.create_dataset(
            "d", data=[image(number) for number in range(3)], chunks=(1, *LARGE), **filter
        )
        chunks = [made.id.read_direct_chunk((number, 0, 0))[1] for number in range(3)]
    writer = start("framecast", "sub", "cam", "--out", tmp_path / "run.h5")
    with client.publisher("cam", shape=LARGE, dtype="u2", format=format) as camera:
        camera.wait_for(1, 60)
        for chunk in [*chunks, b""]:
            camera.publish(chunk)
    assert "frame 3 is not the 1120000 B" in writer.communicate(timeout=60)[1]
    with h5py.File(tmp_path / "run.h5") as file:
        data = file["entry/data/data"]
        assert [data.id.read_direct_chunk((number, 0, 0))[1] for number in range(3)] == chunks
        assert numbers_in(data[:]) == [0, 1, 2]


def test_a_workers_recording_keeps_what_its_group_gave_up(client, start, output, tmp_path):
    with client.publisher("s", shape=1) as publisher:
        with client.subscriber("s", group="g", attempts=1) as careless:
            publisher.publish([1])
            frame = careless.next(30)
            saver = start(
                "framecast", "sub", "s", "--group", "g", "--attempts", 1, "--out", tmp_path / "s.mcap"
            )
            publisher.wait_for(2, 30)
            frame.release()
            publisher.flush(30)
        publisher.publish([2])
    saver.communicate(timeout=60)
    [stream] = json.loads(output(start("framecast", "info", tmp_path / "s.mcap", "--json")))["streams"]
    assert (stream["frames"], stream["lost"]) == (1, 1)
