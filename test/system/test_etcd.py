"""Two daemons over one etcd."""

import signal
import time

import pytest
from actors import film, watch
from testbed import SERVERS, start_daemon, wait_until

ADDRESSES = ["127.0.0.1:7461", "127.0.0.1:7471"]
ETCD = "127.0.0.1:2379"


class Site:
    def __init__(self, host, *settings, keys=None):
        self.host = host
        self.keys = keys
        self.settings = ["--etcd-endpoints", f"127.0.0.1:1,{ETCD}", *settings]
        self.start_etcd()
        self.daemons = [self.start_daemon(number) for number in (0, 1)]
        host.control = ",".join(ADDRESSES)

    def start_etcd(self, data="etcd", *more):
        url = f"{'https' if self.keys else 'http'}://{ETCD}"
        flags = [
            f"--data-dir={self.host.folder / data}",
            f"--listen-client-urls={url}",
            f"--advertise-client-urls={url}",
        ]
        flags += ["--listen-peer-urls=http://127.0.0.1:2380", "--logger=zap", *more]
        if self.keys:
            flags += [f"--cert-file={self.keys}/daemon.crt", f"--key-file={self.keys}/daemon.key"]
            flags += [f"--trusted-ca-file={self.keys}/ca.crt", "--client-cert-auth"]
        self.etcd = self.host.start(SERVERS / "etcd", *flags)
        wait_until(lambda: "serving client" in self.etcd.err or self.etcd.ended(), "etcd")
        assert not self.etcd.ended(), self.etcd.err

    def start_daemon(self, number):
        return start_daemon(
            self.host, ADDRESSES[number], "--metrics", f"127.0.0.1:{9461 + number}", *self.settings
        )

    def through(self, *order):
        """Programs that start from now on try the daemons in this order."""
        self.host.control = ",".join(ADDRESSES[number] for number in order)
        return self.host

    def metrics(self, number):
        return self.host.fetch(f"http://127.0.0.1:{9461 + number}/metrics")


@pytest.fixture
def site(bare_host):
    return Site(bare_host)


def test_members_of_two_daemons_meet_and_ls_has_the_counters_of_both(site):
    camera = film(site.through(0))
    viewer = watch(site.through(1)).await_frames()

    def counted():
        (stream,) = site.through(0, 1).streams()
        return all(stream[role][0]["frames"] > 0 for role in ("publishers", "subscribers"))

    wait_until(counted, "both members' counters")
    shown = [
        [f"framecast_{role}_frames_total{{" in site.metrics(number) for role in ("publisher", "subscriber")]
        for number in (0, 1)
    ]
    assert shown == [[True, False], [False, True]]
    (stream,) = site.through(0).streams()
    assert [stream[role][0]["reported"] for role in ("publishers", "subscribers")] == [True, False]
    assert "reports to another daemon" in site.through(0).start("framecast", "ls").succeed().out
    viewer.kill()
    camera.finish()
    wait_until(lambda: not site.through(1).streams(), "both to be forgotten")


def test_ls_has_the_delivery_of_another_daemons_subscriber(site):
    film(site.through(0))
    watch(site.through(1), "latest").await_frames()

    def shown():
        return [one["delivery"] for stream in site.through(0).streams() for one in stream["subscribers"]]

    wait_until(lambda: shown() == ["latest"], "the subscriber's delivery")


@pytest.mark.parametrize(("victim", "blow"), [(0, signal.SIGKILL), (1, signal.SIGKILL), (0, signal.SIGSTOP)])
def test_joins_succeed_when_either_daemon_dies(site, victim, blow):
    host = site.through(victim, 1 - victim)
    film(host)
    viewer = watch(host).await_frames()
    early = watch(host, stream="later")
    host.await_subscribers(2)
    site.daemons[victim].signal(blow)
    start = time.monotonic()
    host.start("framecast", "sub", "s", "--count", 1, "--timeout", 30).succeed()
    print(f"a new process had its first frame {time.monotonic() - start:.2f} s after the {blow.name}")
    film(host, stream="later")
    early.await_lines("first of")
    print(f"a waiting one had joined a new publisher after {time.monotonic() - start:.2f} s")
    early.await_frames()

    # The members have moved, so they outlive the dead daemon's lease.
    def moved():
        return site.metrics(1 - victim).count("_bytes_total{") == 4

    wait_until(moved, "the members to move", 30)
    viewer.await_frames()
    assert len(viewer.lines("first of")) == 1


def test_the_members_of_a_dead_daemon_go_with_its_lease(site):
    camera = film(site.through(0))
    wait_until(site.through(1).streams, "the stream")
    site.daemons[0].signal(signal.SIGKILL)
    camera.kill()
    wait_until(lambda: not site.through(1).streams(), "the lease to run out", 60)


def test_no_group_is_given_out_twice_under_concurrent_opens(bare_host, rpc):
    # With 64 pairs for 80 publishers, two daemons that did not agree would surely collide.
    site = Site(bare_host, "--network-groups", "239.1.2.0/25")
    requests = [
        {"stream": f"s{n}", "member": {"id": n + 1}, "description": {"frameBytes": 8}} for n in range(80)
    ]
    answers = rpc(site.host, "Open", requests).succeed().json()
    groups = [
        answer["grant"][kind]["ipv4"]
        for answer in answers
        if "grant" in answer
        for kind in ("rdmaGroup", "udpGroup")
    ]
    assert sorted(groups) == list(range(0xEF010200, 0xEF010280))
    assert [answer["error"] for answer in answers if "error" in answer] == ["RESOURCE_EXHAUSTED"] * 16


def test_of_two_descriptions_opened_at_once_one_wins(site, rpc):
    requests = [
        {"stream": f"s{n // 2}", "member": {"id": n + 1}, "description": {"frameBytes": 1 + n % 2}}
        for n in range(60)
    ]
    answers = [answer.get("error", "OK") for answer in rpc(site.host, "Open", requests).succeed().json()]
    assert all(sorted(answers[n : n + 2]) == ["FAILED_PRECONDITION", "OK"] for n in range(0, 60, 2)), answers


@pytest.mark.parametrize("fate", ["restarts", "loses-its-data", "freezes"])
def test_frames_flow_while_etcd_is_down_and_joins_resume_after(site, rpc, fate):
    film(site.through(0, 1))
    viewer = watch(site.through(1, 0), transport="udp").await_frames()
    site.etcd.signal(signal.SIGSTOP if fate == "freezes" else signal.SIGKILL)
    for number in (0, 1):
        wait_until(
            lambda number=number: "\nframecast_daemon_serving 0" in site.metrics(number), "the outage to show"
        )
    site.host.start("framecast", "sub", "s").fail_with("etcd is out of reach")
    probe = site.host.start("busybox", "wget", "-q", "-Y", "off", "-O", "-", "http://127.0.0.1:9461/healthz")
    assert (probe.wait(), "503" in probe.err) == (1, True)
    assert rpc(site.host, "health").succeed().json() == {"status": "NOT_SERVING"}
    viewer.await_frames(400)

    if fate == "freezes":
        site.etcd.signal(signal.SIGCONT)
    else:
        site.start_etcd("etcd" if fate == "restarts" else "empty")
    wait_until(lambda: "\nframecast_daemon_serving 1" in site.metrics(1), "the outage to end")
    site.host.start("framecast", "sub", "s", "--count", 10, "--timeout", 30).succeed()
    assert rpc(site.host, "health").succeed().json() == {"status": "SERVING"}
    viewer.await_frames()
    assert len(viewer.lines("first of")) == 1
    assert not viewer.lines("lost")


def test_an_etcd_that_is_full_is_named_with_its_cure(site):
    site.etcd.signal(signal.SIGKILL)
    site.etcd.wait()
    site.start_etcd("etcd", "--quota-backend-bytes=1")
    advice = "compact, defrag and alarm disarm"
    publish = ["framecast", "pub", "s", "/dev/zero", "--frame-bytes", 1, "--count", 1, "--wait-for", 0]

    def refused():
        job = site.host.start(*publish)
        return job.wait() != 0 and advice in job.err

    wait_until(refused, "the advice")


def test_a_publisher_leaves_the_host_if_any_listed_daemon_is_beyond_it(make_network):
    (first,) = make_network(1).hosts
    first.control = f"127.0.0.1:7461,{first.control}"
    start_daemon(first, "127.0.0.1:7461")
    job = first.start(
        "framecast",
        "pub",
        "s",
        "/dev/zero",
        "--frame-bytes",
        1,
        "--count",
        1,
        "--transport",
        "udp",
        "--wait-for",
        0,
        "--json",
    )
    assert job.succeed().json()["paths"][0]["interface"] == "eth0"


def test_etcd_may_demand_a_certificate(bare_host, keys):
    own = ["--etcd-certificate", keys / "camera.crt", "--etcd-key", keys / "camera.key"]
    site = Site(bare_host, "--etcd-ca", keys / "ca.crt", *own, keys=keys)
    film(site.through(0))
    watch(site.through(1)).await_frames()
