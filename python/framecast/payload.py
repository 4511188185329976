"""Framecast's memory, as an array for any library."""

import importlib
import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from . import _core
from ._cuda import CUDA, Place, Stream, copy_on_gpu, note_dlpack_stream, note_streams
from ._layout import Layout
from .errors import InvalidArgument
from .parts import PartLayouts

_DLPACK_CPU, _DLPACK_CUDA = 1, 2


class Payload(_core.Buffer):
    """The bytes of a frame, a slot or a message.

    The `from_dlpack` of PyTorch, CuPy and JAX, `numpy.asarray` and `memoryview` all view them with no copy.
    Such a view keeps the memory on loan, even after `release`. It goes back once the last one has gone, and
    after the GPU work on each stream on which a view was made. `cupy.asarray` and other users of
    `__cuda_array_interface__` keep it for as long as this object lives.
    """

    __slots__ = ("__weakref__", "_layout", "_lent", "_loan", "_nbytes", "_place")

    def __init__(self, loan: _core.Loan, place: Place, nbytes: int, layout: Layout) -> None:
        self._loan: _core.Loan | None = loan
        self._place = place
        self._nbytes = nbytes
        self._layout = layout

    def _held(self) -> _core.Loan:
        if self._loan is None:
            raise InvalidArgument(f"this {type(self).__name__.lower()} was already released or published")
        return self._loan

    def _as(self, layout: Layout) -> "Payload":
        return Payload(self._held(), self._place, self._nbytes, layout)

    def _parts(self) -> PartLayouts | None:
        return None

    def keys(self) -> list[str]:
        """The names of its parts, or of its elements' fields. Empty if it has neither."""
        parts = self._parts()
        return list(parts.frames if parts else self._layout.dtype.numpy.names or ())

    def __getitem__(self, name: str) -> "Payload":
        """A named part, or a field of structured elements, with no copy."""
        if not isinstance(name, str):
            raise TypeError("only a part's or a field's name is an index here; make an array of it first")
        parts = self._parts()
        offset, layout = parts.find(name, self._nbytes) if parts else self._layout.field(name)
        whole = self._as(Layout.of_bytes(self._nbytes))
        return Piece(
            self._held().part(offset), self._place, layout.extent, layout, lambda: whole.to_numpy()[offset:]
        )

    __iter__: Any = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The stream's or, of a shorter frame with no format, its whole rows.

        What has no shape is one run of elements or bytes.
        """
        return self._layout.shape

    @property
    def dtype(self) -> str:
        """Such as "uint16". A complex type that NumPy lacks is seen as its parts, along a last axis of 2."""
        return self._layout.dtype.name

    @property
    def nbytes(self) -> int:
        """Its size."""
        return self._nbytes

    @property
    def memory(self) -> str:
        """Where it lies: "host", "pinned:N" or "cuda:N"."""
        return str(self._place)

    @property
    def address(self) -> int:
        """For kernels of your own. Tell `record_stream` where they run."""
        return self._held().address

    @property
    def raw(self) -> "Payload":
        """The same memory, as one run of bytes."""
        return self._as(Layout.of_bytes(self._nbytes))

    def record_stream(self, stream: Stream) -> None:
        """Says that work on this CUDA stream uses it too, as when a tensor is passed from one to another.

        For an early frame or slot, call it before that work is queued.
        """
        note_streams(self._held(), self._place, stream)

    def release(self) -> None:
        """Ends this object's part in the loan, after the current streams of PyTorch and CuPy.

        Harmless if repeated.
        """
        loan, self._loan = self._loan, None
        if loan is not None:
            note_streams(loan, self._place)

    def to_torch(self) -> Any:
        """The view that `torch.from_dlpack` makes, in a fraction of the time."""
        torch = sys.modules.get("torch") or importlib.import_module("torch")
        loan = self._held()
        if self._place.kind == CUDA and not torch.cuda._initialized:
            torch.cuda.init()
        note_streams(loan, self._place)
        return torch.from_dlpack(_core.capsule_of(loan, self._layout.form))

    def to_numpy(self) -> NDArray[Any]:
        """A copy in host memory, which is yours. It blocks until that is made."""
        if self._place.kind != CUDA:
            return self._on_host().copy()
        return self._shaped(self._read())

    def _read(self) -> NDArray[np.uint8]:
        copy = np.empty(self._nbytes, np.uint8)
        self._held().read(copy.ctypes.data, copy.nbytes)
        return copy

    def _shaped(self, buffer: Any) -> NDArray[Any]:
        layout = self._layout
        return np.ndarray(layout.shape, layout.dtype.numpy, buffer, strides=layout.strides)

    def _on_host(self) -> NDArray[Any]:
        loan = self._held()
        if self._place.kind == CUDA:
            raise BufferError(f"it is in {self._place} memory; use DLPack, or to_numpy() for a copy")
        note_streams(loan, self._place)
        return self._shaped(_core.view_of(loan, _core.ArrayForm((self._nbytes,), (1,), (1, 8), "")))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.array(self._on_host(), dtype) if copy else np.asarray(self._on_host(), dtype)

    def _memoryview(self) -> memoryview:
        """For the cases of the buffer protocol that the binding leaves."""
        if self._layout.dtype.numpy.kind == "V":
            raise BufferError(f"the buffer protocol has no {self.dtype}; use DLPack, or its raw bytes")
        return self._on_host().data

    def __dlpack_device__(self) -> tuple[int, int]:
        return (_DLPACK_CUDA, self._place.device) if self._place.kind == CUDA else (_DLPACK_CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if dl_device is None and not copy:
            return self._dlpack_view(stream, max_version)
        here = self.__dlpack_device__()
        wanted = here if dl_device is None else (int(dl_device[0]), dl_device[1])
        if wanted not in (here, (_DLPACK_CPU, 0)):
            raise BufferError(f"it is in {self._place} memory, and can be copied only there or to the host")
        if wanted != here and copy is False:
            raise BufferError(f"it is in {self._place} memory, so the host can have only a copy")
        if wanted[0] == _DLPACK_CPU and (copy or wanted != here):
            view = _core.view_of_copy(self.raw.to_numpy(), self._layout.form)
            return _core.mark_copied(view.__dlpack__(max_version=max_version))
        if copy:
            return _core.mark_copied(copy_on_gpu(self, self._place, stream, max_version))
        return self._dlpack_view(stream, max_version)

    def _dlpack_view(self, stream: int | None, max_version: tuple[int, int] | None) -> object:
        loan = self._held()
        if self._place.kind == CUDA:
            note_dlpack_stream(loan, self._place, stream)
        else:
            note_streams(loan, self._place)
        return _core.view_of(loan, self._layout.form).__dlpack__(max_version=max_version)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self._place.kind != CUDA:
            raise AttributeError("it is not on a GPU")
        # Its consumer names no stream, and holds only this object.
        self._lent = self._held()
        note_streams(self._lent, self._place)
        layout = self._layout
        return {
            "version": 3,
            "data": (self._lent.address if layout.extent else 0, not self._lent.writable),
            "shape": layout.shape,
            "strides": None if layout.packed else layout.strides,
            "typestr": layout.dtype.numpy.str,
            "stream": None,
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, cause: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.release()

    def __reduce__(self) -> str:
        raise TypeError(
            "a loan cannot be pickled or copied; use to_numpy(), or subscribe in the other process"
        )

    def _summary(self) -> str:
        return f"{self._layout} in {self._place}{', released' if self._loan is None else ''}"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._summary()}>"


class Piece(Payload):
    """A part of another payload's memory, which it keeps on loan."""

    __slots__ = ("_fetch",)

    def __init__(
        self,
        loan: _core.Loan,
        place: Place,
        nbytes: int,
        layout: Layout,
        fetch: Callable[[], NDArray[np.uint8]],
    ) -> None:
        super().__init__(loan, place, nbytes, layout)
        self._fetch: Callable[[], NDArray[np.uint8]] | None = fetch

    def _as(self, layout: Layout) -> Payload:
        loan = self._held()
        assert self._fetch is not None
        return Piece(loan, self._place, self._nbytes, layout, self._fetch)

    def _read(self) -> NDArray[np.uint8]:
        self._held()
        assert self._fetch is not None
        return self._fetch()[: self._nbytes].copy()

    def release(self) -> None:
        """Ends this object's part in the loan, as for any payload."""
        super().release()
        self._fetch = None
