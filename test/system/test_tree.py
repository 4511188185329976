"""Where there is no multicast, subscribers pass frames on to each other."""

import signal
import time

import broadcast
import numpy as np
import pytest
from actors import FRAME_BYTES, GPU_MEMORY
from numbered import Camera, numbered, numbers_in
from test_sealing import KEY_CHANGE, STREAM, Secured
from testbed import BIN, CONTROL, start_daemon, wait_until

MULTICAST = "ip daddr 224.0.0.0/4"


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    path = tmp_path_factory.mktemp("tree") / "frames.npy"
    np.save(path, np.random.default_rng(1).integers(0, 256, (48, 512 << 10), np.uint8))
    return path


def without_multicast(make_network, hosts):
    network = make_network(hosts, mtu=9000)
    network.drop(MULTICAST)
    network.daemon.signal(signal.SIGTERM)
    network.daemon.succeed()
    network.daemon = start_daemon(network.hosts[0], CONTROL, "--insecure", "--network-multicast=false")
    return network


def tree_of(host):
    """Each subscriber's name and depth, as ls has them."""
    return [
        (stream["subscribers"][place["subscriber"]]["name"], place["depth"])
        for stream in host.streams()
        for publisher in stream["publishers"]
        for place in publisher["tree"]
    ]


def await_chain(host, length):
    """Gives the names, from the top."""
    tree = []

    def is_chain():
        tree[:] = tree_of(host)
        return [depth for _, depth in tree] == list(range(length))

    wait_until(is_chain, f"a chain of {length}", 60)
    return [name for name, _ in tree]


class Audience:
    """A `sub` on each of these hosts, named by its number."""

    def __init__(self, network, numbers, *arguments):
        self.network, self.jobs = network, {}
        for number in numbers:
            self.add(str(number), number, *arguments)

    def add(self, name, number, *arguments):
        out = self.network.file(f"{name}.raw")
        self.jobs[name] = self.network.hosts[number - 1].start(
            "framecast", "sub", "s", "--name", name, "--out", out, "--json", *arguments
        )

    def got(self, name):
        return numbers_in(self.network.file(f"{name}.raw"))


@pytest.mark.parametrize(("count", "threads"), [(8, 1), (8, 2), (64, 1)])
def test_no_host_sends_the_payload_more_than_twice(make_network, frames, count, threads):
    network = without_multicast(make_network, 1 + count)
    subscribers = [host.start("framecast", "sub", "s", "--json", "--slots", 8) for host in network.hosts[1:]]
    arguments = ["--wait-for", count, "--threads", threads, "--loop", 6, "--json"]
    payload = network.hosts[0].start("framecast", "pub", "s", frames, *arguments).succeed().json()["bytes"]
    for job in subscribers:
        result = job.succeed().json()
        assert (result["transport"], result["bytes"], result["lost"]) == ("tcp", payload, 0)
    copies = [network.bytes_sent_by(number) / payload for number in range(1, count + 2)]
    print(f"copies: {copies[0]:.2f} from the publisher, and at most {max(copies[1:]):.2f} from a subscriber")
    assert max(copies) <= 2.2


@pytest.mark.parametrize("ipv6", [False, True], ids=["ipv4", "ipv6"])
def test_subscribers_that_find_multicast_blocked_form_a_tree(make_network, frames, ipv6):
    network = make_network(5, ipv6=ipv6)
    network.drop(MULTICAST, "ip6 daddr ff18::/16")
    outputs = [network.file(f"{number}.npy") for number in range(4)]
    jobs = [
        host.start("framecast", "sub", "s", "--out", out, "--json")
        for host, out in zip(network.hosts[1:], outputs, strict=True)
    ]
    published = network.hosts[0].start("framecast", "pub", "s", frames, "--wait-for", 4, "--json").succeed()
    for job, out in zip(jobs, outputs, strict=True):
        assert "multicast does not arrive" in job.succeed().json()["path"]["why"]
        assert np.array_equal(np.load(out), np.load(frames))
    assert network.bytes_sent_by(1) <= 2.2 * published.json()["bytes"]


@pytest.mark.parametrize("memory", ["host", GPU_MEMORY])
def test_frames_that_are_passed_on_are_right_in_any_memory(make_network, memory):
    outcome = broadcast.with_sdk(
        without_multicast(make_network, 4), "tcp", "100:1000000,0,1024,70000", memory
    )
    assert outcome.overhead <= 2.2


def test_a_host_with_several_subscribers_receives_once(make_network):
    network = without_multicast(make_network, 3)
    audience = Audience(network, [])
    for name in range(6):
        audience.add(str(name), 2 + name % 2)
    camera = Camera(network.hosts[0], "s", "--wait-for", 6)
    wait_until(lambda: len(tree_of(network.hosts[0])) == 6, "the tree", 60)
    camera.send(range(2000))
    payload = camera.finish()["bytes"]
    for name, job in audience.jobs.items():
        job.succeed()
        assert audience.got(name) == list(range(2000))
    # One copy for each host, and not six. On a busy machine, the slowest subscriber may be sent one more.
    assert sum(network.bytes_sent_by(number) for number in (1, 2, 3)) < 3.5 * payload


@pytest.mark.parametrize("source", [[], ["--live"]], ids=["file", "live"])
@pytest.mark.parametrize("fault", ["killed", "stopped", "cut off", "slow to send", "slow to receive"])
def test_those_below_a_forwarder_in_trouble_get_every_frame(make_network, fault, source):
    network = without_multicast(make_network, 5)
    audience = Audience(network, range(2, 6))
    camera = Camera(network.hosts[0], "s", "--wait-for", 4, "--slots", 4096, "--stall-limit", 200, *source)
    top, *below = await_chain(network.hosts[0], 4)
    camera.send(range(100))
    wait_until(lambda: len(audience.got(below[-1])) >= 90, "the first frames")

    if fault == "cut off":
        network.cut_off(int(top))
    elif fault == "slow to receive":
        network.throttle(int(top), "1mbit")
    elif fault == "slow to send":
        network.shape("100kbit", int(top))
    else:
        audience.jobs[top].signal(signal.SIGKILL if fault == "killed" else signal.SIGSTOP)
    camera.send(range(100, 1000))
    # They come while the trouble lasts.
    wait_until(lambda: all(len(audience.got(name)) >= 900 for name in below), "the frames", 60)

    network.drop("")
    network.shape("10gbit")
    if fault == "stopped":
        audience.jobs[top].signal(signal.SIGCONT)
    camera.finish()
    for name in below if fault == "killed" else [top, *below]:
        assert audience.jobs[name].succeed().json()["lost"] == 0
        assert audience.got(name) == list(range(1000))


def test_a_forwarder_whose_program_takes_no_frame_still_forwards(make_network):
    network = without_multicast(make_network, 4)
    pipe = network.file("pipe")
    network.hosts[1].shell(f"mkfifo {pipe}")
    reader = network.hosts[1].start(
        "sh", "-c", f"exec <{pipe}; until [ -e {pipe}.go ]; do sleep 0.1; done; cat"
    )
    arguments = ["--name", "holder", "--slots", 4, "--out", "-"]
    holder = network.hosts[1].start(
        "sh", "-c", f'exec "$@" >{pipe}', "sh", BIN / "framecast", "sub", "s", *arguments
    )
    camera = Camera(network.hosts[0], "s", "--wait-for", 3, "--slots", 1024, "--stall-limit", 200)
    audience = Audience(network, [3, 4], "--no-forward")
    wait_until(
        lambda: sorted(tree_of(network.hosts[0])) == [("3", 1), ("4", 1), ("holder", 0)], "the tree", 60
    )
    camera.send(range(500))
    wait_until(lambda: all(len(audience.got(name)) >= 450 for name in "34"), "the frames", 60)
    assert network.bytes_sent_by(2) > 2 * 450 * numbered([0]).nbytes
    assert max(network.bytes_sent_by(3), network.bytes_sent_by(4)) < 50 * numbered([0]).nbytes

    network.file("pipe.go").touch()
    camera.finish()
    holder.succeed()
    assert numbers_in(reader.succeed().file(".out")) == list(range(500))


def test_a_second_subscriber_gives_the_first_no_more_slots_than_it_asked_for(make_network):
    network = without_multicast(make_network, 3)
    audience = Audience(network, [2], "--slots", 2)
    camera = Camera(network.hosts[0], "s")
    camera.send(range(50))
    wait_until(lambda: len(audience.got("2")) >= 40, "the first frames")
    calls = (
        network.hosts[1].start("ss", "-Htn", "dst", "10.77.0.1", "and", "dport", "!=", ":7461").succeed().out
    )
    audience.add("3", 3)
    assert await_chain(network.hosts[0], 2) == ["2", "3"]
    # It has not joined again, which would have taken a second set.
    ends = [line.split()[3] for line in network.hosts[1].start("ss", "-Htn").succeed().out.splitlines()]
    assert {line.split()[3] for line in calls.splitlines()} <= set(ends)
    camera.finish()


def test_subscribers_that_cannot_call_each_other_get_a_copy_each_and_the_doctor_says_so(make_network):
    network = without_multicast(make_network, 5)
    network.drop("iifname != port1 oifname != port1")
    audience = Audience(network, range(2, 6))
    camera = Camera(network.hosts[0], "s", "--wait-for", 4)
    camera.send(range(200))
    wait_until(lambda: all(len(audience.got(name)) >= 150 for name in audience.jobs), "the frames", 60)
    wait_until(lambda: "4 times for 4 subscribers" in doctor(network.hosts[0]), "the doctor's warning", 60)
    camera.finish()
    for name, job in audience.jobs.items():
        job.succeed()
        assert audience.got(name) == list(range(200))


def doctor(host):
    job = host.start("framecast", "doctor")
    job.wait()
    return job.out


def test_ls_and_the_doctor_show_the_tree_with_the_lossy_at_its_bottom(make_network):
    network = without_multicast(make_network, 4)
    first = network.hosts[0]
    camera = Camera(first, "s", "--name", "camera")
    audience = Audience(network, [])
    audience.add("viewer", 2, "--delivery", "latest")
    first.await_subscribers(1)
    audience.add("writer", 3)
    assert await_chain(first, 2) == ["writer", "viewer"]
    audience.add("tracker", 4)
    assert await_chain(first, 3) == ["writer", "tracker", "viewer"]
    drawn = [line.split(" on ")[0] for line in first.start("framecast", "ls").succeed().out.splitlines()[2:5]]
    assert drawn == ['    -> "writer"', '      -> "tracker"', '        -> "viewer"']
    text = 's leaves "camera" once for 3 subscribers by tcp: "writer" -> "tracker" -> "viewer"'
    wait_until(lambda: text in doctor(first), "the doctor's tree", 60)
    camera.finish()
    assert [job.succeed().err.count("receiving") for job in audience.jobs.values()] == [0] * 3


def test_a_sealed_stream_goes_through_the_tree_and_through_a_change_of_key(make_network, keys):
    site = Secured(make_network(4), keys)
    camera = site.film(transport="tcp")
    readers = [site.watch(number, transport="tcp") for number in (1, 2, 3)]
    await_chain(site.host(0, "reader"), 3)
    (site.keys / "other.token").write_text("o" * 32)
    other = f'[[client]]\nname = "other"\ntoken_file = "other.token"\nsubscribe = ["{STREAM}"]\n'
    site.config.write_text(site.config.read_text() + other)
    site.daemon.signal(signal.SIGHUP)
    time.sleep(2 * KEY_CHANGE)
    before = site.network.bytes_sent_by(1), readers[0].frames()
    readers[0].await_frames(400)
    assert site.network.bytes_sent_by(1) - before[0] < 2.2 * FRAME_BYTES * (readers[0].frames() - before[1])
    camera.finish()
    assert [reader.lost() for reader in readers] == [0] * 3
