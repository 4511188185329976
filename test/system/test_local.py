"""Many processes on one host."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from actors import PEER
from numbered import numbered, numbers_in
from testbed import BIN, wait_until

AS_NOBODY = ["setpriv", "--reuid", "65534", "--regid", "65534", "--clear-groups", "--pdeathsig", "KILL"]
IN_A_CONTAINER = ["unshare", "--mount", "--pid", "--ipc", "--fork", "--kill-child", "--mount-proc"]


@pytest.fixture
def public_framecast():
    """A copy that any user can run."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield shutil.copy(BIN / "framecast", folder)


def test_four_processes_read_one_guarded_frame_with_no_copy(bare_host):
    workload = "20:8388608,0,1024"
    subscribers = [bare_host.start(PEER, "sub", "s", "guarded", "auto", workload) for _ in range(4)]
    publisher = bare_host.start(PEER, "pub", "s", "guarded", "auto", workload, 4).succeed().json()
    assert (publisher["paths"][0]["copies"], publisher["sent_bytes"]) == (0, 0)
    for job in subscribers:
        result = job.succeed().json()
        assert (result["transport"], result["copied"], result["path"]["copies"]) == ("local", 0, 0)


def test_eight_publishers_reach_thirty_two_subscribers_in_order(bare_host, tmp_path):
    frames, words = 400, 600
    outs = [tmp_path / f"out{number}" for number in range(32)]
    transports = ["local", "local", "udp", "tcp"] * 8
    common = ["--publishers", 8, "--slots", 16, "--json"]
    subscribers = [
        bare_host.start("framecast", "sub", "s", "--out", out, "--transport", transport, *common)
        for out, transport in zip(outs, transports, strict=True)
    ]
    publishers = []
    for source in range(8):
        path = tmp_path / f"{source}.npy"
        np.save(path, numbered(range(source * frames, (source + 1) * frames), words))
        arguments = ["--source", source, "--wait-for", 32, "--slots", 16, "--json"]
        publishers.append(bare_host.start("framecast", "pub", "s", path, *arguments))

    assert [job.succeed().json()["dropped_subscribers"] for job in publishers] == [0] * 8
    for job, out in zip(subscribers, outs, strict=True):
        accounts = job.succeed().json()["accounts"]
        assert sorted(
            (one["source"], one["delivered"], one["published"], one["state"]) for one in accounts
        ) == [(source, frames, frames, "finished") for source in range(8)]
        # The sort is stable, so it leaves each publisher's frames in the order in which they came.
        assert sorted(numbers_in(out, words), key=lambda number: number // frames) == list(range(8 * frames))


@pytest.mark.parametrize("wrapper", [AS_NOBODY, IN_A_CONTAINER], ids=["another_user", "mount_and_pid"])
@pytest.mark.parametrize("wrapped", ["pub", "sub"])
def test_other_users_and_namespaces_share_the_window(host, inputs, public_framecast, wrapper, wrapped):
    def start(command, *arguments, **options):
        prefix = wrapper if command == wrapped else []
        return host.start("env", *prefix, public_framecast, command, "s", *arguments, **options)

    subscriber = start("sub", "--out", "-", "--json")
    with inputs("1KiB").open("rb") as source:
        start("pub", "-", "--wait-for", 1, stdin=source).succeed()
    assert subscriber.succeed().file(".out").read_bytes() == np.load(inputs("1KiB")).tobytes()
    assert '"transport":"local"' in subscriber.err


def test_another_user_has_another_embedded_registry_and_is_told(bare_host, inputs, public_framecast):
    bare_host.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 1)
    wait_until(bare_host.streams, "the publisher")
    subscriber = bare_host.start("env", *AS_NOBODY, public_framecast, "sub", "s", "--timeout", 0.5)
    subscriber.fail_with("no publisher has come to the embedded registry, which only this user's")


def test_another_network_namespace_falls_back_and_says_why(make_network, inputs):
    first, second = make_network(2).hosts
    subscriber = second.start("framecast", "sub", "s", "--json")
    first.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 1).succeed()
    result = subscriber.succeed().json()
    assert (result["transport"], result["delivered"]) == ("udp", 300)
    assert (
        "not local: the publisher is on another host, or in another network namespace"
        in result["path"]["why"]
    )


def cpu_seconds(job):
    tasks = Path(f"/proc/{job.process.pid}/task").iterdir()
    return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9


def test_idle_processes_sleep(bare_host, inputs):
    jobs = {
        "pub": bare_host.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 9),
        "local sub": bare_host.start("framecast", "sub", "s"),
        "udp latest": bare_host.start("framecast", "sub", "s", "--transport", "udp", "--delivery", "latest"),
        "tcp worker": bare_host.start("framecast", "sub", "s", "--transport", "tcp", "--group", "pool"),
        "12 streams": bare_host.start(PEER, "idle", 12),
    }
    wait_until(lambda: jobs["12 streams"].out, "the streams")
    bare_host.await_subscribers(15)
    time.sleep(1)
    before = {name: cpu_seconds(job) for name, job in jobs.items()}
    time.sleep(4)
    shares = {name: (cpu_seconds(job) - before[name]) / 4 for name, job in jobs.items()}
    print({name: f"{share:.2%}" for name, share in shares.items()})
    assert 0 < max(shares.values()) < 0.05  # Far from a spinning thread, on any machine.


def test_a_channel_between_processes(bare_host):
    jobs = [
        bare_host.start(PEER, role, "c", "host", "auto", "8:0,1,100000,20000000") for role in ("ask", "echo")
    ]
    assert [job.succeed().json()["transport"] for job in jobs] == ["tcp", "tcp"]
