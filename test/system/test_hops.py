"""Chains of processes on one GPU, with early delivery. A GPU machine runs these too, with and without MPS."""

import contextlib
import os
import random
import signal
import time

import pytest
from actors import GPU_MEMORY
from testbed import wait_until

UNDER_MPS = "CUDA_MPS_PIPE_DIRECTORY" in os.environ
ON_A_GPU = GPU_MEMORY == "cuda"
NEEDS_MPS = pytest.mark.skipif(not (ON_A_GPU and UNDER_MPS), reason="needs a GPU, and MPS")


def link(host, role, stream, mode):
    return host.start("framecast-test-peer", role, stream, GPU_MEMORY, mode)


def await_line(job, text, count=1, others=()):
    jobs = [job, *others]
    with contextlib.suppress(AssertionError):
        wait_until(lambda: job.out.count(text) >= count or any(one.ended() for one in jobs), text, 20)
    said = "\n".join(f"{one.ended()=}: {one.out[-300:]} {one.err[-900:]}" for one in jobs)
    assert job.out.count(text) >= count, said
    assert not any(one.ended() for one in jobs), said


def kill(job):
    job.signal(signal.SIGKILL)
    job.wait()


@pytest.mark.parametrize("stages", [0, 2])
def test_a_frame_whose_publisher_is_killed_before_it_is_written_is_void_down_the_chain(host, stages):
    reader = link(host, "verify", "s" + "_" * stages, "early")
    for place in reversed(range(stages)):
        host.await_subscribers(stages - place)
        link(host, "copy", "s" + "_" * place, "early")
    host.await_subscribers(stages + 1)
    source = link(host, "emit", "s", "stuck")
    await_line(reader, "taken")
    assert "void" not in reader.out
    killed_at = time.monotonic()
    kill(source)
    await_line(reader, "void")
    print(f"through {stages} stages, the wait ended {time.monotonic() - killed_at:.3f} s after the kill")
    link(host, "emit", "s", "early")
    await_line(reader, "twenty whole")
    assert (reader.out.count("void"), "wrong" in reader.out) == (1, False)


def test_a_subscriber_is_not_given_early_what_the_last_owner_of_its_signals_took(host):
    first = link(host, "verify", "s", "early")
    host.await_subscribers(1)
    link(host, "emit", "s", "stuck")
    await_line(first, "taken")
    kill(first)
    wait_until(lambda: not host.streams()[0]["subscribers"], "its going")
    second = link(host, "verify", "s", "early")
    wait_until(lambda: any(sub["transports"] for sub in host.streams()[0]["subscribers"]), "the join")
    time.sleep(0.3)
    assert (second.out, second.ended()) == ("", False)


@pytest.mark.parametrize("mode", ["early", "graph", pytest.param("resident", marks=NEEDS_MPS)])
def test_no_wrong_frame_comes_through_a_chain_whose_links_are_killed_at_any_point(host, mode):
    chance = random.Random(19)
    roles = [("emit", "s", mode), ("copy", "s", mode), ("copy", "s_", mode), ("verify", "s__", "early")]
    links = [link(host, *role) for role in roles]
    plain = link(host, "verify", "s__", "plain")
    voids = 0
    for place in [0, 3] * 6 if mode == "resident" else [0, 1, 2, 3] * 3:
        for reader in (links[3], plain):
            await_line(reader, "twenty whole", reader.out.count("twenty whole") + 2, links)
        time.sleep(chance.uniform(0, 0.02))
        kill(links[place])
        assert "wrong" not in links[3].out
        voids += links[3].out.count("void") if place == 3 else 0
        links[place] = link(host, *roles[place])
    print(f"{mode}: {voids} void frames reached the last link")
    assert "wrong" not in plain.out
    assert "void" not in plain.out


@NEEDS_MPS
def test_under_mps_a_killed_resident_kernel_may_fail_every_process_but_none_in_silence(host):
    roles = [("verify", "s_", "early"), ("copy", "s", "resident"), ("emit", "s", "early")]
    reader, middle, source = links = [link(host, *role) for role in roles]
    await_line(reader, "twenty whole", 2, links)
    kill(middle)
    with contextlib.suppress(AssertionError):
        wait_until(source.ended, "the fault", 3)
    print("the source", "failed" if source.ended() else "went on")
    assert not source.ended() or "GPU" in source.err or "CUDA" in source.err
    for job in (reader, source):
        kill(job)
    assert "wrong" not in reader.out

    time.sleep(2)  # The server refuses new clients until the last old one has gone.
    links = [link(host, "verify", "s", "early"), link(host, "emit", "s", "early")]
    await_line(links[0], "twenty whole", 2, links)


@pytest.mark.skipif(not ON_A_GPU or UNDER_MPS, reason="needs a GPU without MPS")
def test_a_resident_kernel_is_refused_across_processes_without_mps(host):
    link(host, "emit", "s", "plain")
    link(host, "copy", "s", "resident").fail_with("another process on the same GPU", "framecast mps")
