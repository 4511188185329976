"""Runs Framecast, the floors and the peers in turn on the same work, in private networks. It needs root.

It prints a table and the targets for each section, and writes figures.json, which plots.py draws.
"""

import argparse
import json
import tempfile
from contextlib import closing
from importlib.util import find_spec
from pathlib import Path

import report
from lab import Figures, Lab
from sections import NEED_A_GPU, NEED_PACKAGES, SECTIONS


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/compare", description=__doc__)
    parser.add_argument(
        "sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)} (default: all)"
    )
    parser.add_argument("--out", type=Path, default=Path("build/bench"), help="the folder to write to")
    parser.add_argument("--rounds", type=int, default=3, choices=range(1, 100), metavar="N")
    parser.add_argument(
        "--quick", action="store_true", help="only show that all runs; its figures mean nothing"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(SECTIONS):
        parser.error(f"there is no section {min(unknown)!r}")
    arguments.out.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory() as scratch,
        closing(Lab(Path(scratch), arguments.quick, arguments.rounds)) as lab,
    ):
        figures = Figures(lab.rows)
        for lab.section in arguments.sections or SECTIONS:
            print(f"\n== {lab.section}", flush=True)
            if lab.section in NEED_A_GPU and not lab.has_gpu:
                print("SKIPPED: there is no GPU")
                continue
            if not all(map(find_spec, packages := NEED_PACKAGES.get(lab.section, []))):
                print(f"SKIPPED: it needs the Python packages {' and '.join(packages)}")
                continue
            SECTIONS[lab.section](lab)
            (arguments.out / "figures.json").write_text(json.dumps(lab.rows))
            print(report.table(figures.select(lab.section)))
            print(report.verdicts(figures, lab.section), flush=True)


main()
