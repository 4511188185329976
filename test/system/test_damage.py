"""Links that change bytes. No kernel checks a checksum between namespaces, so all damage gets through."""

import broadcast
import numpy as np
import pytest
from test_reach import start_conversation

UDP_HEADER = 8
TO_SUBSCRIBER = "oifname port2"
FRAMES = "ip length > 1000"
NOT_THE_DAEMON = "tcp sport != 7461 tcp dport != 7461"


def overwrite(offset, size=2):
    """Changes bytes, so far after the start of the UDP or TCP header."""
    return f"@th,{8 * offset},{8 * size} set {'0x' + 'a5' * size}"


def nth(number):
    return f"numgen inc mod 100000000 == {number}"


@pytest.fixture
def network(make_network):
    network = make_network(2)
    network.split_offloaded_sends()
    return network


@pytest.fixture
def frames(tmp_path):
    def save(count, size):
        np.save(tmp_path / "in.npy", np.random.default_rng(3).integers(0, 0xA5, (count, size), np.uint8))
        return tmp_path / "in.npy"

    return save


@pytest.mark.parametrize("transport", ["udp", "tcp"])
@pytest.mark.parametrize(("count", "size"), [(200, 50_000), (3, 4 << 20)])
def test_damaged_payloads_are_counted_and_repaired(network, frames, transport, count, size):
    network.alter(f"{TO_SUBSCRIBER} {FRAMES} numgen random mod 100 < 1 {overwrite(600)}")
    (subscriber,) = broadcast.with_commands(network, transport, frames(count, size)).subscribers
    assert subscriber["rejected_packets"] >= 20
    assert subscriber["repair_fragments"] >= 20


@pytest.mark.parametrize("field", [4, 24, 32, 36, 40, 66, 92], ids=str)
def test_a_damaged_header_costs_one_repair(network, frames, field):
    network.alter(f"{TO_SUBSCRIBER} udp dport 7462 {FRAMES} {nth(100)} {overwrite(UDP_HEADER + field)}")
    (subscriber,) = broadcast.with_commands(network, "udp", frames(20, 50_000)).subscribers
    assert (subscriber["rejected_packets"], subscriber["repair_fragments"]) == (1, 1)


def test_damaged_credit_frees_no_frame(network, frames):
    feedback = "iifname port2 udp length > 48"
    network.alter(
        f"{feedback} numgen random mod 100 < 20 {overwrite(UDP_HEADER + 24, 1)}",
        f"{TO_SUBSCRIBER} udp dport 7462 numgen random mod 100 < 2 drop",
    )
    assert broadcast.with_commands(network, "udp", frames(200, 50_000)).publisher["rejected_packets"] > 0


@pytest.mark.parametrize("transport", ["udp", "tcp"])
@pytest.mark.parametrize("offset", [0, 10], ids=["length", "message"])
def test_a_damaged_message_is_an_outage_that_costs_no_frame(network, frames, tmp_path, transport, offset):
    # After 32 B of TCP header: the length, "FC", the version and then the type, of which 31 is a nudge.
    nudge = f"{TO_SUBSCRIBER} {NOT_THE_DAEMON} @th,{8 * 36},32 0x4643021f"
    network.alter(f"{nudge} {nth(0)} {overwrite(32 + offset, 1)}")
    first, second = network.hosts
    source, out = frames(300, 50_000), tmp_path / "out.npy"
    subscriber = second.start("framecast", "sub", "s", "--transport", transport, "--out", out)
    first.start("framecast", "pub", "s", source, "--rate", 100).succeed()
    assert f"joined s again by {transport}" in subscriber.succeed().err
    assert "the network damaged a message" in subscriber.err
    assert out.read_bytes() == source.read_bytes()


def test_the_user_is_told_of_damage_once(network, frames):
    network.alter(f"{TO_SUBSCRIBER} udp dport 7462 {FRAMES} numgen inc mod 50 == 49 {overwrite(600)}")
    first, second = network.hosts
    subscriber = second.start("framecast", "sub", "s")
    first.start("framecast", "pub", "s", frames(20, 50_000)).succeed()
    assert subscriber.succeed().err.count("damaged packets arrive on eth0") == 1


@pytest.mark.parametrize("victim", [2, 3], ids=["listener", "caller"])
def test_a_channel_sends_a_damaged_message_again(make_network, victim):
    network = make_network(3)
    jobs = start_conversation(network, "50mbit", 30)
    network.alter(f"oifname port{victim} {FRAMES} {nth(3)} {overwrite(600)}")
    assert all("connected again" in job.succeed().err for job in jobs)
