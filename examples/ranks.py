"""mpirun -n 4 python ranks.py

Rank 0 publishes, every rank reads the same frames in place and sums its own rows, and MPI adds the sums.
Across hosts, start framecastd and pass `-x FRAMECAST_CONTROL=HOST:PORT`.
"""

import os

import framecast
import numpy as np
from mpi4py import MPI

FRAMES, SHAPE = 100, (512, 512)

world = MPI.COMM_WORLD
stream = world.bcast(f"ranks/{os.getpid()}")
total = 0

with framecast.connect() as client:
    if world.rank == 0:
        source = client.publisher(stream, shape=SHAPE, dtype="int32")
    world.barrier()
    feed = client.subscriber(stream, name=f"rank {world.rank}")
    world.barrier()

    for number in range(FRAMES):
        if world.rank == 0:
            slot = source.acquire()
            np.asarray(slot)[:] = number
            source.publish(slot)
        with feed.next(timeout=60) as frame:
            total += int(np.asarray(frame)[world.rank :: world.size].sum())

total = world.reduce(total)
if world.rank == 0:
    print(f"{world.size} ranks summed {FRAMES} frames to {total}")
