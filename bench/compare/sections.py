"""The work that is measured, in sections. A trial's fields are in services/bench/trial.hpp."""

import random
import sys
from collections.abc import Callable
from importlib.util import find_spec
from itertools import product

from lab import HERE, Lab, Row, testbed

KIB, MIB = 1 << 10, 1 << 20
SIZES = [8, 4 * KIB, 256 * KIB, MIB, 8 * MIB]
CAMERA_BYTES, DETECTOR_BYTES, BATCH = 10_368_000, 8 * MIB, 32
LINK_MEGABITS = 200
# A stand-in for a molecular-dynamics code's broadcasts: sizes from 4 B to 229 KB, even in their logarithm.
MIX = [round(4 * (229_000 / 4) ** (step / 63)) for step in random.Random(1).sample(range(64), 64)]


def trial(way: str, test: str, size: int | list[int], **fields: object) -> Row:
    sizes, label = (size, "mix") if isinstance(size, list) else ([size], size)
    return {"way": way, "test": test, "sizes": sizes, "bytes": label, "seconds": 0.2, **fields}


def host(lab: Lab) -> None:
    """`local` in host memory. Every way polls."""
    sizes = SIZES[:2] if lab.quick else SIZES
    work: list[tuple[str, int | list[int], Row]] = [("latency", size, {}) for size in sizes]
    work += [("latency", 8, {"subscribers": count}) for count in ([] if lab.quick else [2, 4, 8])]
    work += [("latency", MIB, {"work": "rewrite"}), ("latency", MIX, {}), ("streaming", 8, {})]
    ways = ["flag", "framecast", "iceoryx", "zeromq", "MPI_Bcast"]
    with lab.roudi():
        lab.run(
            [
                trial(way, test, size, transport="local", busy_poll=True, **fields)
                for test, size, fields in work
                for way in ways
            ]
        )


def gpu(lab: Lab) -> None:
    """`local` in GPU memory. Every way polls, and releases in stream order."""
    ways = ["flag", "framecast", "host-staged"]
    every = [*ways, "rendezvous-cached", "rendezvous"]
    work: list[tuple[list[str], str, int | list[int], Row]] = [(every, "latency", size, {}) for size in SIZES]
    work += [(ways, "latency", 8, {"subscribers": 4}), (ways, "latency", MIX, {})]
    work += [(ways, "streaming", size, {}) for size in (8, 4 * KIB, 8 * MIB)]
    work += [(ways, "streaming", size, {"batch": BATCH}) for size in (8, 4 * KIB)]
    work += [
        (ways, test, size, {"work": "rewrite", "subscribers": count})
        for test in ("latency", "streaming")
        for size, count in [(4 * KIB, 1), (8 * MIB, 1), (4 * KIB, 4)]
    ]
    common = {"memory": "cuda", "transport": "local", "busy_poll": True, "work": "launch", "seconds": 0.1}
    lab.run([trial(way, test, size, **common | fields) for some, test, size, fields in work for way in some])


def torch(lab: Lab) -> None:
    lab.note([], lab.host.start(sys.executable, HERE.parent / "handoff.py"))


def hop(lab: Lab) -> None:
    """A kernel at each end, from C++ and from PyTorch, without MPS and under it."""
    script = [sys.executable, HERE.parent / "torch_hop.py"]
    programs = [[testbed.BIN / "framecast-bench-hop"], [*script, "framecast"]]
    if find_spec("holoscan"):
        programs.append([*script, "holoscan"])
    else:
        print("SKIPPED: Holoscan, which needs Python 3.12")
    for wrapper, program in product(([], [testbed.BIN / "framecast", "mps"]), programs):
        lab.note([], lab.host.start(*wrapper, *program))


def python(lab: Lab) -> None:
    frames = 10 if lab.quick else 5000
    lab.note([], lab.host.start(sys.executable, HERE.parent / "round_trip.py", frames))


def bulk(way: str, size: int = MIB, **fields: object) -> Row:
    return trial(way, "bandwidth", size, **{"transport": "udp", "seconds": 0.5, "check_every": 64} | fields)


def udp(lab: Lab) -> None:
    """1 MiB frames on loopback."""
    trials = []
    for count in [1] if lab.quick else [1, 4, 8]:
        trials += [bulk(way, subscribers=count) for way in ("raw", "raw-window", "framecast")]
        trials += [bulk("framecast", subscribers=count, memory="cuda")] * lab.has_gpu
        trials += [bulk(way, subscribers=count) for way in ("cyclone", "zeromq", "spead2")]
    lab.run(trials)


def stripes(lab: Lab) -> None:
    """8 MiB frames on loopback, with as many threads at each end as there are stripes."""
    ways = ["raw-stripes", "raw-checked", "framecast"]
    trials = []
    for threads in [2] if lab.quick else [1, 2, 4, 8]:
        trials += [bulk(way, 8 * MIB, threads=threads) for way in ways]
        trials += [bulk("framecast", 8 * MIB, threads=threads, memory="cuda")] * lab.has_gpu
        trials += [bulk("framecast", 8 * MIB, threads=threads, transport="tcp")]
    crowd = {"threads": 2, "subscribers": 2} if lab.quick else {"threads": 4, "subscribers": 3}
    trials += [bulk(way, 8 * MIB, **crowd) for way in [*ways, "cyclone", "zeromq", "zenoh"]]
    lab.run(trials)


def sealed(lab: Lab) -> None:
    """Framecast under a daemon that has TLS, beside the same in the clear."""
    trials = []
    for way in ("framecast", "sealed"):
        trials += [bulk(way, 8 * MIB, threads=threads) for threads in ([2] if lab.quick else [1, 4, 8])]
        trials += [bulk(way, 8 * MIB, threads=8, memory="cuda")] * lab.has_gpu
        trials += [bulk(way, 8 * MIB, threads=1, transport="tcp"), bulk(way, 64)]
        trials += [trial(way, "latency", 64, transport="udp", busy_poll=True)]
    lab.run(trials)


def line_rate(lab: Lab) -> None:
    """The detector by `udp`, in its default stripes: at 2 kHz for 30 s, and flat out under loss."""
    work = {"rate_hz": 2000 if lab.has_gpu else 100, "slots": 32, "seconds": 30, "check_every": 64}
    for memory in {"host": 0, lab.memory: 0}:
        lab.run([trial("framecast", "latency", DETECTOR_BYTES, transport="udp", memory=memory, **work)], 1)
    with lab.network(1) as network:
        for _ in range(lab.rounds):
            for percent in (0, 1):
                network.lose(percent)
                lab.run([bulk("framecast", DETECTOR_BYTES, slots=32, percent=percent)], 1, network)


def small(lab: Lab) -> None:
    """64 B frames on loopback, and by `local` beside the bare ring."""
    ways = ["raw", "framecast", "cyclone", "zeromq"]
    trials = [
        trial(way, "latency", 64, transport="udp", busy_poll=polls) for polls in (True, False) for way in ways
    ]
    trials += [bulk(way, 64, batch=batch) for batch in (1, BATCH) for way in ("framecast", "cyclone")]
    trials += [bulk(way, 64) for way in ("raw-packed", "zeromq")]
    for way, test in product(("flag", "framecast"), ("latency", "bandwidth")):
        trials += [
            trial(way, test, 64, transport="local", busy_poll=True, check_every=64 * (test == "bandwidth"))
        ]
    lab.run(trials)


def loss(lab: Lab) -> None:
    """1% of all packets, each way. A send with offload crosses the bridge, and is lost, as one burst of 7."""
    for kind in ("bursts", "single"):
        with lab.network(1) as network:
            if kind == "single":
                network.split_offloaded_sends()
            for _ in range(lab.rounds):
                for percent in (0, 1):
                    network.lose(percent)
                    lab.run([bulk("framecast", loss=kind, percent=percent)], 1, network)


def tree(lab: Lab) -> None:
    """1 MiB frames by tcp, with each host's link shaped to one rate both ways."""
    count = 2 if lab.quick else 8
    with lab.network(count) as network:
        network.shape(f"{LINK_MEGABITS}mbit")
        work = {"transport": "tcp", "subscribers": count, "seconds": 10, "slots": 8}
        lab.run([bulk("framecast", forward=forward, **work) for forward in (True, False)], 0, network)


def camera(lab: Lab) -> None:
    """10.4 MB at 60 Hz to four hosts, with 0.1% of sends lost at each."""
    with lab.network(4) as network:
        for _ in range(lab.rounds):
            for percent in (0, 0.1):
                network.lose(percent)
                work = {
                    "subscribers": 4,
                    "rate_hz": 60,
                    "seconds": 5,
                    "memory": lab.memory,
                    "percent": percent,
                }
                lab.run([trial("framecast", "latency", CAMERA_BYTES, transport="udp", **work)], 1, network)


def telescope(lab: Lab) -> None:
    """Eight senders of 5 or 8 KiB into one group: at a digitiser's rate in all, and as fast as they go.

    Then a crowd of 64, by `udp`.
    """
    for transport, size in product(("local", "udp"), (5 * KIB, 8 * KIB)):
        work = {"publishers": 8, "batch": BATCH, "transport": transport, "check_every": 64, "seconds": 0.5}
        paced = trial("framecast", "latency", size, rate_hz=418_000, **work)
        lab.run([paced, trial("framecast", "bandwidth", size, **work)])
    lab.run([bulk("framecast", 8 * KIB, publishers=8 if lab.quick else 64, batch=BATCH, crowd=True)])


def detector(lab: Lab) -> None:
    """8.4 MB at 2 kHz, by `local` and by `rdma` over the stand-in, also beside a process that computes."""
    rate = 2000 if lab.has_gpu else 100
    work = {"rate_hz": rate, "memory": lab.memory, "slots": 32}
    trials = [
        trial("framecast", "latency", DETECTOR_BYTES, transport="local", subscribers=3, seconds=3, **work)
    ]
    trials += [trial("stand-in", "latency", DETECTOR_BYTES, seconds=3, **work)]
    trials += [trial("contended", "latency", DETECTOR_BYTES, seconds=30, **work)] * lab.has_gpu
    lab.run(trials, 1)


def rdma(lab: Lab) -> None:
    """The CPU's cost, over queue pairs that do nothing."""
    work = product(["host", "cuda"] if lab.has_gpu else ["host"], (1, 4))
    null = trial("null", "bandwidth", DETECTOR_BYTES, slots=32, seconds=1)
    lab.run([null | {"memory": kind, "threads": threads} for kind, threads in work])


def memory(lab: Lab) -> None:
    """Fresh processes for each trial, so that all they have taken is counted."""
    for kind in {"host": 0, lab.memory: 0}:
        for size in (MIB, 10 * MIB):
            lab.run([bulk("framecast", size, memory=kind, slots=60 * MIB // size)])
    for threads in (2, 8):
        lab.run([bulk("framecast", 8 * MIB, slots=8, threads=threads)])


SECTIONS: dict[str, Callable[[Lab], None]] = {
    section.__name__: section
    for section in (
        host,
        gpu,
        hop,
        torch,
        python,
        udp,
        stripes,
        sealed,
        line_rate,
        small,
        loss,
        tree,
        camera,
        telescope,
        detector,
        rdma,
        memory,
    )
}
NEED_A_GPU = {"gpu", "hop", "torch"}
NEED_PACKAGES = {
    "hop": ["torch", "framecast"],
    "torch": ["torch", "framecast"],
    "python": ["iceoryx2", "framecast"],
}
