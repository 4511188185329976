"""dectris.py ADDRESS STREAM: publishes a DECTRIS detector's images, still compressed, until Ctrl-C.

ADDRESS is its Stream V2 socket, such as tcp://eiger:31001. Each series is a run, with the start message's
numbers and texts in its marker. `framecast sub STREAM --out x.h5 --name writer` stores one series as it is.
With `--require writer`, each series waits for its writer.
"""

import argparse
import contextlib
import math
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import cbor2
import framecast
import numpy as np
import zmq

DTYPES = {64: "uint8", 69: "uint16", 70: "uint32"}  # By the tag of a typed array, in RFC 8746.
Message = Mapping[str, Any]


def messages(address: str) -> Iterator[Message]:
    with zmq.Context() as context, context.socket(zmq.PULL) as socket:
        socket.connect(address)
        while True:
            message = cbor2.loads(socket.recv())
            yield message.value if isinstance(message, cbor2.CBORTag) else message


def unwrap(image: Message, channel: str | None) -> tuple[dict[str, Any], bytes]:
    """What a publisher must say of the image, and its bytes."""
    shape, elements = image["data"][channel or next(iter(image["data"]))].value
    dtype, payload, compression = DTYPES[elements.tag], elements.value, ""
    if isinstance(payload, cbor2.CBORTag):
        compression, _, payload = payload.value
    whole = math.prod(shape) * np.dtype(dtype).itemsize
    largest = whole + whole // 100 + 1024 if compression else whole  # Noise grows a little.
    return {"shape": shape, "dtype": dtype, "format": compression, "frame_bytes": largest}, payload


def capture_time_ns(image: Message) -> int:
    ticks, frequency = image["start_time"]
    return round(image["series_date"].timestamp() * 1e6) * 1000 + ticks * 10**9 // frequency


def pass_series(client: framecast.Client, start: Message, rest: Iterator[Message], arguments: Any) -> Message:
    """Gives the message that has ended it."""
    settings = {name: str(value) for name, value in start.items() if isinstance(value, str | int | float)}
    message = next(rest)
    if message["type"] != "image":
        return message  # It was disarmed with no trigger.
    description, _ = unwrap(message, arguments.channel)
    with client.publisher(
        arguments.stream, **description, live=True, required=arguments.require
    ) as publisher:
        if publisher.stats().subscribers == 0 and not arguments.require:
            print(f"nobody is reading series {start['series_id']}", file=sys.stderr)
        publisher.mark("run_start", settings)
        expected = 0
        while message["type"] == "image":
            publisher.declare_dropped(max(message["image_id"] - expected, 0))
            expected = max(expected, message["image_id"] + 1)
            _, payload = unwrap(message, arguments.channel)
            publisher.publish(payload, index=message["image_id"], capture_time_ns=capture_time_ns(message))
            message = next(rest)
        # Images that never came look like those of a series that was disarmed early.
        publisher.mark("run_end", {"images": str(expected), "planned": str(start["number_of_images"])})
        if message["type"] != "end":
            publisher.fail("the detector began another series before it had ended this one")
    return message


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("address")
    parser.add_argument("stream")
    parser.add_argument("--channel", help="such as threshold_2 (default: the first)")
    parser.add_argument("--require", action="append", default=[], help="a subscriber that must miss nothing")
    arguments = parser.parse_args()
    client, incoming = framecast.connect(), messages(arguments.address)
    for message in incoming:
        while message["type"] == "start":
            message = pass_series(client, message, incoming, arguments)
        if message["type"] != "end":
            raise SystemExit("a series was under way; start this before the detector is armed")


if __name__ == "__main__":
    with contextlib.suppress(KeyboardInterrupt):
        main()
