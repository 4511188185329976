"""A frame of 4 KiB there and back between two Python processes, in host memory, by Framecast and by iceoryx2.

Both poll. `bare` only borrows, sends, takes and releases. With `numpy`, each end also writes a count into its
frame, and reads the other's, through a NumPy view.
"""

import ctypes
import json
import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable

import framecast
import iceoryx2
import numpy as np

WORDS, ROUNDS, PATIENCE = 512, 10, 60
FRAMES = int(sys.argv[1]) if sys.argv[1:] else 5000  # In each round.
Ends = tuple[Callable[[int], None], Callable[[int], None]]


class Words(ctypes.Structure):
    _fields_ = (("words", ctypes.c_uint64 * WORDS),)


def by_framecast(out: str, back: str, views: bool) -> Ends:
    client = framecast.connect()
    subscriber = client.subscriber(back, busy_poll=True)
    publisher = client.publisher(out, shape=WORDS, dtype="uint64", transport="local", busy_poll=True)

    def send(count: int) -> None:
        slot = publisher.acquire()
        if views:
            np.asarray(slot)[0] = count
        publisher.publish(slot)

    def receive(count: int) -> None:
        frame = subscriber.next()
        if views and np.asarray(frame)[0] != count:
            raise SystemExit("Framecast delivered a wrong frame")

    return send, receive


def by_iceoryx2(out: str, back: str, views: bool) -> Ends:
    node = iceoryx2.NodeBuilder.new().create(iceoryx2.ServiceType.Ipc)
    there, here = (
        node.service_builder(iceoryx2.ServiceName.new(name)).publish_subscribe(Words).open_or_create()
        for name in (out, back)
    )
    publisher, subscriber = there.publisher_builder().create(), here.subscriber_builder().create()
    at = Words.from_address  # The quickest way to a view that its API allows.

    def send(count: int, _keeps: object = (node, there, here)) -> None:
        sample = publisher.loan_uninit()
        if views:
            np.frombuffer(at(sample.payload_ptr), np.uint64)[0] = count
        sample.assume_init().send()

    def receive(count: int) -> None:
        while (sample := subscriber.receive()) is None:
            pass
        if views and np.frombuffer(at(sample.payload_ptr), np.uint64)[0] != count:
            raise SystemExit("iceoryx2 delivered a wrong frame")

    return send, receive


WAYS = [(way, views) for views in (False, True) for way in (by_framecast, by_iceoryx2)]


def play(leads: bool, tag: int, barrier: "multiprocessing.synchronize.Barrier") -> None:
    iceoryx2.set_log_level(iceoryx2.LogLevel.Error)
    ends = []
    for place, (way, views) in enumerate(WAYS):
        names = [f"round-trip/{tag}/{place}/{side}" for side in ("there", "back")]
        ends.append(way(*(names if leads else names[::-1]), views))
    samples: list[list[float]] = [[] for _ in WAYS]
    for _ in range(ROUNDS):
        for (send, receive), timed in zip(ends, samples, strict=True):
            barrier.wait(PATIENCE)
            first, second = (send, receive) if leads else (receive, send)
            for count in range(FRAMES):
                started = time.perf_counter()
                first(count)
                second(count)
                timed.append(1e6 * (time.perf_counter() - started))
    barrier.wait(PATIENCE)
    for (way, views), timed in zip(WAYS, samples, strict=True) if leads else ():
        figures = {"p50_us": statistics.median(timed), "p99_us": statistics.quantiles(timed, n=100)[-1]}
        name, work = way.__name__.replace("by_", "python "), "numpy" if views else "bare"
        print(json.dumps({"way": name, "work": work, **{key: round(us, 2) for key, us in figures.items()}}))


def main() -> None:
    context = multiprocessing.get_context("spawn")
    barrier, tag = context.Barrier(2), time.time_ns()
    players = [
        context.Process(target=play, args=(leads, tag, barrier), daemon=True) for leads in (True, False)
    ]
    for player in players:
        player.start()
    for player in players:
        player.join(PATIENCE)
    raise SystemExit(any(player.exitcode != 0 for player in players))


if __name__ == "__main__":
    main()
