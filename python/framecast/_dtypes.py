"""Element types: their names in Python and in C++, and what NumPy and DLPack make of them."""

import ast
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np

from .errors import InvalidArgument

_INT, _UINT, _FLOAT, _BFLOAT, _COMPLEX, _BOOL = 0, 1, 2, 4, 5, 6  # DLPack's codes.


@dataclass(frozen=True)
class DType:
    name: str
    wire: str
    numpy: np.dtype[Any]
    code: int | None
    part: str | None = None  # For a complex type that arrays hold as pairs, along a last axis of 2.


def _like_numpy(name: str, wire: str, code: int | None) -> DType:
    return DType(name, wire, np.dtype(name), code)


_ALL = [
    *(_like_numpy(f"uint{bits}", f"u{bits}", _UINT) for bits in (8, 16, 32, 64)),
    *(_like_numpy(f"int{bits}", f"i{bits}", _INT) for bits in (8, 16, 32, 64)),
    *(_like_numpy(f"float{bits}", f"f{bits}", _FLOAT) for bits in (16, 32, 64)),
    *(_like_numpy(f"complex{2 * bits}", f"cf{bits}", _COMPLEX) for bits in (32, 64)),
    _like_numpy("bool", "bool", _BOOL),
    _like_numpy("float128", "f128", None),
    _like_numpy("complex256", "cf128", None),
    DType("bfloat16", "bf16", np.dtype("V2"), _BFLOAT),
    *(
        DType(f"complex_int{bits}", f"ci{bits}", np.dtype(f"V{bits // 4}"), None, f"int{bits}")
        for bits in (8, 16, 32)
    ),
    DType("complex_float16", "cf16", np.dtype("V4"), None, "float16"),
]
BY_NAME = {dtype.name: dtype for dtype in _ALL}
BY_WIRE = {dtype.wire: dtype for dtype in _ALL}
_BY_DLPACK = {(dtype.code, 8 * dtype.numpy.itemsize): dtype for dtype in _ALL}
_BY_NUMPY = {dtype.numpy: dtype for dtype in _ALL if dtype.part is None}
BYTE = BY_NAME["uint8"]
DESCR = "numpy.descr"
"""The attribute that lists a stream's fields. A named part's has a dot and its name after that."""


def _refusal(given: object) -> InvalidArgument:
    return InvalidArgument(f"frames cannot hold {given}; convert it to one of {', '.join(BY_NAME)}")


@functools.cache
def numpy_only(dtype: np.dtype[Any]) -> DType:
    """A structured type, or a field's that DLPack lacks. Streams carry it as its bytes, along a last axis."""
    return DType(str(dtype), "u8", dtype, None)


def descr_of(records: DType) -> str:
    """As a .npy header lists the fields."""
    try:
        return repr(records.numpy.descr)
    except ValueError:
        raise InvalidArgument(
            f"the fields of {records.name} overlap or are out of order; use repack_fields"
        ) from None


def records_in(shape: tuple[int, ...], dtype: DType, descr: str | None) -> tuple[tuple[int, ...], DType]:
    """The shape and type of the records that these bytes are, if `descr` fits them. A peer wrote it."""
    if descr is None or dtype is not BYTE:
        return shape, dtype
    try:
        records = np.lib.format.descr_to_dtype(ast.literal_eval(descr))
    except (ValueError, TypeError, SyntaxError, LookupError, RecursionError, MemoryError, OverflowError):
        return shape, dtype
    fits = records.names and not records.hasobject and shape[-1:] == (records.itemsize,) and records.itemsize
    return (shape[:-1], numpy_only(records)) if fits else (shape, dtype)


def of_field(dtype: np.dtype[Any]) -> DType:
    return _BY_NUMPY[dtype] if dtype.kind != "V" and dtype in _BY_NUMPY else numpy_only(dtype)


def parse(given: Any) -> DType:
    """From one of our names, a PyTorch type, or whatever NumPy takes for a type, in either byte order."""
    if not isinstance(given, np.dtype):
        if named := BY_NAME.get(str(given).removeprefix("torch.")):
            return named
        if given in ("u8", "i8", "f16"):
            raise InvalidArgument(
                f"{given!r} counts bits in C++ and bytes in NumPy; say {BY_WIRE[given].name!r} or "
                f"{np.dtype(given).name!r}"
            )
        try:
            given = np.dtype(given)
        except TypeError:
            raise _refusal(repr(given)) from None
    if given.names and not given.hasobject:
        return numpy_only(given)
    found = _BY_NUMPY.get(given) or BY_NAME.get(given.name)
    if found is None:
        raise _refusal("an object array" if given.hasobject else f"elements of type {given}")
    return found


def from_dlpack(code: int, bits: int) -> DType:
    if (code, bits) not in _BY_DLPACK:
        raise _refusal(f"DLPack's type {code} of {bits} bits")
    return _BY_DLPACK[code, bits]
