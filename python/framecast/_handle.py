"""How an end closes: with its block, its last reference, or the interpreter."""

import asyncio
import atexit
import contextlib
import os
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from types import TracebackType
from typing import ClassVar, Self

from ._waits import Attempt, wait, wait_async
from .errors import Ended, Error

GRACE = 1.0
"""How long peers get to fetch what is left when the program has been told to stop."""


def is_stop(cause: BaseException | None) -> bool:
    """Whether the exception is a request to stop, and no fault."""
    return isinstance(cause, KeyboardInterrupt | asyncio.CancelledError)


class Handle:
    """One end of a stream or a channel."""

    _turn: ClassVar[int]  # Of several, the lowest ends first.
    _left_open = False  # The program has dropped it, or exits.

    def __init__(self) -> None:
        self._open_in = os.getpid()
        _open.add(self)

    def _ending(self, cause: BaseException | None) -> tuple[Attempt[None], float | None]:
        """The wait that ends it in good order, as far as `cause` allows, and its timeout."""
        return lambda _: None, None

    def _leave(self) -> None:
        """Leaves the network at once."""
        raise NotImplementedError

    def _claim(self) -> bool:
        """True for the first caller alone, and never in a forked child."""
        return bool(vars(self).pop("_open_in", None) == os.getpid())

    @contextlib.contextmanager
    def _leaving(self, cause: BaseException | None) -> Iterator[None]:
        try:
            with contextlib.suppress(Ended if cause is None else Error):
                yield
        finally:
            self._leave()

    def _close(self, cause: BaseException | None) -> None:
        if self._claim():
            with self._leaving(cause):
                wait(*self._ending(cause))

    async def _close_async(self, cause: BaseException | None) -> None:
        if self._claim():
            with self._leaving(cause):
                await wait_async(*self._ending(cause))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, cause: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._close(cause)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, cause: BaseException | None, trace: TracebackType | None
    ) -> None:
        await self._close_async(cause)

    def __del__(self) -> None:
        if "_open_in" in vars(self):
            self._left_open = True
            with contextlib.suppress(Error):
                self._close(None)


def close_all(handles: Iterable[Handle], cause: BaseException | None) -> None:
    """Subscribers go first, so that no publisher waits for one that will not be read."""
    with contextlib.ExitStack() as stack:
        for handle in sorted(handles, key=lambda handle: -handle._turn):
            stack.push(lambda _, later, __, handle=handle: handle._close(later if is_stop(later) else cause))


async def close_all_async(handles: Iterable[Handle], cause: BaseException | None) -> None:
    async with contextlib.AsyncExitStack() as stack:
        for handle in sorted(handles, key=lambda handle: -handle._turn):
            stack.push_async_callback(handle._close_async, cause)


_open: weakref.WeakSet[Handle] = weakref.WeakSet()


@atexit.register
def _close_at_exit() -> None:
    report = threading.excepthook

    def report_others(raised: threading.ExceptHookArgs) -> None:
        if not isinstance(raised.exc_value, Error):
            report(raised)

    threading.excepthook = report_others  # Daemon threads are about to find their streams closed.
    interactive = hasattr(sys, "ps1")
    handles = list(_open)
    for handle in handles:
        handle._left_open = True
    with contextlib.suppress(Error, KeyboardInterrupt):
        close_all(handles, None if interactive else getattr(sys, "last_value", None))
