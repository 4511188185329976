"""Starts the programs that the package carries, which must stay beside its libraries."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _become(name: str) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    os.execv(Path(__file__).with_name("bin") / name, [name, *sys.argv[1:]])


def framecast() -> NoReturn:
    _become("framecast")


def framecastd() -> NoReturn:
    _become("framecastd")
