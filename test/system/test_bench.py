"""That the benchmarks run, measure the right thing and notice wrong frames. No test here judges a speed."""

import json
import os
import signal
import subprocess
import sys

import pytest
from testbed import BIN, ROOT, wait_until

BRIEF = ["--duration", 0.02, "--json"]


def bench(host, *arguments):
    return host.start("framecast", "bench", *BRIEF, *arguments).succeed().json()["results"]


def serve(host, name, *wrapper):
    server = host.start(*wrapper, BIN / "framecast", "bench", "--serve", "--name", name)
    wait_until(lambda: "serving" in server.out, "the server")
    return server


def test_every_test_on_one_host_with_nothing_configured(bare_host):
    rows = bench(bare_host, "--sizes", "8,100000", "--subscribers", "1,3", "--batch", 4)
    assert [(row["test"], row["subscribers"], row["bytes"]) for row in rows] == [
        (test, count, size)
        for test in ("latency", "streaming", "bandwidth", "pingpong")
        for count in ([1] if test == "pingpong" else [1, 3])
        for size in (8, 100000)
    ]
    for row in rows:
        assert row["route"] == ("tcp on lo" if row["test"] == "pingpong" else "local")
        assert row["lost"] == 0
        assert row["checked"] > 64
        assert row["publisher_cpu_percent"] > 0
        assert row["gigabits_per_second"] == pytest.approx(8e-9 * row["bytes"] * row["frames_per_second"])
        if row["test"] != "bandwidth":
            assert 0 < row["p50_us"] <= row["p99_us"] <= row["p999_us"] <= row["max_us"]
            assert row["frames"] == row["samples"] * (1000 if row["test"] == "streaming" else 1)


def test_tables(host):
    job = host.start(
        "framecast",
        "bench",
        "latency",
        "bandwidth",
        "--sizes",
        "64, 9000",
        "--duration",
        0.02,
        "--transport",
        "udp",
        "--busy-poll",
    )
    lines = job.succeed().out.splitlines()
    assert lines.count("# Subscribers: 1, by udp on lo") == 2
    assert [line.split()[0] for line in lines if line and line[0] != "#"] == ["64", "9000"] * 2
    assert "not moved" not in job.out
    assert (
        "not moved"
        in host.start("framecast", "bench", "bandwidth", "--sizes=8", "--duration=0.02").succeed().out
    )


def test_peers_on_other_hosts_with_other_clocks(make_network):
    network = make_network(3)
    serve(network.hosts[1], "near")
    serve(network.hosts[2], "ahead", "unshare", "--time", "--monotonic=86400")
    network.lose(1)
    for _ in range(2):  # They serve one leader after another.
        rows = bench(
            network.hosts[0], "latency", "pingpong", "--sizes", 5000, "--peer", "near", "--peer", "ahead"
        )
        assert [(row["subscribers"], row["route"]) for row in rows] == [
            (1, "udp on eth0"),
            (2, "udp on eth0"),
            (1, "tcp on eth0"),
        ]
        assert rows[0]["clock_error_us"] == 0 < rows[1]["clock_error_us"]
        assert -rows[1]["clock_error_us"] < rows[1]["p50_us"] < 60e6


def test_a_peer_that_dies_ends_the_run_and_a_leader_that_dies_frees_its_peer(host):
    server = serve(host, "far")

    def start_long_run():
        job = host.start(
            "framecast", "bench", "latency", "--peer", "far", "--sizes", "8," * 400, "--duration", 0.1
        )
        wait_until(lambda: "Size" in job.out, "the first row")
        return job

    start_long_run().signal(signal.SIGKILL)
    leader = start_long_run()
    server.signal(signal.SIGKILL)
    assert leader.wait(60) == 1
    assert "has gone" in leader.err


def test_wrong_bytes_are_noticed(host):
    trial = {"way": "stand-in", "test": "bandwidth", "sizes": [100000], "seconds": 0.02}
    assert host.start("framecast-bench-rdma", json.dumps(trial)).succeed().json()["checked"] > 0
    job = host.start("framecast-bench-rdma", json.dumps(trial | {"way": "garbling"}))
    assert job.wait() == 1
    assert "wrong bytes" in job.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["speed"], "speed not in"),
        (["--sizes", "8,1k"], "'8,1k' is not a list of whole numbers"),
        (["--sizes", "0"], "above zero"),
        (["--sizes", 2**31 + 1], "over the limit"),
        (["--slots", 2**20], "over the limit"),
        (["--subscribers", 65], "over the limit"),
        (["--subscribers", 2, "--peer", "far"], "2 subscribers need 2 of --peer"),
        (["--peer", "far", "--timeout", 0.2], "framecast bench --serve"),
        (["--peer", "far", "--peer", "far"], "twice"),
        (["--peer", "a b\x1b"], "\\x1b"),
        (["--serve", "--peer", "far"], "excludes"),
        (["--memory", "cuda:99"], "GPU"),
        (["--transport", "rdma"], "RDMA"),
    ],
)
def test_bad_input(host, arguments, cause):
    host.start("framecast", "bench", *arguments).fail_with(cause)


def test_the_comparisons_run_and_are_drawn(namespaces, tmp_path):
    compare = ROOT / "bench/compare"
    users = os.environ | {"FRAMECAST_INTERFACE": "lo"}
    subprocess.run(
        [sys.executable, compare, "--quick", "--out", tmp_path], env=users, check=True, timeout=600
    )
    subprocess.run([sys.executable, compare / "plots.py", tmp_path], check=True, timeout=120)
    rows = json.loads((tmp_path / "figures.json").read_text())
    peers = {"iceoryx", "zeromq", "MPI_Bcast", "cyclone", "spead2"}
    assert {row["way"] for row in rows} >= {
        "framecast",
        "flag",
        "raw",
        "raw-packed",
        "zenoh",
        "null",
        "stand-in",
        *peers,
    }
    assert all(row["lost"] == 0 < row["checked"] for row in rows if row["way"] == "framecast")
    assert all(
        way in (tmp_path / "host.svg").read_text() + (tmp_path / "udp.svg").read_text() for way in peers
    )
