"""The doctor, with faults planted."""

import signal

import pki
import pytest
from testbed import BIN, start_daemon, wait_until


def serve(host, *arguments):
    server = host.start("framecast", "doctor", "--serve", "--name", "far", *arguments)
    wait_until(
        lambda: server.ended() or (server.file(".out").exists() and "--peer far" in server.out), "the doctor"
    )
    assert not server.ended(), server.out + server.err
    return server


def examine(host, *arguments):
    """Gives the failures, and all findings, by check."""
    job = host.start("framecast", "doctor", "--json", "--duration", 0.2, *arguments)
    status = job.wait()
    findings = job.json()["findings"]
    failures = {one["check"]: one for one in findings if one["status"] == "failure"}
    assert status == (1 if failures else 0), job.err
    assert job.json()["ok"] == (not failures)
    assert all(one["fix"] for one in findings if one["status"] in ("warning", "failure"))
    return failures, {one["check"]: one for one in findings}


@pytest.fixture
def network(make_network):
    return make_network(2, mtu=9000)


def test_a_sound_network_carries_real_bytes(network):
    server = serve(network.hosts[0])
    failures, findings = examine(network.hosts[1], "--peer", "far")
    assert not failures
    assert {"gpu", "port", "memlock", "socket-buffers", "daemon", "interface", "udp", "tcp"} <= set(findings)
    assert "intact" in findings["udp"]["finding"]
    assert [findings[check]["status"] for check in ("unicast", "joins", "ordering", "repairs")] == ["ok"] * 4
    assert "MTU of 9000" in findings["udp"]["finding"]
    assert network.bytes_sent_by(1) > 4 << 20
    server.signal(signal.SIGTERM)
    server.succeed()
    assert set(examine(network.hosts[1], "--peer", "far")[0]) == {"peer"}


def test_multicast_blocked(network):
    serve(network.hosts[0])
    network.drop("ip daddr 224.0.0.0/4")
    failures, findings = examine(network.hosts[1], "--peer", "far")
    assert set(failures) == {"multicast"}
    assert "multicast blocked" in failures["multicast"]["finding"]
    assert findings["tcp"]["status"] == "ok"


@pytest.mark.parametrize("where", ["host", "switch"])
def test_mtu_mismatch(network, where):
    serve(network.hosts[0])
    network.split_offloaded_sends()
    if where == "host":
        network.hosts[1].shell("ip link set eth0 mtu 1500")
    else:
        network.drop("meta l4proto udp meta length > 1500")
    failures, findings = examine(network.hosts[1], "--peer", "far")
    assert set(failures) == {"mtu"}
    assert "packets of 9000 B, and only those of 1500 B" in failures["mtu"]["finding"]
    assert "--mtu 1500" in failures["mtu"]["fix"]
    assert "MTU of 1500" in findings["udp"]["finding"]


def test_mtu_mismatch_with_a_live_stream_needs_no_peer(network, inputs):
    network.hosts[0].start("framecast", "pub", "s", inputs("8MiB"), "--wait-for", 1)
    wait_until(lambda: "udp" in str(network.hosts[0].streams()), "the publisher")
    assert "mtu" not in examine(network.hosts[1])[1]
    network.hosts[1].shell("ip link set eth0 mtu 1500")
    assert "MTU mismatch" in examine(network.hosts[1])[1]["mtu"]["finding"]


def test_low_memlock(host):
    job = host.start(
        "prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock", BIN / "framecast", "doctor"
    )
    lines = job.succeed().out.splitlines()
    (at,) = [number for number, line in enumerate(lines) if line.split()[:2] == ["warning", "memlock"]]
    assert "64 KiB" in lines[at]
    assert "exempt" not in lines[at]
    assert "ulimit -l unlimited" in lines[at + 1]


def test_wrong_interface(network):
    first, second = network.hosts
    for number, each in enumerate(network.hosts):
        each.shell(
            f"ip link add eth1 type veth; ip link set eth1 up; ip address add 10.9{number}.0.1/24 dev eth1"
        )
    server = serve(first)
    for name, parts in {
        "eth9": ["eth0 (10.77.0.2)"],
        "lo": ["lo (127.0.0.1)"],
        "eth1": ["eth1 (10.91.0.1)", "eth0 does"],
    }.items():
        failures, _ = examine(second, "--interface", name, "--peer", "far")
        assert set(failures) == {"interface"}
        assert all(part in failures["interface"]["finding"] for part in ["wrong interface", *parts])
    assert examine(second, "--interface", "eth1")[1]["interface"]["status"] == "warning"
    assert not examine(second, "--interface", "eth1,eth0", "--peer", "far")[0]

    server.signal(signal.SIGTERM)
    server.succeed()
    serve(first, "--interface", "eth1")
    assert "the peer sends udp from 10.90.0.1" in examine(second, "--peer", "far")[0]["interface"]["finding"]


@pytest.mark.parametrize("how", ["stopped", "firewalled"])
def test_daemon_unreachable(network, how):
    if how == "stopped":
        network.daemon.signal(signal.SIGTERM)
        network.daemon.succeed()
    else:
        network.drop("tcp dport 7461")
    failures, _ = examine(network.hosts[1], "--peer", "far")
    assert set(failures) == {"daemon"}
    assert "daemon unreachable: cannot reach the daemon at 10.77.0.1:7461" in failures["daemon"]["finding"]


def test_a_daemon_that_is_there_is_not_called_unreachable(bare_host, keys):
    start_daemon(bare_host, "127.0.0.1:7461", "--config", keys / "secure.toml")
    start_daemon(bare_host, "127.0.0.1:7471", "--etcd-endpoints", "127.0.0.1:1")
    bare_host.control = "127.0.0.1:7461"
    assert "TLS with it fails" in examine(bare_host, *pki.flags(keys, "forged"))[0]["daemon"]["finding"]
    assert (
        "does not know this token" in examine(bare_host, *pki.flags(keys, "unknown"))[0]["daemon"]["finding"]
    )
    assert "start etcd" in examine(bare_host, "--control", "127.0.0.1:7471")[0]["daemon"]["fix"]
    failures, findings = examine(
        bare_host, *pki.flags(keys, "camera"), "--control", "127.0.0.1:7461,127.0.0.1:1"
    )
    assert not failures
    assert findings["daemon"]["status"] == "warning"


def test_a_firewall_between_the_hosts(network):
    serve(network.hosts[0])
    network.drop("tcp dport > 7461 tcp sport > 7461")
    assert "does not answer" in examine(network.hosts[1], "--peer", "far")[0]["udp"]["finding"]


def test_a_firewall_that_admits_multicast_and_no_repair(network):
    serve(network.hosts[0])
    network.drop("oifname port2 ip protocol udp ip daddr 10.77.0.2")
    failures, _ = examine(network.hosts[1], "--peer", "far")
    assert set(failures) == {"repairs"}


def test_strict_rp_filter_on_a_second_card_of_one_subnet(network):
    serve(network.hosts[0])
    second = network.hosts[1]
    network.switch.shell(
        f"ip link add port9 type veth peer name eth1 netns {second.holder.pid};"
        "ip link set port9 master bridge0 up"
    )
    second.shell(
        "ip link set eth1 up; ip address add 10.77.0.9/24 dev eth1;"
        "echo 1 >/proc/sys/net/ipv4/conf/eth1/rp_filter"
    )
    failures, _ = examine(second, "--peer", "far", "--interface", "eth1")
    assert "strict rp_filter" in failures["route"]["finding"]


def test_on_soft_roce_with_multicast_blocked_it_goes_on_over_rc(guests):
    first, second, _ = guests.hosts
    server = serve(first)
    guests.drop("ip daddr 224.0.0.0/4")
    try:
        job = second.start("framecast", "doctor", "--json", "--duration", 0.2, "--peer", "far")
        assert job.wait() == 1
    finally:
        guests.drop()
        server.signal(signal.SIGTERM)
    server.succeed()
    found = {
        (one["check"], one["status"])
        for one in job.json()["findings"]
        if one["facts"].get("transport") == "rdma"
    }
    # A worker needs no multicast, so its frames still come by UD.
    assert found >= {("multicast", "failure"), ("rdma", "ok"), ("unicast", "ok"), ("joins", "note")}


def test_on_soft_roce_it_reads_the_port_and_fetches_by_rdma(guests):
    first, second, _ = guests.hosts
    server = serve(first)
    failures, findings = examine(second, "--peer", "far")
    server.signal(signal.SIGTERM)
    server.succeed()
    assert not failures
    assert findings["memlock"]["status"] == "ok"
    assert "through rxe0, on eth0" in findings["card"]["finding"]
    assert "10.77.0.2" in findings["gid"]["finding"]
    assert "intact in host memory on eth0 with an MTU of 4096" in findings["rdma"]["finding"]

    limited = second.run(
        "prlimit", "--memlock=65536", "setpriv", "--bounding-set=-ipc_lock", BIN / "framecast", "doctor"
    )
    assert limited.wait() == 1
    assert "failure memlock" in limited.out
