"""Frames that are made of named arrays."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from . import _core, _dtypes
from ._layout import Frames, Layout
from .errors import InvalidArgument
from .values import Description


@dataclass(frozen=True)
class Part:
    """One of the arrays that make a frame, for the `parts` of `Client.publisher`.

    Attributes:
        shape: An empty one is a scalar.
        dtype: As for a publisher, and so perhaps a structured type.
        varies: Its first axis may be shorter in each frame. Only one part can vary.
    """

    shape: int | Sequence[int]
    dtype: Any = "uint8"
    varies: bool = False


def declare(parts: object, attributes: dict[str, str]) -> list[dict[str, Any]]:
    """As the SDK takes them. Structured types go in the attributes."""
    if not isinstance(parts, Mapping) or not all(isinstance(part, Part) for part in parts.values()):
        raise InvalidArgument("parts must be a dict of names to framecast.Part")
    declared = []
    for name, part in parts.items():
        dtype = _dtypes.parse(part.dtype)
        shape = list(part.shape) if isinstance(part.shape, Sequence) else [part.shape]
        if dtype.numpy.names:
            if part.varies and not shape:
                raise InvalidArgument(f"the part {name} is a scalar, so it has no length to vary")
            shape.append(dtype.numpy.itemsize)
            attributes[f"{_dtypes.DESCR}.{name}"] = _dtypes.descr_of(dtype)
        declared.append({"name": name, "shape": shape, "dtype": dtype.wire, "varies": part.varies})
    return declared


class PartLayouts:
    """Where each part of one stream's frames lies."""

    def __init__(self, attributes: dict[str, str]) -> None:
        self.core = _core.NamedParts("parts", attributes)
        self.frames: dict[str, Frames] = {}
        """Each part, as if it were a stream's frame."""
        self.varying: str | None = None
        for name, shape, wire, varies in self.core.all():
            dtype = _dtypes.BY_WIRE[wire]
            descr = attributes.get(f"{_dtypes.DESCR}.{name}")
            nbytes = math.prod(shape) * dtype.numpy.itemsize
            own = {} if descr is None else {_dtypes.DESCR: descr}
            self.frames[name] = Frames(Description(tuple(shape), dtype.name, (), "", nbytes, 0, own))
            self.varying = name if varies else self.varying

    def find(self, name: str, nbytes: int) -> tuple[int, Layout]:
        """Its offset and its layout, in a frame of this size."""
        if name not in self.frames:
            raise KeyError(f"there is no part {name!r}; there are {', '.join(self.frames)}")
        shape = self.core.shape(name, nbytes)
        largest = self.frames[name].largest
        return self.core.offset(name), largest.first_rows(shape[0]) if name == self.varying else largest


@functools.lru_cache(maxsize=64)
def _layouts(attributes: tuple[tuple[str, str], ...]) -> PartLayouts:
    return PartLayouts(dict(attributes))


def layouts_of(description: Description) -> PartLayouts | None:
    """None unless its frames have named parts."""
    return _layouts(tuple(description.attributes.items())) if description.format == "parts" else None
