"""A hop between two PyTorch processes. A 4 KiB frame goes back and forth, and each end adds one to it.

A hop is half the time of a round trip, over a run that ends when the leader's GPU work has. The last frame
shows that none was stale, lost or repeated. Run it as it is, and under `framecast mps`. Its argument is
`framecast` or `holoscan`.
"""

import contextlib
import functools
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator

import framecast
import torch

WORDS, ROUNDS, PATIENCE = 1024, 3, 60
UNDER_MPS = "CUDA_MPS_PIPE_DIRECTORY" in os.environ
FRAMES = 4000 if UNDER_MPS else 500
Step = Callable[[], object]
Ends = tuple[Callable[[torch.Tensor], object], Callable[[], torch.Tensor], Step]  # Send, take, and both.
Way = Callable[[str, str, int, Step], contextlib.AbstractContextManager[Ends]]


def from_dlpack(subscriber: framecast.Subscriber, publisher: framecast.Publisher) -> Step:
    return lambda: publisher.publish(torch.from_dlpack(subscriber.next(PATIENCE)) + 1)


def to_torch(subscriber: framecast.Subscriber, publisher: framecast.Publisher) -> Step:
    return lambda: publisher.publish(subscriber.next(PATIENCE).to_torch() + 1)


def as_graph(subscriber: framecast.Subscriber, publisher: framecast.Publisher) -> Step:
    ends, graph = framecast.Graph(subscriber, publisher), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), ends.capturing():
        torch.add(ends.input.to_torch(), 1, out=ends.output.to_torch())
    return lambda: ends.replay(graph, PATIENCE)


def by_framecast(make_step: Callable[[framecast.Subscriber, framecast.Publisher], Step], early: bool) -> Way:
    client = framecast.connect()

    @contextlib.contextmanager
    def open_ends(out: str, back: str, words: int, meet: Step) -> Iterator[Ends]:
        with client.publisher(out, shape=words, dtype="int32", memory="cuda", busy_poll=True) as publisher:
            meet()
            with client.subscriber(back, memory="cuda", busy_poll=True, early=early) as subscriber:
                subscriber.receive(PATIENCE)  # That its publisher has joined.
                step = make_step(subscriber, publisher)
                yield publisher.publish, lambda: subscriber.next(PATIENCE).to_torch(), step

    return open_ends


def ways_of(product: str) -> dict[str, Way]:
    if product == "holoscan":
        from holoscan_ends import open_ends

        return {
            "holoscan, copied": functools.partial(open_ends, loans=False),
            "holoscan, loaned": functools.partial(open_ends, loans=True),
        }
    return {
        "from_dlpack": by_framecast(from_dlpack, False),
        "to_torch": by_framecast(to_torch, False),
        "to_torch, early": by_framecast(to_torch, True),
        "graph, early": by_framecast(as_graph, True),
    }


def run_once(way: Way, leads: bool, number: int, meet: Step) -> float:
    names = [f"there-{number}", f"back-{number}"]
    with way(names[not leads], names[leads], WORDS, meet) as (send, take, step):
        first = torch.arange(WORDS, dtype=torch.int32, device="cuda")
        last = first + (2 * FRAMES - 1)
        torch.cuda.synchronize()
        meet()
        started = time.perf_counter()
        if leads:
            send(first)
        for _ in range(FRAMES - leads):
            step()
        if leads and not torch.equal(take(), last):
            raise SystemExit("the last frame is wrong")
        elapsed = time.perf_counter() - started
        torch.cuda.synchronize()
        meet()
    meet()
    return 1e6 * elapsed / (2 * FRAMES)


def play(leads: bool, barrier: "multiprocessing.synchronize.Barrier") -> None:
    ways = ways_of(sys.argv[1])
    hops: dict[str, list[float]] = {name: [] for name in ways}
    try:
        for number, name in enumerate([*ways] * ROUNDS):
            hops[name].append(run_once(ways[name], leads, number, lambda: barrier.wait(PATIENCE)))
    except BaseException:
        barrier.abort()
        raise
    for name, timed in hops.items() if leads else ():
        mean = round(statistics.median(timed), 2)
        print(json.dumps({"work": "hop", "mps": UNDER_MPS, "way": f"torch {name}", "mean_us": mean}))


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
