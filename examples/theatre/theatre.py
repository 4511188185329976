"""An operating theatre: a camera, an inference step, a display of the newest frame, and a recorder."""

import sys
import time

import framecast
import numpy as np

FRAMES, SHAPE, PATIENCE = 200, (480, 640), 60.0


def tip_in(index: int) -> tuple[int, int]:
    return 2 * index % SHAPE[0], 3 * index % SHAPE[1]


def locate(image: framecast.Frame) -> tuple[int, int]:
    return divmod(int(np.asarray(image).argmax()), SHAPE[1])


def camera(client: framecast.Client) -> None:
    video = client.publisher("theatre/video", shape=SHAPE, dtype="uint8", required=["recorder"])
    video.wait_for(["inference", "display", "recorder"], PATIENCE)
    for index in range(FRAMES):
        slot = video.acquire(PATIENCE)
        image = np.asarray(slot)
        image[:] = 16
        image[tip_in(index)] = 255
        video.publish(slot, index=index)
        time.sleep(1 / 200)  # The frame rate.


def inference(client: framecast.Client) -> None:
    tips = client.publisher("theatre/tips", shape=2, dtype="int32", required=["recorder"])
    video = client.subscriber("theatre/video", name="inference")
    framecast.Stage(video, tips, lambda job: locate(job.input)).run()


def display(client: framecast.Client) -> None:
    video = client.subscriber("theatre/video", delivery="latest", name="display")
    last = None
    for frame in video:
        last = frame.index
        time.sleep(1 / 25)  # Drawing.
    stats = video.stats()
    print(f"display: drew {stats.delivered}, skipped {stats.skipped}, and ended on frame {last}")
    assert last == FRAMES - 1


def recorder(client: framecast.Client) -> None:
    video = client.subscriber("theatre/video", name="recorder")
    tips = client.subscriber("theatre/tips", name="recorder")
    log = []
    for image, tip in zip(video, tips, strict=True):
        assert image.index == tip.index
        assert locate(image) == tuple(np.asarray(tip))
        log.append(locate(image))
    assert log == [tip_in(index) for index in range(FRAMES)]
    print(f"recorder: {len(log)} of {FRAMES} frames, each with the right tip")


if __name__ == "__main__":
    roles = {role.__name__: role for role in (camera, inference, display, recorder)}
    with framecast.connect() as connection:
        roles[sys.argv[1]](connection)
