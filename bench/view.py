"""view.py [host|cuda]: what a page of `framecast view` costs a stream of 8 MiB frames.

A publisher feeds a lossless subscriber by `local`, at 2 kHz and then as fast as it can. It copies each
frame into its slot, on a GPU or with four threads. Runs with and without a page take turns. A process
stands in for the page: it asks for frames as often as that does, and draws nothing. Run it as root in a
network namespace of its own.
"""

import http.client
import statistics
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from typing import Any

import framecast
import numpy as np

SHAPE, SECONDS, ROUNDS, PAGE_INTERVAL = (2048, 2048), 1.5, 5, 0.066
COMMAND = [sys.executable, "-c", "import framecast._commands as commands; commands.framecast()"]
MEMORY = sys.argv[1] if len(sys.argv) > 1 else "host"
WRITERS, PAGE = ThreadPoolExecutor(4), ProcessPoolExecutor(1)


def ask_for_frames(place: str, seconds: float) -> tuple[float, int]:
    """Gives the pictures a second, and the size of the largest."""
    connection, sizes, end = http.client.HTTPConnection(place), [], time.perf_counter() + seconds
    while (now := time.perf_counter()) < end:
        connection.request("GET", "/api/frame?stream=bench/view&page=1&columns=1200&rows=900")
        sizes.append(len(connection.getresponse().read()))
        time.sleep(max(now + PAGE_INTERVAL - time.perf_counter(), 0))
    return sum(size > 0 for size in sizes) / seconds, max(sizes)


def publish(publisher: framecast.Publisher, image: Any) -> None:
    if MEMORY == "cuda":
        publisher.publish(image, 60)
        return
    slot = publisher.acquire(60)
    list(WRITERS.map(np.copyto, np.split(np.asarray(slot), 4), np.split(image, 4)))
    publisher.publish(slot)


def send(publisher: framecast.Publisher, image: object, rate: float) -> float:
    """A frame that is late is not made up for, as a sensor would have dropped it. Gives the rate."""
    count, started = 0, time.perf_counter()
    due, slack = started, 8 / rate
    while (now := time.perf_counter()) < started + SECONDS:
        if now < due:
            time.sleep(due - now)
        due = max(due + 1 / rate, now - slack)
        publish(publisher, image)
        count += 1
    return count / (time.perf_counter() - started)


def send_watched(publisher: framecast.Publisher, image: object, rate: float) -> tuple[float, float, int]:
    serving = [*COMMAND, "view", "bench/view", "--listen", "127.0.0.1:0"]
    with subprocess.Popen(serving, stdout=subprocess.PIPE, text=True) as view:
        place = view.stdout.readline().split("/")[2]
        publisher.wait_for(2, 60)
        page = PAGE.submit(ask_for_frames, place, SECONDS)
        reached = send(publisher, image, rate)
        pictures = page.result()
        view.terminate()
    return reached, *pictures


def main() -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    PAGE.submit(int).result()  # Its process starts now, while this one has no threads.
    image = np.random.default_rng(1).poisson(20, SHAPE).astype("uint16")
    if MEMORY == "cuda":
        import torch

        image = torch.from_numpy(image).cuda()
    client = framecast.connect()
    reading = [*COMMAND, "sub", "bench/view", "--memory", MEMORY]
    print("wanted (Hz)  alone  watched  median ratio  lowest  highest  pictures/s  picture (MB)")
    with (
        subprocess.Popen(reading, stdout=subprocess.DEVNULL),
        client.publisher("bench/view", shape=SHAPE, dtype="uint16", memory=MEMORY) as publisher,
    ):
        publisher.wait_for(1, 60)
        for rate in (2000, float("inf")):
            runs = [
                (send(publisher, image, rate), *send_watched(publisher, image, rate)) for _ in range(ROUNDS)
            ]
            alone, watched, pictures, size = map(statistics.median, zip(*runs, strict=True))
            ratios = [run[1] / run[0] for run in runs]
            shares = f"{statistics.median(ratios):13.1%} {min(ratios):7.1%} {max(ratios):8.1%}"
            print(f"{rate:11} {alone:6.0f} {watched:8.0f} {shares} {pictures:11.1f} {size / 1e6:13.2f}")


if __name__ == "__main__":
    main()
