"""Recordings as arrays, with no stream running."""

import operator
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any, Self, overload

import numpy as np
from numpy.typing import NDArray

from ._layout import Frames
from .errors import InvalidArgument
from .values import Description, Event

if TYPE_CHECKING:
    from . import _files

_ROW = np.dtype(
    [
        ("source", "u8"),
        ("epoch", "u8"),
        ("sequence", "u8"),
        ("index", "u8"),
        ("capture_time_ns", "i8"),
        ("log_time_ns", "i8"),
        ("description", "u8"),
    ]
)


class RecordedStream(Sequence[NDArray[Any]]):
    """One stream's frames, in the order that they were recorded. Each is read and checked on demand.

    `stream[5]` is the sixth frame, and `stream[10:20]` ten of them as one array.

    Attributes:
        descriptions: Each that its frames have had. Most streams have one.
        facts: A row for each frame: `source`, `epoch`, `sequence`, `index`, `capture_time_ns`,
            `log_time_ns`, and its place in `descriptions` as `description`.
        events: Markers, losses and publishers' arrivals and ends, each with the count of frames before it.
    """

    def __init__(
        self,
        recording: "Recording",
        name: str,
        descriptions: list[Description],
        facts: NDArray[np.void],
        events: list[tuple[int, Event]],
    ) -> None:
        self.name = name
        self.descriptions = descriptions
        self.facts = facts
        self.events = events
        self._recording = recording
        self._layouts = [Frames(description) for description in descriptions]
        self._sorted: dict[tuple[str, int | None], tuple[NDArray[Any], NDArray[np.intp]]] = {}

    @property
    def description(self) -> Description:
        """The first."""
        return self.descriptions[0]

    @property
    def times(self) -> NDArray[np.float64]:
        """Each frame's time by the recording's `clock`, in seconds from its earliest."""
        return np.asarray((self.facts[self._recording.clock] - self._recording.start_ns) / 1e9)

    def __len__(self) -> int:
        return len(self.facts)

    @overload
    def __getitem__(self, position: int) -> NDArray[Any]: ...
    @overload
    def __getitem__(self, position: slice) -> Any: ...
    def __getitem__(self, position: int | slice) -> Any:
        """The frame at that place in the recording or, for a slice, those frames."""
        if isinstance(position, slice):
            return self._stack(range(len(self))[position])
        payload, _ = self._read(position)
        layout = self._layouts[self.facts["description"][position]].layout(len(payload))
        return np.ndarray(layout.shape, layout.dtype.numpy, payload, strides=layout.strides)

    def control(self, position: int) -> bytes:
        """That frame's control block."""
        return self._read(position)[1]

    def by_index(self, index: int, source: int | None = None) -> NDArray[Any]:
        """The frame to which its publisher gave this index. Raises `KeyError` unless there is just one."""
        found: list[int] = (
            self._within("index", source, index, index + 1).tolist() if 0 <= index < 2**64 else []
        )
        if len(found) != 1:
            hint = "; name a source, or choose a position from `facts`" if found else ""
            raise KeyError(f"{self.name} has {len(found)} frames with the index {index}{hint}")
        return self[found[0]]

    def at(self, seconds: float, source: int | None = None) -> NDArray[Any]:
        """The frame that was captured nearest to this time, as `times` counts it."""
        times, positions = self._order(self._recording.clock, source)
        if len(times) == 0:
            raise KeyError(f"{self.name} has no such frame")
        wanted = self._nanoseconds(seconds)
        after = int(np.searchsorted(times, wanted))
        near = range(max(after - 1, 0), min(after + 1, len(times)))
        return self[int(positions[min(near, key=lambda place: abs(int(times[place]) - wanted))])]

    def between(self, start: float, end: float, source: int | None = None) -> NDArray[Any]:
        """Those that were captured from `start` and before `end`, as one array."""
        found = self._within(self._recording.clock, source, self._nanoseconds(start), self._nanoseconds(end))
        return self._stack(found.tolist())

    def _nanoseconds(self, seconds: float) -> int:
        return min(
            max(self._recording.start_ns + round(min(max(seconds, -1e10), 1e10) * 1e9), -(2**63)), 2**63 - 1
        )

    def _order(self, field: str, source: int | None) -> tuple[NDArray[Any], NDArray[np.intp]]:
        if (field, source) not in self._sorted:
            chosen = (
                np.arange(len(self)) if source is None else np.flatnonzero(self.facts["source"] == source)
            )
            positions = chosen[np.argsort(self.facts[field][chosen], kind="stable")]
            self._sorted[field, source] = self.facts[field][positions], positions
        return self._sorted[field, source]

    def _within(self, field: str, source: int | None, first: int, end: int) -> NDArray[np.intp]:
        values, positions = self._order(field, source)
        exact = values.dtype.type  # Or NumPy might compare them as floats.
        return positions[values.searchsorted(exact(first)) : values.searchsorted(exact(end - 1), "right")]

    def _read(self, position: int) -> tuple[bytearray, bytes]:
        if not -len(self) <= operator.index(position) < len(self):
            raise IndexError(f"{self.name} has {len(self)} frames, and none at {position}")
        return self._recording._file().read(self.name, int(position) % len(self))

    def _stack(self, positions: Sequence[int]) -> NDArray[Any]:
        largest = self._layouts[0].largest
        stack = np.empty((0, *largest.shape), largest.dtype.numpy)
        for place, position in enumerate(positions):
            frame = self[position]
            if place == 0:
                stack = np.empty((len(positions), *frame.shape), frame.dtype)
            if (frame.shape, frame.dtype) != (stack.shape[1:], stack.dtype):
                raise InvalidArgument(
                    f"frame {position} of {self.name} is unlike the others; read them singly"
                )
            stack[place] = frame
        return stack

    def __repr__(self) -> str:
        return f"<RecordedStream {self.name}: {len(self)} frames of {self._layouts[0].largest}>"


class Recording(Mapping[str, RecordedStream]):
    """A recording's streams, by name. Threads may share it.

    Attributes:
        cut: Whether the file stops short of its end, as after a kill. It has the frames that were whole.
        clock: The field of `facts` that times go by. It is `capture_time_ns`, but `log_time_ns` in another
            program's file, whose topics need not share a clock.
        start_ns: The earliest such time of any frame.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        from . import _files

        self._open: _files.Recording | None = _files.Recording(os.fsencode(os.path.abspath(path)))  # noqa: PTH100
        self.cut = self._open.cut
        self._streams = {
            name: RecordedStream(
                self,
                name,
                [Description._of(description) for description in descriptions],
                np.frombuffer(rows, _ROW),
                [(position, Event._of(event)) for position, event in events],
            )
            for name, (descriptions, rows, events) in self._open.streams().items()
        }
        foreign = any((stream.facts["epoch"] == 0).any() for stream in self._streams.values())
        self.clock = "log_time_ns" if foreign else "capture_time_ns"
        self.start_ns: int = min(
            (int(stream.facts[self.clock].min()) for stream in self._streams.values() if stream),
            default=0,
        )
        if self.cut:
            warnings.warn(f"{os.fspath(path)!r} is truncated; it has its whole frames", stacklevel=3)

    def _file(self) -> "_files.Recording":
        if self._open is None:
            raise InvalidArgument("the recording was closed")
        return self._open

    def __getitem__(self, name: str) -> RecordedStream:
        """The stream of that name."""
        if name not in self._streams:
            raise KeyError(f"the recording has no stream {name!r}; it has {', '.join(self) or 'none'}")
        return self._streams[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._streams)

    def __len__(self) -> int:
        return len(self._streams)

    def close(self) -> None:
        """Arrays that were read stay valid."""
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, cause: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Recording of {', '.join(self)}>"


def open(path: str | os.PathLike[str]) -> Recording:
    """Opens whatever `framecast replay` takes, but for a pipe. Large frames are read only when asked for."""
    return Recording(path)
