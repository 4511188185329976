"""Reliable messages between two named ends."""

import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Any

from . import _core
from ._arrays import locate_packed
from ._cuda import CUDA, Place, Stream, note_streams
from ._handle import GRACE, Handle
from ._layout import Layout
from ._waits import Attempt, wait, wait_async
from .errors import Ended, InvalidArgument
from .payload import Payload
from .values import Path

_LAST_WAIT = 10.0


class Message(Payload):
    """One message's bytes, which are read-only. `bytes(message)` copies them, if they are in host memory."""

    __slots__ = ()


class Channel(Handle):
    """One end of a reliable, ordered, two-way exchange, for commands and tables. Threads may share it.

    `Client.channel` makes it. `for` and `async for` give its messages until the peer finishes. It closes when
    its `with` block ends, when it is dropped, or at exit.

    Attributes:
        memory: Where received messages lie.
    """

    _turn = 1

    def __init__(self, core: _core.Channel, place: Place) -> None:
        self._core = core
        self._place = place
        self.memory = str(place)
        super().__init__()

    def _sending(self, data: Any, stream: Stream) -> Attempt[None]:
        if isinstance(data, str):
            raise InvalidArgument("a channel carries bytes; encode the string")
        found = locate_packed(data, stream, self._place.device)
        if found.place.kind == CUDA and self._place.kind != CUDA:
            raise InvalidArgument(f"to send a GPU array, open the channel with memory='{found.place}'")
        return lambda seconds: self._core.send(found.address, found.layout.extent, found.stream, seconds)

    def send(self, data: Any, timeout: float | None = None, *, stream: Stream = None) -> None:
        """Waits until the peer is there and has room. Then copies bytes, or an array's, and returns."""
        wait(self._sending(data, stream), timeout)

    async def send_async(self, data: Any, timeout: float | None = None, *, stream: Stream = None) -> None:
        """`send`, for asyncio."""
        await wait_async(self._sending(data, stream), timeout)

    def _message(self, got: tuple[_core.Loan, int], stream: Stream) -> Message:
        loan, nbytes = got
        note_streams(loan, self._place, stream)
        return Message(loan, self._place, nbytes, Layout.of_bytes(nbytes))

    def receive(self, timeout: float | None = None, *, stream: Stream = None) -> Message:
        """Waits for a message.

        After the last, raises `Ended` if the peer has finished, or `Failed` if it has gone.
        """
        return self._message(wait(self._core.receive, timeout), stream)

    async def receive_async(self, timeout: float | None = None, *, stream: Stream = None) -> Message:
        """`receive`, for asyncio. Cancelling it loses no message."""
        return self._message(await wait_async(self._core.receive, timeout), stream)

    def __iter__(self) -> Iterator[Message]:
        with contextlib.suppress(Ended):
            while True:
                yield self.receive()

    async def __aiter__(self) -> AsyncIterator[Message]:
        with contextlib.suppress(Ended):
            while True:
                yield await self.receive_async()

    def path(self, timeout: float | None = None) -> Path:
        """Waits until the two ends have met."""
        return Path(**wait(self._core.path, timeout))

    def finish(self, timeout: float | None = None) -> None:
        """Waits until the peer has every message, and then ends the channel in both directions."""
        wait(self._core.finish, timeout)

    async def finish_async(self, timeout: float | None = None) -> None:
        """`finish`, for asyncio."""
        await wait_async(self._core.finish, timeout)

    def close(self) -> None:
        """Finishes, for up to 10 s, and hangs up."""
        self._close(None)

    def abort(self) -> None:
        """Hangs up now, and ends other threads' waits."""
        self._claim()
        self._leave()

    def _ending(self, cause: BaseException | None) -> tuple[Attempt[None], float | None]:
        return self._core.finish, _LAST_WAIT if cause is None else GRACE

    def _leave(self) -> None:
        self._core.close()
