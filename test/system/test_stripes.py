"""Frames in stripes between hosts, each a network namespace."""

import broadcast
import pytest
from testbed import BIN

STRIPES = ("--threads", 4)


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_real_frames_arrive_whole_in_stripes(make_network, inputs, transport):
    outcome = broadcast.with_commands(make_network(3), transport, inputs("tooth"), *STRIPES)
    assert [sub["path"]["stripes"] for sub in outcome.subscribers] == [4, 4]


@pytest.mark.parametrize("ipv6", [False, True])
def test_a_frame_in_stripes_leaves_its_host_once(make_network, inputs, ipv6):
    outcome = broadcast.with_commands(make_network(4, 9000, ipv6), "udp", inputs("8MiB"), *STRIPES)
    assert [sub["path"]["stripes"] for sub in outcome.subscribers] == [4, 4, 4]
    assert outcome.overhead < 1.03


def test_each_stripe_repairs_its_own_losses(make_network, inputs):
    network = make_network(3)
    network.split_offloaded_sends()
    network.drop("udp dport 7465 numgen random mod 100 < 20")  # The second stripe's.
    outcome = broadcast.with_commands(network, "udp", inputs("8MiB"), *STRIPES)
    assert [sub["path"]["stripes"] for sub in outcome.subscribers] == [4, 4]
    assert 0.93 < outcome.multicast_share < 0.97


@pytest.mark.parametrize("ports", ["7463-7479", "7467"], ids=["all", "the last"])
def test_one_whose_firewall_stops_stripes_goes_without(make_network, inputs, ports):
    network = make_network(3)
    network.drop(f"oifname port3 udp dport {ports}")
    outcome = broadcast.with_commands(network, "udp", inputs("8MiB"), *STRIPES)
    assert [sub["path"]["stripes"] for sub in outcome.subscribers] == [4, 1]
    assert "is sent twice" in outcome.publisher_log
    assert "not in stripes" in outcome.subscribers[1]["path"]["why"]


@pytest.mark.parametrize(("arguments", "stripes"), [((), 1), (("--threads", 2), 4)])
def test_a_fixed_range_of_ports_has_stripes_only_if_asked(make_network, inputs, arguments, stripes):
    first, second = make_network(2).hosts
    subscriber = second.start("framecast", "sub", "s", "--json", "--ports", "7500-7509", *arguments)
    first.start("framecast", "pub", "s", inputs("8MiB"), *STRIPES).succeed()
    assert (subscriber.succeed().json()["delivered"], subscriber.json()["path"]["stripes"]) == (6, stripes)


def test_one_that_is_short_of_descriptors_goes_without(make_network, inputs):
    first, second = make_network(2).hosts
    subscriber = second.start("prlimit", "--nofile=64:64", BIN / "framecast", "sub", "s", "--json")
    first.start("framecast", "pub", "s", inputs("8MiB"), "--threads", 16).succeed()
    assert (subscriber.succeed().json()["delivered"], subscriber.json()["path"]["stripes"]) == (6, 1)


def test_too_many_threads_are_refused(host, inputs):
    host.start("framecast", "pub", "s", inputs("1KiB"), "--threads", 17).fail_with("threads", "16")
