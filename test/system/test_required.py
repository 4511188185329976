"""A required subscriber misses nothing, whatever becomes of its process or its host."""

import random
import signal
import time

import numpy as np
import pytest
from mcap_files import frames_in_cut
from numbered import numbered, numbers_in
from testbed import BIN, wait_until

WORDS = 256


def size_of(path):
    return path.stat().st_size if path.exists() else 0


def numbers_kept(path):
    if path.suffix == ".mcap":
        payloads = (
            [np.frombuffer(frame.payload, "<u4") for frame in frames_in_cut(path)] if path.exists() else []
        )
    elif path.suffix == ".npy":
        payloads = np.load(path) if size_of(path) else []
    else:
        return numbers_in(path, WORDS)
    assert all((payload == payload[0]).all() and len(payload) == WORDS for payload in payloads)
    return [int(payload[0]) for payload in payloads]


def start_keeper(host, path, *arguments):
    command = "record" if path.suffix == ".mcap" else "sub"
    return host.start("framecast", command, "s", "--name", "keeper", "--out", path, *arguments)


def kill_keepers(host, folder, frames, kills, transport):
    """Gives what each of a row of keepers saved. Each but the last is killed at a random point."""
    np.save(folder / "in.npy", numbered(range(frames), WORDS))
    publisher = host.start(
        "framecast",
        "pub",
        "s",
        folder / "in.npy",
        "--require",
        "keeper",
        "--slots",
        64,
        "--rate",
        2000,
        "--json",
    )
    dice = random.Random(kills)
    paths = [folder / f"run{number}{dice.choice(['.mcap', '.raw', '.npy'])}" for number in range(kills + 1)]
    for path in paths[:-1]:
        keeper = start_keeper(host, path, "--transport", transport)
        enough = dice.randrange(80 * 4 * WORDS)
        wait_until(lambda: size_of(path) > enough, "frames")  # noqa: B023
        time.sleep(dice.uniform(0, 0.02))
        keeper.signal(signal.SIGKILL)
        assert keeper.wait() == -signal.SIGKILL, keeper.err
    last = start_keeper(host, paths[-1], "--transport", transport)
    return publisher, last, paths


@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
def test_the_files_of_keepers_that_are_killed_at_100_random_points_hold_every_frame(
    host, tmp_path, transport
):
    frames = 40_000
    publisher, last, paths = kill_keepers(host, tmp_path, frames, 100, transport)
    last.succeed()
    assert publisher.succeed().json()["dropped_subscribers"] == 100
    saved_below = 0
    for run in filter(None, map(numbers_kept, paths)):
        assert run == list(range(run[0], run[-1] + 1))
        assert saved_below - 64 <= run[0] <= saved_below
        saved_below = max(saved_below, run[-1] + 1)
    assert saved_below == frames


@pytest.mark.parametrize("suffix", [".mcap", ".raw", ".npy"])
def test_what_a_keeper_could_not_write_goes_to_its_successor(host, tmp_path, suffix):
    np.save(tmp_path / "in.npy", numbered(range(500), WORDS))
    publisher = host.start("framecast", "pub", "s", tmp_path / "in.npy", "--require", "keeper", "--slots", 64)
    first, second = tmp_path / f"first{suffix}", tmp_path / f"second{suffix}"
    host.start(
        "prlimit", "--fsize=100000", BIN / "framecast", "sub", "s", "--name", "keeper", "--out", first
    ).fail_with("File too large")
    start_keeper(host, second).succeed()
    publisher.succeed()
    assert sorted({*numbers_kept(first), *numbers_kept(second)}) == list(range(500))


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_a_standby_takes_over_from_a_required_subscriber_whose_host_has_vanished(
    make_network, tmp_path, transport
):
    network = make_network(3)
    first, second, third = network.hosts
    np.save(tmp_path / "in.npy", numbered(range(1500), WORDS))
    paths = [tmp_path / "vanished.raw", tmp_path / "standby.raw"]
    keeper = start_keeper(second, paths[0], "--transport", transport, "--silence-limit", "inf")
    publisher = first.start(
        "framecast", "pub", "s", tmp_path / "in.npy", "--require", "keeper", "--slots", 64, "--rate", 500
    )
    wait_until(lambda: size_of(paths[0]) > 100_000, "frames")
    network.cut_off(2)
    keeper.signal(signal.SIGKILL)
    start_keeper(third, paths[1], "--transport", transport).succeed()
    assert "its host has not answered" in publisher.succeed().err
    assert sorted({*numbers_kept(paths[0]), *numbers_kept(paths[1])}) == list(range(1500))


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_a_subscriber_whose_host_has_vanished_is_gone_after_its_silence_limit(
    make_network, inputs, transport
):
    network = make_network(2)
    first, second = network.hosts
    ways = {
        "lossless": [],
        "keeper": [],
        "latest": ["--delivery", "latest"],
        "best-effort": ["--delivery", "best-effort"],
        "worker": ["--group", "pool"],
    }
    readers = [
        second.start(
            "framecast", "sub", "s", "--name", name, "--transport", transport, "--silence-limit", 3, *more
        )
        for name, more in ways.items()
    ]
    publisher = first.start(
        "framecast",
        "pub",
        "s",
        inputs("1KiB"),
        "--loop",
        0,
        "--rate",
        100,
        "--wait-for",
        len(ways),
        "--require",
        "keeper",
        "--stall-limit",
        "inf",
    )
    wait_until(
        lambda: any(member["frames"] for stream in first.streams() for member in stream["publishers"]),
        "frames",
    )
    network.cut_off(2)
    for reader in readers:
        reader.signal(signal.SIGKILL)
    wait_until(
        lambda: all(f'subscriber "{name}": its host has not answered' in publisher.err for name in ways),
        "all to be dropped",
        timeout=45,
    )


def test_a_required_relay_releases_no_frame_that_its_keeper_lacks(host, tmp_path):
    def start_relay():
        return host.start("framecast", "relay", "source", "s", "--name", "relay", "--require", "keeper")

    np.save(tmp_path / "in.npy", numbered(range(200), WORDS))
    paths = [tmp_path / "first.raw", tmp_path / "second.raw"]
    keeper, relay = start_keeper(host, paths[0], "--transport", "tcp"), start_relay()
    publisher = host.start(
        "framecast", "pub", "source", tmp_path / "in.npy", "--require", "relay", "--rate", 100
    )
    wait_until(lambda: size_of(paths[0]), "a frame")
    keeper.signal(signal.SIGSTOP)
    wait_until(lambda: 'held back by "relay"' in publisher.err, "the publisher to wait", timeout=30)
    for job in (relay, keeper):
        job.signal(signal.SIGKILL)
    for job in (start_keeper(host, paths[1]), start_relay(), publisher):
        job.succeed()
    assert sorted({*numbers_kept(paths[0]), *numbers_kept(paths[1])}) == list(range(200))
