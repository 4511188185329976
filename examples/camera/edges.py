"""Matches two cameras by time, joins their pictures in PyTorch, and publishes the edges as camera/edges."""

import framecast
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
sobel = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]], device=device)
filters = torch.stack([sobel, sobel.T])[:, None]

with framecast.connect() as client:
    edges = client.publisher("camera/edges", shape=(240, 320), dtype=torch.uint8, memory=device)
    edges.wait_for("viewer", timeout=120)
    for pair in client.synchronize(
        ["camera/left", "camera/right"], within=0.005, memory=device, name="edges"
    ):
        image = torch.cat([torch.from_dlpack(half) for half in pair], dim=1).float()
        slopes = torch.nn.functional.conv2d(image[None], filters, padding=1)
        edges.publish(slopes.norm(dim=0).clamp(max=255).byte(), index=pair[0].index)
