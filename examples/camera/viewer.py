"""Draws a stream's newest frame in the terminal, ten times a second. It never holds the publisher back."""

import argparse
import shutil
import sys
import time

import framecast
import numpy as np

SHADES = np.array(list(" .:-=+*#%@"))


def draw(image: np.ndarray) -> str:
    """Each letter is the brightest pixel of its cell, and twice as tall as it is wide."""
    columns, lines = shutil.get_terminal_size()
    step = max(-(-image.shape[1] // columns), -(-image.shape[0] // max(2 * (lines - 2), 1)))
    cells = np.maximum.reduceat(image, np.arange(0, image.shape[0], 2 * step), axis=0)
    cells = np.maximum.reduceat(cells, np.arange(0, image.shape[1], step), axis=1).astype(float)
    levels = (cells - cells.min()) / (np.ptp(cells) or 1) * (len(SHADES) - 1)
    return "\n".join("".join(line) for line in SHADES[levels.astype(int)])


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("stream", nargs="?", default="camera/edges")
clear = "\x1b[H\x1b[J" if sys.stdout.isatty() else ""

with framecast.connect().subscriber(parser.parse_args().stream, delivery="latest", name="viewer") as feed:
    for frame in feed:
        print(f"{clear}{draw(np.asarray(frame))}\nframe {frame.index}, {feed.stats().skipped} skipped")
        time.sleep(0.1)
