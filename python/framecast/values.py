"""What Framecast reports. Each is a snapshot, and none changes."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from . import _dtypes

Transport = Literal["auto", "local", "rdma", "udp", "tcp"]
Delivery = Literal["lossless", "best-effort", "latest", "worker"]
MarkerKind = Literal["run_start", "run_end", "remark"]
_Fields = dict[str, Any]


@dataclass(frozen=True)
class Description:
    """What a stream's frames hold.

    An empty `shape` means a scalar, or frames with no fixed shape. `strides` are in bytes, and empty if
    packed. `frame_bytes` and `control_bytes` are the largest frame and control block.
    """

    shape: tuple[int, ...]
    dtype: str
    strides: tuple[int, ...]
    format: str
    frame_bytes: int
    control_bytes: int
    attributes: dict[str, str]

    @classmethod
    def _of(cls, given: _Fields) -> Self:
        given.update(
            shape=tuple(given["shape"]),
            strides=tuple(given["strides"]),
            dtype=_dtypes.BY_WIRE[given["dtype"]].name,
        )
        return cls(**given)


def _described(given: _Fields) -> _Fields:
    if given.get("description"):
        given["description"] = Description._of(given["description"])
    return given


@dataclass(frozen=True)
class Path:
    """How frames travel at one end: `copies` that Framecast makes there, and `why` this transport."""

    transport: Transport
    interface: str
    fragment_bytes: int
    staged: bool
    copies: int
    why: str
    multicast_blocked: bool = False
    early: bool = False
    stripes: int = 1
    sealed: bool = False


@dataclass(frozen=True)
class Marker:
    """A point between two frames. Until a run ends, a subscriber that joins late gets its start first."""

    kind: MarkerKind = "remark"
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Missed:
    """A run of sequence numbers that were not delivered.

    Those that are not `lost` were skipped by the delivery.
    """

    first: int
    count: int
    cause: Literal[
        "superseded",
        "overrun",
        "other_worker",
        "source",
        "network",
        "broken",
        "attempts",
        "lagged",
        "other_source",
    ]
    lost: bool


@dataclass(frozen=True)
class Event:
    """What happens between one publisher's frames.

    `message` is the name of a publisher that has joined, or why it failed. If it broke off, nothing is known
    of frames from `unknown_from` on. A `joined` event has that publisher's `description`, and to hold
    `slots` of its frames is to stop it. One worker of a group gets `group_missed` for what the whole group
    has lost. `upstream_failed` tells of a crash further up the pipeline. A `missed` event is `voided` if its
    frames were given early, and have turned out void.
    """

    kind: Literal["joined", "marker", "missed", "finished", "failed", "group_missed", "upstream_failed"]
    source: int
    epoch: int
    marker: Marker | None
    missed: Missed | None
    message: str
    unknown_from: int | None
    description: Description | None = None
    slots: int = 0
    voided: bool = False
    stream_name: str = ""

    @classmethod
    def _of(cls, given: _Fields) -> Self:
        marker, missed = given["marker"], given["missed"]
        given.update(marker=marker and Marker(**marker), missed=missed and Missed(**missed))
        return cls(**_described(given))


@dataclass(frozen=True)
class Tally:
    """What became of the frames from `first` on: published = delivered + skipped + lost, always."""

    first: int
    published: int
    delivered: int
    skipped: int
    lost: int
    missed: list[Missed]

    @classmethod
    def _of(cls, given: _Fields) -> Self:
        given["missed"] = [Missed(**missed) for missed in given["missed"]]
        if "path" in given:
            given["path"] = Path(**given["path"])
        return cls(**_described(given))


@dataclass(frozen=True)
class Account(Tally):
    """One subscriber's account with one run of one publisher. It is `unknown` if that broke off."""

    publisher: str
    source: int
    epoch: int
    state: Literal["open", "finished", "failed", "unknown"]
    path: Path
    description: Description
    stream_name: str = ""


@dataclass(frozen=True)
class GroupAccount(Tally):
    """A worker group's account, as a publisher keeps it. A frame enters it once it is done, or given up."""

    group: str
    members: int
    redelivered: int


@dataclass(frozen=True)
class PublisherStats:
    """`subscribers` are there now, `joined` ever were, and `dropped_subscribers` stalled, failed or died.

    Of those, `abandoned_subscribers` were lossless, and may have been alive. `given_up` counts the frames
    that no worker finished, and `lossless_subscribers` those present that it waits for.
    """

    published: int
    bytes: int
    subscribers: int
    dropped_subscribers: int
    fragments: int
    repair_fragments: int
    sent_bytes: int
    rejected_packets: int
    joined: int
    shared_repair_fragments: int
    abandoned_subscribers: int
    given_up: int
    lossless_subscribers: int


@dataclass(frozen=True)
class SubscriberStats:
    """The sum of a subscriber's accounts, up to what it last received, and its packet counts."""

    published: int
    delivered: int
    skipped: int
    lost: int
    bytes: int
    fragments: int
    repair_fragments: int
    duplicate_packets: int
    rejected_packets: int
    redelivered: int
    copied: int


@dataclass(frozen=True)
class MemberInfo:
    """A publisher or subscriber, as it last reported itself.

    A publisher's `holders`, or else a subscriber itself, are `lag` frames behind; `held_back_by` has their
    names with commas between. `source`, `description` and `sealed` are a publisher's own. One that is not
    `reported` reports to a daemon that this client was not given, and counts nothing.

    A publisher's `tree` has the subscribers that pass its frames on by tcp, or get them so. Each is an index
    into the stream's `subscribers` and a depth. Its parent is the last one before it that is less deep.
    """

    name: str
    host: str
    transports: list[Transport]
    frames: int
    bytes: int
    lost: int
    backlog: int
    skipped: int
    delivery: Delivery
    held_back_by: str
    lag: int
    reported: bool
    holders: list[str]
    source: int
    description: Description | None
    sealed: bool = False
    tree: list[tuple[int, int]] = field(default_factory=list)


@dataclass(frozen=True)
class StreamInfo:
    """A stream in the registry. Its description is that of its newest publisher, if it has one."""

    name: str
    description: Description | None
    publishers: list[MemberInfo]
    subscribers: list[MemberInfo]

    @classmethod
    def _of(cls, given: _Fields) -> Self:
        publishers, subscribers = (
            [MemberInfo(**_described(member)) for member in given[role]]
            for role in ("publishers", "subscribers")
        )
        return cls(
            given["name"],
            given["description"] and Description._of(given["description"]),
            publishers,
            subscribers,
        )


@dataclass(frozen=True)
class Limits:
    """Past any of these, the call that asks for more is refused at once.

    `framecast.limits` has their values.
    """

    frame_bytes: int
    control_bytes: int
    slots: int
    subscribers: int
    early_subscribers: int
    publishers: int
    streams: int
    members: int
    name_bytes: int
    dimensions: int
    attribute_bytes: int
    attempts: int
    message_bytes: int
    unread_markers: int
    unread_marker_bytes: int
    missed_ranges: int
