"""ros2.py from-ros TOPIC STREAM, or to-ros STREAM TOPIC: passes sensor_msgs/Image either way.

It speaks DDS, as ROS 2's nodes do, so it needs no ROS installation. It joins $ROS_DOMAIN_ID. Its DDS
binding converts pixels one by one, so it suits small images: for a fast camera, make the same calls in C++.
"""

import argparse
import os
from collections.abc import Iterator
from dataclasses import dataclass

import framecast
import numpy as np
from cyclonedds.core import Policy, Qos
from cyclonedds.domain import DomainParticipant
from cyclonedds.idl import IdlStruct
from cyclonedds.idl.types import int32, sequence, uint8, uint32
from cyclonedds.pub import DataWriter
from cyclonedds.sub import DataReader
from cyclonedds.topic import Topic
from cyclonedds.util import duration

# An encoding's type, channels and format.
ENCODINGS = {
    "mono8": ("uint8", (), ""),
    "mono16": ("uint16", (), ""),
    "16UC1": ("uint16", (), ""),
    "32FC1": ("float32", (), ""),
    "rgb8": ("uint8", (3,), ""),
    "rgba8": ("uint8", (4,), ""),
    "bgr8": ("uint8", (3,), "bgr"),
    "bgra8": ("uint8", (4,), "bgra"),
    **{f"bayer_{cell}8": ("uint8", (), f"bayer_{cell}") for cell in ("rggb", "bggr", "gbrg", "grbg")},
}


@dataclass
class Time(IdlStruct, typename="builtin_interfaces::msg::dds_::Time_"):
    sec: int32
    nanosec: uint32


@dataclass
class Header(IdlStruct, typename="std_msgs::msg::dds_::Header_"):
    stamp: Time
    frame_id: str


@dataclass
class Image(IdlStruct, typename="sensor_msgs::msg::dds_::Image_"):
    header: Header
    height: uint32
    width: uint32
    encoding: str
    is_bigendian: uint8
    step: uint32
    data: sequence[uint8]


def join(topic: str) -> tuple[DomainParticipant, Topic]:
    node = DomainParticipant(int(os.environ.get("ROS_DOMAIN_ID", "0")))
    return node, Topic(node, f"rt/{topic.lstrip('/')}", Image)


def pixels_of(image: Image) -> np.ndarray:
    if image.encoding not in ENCODINGS:
        raise SystemExit(f"add the encoding {image.encoding!r} to this example's table")
    dtype, channels, _ = ENCODINGS[image.encoding]
    stored = np.dtype(dtype).newbyteorder(">" if image.is_bigendian else "<")
    rows = np.frombuffer(bytes(image.data), np.uint8).reshape(image.height, image.step)
    row_bytes = image.width * max((1, *channels)) * stored.itemsize
    return (
        rows[:, :row_bytes]
        .view(stored)
        .reshape(image.height, image.width, *channels)
        .astype(dtype, copy=False)
    )


def images_of(reader: DataReader) -> Iterator[Image]:
    """In short waits, as Ctrl-C cannot end one."""
    while True:
        yield from (
            one for one in reader.take_iter(timeout=duration(milliseconds=100)) if one.sample_info.valid_data
        )


def from_ros(topic: str, stream: str, best_effort: bool) -> None:
    reliability = (
        Policy.Reliability.BestEffort if best_effort else Policy.Reliability.Reliable(duration(seconds=1))
    )
    reader = DataReader(*join(topic), Qos(reliability, Policy.History.KeepAll))
    client, publisher, kind = framecast.connect(), None, None
    try:
        for image in images_of(reader):
            pixels = pixels_of(image)
            if kind != (kind := (pixels.shape, image.encoding, image.header.frame_id)):
                earlier, publisher = (
                    publisher,
                    client.publisher(
                        stream,
                        shape=pixels.shape,
                        dtype=pixels.dtype,
                        format=ENCODINGS[image.encoding][2],
                        attributes={"ros.encoding": image.encoding, "ros.frame_id": image.header.frame_id},
                        live=True,
                    ),
                )
                if earlier:
                    earlier.close()
            publisher.declare_dropped(reader.get_sample_lost_status().total_count_change)
            stamp = image.header.stamp
            publisher.publish(pixels, capture_time_ns=stamp.sec * 10**9 + stamp.nanosec)
    except KeyboardInterrupt:
        if publisher:
            publisher.close()


def encoding_of(frame: framecast.Frame) -> str:
    kind = (frame.dtype, frame.shape[2:], frame.description.format)
    for encoding in (frame.description.attributes.get("ros.encoding", ""), *ENCODINGS):
        if len(frame.shape) > 1 and ENCODINGS.get(encoding) == kind:
            return encoding
    raise SystemExit(f"this example's table has no encoding for {frame}")


def to_ros(stream: str, topic: str) -> None:
    """A reliable publisher suits subscribers of either kind."""
    writer = DataWriter(
        *join(topic), Qos(Policy.Reliability.Reliable(duration(seconds=10)), Policy.History.KeepAll)
    )
    for frame in framecast.connect().subscriber(stream):
        encoding, pixels = encoding_of(frame), np.asarray(frame)
        stamp = Time(*divmod(frame.capture_time_ns, 10**9))
        header = Header(stamp, frame.description.attributes.get("ros.frame_id", stream))
        writer.write(Image(header, *pixels.shape[:2], encoding, 0, pixels[0].nbytes, pixels.tobytes()))
    writer.wait_for_acks(duration(seconds=10))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("direction", choices=["from-ros", "to-ros"])
    parser.add_argument("source")
    parser.add_argument("destination")
    parser.add_argument(
        "--best-effort", action="store_true", help="for a camera with ROS's sensor data profile"
    )
    arguments = parser.parse_args()
    if arguments.direction == "from-ros":
        from_ros(arguments.source, arguments.destination, arguments.best_effort)
    else:
        to_ros(arguments.source, arguments.destination)
