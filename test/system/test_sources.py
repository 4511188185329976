"""The two kinds of source: a file waits for its subscribers, and a sensor only for required ones."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from mcap_files import frames_in, record
from numbered import NUMBERED_FRAMES, numbered, numbers_in
from testbed import BIN, wait_until

SENSOR = """
import socket, sys, time
count, words, rate = map(int, sys.argv[1:])
sensor, start = socket.socket(type=socket.SOCK_DGRAM), time.monotonic()
for number in range(count):
    time.sleep(max(start + number / rate - time.monotonic(), 0))
    sensor.sendto(number.to_bytes(4, "little") * words, ("127.0.0.1", 5000))
"""


def listen(host, words, *arguments):
    return host.start(
        "framecast", "pub", "s", "udp://127.0.0.1:5000", "--frame-bytes", 4 * words, "--json", *arguments
    )


def sense(host, count, words, rate):
    host.start(sys.executable, "-c", SENSOR, count, words, rate).succeed()


def await_joined(host, count):
    wait_until(
        lambda: (
            sum(bool(member["transports"]) for stream in host.streams() for member in stream["subscribers"])
            >= count
        ),
        "subscribers to join",
    )


def numbers_recorded(path):
    return [
        int.from_bytes(frame.payload[:4], "little") for frames in frames_in(path).values() for frame in frames
    ]


def test_a_file_waits_for_a_paused_recorder_past_the_stall_limit_and_says_so(host, tmp_path):
    np.save(tmp_path / "in.npy", numbered(range(6000), 256))
    paths = {transport: tmp_path / f"{transport}.mcap" for transport in ["local", "udp", "tcp"]}
    recorders = [record(host, path, "s", "--transport", way, "--name", way) for way, path in paths.items()]
    paths["relayed"] = tmp_path / "relayed.mcap"
    recorders.append(record(host, paths["relayed"], "t"))
    relay = host.start("framecast", "relay", "s", "t", "--wait-for", 1)
    publisher = host.start("framecast", "pub", "s", tmp_path / "in.npy", "--rate", 2000, "--wait-for", 4)
    wait_until(
        lambda: all(path.exists() and path.stat().st_size > 100_000 for path in paths.values()), "frames"
    )
    for recorder in recorders:
        recorder.signal(signal.SIGSTOP)
    wait_until(lambda: "s is waiting: held back by" in publisher.err, "a word")
    time.sleep(11)
    for recorder in recorders:
        recorder.signal(signal.SIGCONT)
    for job in [publisher, relay, *recorders]:
        job.succeed()
    for path in paths.values():
        assert numbers_recorded(path) == list(range(6000))


@pytest.mark.parametrize("command", ["pub", "replay"])
def test_a_file_waits_for_its_first_subscriber_unless_told_not_to(host, inputs, tmp_path, command):
    arguments = ["pub", "s", inputs("numbered")]
    if command == "replay":
        recorder = record(host, tmp_path / "in.mcap", "s")
        host.start("framecast", *arguments).succeed()
        recorder.succeed()
        arguments = ["replay", tmp_path / "in.mcap"]
    assert "to nobody" in host.start("framecast", *arguments, "--wait-for", 0).succeed().out
    publisher = host.start("framecast", *arguments)
    wait_until(lambda: "s is waiting: it has 0 of 1 subscribers" in publisher.err, "a word")
    host.start("framecast", "sub", "s", "--out", tmp_path / "out").succeed()
    publisher.succeed()
    assert numbers_in(tmp_path / "out") == list(range(NUMBERED_FRAMES))


@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
def test_a_slow_guest_costs_the_recorder_no_datagram(host, tmp_path, transport):
    publisher = listen(host, 256, "--slots", 1024)
    recorder = record(host, tmp_path / "out.mcap", "s", "--transport", transport)
    script = """set -o pipefail
    "$0" sub s --transport $1 --slots 16 --out - | { until [ -e $2 ]; do sleep 0.1; done; cat; } >$3"""
    guest = host.start(
        "bash", "-c", script, BIN / "framecast", transport, tmp_path / "go", tmp_path / "guest"
    )
    await_joined(host, 2)
    sense(host, 3000, 256, 1000)
    (tmp_path / "go").touch()
    publisher.signal(signal.SIGINT)
    assert (publisher.wait(), publisher.json()["lost"]) == (130, 0)
    recorder.succeed()
    assert numbers_recorded(tmp_path / "out.mcap") == list(range(3000))
    guest.wait()
    got = numbers_in(tmp_path / "guest", 256)
    assert got == sorted(got)
    guest.lose(f"{3000 - len(got)} frames", "(lagged)")


@pytest.mark.parametrize("resumes", [True, False], ids=["resumes", "stays_stopped"])
def test_a_sensors_queued_datagrams_are_sent_or_counted_at_ctrl_c(host, tmp_path, resumes):
    publisher = listen(host, 16, "--slots", 64, "--require", "keeper")
    keeper = host.start("framecast", "sub", "s", "--name", "keeper", "--out", tmp_path / "out", "--json")
    await_joined(host, 1)
    keeper.signal(signal.SIGSTOP)
    sense(host, 200, 16, 10_000)
    publisher.signal(signal.SIGINT)
    time.sleep(0.3 if resumes else 2)
    keeper.signal(signal.SIGCONT)
    got = keeper.succeed().json()
    assert got["delivered"] + got["lost"] == 200
    assert numbers_in(tmp_path / "out", 16) == list(range(got["delivered"]))
    assert publisher.wait() == (3 if got["lost"] else 130)
    assert publisher.json()["lost"] == got["lost"]
    assert resumes or got["lost"] == 200 - 64


def test_a_stopped_guest_has_an_account_of_every_datagram_at_ctrl_c(host):
    publisher = listen(host, 16, "--slots", 1024)
    guest = host.start("framecast", "sub", "s", "--json")
    await_joined(host, 1)
    guest.signal(signal.SIGSTOP)
    sense(host, 1400, 16, 2000)
    publisher.signal(signal.SIGINT)
    time.sleep(0.3)
    guest.signal(signal.SIGCONT)
    got = guest.lose("(lagged)").json()
    assert got["delivered"] + got["lost"] == 1400


def test_a_pipe_that_is_live_does_not_wait(host):
    publisher = host.start(
        "framecast",
        "pub",
        "s",
        "-",
        "--frame-bytes",
        4,
        "--live",
        "--slots",
        8,
        "--wait-for",
        1,
        "--stall-limit",
        "inf",
        "--json",
        stdin=subprocess.PIPE,
    )
    guest = host.start("framecast", "sub", "s")
    await_joined(host, 1)
    guest.signal(signal.SIGSTOP)
    publisher.process.communicate(bytes(4000))
    assert publisher.succeed().json()["published"] == 1000
    guest.signal(signal.SIGCONT)
    guest.lose("(lagged)")


@pytest.mark.parametrize("killed", [True, False], ids=["killed", "stopped"])
def test_ctrl_c_with_frames_owed_to_a_required_subscriber_is_a_loss(host, killed):
    publisher = listen(host, 16, "--require", "keeper")
    keeper = host.start("framecast", "sub", "s", "--name", "keeper", "--transport", "udp")
    await_joined(host, 1)
    keeper.signal(signal.SIGSTOP)
    sense(host, 100, 16, 2000)
    if killed:
        keeper.signal(signal.SIGKILL)
    publisher.signal(signal.SIGINT)
    assert 'frames still owed to "keeper"' in publisher.lose().err


def test_a_relay_of_a_sensor_is_live_too(host, tmp_path):
    publisher = listen(host, 16, "--slots", 1024)
    relay = host.start("framecast", "relay", "s", "t", "--transport", "udp")
    recorder = record(host, tmp_path / "out.mcap", "t")
    guest = host.start("framecast", "sub", "t")
    await_joined(host, 3)
    guest.signal(signal.SIGSTOP)
    sense(host, 3000, 16, 1000)
    publisher.signal(signal.SIGINT)
    relay.succeed()
    assert recorder.succeed().json()["delivered"] == 3000
    guest.signal(signal.SIGCONT)
    guest.lose("(lagged)")
