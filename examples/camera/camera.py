"""A stand-in for two cameras with one trigger. Each sees half of a ball that circles."""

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

with framecast.connect() as client:
    cameras = [
        client.publisher(f"camera/{side}", shape=(240, 160), dtype=torch.uint8, memory=device)
        for side in ("left", "right")
    ]
    for camera in cameras:
        camera.wait_for("edges", timeout=120)
    for number in range(frames):
        trigger = time.time_ns()
        x, y = 160 + 90 * math.cos(number / 20), 120 + 60 * math.sin(number / 20)
        scene = (columns - x) ** 2 + (rows - y) ** 2 < 40**2
        for camera, half in zip(cameras, scene.chunk(2, dim=1), strict=True):
            slot = camera.acquire()
            torch.from_dlpack(slot)[:] = half * 200
            camera.publish(slot, capture_time_ns=trigger)
        time.sleep(1 / 60)
