"""Loss shows in the exit status, output is what its name says, and `ls` tells who is who."""

import os
import signal
import time

import numpy as np
import pytest
from mcap_files import frames_in
from numbered import FRAME_BYTES, NUMBERED_FRAMES, Camera, numbered, numbers_in
from testbed import BIN, wait_until


@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
@pytest.mark.parametrize("command", ["sub", "record"])
def test_both_ends_exit_3_when_a_lossless_subscriber_is_dropped(host, tmp_path, transport, command):
    out = tmp_path / "out"
    reader = host.start(
        "framecast", command, "s", "--out", out, "--transport", transport, "--slots", 4, "--restart-limit", 0
    )
    camera = Camera(host, "s", "--slots", 8, "--stall-limit", 0.5)
    camera.send([0])
    wait_until(lambda: out.exists() and out.stat().st_size >= FRAME_BYTES, "a frame")
    reader.signal(signal.SIGSTOP)
    camera.send(range(1, 100))
    camera.job.process.stdin.close()
    assert (
        camera.job.lose("1 of its lossless subscribers had to be dropped").json()["abandoned_subscribers"]
        == 1
    )
    reader.signal(signal.SIGCONT)
    reader.lose("dropped this subscriber")


@pytest.mark.parametrize("suffix", [".raw", ".npy"])
def test_a_worker_that_fills_its_disk_counts_whole_frames_and_pub_exits_3(host, inputs, tmp_path, suffix):
    (tmp_path / "disk").mkdir()
    script = """
    mount -t tmpfs -o size=830k disk "$1/disk"
    trap 'cp "$1"/disk/* "$1"' EXIT
    "$2" sub s --group g --json --out "$1/disk/x$3"
    """
    worker = host.start("unshare", "--mount", "sh", "-c", script, "sh", tmp_path, BIN / "framecast", suffix)
    publisher = host.start("framecast", "pub", "s", inputs("numbered"), "--json", "--stall-limit", 2)
    written = worker.fail_with("No space left").json()["delivered"]
    assert written == 42
    out = tmp_path / f"x{suffix}"
    assert (np.load(out).tobytes() if suffix == ".npy" else out.read_bytes()) == numbered(
        range(written)
    ).tobytes()
    (group,) = publisher.lose("given up").json()["groups"]
    assert (group["delivered"], group["lost"]) == (written, NUMBERED_FRAMES - written)


def test_out_writes_a_recording_if_its_name_says_so(host, inputs, tmp_path):
    subscriber = host.start("framecast", "sub", "s", "--out", tmp_path / "x.MCAP", "--json")
    host.start("framecast", "pub", "s", inputs("numbered")).succeed()
    assert subscriber.succeed().json()["accounts"][0]["delivered"] == NUMBERED_FRAMES
    assert (
        b"".join(frame.payload for frame in frames_in(tmp_path / "x.MCAP")["s"])
        == np.load(inputs("numbered")).tobytes()
    )


@pytest.mark.parametrize(
    ("command", "name", "why"),
    [
        ("sub", "x.FITS", "no FITS"),
        ("sub", "x.npz", "no NumPy archive"),
        ("record", "x.hdf5", "record writes MCAP"),
        ("record", "x.TIF", "record writes MCAP"),
        ("record", "x.npy", "record writes MCAP"),
    ],
)
def test_a_name_that_promises_another_format_is_refused(bare_host, tmp_path, command, name, why):
    bare_host.start("framecast", command, "s", "--out", tmp_path / name).fail_with(name, why, ".mcap")
    assert not (tmp_path / name).exists()


def test_an_array_refuses_a_run_of_another_shape_and_keeps_the_first(host, tmp_path):
    subscriber = host.start("framecast", "sub", "s", "--out", tmp_path / "out.npy", "--publishers", 2)
    for shape in [(3, 2, 8), (3, 8, 2)]:
        np.save(tmp_path / "in.npy", np.ones(shape, "u1"))
        host.start("framecast", "pub", "s", tmp_path / "in.npy").succeed()
    subscriber.fail_with("u8[8,2]", "u8[2,8]")
    assert np.load(tmp_path / "out.npy").shape == (3, 2, 8)


@pytest.mark.parametrize(
    ("arguments", "why"),
    [("sub s --out - >&-", "standard output"), ("pub s - --frame-bytes 1 <&-", "standard input")],
)
def test_a_closed_standard_stream_is_no_file(bare_host, arguments, why):
    bare_host.start("sh", "-c", f'exec "$0" {arguments}', BIN / "framecast").fail_with(why, "closed")


@pytest.mark.parametrize("transport", ["local", "udp", "tcp"])
def test_ls_and_top_name_every_subscriber_that_holds_a_stream_back_and_no_other(host, tmp_path, transport):
    names = ["a-quick", "b-slow", "c-slow", "d-quick"]
    readers = [
        host.start(
            "framecast",
            "sub",
            "s",
            "--name",
            name,
            "--transport",
            transport,
            "--slots",
            4,
            "--out",
            tmp_path / name,
        )
        for name in names
    ]
    host.start(
        "framecast",
        "pub",
        "s",
        "/dev/zero",
        "--frame-bytes",
        FRAME_BYTES,
        "--wait-for",
        4,
        "--require",
        "a-quick",
        "--slots",
        64,
        "--rate",
        100,
    )
    wait_until(lambda: all(numbers_in(tmp_path / name) for name in names), "frames")
    for reader in readers[1:3]:
        reader.signal(signal.SIGSTOP)
        time.sleep(0.02)  # So that the second has credit left.
    wait_until(lambda: host.streams()[0]["publishers"][0]["backlog"] == 64, "the window to fill")
    wait_until(
        lambda: sorted(host.streams()[0]["publishers"][0]["holders"]) == names[1:3], "both", timeout=20
    )
    top = host.start("framecast", "top", "--count", 1, "--interval", 0.1).succeed().out
    assert sorted(line.split()[1] for line in top.splitlines() if line.endswith("SLOW")) == names[1:3]
    for text in [top, host.start("framecast", "ls").succeed().out]:
        (hold,) = [line for line in text.splitlines() if "held back" in line]
        assert [name for name in names if name in hold] == names[1:3]


def test_publishers_that_share_a_source_id_are_listed_with_it_and_all_are_warned(host):
    subscriber = host.start("framecast", "sub", "s")
    cameras = []
    for name, source in [("left", 7), ("right", 8), ("twin", 7)]:
        cameras.append(Camera(host, "s", "--name", name, "--source", source))
        wait_until(lambda: sum(len(stream["publishers"]) for stream in host.streams()) == len(cameras), name)
    assert [member["source"] for member in host.streams()[0]["publishers"]] == [7, 8, 7]
    assert host.start("framecast", "ls").succeed().out.count("source 7") == 2
    for camera in cameras:
        camera.finish()
    assert [camera.job.err for camera in cameras[:2]] == ["", ""]
    assert '"left" has the source id 7 too' in cameras[2].job.err
    assert '"left" and "twin" have the same source id, 7' in subscriber.succeed().err


def test_a_standard_error_that_nobody_reads_stops_no_frame(host, inputs, tmp_path):
    os.mkfifo(tmp_path / "log")
    with os.fdopen(os.open(tmp_path / "log", os.O_RDWR | os.O_NONBLOCK), "wb", buffering=0) as log:
        while log.write(bytes(4096)):
            pass
        script = 'exec "$0" pub s "$1" --loop 0 --rate 200 2>"$2"'
        publisher = host.start("sh", "-c", script, BIN / "framecast", inputs("numbered"), tmp_path / "log")
        for number in range(5):
            out = tmp_path / f"viewer{number}"
            viewer = host.start("framecast", "sub", "s", "--delivery", "latest", "--out", out)
            wait_until(lambda: len(numbers_in(out)) > 5, "frames", timeout=30)  # noqa: B023
            viewer.signal(signal.SIGKILL)
        host.start("framecast", "sub", "s", "--count", 50).succeed()
        publisher.signal(signal.SIGINT)
        assert publisher.wait() == 130
        assert (
            host.start("sh", "-c", script, BIN / "framecast", tmp_path / "absent", tmp_path / "log").wait(60)
            == 1
        )


def test_frames_that_pass_while_a_group_has_no_member_are_lost_to_it(host, tmp_path):
    camera = Camera(host, "s")
    first = host.start("framecast", "sub", "s", "--group", "g", "--count", 1)
    camera.send([0])
    first.succeed()
    camera.send(range(1, 11))
    wait_until(lambda: host.streams()[0]["publishers"][0]["frames"] == 11, "frames")
    second = host.start("framecast", "sub", "s", "--group", "g")
    wait_until(lambda: any(member["transports"] for member in host.streams()[0]["subscribers"]), "the worker")
    camera.send([11])
    camera.job.process.stdin.close()
    second.succeed()
    groups = camera.job.lose("10 frames were given up").json()["groups"]
    assert [(group["delivered"], group["lost"]) for group in groups] == [(1, 10), (1, 0)]
