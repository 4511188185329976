"""Files larger than a command's memory, and progress."""

import contextlib
import os
import pty
import re

import numpy as np
import pytest
from mcap_files import record
from testbed import BIN

FRAME = (1024, 1024)


# The kernel's count for a child starts at its parent's, so a small shell starts the command and watches it.
WATCH = """
"$@" &
while peak=$(grep -s VmHWM /proc/$!/status); do last=$peak; sleep 0.05; done
echo $last
wait $!
"""


def small(*command):
    return ["sh", "-c", WATCH, "sh", BIN / "framecast", *command]


def peak(job):
    return int(re.search(r"VmHWM: (\d+) kB", job.succeed().out)[1]) / 1024


@pytest.mark.parametrize("fortran", [False, True], ids=["c", "fortran"])
def test_a_large_array_streams_through_every_command(host, tmp_path, fortran):
    frames = 128
    array = np.lib.format.open_memmap(tmp_path / "in.npy", "w+", "f8", (frames, *FRAME), fortran)
    array[:, 3, 5] = np.arange(frames)
    array.flush()
    recorder = host.start(*small("record", "s", "--out", tmp_path / "out.mcap"))
    assert peak(host.start(*small("pub", "s", tmp_path / "in.npy", "--wait-for", 1))) < 400
    assert peak(recorder) < 150
    del array
    (tmp_path / "in.npy").unlink()
    subscriber = host.start(*small("sub", "s", "--out", tmp_path / "out.npy"))
    assert peak(host.start(*small("replay", tmp_path / "out.mcap", "--wait-for", 1, "--speed", "max"))) < 150
    assert peak(subscriber) < 150
    got = np.load(tmp_path / "out.npy", mmap_mode="r")
    assert (got.flags.c_contiguous, list(got[:, 3, 5])) == (True, list(range(frames)))
    for name in ("out.npy", "out.mcap"):
        (tmp_path / name).unlink()


def test_progress_shows_on_a_terminal_and_never_in_a_pipe(host, inputs, tmp_path):
    def on_terminal(*command):
        screen, device = pty.openpty()
        stack.callback(os.close, screen)
        stack.callback(os.close, device)
        os.set_blocking(screen, False)
        return host.start(
            "sh", "-c", f'exec "$@" 2>{os.ttyname(device)}', "sh", BIN / "framecast", *command
        ), screen

    def shown(job, screen):
        job.succeed()
        return os.read(screen, 65536).decode()

    with contextlib.ExitStack() as stack:
        quiet = [host.start("framecast", "sub", "s"), record(host, tmp_path / "quiet.mcap", "s")]
        readers = [
            on_terminal("sub", "s"),
            on_terminal("record", "s", "--out", tmp_path / "out.mcap"),
            on_terminal("relay", "s", "t"),
        ]
        host.await_subscribers(5)
        publisher = on_terminal("pub", "s", inputs("1KiB"), "--wait-for", 5, "--rate", 150)
        texts = [shown(*each) for each in [publisher, *readers]]
        texts.append(shown(*on_terminal("replay", tmp_path / "out.mcap", "--wait-for", 0)))
    for text in texts:
        assert re.search(r"\d+ frames, [\d.]+ MB, \d+ frames/s", text)
        assert "\n" not in text
        assert text.endswith("\x1b[?7l\x1b[K\x1b[?7h\r")
    assert "%" in texts[0]
    assert "%" in texts[-1]
    assert [job.succeed().err for job in quiet] == ["", ""]
