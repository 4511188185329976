import framecast
import numpy as np

with framecast.connect() as client:
    camera = client.publisher("camera/front", shape=(1080, 1920), dtype="uint16")
    feed = client.subscriber("camera/front")

    camera.publish(np.full((1080, 1920), 42, np.uint16))

    frame = feed.next(timeout=10)
    image = np.asarray(frame)  # A view of the publisher's memory.
    print(f"frame {frame.sequence}: {image.size} pixels of {image[0, 0]}")
