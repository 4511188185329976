"""Broadcasts sensor frames from one GPU to many.

    client = framecast.Client.connect()
    with client.publisher("camera/front", shape=(2160, 3840), dtype="uint16") as camera:
        camera.publish(image)

    for frame in client.subscriber("camera/front"):  # In any process.
        image = numpy.asarray(frame)  # Or torch.from_dlpack(frame). Neither copies.

Times are in seconds, and a timeout of None means no limit. Waits let other threads run, and answer Ctrl-C.
"""

from . import _core
from .channel import Channel, Message
from .client import Client
from .errors import (
    Conflict,
    Denied,
    Ended,
    Error,
    Exhausted,
    Failed,
    FramesLost,
    InvalidArgument,
    SystemFailure,
    TimedOut,
    Unavailable,
    Unreachable,
)
from .frame import Frame, done
from .gather import Block, Gather, GatherStats
from .graph import Graph
from .parts import Part
from .payload import Payload
from .publisher import Publisher
from .recording import RecordedStream, Recording
from .recording import open as open
from .slot import FrameOptions, Slot
from .stage import Job, Stage
from .subscriber import Subscriber
from .synchronizer import Synchronizer
from .values import (
    Account,
    Delivery,
    Description,
    Event,
    GroupAccount,
    Limits,
    Marker,
    MarkerKind,
    MemberInfo,
    Missed,
    Path,
    PublisherStats,
    StreamInfo,
    SubscriberStats,
    Tally,
    Transport,
)

__version__ = _core.version
limits = Limits(**_core.limits)
connect = Client.connect


def cuda_device_count() -> int:
    """How many GPUs Framecast can use: zero without a driver, or in a build without CUDA."""
    return _core.cuda_device_count()


# Without `open`, so that a star import leaves Python's own alone.
__all__ = [
    "Account",
    "Block",
    "Channel",
    "Client",
    "Conflict",
    "Delivery",
    "Denied",
    "Description",
    "Ended",
    "Error",
    "Event",
    "Exhausted",
    "Failed",
    "Frame",
    "FrameOptions",
    "FramesLost",
    "Gather",
    "GatherStats",
    "Graph",
    "GroupAccount",
    "InvalidArgument",
    "Job",
    "Limits",
    "Marker",
    "MarkerKind",
    "MemberInfo",
    "Message",
    "Missed",
    "Part",
    "Path",
    "Payload",
    "Publisher",
    "PublisherStats",
    "RecordedStream",
    "Recording",
    "Slot",
    "Stage",
    "StreamInfo",
    "Subscriber",
    "SubscriberStats",
    "Synchronizer",
    "SystemFailure",
    "Tally",
    "TimedOut",
    "Transport",
    "Unavailable",
    "Unreachable",
    "connect",
    "cuda_device_count",
    "done",
    "limits",
]
