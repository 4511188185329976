"""The udp transport between hosts, each a network namespace."""

import signal
import sys

import broadcast
import pytest
from testbed import wait_until


@pytest.mark.parametrize("mtu", [1500, 9000])
@pytest.mark.parametrize("name", ["tooth", "8MiB"])
def test_three_subscribers_cost_one_send(make_network, inputs, name, mtu):
    network = make_network(4, mtu)
    network.split_offloaded_sends()
    outcome = broadcast.with_commands(network, "udp", inputs(name))
    assert 1 < outcome.overhead <= 1.15
    assert outcome.multicast_share >= 0.99


@pytest.mark.parametrize("bursts", [False, True], ids=["single", "bursts"])
@pytest.mark.parametrize("name", ["tooth", "8MiB", "1KiB", "0B"])
def test_loss_is_repaired(make_network, inputs, name, bursts):
    network = make_network(4)
    if not bursts:
        network.split_offloaded_sends()
    network.lose(2)
    outcome = broadcast.with_commands(network, "udp", inputs(name))
    if name == "8MiB":
        assert 0.9 < outcome.multicast_share < 1
        assert outcome.overhead < 1.3


def test_staged_memory_is_repaired_without_the_cpu_touching_it(make_network):
    network = make_network(3)
    network.lose(2)
    assert broadcast.with_sdk(network, "udp", "12:8388608,0,1024", "guarded").multicast_share < 1


def test_strays_are_counted_and_dropped(make_network, inputs, tmp_path):
    network = make_network(3)
    first, second, third = network.hosts
    subscriber = second.start("framecast", "sub", "s", "--json", "--out", tmp_path / "out.npy")
    publisher = first.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 2)
    sockets = tmp_path / "sockets"

    def group_of_subscriber():
        second.shell(f"ss -Hnul 'sport = 7462' >{sockets}")
        return sockets.read_text()

    wait_until(group_of_subscriber, "the subscriber to join")
    group = sockets.read_text().split()[3].split(":")[0]
    strays = f"""
import random, socket
out = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
out.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_IF, socket.inet_aton("10.77.0.3"))
for size in (0, 1, 23, 64, 100, 1400, 5000):
    for start in (b"", b"FC\\2\\1"):
        out.sendto(start + random.Random(size).randbytes(size), ("{group}", 7462))
"""
    third.start(sys.executable, "-c", strays).succeed()
    third.start("framecast", "sub", "s").succeed()
    publisher.succeed()
    assert subscriber.succeed().json()["rejected_packets"] == 14
    assert (tmp_path / "out.npy").read_bytes() == inputs("1KiB").read_bytes()


def test_a_smaller_mtu_is_refused_with_both_numbers_and_the_fix_works(make_network, inputs):
    network = make_network(2, 9000)
    first, second = network.hosts
    second.shell("ip link set eth0 mtu 1500")
    first.start("framecast", "pub", "s", inputs("8MiB"), "--wait-for", 1)
    second.start("framecast", "sub", "s", "--transport", "udp").fail_with(
        "need an MTU of 8988, and eth0 has 1500"
    )
    broadcast.with_commands(network, "udp", inputs("8MiB"), "--mtu", 1500)


@pytest.mark.parametrize(
    ("match", "message"),
    [
        ("ip daddr 239.0.0.0/8", "its multicast does not arrive"),
        ("ip daddr 239.0.0.0/8 ip length > 1000", "those of 1472 B do not"),
        ("tcp flags == syn tcp dport != 7461", "cannot be reached at 10.77.0.1:"),
    ],
    ids=["multicast", "large_multicast", "tcp"],
)
def test_a_blocked_path_is_named(make_network, inputs, match, message):
    network = make_network(2)
    network.drop(match)
    first, second = network.hosts
    publisher = first.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 1)
    wait_until(lambda: "udp" in second.start("framecast", "ls").succeed().out, "the publisher")
    subscriber = second.start("framecast", "sub", "s", "--transport", "udp")
    subscriber.fail_with(message, timeout=30)
    assert publisher.process.poll() is None


def test_a_publisher_on_loopback_sends_nothing_out_and_says_why(make_network, inputs):
    network = make_network(2)
    first, second = network.hosts
    first.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 1, "--interface", "lo")
    second.start("framecast", "sub", "s").fail_with("keeps to that host's loopback")


def test_a_stopped_subscriber_is_dropped_and_the_rest_finish(make_network, inputs, tmp_path):
    first, second, third = make_network(3).hosts
    out = tmp_path / "stopped.raw"
    stopped = second.start(
        "framecast", "sub", "s", "--name", "viewer", "--slots", 4, "--out", out, "--restart-limit", 0
    )
    healthy = third.start("framecast", "sub", "s", "--json")
    publisher = first.start(
        "framecast", "pub", "s", inputs("1KiB"), "--wait-for", 2, "--rate", 100, "--stall-limit", 1, "--json"
    )
    wait_until(lambda: out.exists() and out.stat().st_size > 0, "a frame")
    stopped.process.send_signal(signal.SIGSTOP)
    assert publisher.lose().json()["dropped_subscribers"] == 1
    assert '"viewer": it made no progress for 1 s' in publisher.err
    assert healthy.succeed().json()["delivered"] == 300
    stopped.process.send_signal(signal.SIGCONT)
    stopped.lose("the publisher dropped this subscriber")
