"""`framecast relay` between hosts and subnets."""

import signal

import numpy as np
from actors import film, watch
from testbed import Host, start_daemon, wait_until


def test_a_relay_lands_a_stream_once_and_shares_it_with_no_copy(make_network, inputs, tmp_path):
    first, second = make_network(2).hosts
    outs = [tmp_path / f"{number}.npy" for number in range(3)]
    subscribers = [
        second.start("framecast", "sub", "s", "--control", "embedded", "--out", out, "--json") for out in outs
    ]
    relay = second.start("framecast", "relay", "s", "--to-control", "embedded", "--wait-for", 3, "--json")
    publisher = first.start("framecast", "pub", "s", inputs("8MiB"), "--wait-for", 1, "--source", 7, "--json")
    assert publisher.succeed().json()["dropped_subscribers"] == 0
    relayed = relay.succeed().json()
    assert (relayed["transport"], relayed["paths"][0]["transport"], relayed["paths"][0]["copies"]) == (
        "udp",
        "local",
        0,
    )
    for job, out in zip(subscribers, outs, strict=True):
        result = job.succeed().json()
        assert (result["transport"], result["copied"], result["accounts"][0]["source"]) == ("local", 0, 7)
        assert np.array_equal(np.load(out), np.load(inputs("8MiB")))


def test_a_relay_forwards_to_another_subnet_and_passes_a_death_on(make_network, inputs, tmp_path):
    network = make_network(2)
    first, second = network.hosts
    far = Host(tmp_path)
    network.hosts.append(far)
    second.shell(
        f"ip link add eth1 type veth peer name eth0 netns {far.holder.pid};"
        "ip link set eth1 up; ip address add 10.78.0.1/24 dev eth1"
    )
    far.shell("ip link set eth0 up; ip address add 10.78.0.2/24 dev eth0")
    far.control = "10.78.0.1:7461"
    start_daemon(second, far.control, "--insecure")

    def chain(stream, *arguments):
        out = tmp_path / f"{stream}.npy"
        impatient = ["--restart-limit", 0]
        subscriber = far.start("framecast", "sub", stream, "--out", out, "--json", *impatient)
        relay = second.start(
            "framecast", "relay", stream, "--to-control", far.control, "--wait-for", 1, *impatient
        )
        return (
            first.start("framecast", "pub", stream, inputs("1KiB"), "--wait-for", 1, *arguments),
            relay,
            subscriber,
            out,
        )

    publisher, relay, subscriber, out = chain("whole")
    assert (publisher.wait(), relay.wait(), subscriber.succeed().json()["transport"]) == (0, 0, "udp")
    assert out.read_bytes() == inputs("1KiB").read_bytes()

    publisher, relay, subscriber, out = chain("cut", "--rate", 20)
    wait_until(lambda: out.exists() and out.stat().st_size > 2000, "frames")
    publisher.process.kill()
    relay.fail_with("the publisher went away")
    subscriber.fail_with("the publisher's source failed", "the publisher went away")


def test_readers_go_on_when_their_relay_was_dropped_and_the_daemon_is_down(host):
    host.environment["STALL_LIMIT"] = "1"
    reader = watch(host, stream="near")
    relay = host.start("framecast", "relay", "s", "near", "--transport", "udp", "--slots", 8)
    camera = film(host)
    reader.await_frames()
    relay.signal(signal.SIGSTOP)
    host.daemon.signal(signal.SIGKILL)
    wait_until(lambda: "made no progress" in camera.job.err, "the drop")
    relay.signal(signal.SIGCONT)
    reader.await_lines("crashed")
    start_daemon(host, host.control)
    reader.await_lines("first of", 2).await_frames()
    camera.finish()
    relay.lose("(broken)")
    assert reader.lost() > 0
