"""One 8 MiB CUDA tensor to four Python processes, by Framecast and by torch.multiprocessing, in turns.

The clock runs from the sender's call until it knows that every reader has had the frame as a torch.Tensor and
has let it go. Framecast's window has one slot, so that is when the sender can acquire it again;
torch.multiprocessing's readers answer through a queue. In the second run, a kernel of each reader's also sums
the frame, and must have finished.
"""

import ctypes
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

import framecast
import torch
import torch.multiprocessing as mp

READERS, ROUNDS, FRAMES, ELEMENTS = 4, 10, 200, 2 << 20
PATIENCE = 60


def read(inbox: Any, answers: Any) -> None:
    """Told which way the next frames come, and whether to sum them. Both ways block as they do by default."""
    total = torch.zeros((), dtype=torch.int64, device="cuda")
    with framecast.connect().subscriber("bench/handoff", memory="cuda") as subscriber:
        while order := inbox.get():
            way, kernel = order
            total.zero_()
            torch.cuda.synchronize()
            answers.put(None)
            for _ in range(FRAMES):
                tensor = torch.from_dlpack(subscriber.next(PATIENCE)) if way == "framecast" else inbox.get()
                if kernel:
                    total += tensor.sum()
                if way == "framecast":
                    del tensor
                    continue
                if kernel:
                    torch.cuda.current_stream().synchronize()
                del tensor
                answers.put(None)
            inbox.get()  # Until the clock has stopped.
            answers.put(int(total))


def time_frames(send: Callable[[], None]) -> list[float]:
    samples = []
    for _ in range(FRAMES):
        started = time.perf_counter()
        send()
        samples.append(1e6 * (time.perf_counter() - started))
    return samples


def main() -> None:
    context = mp.get_context("spawn")
    # SimpleQueue has no feeder thread, and is the faster of its two queues.
    inboxes, answers = [context.SimpleQueue() for _ in range(READERS)], context.SimpleQueue()
    readers = [context.Process(target=read, args=(inbox, answers), daemon=True) for inbox in inboxes]
    for reader in readers:
        reader.start()
    tensor = torch.randint(0, 1000, (ELEMENTS,), dtype=torch.int32, device="cuda")
    # PyTorch is faster with one tensor throughout than with a new one each round. But each sharing adds a
    # link to a chain that it frees recursively, which would overflow the stack, so this one is never freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(tensor))
    publisher = framecast.connect().publisher(
        "bench/handoff", shape=ELEMENTS, dtype=tensor.dtype, memory="cuda", slots=1
    )
    publisher.wait_for(READERS, PATIENCE)
    slot = publisher.acquire()
    slot.write(tensor)
    right = FRAMES * int(tensor.sum())

    def tell(message: object) -> list[Any]:
        for inbox in inboxes:
            inbox.put(message)
        return [answers.get() for _ in inboxes]

    def by_framecast() -> None:
        nonlocal slot
        publisher.publish(slot)
        slot = publisher.acquire(PATIENCE)

    def by_torch() -> None:
        tell(tensor)

    for kernel in (False, True):
        samples: dict[str, list[float]] = {"framecast": [], "torch.multiprocessing": []}
        for turn in range(ROUNDS + 1):
            for way, send in zip(samples, (by_framecast, by_torch), strict=True):
                tell((way, kernel))
                timed = time_frames(send)
                if tell("sum") != [right * kernel] * READERS:
                    raise SystemExit(f"{way} delivered a wrong frame")
                samples[way] += timed if turn > 0 else []
        for way, timed in samples.items():
            figures = {"p50_us": statistics.median(timed), "p99_us": statistics.quantiles(timed, n=100)[-1]}
            print(json.dumps({"way": way, "work": "read" if kernel else "none", **figures}))
    for inbox, reader in zip(inboxes, readers, strict=True):
        inbox.put(None)
        reader.join(PATIENCE)


if __name__ == "__main__":
    main()
