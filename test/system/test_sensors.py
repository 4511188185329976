"""Live sensors on a network: several, broadcasting, silent, or behind a snooping switch."""

import collections
import signal
import sys

import pytest
from mcap_files import frames_in, record
from testbed import wait_until

SENSOR = """
import socket, sys, time
host, letter, count, pause = sys.argv[1:]
sensor = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, socket.SOCK_DGRAM)
sensor.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
sensor.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, b"eth0")
for _ in range(int(count)):
    sensor.sendto(letter.encode(), (host, 5000))
    time.sleep(float(pause))
"""


def sense(host, to, letter="a", count=20, pause=0.002):
    return host.start(sys.executable, "-c", SENSOR, to, letter, count, pause)


def listen(host, address, *arguments):
    publisher = host.start("framecast", "pub", "s", f"udp://{address}:5000", "--frame-bytes", 8, *arguments)
    wait_until(lambda: any(stream["publishers"] for stream in host.streams()), "the publisher")
    return publisher


def test_each_sender_to_a_port_is_a_source_of_its_own(make_network, tmp_path):
    first, second, third = make_network(3).hosts
    recorder = record(first, tmp_path / "out.mcap", "s")
    publisher = listen(first, "10.77.0.1", "--wait-for", 1, "--count", 501, "--source", 7)
    sense(second, "10.77.0.1", "a", 1).succeed()
    for job in [
        sense(second, "10.77.0.1", "a", 300),
        sense(third, "10.77.0.1", "b", 200),
        publisher,
        recorder,
    ]:
        job.succeed()
    frames = frames_in(tmp_path / "out.mcap")["s"]
    assert collections.Counter((frame.source, frame.payload) for frame in frames) == {
        (7, b"a"): 301,
        (8, b"b"): 200,
    }
    assert "10.77.0.3 sends to this port too, and is source 8; 10.77.0.2 is source 7" in publisher.err


@pytest.mark.parametrize(
    ("address", "destinations"),
    [
        ("10.77.0.1", ["255.255.255.255", "10.77.0.255", "10.77.0.1"]),
        ("0.0.0.0", ["255.255.255.255", "10.77.0.255", "10.77.0.1"]),
        ("[fd77::1]", ["fd77::1"]),
        ("[ff15::7]", ["ff15::7"]),
    ],
)
def test_broadcasts_and_ipv6_are_heard_once_each(make_network, tmp_path, address, destinations):
    first, second = make_network(2, ipv6="[" in address).hosts
    recorder = record(first, tmp_path / "out.mcap", "s")
    publisher = listen(first, address, "--wait-for", 1, "--sensor-interface", "eth0")
    wait_until(lambda: first.streams()[0]["subscribers"][0]["transports"], "the recorder")
    for letter, to in zip("abc", destinations, strict=False):
        sense(second, to, letter, 100).succeed()
    publisher.signal(signal.SIGINT)
    recorder.succeed()
    counts = collections.Counter(frame.payload for frame in frames_in(tmp_path / "out.mcap")["s"])
    assert list(counts.values()) == [100] * len(destinations)


def test_a_silent_sensor_is_said_to_be_and_is_found_at_another_address(make_network):
    first, second = make_network(2).hosts
    first.shell("ip address add 10.77.0.11/24 dev eth0")
    sense(second, "10.77.0.11", count=6000, pause=0.01)
    wait_until(lambda: first.start("ip", "neighbour").succeed().out, "the sensor")
    publisher = listen(first, "10.77.0.1")
    wait_until(lambda: "10.77.0.2 sends to udp://10.77.0.11:5000" in publisher.err, "the finding")
    assert "nothing has come to 10.77.0.1:5000" in publisher.err


def test_a_slow_sensor_is_not_taken_for_a_switchs_fault(make_network):
    first, second = make_network(2).hosts
    publisher = listen(first, "239.1.2.3", "--sensor-interface", "eth0", "--count", 4)
    sense(second, "239.1.2.3", count=6, pause=2.2)
    assert "heard again" not in publisher.succeed().err


def test_a_membership_that_a_switch_forgets_is_renewed(make_network):
    network = make_network(2)
    first, second = network.hosts
    network.switch.shell(
        "ip link set bridge0 type bridge mcast_snooping 1 mcast_querier 1 mcast_membership_interval 300"
        " mcast_query_response_interval 100; bridge link set dev port1 mcast_flood off"
    )
    network.drop("ip protocol igmp", hook="output")
    subscriber = first.start("framecast", "sub", "s", "--count", 250, "--json")
    publisher = listen(first, "239.1.2.3", "--sensor-interface", "eth0", "--wait-for", 1)
    sense(second, "239.1.2.3", count=10_000, pause=0.02)
    assert subscriber.succeed().json()["delivered"] == 250
    assert "the group 239.1.2.3 was heard again" in publisher.err
    assert "querier" in publisher.err
