"""Turns the user's arrays into a publisher's window."""

from typing import Any

import numpy as np

from ._arrays import Located, locate
from ._cuda import CUDA, Place
from ._layout import Layout
from .errors import InvalidArgument


def _check(found: Located, frame: Layout) -> None:
    owner = found.owner
    if isinstance(owner, np.ndarray) and not (owner.flags.writeable and owner.dtype.isnative):
        raise InvalidArgument("a window must be a writable, little-endian array")
    if any(stride < 0 for stride in found.layout.strides):
        raise InvalidArgument("a window cannot have negative strides")
    if frame.dtype.numpy.names:
        raise InvalidArgument("a window cannot be a structured array; give a view of its bytes")
    if frame.extent == 0:
        raise InvalidArgument("a window's frames cannot be empty")


def _keep_padding(frame: Layout, options: dict[str, Any]) -> None:
    """For a window whose shape or type the user has named."""
    if frame.packed or options["strides"] is not None:
        return
    shape = frame.shape if options["shape"] is None else tuple(options["shape"])
    if shape != frame.shape or options["dtype"] != frame.dtype.wire:
        raise InvalidArgument(
            f"the window's frames are {frame} and not packed, so another shape or type needs its strides"
        )
    options.update(shape=shape, strides=frame.strides)


def adopt(window: Any, options: dict[str, Any]) -> list[Located]:
    """Fills in the options that the window implies. Returns what must outlive the publisher."""
    gpu = options["memory"].device if options["memory"] else 0
    if isinstance(window, list | tuple):
        arrays = [locate(array, gpu=gpu) for array in window]
        if len({(found.layout, found.place) for found in arrays}) != 1:
            raise InvalidArgument(
                "a window needs at least one array, and all alike in type, shape and memory"
            )
        frame = arrays[0].layout
        options["window_buffers"] = [found.address for found in arrays]
    else:
        arrays = [locate(window, gpu=gpu)]
        whole = arrays[0].layout
        if not whole.shape or whole.shape[0] == 0:
            raise InvalidArgument("a window needs a first axis, with one frame for each slot")
        frame = Layout(whole.shape[1:], whole.dtype, whole.strides[1:])
        stride = whole.strides[0] if whole.shape[0] > 1 else frame.extent
        if 0 <= stride < frame.extent:
            raise InvalidArgument("a window's frames must lie one after another; give a contiguous array")
        options.update(
            window_address=arrays[0].address, window_stride=stride, window_bytes=stride * whole.shape[0]
        )
    for found in arrays:
        _check(found, frame)

    if options["shape"] is None and options["dtype"] is None:
        options.update(
            shape=frame.shape, dtype=frame.dtype.wire, strides=None if frame.packed else frame.strides
        )
    else:
        options["dtype"] = options["dtype"] or frame.dtype.wire
        _keep_padding(frame, options)
    options["frame_bytes"] = options["frame_bytes"] or frame.extent
    if options["frame_bytes"] > frame.extent:
        raise InvalidArgument(f"the window's frames are {frame.extent} B, less than frame_bytes")

    place: Place = arrays[0].place
    given: Place = options["memory"] or place
    if (given.kind == CUDA) != (place.kind == CUDA):
        raise InvalidArgument(f"the window is in {place} memory, not {given}")
    options["memory"] = given
    return arrays
