"""record.py FOLDER: `framecast sub` into MCAP and HDF5 beside `dd`, in turns, on the same disk.

Each is timed until its file is on the disk. dd writes zeros, in blocks of 8 MiB whatever the frame size. The
publisher's slots are filled with random bytes once. Run it as root in a network namespace of its own.
"""

import itertools
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import framecast
import numpy as np

TOTAL, BLOCK, ROUNDS = 2 << 30, 8 << 20, 3
COMMAND = Path(framecast.__file__).with_name("bin") / "framecast"


def time_dd(path: Path) -> float:
    started = time.perf_counter()
    subprocess.run(
        [
            "dd",
            "if=/dev/zero",
            f"of={path}",
            f"bs={BLOCK}",
            f"count={TOTAL // BLOCK}",
            "conv=fdatasync",
            "status=none",
        ],
        check=True,
    )
    return time.perf_counter() - started


def time_record(path: Path, frame_bytes: int) -> tuple[float, float]:
    """Also gives the recorder's peak memory in MB, with the window that it maps."""
    with framecast.connect().publisher(
        "bench/record", shape=(frame_bytes // 2048, 1024), dtype="uint16", stall_limit=120
    ) as publisher:
        random = np.random.default_rng(1)
        for slot in publisher.acquire_batch(framecast.limits.slots):
            with slot:
                slot.write(random.bytes(frame_bytes))
        recorder = subprocess.Popen(
            [COMMAND, "sub", "bench/record", "--out", path], stdout=subprocess.DEVNULL
        )
        publisher.wait_for(1, 60)
        started = time.perf_counter()
        left = TOTAL // frame_bytes
        while left > 0:
            slots = publisher.acquire_batch(min(left, 256))
            publisher.publish_batch(slots)
            left -= len(slots)
        peak = int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{recorder.pid}/status").read_text())[0]) / 1000
    if recorder.wait() != 0 or path.stat().st_size < TOTAL:
        raise SystemExit("the recording is not whole")
    return time.perf_counter() - started, peak


def main() -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    print("format  frame (B)    sub (MB/s)  dd (MB/s)  median ratio  lowest  highest  peak memory (MB)")
    with tempfile.TemporaryDirectory(dir=sys.argv[1]) as folder:
        for suffix, frame_bytes in itertools.product(("mcap", "h5"), (8 << 20, 256 << 10, 8 << 10)):
            path = Path(folder) / f"file.{suffix}"
            runs = []
            for _ in range(ROUNDS):
                floor = time_dd(path)
                path.unlink()
                runs.append((floor, *time_record(path, frame_bytes)))
                path.unlink()
            floors, times, peaks = zip(*runs, strict=True)
            ratios = [floor / seconds for floor, seconds, _ in runs]
            ours, theirs = (TOTAL / 1e6 / statistics.median(each) for each in (times, floors))
            shares = f"{statistics.median(ratios):13.0%} {min(ratios):7.0%} {max(ratios):8.0%}"
            print(f"{suffix:7} {frame_bytes:9} {ours:11.0f} {theirs:10.0f} {shares} {max(peaks):17.0f}")


if __name__ == "__main__":
    main()
