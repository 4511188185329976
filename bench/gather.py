"""64 senders of 8 KiB by udp, to a gather in C++ and in Python, and to the ways that do without one.

The ways take turns, and read into a GPU if there is one. Run it as root in a network namespace of its own.
"""

import json
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import framecast

SOURCES, SENDING_PROCESSES, INDICES, DEPTH, ROUNDS, PATIENCE = 64, 4, 16384, 16, 5, 60
BIN = Path(os.environ.get("FRAMECAST_BIN", Path(__file__).resolve().parents[1] / "build/release/bin"))
END = BIN / "framecast-bench-gather"


def gather_in_python(stream: str, sources: int, indices: int, memory: str) -> None:
    with framecast.connect().gather(
        stream, range(sources), depth=DEPTH, deadline=PATIENCE, memory=memory
    ) as blocks:
        for index in range(0, indices, DEPTH):
            if index == indices // 4:
                started = time.perf_counter()
            with blocks.next(PATIENCE) as block:
                if not block.present.all():
                    raise SystemExit("a frame is absent")
        print(json.dumps({"rate": 0.75 * sources * indices / (time.perf_counter() - started)}))


def run(way: str, gpu: list[str], sources: int = SOURCES, indices: int = INDICES) -> dict[str, float]:
    """Also gives the reader's peak memory, in MiB."""
    stream, each = f"bench/{time.monotonic_ns()}", sources // SENDING_PROCESSES
    program = [sys.executable, __file__] if way == "python" else [str(END), way.split(",")[0]]
    with ExitStack() as jobs:
        reading = [*program, stream, str(sources), str(indices), *gpu]
        reader = jobs.enter_context(subprocess.Popen(reading, stdout=subprocess.PIPE))
        for first in range(0, sources, each):
            jobs.enter_context(subprocess.Popen([END, "send", stream, str(each), str(indices), str(first)]))
        said = b"".join(reader.stdout or [])
        _, status, usage = os.wait4(reader.pid, 0)
    if status != 0:
        raise SystemExit(f"the way {way} has failed")
    return {"peak": usage.ru_maxrss / 1024, **json.loads(said)}


def main() -> None:
    gpu = ["0"] if framecast.cuda_device_count() > 0 else []
    # Frames are aligned by hand in host memory, where that is quickest.
    ways = {"plain": gpu, "plain, host": [], "by-hand": [], "gather": gpu, "python": gpu}
    rounds = [{way: run(way, memory) for way, memory in ways.items()} for _ in range(ROUNDS)]
    rates = {way: [one[way]["rate"] for one in rounds] for way in ways}
    print(f"into {'GPU' if gpu else 'host'} memory: frames a second (lowest, highest), and beside the gather")
    for way, each in rates.items():
        rate, ours = statistics.median(each), statistics.median(rates["gather"])
        print(f"{way:12} {rate:9.0f} ({min(each):.0f}, {max(each):.0f}) {rate / ours:5.2f}")
    print(f"copied: {max(one['gather']['copied'] for one in rounds):.1%} of the frames at most")
    for sources in (SOURCES, 10 * SOURCES):
        peak = run("gather", [], sources, 512)["peak"]
        print(f"{sources} sources, into host memory: {peak:.0f} MiB at the peak, with the blocks")


if __name__ == "__main__":
    if len(sys.argv) > 1:
        gather_in_python(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), "cuda" if sys.argv[4:] else "host")
    else:
        subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
        with subprocess.Popen([BIN / "framecastd", "--log-level=warn"], stdout=subprocess.PIPE) as daemon:
            try:
                next(daemon.stdout or iter(()))
                main()
            finally:
                daemon.terminate()
