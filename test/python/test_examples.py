"""The examples, and the commands that the package installs."""

import os
import re
import shutil
import sys
from importlib.metadata import version
from pathlib import Path

import framecast
import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "examples"


def test_the_commands_are_installed_and_share_streams_with_python(client, start, output, tmp_path):
    for command in ("framecast", "framecastd"):
        assert output(start(command, "--version")).strip() == framecast.__version__ == version("framecast")
    recorder = start("framecast", "record", "s", "--out", tmp_path / "s.mcap")
    with client.publisher(
        "s", shape=(2, 2), dtype="f4", control_bytes=2, attributes={"gain": "2"}
    ) as publisher:
        publisher.wait_for(1, 60)
        publisher.mark("run_start", {"sample": "tooth"})
        publisher.publish(np.eye(2, dtype="f4"), index=41, capture_time_ns=5, control=b"hi", source=3)
    output(recorder)
    subscriber = client.subscriber("s")
    output(start("framecast", "replay", tmp_path / "s.mcap", "--wait-for", 1))
    _, marker, frame, _ = subscriber.items()
    assert (subscriber.description(), marker.marker.metadata) == (publisher.description, {"sample": "tooth"})
    assert (frame.index, frame.capture_time_ns, frame.control, frame.source) == (41, 5, b"hi", 3)
    assert np.array_equal(frame, np.eye(2))


@pytest.mark.torch
def test_a_data_loader_shares_a_stream_among_its_forked_workers(start, output):
    assert output(start(sys.executable, EXAMPLES / "dataset.py")) == "each of 200 frames was in one batch\n"


def test_hello(start, output):
    assert output(start(sys.executable, EXAMPLES / "hello.py")) == "frame 0: 2073600 pixels of 42\n"


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("theatre", "recorder: 200 of 200 frames, each with the right tip"),
        ("detector", "collector: all 300 results are right and in order; workers that died: [0]"),
        ("correlator", "4064 frames gathered, 32 absent: right"),
    ],
)
def test_a_whole_application(start, output, name, verdict):
    built = {**os.environ, "PATH": f"{os.environ['PATH']}:{ROOT}/build/release/bin"}
    assert verdict in output(start(EXAMPLES / name / "run.sh", env=built))


@pytest.mark.torch
def test_the_camera_pipeline_draws_a_ring(start, output):
    screen = {**os.environ, "COLUMNS": "80", "LINES": "32"}
    *drawn, caption = output(start(EXAMPLES / "camera/run.sh", "--frames", 30, env=screen)).splitlines()[-31:]
    assert caption.startswith("frame 29, ")
    across = [line for line in drawn if "@" in line]
    assert re.fullmatch(r" +@+ {14,}@+ +", across[len(across) // 2])


def test_mpi_ranks_share_one_stream(start, output):
    local = [
        "--allow-run-as-root",
        "--oversubscribe",
        "--mca",
        "btl",
        "self,vader",
        "--mca",
        "oob_tcp_if_include",
        "lo",
    ]
    said = output(start("mpirun", *local, "-n", 4, sys.executable, EXAMPLES / "ranks.py"))
    assert said == f"4 ranks summed 100 frames to {sum(range(100)) * 512 * 512}\n"


@pytest.mark.skipif(framecast.cuda_device_count() == 0, reason="it needs a GPU")
def test_the_spectrometer_finds_every_tone(client, start, output, tmp_path):
    built = {**os.environ, "PATH": f"{os.environ['PATH']}:{ROOT}/build/release/bin"}
    assert shutil.which("framecast-spectrometer", path=built["PATH"])
    assert "found the tone in 200 of 200 frames" in output(
        start(EXAMPLES / "spectrometer/run.sh", tmp_path / "out.mcap", env=built)
    )
    subscriber = client.subscriber("telescope/spectra")
    start("framecast", "replay", tmp_path / "out.mcap", "--wait-for", 1, "--speed", "max")
    assert [np.abs(np.asarray(frame)).sum(axis=0).argmax() for frame in subscriber] == list(
        range(100, 1500, 7)
    )
