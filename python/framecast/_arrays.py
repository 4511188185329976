"""Finds the memory of other libraries' arrays."""

import sys
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from numpy.ma import MaskedArray  # Not on first use, when a fork could catch a thread importing it.
from numpy.typing import NDArray

from . import _core, _dtypes
from ._cuda import CUDA, HOST, Place, Stream, capsule_of, handle_of
from ._layout import Layout
from .errors import InvalidArgument

_DLPACK_KINDS = {1: HOST, 2: CUDA, 3: HOST, 13: CUDA}  # The last two are pinned and managed memory.


@dataclass
class Located:
    """An array's memory, which stays while this does."""

    address: int
    layout: Layout
    place: Place
    owner: Any
    stream: int = 0  # On a GPU, it is ready after the work on this.

    @property
    def __array_interface__(self) -> dict[str, Any]:
        layout = self.layout
        return {
            "version": 3,
            "data": (self.address, True),
            "shape": layout.shape,
            "strides": layout.strides,
            "typestr": layout.dtype.numpy.str,
        }

    def on_host(self) -> NDArray[Any]:
        """In the byte order that it has."""
        owner = self.owner
        if isinstance(owner, np.ndarray) and (
            owner.size == 0 or owner.dtype.names or not owner.dtype.isnative
        ):
            return owner
        return (
            np.asarray(self) if self.layout.extent else np.empty(self.layout.shape, self.layout.dtype.numpy)
        )


def is_raw(data: object) -> bool:
    """Whether it is plain bytes, which fit a frame of any type."""
    return isinstance(data, bytes | bytearray) or (
        isinstance(data, memoryview) and data.format == "B" and data.ndim == 1
    )


def gpu_library(array: object) -> ModuleType | None:
    """PyTorch or CuPy, if it is theirs and on a GPU. They have a current stream, and can copy any layout."""
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return torch if array.is_cuda else None
    cupy = sys.modules.get("cupy")
    return cupy if cupy and isinstance(array, cupy.ndarray) else None


def locate(array: Any, stream: Stream = None, gpu: int = 0) -> Located:
    """Copies nothing, unless it is a list or the like. `gpu` is for an array that does not name its own."""
    if isinstance(array, np.ndarray | np.generic) or not hasattr(array, "__dlpack__"):
        if interface := getattr(array, "__cuda_array_interface__", None):
            return _by_cuda_interface(array, interface, stream, gpu)
        if isinstance(array, MaskedArray):
            raise InvalidArgument("a masked array's mask would be lost; give its filled()")
        host = np.asarray(memoryview(array) if isinstance(array, bytes) else array)
        layout = Layout(host.shape, _dtypes.parse(host.dtype), host.strides)
        return Located(host.__array_interface__["data"][0], layout, Place(HOST), host)
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        array = array.detach().resolve_conj().resolve_neg()
    return _by_dlpack(array, stream)


def _by_cuda_interface(array: object, interface: dict[str, Any], stream: Stream, gpu: int) -> Located:
    layout = Layout.of(
        tuple(interface["shape"]), _dtypes.parse(interface["typestr"]), tuple(interface.get("strides") or ())
    )
    ready = handle_of(interface.get("stream") or (0 if stream is None else stream))
    return Located(interface["data"][0], layout, Place(CUDA, gpu), array, ready)


def _by_dlpack(array: Any, stream: Stream) -> Located:
    kind, device = array.__dlpack_device__()
    if kind not in _DLPACK_KINDS:
        raise InvalidArgument(
            f"an array on DLPack's device {int(kind)} is neither in host memory nor on a CUDA GPU"
        )
    on_gpu = _DLPACK_KINDS[kind] == CUDA
    ready = handle_of(stream) if on_gpu and stream is not None else 0
    options = {"stream": ready or 1} if on_gpu else {}
    borrowed = _core.Borrowed(capsule_of(array, (1, 0), **options))
    address, shape, strides, element = borrowed.describe()
    dtype = _dtypes.from_dlpack(*element)
    layout = Layout(tuple(shape), dtype, tuple(stride * dtype.numpy.itemsize for stride in strides))
    return Located(address, layout, Place(CUDA, device) if on_gpu else Place(HOST), borrowed, ready)


def locate_packed(array: Any, stream: Stream, gpu: int) -> Located:
    """Like `locate`, but of a contiguous, little-endian copy where the array is not that."""
    found = locate(array, stream, gpu)
    if found.place.kind == HOST:
        return locate(np.asarray(found.on_host(), found.layout.dtype.numpy, order="C"))
    if found.layout.packed:
        return found
    library = gpu_library(array)
    if library is None or stream is not None:
        raise InvalidArgument("this GPU array is not contiguous; give a contiguous copy of it")
    return locate(array.contiguous() if library.__name__ == "torch" else library.ascontiguousarray(array))
