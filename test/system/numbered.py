"""Frames that say which they are, in every word."""

import subprocess

import numpy as np

WORDS = 5000
FRAME_BYTES = 4 * WORDS
NUMBERED_FRAMES = 100


def numbered(numbers, words=WORDS):
    return np.repeat(np.array(numbers, "<u4")[:, None], words, axis=1)


def numbers_in(path, words=WORDS):
    """Of a raw file's whole frames. Fails on a torn one."""
    data = np.fromfile(path, "<u4") if path.exists() else np.zeros(0, "<u4")
    frames = data[: len(data) // words * words].reshape(-1, words)
    assert (frames == frames[:, :1]).all()
    return frames[:, 0].tolist()


class Camera:
    """A `pub` whose frames come when the test says."""

    def __init__(self, host, stream, *arguments):
        arguments = ["--frame-bytes", FRAME_BYTES, "--json", *arguments]
        self.job = host.start("framecast", "pub", stream, "-", *arguments, stdin=subprocess.PIPE)

    def send(self, numbers):
        self.job.process.stdin.write(numbered(numbers).tobytes())
        self.job.process.stdin.flush()

    def finish(self):
        self.job.process.stdin.close()
        return self.job.succeed().json()
