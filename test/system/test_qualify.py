"""`framecast qualify`, with faults planted."""

import json
import re
import signal
from pathlib import Path

import pytest
from testbed import BIN, wait_until

SSH = ["/usr/bin/python3", "-S", str(Path(__file__).with_name("standin_ssh.py"))]
PEER = "10.77.0.2"
ON_A_CARD = [
    "Frames arrive intact by rdma",
    "UD multicast crosses the fabric",
    "Packets of the port's whole MTU arrive",
    "A group can be left and joined again",
    "UD unicast reaches a worker",
]
WITH_A_GPU_TOO = ["Repairs arrive intact", "A channel works over RC", "Ordering: .* over"]


def let_in(start):
    server = start(*SSH, "serve")
    wait_until(lambda: server.file(".out").exists() and "listening" in server.out, "the stand-in for sshd")
    return server


def qualify(network, *arguments, peer=PEER, seconds=0.1):
    common = ["--ssh", " ".join(SSH), "--out", network.file("report.txt"), "--duration", seconds]
    return network.hosts[0].start("framecast", "qualify", peer, *common, *arguments)


def verdicts(job, what):
    """For each direction."""
    return re.findall(rf"^  {what}  +(.*)", job.out, re.MULTILINE)


@pytest.fixture
def network(make_network):
    """Its daemon is named to nobody."""
    made = make_network(2, mtu=9000)
    made.hosts[0].control = ""
    let_in(made.hosts[1].start)
    return made


def test_two_hosts_with_no_card_need_nothing_set_up_and_claim_nothing_of_one(network):
    job = qualify(network).succeed()
    assert verdicts(job, "Frames arrive intact by (?:udp|tcp)") == ["holds"] * 4
    for assumption in [*ON_A_CARD, *WITH_A_GPU_TOO, "GPUDirect: the card writes GPU memory"]:
        assert verdicts(job, assumption) == ["not checked"] * 2
    assert [rate.split()[1] for rate in verdicts(job, "Rate: udp, host memory")] == ["Gb/s"] * 2
    assert f"note on {PEER}: this host has no RDMA device" in job.out
    report = network.file("report.txt").read_text()
    assert job.out[: job.out.index(" The report is in")] in report
    assert all(part in report for part in (f"{PEER}$ framecast doctor --peer", "inet 10.77.0.2/24", "joins"))
    qualify(network).fail_with("report.txt", "--force")
    assert network.file("report.txt").read_text() == report


def test_multicast_that_is_blocked_one_way_fails_that_way(network):
    network.drop("iifname port2 ip daddr 224.0.0.0/4")
    job = qualify(network, "--control", network.control)
    assert job.wait() == 1
    assert verdicts(job, "Frames arrive intact by udp") == ["holds", "FAILS"]
    assert "failure on this host: multicast blocked" in job.out
    assert "multicast blocked" in network.file("report.txt").read_text()


def test_a_host_that_cannot_run_it_is_named_with_the_cause(network):
    qualify(network, "--peer-programs", "/it's nowhere").fail_with("has no framecast", "--peer-programs")
    qualify(network, peer="10.77.0.1").fail_with("cannot run framecast on", "refused")
    assert not network.file("report.txt").exists()


def test_ctrl_c_ends_its_programs_on_both_hosts_and_leaves_a_report(network):
    job = qualify(network, "--control", network.control, seconds=600)
    wait_until(lambda: any(stream["subscribers"] for stream in network.hosts[1].streams()), "a trial")
    job.signal(signal.SIGTERM)
    assert job.wait() == 128 + signal.SIGTERM
    assert "It was interrupted" in network.file("report.txt").read_text()
    assert "FAILS" not in job.out
    wait_until(lambda: network.hosts[1].streams() == [], "both doctors to end", 30)


def planted(network, **findings):
    """A stand-in for the other host's framecast, whose doctor finds these things of a card and a GPU."""
    listed = [
        {
            "check": check.replace("_", "-"),
            "status": status,
            "finding": "serving test frames",
            "fix": None,
            "facts": {"transport": "rdma", **facts},
        }
        for check, (status, facts) in findings.items()
    ]
    program = network.file("framecast")
    said = json.dumps({"findings": listed})
    program.write_text(f"#!/bin/sh\n[ $1 = doctor ] && echo '{said}' || {BIN}/framecast --version\n")
    program.chmod(0o755)
    job = qualify(network, "--peer-programs", program.parent, "--control", network.control)
    assert job.wait() == 1  # As it serves nothing.
    return lambda what: verdicts(job, what)[0]


def test_wrong_bytes_in_gpu_memory_count_against_gpu_direct(network):
    verdict = planted(network, rdma=("failure", {"wrong_bytes": True, "gpu_direct": True}))
    assert verdict("GPUDirect: the card writes GPU memory") == "FAILS"
    assert verdict("GPUDirect: the card reads GPU memory") == "not checked"  # This host has no GPU.


def test_a_fallback_is_not_called_a_pass(network):
    direct = ("ok", {"gpu_direct": True})
    verdict = planted(
        network, joins=("note", {}), gpudirect_receive=("warning", {}), ordering=direct, repairs=direct
    )
    assert verdict("A group can be left and joined again") == "not available"
    assert verdict("GPUDirect: the card writes GPU memory") == "not available"
    assert verdict("Ordering: .* over") == "holds"
    assert verdict("Repairs arrive intact") == "holds without GPUDirect"  # The sender has none.


def test_on_soft_roce_all_holds_but_what_needs_a_gpu(guests, monkeypatch):
    monkeypatch.setitem(guests.hosts[0].environment, "TMPDIR", guests.file(""))
    server = let_in(guests.hosts[1].run)
    job = qualify(guests, "--force")
    assert job.wait(600) == 0, job.out + job.err
    server.signal(signal.SIGTERM)
    print(job.out)
    for assumption in ON_A_CARD:
        assert verdicts(job, assumption) == ["holds"] * 2
    assert verdicts(job, "GPUDirect: .* memory") == ["not checked"] * 4
    for assumption in WITH_A_GPU_TOO:
        assert verdicts(job, assumption) == ["holds without GPUDirect"] * 2
    assert ["% of ib_send_bw" in rate for rate in verdicts(job, "Rate: rdma, host memory")] == [True] * 2
