"""Stripes over two networks at once, between namespaces. test_two_cards.py has rdma."""

import broadcast
import pytest
from actors import film, watch
from testbed import wait_until

PORTS = ("port", "rail")
BOTH = "eth0,eth1"


@pytest.fixture
def make_rails(make_network):
    def make(hosts):
        network = make_network(hosts, 9000)
        network.add_rail()
        network.hosts[0].environment = {"FRAMECAST_INTERFACE": BOTH, "THREADS": "4"}
        return network

    return make


def send(network, transport, inputs):
    """Gives the subscribers' interfaces, the outcome, and the share of the payload that left by each rail."""
    before = [network.bytes_sent_by(1, port) for port in PORTS]
    outcome = broadcast.with_commands(network, transport, inputs("8MiB"), "--threads", 4)
    sent = [network.bytes_sent_by(1, port) - earlier for port, earlier in zip(PORTS, before, strict=True)]
    assert all(sub["path"]["stripes"] == 4 for sub in outcome.subscribers)
    shares = [round(count / outcome.publisher["bytes"], 1) for count in sent]
    return [sub["path"]["interface"] for sub in outcome.subscribers], outcome, shares


@pytest.mark.parametrize(("transport", "subscribers"), [("udp", 2), ("tcp", 1)])
def test_each_rail_carries_half(make_rails, inputs, transport, subscribers):
    network = make_rails(1 + subscribers)
    network.hosts[-1].environment = {"FRAMECAST_INTERFACE": BOTH}
    interfaces, _, shares = send(network, transport, inputs)
    assert (interfaces, shares) == ([BOTH] * subscribers, [0.5, 0.5])


def test_a_tree_uses_both_rails_and_saves_a_copy_on_each(make_rails, inputs):
    """How much it saves depends on time: the publisher feeds a subscriber whose parent is slow to answer."""
    network = make_rails(3)
    network.hosts[2].environment = {"FRAMECAST_INTERFACE": BOTH}
    interfaces, _, shares = send(network, "tcp", inputs)
    assert interfaces == [BOTH, BOTH]
    assert all(0.5 <= share < 1.0 for share in shares), shares


@pytest.mark.parametrize("rail", [0, 1])
def test_a_subscriber_with_one_rail_has_all_its_stripes_there(make_rails, inputs, rail):
    network = make_rails(3)
    network.hosts[2].environment = {"FRAMECAST_INTERFACE": f"eth{rail}"}
    interfaces, outcome, shares = send(network, "udp", inputs)
    assert interfaces == [BOTH, f"eth{rail}"]
    assert (shares[rail], shares[1 - rail]) == (1.5, 0.5)
    assert f"without the publisher's rail at 10.77.{1 - rail}.1" in outcome.subscribers[1]["path"]["why"]
    assert "is sent twice" in outcome.publisher_log


@pytest.mark.parametrize("loses", ["", "meta pkttype multicast"], ids=["all", "multicast"])
def test_a_rail_that_is_dead_from_the_start_is_left_out(make_rails, inputs, loses):
    network = make_rails(2)
    network.drop(f"iifname rail1 {loses}", f"oifname rail1 {loses}")
    interfaces, _, shares = send(network, "udp", inputs)
    assert (interfaces, shares) == (["eth0"], [1.0, 0.0])


def test_an_interface_with_another_mtu_is_no_rail(make_rails, inputs):
    network = make_rails(2)
    network.hosts[0].shell("ip link set eth1 mtu 1500")
    interfaces, _, shares = send(network, "udp", inputs)
    assert (interfaces, shares) == (["eth0"], [1.0, 0.0])


def await_log(actor, text):
    wait_until(lambda: text in actor.job.err or actor.job.ended(), text, 90)
    assert text in actor.job.err


def check_nothing_lost(camera, *readers):
    for reader in readers:
        reader.await_frames(50)
    assert "lost its subscriber" not in camera.finish().err
    for reader in readers:
        assert reader.lost() == 0


@pytest.mark.parametrize("transport", ["udp", "tcp"])
@pytest.mark.parametrize("rail", [0, 1])
@pytest.mark.parametrize("host", [0, 1], ids=["at the publisher", "at a subscriber"])
def test_when_a_rail_fails_the_other_carries_on_until_it_is_back(make_rails, transport, rail, host):
    network = make_rails(3)
    readers = [watch(other, transport=transport) for other in network.hosts[1:]]
    camera = film(network.hosts[0], transport=transport)
    for reader in readers:
        reader.await_frames()
    network.hosts[host].shell(f"ip link set eth{rail} down")
    await_log(readers[0], f"again by {transport} on eth{1 - rail},")
    for reader in readers:
        reader.await_frames(50)
    network.hosts[host].shell(f"ip link set eth{rail} up")
    await_log(readers[0], f"now receiving s by {transport} on {BOTH}:")
    check_nothing_lost(camera, *readers)


def test_a_rail_follows_its_interface_to_a_new_address(make_rails):
    network = make_rails(2)
    reader = watch(network.hosts[1], transport="udp")
    camera = film(network.hosts[0], transport="udp")
    reader.await_frames()
    network.hosts[0].shell("ip address flush dev eth1; ip address add 10.77.1.9/24 dev eth1")
    await_log(camera, "is now published at 10.77.1.9")
    wait_until(lambda: f"by udp on {BOTH}" in reader.job.err, "both rails", 90)
    check_nothing_lost(camera, reader)


def test_a_subscriber_without_the_first_rail_learns_of_its_publishers_death(make_rails):
    network = make_rails(2)
    reader = watch(network.hosts[1], transport="udp")
    camera = film(network.hosts[0], transport="udp")
    reader.await_frames()
    network.cut_off(1)
    await_log(reader, "again by udp on eth1,")
    camera.kill()
    reader.await_lines("crashed: ")  # It has no silence limit.


def test_one_that_has_fallen_back_to_whole_frames_returns_to_its_rails(make_rails):
    network = make_rails(2)
    network.drop("udp dport 7463-7547")
    reader = watch(network.hosts[1])
    camera = film(network.hosts[0])
    await_log(reader, "not in stripes")
    network.drop()
    await_log(reader, f"now receiving s by udp on {BOTH}:")
    check_nothing_lost(camera, reader)
