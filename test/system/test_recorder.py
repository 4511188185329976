"""`record` through restarts, signals and mistakes, and `replay` of damage and of several publishers."""

import collections
import itertools
import random
import signal
import time
import zlib

import numpy as np
import pytest
from mcap.records import Chunk, DataEnd, Footer
from mcap.stream_reader import StreamReader
from mcap_files import Frame, events_in, frames_in, record, write_story
from numbered import FRAME_BYTES, NUMBERED_FRAMES, Camera, numbered, numbers_in
from testbed import BIN, wait_until


def numbers_of(frames):
    return [int.from_bytes(frame.payload[:4], "little") for frame in frames]


def await_recorded(path, number):
    wait_until(lambda: path.exists() and numbered([number]).tobytes() in path.read_bytes(), f"frame {number}")


def film(host, stream, numbers, *arguments):
    camera = Camera(host, stream, *arguments)
    camera.send(numbers)
    camera.finish()


def test_a_stream_that_starts_again_is_recorded_while_another_runs_and_replays_whole(host, tmp_path):
    path = tmp_path / "out.mcap"
    recorder = record(host, path, "a", "b", "--restart-limit", 0)
    other = Camera(host, "b")
    other.send([1000])
    film(host, "a", range(50))
    wait_until(lambda: b'"finished"' in path.read_bytes(), "the first run's end")
    np.save(tmp_path / "small.npy", numbered(range(50, 100), 8))
    host.start("framecast", "pub", "a", tmp_path / "small.npy").succeed()
    other.finish()
    recorder.succeed()
    assert numbers_of(frames_in(path)["a"]) == list(range(100))

    subscriber = host.start("framecast", "sub", "a", "--out", tmp_path / "a", "--json")
    host.start("framecast", "replay", path, "--stream", "a", "--speed", "max").succeed()
    assert [account["description"]["frame_bytes"] for account in subscriber.succeed().json()["accounts"]] == [
        FRAME_BYTES,
        32,
    ]
    assert (tmp_path / "a").read_bytes() == numbered(range(50)).tobytes() + numbered(
        range(50, 100), 8
    ).tobytes()


@pytest.mark.parametrize("how", ["ctrl_c", "duration"])
def test_a_stream_that_never_appeared_fails_the_recorder_and_the_others_are_kept(host, tmp_path, how):
    path = tmp_path / "out.mcap"
    recorder = record(host, path, "camera", "lidra", *(["--duration", 2] if how == "duration" else []))
    Camera(host, "camera").send([1])
    await_recorded(path, 1)
    if how == "ctrl_c":
        recorder.signal(signal.SIGINT)
    assert "camera" not in recorder.fail_with("lidra never appeared").err
    assert numbers_of(frames_in(path)["camera"]) == [1]


@pytest.mark.parametrize("command", ["record", "sub"])
def test_a_terminal_that_hangs_up_leaves_a_whole_file(host, tmp_path, command):
    path = tmp_path / "out.mcap"
    recorder = host.start("env", "--default-signal=HUP", BIN / "framecast", command, "s", "--out", path)
    Camera(host, "s").send(range(100))
    await_recorded(path, 99)
    recorder.signal(signal.SIGHUP)
    recorder.signal(signal.SIGHUP)
    assert recorder.wait() == 128 + signal.SIGHUP
    assert numbers_of(frames_in(path)["s"]) == list(range(100))


def test_nohup_is_respected(host, tmp_path):
    recorder = host.start("nohup", BIN / "framecast", "record", "s", "--out", tmp_path / "out.mcap")
    host.await_subscribers(1)
    recorder.signal(signal.SIGHUP)
    film(host, "s", range(10))
    recorder.succeed()


@pytest.mark.parametrize("closed", ["<&- >&- 2>&-", "2>&-"])
def test_closed_standard_streams_put_no_text_in_the_file(host, tmp_path, closed):
    path = tmp_path / "out.mcap"
    recorder = host.start(
        "sh", "-c", f'exec "$0" record s --restart-limit 100 --out "$1" {closed}', BIN / "framecast", path
    )
    doomed = Camera(host, "s")
    doomed.send(range(100))
    await_recorded(path, 99)
    doomed.job.signal(signal.SIGKILL)
    wait_until(lambda: b"unknown_from" in path.read_bytes(), "the crash")
    film(host, "s", range(100, 200))
    recorder.succeed()
    assert numbers_of(frames_in(path)["s"]) == list(range(200))
    assert b"has taken its place" not in path.read_bytes()

    again = record(host, tmp_path / "again.mcap", "s")
    host.start("framecast", "replay", path, "--speed", "max").succeed()
    assert again.succeed().json()["delivered"] == 200
    assert [event["event"] for event in events_in(tmp_path / "again.mcap")].count("upstream_failed") == 1


@pytest.fixture
def recording(host, inputs, tmp_path):
    recorder = record(host, tmp_path / "whole.mcap", "s")
    host.start("framecast", "pub", "s", inputs("numbered")).succeed()
    recorder.succeed()
    return tmp_path / "whole.mcap"


def test_a_recording_has_every_checksum(recording):
    content = recording.read_bytes()
    with recording.open("rb") as file:
        records = list(StreamReader(file, emit_chunks=True).records)
    chunks = [entry for entry in records if isinstance(entry, Chunk)]
    assert len(chunks) > 2
    assert all(chunk.uncompressed_crc == zlib.crc32(chunk.data) for chunk in chunks)
    (end,) = [entry for entry in records if isinstance(entry, DataEnd)]
    (footer,) = [entry for entry in records if isinstance(entry, Footer)]
    assert end.data_section_crc == zlib.crc32(content[: footer.summary_start - 13])
    assert footer.summary_crc == zlib.crc32(content[footer.summary_start : -12])


@pytest.mark.parametrize("cut", [False, True], ids=["whole", "cut"])
def test_a_frame_with_a_flipped_byte_is_never_published(host, recording, tmp_path, cut):
    content = bytearray(recording.read_bytes())
    start = content.index(numbered([60]).tobytes())
    content[start + 1000] ^= 1
    recording.write_bytes(content[: start + 2 * FRAME_BYTES] if cut else content)
    subscriber = host.start("framecast", "sub", "s", "--out", tmp_path / "out")
    host.start("framecast", "replay", recording, "--speed", "max").fail_with("fails its checksum")
    subscriber.fail_with("fails its checksum")
    got = numbers_in(tmp_path / "out")
    assert got == list(range(len(got)))
    assert len(got) <= 60


def test_damage_anywhere_before_the_summary_fails_the_replay(host, recording):
    content = recording.read_bytes()
    data_end = int.from_bytes(content[-28:-20], "little") - 13
    heads, at = [], 8
    while at < data_end:
        heads += [at, at + 1, at + 9]
        at += 9 + int.from_bytes(content[at + 1 : at + 9], "little")
    for at in [*heads, *random.Random(1).sample(range(data_end), 5)]:
        recording.write_bytes(content[:at] + bytes([content[at] ^ 0x10]) + content[at + 1 :])
        host.start("framecast", "replay", recording, "--speed", "max", "--wait-for", 0).fail_with("damaged")
    recording.write_bytes(content)
    assert (
        host.start("framecast", "replay", recording, "--wait-for", 0, "--json").succeed().json()["published"]
        == NUMBERED_FRAMES
    )


def story_of_three_sources(overlapping):
    def run(source):
        known = {"source": source, "epoch": f"{source:016x}"}
        frames = [
            Frame(source, source, number, 100 + 4 * number, 10**9 * source + 1000 * number, b"", b"x")
            for number in range(20)
        ]
        drop = [{"event": "missed", "count": 5, "cause": "source", "lost": True, **known}] * (source == 2)
        return [
            {"event": "joined", **known},
            *frames[:10],
            *drop,
            *frames[10:],
            {"event": "finished", **known},
        ]

    runs = [run(source) for source in (1, 2, 3)]
    items = filter(None, itertools.chain(*(itertools.zip_longest(*runs) if overlapping else runs)))
    plain = {"dtype": "u8", "shape": [], "strides": [], "format": "", "control_bytes": 0, "attributes": {}}
    return {"s": [plain | {"frame_bytes": 1}, *items, {"event": "ended", "message": ""}]}


@pytest.mark.parametrize("overlapping", [True, False], ids=["together", "in_turn"])
@pytest.mark.parametrize("passes", [1, 3])
def test_replay_keeps_publishers_apart_and_a_loop_goes_forward(host, tmp_path, overlapping, passes):
    path = write_story(tmp_path / "in.mcap", story_of_three_sources(overlapping))
    recorder = record(host, tmp_path / "out.mcap", "s", "--publishers", 3)
    unknowing = host.start("framecast", "sub", "s", "--json")
    host.start("framecast", "replay", path, "--loop", passes, "--wait-for", 2).succeed()
    accounts = recorder.succeed().json()["streams"][0]["accounts"]
    assert [(one["source"], one["delivered"], one["lost"]) for one in accounts] == [
        (1, 20 * passes, 0),
        (2, 20 * passes, 5 * passes),
        (3, 20 * passes, 0),
    ]
    assert unknowing.succeed().json()["delivered"] == 60 * passes
    assert {event["source"] for event in events_in(tmp_path / "out.mcap") if event["event"] == "missed"} == {
        2
    }
    by_source = collections.defaultdict(list)
    for frame in frames_in(tmp_path / "out.mcap")["s"]:
        by_source[frame.source].append(frame)
    for frames in by_source.values():
        assert [frame.index for frame in frames] == list(range(100, 100 + 80 * passes, 4))
        assert all(one.capture_ns < later.capture_ns for one, later in itertools.pairwise(frames))


def test_a_recording_that_stops_while_one_publisher_is_open_replays_with_no_other(host, tmp_path):
    description, *items = story_of_three_sources(overlapping=True)["s"]
    unfinished = [item for item in items if item != {"event": "finished", "source": 1, "epoch": f"{1:016x}"}]
    subscriber = host.start("framecast", "sub", "s", "--json")
    host.start(
        "framecast", "replay", write_story(tmp_path / "in.mcap", {"s": [description, *unfinished]})
    ).succeed()
    # A subscriber that finds several publishers joins them side by side, in no set order.
    assert sorted(account["source"] for account in subscriber.succeed().json()["accounts"]) == [1, 2, 3]


@pytest.fixture
def two_runs(host, tmp_path):
    """A recording of 40 frames, and then 40 of another shape."""
    recorder = record(host, tmp_path / "runs.mcap", "s", "--publishers", 2)
    for words in (16, 8):
        np.save(tmp_path / "in.npy", numbered(range(40), words))
        host.start(
            "framecast", "pub", "s", tmp_path / "in.npy", "--rate", 40 if words == 16 else 1000
        ).succeed()
    recorder.succeed()
    return tmp_path / "runs.mcap"


def test_every_run_of_a_replay_passes_a_relay(host, two_runs):
    for transport in 3 * ["local", "tcp"]:
        subscriber = host.start("framecast", "sub", "t", "--json")
        relay = host.start("framecast", "relay", "s", "t", "--transport", transport, "--wait-for", 1)
        host.start("framecast", "replay", two_runs, "--speed", "max").succeed()
        relay.succeed()
        assert subscriber.succeed().json()["delivered"] == 80


@pytest.mark.parametrize("delivery", ["lossless", "latest"])
def test_the_next_run_of_a_replay_waits_for_a_stopped_subscriber_only_if_it_is_lossless(
    host, two_runs, tmp_path, delivery
):
    out = tmp_path / "stopped"
    stopped = host.start("framecast", "sub", "s", "--delivery", delivery, "--out", out, "--json")
    steady = host.start("framecast", "sub", "s", "--json")
    replayer = host.start("framecast", "replay", two_runs, "--wait-for", 2, "--speed", 0.5)
    wait_until(lambda: out.exists() and out.stat().st_size, "a frame")
    stopped.signal(signal.SIGSTOP)
    if delivery == "lossless":
        wait_until(lambda: "1 of 2 lossless subscribers" in replayer.err, "a word")
        time.sleep(7)
        stopped.signal(signal.SIGCONT)
        assert stopped.succeed().json()["delivered"] == 80
    replayer.succeed()
    assert steady.succeed().json()["delivered"] == 80
