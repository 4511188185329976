"""Two guests, each with two NUMA nodes and two Soft-RoCE cards on networks of their own.

The cards, the nodes and the bindings are real. hwloc is given a made-up description, which puts a GPU beside
each card, and guarded memory stands in for those GPUs.
"""

import contextlib

import pytest
from actors import PEER, watch
from testbed import ROOT, Network, wait_until

HARDWARE = """
    -smp 2,sockets=2 -object memory-backend-ram,id=m0,size=512M -object memory-backend-ram,id=m1,size=512M
    -numa node,memdev=m0,cpus=0 -numa node,memdev=m1,cpus=1
    -netdev tap,id=rail,ifname=rail{0},script=no,downscript=no
    -device virtio-net-pci,netdev=rail,mac=52:54:00:00:01:0{0},romfile="""
BESIDE = ["0000:13:00.0", "0000:93:00.0"]
FRAMES, FRAME_BYTES = 20, 200_000


@pytest.fixture(scope="module")
def rails(guest_image, tmp_path_factory):
    with contextlib.closing(Network(tmp_path_factory.mktemp("rails"), 9000)) as network:
        network.switch.shell("ip link add bridge1 type bridge; ip link set bridge1 up")
        for number in (1, 2):
            network.switch.shell(
                f"ip tuntap add rail{number} mode tap; ip link set rail{number} mtu 9000 master bridge1 up"
            )
        network.add_guests(2, HARDWARE)
        for number, guest in enumerate(network.hosts, 1):
            guest.script(
                f"ip link set eth1 mtu 9000 up; ip address add 10.77.1.{number}/24 dev eth1; "
                "ip route add 224.0.0.0/4 dev eth1 metric 1; rdma link add rxe1 type rxe netdev eth1"
            ).succeed()
        network.start_daemon()
        yield network


def on_gpu(guest, address, **more):
    description = ROOT / "test/fixtures/topology/card-per-socket.xml"
    guest.environment = {
        "HWLOC_XMLFILE": description,
        "HWLOC_THISSYSTEM": 1,
        "FRAMECAST_TEST_GPU": address,
        **more,
    }
    return guest


def broadcast(rails, stream, sender, receiver, **more):
    """Starts both ends, each on a GPU."""
    first, second = rails.hosts
    common = [stream, "guarded", "rdma", f"{FRAMES}:{FRAME_BYTES}"]
    subscriber = on_gpu(second, receiver, **more).start(PEER, "sub", *common)
    return on_gpu(first, sender).start(PEER, "pub", *common, 1), subscriber


def paths_of(publisher, subscriber):
    return publisher.succeed().json()["paths"][0], subscriber.succeed().json()["path"]


def test_two_gpus_with_two_cards_each_use_their_own(rails):
    def sent():
        return [rails.bytes_sent_by(1, port) for port in ("port", "rail")]

    before = sent()
    both = [broadcast(rails, f"gpu{rail}", BESIDE[rail], BESIDE[rail]) for rail in (0, 1)]
    for rail, jobs in enumerate(both):
        for path in paths_of(*jobs):
            assert (path["interface"], path["staged"]) == (f"eth{rail}", False)
            assert f"rxe{rail} (PIX from the GPU)" in path["why"]
    for earlier, later in zip(before, sent(), strict=True):
        assert 1 <= (later - earlier) / (FRAMES * FRAME_BYTES) < 1.5


def test_a_gpu_on_the_other_socket_is_staged_unless_the_user_says_otherwise(rails):
    sent, received = paths_of(*broadcast(rails, "across", BESIDE[1], BESIDE[0]))
    assert (sent["interface"], sent["staged"]) == ("eth1", False)
    assert (received["interface"], received["staged"]) == ("eth1", True)
    assert "SYS from the GPU" in received["why"]
    jobs = broadcast(rails, "forced", BESIDE[1], BESIDE[0], FRAMECAST_GPU_DIRECT_RECEIVE_LIMIT="inf")
    assert not paths_of(*jobs)[1]["staged"]


def io_threads(guest, job):
    """The CPUs that each may run on."""
    process = f"/proc/$(cat {job.file('.pid')})"
    threads = f"for t in {process}/task/*; do echo $(cat $t/comm; grep Cpus_allowed_list $t/status); done"
    lines = guest.script(threads).succeed().out.splitlines()
    assert lines[0].endswith("0-1")  # The program's own thread is left alone.
    return [line.split()[-1] for line in lines if line.startswith("framecast-io")]


@pytest.mark.parametrize("node", [0, 1])
def test_the_thread_and_the_host_buffers_are_on_the_cards_node(rails, node):
    first, second = rails.hosts
    stream = f"node{node}"
    camera = on_gpu(first, BESIDE[node]).start(PEER, "film", stream, "guarded", "rdma", 2_000_000, 5)
    viewer = watch(on_gpu(second, ""), stream=stream, transport="rdma", size=2_000_000).await_frames(2)
    for guest, job in ((first, camera), (second, viewer.job)):
        assert io_threads(guest, job) == [str(node)]
    maps = second.script(f"cat /proc/$(cat {viewer.job.file('.pid')})/numa_maps").succeed().out.splitlines()
    large = [line for line in maps if "anon=" in line and int(line.split("anon=")[1].split()[0]) > 1900]
    assert large
    assert all(f" N{node}=" in line and f" N{1 - node}=" not in line for line in large), large
    viewer.kill()
    camera.signal(9)


def on_rails(guest):
    """With no GPU, both cards are as near."""
    return on_gpu(guest, "", FRAMECAST_INTERFACE="eth0,eth1", THREADS=2)


def film_on_rails(rails, stream):
    first, second = rails.hosts
    viewer = watch(on_rails(second), stream=stream, transport="rdma", size=FRAME_BYTES)
    camera = on_rails(first).start(PEER, "film", stream, "host", "rdma", FRAME_BYTES, 10)
    return camera, viewer.await_frames(2)


def end_with_nothing_lost(camera, viewer):
    viewer.await_frames(5)
    camera.signal(15)
    assert "lost its subscriber" not in camera.succeed().err
    assert viewer.lost() == 0


def test_stripes_take_both_cards_with_a_thread_on_the_node_of_each(rails):
    camera, viewer = film_on_rails(rails, "both")
    before = [rails.bytes_sent_by(1, port) for port in ("port", "rail")]
    viewer.await_frames(30)
    sent = [
        rails.bytes_sent_by(1, port) - early for port, early in zip(("port", "rail"), before, strict=True)
    ]
    assert min(sent) > 10 * FRAME_BYTES, sent
    for guest, job in zip(rails.hosts, (camera, viewer.job), strict=True):
        assert sorted(io_threads(guest, job)) == ["0", "0", "1"]  # The lead's, and the stripes'.
    end_with_nothing_lost(camera, viewer)


@pytest.mark.parametrize("rail", [0, 1])
def test_when_one_card_fails_the_other_carries_on_until_it_is_back(rails, rail):
    camera, viewer = film_on_rails(rails, f"failing{rail}")
    port = ("port1", "rail1")[rail]
    rails.drop(f"iifname {port}", f"oifname {port}")
    try:
        wait_until(lambda: f"again by rdma on eth{1 - rail}," in viewer.job.err, "the other card", 90)
        viewer.await_frames(10)
    finally:
        rails.drop()
    wait_until(lambda: "by rdma on eth0,eth1" in viewer.job.err, "both cards", 90)
    end_with_nothing_lost(camera, viewer)
