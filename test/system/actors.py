"""The endless roles of framecast-test-peer, which check every frame themselves."""

import os
import signal

from testbed import wait_until

PEER = "framecast-test-peer"
GPU_MEMORY = "cuda" if os.environ.get("FRAMECAST_TEST_MEMORY") == "gpu" else "guarded"
FRAME_BYTES = 50_000


class Actor:
    def __init__(self, host, role, *argument, stream="s", memory="host", transport="auto", size=FRAME_BYTES):
        self.job = host.start(PEER, role, stream, memory, transport, size, *argument)

    def lines(self, start):
        """What follows `start` in each whole line that begins with it."""
        text = self.job.out if self.job.file(".out").exists() else ""
        return [line.removeprefix(start) for line in text.split("\n")[:-1] if line.startswith(start)]

    def await_lines(self, start, count=1):
        def said():
            ended = self.job.ended()
            enough = len(self.lines(start)) >= count
            assert enough or not ended, self.job.err
            return enough

        wait_until(said, f"{count} of {start!r}", 90)
        return self

    def frames(self):
        return int([0, *self.lines("frames ")][-1])

    def await_frames(self, count=10):
        """Waits for so many more."""
        wanted = self.frames() + count
        while self.frames() < wanted:
            self.await_lines("frames ", len(self.lines("frames ")) + 1)
        return self

    def signal(self, number):
        self.job.signal(number)

    def kill(self):
        assert not self.job.ended(), self.job.err
        self.signal(signal.SIGKILL)
        self.job.wait()

    def lost(self):
        """Waits for a lossless reader's end, which must be a failure exactly if it has lost frames."""
        status, lost = self.job.wait(), self.job.json()["lost"]
        assert (status, "were lost:" in self.job.err) == ((1, True) if lost else (0, False)), self.job.err
        return lost

    def finish(self):
        self.signal(signal.SIGTERM)
        return self.job.succeed()


def film(host, rate=200, **options):
    return Actor(host, "film", rate, **options)


def watch(host, delivery="lossless", **options):
    return Actor(host, "watch", delivery, **options)
