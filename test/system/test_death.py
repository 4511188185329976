"""Processes that are killed, stopped or forked with frames held. A GPU machine runs these too."""

import json
import os
import random
import signal
import time
from contextlib import closing
from pathlib import Path

import pytest
from actors import GPU_MEMORY, PEER, Actor, film, watch
from testbed import BIN, Host, start_daemon, wait_until

ON_GPU = {"memory": GPU_MEMORY}
SHARED_FOLDERS = ["/dev/shm", "/run"]


@pytest.fixture
def bare_host(namespaces, tmp_path):
    """With folders that tests beside it cannot write to."""
    with closing(Host(tmp_path, own=SHARED_FOLDERS)) as host:
        host.control = ""
        yield host


def leftovers(host):
    sockets = Path(f"/proc/{host.holder.pid}/net/unix").read_text().count("framecast")
    return sockets, host.start("find", *SHARED_FOLDERS, "-mindepth", 1).succeed().out


def test_a_publisher_starts_again_with_new_frames_after_a_kill_at_any_point(host):
    before = leftovers(host)
    chance = random.Random(14)
    lifetime = 0.1
    for number in range(100):
        host.control = ["", "127.0.0.1:7461"][number % 2]
        doomed = [start(host, size=1000 + number, **ON_GPU) for start in (film, watch)]
        time.sleep(chance.uniform(0, lifetime))
        for actor in chance.sample(doomed, 2):
            actor.kill()

        began = time.monotonic()
        fresh = [start(host, size=5000 + number, **ON_GPU) for start in (film, watch)]
        fresh[1].await_lines("first of")
        lifetime = min(time.monotonic() - began, 3)
        for actor in fresh:
            actor.kill()
    assert leftovers(host) == before
    wait_until(lambda: host.streams() == [], "the registry to forget them", 4)  # Sooner than a lease.


def test_every_slot_comes_back_from_killed_readers(host):
    lender = Actor(host, "lend", **ON_GPU).await_lines("whole after")
    slowest = 0
    for deaths in range(1, 101):
        holder = Actor(host, "hold", transport="local", **ON_GPU).await_lines("ready")
        began = time.monotonic()
        holder.kill()
        lender.await_lines("whole after", deaths + 1)
        slowest = max(slowest, time.monotonic() - began)
    print(f"every slot was back within {slowest:.3f} s")
    assert slowest < 2


@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
def test_readers_go_on_with_a_restarted_publisher(host, transport):
    deliveries = ["lossless", "best-effort", "latest", "worker"]
    readers = [watch(host, delivery, transport=transport, **ON_GPU) for delivery in deliveries]
    slowest = 0
    for run in range(1, 5):
        began = time.monotonic()
        camera = film(host, **ON_GPU)
        for reader in readers:
            reader.await_lines("first of", run)
        slowest = max(slowest, time.monotonic() - began if run > 1 else 0)
        readers[0].await_frames()
        camera.kill() if run < 4 else camera.finish()
    print(f"{transport}: each resumed within {slowest:.3f} s of the publisher's start")
    assert slowest < 5  # A lease.
    for reader in readers:
        reader.job.succeed()
        assert len(set(reader.lines("first of"))) == 4
        assert ["unknown after" in line for line in reader.lines("crashed")] == [True] * 3


@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
def test_joining_and_leaving_leaves_nothing_behind(host, transport):
    camera = film(host, 2000, **ON_GPU).await_lines("ready")

    def cameras_share():
        time.sleep(0.5)
        return [
            len(list(Path(f"/proc/{camera.job.process.pid}/{part}").iterdir())) for part in ("fd", "task")
        ]

    # A publisher opens the rest of a transport's descriptors for its first subscriber.
    watch(host, transport=transport, **ON_GPU).await_frames().kill()
    before = cameras_share()
    churn = Actor(host, "churn", 1000, transport=transport, **ON_GPU)
    early, late = map(json.loads, churn.job.succeed().out.splitlines())
    print(transport, early, late)
    # gRPC starts and ends a few threads as it sees fit.
    assert late.pop("threads") <= early.pop("threads") + 2
    assert late == early
    descriptors, threads = cameras_share()
    assert descriptors == before[0]
    assert threads <= before[1] + 2


def test_a_forked_child_gets_errors_harms_nothing_and_does_not_hide_its_parents_death(bare_host):
    parent = Actor(bare_host, "fork", **ON_GPU).await_lines("ready")
    (child,) = parent.lines("child ")
    try:
        reader = watch(bare_host, **ON_GPU)
        bare_host.await_subscribers(2)
        wait_until(
            lambda: all(sub["transports"] for sub in bare_host.streams()[0]["subscribers"]), "the join"
        )
        parent.kill()
        reader.await_lines("crashed")
        film(bare_host, **ON_GPU)
        reader.await_lines("first of")
        assert Path(f"/proc/{child}/fd/1").exists()
    finally:
        os.kill(int(child), signal.SIGKILL)


def test_gpu_memory_is_staged_and_said_to_be_unless_that_is_forbidden(host):
    host.start(PEER, "strict", "s", GPU_MEMORY, "udp", 1000).fail_with("GPUDirect is required", "staged")
    reader = host.start(PEER, "sub", "t", GPU_MEMORY, "udp", "3:100000")
    assert (
        host.start(PEER, "pub", "t", GPU_MEMORY, "udp", "3:100000", 1).succeed().json()["paths"][0]["staged"]
    )
    assert reader.succeed().json()["path"]["staged"]


def test_nothing_is_lost_while_a_publisher_or_the_daemon_is_stopped_or_the_daemon_killed(host):
    host.environment["STALL_LIMIT"] = "2"
    readers = [watch(host, transport=transport, **ON_GPU) for transport in ("local", "udp", "tcp")]
    host.await_subscribers(3)
    camera = film(host, **ON_GPU)
    readers[0].await_frames()
    for victim in (camera, host.daemon):
        victim.signal(signal.SIGSTOP)
    time.sleep(6)  # Longer than the stall limit, a lease, and the silence after which readers call again.
    camera.signal(signal.SIGCONT)
    for reader in readers:
        reader.await_frames()
    host.daemon.signal(signal.SIGCONT)
    host.await_subscribers(3)
    host.daemon.signal(signal.SIGKILL)
    readers[0].await_frames()
    start_daemon(host, host.control)
    host.await_subscribers(3)
    readers.append(watch(host, **ON_GPU).await_frames())
    assert "lost its subscriber" not in camera.finish().err
    assert [(reader.job.succeed().json()["lost"], reader.lines("crashed")) for reader in readers] == [
        (0, [])
    ] * 4


def test_stopped_readers_are_dropped_and_come_back_knowing_what_they_lost(host):
    host.environment["STALL_LIMIT"] = "1"
    camera = film(host, **ON_GPU)
    steady, *stopped = [
        watch(host, transport=transport, **ON_GPU).await_frames()
        for transport in ("udp", "local", "udp", "tcp")
    ]
    for reader in stopped:
        reader.signal(signal.SIGSTOP)
    wait_until(lambda: camera.job.err.count("made no progress") == 3, "the drops")
    steady.await_frames(100)
    for reader in stopped:
        reader.signal(signal.SIGCONT)
        reader.await_lines("lost ").await_frames()
    camera.finish()
    assert steady.job.succeed().json()["lost"] == 0
    for reader in stopped:
        assert reader.lost() == sum(int(line.split()[0]) for line in reader.lines("lost ")) > 0
        assert len(reader.lines("first of")) == 1


def test_readers_of_a_relay_outlive_it_and_its_publisher(host):
    memory = "cuda" if GPU_MEMORY == "cuda" else "host"

    def start_relay():
        return host.start(BIN / "framecast", "relay", "s", "near", "--transport", "udp", "--memory", memory)

    reader = watch(host, stream="near", memory=memory)
    relay, camera = start_relay(), film(host, memory=memory)
    reader.await_frames()
    relay.signal(signal.SIGSTOP)
    time.sleep(1)
    relay.signal(signal.SIGCONT)
    reader.await_frames(100)
    relay.signal(signal.SIGKILL)
    relay = start_relay()
    reader.await_lines("first of", 2)
    camera.kill()
    camera = film(host, memory=memory)
    reader.await_lines("first of", 3).await_frames()
    camera.finish()
    relay.succeed()
    assert (reader.job.succeed().json()["lost"], len(reader.lines("crashed"))) == (0, 2)
