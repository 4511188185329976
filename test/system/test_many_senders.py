"""One subscriber of many publishers: its memory, and the sockets that it shares."""

import signal
import time
from pathlib import Path

import numpy as np
import pytest
from actors import PEER
from testbed import BIN, wait_until

FILLERS = 12
FRAME_BYTES = 20_000
FRAMES = 400


def merge(senders, receiver, count, workload, transport="udp", files=1024):
    work = ["s", "host", transport, workload, count]
    reader = receiver.start("prlimit", f"--nofile={files}:{files}", BIN / PEER, "merge", *work)
    receiver.await_subscribers(1)
    senders.start(PEER, "crowd", *work).succeed()
    return reader.succeed().json()


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_sixty_four_senders_fit_in_400_megabytes(host, transport):
    got = merge(host, host, 64, "24:1048576", transport)
    assert got["delivered"] == 64 * 24
    assert got["peak_megabytes"] < 400


def test_1024_senders_are_heard_under_the_usual_limit_of_open_files(host):
    got = merge(host, host, 1024, "20:8192")
    assert (got["publishers"], got["delivered"]) == (1024, 1024 * 20)


@pytest.mark.parametrize("ipv6", [False, True])
def test_shared_sockets_lose_nothing_on_a_lossy_network(make_network, ipv6):
    network = make_network(2, ipv6=ipv6)
    network.drop("meta l4proto udp numgen random mod 100 < 5")
    got = merge(*network.hosts, 60, "30:20000,0,100", files=128)
    assert got["delivered"] == 60 * 30
    assert got["repair_fragments"] > 0


class Crowded:
    """A subscriber that has so few descriptors that its next publisher gets none of its own."""

    def __init__(self, network, folder, *options):
        self.network = network
        self.file = folder / "frames.npy"
        np.save(self.file, np.random.default_rng(1).integers(0, 256, (FRAMES, FRAME_BYTES), np.uint8))
        command = ["sub", "s", "--transport", "udp", "--json", "--restart-limit", 0, *options]
        self.reader = network.hosts[1].start("prlimit", "--nofile=96:96", BIN / "framecast", *command)
        network.hosts[1].await_subscribers(1)
        # They are beside the subscriber, and end only when they are told to.
        self.fillers = [
            network.hosts[1].start("framecast", "pub", "s", self.file, "--rate", 0.01, "--source", number)
            for number in range(1, FILLERS + 1)
        ]
        wait_until(lambda: self.frames() >= FILLERS, "the first publishers")

    def frames(self):
        assert not self.reader.ended(), self.reader.err
        return sum(one["frames"] for one in self.network.hosts[0].streams()[0]["subscribers"])

    def publish(self):
        publisher = self.network.hosts[0].start("framecast", "pub", "s", self.file, "--rate", 50, "--json")
        wait_until(lambda: self.frames() > FILLERS + 5, "frames")
        rows = Path(f"/proc/{self.reader.process.pid}/net/tcp").read_text().splitlines()[1:]
        remotes = [row.split()[2] for row in rows if row.split()[3] == "01"]
        assert [one for one in remotes if one.startswith("01004D0A") and not one.endswith(":1D25")] == []
        return publisher

    def finish(self):
        for filler in self.fillers:
            filler.signal(signal.SIGINT)
        return self.reader

    def delivered(self):
        """Of the last publisher, once all have finished."""
        return next(
            one["delivered"] for one in self.finish().succeed().json()["accounts"] if one["source"] == 0
        )


def test_a_sharing_subscriber_that_is_stopped_is_waited_for_past_its_silence_limit(make_network, tmp_path):
    crowded = Crowded(make_network(2), tmp_path, "--silence-limit", 4)
    publisher = crowded.publish()
    crowded.reader.signal(signal.SIGSTOP)
    time.sleep(8)
    assert not publisher.ended(), publisher.err
    crowded.reader.signal(signal.SIGCONT)
    publisher.succeed()
    assert crowded.delivered() == FRAMES


def test_a_firewall_that_refuses_probes_does_not_make_a_pause_look_like_death(make_network, tmp_path):
    network = make_network(2)
    rule = "iifname eth0 tcp flags == syn reject with tcp reset"
    chain = f"chain input {{ type filter hook input priority 0; {rule}; }}"
    network.hosts[1].shell(f"echo 'table ip wall {{ {chain}; }}' | nft -f -")
    crowded = Crowded(network, tmp_path)
    publisher = crowded.publish()
    crowded.reader.signal(signal.SIGSTOP)
    time.sleep(2)
    crowded.reader.signal(signal.SIGCONT)
    assert "lost its subscriber" not in publisher.succeed().err
    assert crowded.delivered() == FRAMES


def test_a_sharing_subscriber_that_dies_is_known_to_have(make_network, tmp_path):
    crowded = Crowded(make_network(2), tmp_path, "--silence-limit", "inf")
    publisher = crowded.publish()
    crowded.reader.signal(signal.SIGKILL)
    assert "the connection closed" in publisher.succeed().err


def test_a_sharing_subscriber_whose_host_vanishes_is_dropped(make_network, tmp_path):
    network = make_network(2)
    publisher = Crowded(network, tmp_path, "--silence-limit", 4).publish()
    network.cut_off(2)
    assert "its host has not answered" in publisher.lose("had to be dropped").err


def test_a_sharing_subscriber_outlives_an_outage(make_network, tmp_path):
    network = make_network(2)
    crowded = Crowded(network, tmp_path)
    publisher = crowded.publish()
    network.cut_off(2)
    time.sleep(3)
    network.drop()
    publisher.succeed()
    assert crowded.delivered() == FRAMES


def test_a_sharing_subscriber_learns_of_its_publishers_death(make_network, tmp_path):
    crowded = Crowded(make_network(2), tmp_path, "--silence-limit", "inf")
    crowded.publish().signal(signal.SIGKILL)
    assert crowded.finish().wait() == 1
    assert "the rest is unknown" in crowded.reader.err
