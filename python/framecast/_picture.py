"""A frame as a PNG picture, for notebooks."""

import dataclasses
import json
import struct
import zlib

import numpy as np
from numpy.typing import NDArray

from . import _dtypes
from .values import Description

_SIDE = 640
_CURVES = [(31, 119, 180), (255, 127, 14), (44, 160, 44), (214, 39, 40)]


def _shares(levels: NDArray[np.float32], trim: float) -> NDArray[np.float32]:
    """From 0 to 1, over their range less so many percent at each end."""
    finite = levels[np.isfinite(levels)].astype(np.float64)
    low, high = np.percentile(finite, [trim, 100 - trim]) if finite.size else (0, 1)
    shares: NDArray[np.float32] = np.nan_to_num((levels - low) / ((high - low) or 1)).clip(0, 1)
    return shares


def _plot(envelopes: NDArray[np.float32]) -> NDArray[np.uint8]:
    height = _SIDE // 3
    spans = np.repeat((1 - _shares(envelopes, 0)) * (height - 1), _SIDE // envelopes.shape[1], axis=1).round()
    rows = np.arange(height)[:, None]
    pixels = np.full((height, spans.shape[1], 3), 255, np.uint8)
    for number, (bottom, top) in enumerate(spans.transpose(0, 2, 1)):
        # Each column reaches to its neighbour, so that the curve has no gap.
        reach_top, reach_bottom = np.append(bottom[1:], bottom[-1]), np.append(top[1:], top[-1])
        drawn = (rows >= np.minimum(top, reach_top)) & (rows <= np.maximum(bottom, reach_bottom))
        pixels[drawn] = _CURVES[number % len(_CURVES)]
    return pixels


def _encode(pixels: NDArray[np.uint8]) -> bytes:
    height, width, channels = pixels.shape
    unfiltered = np.pad(pixels.reshape(height, -1), ((0, 0), (1, 0)))
    chunks = [
        b"IHDR" + struct.pack(">IIBB3x", width, height, 8, 2 if channels == 3 else 0),
        b"IDAT" + zlib.compress(unfiltered.tobytes()),
        b"IEND",
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks
    )


def png_of(description: Description, frame: NDArray[np.uint8]) -> bytes:
    from . import _files

    if description.format == "png":
        return frame.tobytes()
    fields = dataclasses.asdict(description) | {"dtype": _dtypes.BY_NAME[description.dtype].wire}
    data, shape = _files.shrunk(json.dumps(fields), frame, _SIDE)
    levels = np.frombuffer(data, np.float32).reshape(shape)
    if shape[2] == 2:
        return _encode(_plot(levels))
    if shape[2] == 3 and description.dtype == "uint8":
        return _encode(levels.astype(np.uint8))
    if description.dtype in ("uint16", "uint32"):  # A detector's masked pixels must not set the scale.
        levels = np.where(levels == np.float32(np.iinfo(description.dtype).max), np.float32("inf"), levels)
    return _encode((255 * _shares(levels, 0.1)).round().astype(np.uint8))
