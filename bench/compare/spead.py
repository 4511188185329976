"""One bandwidth trial of spead2, which does not repair: a heap that lacks a packet is lost.

As its guide to tuning advises: 9,000 B packets, large socket buffers, many heaps in flight, and a pool of
memory for heaps. It uses segmentation and receive offload by itself. The rate is lowered until under 1% of
heaps are lost, and the try that delivered most counts.
"""

import asyncio
import json
import multiprocessing
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
import spead2
import spead2.recv
import spead2.send
import spead2.send.asyncio

GROUP, PORT, PACKET_BYTES, BUFFER_BYTES, WINDOW_BYTES = "239.193.2.4", 7465, 8972, 8 << 20, 64 << 20
ITEM, IN_FLIGHT, CHECK_EVERY = 0x1000, 16, 64


def frames_of(size: int) -> Any:
    return np.random.default_rng(1).integers(0, 256, (max(WINDOW_BYTES // size, 1), size), dtype=np.uint8)


def receive(size: int, pipe: Connection) -> None:
    frames = frames_of(size)
    config = spead2.recv.StreamConfig(memory_allocator=spead2.MemoryPool(0, size + 4096, 80, 80))
    while pipe.recv():
        stream = spead2.recv.Stream(spead2.ThreadPool(), config, spead2.recv.RingStreamConfig(heaps=64))
        stream.add_udp_reader(GROUP, PORT, PACKET_BYTES, BUFFER_BYTES, "127.0.0.1")
        pipe.send(None)
        count, last = 0, time.monotonic()
        for heap in stream:
            last = time.monotonic()
            count += 1
            if count % CHECK_EVERY == 1:
                seen = np.frombuffer(heap.get_items()[0], np.uint8)
                if not np.array_equal(
                    seen.view(np.uint64), frames[(heap.cnt - 1) % len(frames)].view(np.uint64)
                ):
                    raise SystemExit("spead2 delivered a wrong heap")
        stream.stop()
        pipe.send((count, last))


async def send(heaps: list[Any], rate: float, seconds: float) -> tuple[int, float]:
    config = spead2.send.StreamConfig(max_packet_size=PACKET_BYTES, rate=rate, max_heaps=IN_FLIGHT + 1)
    stream = spead2.send.asyncio.UdpStream(
        spead2.ThreadPool(), [(GROUP, PORT)], config, BUFFER_BYTES, 1, "127.0.0.1"
    )
    pending: list[Any] = []
    count, begun = 0, time.monotonic()
    while count == 0 or time.monotonic() - begun < seconds:
        pending.append(stream.async_send_heap(heaps[count % len(heaps)], count + 1))
        count += 1
        if len(pending) == IN_FLIGHT:
            await pending.pop(0)
    await asyncio.gather(*pending)
    for _ in range(3):  # The word to stop can be lost too.
        await asyncio.sleep(0.03)
        await stream.async_send_heap(spead2.send.ItemGroup().get_end(), count + 1)
    return count, begun


def main() -> None:
    trial = json.loads(sys.argv[1])
    size = trial["sizes"][0]
    pipes = []
    for _ in range(trial["subscribers"]):
        ours, theirs = multiprocessing.Pipe()
        multiprocessing.Process(target=receive, args=(size, theirs), daemon=True).start()
        pipes.append(ours)
    heaps = []
    for frame in frames_of(size):
        heaps.append(spead2.send.Heap(spead2.Flavour()))
        heaps[-1].add_item(spead2.Item(ITEM, "frame", "", frame.shape, frame.dtype, value=frame))

    def ask(message: bool | None) -> list[Any]:
        for pipe in pipes if message is not None else []:
            pipe.send(message)
        if not all(pipe.poll(30) for pipe in pipes):
            raise SystemExit("a receiver of spead2 is silent")
        return [pipe.recv() for pipe in pipes]

    tries = []
    rate = 0.0
    for _ in range(6):
        ask(True)
        sent, begun = asyncio.run(send(heaps, rate, trial["seconds"]))
        counts, lasts = zip(*ask(None), strict=True)
        seconds = max(*lasts, begun + trial["seconds"]) - begun
        tries.append(
            {
                "gigabits_per_second": 8e-9 * size * min(counts) / seconds,
                "lost": sent - min(counts),
                "frames": min(counts),
            }
        )
        if min(counts) >= 0.99 * sent:
            break
        rate = 0.85 * size * sent / seconds
    print(json.dumps(max(tries, key=lambda one: one["gigabits_per_second"])))


if __name__ == "__main__":
    main()
