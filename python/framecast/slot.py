"""A publisher's slot, and the ways into it."""

from collections.abc import Mapping
from types import ModuleType
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray

from . import _core, _dtypes
from ._arrays import gpu_library, is_raw, locate, locate_packed
from ._cuda import CUDA, HOST, Place, Stream, note_streams
from ._layout import Frames, Layout
from ._waits import at_least
from .errors import InvalidArgument
from .parts import PartLayouts, layouts_of
from .payload import Payload

_NUMBERS = (list, tuple, int, float, complex, bool)


class FrameOptions(TypedDict, total=False):
    """The keywords of `Publisher.publish` that describe a frame.

    Attributes:
        nbytes: Its size, if that is less than the largest.
        index: A sample count or trigger number. By default the sequence number.
        capture_time_ns: By default the system clock's time since 1970, at the call.
        control: Its control block.
        source: For a frame that is passed on. By default the publisher's.
    """

    nbytes: int | None
    index: int | None
    capture_time_ns: int | None
    control: bytes | bytearray | memoryview | None
    source: int | None


class Slot(Payload):
    """The loan of one slot of the window, to fill in place and publish.

    Views of it must not be written once it is published. Dropped unpublished, it goes back.

    Attributes:
        index: Its place in the window. Acquiring it is the word that an adopted buffer is free.
    """

    __slots__ = ("_frames", "_stream", "_written", "index")
    _SHARED = ("_frames", "_layout", "_nbytes", "_place", "_stream", "_written")
    """The fields that are alike in a publisher's new slots, unless a stream is named."""

    def __init__(self, loan: _core.Loan, index: int, place: Place, frames: Frames, stream: Stream) -> None:
        super().__init__(loan, place, frames.most_bytes, frames.largest)
        self.index = index
        self._frames = frames
        self._written: int | None = None
        self._stream = stream
        if stream is not None:
            note_streams(loan, place, stream)

    def write(self, array: Any, *, stream: Stream = None) -> None:
        """Copies an array or bytes to its start, and makes that the frame's size.

        The array is then yours again. A frame of named parts takes a dict with an array for each.

        From a PyTorch or CuPy array on a GPU to a slot on one, the copy is only queued, on `stream` or else
        on that library's current stream. Any other copy blocks.
        """
        stream = self._stream if stream is None else stream
        if isinstance(array, dict):
            self._written = self._write_parts(array, stream)
            return
        library = gpu_library(array) if self._place.kind == CUDA else None
        if library is not None and stream is None and self._queue_plain_copy(library, array):
            return
        if library is not None and (stream is None or type(stream).__module__.startswith(library.__name__)):
            self._written = self._queue_copy(library, array, stream)
        else:
            self._written = self._copy(array, stream)

    def trim(self, rows: int) -> None:
        """For a frame of named parts that is filled in place: sets the length of the one that varies."""
        self._written = self._named_parts().core.frame_bytes(at_least(0, "rows", rows))

    def _parts(self) -> PartLayouts | None:
        return layouts_of(self._frames.description)

    def _named_parts(self) -> PartLayouts:
        if (parts := self._parts()) is None:
            raise InvalidArgument("this stream's frames have no named parts")
        return parts

    def _write_parts(self, arrays: Mapping[str, Any], stream: Stream) -> int:
        parts = self._named_parts()
        if arrays.keys() != parts.frames.keys():
            raise InvalidArgument(f"a frame has the parts {list(parts.frames)}, and these are {list(arrays)}")
        on_gpu = {
            name: array for name, array in arrays.items() if gpu_library(array) and self._place.kind == CUDA
        }
        on_host: dict[str, NDArray[Any]] = {}
        rows = 0
        for name, array in arrays.items():
            given, host = self._locate_part(parts, name, array, name in on_gpu)
            full = parts.frames[name].largest
            rows = min(given.shape[0], full.shape[0]) if name == parts.varying and given.shape else rows
            wanted = full.first_rows(rows) if name == parts.varying else full
            if given.dtype is not wanted.dtype or given.shape != wanted.shape:
                raise InvalidArgument(
                    f"the part {name} is {'up to ' * (name == parts.varying)}{full}, and this is {given}"
                )
            if host is not None:
                on_host[name] = host
        nbytes = parts.core.frame_bytes(rows)
        # Host arrays cross to a GPU together, before the copies that are only queued.
        staged = np.zeros(nbytes, np.uint8) if self._place.kind == CUDA and on_host else None
        for name, host in on_host.items():
            offset, layout = parts.find(name, nbytes)
            target = (self.raw._on_host() if staged is None else staged)[offset:]
            np.copyto(self._as(layout)._shaped(target), host, casting="equiv")
        if staged is not None:
            self._copy(staged, stream)
        for name, array in on_gpu.items():
            loan = self._held().part(parts.core.offset(name))
            Slot(loan, self.index, self._place, parts.frames[name], None).write(array, stream=stream)
        return nbytes

    @staticmethod
    def _locate_part(
        parts: PartLayouts, name: str, array: Any, queued: bool
    ) -> tuple[Layout, NDArray[Any] | None]:
        if queued:
            return Layout.of(tuple(array.shape), _dtypes.parse(array.dtype)), None
        if isinstance(array, Payload):
            array = array.to_numpy() if array._place.kind == CUDA else array._on_host()
        elif type(array) in _NUMBERS:
            array = parts.frames[name].from_numbers(array)
        found = locate(array)
        if found.place.kind != HOST:
            raise InvalidArgument(
                f"the part {name} is on a GPU; give PyTorch's or CuPy's array, to a publisher there"
            )
        return found.layout, found.on_host()

    def _queue_plain_copy(self, library: ModuleType, array: Any) -> bool:
        """For the usual case, a contiguous tensor of the slot's GPU, which needs no view of the slot."""
        device = self._place.device
        if type(array) is not getattr(library, "Tensor", None) or array.get_device() != device:
            return False
        if not array.is_contiguous() or array.is_conj() or array.is_neg():
            return False
        dtype, shape, nbytes = self._frames.plain_copy
        if array.dtype is not dtype or array.shape != shape:
            layout = self._frames.fit(Layout.of(tuple(array.shape), _dtypes.parse(array.dtype)), raw=False)
            if not layout.packed:
                return False
            nbytes = layout.extent
            self._frames.plain_copy = (array.dtype, array.shape, nbytes)
        queued = self._held().queue_write(
            array.data_ptr(), nbytes, library._C._cuda_getCurrentRawStream(device)
        )
        self._written = nbytes
        return queued

    def _queue_copy(self, library: ModuleType, array: Any, stream: Stream) -> int:
        layout = self._frames.fit(Layout.of(tuple(array.shape), _dtypes.parse(array.dtype)), raw=False)
        # The current stream may have made the array, and may reuse its memory, so each waits for the other.
        if library.__name__ == "torch":
            current = library.cuda.current_stream(array.device)
            if stream is None or stream == current:
                library.from_dlpack(self._as(layout)).copy_(array.detach())
            else:
                stream.wait_stream(current)
                with library.cuda.stream(stream):
                    library.from_dlpack(self._as(layout)).copy_(array.detach())
                current.wait_stream(stream)
            return layout.extent
        with library.cuda.Device(self._place.device):
            current = library.cuda.get_current_stream()
            stream = current if stream is None else stream
            stream.wait_event(current.record())
            with stream:
                library.copyto(library.from_dlpack(self._as(layout)), array)
            current.wait_event(stream.record())
        return layout.extent

    def _copy(self, array: Any, stream: Stream) -> int:
        if isinstance(array, Payload) and array._place.kind != CUDA:
            array = array._on_host()
        elif type(array) in _NUMBERS:
            array = self._frames.from_numbers(array)
        found = locate(array, stream, self._place.device)
        layout = self._frames.fit(found.layout, is_raw(array))
        if found.place.kind == HOST and self._place.kind != CUDA:
            np.copyto(self._as(layout)._on_host(), found.on_host(), casting="equiv")
            return layout.extent
        if layout.packed:
            found = locate_packed(array, stream, self._place.device)
        elif found.place.kind == HOST:
            spaced = np.zeros(layout.extent, np.uint8)
            np.copyto(self._as(layout)._shaped(spaced), found.on_host(), casting="equiv")
            found = locate(spaced)
        elif found.layout.strides != layout.strides:
            raise InvalidArgument(f"this GPU array must have the stream's strides, {layout.strides}")
        self._held().write(found.address, layout.extent, found.place, found.stream)
        return layout.extent

    def _for_publishing(self, stream: Stream) -> _core.Loan:
        loan = self._held()
        if stream is not None or self._stream is None:
            note_streams(loan, self._place, stream)
        return loan

    def _fields(self, options: FrameOptions) -> dict[str, Any]:
        fields: dict[str, Any] = dict(options)
        if not fields.keys() <= FrameOptions.__optional_keys__:
            raise TypeError(f"a frame has no option {min(fields.keys() - FrameOptions.__optional_keys__)!r}")
        if fields.get("nbytes") is None:
            fields["nbytes"] = self._written
        if fields.get("control") is not None:
            fields["control"] = memoryview(fields["control"]).tobytes()
        return fields

    def __repr__(self) -> str:
        return f"<Slot {self.index}: {self._summary()}>"
