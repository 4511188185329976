"""How a frame's bytes are seen as an array, and which arrays fit a stream."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import _core, _dtypes
from ._dtypes import DType
from .errors import InvalidArgument
from .values import Description


def packed_strides(shape: tuple[int, ...], dtype: DType) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) * dtype.numpy.itemsize for axis in range(len(shape)))


@dataclass(frozen=True)
class Layout:
    shape: tuple[int, ...]
    dtype: DType
    strides: tuple[int, ...]  # In bytes.

    @staticmethod
    def of(shape: tuple[int, ...], dtype: DType, strides: tuple[int, ...] = ()) -> "Layout":
        strides = strides or packed_strides(shape, dtype)
        if dtype.part is None:
            return Layout(shape, dtype, strides)
        part = _dtypes.BY_NAME[dtype.part]
        return Layout((*shape, 2), part, (*strides, part.numpy.itemsize))

    @staticmethod
    def of_bytes(nbytes: int) -> "Layout":
        return Layout((nbytes,), _dtypes.BYTE, (1,))

    @cached_property
    def extent(self) -> int:
        """From its first byte to past its last, if no stride is negative."""
        steps = sum((length - 1) * stride for length, stride in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else steps + self.dtype.numpy.itemsize

    @cached_property
    def packed(self) -> bool:
        axes = zip(self.shape, self.strides, packed_strides(self.shape, self.dtype), strict=True)
        return 0 in self.shape or all(length == 1 or stride == tight for length, stride, tight in axes)

    @cached_property
    def form(self) -> _core.ArrayForm:
        item = self.dtype.numpy.itemsize
        if self.dtype.code is None or any(stride % item for stride in self.strides):
            raise BufferError(f"DLPack cannot describe {self}; use numpy.asarray, or its raw bytes")
        plain = self.packed and self.extent > 0 and self.dtype.numpy.kind != "V"
        return _core.ArrayForm(
            self.shape,
            tuple(stride // item for stride in self.strides),
            (self.dtype.code, 8 * item),
            np.empty(0, self.dtype.numpy).data.format if plain else "",
        )

    def field(self, name: str) -> "tuple[int, Layout]":
        """Of structured elements: its offset, and its layout."""
        fields = self.dtype.numpy.fields
        if fields is None or name not in fields:
            raise KeyError(f"{self} has no part or field {name!r}")
        held, offset = fields[name][:2]
        dtype = _dtypes.of_field(held.base)
        return offset, Layout(
            self.shape + held.shape, dtype, self.strides + packed_strides(held.shape, dtype)
        )

    def first_rows(self, rows: int) -> "Layout":
        return Layout((rows, *self.shape[1:]), self.dtype, self.strides)

    def __str__(self) -> str:
        return f"{self.dtype.name}{list(self.shape)}"


class Frames:
    """The layouts of one stream's frames."""

    def __init__(self, description: Description, stream_name: str = "") -> None:
        self.description = description
        self.stream_name = stream_name
        self.most_bytes = description.frame_bytes
        descr = None if description.strides else description.attributes.get(_dtypes.DESCR)
        shape, self._dtype = _dtypes.records_in(description.shape, _dtypes.BY_NAME[description.dtype], descr)
        self._encoded = bool(description.format)
        self._full = Layout.of(shape, self._dtype, description.strides)
        self._shaped = bool(description.shape) or self._full.extent == self.most_bytes
        self._has_rows = bool(shape) and self._full.packed and self._full.extent > 0 and not self._encoded
        self.largest = self.layout(self.most_bytes)
        self.plain_copy: tuple[object, object, int] = (None, None, 0)
        """The type, shape and size of the last array that took a plain copy of its bytes."""

    def layout(self, nbytes: int) -> Layout:
        """The stream's shape, or as many of its rows as there are, or a run of elements, or else bytes."""
        full = self._full
        if self._shaped and (nbytes == full.extent or (nbytes > full.extent and not self._encoded)):
            return full
        if self._has_rows and nbytes % (row := full.extent // full.shape[0]) == 0:
            return full.first_rows(nbytes // row)
        item = self._dtype.numpy.itemsize
        if not self._shaped and not self._encoded and nbytes % item == 0:
            return Layout.of((nbytes // item,), self._dtype)
        return Layout.of_bytes(nbytes)

    def from_numbers(self, numbers: Any) -> NDArray[Any]:
        """Python's numbers have no width, so they take the stream's type if it can hold them."""
        given = np.asarray(numbers)
        wanted = self._full.dtype.numpy
        if given.dtype.kind not in "biufc" or wanted.kind == "V":
            return given
        if wanted.kind in "fc" and np.can_cast(given.dtype, wanted, "same_kind"):
            return given.astype(wanted)
        exact = given.dtype.kind in "biu" and np.array_equal(given, given.astype(wanted))
        return given.astype(wanted) if exact else given

    def fit(self, given: Layout, raw: bool) -> Layout:
        """Where in a slot such an array goes. It is never converted, broadcast or reshaped."""
        full = self._full
        same_type = given.dtype is full.dtype
        rows = same_type and self._has_rows and given.shape and given.shape[1:] == full.shape[1:]
        if same_type and self._shaped and given.shape == full.shape:
            fitted = full
        elif raw or self._encoded or rows or (not self._shaped and (same_type or full.dtype is _dtypes.BYTE)):
            fitted = Layout.of(given.shape, given.dtype)
        else:
            wanted = full if self._shaped else full.dtype.name
            raise InvalidArgument(f"the stream's frames are {wanted}, and this is {given}; convert it first")
        if fitted.extent > self.most_bytes:
            raise InvalidArgument(
                f"{given} is {fitted.extent} B, and the stream's frame_bytes is {self.most_bytes}"
            )
        return fitted
