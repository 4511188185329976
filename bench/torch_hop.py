"""A hop between two PyTorch processes. A 4 KiB frame goes back and forth, and each end adds one to it.

A hop is half the time of a round trip, over a run that ends when the leader's GPU work has. The last frame
shows that none was stale, lost or repeated. Run it as it is, and under `framecast mps`.
"""

import json
import multiprocessing
import os
import statistics
import time
from collections.abc import Callable

import framecast
import torch

WORDS, ROUNDS, PATIENCE = 1024, 3, 60
UNDER_MPS = "CUDA_MPS_PIPE_DIRECTORY" in os.environ
FRAMES = 4000 if UNDER_MPS else 500
Step = Callable[[], None]


def from_dlpack(subscriber: framecast.Subscriber, publisher: framecast.Publisher) -> Step:
    return lambda: publisher.publish(torch.from_dlpack(subscriber.next(PATIENCE)) + 1)


def to_torch(subscriber: framecast.Subscriber, publisher: framecast.Publisher) -> Step:
    return lambda: publisher.publish(subscriber.next(PATIENCE).to_torch() + 1)


def as_graph(subscriber: framecast.Subscriber, publisher: framecast.Publisher) -> Step:
    ends, graph = framecast.Graph(subscriber, publisher), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), ends.capturing():
        torch.add(ends.input.to_torch(), 1, out=ends.output.to_torch())
    return lambda: ends.replay(graph, PATIENCE)


WAYS = {
    "from_dlpack": (from_dlpack, False),
    "from_dlpack, early": (from_dlpack, True),
    "to_torch, early": (to_torch, True),
    "graph, early": (as_graph, True),
}


def run_once(client: framecast.Client, leads: bool, way: str, meet: Callable[[], object]) -> float:
    make_step, early = WAYS[way]
    out, back = ("there", "back") if leads else ("back", "there")
    with client.publisher(out, shape=WORDS, dtype="int32", memory="cuda", busy_poll=True) as publisher:
        meet()
        with client.subscriber(back, memory="cuda", busy_poll=True, early=early) as subscriber:
            subscriber.receive(PATIENCE)  # That its publisher has joined.
            step = make_step(subscriber, publisher)
            first = torch.arange(WORDS, dtype=torch.int32, device="cuda")
            last = first + (2 * FRAMES - 1)
            torch.cuda.synchronize()
            meet()
            started = time.perf_counter()
            if leads:
                publisher.publish(first)
            for _ in range(FRAMES - leads):
                step()
            if leads and not torch.equal(subscriber.next(PATIENCE).to_torch(), last):
                raise SystemExit(f"{way} delivered a wrong frame")
            elapsed = time.perf_counter() - started
            torch.cuda.synchronize()
            meet()
    meet()
    return 1e6 * elapsed / (2 * FRAMES)


def play(leads: bool, barrier: "multiprocessing.synchronize.Barrier") -> None:
    client = framecast.connect()
    hops: dict[str, list[float]] = {way: [] for way in WAYS}
    for _ in range(ROUNDS):
        for way, timed in hops.items():
            timed.append(run_once(client, leads, way, lambda: barrier.wait(PATIENCE)))
    for way, timed in hops.items() if leads else ():
        print(
            json.dumps(
                {
                    "work": "hop",
                    "mps": UNDER_MPS,
                    "way": f"torch {way}",
                    "mean_us": round(statistics.median(timed), 2),
                }
            )
        )


def main() -> None:
    context = multiprocessing.get_context("spawn")
    barrier = context.Barrier(2)
    players = [context.Process(target=play, args=(leads, barrier), daemon=True) for leads in (True, False)]
    for player in players:
        player.start()
    for player in players:
        player.join(2 * PATIENCE)
    raise SystemExit(any(player.exitcode != 0 for player in players))


if __name__ == "__main__":
    main()
