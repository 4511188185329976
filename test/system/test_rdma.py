"""The rdma transport on the real verbs stack: three guests with Soft-RoCE."""

import signal
import time

import broadcast
import numpy as np
import pki
import pytest
from actors import PEER, film, watch
from numbered import NUMBERED_FRAMES, numbered, numbers_in
from testbed import BIN, start_daemon, wait_until

# Loss is random, so a run must be long enough that 97% is many deviations below the expected 99%.
TOOTH_PASSES = 4


@pytest.fixture(params=[0, 1], ids=["no_loss", "1pc_loss"])
def loss(request, guests):
    guests.lose(request.param)
    yield request.param
    guests.lose(0)


def check_multicast_did_the_work(outcome, loss):
    assert outcome.multicast_share >= (0.97 if loss else 0.99)
    assert outcome.overhead <= 1.2
    if loss:
        assert outcome.multicast_share < 1


@pytest.fixture(params=["tooth", "8MiB"])
def source(request, inputs, loss, tmp_path):
    path = inputs(request.param)
    if request.param == "tooth" and loss:
        np.save(tmp_path / "teeth.npy", np.tile(np.load(path), (TOOTH_PASSES, 1, 1)))
        return tmp_path / "teeth.npy"
    return path


def test_both_subscribers_get_the_file(guests, source, loss):
    check_multicast_did_the_work(broadcast.with_commands(guests, "rdma", source), loss)


def test_the_cpu_never_touches_a_payload(guests, source, loss):
    outcome = broadcast.with_sdk(guests, "rdma", source, "guarded")
    check_multicast_did_the_work(outcome, loss)
    assert not any(path["staged"] for path in outcome.publisher["paths"])
    assert not any(sub["path"]["staged"] for sub in outcome.subscribers)


@pytest.mark.parametrize("name", ["0B", "1KiB", "tooth"])
def test_short_files_and_small_frames_arrive(guests, inputs, loss, name):
    broadcast.with_commands(guests, "rdma", inputs(name))


def test_small_frames_arrive_in_guarded_memory(guests, loss):
    broadcast.with_sdk(guests, "rdma", "600:0,1024,1,20", "guarded")


@pytest.mark.parametrize("ends", [("guarded-staged", "guarded"), ("guarded", "guarded-staged")])
def test_memory_that_the_card_refuses_is_staged_and_still_repaired(guests, ends):
    guests.lose(1)
    outcome = broadcast.with_sdk(guests, "rdma", "12:2000000,0,1024", *ends)
    guests.lose(0)
    assert outcome.publisher["paths"][0]["staged"] == (ends[0] == "guarded-staged")
    assert outcome.subscribers[0]["path"]["staged"] == (ends[1] == "guarded-staged")
    assert 0.97 <= outcome.multicast_share < 1


def test_sixty_four_senders_share_one_pool_and_are_repaired_into_it(guests):
    work = ["crowd", "host", "rdma", "2:1048576", 64]
    guests.lose(1)
    reader = guests.hosts[1].start(PEER, "merge", *work)
    guests.hosts[0].start(PEER, "crowd", *work).succeed()
    got = reader.succeed().json()
    guests.lose(0)
    print(got)
    assert got["delivered"] == 64 * 2
    assert got["repair_fragments"] > 0
    assert got["peak_megabytes"] < 400


@pytest.mark.parametrize("lacking", [0, 1], ids=["publisher", "one-subscriber"])
def test_a_card_with_no_multicast_gets_its_frames_over_rc(guests, loss, lacking):
    common = [f"rc/{loss}/{lacking}", "guarded", "rdma", "12:1000000,0,1024"]
    jobs = []
    for number, guest in enumerate(guests.hosts):
        guest.environment = {"FRAMECAST_TEST_NO_MULTICAST": 1} if number == lacking else {}
        jobs.append(guest.start(PEER, "sub", *common) if number else guest.start(PEER, "pub", *common, 2))
        guest.environment = {}
    results = [job.succeed().json() for job in jobs][1:]
    assert [(result["transport"], result["delivered"]) for result in results] == [("rdma", 12)] * 2
    assert ["over RC" in result["path"]["why"] for result in results] == [True, lacking == 0]
    assert (results[0]["path"]["staged"], results[0]["path"]["copies"]) == (False, 0)


def test_a_fabric_that_forwards_no_multicast_serves_every_delivery_over_rc(guests, inputs):
    first, second, third = guests.hosts
    guests.drop("ip daddr 224.0.0.0/4")
    jobs = {
        name: host.start(
            "framecast", "sub", "rc", "--json", "--delivery", name, "--out", guests.file(f"rc-{name}")
        )
        for name, host in {"lossless": second, "latest": third, "best-effort": third}.items()
    }
    status = first.start("framecast", "pub", "rc", inputs("numbered"), "--wait-for", 3, "--rate", 100).wait()
    guests.drop()
    assert status == 0
    for name, job in jobs.items():
        assert "over RC" in job.succeed().json()["path"]["why"]
        got = numbers_in(guests.file(f"rc-{name}"))
        assert (got, got[-1]) == (sorted(set(got)), NUMBERED_FRAMES - 1)
    assert len(numbers_in(guests.file("rc-lossless"))) == NUMBERED_FRAMES


def test_sealed_frames_are_repaired_and_the_wire_shows_none(guests, keys):
    first, second, _ = guests.hosts
    address = "10.77.0.1:7472"
    daemon = start_daemon(first, address, "--config", keys / "secure.toml")
    source, out, wire = (guests.file(name) for name in ("secret.npy", "unsealed.npy", "sealed.pcap"))
    np.save(source, np.frombuffer(b"a secret payload" * 100_000, np.uint8).reshape(40, -1))
    tcpdump = guests.switch.start("tcpdump", "-i", "port1", "-Z", "root", "-U", "-w", wire)
    wait_until(lambda: "listening" in tcpdump.err, "tcpdump")
    # Each packet is counted once for each port, so an even period would always hit the same host.
    guests.drop("ip daddr 224.0.0.0/4 numgen inc mod 19 == 10")
    common = ["--control", address, "--transport", "rdma", "--timeout", 60, "--json"]
    subscriber = second.start(
        "framecast", "sub", "camera/a", "--out", out, *common, *pki.flags(keys, "analysis")
    )
    publisher = first.start(
        "framecast", "pub", "camera/a", source, "--wait-for", 1, *common, *pki.flags(keys, "camera")
    )
    statuses = [subscriber.wait(), publisher.wait()]
    guests.drop()
    time.sleep(2)  # tcpdump holds packets for up to a second.
    for job in (daemon, tcpdump):
        job.signal(signal.SIGTERM)
        job.wait()
    assert statuses == [0, 0], subscriber.err + publisher.err
    assert subscriber.json()["path"]["sealed"]
    assert subscriber.json()["repair_fragments"] > 0
    assert out.read_bytes() == source.read_bytes()
    assert wire.stat().st_size > 1_000_000
    assert b"a secret" not in wire.read_bytes()


def test_the_traffic_class_and_the_ttl_reach_the_wire(guests):
    first, second, _ = guests.hosts
    address = "10.77.0.1:7471"
    daemon = start_daemon(first, address, "--insecure", "--network-traffic-class", 104, "--network-ttl", 5)
    # Opcode 100 is a UD send: the group's, or the connection manager's.
    guests.drop(
        "ip daddr 224.0.0.0/4 udp dport 4791 ip dscp != 26",
        "ip daddr 224.0.0.0/4 udp dport 4791 ip ttl != 5",
        "udp dport 4791 @th,64,8 != 100 ip dscp != 26",
    )
    common = ["--control", address, "--transport", "rdma", "--timeout", 60]
    subscriber = second.start("framecast", "sub", "marked", "--count", 20, *common)
    publisher = first.start(
        "framecast",
        "pub",
        "marked",
        "/dev/zero",
        "--frame-bytes",
        100,
        "--count",
        20,
        "--wait-for",
        1,
        *common,
    )
    statuses = [subscriber.wait(), publisher.wait()]
    guests.drop()
    daemon.signal(15)
    assert statuses == [0, 0], subscriber.err + publisher.err


def test_one_lost_connection_request_does_not_leave_a_subscriber_on_udp(guests, inputs):
    first, second, _ = guests.hosts
    # Opcode 100 to queue pair 1 is the connection manager's, and 0x10 is its request.
    request = "udp dport 4791 @th,64,8 100 @th,104,24 1 @th,352,16 0x10"
    guests.drop(f"{request} limit rate 1/hour burst 1 packets counter")
    subscriber = second.start("framecast", "sub", "unheard", "--json")
    status = first.start("framecast", "pub", "unheard", inputs("1KiB"), "--wait-for", 1).wait()
    rules = guests.switch.start("nft", "list", "ruleset").succeed().out
    guests.drop()
    assert (status, "counter packets 1 " in rules) == (0, True)
    assert subscriber.succeed().json()["transport"] == "rdma"


def test_a_subscriber_with_a_larger_mtu_is_turned_away_from_rdma(guests, inputs):
    _, second, third = guests.hosts
    second.script("ip link set eth0 mtu 1500").succeed()
    subscriber = third.start("framecast", "sub", "narrow", "--json")
    publisher = second.start("framecast", "pub", "narrow", inputs("1KiB"), "--wait-for", 1)
    status = publisher.wait()
    second.script(f"ip link set eth0 mtu {guests.mtu}").succeed()
    assert (status, subscriber.succeed().json()["transport"]) == (0, "udp")
    assert "its RDMA MTU is 4096, and that of rxe0 only 1024" in publisher.err


def test_local_rdma_udp_and_tcp_subscribers_get_the_same_bytes_at_once(guests, inputs, loss):
    first, second, third = guests.hosts
    ways = {"local": (first, "auto"), "rdma": (second, "auto"), "udp": (third, "udp"), "tcp": (third, "tcp")}
    stream = f"all/{loss}"
    jobs = {
        name: host.start(
            "framecast", "sub", stream, "--json", "--transport", asked, "--out", guests.file(f"{name}-{loss}")
        )
        for name, (host, asked) in ways.items()
    }
    first.start("framecast", "pub", stream, inputs("8MiB"), "--wait-for", 4).succeed()
    for name, job in jobs.items():
        assert job.succeed().json()["transport"] == name
        assert guests.file(f"{name}-{loss}").read_bytes() == np.load(inputs("8MiB")).tobytes()


def test_every_delivery_works_between_guests_under_loss(guests, inputs):
    first, second, third = guests.hosts
    guests.lose(1)
    common = ["modes", "--json", "--transport", "rdma", "--deadline", 5]
    ways = {
        "latest": (second, "--delivery", "latest"),
        "best-effort": (third, "--delivery", "best-effort"),
        "worker0": (second, "--group", "pool"),
        "worker1": (third, "--group", "pool"),
    }
    jobs = {
        name: host.start("framecast", "sub", *common, *how, "--out", guests.file(name))
        for name, (host, *how) in ways.items()
    }
    first.start("framecast", "pub", "modes", inputs("numbered"), "--wait-for", 4, "--rate", 50).succeed()
    got = {}
    for name, job in jobs.items():
        result = job.succeed().json()
        got[name] = numbers_in(guests.file(name))
        assert got[name] == sorted(set(got[name]))
        assert (result["published"], result["delivered"]) == (NUMBERED_FRAMES, len(got[name]))
        assert result["delivered"] + result["skipped"] + result["lost"] == NUMBERED_FRAMES
        assert result["delivered"] > 0
    guests.lose(0)
    assert sorted(got["worker0"] + got["worker1"]) == list(range(NUMBERED_FRAMES))


@pytest.mark.parametrize(
    ("memory", "workload"),
    [
        ("guarded", "12:0,1,2025,40000,3000000,100"),
        ("guarded-staged", "2:100,3000000"),
        ("host", "1:268435456"),
    ],
)
def test_a_channel_goes_by_rc(guests, memory, workload):
    roles = zip(guests.hosts[1:], ("ask", "echo"), strict=True)
    jobs = [host.start("framecast-test-peer", role, memory, memory, "auto", workload) for host, role in roles]
    for job in jobs:
        path = job.succeed().json()
        assert (path["transport"], path["staged"]) == ("rdma", memory == "guarded-staged")


def test_the_contract_suite_passes_on_the_real_verbs(guests):
    suite = f"FRAMECAST_ISOLATED=1 FRAMECAST_TEST_CARD=eth0 {BIN}/framecast-contract-tests '[contract]'"
    job = guests.hosts[1].script(suite)
    assert job.wait(600) == 0, job.out + job.err
    assert "All tests passed" in job.out


def test_readers_outlive_a_killed_publisher_and_it_outlives_them(guests):
    first, second, third = guests.hosts
    common = {"stream": "doomed", "transport": "rdma", "memory": "guarded"}
    camera = film(first, 50, **common)
    steady, doomed = (watch(host, **common) for host in (second, third))
    doomed.await_frames().kill()
    steady.await_frames(50)
    late = watch(third, **common).await_frames()
    camera.kill()
    camera = film(first, 50, **common)
    for reader in (steady, late):
        reader.await_lines("first of", 2).await_frames()
    camera.finish()
    for reader in (steady, late):
        reader.job.succeed()
        assert ["unknown after" in line for line in reader.lines("crashed")] == [True]


def test_nothing_is_lost_when_a_link_flaps_at_either_end(guests):
    first, second, third = guests.hosts
    gids = first.script("cat /sys/class/infiniband/rxe0/ports/1/gids/[01]").succeed().out.split()
    assert gids[0].startswith("fe80:")  # The first is link-local, and the address's own comes after it.
    first.environment["STALL_LIMIT"] = "60"
    common = {"stream": "flap", "transport": "rdma"}
    camera = film(first, 50, **common)
    readers = [watch(host, **common) for host in (second, third)]
    for host in (second, first):
        for reader in readers:
            reader.await_frames()
        host.script(
            "ip link set eth0 down; sleep 6; ip link set eth0 up; ip route add 224.0.0.0/4 dev eth0"
        ).succeed()
        for reader in readers:
            reader.await_frames(50)
    camera.finish()
    assert [reader.job.succeed().json()["lost"] for reader in readers] == [0, 0]
    print(camera.job.err, readers[0].job.err)
    assert "joined flap again by rdma" in readers[0].job.err


@pytest.mark.parametrize("whose", ["publisher", "subscriber"])
def test_a_new_address_is_followed_on_soft_roce(guests, whose):
    _, second, third = guests.hosts
    second.environment["STALL_LIMIT"] = "60"
    common = {"stream": f"moved/{whose}", "transport": "rdma"}
    camera = film(second, 50, **common)
    reader = watch(third, **common).await_frames()
    host, own = (second, "10.77.0.2") if whose == "publisher" else (third, "10.77.0.3")
    move = "ip -4 address flush eth0; ip address add {}/24 dev eth0; ip route add 224.0.0.0/4 dev eth0"
    try:
        host.script(move.format("10.77.0.9")).succeed()
        wait_until(lambda: "again by rdma" in reader.job.err, "the reader to come back")
        reader.await_frames(50)
        camera.finish()
        assert reader.job.succeed().json()["lost"] == 0
    finally:
        print(camera.job.err, reader.job.err)
        host.script(move.format(own)).succeed()


def test_udp_needs_no_privilege_and_no_tuning(guests, inputs):
    assert guests.hosts[1].script("cat /proc/sys/net/core/rmem_max").succeed().out == "212992\n"
    plain = ["setpriv", "--bounding-set", "-all", BIN / "framecast"]
    guests.lose(1)
    outcome = broadcast.run(
        guests,
        "udp",
        lambda host, stream, count: host.run(
            *plain, "pub", stream, inputs("8MiB"), "--wait-for", count, "--json", "--transport", "udp"
        ),
        lambda host, stream: host.run(*plain, "sub", stream, "--json"),
    )
    guests.lose(0)
    assert outcome.overhead < 1.2


def test_keepers_that_are_killed_on_soft_roce_miss_no_frame(guests):
    first, second, _ = guests.hosts
    np.save(guests.file("kept.npy"), numbered(range(600)))
    publisher = first.start(
        "framecast",
        "pub",
        "kept",
        guests.file("kept.npy"),
        "--require",
        "keeper",
        "--slots",
        16,
        "--rate",
        100,
    )
    paths = [guests.file(f"kept{number}") for number in range(4)]
    for path in paths:
        keeper = second.start(
            "framecast", "sub", "kept", "--name", "keeper", "--transport", "rdma", "--out", path
        )
        wait_until(lambda: numbers_in(path), "a frame")  # noqa: B023
        if path != paths[-1]:
            keeper.signal(signal.SIGKILL)
            keeper.wait()
    keeper.succeed()
    publisher.succeed()
    assert sorted({number for path in paths for number in numbers_in(path)}) == list(range(600))


def test_strict_mode_fails_at_once_where_the_card_refuses_the_memory(guests):
    job = guests.hosts[0].start(PEER, "strict", "strict", "guarded-staged", "rdma", 1000)
    job.fail_with("GPUDirect is required", "neither by dma-buf nor by nvidia-peermem", timeout=60)


def test_a_window_that_a_memlock_limit_leaves_no_room_beside_is_copied_over_rc(guests):
    limited = f"FRAMECAST_TEST_NO_MULTICAST=1 prlimit --memlock={8 << 20} setpriv --bounding-set -ipc_lock"
    common = "tight host rdma 6:1800000"
    subscriber = guests.hosts[1].script(f"{limited} {BIN}/{PEER} sub {common}")
    publisher = guests.hosts[0].script(f"{limited} {BIN}/{PEER} pub {common} 1")
    assert "frames are copied" in publisher.succeed().err
    assert subscriber.succeed().json()["delivered"] == 6


def test_a_memlock_limit_is_named_with_its_fix(guests, inputs):
    job = guests.hosts[0].script(
        "prlimit --memlock=65536 setpriv --bounding-set -ipc_lock "
        f"{BIN}/framecast pub pinned {inputs('1KiB')} --transport rdma"
    )
    job.fail_with("cannot pin 1024 KiB", "the memlock limit is 64 KiB", "ulimit -l", timeout=60)
