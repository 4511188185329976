"""Waits in short slices, between which Python sees signals and asyncio runs its other tasks."""

import asyncio
import math
import operator
import os
import queue
import threading
import time
import warnings
from collections.abc import Callable
from typing import TypeVar

from ._core import Miss
from .errors import Ended, Error, Failed, FramesLost, InvalidArgument, TimedOut

T = TypeVar("T")
Attempt = Callable[[float], T | Miss]

SLICE = 0.05
_TIMED_OUT, _ENDED = 1, 2
_HOARDING_PATIENCE = 3.0
_FIRST_NAP, _LONGEST_NAP = 0.0001, 0.005


class _Deadline:
    def __init__(self, timeout: float | None, spent: float = 0) -> None:
        self._timeout = math.inf if timeout is None else timeout
        self._start = time.monotonic() - spent
        self._warned = False

    def left_after(self, miss: Miss) -> float:
        """Raises if the wait is over."""
        if miss.outcome != _TIMED_OUT:
            raise _error_of(miss)
        waited = time.monotonic() - self._start
        if waited >= self._timeout:
            raise TimedOut(f"timed out after {self._timeout:g} s{': ' if miss.message else ''}{miss.message}")
        if waited > _HOARDING_PATIENCE and not self._warned and miss.holds_all_frames:
            self._warned = True
            warnings.warn(
                f"{miss.message}, and the tensors that view it, or give both ends more slots",
                RuntimeWarning,
                stacklevel=4,
            )
        return self._timeout - waited


def _error_of(miss: Miss) -> Error:
    if miss.outcome == _ENDED:
        return Ended("it has ended, or was closed")
    return FramesLost(miss.message) if miss.frames_lost else Failed(miss.message)


def _checked(timeout: float) -> float:
    if math.isnan(timeout):
        raise InvalidArgument("timeout must be a number of seconds, or None")
    return max(timeout, 0)


def at_least(least: int, name: str, number: int) -> int:
    if not least <= operator.index(number) < 2**63:
        raise InvalidArgument(f"{name} must be a whole number, from {least}")
    return operator.index(number)


def first_slice(timeout: float | None) -> float:
    return SLICE if timeout is None or timeout > SLICE else _checked(timeout)


def wait(attempt: Attempt[T], timeout: float | None) -> T:
    got = attempt(first_slice(timeout))
    return wait_on(got, attempt, timeout) if isinstance(got, Miss) else got


def wait_on(miss: Miss, attempt: Attempt[T], timeout: float | None) -> T:
    """The rest of a wait whose first slice has missed."""
    deadline = _Deadline(timeout, first_slice(timeout))
    got: T | Miss = miss
    while isinstance(got, Miss):
        got = attempt(min(deadline.left_after(got), SLICE))
    return got


async def _until_readable(fd: int, timeout: float) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    own = os.dup(fd)  # A loop takes one reader for a descriptor.
    loop.add_reader(own, ready.set)
    timer = loop.call_later(timeout, ready.set)
    try:
        await ready.wait()
    finally:
        timer.cancel()
        loop.remove_reader(own)
        os.close(own)


async def wait_async(attempt: Attempt[T], timeout: float | None, fd: int | None = None) -> T:
    """With no descriptor to watch, it polls.

    It takes nothing while it is suspended, so cancelling loses nothing.
    """
    deadline = _Deadline(None if timeout is None else _checked(timeout))
    nap = _FIRST_NAP
    await asyncio.sleep(0)  # A stream that is always ready must not starve the loop.
    while isinstance(got := attempt(0), Miss):
        left = deadline.left_after(got)
        if fd is None:
            await asyncio.sleep(min(left, nap))
            nap = min(2 * nap, _LONGEST_NAP)
        else:
            await _until_readable(fd, min(left, 1))
    return got


def interruptibly(call: Callable[[], T]) -> T:
    """For set-up, which cannot be sliced. After Ctrl-C it runs on alone, and its result is dropped."""
    if threading.current_thread() is not threading.main_thread():
        return call()
    results: list[T] = []
    outcome: queue.SimpleQueue[BaseException | None] = queue.SimpleQueue()

    def run() -> None:
        try:
            results.append(call())
            outcome.put(None)
        except BaseException as error:
            outcome.put(error)

    thread = threading.Thread(target=run, name="framecast set-up", daemon=True)
    thread.start()
    if error := outcome.get():
        raise error
    thread.join()
    return results.pop()
