"""A detector, a pool of workers of which one dies in mid-run, and a collector of their results."""

import contextlib
import os
import sys

import framecast
import numpy as np

RUNS, SHOTS, WORKERS, SHAPE, PATIENCE = ("lysozyme", "insulin"), 150, 3, (256, 256), 60.0
DOOMED, FATAL_FRAME = 0, 2


def peaks_in(shot: int) -> int:
    return shot * 7 % 23


def detector(client: framecast.Client) -> None:
    raw = client.publisher("detector/raw", shape=SHAPE, dtype="uint16")
    raw.wait_for(WORKERS, PATIENCE)
    for run, sample in enumerate(RUNS):
        raw.mark("run_start", {"sample": sample})
        for shot in range(run * SHOTS, (run + 1) * SHOTS):
            image = np.full(SHAPE, 10, np.uint16)
            image[: peaks_in(shot), 0] = 1000
            raw.publish(image, PATIENCE, index=shot)
        raw.mark("run_end")
    raw.finish(PATIENCE)
    [pool] = raw.groups()
    print(f"detector: {pool.delivered} done, {pool.lost} lost, {pool.redelivered} given out again")
    assert pool.lost == 0
    assert pool.redelivered > 0


def worker(client: framecast.Client, number: int) -> None:
    results = client.publisher("detector/peaks", shape=(), dtype="int64", source=number)
    results.wait_for("collector", PATIENCE)
    taken = 0
    for item in client.subscriber("detector/raw", group="peak-finders").items():
        if isinstance(item, framecast.Event):
            if item.marker:
                results.mark(item.marker)
            continue
        taken += 1
        if number == DOOMED and taken == FATAL_FRAME:
            os._exit(0)  # With a frame in hand, and no goodbye.
        with item:
            results.publish(int((np.asarray(item) > 100).sum()), PATIENCE, index=item.index)
            results.flush(PATIENCE)  # Or the result could die with this process, after the frame is done.


def collector(client: framecast.Client) -> None:
    results = client.subscriber("detector/peaks", name="collector", publishers=WORKERS, restart_limit=0.1)
    peaks: dict[int, int] = {}  # By shot, since a result may come twice.
    samples: set[str] = set()
    dead: list[int] = []
    with contextlib.suppress(framecast.Failed):  # One death fails the stream, after the others' results.
        for item in results.items():
            if isinstance(item, framecast.Frame):
                peaks[item.index] = int(np.asarray(item))
            elif item.marker and item.marker.kind == "run_start":
                samples.add(item.marker.metadata["sample"])
            elif item.kind == "failed":
                dead.append(item.source)
    assert peaks == {shot: peaks_in(shot) for shot in range(len(RUNS) * SHOTS)}
    assert samples == set(RUNS)
    assert dead == [DOOMED]
    print(f"collector: all {len(peaks)} results of {len(samples)} runs are right; worker {DOOMED} died")


if __name__ == "__main__":
    with framecast.connect() as connection:
        match sys.argv[1:]:
            case ["detector"]:
                detector(connection)
            case ["worker", number]:
                worker(connection, int(number))
            case ["collector"]:
                collector(connection)
            case _:
                sys.exit("usage: detector.py detector | worker NUMBER | collector")
