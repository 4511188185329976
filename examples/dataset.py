"""A stream as an IterableDataset. The DataLoader's workers are a worker group, so each frame reaches one."""

import threading
from collections.abc import Iterator

import framecast
import torch

FRAMES, WORKERS, PATIENCE = 200, 2, 60.0


class Frames(torch.utils.data.IterableDataset[tuple[torch.Tensor, int]]):
    def __iter__(self) -> Iterator[tuple[torch.Tensor, int]]:
        # Each worker opens a client of its own. Frames are writable, so the transform can work in place.
        with framecast.connect() as client:
            for frame in client.subscriber("dataset/images", group="trainer", writable=True):
                with frame:
                    sample = frame.to_torch().div_(255).clone(), frame.index  # A batch outlives the frame.
                yield sample


def camera(images: framecast.Publisher) -> None:
    with images:
        images.wait_for(WORKERS, PATIENCE)
        for number in range(FRAMES):
            images.publish(torch.full((3, 32, 32), float(number)), PATIENCE)


if __name__ == "__main__":
    publisher = framecast.connect().publisher("dataset/images", shape=(3, 32, 32), dtype="float32")
    source = threading.Thread(target=camera, args=(publisher,))
    source.start()
    seen: list[int] = []
    for images, numbers in torch.utils.data.DataLoader(Frames(), batch_size=8, num_workers=WORKERS):
        assert torch.allclose(255 * images.mean(dim=(1, 2, 3)), numbers.float())
        seen += numbers.tolist()
    source.join(PATIENCE)
    assert sorted(seen) == list(range(FRAMES))
    print(f"each of {len(seen)} frames was in one batch")
