"""`record` and `replay`, both ways against the `mcap` package."""

import os
import random
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from captures import lidar_payloads
from mcap.reader import NonSeekingReader, make_reader
from mcap.records import Chunk, MessageIndex
from mcap.stream_reader import StreamReader
from mcap.writer import CompressionType, IndexType, Writer
from mcap_files import Frame, frames_in, messages_in, record, story_in, write_story
from testbed import BIN, wait_until

SAVED = Path(__file__).parents[1] / "fixtures/recording-1.mcap"


def description(**given):
    plain = {"dtype": "u8", "shape": [], "strides": [], "format": "", "control_bytes": 0, "attributes": {}}
    return plain | {"numpy_dtype": {"u8": "uint8", "u16": "uint16"}[given.get("dtype", "u8")]} | given


def frame(number, size, control=b"", source=7):
    return Frame(
        source, 0, 0, 2**63 + number, number - 2, control, bytes((number + at) % 251 for at in range(size))
    )


def marker(kind, **metadata):
    return {"event": "marker", "source": 7, "marker": kind, "metadata": metadata}


STORY = {
    "camera/front": [
        description(
            dtype="u16",
            shape=[2, 3],
            strides=[8, 2],
            frame_bytes=14,
            control_bytes=4,
            attributes={"lens": 'é\n"\x1b'},
        ),
        marker("run_start", sample="tooth"),
        frame(0, 14, b"ctrl"),
        frame(1, 14, b"c", source=2**64 - 1),
        {"event": "missed", "count": 3, "lost": True},
        frame(2, 14),
        marker("run_end"),
    ],
    "lidar": [
        description(format="packets", frame_bytes=300),
        frame(0, 300),
        frame(1, 0),
        marker("remark"),
        frame(2, 17),
    ],
}


def replay(host, path, *arguments, **how):
    return host.start("framecast", "replay", path, "--wait-for", 1, "--json", *arguments, **how)


def record_again(host, tmp_path, path, streams, *arguments):
    again = tmp_path / "again.mcap"
    recorder = record(host, again, *streams, "--force")
    replayer = replay(host, path, *arguments).succeed()
    recorder.succeed()
    return again, replayer


def test_the_real_data_goes_through_pub_record_replay_and_sub_unchanged(host, inputs, tmp_path):
    sources = {
        "tooth": [inputs("tooth")],
        "lidar": [inputs("lidar"), "--port", 7502],
        "imu": [inputs("lidar"), "--port", 7503],
    }
    recorder = record(host, tmp_path / "real.mcap", *sources)
    for job in [
        host.start("framecast", "pub", name, *source, "--wait-for", 1) for name, source in sources.items()
    ]:
        job.succeed()
    assert recorder.succeed().json()["delivered"] == 181 + 192 + 30

    outputs = {"tooth": tmp_path / "tooth.npy", "lidar": tmp_path / "lidar", "imu": tmp_path / "imu"}
    subscribers = [host.start("framecast", "sub", name, "--out", path) for name, path in outputs.items()]
    for job in [replay(host, tmp_path / "real.mcap"), *subscribers]:
        job.succeed()
    assert outputs["tooth"].read_bytes() == inputs("tooth").read_bytes()
    assert outputs["lidar"].read_bytes() == b"".join(lidar_payloads(inputs("lidar"), 7502))
    assert outputs["imu"].read_bytes() == b"".join(lidar_payloads(inputs("lidar"), 7503))
    assert [path.stat().st_size for path in outputs.values()][1:] == [192 * 8448, 30 * 48]


WRITERS = {
    "zstd": {},
    "lz4": {"compression": CompressionType.LZ4},
    "small_chunks": {"compression": CompressionType.NONE, "chunk_size": 100},
    "no_chunks": {"use_chunking": False, "index_types": IndexType.NONE, "use_statistics": False},
}


@pytest.mark.parametrize("name", WRITERS)
def test_what_mcap_writes_is_replayed_and_what_is_recorded_it_reads(host, tmp_path, name):
    again, _ = record_again(host, tmp_path, write_story(tmp_path / "in.mcap", STORY, **WRITERS[name]), STORY)
    assert story_in(again) == STORY


def test_the_saved_recording_still_replays(host, tmp_path):
    assert story_in(record_again(host, tmp_path, SAVED, STORY)[0]) == STORY


def test_the_index_and_the_summary_agree_with_the_messages(host, inputs, tmp_path):
    path = tmp_path / "out.mcap"
    recorder = record(host, path, "large", "small")
    for job in [
        host.start("framecast", "pub", name, inputs(file), "--wait-for", 1)
        for name, file in [("large", "8MiB"), ("small", "1KiB")]
    ]:
        job.succeed()
    recorder.succeed()
    assert b"".join(frame.payload for frame in frames_in(path)["large"]) == np.load(inputs("8MiB")).tobytes()
    with path.open("rb") as file:
        in_order = [
            message
            for _, _, message in NonSeekingReader(file, validate_crcs=True).iter_messages(
                log_time_order=False
            )
        ]
        file.seek(0)
        summary = make_reader(file).get_summary()
        file.seek(0)
        records = list(StreamReader(file, emit_chunks=True).records)
    assert in_order == [message for _, message in messages_in(path)]
    counts = summary.statistics
    assert (counts.message_count, counts.chunk_count) == (len(in_order), len(summary.chunk_indexes))
    assert (counts.message_start_time, counts.message_end_time) == (
        in_order[0].log_time,
        in_order[-1].log_time,
    )
    assert sorted(counts.channel_message_counts.values()) == [3, 3, 6, 300]
    indexed = 0
    for entry in records:
        if isinstance(entry, Chunk):
            chunk = entry.data
        for time, offset in entry.records if isinstance(entry, MessageIndex) else []:
            assert chunk[offset + 15 : offset + 23] == time.to_bytes(8, "little")
            indexed += 1
    assert indexed == len(in_order)
    content = path.read_bytes()
    for index in summary.chunk_indexes:
        assert {content[offset] for offset in index.message_index_offsets.values()} == {7}


def test_another_programs_topics_are_replayed_as_bytes(host, tmp_path):
    with (tmp_path / "ros.mcap").open("wb") as file:
        writer = Writer(file)
        writer.start("ros2")
        channel = writer.register_channel(
            "/front camera//é/", "cdr", writer.register_schema("Image", "ros2msg", b"...")
        )
        for number, size in enumerate([5, 900, 0]):
            writer.add_message(channel, number, b"x" * size, 100 + number, number)
        writer.finish()
    again, _ = record_again(
        host, tmp_path, tmp_path / "ros.mcap", ["old/front_camera/c3a9"], "--prefix", "old/"
    )
    described, *frames = story_in(again)["old/front_camera/c3a9"]
    attributes = {
        "mcap.schema": "Image",
        "mcap.schema_encoding": "ros2msg",
        "mcap.schema_text": "...",
        "mcap.topic": "/front camera//é/",
    }
    assert described == description(format="cdr", frame_bytes=900, attributes=attributes)
    assert [(len(got.payload), got.capture_ns) for got in frames] == [(5, 100), (900, 101), (0, 102)]


def test_replay_keeps_scales_or_ignores_the_pace(host, tmp_path):
    story = {"s": [description(frame_bytes=1), *(frame(number, 1) for number in range(5))]}
    for gap, arguments in [(0.1, []), (100, ["--speed", 1000]), (0.025, ["--speed", 0.25])]:
        path = write_story(tmp_path / "in.mcap", story, int(gap * 1e9))
        assert 0.39 <= record_again(host, tmp_path, path, "s", *arguments)[1].json()["seconds"] < 60
    hours = write_story(tmp_path / "in.mcap", story, 3600 * 10**9)
    assert (
        len(frames_in(record_again(host, tmp_path, hours, "s", "--speed", "max", "--loop", 3)[0])["s"]) == 15
    )


def test_one_stream_is_chosen_and_a_wrong_name_lists_them(host, tmp_path):
    _, replayer = record_again(host, tmp_path, SAVED, ["lidar"], "--stream", "lidar")
    assert [stream["stream"] for stream in replayer.json()["streams"]] == ["lidar"]
    replay(host, SAVED, "--stream", "radar").fail_with('no stream "radar"; it has camera/front, lidar')


def test_a_recording_goes_through_a_pipe(host, tmp_path):
    recorder = record(host, "-", *STORY)
    replay(host, SAVED).succeed()
    assert recorder.wait() == 0
    second = record(host, tmp_path / "again.mcap", *STORY)
    replayer = replay(host, "-", stdin=subprocess.PIPE)
    replayer.process.communicate(recorder.file(".out").read_bytes())
    replayer.succeed()
    second.succeed()
    assert story_in(tmp_path / "again.mcap") == STORY


def replay_cut(host, tmp_path, path):
    subscriber = host.start("framecast", "sub", "s", "--out", tmp_path / "got", "--force")
    replayer = replay(host, path, "--speed", "max").succeed()
    subscriber.succeed()
    assert replayer.json()["cut"]
    assert "up to its last whole frame" in replayer.err
    return (tmp_path / "got").read_bytes()


def whole_frames(content, frames):
    """Those whose bytes are all in the file, found with no reader."""
    return b"".join(payload for payload in map(bytes, frames) if payload in content)


def test_a_recording_that_is_cut_anywhere_replays_every_whole_frame(host, inputs, tmp_path):
    recorder = record(host, tmp_path / "whole.mcap", "s", "--count", 20)
    host.start(
        "framecast", "pub", "s", inputs("1KiB"), "--wait-for", 1, "--rate", 100, "--count", 20
    ).succeed()
    recorder.succeed()
    content, frames = (tmp_path / "whole.mcap").read_bytes(), np.load(inputs("1KiB"))[:20]
    first, last = (content.index(frames[number].tobytes()) + 1024 for number in (0, -1))
    for length in [first - 1, first, last - 1, last, *random.Random(1).sample(range(first, last), 12)]:
        # A power cut can leave zeros, also in place of the end of a frame.
        zeros = 0 if length in (first, last) else [0, 1500, 100_000][length % 3]
        (tmp_path / "cut.mcap").write_bytes(content[:length] + bytes(zeros))
        assert replay_cut(host, tmp_path, tmp_path / "cut.mcap") == whole_frames(content[:length], frames), (
            length
        )


def test_a_killed_recorder_leaves_what_it_had(host, inputs, tmp_path):
    path, frames = tmp_path / "killed.mcap", np.load(inputs("1KiB"))
    recorder = record(host, path, "s")
    publisher = host.start(
        "framecast", "pub", "s", "-", "--frame-bytes", 1024, "--wait-for", 1, stdin=subprocess.PIPE
    )
    publisher.process.stdin.write(frames.tobytes())
    publisher.process.stdin.flush()
    wait_until(lambda: path.exists() and frames[-1].tobytes() in path.read_bytes(), "the last frame")
    recorder.signal(signal.SIGKILL)
    publisher.process.stdin.close()
    publisher.succeed()
    assert replay_cut(host, tmp_path, path) == frames.tobytes()


def test_a_full_disk_fails_the_recorder_and_loses_no_frame_that_fitted(host, inputs, tmp_path):
    (tmp_path / "disk").mkdir()
    script = """
    mount -t tmpfs -o size=100k disk "$1"
    trap 'cp "$1/full.mcap" "$3"' EXIT
    "$2" record s --out "$1/full.mcap"
    """
    recorder = host.start(
        "unshare", "--mount", "sh", "-c", script, "sh", tmp_path / "disk", BIN / "framecast", tmp_path
    )
    host.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 1).succeed()
    recorder.fail_with("No space left", "can be replayed")
    got = replay_cut(host, tmp_path, tmp_path / "full.mcap")
    assert got == whole_frames((tmp_path / "full.mcap").read_bytes(), np.load(inputs("1KiB")))
    assert len(got) > 80_000


def test_an_existing_file_is_replaced_only_when_asked_and_only_by_a_recording(host, inputs, tmp_path):
    path = tmp_path / "old.mcap"
    path.write_text("precious")
    (tmp_path / "link.mcap").symlink_to(path)
    for name in (path, tmp_path / "link.mcap"):
        record(host, name, "s").fail_with("exists", "--force")
    for name in (path, tmp_path / "new.mcap"):
        record(host, name, "s", "--force", "--timeout", 0.1).fail_with("timed out")
    assert path.read_text() == "precious"
    assert not (tmp_path / "new.mcap").exists()


@pytest.mark.parametrize("how", ["ctrl_c", "duration"])
def test_a_recorder_that_is_stopped_finishes_its_file(host, inputs, tmp_path, how):
    path = tmp_path / "out.mcap"
    host.start("framecast", "pub", "s", inputs("1KiB"), "--loop", 0, "--rate", 200)
    recorder = record(host, path, "s", *(["--duration", 0.3] if how == "duration" else []))
    if how == "ctrl_c":
        wait_until(lambda: path.exists() and path.stat().st_size > 5000, "frames")
        recorder.signal(signal.SIGINT)
    assert recorder.wait() == (130 if how == "ctrl_c" else 0)
    assert len(frames_in(path)["s"]) == recorder.json()["delivered"] > 0


def test_a_sources_failure_is_recorded_and_replayed(host, tmp_path):
    recorder = record(host, tmp_path / "out.mcap", "s")
    publisher = host.start(
        "framecast", "pub", "s", "-", "--frame-bytes", 4, "--wait-for", 1, stdin=subprocess.PIPE
    )
    publisher.process.communicate(b"aaaabbbbc")
    recorder.fail_with("truncated")
    subscriber = host.start("framecast", "sub", "s", "--out", tmp_path / "got")
    replay(host, tmp_path / "out.mcap").succeed()
    subscriber.fail_with("as recorded", "truncated")
    assert (tmp_path / "got").read_bytes() == b"aaaabbbb"


def spoil(path, pattern, replacement):
    content = path.read_bytes()
    assert pattern in content
    path.write_bytes(content.replace(pattern, replacement, 1))


def test_a_bad_recording_gets_its_cause(host, tmp_path):
    path = tmp_path / "in.mcap"

    def refused(*parts):
        host.start("framecast", "replay", path).fail_with("in.mcap", *parts)

    write_story(path, STORY, version="3")
    refused('version "3"', "reads up to version 2")
    write_story(path, STORY, compression=CompressionType.NONE)
    spoil(path, b"ctrl", b"CTRL")
    refused("fails its checksum")
    write_story(path, STORY)
    spoil(path, b"zstd", b"bzip")
    refused('compressed with "bzip"')
    write_story(path, {"s": [description(frame_bytes=4), frame(0, 5)]})
    refused("does not fit")
    write_story(path, {"s": [description(frame_bytes=-1), frame(0, 5)]})
    refused("not a whole number")
    write_story(path, {})
    refused("holds no message")
    os.truncate(path, 20)
    refused("truncated before its first")
    path.write_bytes(SAVED.read_bytes())
    spoil(path, b"MCAP0\r\n\x01" + SAVED.read_bytes()[9:12], b"MCAP0\r\n\x01\0\0\x10")
    refused("runs past the end of the file")
