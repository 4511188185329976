"""plots.py FOLDER: draws the folder's figures.json there, a plot for each section that has a curve."""

import json
import sys
from pathlib import Path
from typing import Any

import matplotlib as mpl
from lab import DEFAULTS, Figures
from matplotlib.figure import Figure
from sections import MIX

mpl.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "framecast"})
LABELS = {
    "bytes": "Frame (B)",
    "subscribers": "Subscribers",
    "p50_us": "Median (µs)",
    "gigabits_per_second": "Gb/s",
}
GPU = {"memory": "cuda", "work": "launch"}
Panel = tuple[str, str, str, dict[str, Any]]
PANELS: dict[str, list[Panel]] = {
    "host": [
        ("local, host memory: latency", "bytes", "p50_us", {"test": "latency"}),
        ("8 B, until the last subscriber has it", "subscribers", "p50_us", {"test": "latency", "bytes": 8}),
    ],
    "gpu": [
        ("local, GPU memory: launch to other process", "bytes", "p50_us", {"test": "latency", **GPU}),
        ("1,000 frames back to back", "bytes", "p50_us", {"test": "streaming", **GPU}),
    ],
    "udp": [
        ("udp on loopback, 1 MiB frames: the slowest subscriber", "subscribers", "gigabits_per_second", {})
    ],
}


def draw_panel(axes: Any, figures: Figures, section: str, panel: Panel) -> None:
    title, across, figure, given = panel
    match = {name: value for name, value in (DEFAULTS | given).items() if name != across}
    rows = [row for row in figures.select(section, **match) if row["sizes"] != MIX]
    for way in dict.fromkeys(row["way"] for row in rows):
        places = sorted({row[across] for row in rows if row["way"] == way})
        values = [figures.median(section, figure, **match | {"way": way, across: place}) for place in places]
        style = {"color": "black", "linewidth": 2.5, "zorder": 3} if way == "framecast" else {}
        axes.plot(places, values, "o-", label=way, markersize=4, **style)
    axes.set(title=title, xlabel=LABELS[across], ylabel=LABELS[figure])
    if across == "bytes":
        axes.set_xscale("log")
    if figure == "p50_us":
        axes.set_yscale("log")
    else:
        axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)
    axes.legend(fontsize="small")


def draw(figures: Figures, folder: Path) -> None:
    for section, panels in PANELS.items():
        if not figures.select(section):
            continue
        page = Figure(figsize=(5.5 * len(panels), 4), layout="constrained")
        for axes, panel in zip(page.subplots(1, len(panels), squeeze=False)[0], panels, strict=True):
            draw_panel(axes, figures, section, panel)
        page.savefig(folder / f"{section}.svg", metadata={"Date": None, "Creator": None})


if __name__ == "__main__":
    out = Path(sys.argv[1])
    draw(Figures(json.loads((out / "figures.json").read_text())), out)
