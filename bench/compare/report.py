"""Tables of medians, and the targets."""

import statistics
from collections.abc import Iterator
from typing import Any

from lab import Figures, Row
from sections import BATCH, KIB, LINK_MEGABITS, MIB, SIZES

NAMES = [
    "way",
    "test",
    "bytes",
    "subscribers",
    "publishers",
    "threads",
    "work",
    "batch",
    "memory",
    "transport",
    "busy_poll",
    "forward",
    "loss",
    "percent",
    "mps",
    "queued_ahead",
]
FIGURES = {
    "p50_us": "p50 us",
    "p99_us": "p99 us",
    "mean_us": "mean us",
    "p999_us": "p99.9 us",
    "gigabits_per_second": "Gb/s",
    "frames_per_second": "frames/s",
    "fragments_per_second": "fragments/s",
    "lost": "lost",
    "most_posted": "posted",
    "publisher_cpu_percent": "pub CPU %",
    "subscriber_cpu_percent": "sub CPU %",
}


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def aligned(lines: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(" ".join(map(str.rjust, line, widths)) for line in lines)


def table(rows: list[Row]) -> str:
    """Only what differs between the trials is named."""
    names = [name for name in NAMES if len({row.get(name) for row in rows}) > 1]
    figures = [figure for figure in FIGURES if any(row.get(figure) for row in rows)]
    trials: dict[tuple[str, ...], list[Row]] = {}
    for row in rows:
        trials.setdefault(tuple(str(row.get(name, "")) for name in names), []).append(row)
    lines = [names + [FIGURES[figure] for figure in figures]]
    for key, rounds in trials.items():
        medians = [
            number(statistics.median(row[f] for row in rounds)) if f in rounds[0] else "" for f in figures
        ]
        lines.append([*key, *medians])
    return aligned(lines)


Target = tuple[str, float, str, float]


def hop_targets(rows: list[Row]) -> Iterator[Target]:
    hops = {
        (row["way"], row["mps"], row.get("queued_ahead", False)): row["mean_us"]
        for row in rows
        if "mps" in row
    }
    for ours, floor, bound in [("early", "stream-wait", 1.3), ("graph", "graph", 1.5)]:
        for ahead, pace in [(True, "queued ahead"), (False, "in step")]:
            hop = hops[f"framecast {ours}", True, ahead]
            yield f"{ours} over its floor, {pace}", hop / hops[f"{floor} floor", True, ahead], "<=", bound
            yield f"host-staged over {ours}, {pace}", hops["host-staged", True, False] / hop, ">=", 3
    for what, over, under, mps, bound in [
        ("resident over its floor", "framecast resident", "resident floor", True, 2),
        ("early over the flag floor, with no MPS", "framecast early", "flag floor", False, 1),
        ("PyTorch over C++", "torch to_torch, early", "framecast early", True, 3),
        ("PyTorch over C++, as graphs", "torch graph, early", "framecast graph", True, 1.5),
    ]:
        yield what, hops[over, mps, False] / hops[under, mps, False], "<=", bound
    if peers := [time for (way, mps, _), time in hops.items() if mps and "holoscan" in way]:
        for ours in ("to_torch, early", "graph, early"):
            yield (
                f"Holoscan over {ours}, from PyTorch",
                min(peers) / hops[f"torch {ours}", True, False],
                ">=",
                3,
            )
    chains = {(row["way"], row["test"]): row["p50_us"] for row in rows if row["work"] == "five stages"}
    for (way, test), time in chains.items():
        if way != "events":
            yield f"five stages over events: {way}, {test}", time / chains["events", test], "<=", 1.3


def rates_held(rows: list[Row], name: str) -> Iterator[Target]:
    for row in rows:
        periods_per_second = row["frames_per_second"] * (1 - 1 / row["frames"])
        yield f"share of its rate, {row[name]}", periods_per_second / row["rate_hz"], ">=", 0.999


def targets(figures: Figures, section: str) -> Iterator[Target]:
    """What is compared, the measured value, and the bound on it."""

    def ratio(figure: str, over: Row, under: Row, **both: Any) -> float:
        return figures.median(section, figure, **both | over) / figures.median(
            section, figure, **both | under
        )

    def ours_over(way: str, figure: str, **both: Any) -> float:
        return ratio(figure, {"way": "framecast"}, {"way": way}, **both)

    rows = figures.select(section)
    rate, time = "gigabits_per_second", "p50_us"
    if section == "host":
        for way, bound in [("flag", 2), ("iceoryx", 1), ("MPI_Bcast", 1)]:
            sizes = {row["bytes"] for row in rows if row["work"] == "none"} & set(SIZES)
            worst = max(ours_over(way, time, test="latency", bytes=size) for size in sizes)
            yield f"latency over {way}'s, at the worst size", worst, "<=", bound
    elif section == "gpu":
        work = {"memory": "cuda", "work": "launch"}
        yield (
            "8 B latency over the floor",
            ours_over("flag", time, test="latency", bytes=8, **work),
            "<=",
            1.25,
        )
        work["test"] = "streaming"
        for size in (8, 4 * KIB, 8 * MIB):
            yield (
                f"1,000 frames of {size} B over the floor",
                ours_over("flag", time, bytes=size, **work),
                "<=",
                1.25,
            )
        for size, ours, theirs, bound in [
            *((size, BATCH, batch, 4) for size in (8, 4 * KIB) for batch in (1, BATCH)),
            (8 * MIB, 1, 1, 20),
        ]:
            staged = {"way": "host-staged", "batch": theirs}
            lead = ratio(time, staged, {"way": "framecast", "batch": ours}, bytes=size, **work)
            yield f"host-staged in batches of {theirs} over ours of {ours}, {size} B", lead, ">=", bound
    elif section == "hop":
        yield from hop_targets(rows)
    elif section == "python":
        for kind in ("bare", "numpy"):
            slower = ratio(time, {"way": "python framecast"}, {"way": "python iceoryx2"}, work=kind)
            yield f"round trip over iceoryx2's, {kind}", slower, "<=", 1
    elif section == "udp":
        for count in sorted({row["subscribers"] for row in rows}):
            for way, least in [("raw", 0.85), ("spead2", 1.5), ("cyclone", 3)]:
                yield f"rate over {way}'s, to {count}", ours_over(way, rate, subscribers=count), ">=", least
            if figures.select(section, memory="cuda"):
                share = ratio(rate, {"memory": "cuda"}, {}, way="framecast", subscribers=count)
                yield f"GPU to GPU over host to host, to {count}", share, ">=", 0.9
    elif section == "stripes":
        for threads, count in sorted({(row["threads"], row["subscribers"]) for row in rows}):
            work = {"threads": threads, "subscribers": count, "transport": "udp"}
            for way, least in [("raw-checked", 0.85), ("cyclone", 4), ("zeromq", 4), ("zenoh", 4)]:
                if figures.select(section, way=way, **work):
                    yield (
                        f"{threads} stripes over {way}, to {count}",
                        ours_over(way, rate, **work),
                        ">=",
                        least,
                    )
    elif section == "sealed":
        large = {"bytes": 8 * MIB, "transport": "udp"}
        fewest, *_, most = sorted(row["threads"] for row in figures.select(section, **large))
        share = ratio(rate, {"way": "sealed"}, {"way": "framecast"}, threads=fewest, **large)
        yield "share of the clear rate, on the fewest threads", share, ">=", 0.7
        yield "Gb/s on the most", figures.median(section, rate, way="sealed", threads=most, **large), ">=", 80
        sealed, clear = (
            figures.median(section, time, way=way, test="latency") for way in ("sealed", "framecast")
        )
        yield "more us for 64 B", sealed - clear, "<=", 1
    elif section == "line_rate":
        yield from rates_held(figures.select(section, test="latency"), "memory")
        yield "rate at 1% loss", ratio(rate, {"percent": 1}, {"percent": 0}), ">=", 0.8
    elif section == "telescope":
        millions = figures.median(section, "frames_per_second", crowd=True, batch=BATCH) / 1e6
        yield "million frames a second from a crowd", millions, ">=", 1
    elif section == "small":
        for transport, floor, polls, bound in [
            ("udp", "raw", True, 1.15),
            ("udp", "raw", False, 1.5),
            ("local", "flag", True, 1.5),
        ]:
            slower = ours_over(floor, time, test="latency", transport=transport, busy_poll=polls)
            yield f"latency over {floor}'s, both {'polling' if polls else 'sleeping'}", slower, "<=", bound
        for transport, least, floor, share in [("udp", 25, "raw-packed", 0.8), ("local", 45, "flag", 0.5)]:
            work = {"test": "bandwidth", "transport": transport}
            millions = figures.median(section, "frames_per_second", way="framecast", **work) / 1e6
            yield f"million frames a second by {transport}", millions, ">=", least
            yield f"that over {floor}'s", ours_over(floor, rate, **work), ">=", share
        for batch in (1, BATCH):
            faster = ours_over("cyclone", rate, test="bandwidth", transport="udp", batch=batch)
            yield f"frames a second over cyclone's, {batch} a call", faster, ">=", 5
    elif section == "loss":
        for kind in ("single", "bursts"):
            yield (
                f"rate at 1% loss, {kind}",
                ratio(rate, {"percent": 1}, {"percent": 0}, loss=kind),
                ">=",
                0.8,
            )
    elif section == "tree":
        few = min(row["subscribers"] for row in rows)
        gain = ratio(rate, {"forward": True}, {"forward": False}, subscribers=few)
        yield f"{few} subscribers in a tree, over a copy for each", gain, ">=", 3.5
        megabits = 1000 * figures.median(section, rate, forward=True, subscribers=few)
        yield f"{few} subscribers in a tree, over the link", megabits / LINK_MEGABITS, ">=", 0.8
    elif section == "camera":
        slower = ratio("p99_us", {"percent": 0.1}, {"percent": 0}, subscribers=4, memory=rows[0]["memory"])
        yield "p99 at 0.1% loss", slower, "<=", 1.5
    elif section == "rdma":
        for memory, threads in sorted({(row["memory"], row["threads"]) for row in rows}):
            millions = figures.median(section, "fragments_per_second", memory=memory, threads=threads) / 1e6
            what = f"million fragments a second, {memory}, stripes: {threads}"
            yield what, millions, ">=", 12 if threads == 1 else 50
    elif section == "detector":
        yield from rates_held(rows, "way")
    elif section == "memory":
        ends = ("publisher_resident_bytes", "subscriber_resident_bytes")
        for threads in sorted({row["threads"] for row in rows if "threads" in row}):
            most = max(row[end] for row in figures.select(section, threads=threads) for end in ends)
            yield (
                f"MiB for each of {threads} stripes, besides the window or pool",
                (most / MIB - 64) / threads,
                "<=",
                16,
            )
        for memory in sorted({row["memory"] for row in rows}):
            window = 60 * MIB if memory == "host" else 0
            most = max(
                row[end] for row in figures.select(section, memory=memory, threads=None) for end in ends
            )
            yield f"MiB of the host's besides the window, {memory}", (most - window) / MIB, "<=", 64
            cost = ratio(rate, {"bytes": MIB}, {"bytes": 10 * MIB}, memory=memory)
            yield f"time a byte at 10 MiB over 1 MiB, {memory}", cost, "<=", 1.1


def verdicts(figures: Figures, section: str) -> str:
    lines = []
    for what, value, sign, bound in targets(figures, section):
        met = value <= bound if sign == "<=" else value >= bound
        lines.append(f"{'met  ' if met else 'SHORT'} {what}: {value:.3g} (target {sign} {bound})")
    return "\n".join(lines)
