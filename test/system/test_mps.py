"""`framecast mps`, with a stand-in for NVIDIA's control daemon."""

import os
import signal
from pathlib import Path

import pytest
from testbed import BIN, wait_until

STAND_IN = """#!/bin/sh
cd "$CUDA_MPS_PIPE_DIRECTORY"
if [ "$1" != -f ]; then cat > "$NOTES/order"; touch quit; exit; fi
if [ -n "$REFUSE" ]; then echo "$REFUSE"; exit 1; fi
echo "$PWD" > "$NOTES/folder"
touch control
for _ in $(seq 1200); do [ -e quit ] && exit; sleep 0.05; done
"""


@pytest.fixture
def notes(bare_host, tmp_path):
    control = tmp_path / "nvidia-cuda-mps-control"
    control.write_text(STAND_IN)
    control.chmod(0o755)
    bare_host.environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "NOTES": str(tmp_path)}
    return tmp_path


def check_server_has_gone(notes):
    assert (notes / "order").read_text().startswith("quit")
    assert not Path((notes / "folder").read_text().strip()).exists()


def test_the_command_gets_its_arguments_and_a_private_server_and_gives_its_status(bare_host, notes):
    script = 'cd "$CUDA_MPS_PIPE_DIRECTORY"; ls control; stat -c %a .; printf "%s\\n" "$@"; exit 7'
    job = bare_host.start("framecast", "mps", "sh", "-c", script, "sh", "--help", "a b", "ls")
    assert (job.wait(), job.out.splitlines()) == (7, ["control", "700", "--help", "a b", "ls"])
    check_server_has_gone(notes)


def test_a_signal_goes_to_the_command_before_the_server_is_ended(bare_host, notes):
    job = bare_host.start("framecast", "mps", "--", "sh", "-c", "echo running; exec sleep 60")
    wait_until(lambda: job.out or job.ended(), "the command")
    job.signal(signal.SIGTERM)
    assert job.wait() == 128 + signal.SIGTERM, job.err
    check_server_has_gone(notes)


def test_failures_name_their_cause(bare_host, notes):
    bare_host.start("framecast", "mps").fail_with("needs a command")
    job = bare_host.start("framecast", "mps", "no-such-program")
    assert (job.wait(), 'cannot run "no-such-program"' in job.err) == (127, True)
    bare_host.environment["REFUSE"] = "no GPU here"
    bare_host.start("framecast", "mps", "true").fail_with("cannot start MPS", "no GPU here")
    bare_host.start("env", "PATH=/nowhere", BIN / "framecast", "mps", "true").fail_with("not on the PATH")
