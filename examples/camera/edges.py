"""A PyTorch stage: finds the edges in camera/raw, and publishes them as camera/edges."""

import framecast
import torch

device = "cuda" if torch.cuda.is_available() else "cpu"
sobel = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]], device=device)
filters = torch.stack([sobel, sobel.T])[:, None]


def find_edges(job: framecast.Job) -> None:
    image = torch.from_dlpack(job.input).float()
    slopes = torch.nn.functional.conv2d(image[None], filters, padding=1)
    torch.from_dlpack(job.output).copy_(slopes.norm(dim=0).clamp(max=255))


with framecast.connect() as client:
    edges = client.publisher("camera/edges", shape=(240, 320), dtype=torch.uint8, memory=device)
    edges.wait_for("viewer", timeout=120)
    framecast.Stage(client.subscriber("camera/raw", memory=device, name="edges"), edges, find_edges).run()
