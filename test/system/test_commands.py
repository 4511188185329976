"""The commands as users run them, on one host."""

import json
import signal
import subprocess

import numpy as np
import pytest
from testbed import BIN, start_daemon, wait_until


def start_waiting_subscriber(host, *arguments):
    job = host.start("framecast", "sub", "s", "--json", *arguments)
    wait_until(lambda: host.streams(), "the subscriber to register")
    return job


def pipe_to_pub(host, data, *arguments):
    job = host.start("framecast", "pub", "s", "-", *arguments, stdin=subprocess.PIPE)
    job.process.communicate(data, timeout=60)
    return job


@pytest.mark.parametrize("transport", ["auto", "udp", "tcp"])
def test_a_subscriber_that_starts_first_gets_the_same_file(host, inputs, tmp_path, transport):
    out = tmp_path / "out.npy"
    out.write_bytes(b"x" * 2_000_000)
    subscriber = start_waiting_subscriber(host, "--out", out, "--force", "--transport", transport)
    host.start("framecast", "pub", "s", inputs("tooth")).succeed()
    result = subscriber.succeed().json()
    assert out.read_bytes() == inputs("tooth").read_bytes()
    expected = {
        "transport": transport.replace("auto", "local"),
        "published": 181,
        "delivered": 181,
        "skipped": 0,
        "lost": 0,
        "bytes": 926720,
    }
    assert expected.items() <= result.items()
    assert result["seconds"] > 0
    assert result["path"]["copies"] == (0 if transport == "auto" else 1)
    assert host.streams() == []


ARRAYS = {
    **{
        code: np.arange(60).reshape(5, 3, 4).astype(code)
        for code in ["?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8", "g", "G"]
    },
    "complex": (np.arange(12) * (1 + 2j)).reshape(3, 4).astype("c8"),
    "big_endian": np.arange(60).reshape(5, 12).astype(">i4"),
    "big_endian_complex": (np.arange(12) * (1 + 2j)).reshape(3, 4).astype(">c16"),
    "fortran": np.asfortranarray(np.arange(120).reshape(5, 2, 3, 4).astype(">u2")),
    "big_endian_long_double": np.arange(6).reshape(3, 2).astype(">G"),
    "fortran_no_frames": np.zeros((0, 3, 2), "f4", order="F"),
    "scalars": np.arange(7.0),
    "no_frames": np.zeros((0, 3), "f4"),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_come_back_equal_however_numpy_saved_them(host, tmp_path, name):
    array = ARRAYS[name]
    with (tmp_path / "in.NPY").open("wb") as file:
        np.lib.format.write_array(file, array, version=(1 + list(ARRAYS).index(name) % 3, 0))
    subscriber = host.start("framecast", "sub", "s", "--out", tmp_path / "out.npy", "--json")
    host.start("framecast", "pub", "s", tmp_path / "in.NPY", "--wait-for", 1).succeed()
    [account] = subscriber.succeed().json()["accounts"]
    assert np.dtype(account["description"]["numpy_dtype"]) == array.dtype.newbyteorder("<")
    got = np.load(tmp_path / "out.npy")
    assert (got.shape, got.dtype) == (array.shape, array.dtype.newbyteorder("<"))
    assert np.array_equal(got, array)


def test_raw_records_loop_and_keep_their_rate(host, tmp_path):
    (tmp_path / "in").write_bytes(bytes(range(200)))
    subscriber = start_waiting_subscriber(host, "--out", tmp_path / "out")
    arguments = ["--frame-bytes", "020", "--loop", 3, "--rate", 100, "--json"]
    publisher = host.start("framecast", "pub", "s", tmp_path / "in", *arguments)
    assert subscriber.succeed().json()["delivered"] == 30
    assert publisher.succeed().json()["seconds"] >= 0.29
    assert (tmp_path / "out").read_bytes() == 3 * bytes(range(200))


def test_one_frame_in_a_loop_keeps_its_rate(host, tmp_path):
    np.save(tmp_path / "one.npy", np.zeros((1, 4)))
    job = host.start(
        "framecast", "pub", "s", tmp_path / "one.npy", "--loop", 5, "--rate", 10, "--wait-for", 0, "--json"
    )
    assert job.succeed().json()["seconds"] >= 0.4


def test_pipes_work_at_both_ends(host, inputs):
    subscriber = start_waiting_subscriber(host, "--out", "-")
    pipe_to_pub(host, inputs("1KiB").read_bytes()).succeed()
    assert subscriber.succeed().file(".out").read_bytes() == np.load(inputs("1KiB")).tobytes()
    assert json.loads(subscriber.err)["delivered"] == 300


def test_a_pipe_cut_short_delivers_its_whole_frames_and_fails_both_ends(host, tmp_path):
    subscriber = start_waiting_subscriber(host, "--out", tmp_path / "out.npy")
    pipe_to_pub(host, bytes(25), "--frame-bytes", 10).fail_with("truncated", "after 2 whole frames")
    subscriber.fail_with("the publisher's source failed", "truncated")
    assert np.load(tmp_path / "out.npy").shape == (2, 10)


def test_count_and_ctrl_c_end_cleanly(host, inputs, tmp_path):
    publisher = host.start("framecast", "pub", "s", inputs("1KiB"), "--loop", 0, "--rate", 500, "--json")
    assert host.start("framecast", "sub", "s", "--count", 7, "--json").succeed().json()["delivered"] == 7

    outs = [tmp_path / "interrupted.npy", tmp_path / "to_the_end.npy"]
    interrupted, to_the_end = [host.start("framecast", "sub", "s", "--json", "--out", out) for out in outs]
    wait_until(lambda: all(out.exists() and out.stat().st_size > 5000 for out in outs), "frames")
    interrupted.process.send_signal(signal.SIGINT)
    assert interrupted.wait(10) == 130
    assert len(np.load(outs[0])) == interrupted.json()["delivered"]
    publisher.process.send_signal(signal.SIGINT)
    assert publisher.wait(10) == 130
    assert publisher.json()["dropped_subscribers"] == 0
    assert len(np.load(outs[1])) == to_the_end.succeed().json()["delivered"]


def test_a_killed_publisher_that_stays_away_fails_its_subscribers(host, inputs, tmp_path):
    out = tmp_path / "out.npy"
    subscriber = start_waiting_subscriber(host, "--out", out, "--restart-limit", 0.5)
    publisher = host.start("framecast", "pub", "s", inputs("1KiB"), "--rate", 50)
    wait_until(lambda: out.stat().st_size > 5000, "frames")
    publisher.process.kill()
    subscriber.fail_with("the publisher went away")
    got = np.load(out)
    assert f"unknown after {len(got) - 1}" in subscriber.err
    assert np.array_equal(got, np.load(inputs("1KiB"))[: len(got)])


def test_sub_goes_on_with_a_restarted_publisher_and_says_so(bare_host, inputs, tmp_path):
    out = tmp_path / "out"
    publisher = bare_host.start("framecast", "pub", "s", inputs("1KiB"), "--rate", 50, "--wait-for", 1)
    wait_until(bare_host.streams, "the publisher, which hosts the registry")
    subscriber = bare_host.start("framecast", "sub", "s", "--out", out, "--json")
    wait_until(lambda: out.exists() and out.stat().st_size > 5000, "frames")
    publisher.process.kill()
    bare_host.start("framecast", "pub", "s", inputs("1KiB"), "--wait-for", 1).succeed()
    old, new = subscriber.succeed().json()["accounts"]
    assert (old["state"], new["state"], new["delivered"]) == ("unknown", "finished", 300)
    frames = np.load(inputs("1KiB"))
    assert out.read_bytes() == frames[: old["delivered"]].tobytes() + frames.tobytes()
    assert "a new publisher has taken its place" in subscriber.err


def test_frames_flow_through_a_daemon_restart_and_newcomers_join_after_it(host, inputs, tmp_path):
    out = tmp_path / "out"
    subscriber = start_waiting_subscriber(host, "--out", out)
    publisher = host.start("framecast", "pub", "s", inputs("1KiB"), "--loop", 0, "--rate", 200)
    wait_until(lambda: out.stat().st_size > 0, "frames")
    host.daemon.process.kill()
    size = out.stat().st_size
    wait_until(lambda: out.stat().st_size > size + 300_000, "more frames")
    start_daemon(host, host.control)
    assert host.start("framecast", "sub", "s", "--count", 3, "--timeout", 30).wait() == 0
    publisher.process.terminate()
    assert subscriber.succeed().json()["lost"] == 0


def test_ls_shows_members_and_keeps_their_names_as_text(host, inputs):
    name = 'a "b"\n\x1b[2J'
    host.start("framecast", "pub", "lab/camera", inputs("1KiB"), "--wait-for", 2, "--name", "camera")
    host.start("framecast", "sub", "lab/camera", "--name", name)
    wait_until(
        lambda: any(sub["transports"] for stream in host.streams() for sub in stream["subscribers"]), "a join"
    )
    (stream,) = host.streams()
    assert stream["description"]["shape"] == [1024]
    assert [member["name"] for member in stream["publishers"] + stream["subscribers"]] == ["camera", name]
    lines = host.start("framecast", "ls").succeed().out.splitlines()
    assert lines[0] == "lab/camera: u8[1024], 1024 B"
    assert lines[2].startswith(r'  subscriber "a \"b\"\n\x1b[2J" on ')


def test_the_daemon_stops_on_a_signal_while_someone_watches(host):
    start_waiting_subscriber(host)
    host.daemon.process.terminate()
    assert host.daemon.wait(20) == 0


@pytest.mark.parametrize("real", [False, True], ids=["synthetic", "tooth"])
def test_the_demo_needs_nothing_started(bare_host, inputs, real):
    arguments = [inputs("tooth"), "--rate", 1000] if real else []
    out = bare_host.start("framecast", "demo", *arguments).succeed().out
    assert out.count(f"verified {181 if real else 180} frames") == 3
    assert "latency median" in out


def test_the_example_program_runs(bare_host):
    assert bare_host.start(BIN / "framecast-hello").succeed().out == "frame 0: 2073600 pixels of 42\n"
