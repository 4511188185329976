"""8 KiB packets from 8 ports into 8 MiB frames: `pub --assemble`, spead2, and sockets that only receive.

A sensor cannot be held back, but this stand-in is, so that each way shows the most that it takes with no
loss. Run it as root in a network namespace of its own.
"""

import multiprocessing
import os
import socket
import statistics
import struct
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import framecast
import numpy as np
import spead2
import spead2.recv

FIRST_PORT, MODULES, PACKETS, PAYLOAD, HEADER = 50001, 8, 128, 8192, 48
IMAGES, WARM_UP, AHEAD, PACKETS_A_SEND, ROUNDS, PATIENCE = 1500, 100, 8, 4, 5, 60
BUFFER_BYTES, SO_RCVBUFFORCE, UDP_SEGMENT, UDP_GRO = 32 << 20, 33, 103, 104
BIN = Path(os.environ.get("FRAMECAST_BIN", Path(__file__).resolve().parents[1] / "build/release/bin"))
forking = multiprocessing.get_context("fork")
taken = forking.RawArray("q", MODULES)  # Images, by module.


def enlarge_buffers() -> None:
    """Gives this process's sockets the buffers that `pub` takes, whatever the host's limit."""
    for link in list(Path("/proc/self/fd").iterdir()):
        if link.is_socket():
            with socket.socket(fileno=os.dup(int(link.name))) as each:
                each.setsockopt(socket.SOL_SOCKET, SO_RCVBUFFORCE, BUFFER_BYTES)


def make_packets(spead: bool) -> tuple[Any, Any]:
    """Also gives their frame numbers. Each payload is filled with its packet's number."""
    packets = np.zeros((PACKETS, HEADER + PAYLOAD), np.uint8)
    for number, packet in enumerate(packets):
        header = struct.pack("<12xI32x", number)
        if spead:
            immediates = enumerate((0, PACKETS * PAYLOAD, number * PAYLOAD, PAYLOAD), 0x8001)
            pointers = [
                *(item << 48 | value for item, value in immediates),
                (0x8000 if number else 0x1000) << 48,
            ]
            header = struct.pack(">4B2xH5Q", 0x53, 4, 2, 6, 5, *pointers)
        packet[:HEADER], packet[HEADER:] = np.frombuffer(header, np.uint8), number
    return packets, packets[:, 12:16].view(">u4") if spead else packets[:, :4].view("<u4")


def send(module: int, spead: bool) -> None:
    packets, numbers = make_packets(spead)
    sends = [memoryview(one) for one in packets.reshape(PACKETS // PACKETS_A_SEND, -1)]
    limit = time.monotonic() + PATIENCE
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as out:
        out.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, HEADER + PAYLOAD)
        out.connect(("127.0.0.1", FIRST_PORT + module))
        for image in range(IMAGES):
            while image >= taken[module] + AHEAD and time.monotonic() < limit:
                time.sleep(1e-4)
            numbers[:] = image + 1
            for one in sends:
                out.send(one)


def check(module_image: Any, image: int) -> None:
    packet = image * 37 % PACKETS
    if not (module_image.reshape(PACKETS, PAYLOAD)[packet] == packet).all():
        raise SystemExit("an image is wrong")


def only_receive(module: int) -> None:
    port = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    port.bind(("127.0.0.1", FIRST_PORT + module))
    enlarge_buffers()
    port.setsockopt(socket.IPPROTO_UDP, UDP_GRO, 1)
    buffer = bytearray(65536)
    for image in range(IMAGES):
        left = PACKETS * (HEADER + PAYLOAD)
        while left > 0:
            left -= port.recv_into(buffer)
        taken[module] = image + 1


def receive_heaps(module: int, memcpy: int) -> None:
    """Each port's 1 MiB is a heap, from a pool. Nothing joins them into one image."""
    config = spead2.recv.StreamConfig(
        memory_allocator=spead2.MemoryPool(0, PACKETS * PAYLOAD + 4096, 16, 16), memcpy=memcpy
    )
    stream = spead2.recv.Stream(spead2.ThreadPool(), config, spead2.recv.RingStreamConfig(heaps=AHEAD))
    stream.add_udp_reader(FIRST_PORT + module, HEADER + PAYLOAD, 0, "127.0.0.1")
    enlarge_buffers()
    for image in range(IMAGES):
        check(np.frombuffer(stream.get().get_items()[0], np.uint8), image)
        taken[module] = image + 1
    stream.stop()


@contextmanager
def processes(work: Callable[[int], None]) -> Iterator[None]:
    """One for each module."""
    started = [forking.Process(target=work, args=[module]) for module in range(MODULES)]
    for process in started:
        process.start()
    try:
        yield
    finally:
        for process in started:
            process.kill()
            process.join()


@contextmanager
def on_each_port(work: Callable[[int], None]) -> Iterator[None]:
    with processes(work):
        time.sleep(1)
        yield


def subscribe() -> None:
    with framecast.connect().subscriber("bench/detector") as images:
        for image in range(IMAGES):
            with images.next(PATIENCE) as frame:
                check(np.asarray(frame)[image % MODULES].view(np.uint8), frame.index - 1)
                if frame.index != image + 1:
                    raise SystemExit("an image was lost")
            taken[:] = [image + 1] * MODULES


@contextmanager
def assembled() -> Iterator[None]:
    """A subscriber in another process counts the images."""
    sensor = f"udp://127.0.0.1:{FIRST_PORT}-{FIRST_PORT + MODULES - 1}"
    options = ["--assemble=jungfrau", f"--count={IMAGES}", "--wait-for=1", f"--timeout={PATIENCE}"]
    subscriber = forking.Process(target=subscribe)
    with subprocess.Popen(
        [BIN / "framecast", "pub", "bench/detector", sensor, *options], stdout=subprocess.DEVNULL
    ):
        subscriber.start()
        time.sleep(2)
        yield
        subscriber.join()


def time_of(images: int) -> float:
    limit = time.monotonic() + PATIENCE
    while min(taken) < images:
        if time.monotonic() > limit:
            raise SystemExit("packets were lost")
        time.sleep(1e-3)
    return time.perf_counter()


def gigabits(receiver: Callable[[], AbstractContextManager[None]], spead: bool) -> float:
    taken[:] = [0] * MODULES
    with receiver(), processes(partial(send, spead=spead)):
        started = time_of(WARM_UP)
        return 8e-9 * (IMAGES - WARM_UP) * MODULES * PACKETS * PAYLOAD / (time_of(IMAGES) - started)


def main() -> None:
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    ways: dict[str, Callable[[], AbstractContextManager[None]]] = {
        "sockets": partial(on_each_port, only_receive),
        "spead2": partial(on_each_port, partial(receive_heaps, memcpy=spead2.MEMCPY_STD)),
        "spead2, uncached": partial(on_each_port, partial(receive_heaps, memcpy=spead2.MEMCPY_NONTEMPORAL)),
        "framecast": assembled,
    }
    rounds = [{name: gigabits(way, "spead" in name) for name, way in ways.items()} for _ in range(ROUNDS)]
    ours = statistics.median(one["framecast"] for one in rounds)
    print("Gb/s (lowest, highest), and Framecast's beside it")
    for name in ways:
        each = [one[name] for one in rounds]
        rate = statistics.median(each)
        print(f"{name:17} {rate:6.1f} ({min(each):.1f}, {max(each):.1f}) {ours / rate:5.2f}")


if __name__ == "__main__":
    main()
