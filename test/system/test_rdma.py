"""The rdma transport on the real verbs stack: three guests with Soft-RoCE."""

import broadcast
import numpy as np
import pytest
from testbed import BIN

# Loss is random, so a run must be long enough that 97% is many deviations below the expected 99%.
TOOTH_PASSES = 4


@pytest.fixture(params=[0, 1], ids=["no_loss", "1pc_loss"])
def loss(request, guests):
    guests.lose(request.param)
    yield request.param
    guests.lose(0)


def check_multicast_did_the_work(outcome, loss):
    assert outcome.multicast_share >= (0.97 if loss else 0.99)
    assert outcome.overhead <= 1.2
    if loss:
        assert outcome.multicast_share < 1


@pytest.fixture(params=["tooth", "8MiB"])
def source(request, inputs, loss, tmp_path):
    path = inputs(request.param)
    if request.param == "tooth" and loss:
        np.save(tmp_path / "teeth.npy", np.tile(np.load(path), (TOOTH_PASSES, 1, 1)))
        return tmp_path / "teeth.npy"
    return path


def test_both_subscribers_get_the_file(guests, source, loss):
    check_multicast_did_the_work(broadcast.with_commands(guests, "rdma", source), loss)


def test_the_cpu_never_touches_a_payload(guests, source, loss):
    outcome = broadcast.with_sdk(guests, "rdma", source, "guarded")
    check_multicast_did_the_work(outcome, loss)
    assert not any(path["staged"] for path in outcome.publisher["paths"])
    assert not any(sub["path"]["staged"] for sub in outcome.subscribers)


@pytest.mark.parametrize("name", ["0B", "1KiB", "tooth"])
def test_short_files_and_small_frames_arrive(guests, inputs, loss, name):
    broadcast.with_commands(guests, "rdma", inputs(name))


def test_small_frames_arrive_in_guarded_memory(guests, loss):
    broadcast.with_sdk(guests, "rdma", "600:0,1024,1,20", "guarded")


@pytest.mark.parametrize("ends", [("guarded-staged", "guarded"), ("guarded", "guarded-staged")])
def test_memory_that_the_card_refuses_is_staged_and_still_repaired(guests, ends):
    guests.lose(1)
    outcome = broadcast.with_sdk(guests, "rdma", "12:2000000,0,1024", *ends)
    guests.lose(0)
    assert outcome.publisher["paths"][0]["staged"] == (ends[0] == "guarded-staged")
    assert outcome.subscribers[0]["path"]["staged"] == (ends[1] == "guarded-staged")
    assert 0.97 <= outcome.multicast_share < 1


def test_auto_prefers_rdma_and_serves_udp_beside_it(guests, inputs):
    first, second, third = guests.hosts
    subscribers = [
        second.start("framecast", "sub", "both", "--json"),
        third.start("framecast", "sub", "both", "--json", "--transport", "udp"),
    ]
    first.start("framecast", "pub", "both", inputs("1KiB"), "--wait-for", 2).succeed()
    results = [job.succeed().json() for job in subscribers]
    assert [(result["transport"], result["delivered"]) for result in results] == [("rdma", 300), ("udp", 300)]


def test_a_subscriber_hears_of_its_publishers_death(guests, inputs):
    first, second, _ = guests.hosts
    out = guests.switch.folder / "doomed.raw"
    subscriber = second.start("framecast", "sub", "doomed", "--out", out)
    first.script(
        f"{BIN}/framecast pub doomed {inputs('1KiB')} --loop 0 --rate 100 --wait-for 1 & "
        f"for i in $(seq 200); do [ -s {out} ] || sleep 0.5; done; kill -9 $!"
    ).succeed()
    subscriber.fail_with("the publisher went away", timeout=60)


def test_a_memlock_limit_is_named_with_its_fix(guests, inputs):
    job = guests.hosts[0].script(
        "prlimit --memlock=65536 setpriv --bounding-set -ipc_lock "
        f"{BIN}/framecast pub pinned {inputs('1KiB')} --transport rdma"
    )
    job.fail_with("cannot pin 1024 KiB", "the memlock limit is 64 KiB", "ulimit -l", timeout=60)
