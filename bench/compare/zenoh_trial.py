"""One bandwidth trial of Zenoh, between peers over TCP. The publisher blocks rather than drops.

It has the deepest queues that its configuration allows, a receive buffer of a frame, and a session and a
thread for each of the trial's threads. Payloads are made once, and only those that are checked are copied.
"""

import json
import multiprocessing
import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import zenoh

FIRST_PORT, KEY, WINDOW_BYTES, CHECK_EVERY, PATIENCE = 7520, "frames", 64 << 20, 64, 30
PROBE = b"?"


def frames_of(size: int) -> list[bytes]:
    random = np.random.default_rng(1)
    return [random.bytes(size) for _ in range(max(WINDOW_BYTES // size, 1))]


def open_session(role: str, lane: int, size: int) -> Any:
    config = zenoh.Config()
    for key, value in {
        "listen/endpoints": [],
        f"{role}/endpoints": [f"tcp/127.0.0.1:{FIRST_PORT + lane}"],
        "scouting/multicast/enabled": False,
        "scouting/gossip/enabled": False,
        "transport/shared_memory/enabled": False,
        "transport/link/tx/queue/size/data": 16,
        "transport/link/tx/queue/congestion_control/block/wait_before_close": PATIENCE * 10**6,
        "transport/link/rx/buffer_size": max(size, 65535),
    }.items():
        config.insert_json5(key, json.dumps(value))
    return zenoh.open(config)


def on_each_lane(lanes: int, work: Callable[[int], Any]) -> list[Any]:
    with ThreadPoolExecutor(lanes) as pool:
        return list(pool.map(work, range(lanes)))


def receive(size: int, lanes: int, pipe: Connection) -> None:
    frames = frames_of(size)
    pipe.recv()
    sessions = [open_session("connect", lane, size) for lane in range(lanes)]
    subscribers = [session.declare_subscriber(KEY, zenoh.handlers.FifoChannel(16)) for session in sessions]
    on_each_lane(lanes, lambda lane: subscribers[lane].recv())
    pipe.send(None)

    def take(lane: int) -> int:
        count = 0
        while payload := subscribers[lane].recv().payload:
            if len(payload) == len(PROBE):
                continue
            if count % CHECK_EVERY == 0 and payload.to_bytes() != frames[(count + lane) % len(frames)]:
                raise SystemExit("Zenoh delivered a wrong frame")
            count += 1
        return count

    pipe.send((sum(on_each_lane(lanes, take)), time.monotonic()))
    for session in sessions:
        session.close()


def main() -> None:
    trial = json.loads(sys.argv[1])
    size, lanes = trial["sizes"][0], trial["threads"]
    workers = f"(worker_threads: {lanes * trial['subscribers']})"
    os.environ["ZENOH_RUNTIME"] = f"(tx: {workers}, rx: {workers})"
    pipes = []
    for _ in range(trial["subscribers"]):
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=receive, args=(size, lanes, theirs), daemon=True).start()
        pipes.append(ours)

    def hear() -> list[Any]:
        if not all(pipe.poll(PATIENCE) for pipe in pipes):
            raise SystemExit("a subscriber of Zenoh is silent")
        return [pipe.recv() for pipe in pipes]

    frames = [zenoh.ZBytes(frame) for frame in frames_of(size)]
    sessions = [open_session("listen", lane, size) for lane in range(lanes)]
    block = zenoh.CongestionControl.BLOCK
    publishers = [session.declare_publisher(KEY, congestion_control=block) for session in sessions]
    for pipe in pipes:
        pipe.send(None)
    for _ in range(4 * PATIENCE):  # A publisher can tell that it has some subscriber, but not how many.
        for publisher in publishers:
            publisher.put(PROBE)
        time.sleep(0.25)
        if all(pipe.poll() for pipe in pipes):
            break
    hear()
    begun = time.monotonic()

    def send(lane: int) -> int:
        count = 0
        while count == 0 or time.monotonic() - begun < trial["seconds"]:
            publishers[lane].put(frames[(count + lane) % len(frames)])
            count += 1
        publishers[lane].put(b"")
        return count

    sent = sum(on_each_lane(lanes, send))
    counts, lasts = zip(*hear(), strict=True)
    for session in sessions:
        session.close()
    rate = 8e-9 * size * min(counts) / (max(lasts) - begun)
    print(json.dumps({"gigabits_per_second": rate, "lost": sent - min(counts), "frames": min(counts)}))


if __name__ == "__main__":
    main()
