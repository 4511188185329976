"""The soak's endless programs in Python: `soak_roles.py ROLE [ARGUMENT]`. Each checks all that it gets."""

import ctypes
import itertools
import math
import sys
import time
from pathlib import Path

import framecast
import numpy as np

SAMPLES, RATE_HZ, ANTENNAS = 4096, 50, 3
NOISE = np.random.default_rng(1).integers(1, 1 << 16, 2 * SAMPLES, np.uint16)
UNDYING = {"silence_limit": math.inf, "restart_limit": math.inf}
# Each reader of the antennas keeps to one transport. The first use of another allocates its buffers, which
# would look like growth whenever it happened.
BY_UDP, BY_TCP = ({**UNDYING, "transport": name} for name in ("udp", "tcp"))
client = framecast.connect()


def samples(index, source=0):
    return NOISE[(index + 1000 * source) % SAMPLES :][:SAMPLES]


def check(frame, source=0):
    assert np.array_equal(frame, samples(frame.index, source)), "a frame was wrong"


def antenna(source):
    options = {"shape": SAMPLES, "dtype": "uint16", "live": True, "partitions": 2, "slots": 64}
    output = client.publisher("sky/antennas", source=int(source), **options)
    for index in itertools.count(int(time.time() * RATE_HZ)):
        time.sleep(max(index / RATE_HZ - time.time(), 0))
        output.publish(samples(index, int(source)), index=index, capture_time_ns=index * 10**9 // RATE_HZ)
        yield


def gather():
    half = np.s_[SAMPLES // 2 :]
    for block in client.gather("sky/antennas", range(ANTENNAS), depth=4, step=1, part=half, **BY_UDP):
        for row, source in np.ndindex(block.present.shape):
            expected = samples(block.index + row, source)[half] * block.present[row, source]
            assert np.array_equal(np.asarray(block)[row, source], expected), "a block was wrong"
        yield


def synchronize():
    inputs = [client.subscriber("sky/antennas", sources=[source], **BY_UDP) for source in (0, 1)]
    for first, second in client.synchronize(inputs, within=0.001):
        assert first.index == second.index
        check(first, 0)
        check(second, 1)
        yield


def pattern():
    for frame in client.subscriber("sky/*", **BY_TCP):
        check(frame, frame.source)
        yield


def detector():
    output = client.publisher("shots", shape=SAMPLES, dtype="uint16", required=["keeper"], stall_limit=3)
    for index in itertools.count():
        output.publish(samples(index), index=index)
        time.sleep(1 / RATE_HZ)
        yield


def keeper(path):
    """It is required, so it misses nothing however often it is killed. A file's size is its count."""
    with Path(path).open("ab", buffering=0) as saved:
        for frame in client.subscriber("shots", name="keeper", **UNDYING):
            with frame:
                check(frame)
                assert frame.index <= saved.tell(), "a required subscriber missed a frame"
                saved.write(b"." * (frame.index == saved.tell()))
            yield


def worker(source):
    results = client.publisher("results", shape=SAMPLES, dtype="uint16", source=int(source), stall_limit=3)
    shots = client.subscriber("shots", group="pool", **UNDYING)
    stage = framecast.Stage(shots, results, lambda job: np.asarray(job.input))
    while True:
        stage.step()
        yield


def collector():
    last = -1
    for result in client.subscriber("results", ordered=True, **UNDYING):
        assert result.index > last, "a result was out of order"
        last = result.index
        check(result)
        yield


libc = ctypes.CDLL(None)
reported = 0
for count, _ in enumerate(globals()[sys.argv[1]](*sys.argv[2:]), 1):
    if time.monotonic() > reported + 0.1:
        reported = time.monotonic()
        libc.malloc_trim(0)  # Or the holes in the heap look like a leak.
        print(f"frames {count}", flush=True)
sys.exit("the stream ended")
