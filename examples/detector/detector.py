"""A detector, a pool of workers of which one dies in mid-run, and a collector of their results."""

import os
import sys

import framecast
import numpy as np

SHOTS, WORKERS, SHAPE, PATIENCE = 300, 3, (256, 256), 60.0
HIT = {"peaks": framecast.Part((64, 2), "int64", varies=True), "photons": framecast.Part((), "int64")}


def detector(client: framecast.Client) -> None:
    with client.publisher("detector/raw", shape=SHAPE, dtype="uint16") as raw:
        raw.wait_for(WORKERS, PATIENCE)
        for shot in range(SHOTS):
            image = np.full(SHAPE, 10, np.uint16)
            image[: shot % 23, 0] = 1000
            raw.publish(image, PATIENCE, index=shot)


def worker(client: framecast.Client, number: int) -> None:
    def find_peaks(job: framecast.Job) -> dict[str, object]:
        if number == 0 and job.input.index > 0:
            os._exit(0)  # With a frame in hand, and no goodbye.
        image = np.asarray(job.input)
        return {"peaks": np.argwhere(image > 100), "photons": int(image.sum())}

    hits = client.publisher("detector/hits", parts=HIT, source=number)
    hits.wait_for("collector", PATIENCE)
    framecast.Stage(client.subscriber("detector/raw", group="peak-finders"), hits, find_peaks).run()


def collector(client: framecast.Client) -> None:
    hits = client.subscriber("detector/hits", name="collector", publishers=WORKERS, ordered=True)
    found = [(hit.index, len(np.asarray(hit["peaks"]))) for hit in hits]
    assert found == [(shot, shot % 23) for shot in range(SHOTS)]
    dead = [account.source for account in hits.accounts() if account.state != "finished"]
    print(f"collector: all {len(found)} results are right and in order; workers that died: {dead}")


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
