"""A stand-in for a camera: a ball that circles, drawn straight into Framecast's slots."""

import argparse
import math
import time

import framecast
import torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--frames", type=int, default=600)
frames = parser.parse_args().frames
device = "cuda" if torch.cuda.is_available() else "cpu"
rows, columns = torch.meshgrid(
    torch.arange(240, device=device), torch.arange(320, device=device), indexing="ij"
)

with framecast.connect().publisher(
    "camera/raw", shape=rows.shape, dtype=torch.uint8, memory=device
) as camera:
    camera.wait_for("edges", timeout=120)
    for number in range(frames):
        x, y = 160 + 90 * math.cos(number / 20), 120 + 60 * math.sin(number / 20)
        slot = camera.acquire()
        torch.from_dlpack(slot)[:] = ((columns - x) ** 2 + (rows - y) ** 2 < 40**2) * 200
        camera.publish(slot)
        time.sleep(1 / 60)
