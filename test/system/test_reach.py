"""Networks as people have them: late, renumbered, firewalled, far away, or of IPv6."""

import os
import re
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numbered import Camera, numbers_in
from testbed import BIN, CONTROL, start_daemon, wait_until


def pair(publishing, subscribing, path, *, pub=(), sub=()):
    """Sends a file, and gives both summaries."""
    out = publishing.folder / "out.npy"
    subscriber = subscribing.start("framecast", "sub", "s", "--json", "--out", out, "--force", *sub)
    publisher = publishing.start("framecast", "pub", "s", path, "--json", *pub)
    results = publisher.succeed().json(), subscriber.succeed().json()
    assert np.array_equal(np.load(out), np.load(path))
    return results


@pytest.mark.parametrize("late", ["daemon", "links"])
def test_a_daemon_or_a_link_that_is_late_is_waited_for(make_network, inputs, late):
    network = make_network(3)
    first, *others = network.hosts
    if late == "daemon":
        network.daemon.process.kill()
    for host in others if late == "links" else []:
        host.shell("ip address flush eth0; ip link set eth0 down")
    jobs = [
        others[0].start("framecast", "pub", "s", inputs("1KiB"), "--timeout", 200, "--interface", "eth0"),
        others[1].start("framecast", "sub", "s", "--timeout", 200, "--json"),
    ]
    wait_until(lambda: all("still trying" in job.err for job in jobs), "both to say why they wait")
    if late == "daemon":
        start_daemon(first, CONTROL, "--insecure")
    for number, host in enumerate(others if late == "links" else [], 2):
        host.shell(network.plug(number))
    jobs[0].succeed()
    assert (jobs[1].succeed().json()["delivered"], jobs[1].json()["transport"]) == (300, "udp")


def test_a_daemon_that_starts_within_a_clients_own_timeout_is_found(bare_host):
    bare_host.control = "127.0.0.1:7461"
    listing = bare_host.start("framecast", "ls")
    wait_until(lambda: bare_host.ip_counter("InDelivers") > 0, "a first try")
    start_daemon(bare_host, bare_host.control)
    listing.succeed()


def test_every_address_of_a_name_is_tried(make_network, tmp_path):
    _, second = make_network(2).hosts
    (tmp_path / "hosts").write_text("10.77.0.8 daemon\n10.77.0.2 daemon\n10.77.0.1 daemon\n")
    (tmp_path / "host.conf").write_text("multi on\n")
    script = f"mount --bind hosts /etc/hosts; {BIN}/framecast ls --control daemon:7461"
    second.script(script, tmp_path, RESOLV_HOST_CONF=tmp_path / "host.conf").succeed()


def test_a_hosts_own_name_that_resolves_to_loopback_keeps_no_stream_there(make_network, inputs, tmp_path):
    first, second = make_network(2).hosts
    start_daemon(first, "0.0.0.0:7471", "--insecure")
    (tmp_path / "hosts").write_text("127.0.1.1 beamline\n")
    named = f"mount --bind hosts /etc/hosts; {BIN}/framecast"
    subscriber = second.start("framecast", "sub", "s", "--control", "10.77.0.1:7471", "--json")
    first.script(f"{named} pub s {inputs('1KiB')} --control beamline:7471", tmp_path).succeed()
    assert (subscriber.succeed().json()["delivered"], subscriber.json()["transport"]) == (300, "udp")
    assert (
        "no other host can reach"
        in first.script(f"{named}d --listen beamline:7481 --check", tmp_path).succeed().err
    )


@pytest.mark.parametrize("transport", ["udp", "tcp"])
@pytest.mark.parametrize("whose", ["publisher", "named-publisher", "subscriber"])
@pytest.mark.parametrize("threads", [1, 3])
def test_a_new_address_is_followed(make_network, tmp_path, threads, whose, transport):
    _, second, third = make_network(3).hosts
    named = ["--transport", transport, "--interface", "eth0"]
    subscriber = third.start("framecast", "sub", "s", "--out", tmp_path / "out", *named)
    interface = named[2:] if whose == "named-publisher" else []
    camera = Camera(second, "s", "--wait-for", 1, "--threads", threads, *interface)
    camera.send(range(5))
    wait_until(lambda: len(numbers_in(tmp_path / "out")) == 5, "the first frames")
    (third if whose == "subscriber" else second).shell(
        "ip -4 address flush eth0; ip address add 10.77.0.9/24 dev eth0"
    )
    camera.send(range(5, 10))
    camera.finish()
    subscriber.succeed()
    assert numbers_in(tmp_path / "out") == list(range(10))


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_stripes_follow_a_publisher_whose_last_address_still_works(make_network, tmp_path, transport):
    first, second, third = make_network(3).hosts
    first.shell("ip route add 10.77.5.0/24 dev eth0")
    for number, host in ((2, second), (3, third)):
        host.shell(f"ip address add 10.77.5.{number}/24 dev eth0")
    subscriber = third.start("framecast", "sub", "s", "--out", tmp_path / "out", "--transport", transport)
    camera = Camera(second, "s", "--wait-for", 1, "--threads", 2, "--interface", "eth0")
    for step, (change, address) in enumerate([("delete", "10.77.5.2"), ("add", "10.77.0.2")]):
        camera.send(range(5 * step, 5 * step + 5))
        wait_until(lambda step=step: len(numbers_in(tmp_path / "out")) == 5 * step + 5, "frames")
        second.shell(f"ip address {change} 10.77.0.2/24 dev eth0; ip route replace default dev eth0")
        wait_until(lambda address=address: f"published at {address}" in camera.job.err, address)
    camera.send(range(10, 15))
    camera.finish()
    subscriber.succeed()
    assert numbers_in(tmp_path / "out") == list(range(15))


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_a_new_address_is_followed_after_the_publishers_last_frame(make_network, tmp_path, transport):
    _, second, third = make_network(3).hosts
    os.mkfifo(gate := tmp_path / "gate")
    reader = f"{BIN / 'framecast'} sub s --transport {transport} --slots 2 --out -"
    subscriber = third.start(
        "bash", "-o", "pipefail", "-c", f"{reader} | {{ read <{gate}; cat >{tmp_path / 'out'}; }}"
    )
    camera = Camera(second, "s")
    camera.send(range(100))
    camera.job.process.stdin.close()
    wait_until(lambda: [p["frames"] for s in second.streams() for p in s["publishers"]] == [100], "the end")
    second.shell("ip -4 address flush eth0; ip address add 10.77.0.9/24 dev eth0")
    gate.write_text("go\n")
    subscriber.succeed()
    camera.finish()
    assert numbers_in(tmp_path / "out") == list(range(100))


def firewall(host, *admitted):
    rules = " ".join(f"{match} accept;" for match in ("iifname lo", *admitted))
    chain = f"chain in {{ type filter hook input priority 0; policy drop; {rules} }}"
    host.shell(f"echo 'table inet wall {{ {chain}; }}' | nft -f -")


@pytest.mark.parametrize("group", [[], ["--group", "pool"]], ids=["lossless", "worker"])
def test_repairs_pass_a_stateful_firewall(make_network, inputs, group):
    network = make_network(2)
    network.split_offloaded_sends()
    network.drop("oifname port2 ip protocol udp numgen random mod 100 < 1")
    firewall(network.hosts[1], "ct state established,related", "ip daddr 224.0.0.0/4")
    sent, got = pair(*network.hosts, inputs("8MiB"), sub=group)
    assert got["transport"] == "udp"
    assert 0 < sent["repair_fragments"] < sent["fragments"] / 10


def test_repairs_that_never_arrive_move_the_subscriber_to_tcp(make_network, inputs):
    network = make_network(2)
    network.split_offloaded_sends()
    network.drop("oifname port2 ip protocol udp numgen random mod 100 < 1")
    firewall(network.hosts[1], "meta l4proto tcp", "ip daddr 224.0.0.0/4")
    _, got = pair(*network.hosts, inputs("8MiB"))
    assert got["transport"] == "tcp"
    assert "its repairs do not" in got["path"]["why"]


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_a_range_of_ports_is_all_that_a_firewall_must_open(make_network, inputs, transport):
    network = make_network(3)
    _, second, third = network.hosts
    network.split_offloaded_sends()
    firewall(second, "ct state established,related", "meta l4proto { tcp, udp } th dport 7500-7502")
    for _ in range(2):  # The ports are free again at once.
        _, got = pair(
            second, third, inputs("1KiB"), pub=["--ports", "7500-7502"], sub=["--transport", transport]
        )
        assert got["transport"] == transport
    crowded = second.start(
        "framecast", "pub", "s", inputs("1KiB"), "--ports", "7500-7500", "--transport", "tcp"
    )
    crowded.fail_with("7500-7500 of this host are all in use")


@pytest.mark.parametrize("forwarded", [True, False], ids=["forwarded", "calling_out"])
def test_a_publisher_behind_nat_is_joined(make_network, inputs, tmp_path, forwarded):
    network = make_network(2)
    first, second = network.hosts
    container = type(second)(tmp_path)
    network.hosts.append(container)
    second.shell(
        f"""ip link add docker0 type veth peer name eth0 netns {container.holder.pid}
        ip address add 172.17.0.1/16 dev docker0; ip link set docker0 up
        echo 1 >/proc/sys/net/ipv4/ip_forward
        echo 'table ip nat {{
          chain out {{ type nat hook postrouting priority 100; oifname eth0 masquerade; }}
          chain in {{ type nat hook prerouting priority -100;
            iifname eth0 tcp dport 7500-7509 dnat to 172.17.0.2; }}
        }}' | nft -f -"""
    )
    container.shell(
        "ip link set eth0 up; ip address add 172.17.0.2/16 dev eth0; ip route add default via 172.17.0.1"
    )
    advertised = ["--ports", "7500-7509", "--advertise", "10.77.0.2"] if forwarded else []
    _, got = pair(container, first, inputs("8MiB"), pub=advertised)
    assert (got["transport"], "the publisher has called" in got["path"]["why"]) == ("tcp", not forwarded)


def test_a_publisher_that_has_to_call_does_so_again_after_an_outage_and_its_death_is_seen(
    make_network, tmp_path
):
    network = make_network(3)
    _, second, third = network.hosts
    firewall(second, "ct state established,related")
    subscriber = third.start("framecast", "sub", "s", "--out", tmp_path / "out", "--restart-limit", 0)
    camera = Camera(second, "s", "--wait-for", 1)
    camera.send(range(5))
    wait_until(lambda: len(numbers_in(tmp_path / "out")) == 5, "the first frames")
    third.shell("ip -4 address flush eth0; ip address add 10.77.0.9/24 dev eth0")
    camera.send(range(5, 10))
    wait_until(lambda: numbers_in(tmp_path / "out") == list(range(10)), "the rest")
    camera.job.process.kill()
    assert subscriber.wait(40) == 1
    assert "the publisher went away" in subscriber.err


@pytest.mark.parametrize("verdict", ["drop", "reject"])
def test_a_subscriber_that_has_to_be_called_gets_the_first_frame_too(make_network, inputs, verdict):
    first, second = make_network(2).hosts
    firewall(second, "ct state established,related", f"meta l4proto tcp {verdict}; iifname lo")
    for number, host in enumerate((first, second), 1):
        host.shell(f"ip address add fd77::{number}/64 dev eth0 nodad")
    start_daemon(first, "0.0.0.0:7471", "--insecure")
    first.control, second.control = "127.0.0.1:7471", "10.77.0.1:7471"
    subscribers = [host.start("framecast", "sub", "s", "--json") for host in (first, second)]
    first.await_subscribers(2)
    second.start("framecast", "pub", "s", inputs("1KiB")).succeed()
    assert [job.succeed().json()["delivered"] for job in subscribers] == [300, 300]


def test_a_run_that_a_subscriber_could_not_reach_is_reported(make_network, inputs):
    network = make_network(2)
    first, second = network.hosts
    network.drop("tcp dport > 7461 tcp sport > 7461")
    far = second.start("framecast", "sub", "s")
    first.await_subscribers(1)
    first.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 0).succeed()
    wait_until(lambda: "every frame of publisher" in far.err or far.ended(), "the subscriber to say so")
    assert "could not reach it" in far.err or "cannot be reached" in far.err


def test_a_publisher_returns_from_an_alias_to_its_own_subnet(make_network, inputs):
    _, second, third = make_network(3).hosts
    second.shell("ip address add 192.168.1.5/24 dev eth0")
    publisher = second.start("framecast", "pub", "s", inputs("1KiB"))
    wait_until(lambda: "waiting" in publisher.err, "the publisher")
    for change, address in [("del", "192.168.1.5"), ("add", "10.77.0.2")]:
        second.shell(f"ip address {change} 10.77.0.2/24 dev eth0")
        wait_until(lambda address=address: f"published at {address}" in publisher.err, "the move")
    assert third.start("framecast", "sub", "s", "--json").succeed().json()["delivered"] == 300


def join_up(one, other, name, subnet):
    """Links two hosts directly. The first gets the subnet's address 1, and the other 2."""
    one.shell(f"ip link add {name} type veth peer name {name} netns {other.holder.pid}")
    for number, host in enumerate((one, other), 1):
        address = f"{subnet}{number}/64 nodad" if ":" in subnet else f"{subnet}{number}/24"
        host.shell(f"ip link set {name} up; ip address add {address} dev {name}")


@pytest.mark.parametrize("subnet", ["10.88.0.", "fd88::"])
def test_ends_that_reach_the_daemon_by_different_networks_meet_on_a_third(make_network, tmp_path, subnet):
    network = make_network(3)
    first, second, third = network.hosts
    third.shell("ip link delete eth0")
    join_up(first, third, "office", "10.99.0.")
    join_up(second, third, "data", subnet)
    join_up(second, third, "spare", "10.66.0.")
    second.shell("ip link set spare down")
    start_daemon(first, "0.0.0.0:7471", "--insecure")
    first.control, second.control, third.control = "127.0.0.1:7471", "10.77.0.1:7471", "10.99.0.1:7471"
    subscriber = third.start("framecast", "sub", "s", "--out", tmp_path / "out", "--json")
    first.await_subscribers(1)
    camera = Camera(second, "s", "--wait-for", 1)
    camera.send(range(5))
    wait_until(lambda: len(numbers_in(tmp_path / "out")) == 5, "the first frames")
    if subnet == "10.88.0.":
        second.shell("ip -4 address flush data; ip address add 10.88.0.9/24 dev data")
    else:
        second.shell("ip link set spare up")
        third.shell("ip link set data down")
    camera.send(range(5, 10))
    camera.finish()
    assert subscriber.succeed().json()["path"]["interface"] == ("data" if subnet == "10.88.0." else "spare")
    assert numbers_in(tmp_path / "out") == list(range(10))


@pytest.mark.parametrize("option", [["--interface", "eth0"], ["--advertise", "10.1.1.1"]], ids=lambda o: o[0])
def test_a_publisher_that_is_told_where_to_be_listens_only_there(make_network, inputs, option):
    _, second = make_network(2).hosts
    all_at_once = ["--ports", "7500-7509"]
    publisher = second.start("framecast", "pub", "s", inputs("1KiB"), *option, *all_at_once)
    wait_until(lambda: "waiting" in publisher.err, "the publisher")
    listeners = second.start("ss", "-Hltn").succeed().out.splitlines()
    assert [line.split()[3].rpartition(":")[0] for line in listeners] == ["10.77.0.2"] * 3


def test_a_subscriber_on_ipv6_alone_joins_a_publisher_whose_first_address_is_ipv4(make_network, inputs):
    first, second, third = make_network(3).hosts
    for number, host in enumerate((first, second, third), 1):
        host.shell(f"ip address add fd77::{number}/64 dev eth0 nodad")
    third.shell("ip -4 address flush eth0")
    start_daemon(first, "[::]:7471", "--insecure")
    second.control, third.control = "10.77.0.1:7471", "[fd77::1]:7471"
    _, got = pair(second, third, inputs("1KiB"), sub=["--interface", "eth0"])
    assert "at its other address, fd77::2" in got["path"]["why"]


def with_two_cards(make_network, rp_filter):
    network = make_network(2)
    second = network.hosts[1]
    network.switch.shell(f"ip link add port3 type veth peer name eth1 netns {second.holder.pid}")
    second.shell(network.plug(3).replace("eth0", "eth1"))
    second.shell(f"echo {rp_filter} >/proc/sys/net/ipv4/conf/all/rp_filter")
    return network


def bytes_through(host, card, sent):
    lines = Path(f"/proc/{host.holder.pid}/net/dev").read_text().replace(":", " ").splitlines()
    return next(int(words[9 if sent else 1]) for words in map(str.split, lines) if words[0] == card)


@pytest.mark.parametrize(("end", "transport"), [("pub", "udp"), ("pub", "tcp"), ("sub", "tcp")])
def test_of_two_cards_on_one_subnet_the_named_one_is_used(make_network, inputs, end, transport):
    first, second = with_two_cards(make_network, rp_filter=2).hosts
    options = {"pub": [], "sub": ["--transport", transport]}
    options[end] += ["--interface", "eth1"]
    pair(*((second, first) if end == "pub" else (first, second)), inputs("8MiB"), **options)
    assert bytes_through(second, "eth1", end == "pub") > 100 * bytes_through(second, "eth0", end == "pub")


@pytest.mark.parametrize("repaired", [False, True], ids=["reported", "repaired"])
@pytest.mark.parametrize("end", ["pub", "sub"])
def test_a_named_card_that_strict_filtering_rules_out(make_network, inputs, end, repaired):
    first, second = with_two_cards(make_network, rp_filter=1).hosts
    if repaired:  # As the warning says.
        second.shell(
            """ip route add 10.77.0.0/24 dev eth1 table 101; ip rule add from 10.77.0.3 table 101
            echo 1 >/proc/sys/net/ipv4/conf/all/arp_filter"""
        )
    jobs = {
        name: (second if name == end else first).start(
            "framecast", name, "s", *more, "--transport", "tcp", *(["--interface", "eth1"] * (name == end))
        )
        for name, more in {"sub": [], "pub": [inputs("1KiB")]}.items()
    }
    for job in jobs.values():
        job.succeed()
    assert ("goes by eth0, and not eth1" in jobs[end].err) != repaired
    assert (bytes_through(second, "eth1", end == "pub") > 300 * 1024) == repaired


def start_conversation(network, rate, messages):
    """Gives a channel's two ends, on the second and third hosts, once their messages flow."""
    network.throttle(2, rate)
    roles = zip(network.hosts[1:], ("ask", "echo"), strict=True)
    workload = f"{messages}:0,1,1000000"
    jobs = [host.start("framecast-test-peer", role, "c", "host", "tcp", workload) for host, role in roles]
    wait_until(lambda: network.bytes_sent_by(3) > 2_000_000, "messages")
    return jobs


def test_a_channel_outlives_an_outage(make_network):
    network = make_network(3)
    jobs = start_conversation(network, "20mbit", 30)
    listing = network.hosts[2].start("ss", "-Htn", "dst", "10.77.0.2").succeed().out
    [port] = re.findall(r"10\.77\.0\.3:(\d+)", listing)
    network.cut_off(2)
    time.sleep(8)
    network.drop(f"tcp sport {port}", f"tcp dport {port}")  # Or the old connection might recover by luck.
    assert all("connected again" in job.succeed().err for job in jobs)


@pytest.mark.parametrize("moved", [1, 2], ids=["listener", "caller"])
def test_a_channel_follows_a_new_address(make_network, moved):
    network = make_network(3)
    jobs = start_conversation(network, "50mbit", 60)
    network.hosts[moved].shell("ip -4 address flush eth0; ip address add 10.77.0.9/24 dev eth0")
    assert all("connected again" in job.succeed().err for job in jobs)


@pytest.mark.parametrize("transport", ["udp", "tcp"])
def test_streams_cross_a_network_of_ipv6_alone(make_network, inputs, transport):
    network = make_network(3, ipv6=True)
    _, second, third = network.hosts
    second.shell("ip link set eth0 gso_max_segs 1")
    network.drop("oifname port3 meta l4proto udp numgen random mod 100 < 1")
    wanted = ["--transport", "tcp", "--interface", "eth0"] if transport == "tcp" else []
    sent, got = pair(second, third, inputs("8MiB"), sub=wanted)
    assert got["transport"] == transport
    assert (0 < sent["repair_fragments"] < sent["fragments"] / 10) == (transport == "udp")
    counters = Path(f"/proc/{second.holder.pid}/net/snmp6").read_text()
    assert re.search(r"Ip6FragCreates\s+0\n", counters)
    assert (int(re.search(r"Ip6OutMcastOctets\s+(\d+)", counters)[1]) > 48 << 20) == (transport == "udp")


def test_the_daemon_serves_both_families_and_says_that_it_is_healthy(bare_host):
    start_daemon(bare_host, "[::]:7461", "--insecure", "--metrics", "127.0.0.1:9461")
    for address in ("[::1]:7461", "127.0.0.1:7461"):
        assert bare_host.streams("--control", address) == []
    assert bare_host.fetch("http://127.0.0.1:9461/healthz") == "ok\n"


def test_latest_over_tcp_has_many_frames_on_a_long_link(make_network, inputs):
    network = make_network(2)
    first, second = network.hosts
    round_trip = 0.2
    network.switch.shell("ip link set port1 nomaster; ip link set port2 nomaster")
    link = network.switch.start(
        sys.executable, Path(__file__).with_name("long_link.py"), round_trip / 2, "port1", "port2"
    )
    wait_until(lambda: link.out, "the long link")
    subscriber = second.start("framecast", "sub", "s", "--delivery", "latest", "--transport", "tcp", "--json")
    started = time.monotonic()
    first.start("framecast", "pub", "s", inputs("1KiB"), "--rate", 50).succeed()
    round_trips = (time.monotonic() - started) / round_trip
    assert subscriber.succeed().json()["delivered"] > min(round_trips, 200)


@pytest.mark.parametrize("transport", ["local", "udp"])
def test_both_ends_name_a_publishers_limit_of_open_files(host, inputs, transport):
    limited = ["prlimit", "--nofile=64:64", BIN / "framecast"]
    publisher = host.start(*limited, "pub", "s", inputs("1KiB"), "--wait-for", 100)
    wait_until(lambda: any(stream["publishers"] for stream in host.streams()), "the publisher")
    subscribers = [host.start("framecast", "sub", "s", "--transport", transport) for _ in range(48)]
    wait_until(lambda: any(job.ended() for job in subscribers), "one to be turned away")
    next(job for job in subscribers if job.ended()).fail_with("its limit of 64 open files")
    wait_until(lambda: "its limit of 64 open files" in publisher.err, "the publisher's warning")
