"""Many streams in one process, under the usual limit of open files."""

import pytest
from mcap.writer import Writer
from mcap_files import frames_in
from testbed import BIN, wait_until

LIMITED = ["prlimit", "--nofile=1024:1024", BIN / "framecast"]
MESSAGES = 5


def payloads_of(stream):
    return [f"{stream} {number}".encode() for number in range(MESSAGES)]


def write_topics(path, streams):
    with path.open("wb") as file:
        writer = Writer(file)
        writer.start()
        channels = {stream: writer.register_channel(stream, "text", 0) for stream in streams}
        for number in range(MESSAGES):
            for stream, channel in channels.items():
                writer.add_message(channel, number * 10**7, payloads_of(stream)[number], 0)
        writer.finish()
    return path


@pytest.mark.parametrize("transport", ["auto", "udp", "tcp"])
def test_a_hundred_streams_are_replayed_and_recorded_whole(host, tmp_path, transport):
    streams = [f"s{number}" for number in range(100)]
    source = write_topics(tmp_path / "0.mcap", streams)
    for out in (tmp_path / "1.mcap", tmp_path / "2.mcap"):
        recorder = host.start(*LIMITED, "record", *streams, "--out", out, "--transport", transport)
        host.await_subscribers(len(streams))
        host.start(*LIMITED, "replay", source, "--speed", "max", "--timeout", 60).succeed()
        recorder.succeed()
        recorded = {name: [frame.payload for frame in frames] for name, frames in frames_in(out).items()}
        assert recorded == {stream: payloads_of(stream) for stream in streams}
        source = out


def test_one_process_has_two_hundred_publishers_that_can_be_joined(host, tmp_path):
    streams = [f"s{number}" for number in range(200)]
    source = write_topics(tmp_path / "in.mcap", streams)
    replay = host.start(*LIMITED, "replay", source, "--wait-for", 0, "--loop", 0)
    wait_until(lambda: replay.ended() or len(host.streams()) == len(streams), "the publishers")
    assert not replay.ended(), replay.err
    for stream, transport in [("s0", "local"), ("s100", "udp"), ("s199", "tcp")]:
        got = host.start("framecast", "sub", stream, "--transport", transport, "--count", 2, "--out", "-")
        assert got.succeed().out.count(f"{stream} ") == 2
    assert not replay.ended(), replay.err
