"""Bad networks between hosts, each a network namespace."""

import signal
import sys
import time

import broadcast
import numpy as np
import pytest
from actors import FRAME_BYTES, film, watch
from testbed import BIN, CONTROL, wait_until

TO_THE_GROUP = "ip daddr 239.0.0.0/8"


def test_five_percent_of_all_traffic_lost_costs_no_frame(make_network, inputs):
    network = make_network(3)
    network.split_offloaded_sends()
    network.lose(5)
    outcome = broadcast.with_commands(network, "udp", inputs("8MiB"))
    assert 0.93 < outcome.multicast_share < 0.97
    assert outcome.overhead < 1.4


def test_a_loss_before_the_switch_is_repaired_once_for_all(make_network, inputs):
    network = make_network(5)
    network.split_offloaded_sends()
    network.drop(f"{TO_THE_GROUP} numgen random mod 100 < 5", hook="prerouting")
    outcome = broadcast.with_commands(network, "udp", inputs("8MiB"))
    lost = max(sub["repair_fragments"] for sub in outcome.subscribers)
    assert outcome.publisher["shared_repair_fragments"] > lost / 2 > 500
    assert outcome.publisher["repair_fragments"] < 2 * lost  # One for each would be four times as many.


def test_one_reader_of_eight_loses_thirty_percent(make_network, inputs):
    network = make_network(9)
    network.split_offloaded_sends()
    network.drop("oifname port9 ip protocol udp numgen random mod 100 < 30")
    outcome = broadcast.with_commands(network, "udp", inputs("8MiB"))
    assert 0.65 < outcome.multicast_share < 0.75
    assert outcome.publisher["repair_fragments"] <= outcome.publisher["fragments"] / 2 + 512


def test_a_lost_last_packet_is_repaired_though_nothing_follows(make_network):
    network = make_network(2)
    first, second = network.hosts
    network.split_offloaded_sends()
    network.drop(f"{TO_THE_GROUP} ip length {FRAME_BYTES % 1376 + 96 + 28}")
    reader = watch(second)
    camera = film(first, 4)
    reader.await_frames(8)
    camera.finish()
    result = reader.job.succeed().json()
    print(f"a frame took {result['mean_latency_ms']:.1f} ms on average")
    assert result["repair_fragments"] == result["frames"]
    assert result["mean_latency_ms"] < 125  # Half the time until the next frame would expose the loss.


@pytest.mark.parametrize(("link", "bound"), [("queue", 1.3), ("policer", 1.8)])
def test_a_slow_link_is_not_flooded(make_network, tmp_path, link, bound):
    network = make_network(2)
    network.split_offloaded_sends()
    if link == "queue":
        network.throttle(2, "40mbit")
    else:
        network.drop("oifname port2 ip protocol udp limit rate over 4000/second burst 20 packets")
    np.save(tmp_path / "in.npy", np.random.default_rng(2).integers(0, 256, (10, 1 << 20), np.uint8))
    outcome = broadcast.with_commands(network, "udp", tmp_path / "in.npy")
    print(f"{8e-6 * outcome.publisher['bytes'] / outcome.publisher['seconds']:.1f} Mb/s")
    assert outcome.overhead < bound


def test_no_packet_is_fragmented_where_mtus_differ(make_network, inputs):
    network = make_network(3, 9000)
    first, second, third = network.hosts
    third.shell("ip link set eth0 mtu 1500")
    subscribers = [host.start("framecast", "sub", "s", "--json") for host in (second, third)]
    first.start("framecast", "pub", "s", inputs("8MiB"), "--wait-for", 2).succeed()
    results = [job.succeed().json() for job in subscribers]
    assert [(result["transport"], result["delivered"]) for result in results] == [("udp", 6), ("tcp", 6)]
    assert "need an MTU of 8988, and eth0 has 1500" in subscribers[1].err
    assert [host.ip_counter("FragCreates") + host.ip_counter("ReasmReqds") for host in network.hosts] == [
        0
    ] * 3


def test_the_route_chooses_the_interface_and_a_wrong_name_lists_the_right_ones(make_network, inputs):
    first, second = make_network(2).hosts
    for host in (first, second):
        host.shell(
            "ip link add docker0 index 2000 type bridge; ip address add 172.17.0.1/16 dev docker0;"
            "ip link set docker0 up; ip route add default dev docker0"
        )
        host.environment["FRAMECAST_LOG_LEVEL"] = "info"
    subscriber = second.start("framecast", "sub", "s")
    assert (
        "by udp on eth0"
        in first.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 1).succeed().err
    )
    assert "by udp on eth0" in subscriber.succeed().err
    second.start(BIN / "framecast", "sub", "s", "--interface", "ib0").fail_with(
        '"ib0"', "eth0 (10.77.0.2)", "docker0 (172.17.0.1)"
    )


@pytest.mark.parametrize("fault", ["flap", "partition", "long partition"])
def test_readers_go_on_after_an_outage(make_network, fault):
    network = make_network(3)
    first, second, third = network.hosts
    first.environment["STALL_LIMIT"] = "1" if fault == "long partition" else "30"
    camera = film(first)
    steady = watch(third)
    lossless = [watch(second, transport=transport) for transport in ("auto", "udp", "tcp")]
    readers = [*lossless, watch(second, "latest"), watch(second, "worker")]
    for reader in [steady, *readers]:
        reader.await_frames()

    if fault == "flap":
        for host in (second, first):
            host.shell("ip link set eth0 down; sleep 0.5; ip link set eth0 up")
    else:
        network.cut_off(2)
        time.sleep(2 if fault == "partition" else 7)
        network.drop("")
    for reader in [steady, *readers]:
        reader.await_frames(100)
    camera.finish()
    assert steady.job.succeed().json()["lost"] == 0
    assert [reader.lost() > 0 for reader in lossless] == [fault == "long partition"] * 3
    assert [reader.job.wait() for reader in readers[3:]] == [0, 0]
    assert [len(reader.lines("first of")) for reader in readers] == [1] * 5


# Alone, since frames that are kept for another subscriber would serve this one too.
@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_a_lone_reader_that_joins_again_in_an_outage_loses_nothing(make_network, transport):
    network = make_network(2)
    first, second = network.hosts
    first.environment["STALL_LIMIT"] = "30"
    camera = film(first)
    reader = watch(second, transport=transport).await_frames()
    network.cut_off(2)
    time.sleep(7)
    network.drop("")
    reader.await_frames(100)
    camera.finish()
    assert reader.job.succeed().json()["lost"] == 0


def test_the_daemon_closes_the_connections_of_silent_clients_which_can_come_back(make_network, inputs):
    network = make_network(4)
    first, second, third, fourth = network.hosts

    def connections_from(address):
        listing = first.start("ss", "-Htn", "state", "established", "sport", "7461", "dst", address)
        return [line.split()[-1] for line in listing.succeed().out.splitlines()]

    without_calls = (
        f"import grpc, time; channel = grpc.insecure_channel('{CONTROL}', [('grpc.enable_http_proxy', 0)]);"
        "grpc.channel_ready_future(channel).result(); print('connected', flush=True); time.sleep(200)"
    )
    idlers = [host.start(sys.executable, "-c", without_calls) for host in (second, third)]
    subscribers = [host.start("framecast", "sub", "s", "--json") for host in (second, third, fourth)]
    wait_until(lambda: all(job.file(".out").exists() and job.out for job in idlers), "the idle clients")
    wait_until(lambda: [len(stream["subscribers"]) for stream in first.streams()] == [3], "the subscribers")
    time.sleep(2)  # So that the daemon has nothing unacknowledged, which would make TCP notice.
    present = connections_from("10.77.0.3")
    assert len(connections_from("10.77.0.2")) == len(present) == 2

    network.cut_off(2)
    subscribers[2].signal(signal.SIGSTOP)
    for address in ("10.77.0.2", "10.77.0.4"):
        wait_until(lambda address=address: not connections_from(address), f"{address} to go", timeout=60)
    time.sleep(5)  # Those that are only idle would have gone by now.
    assert sorted(connections_from("10.77.0.3")) == sorted(present)

    network.drop("")
    subscribers[2].signal(signal.SIGCONT)
    first.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 3).succeed()
    assert [job.succeed().json()["delivered"] for job in subscribers] == [300] * 3
