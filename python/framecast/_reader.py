"""What subscribers, gathers and synchronizers share."""

import contextlib
import threading
from collections.abc import AsyncIterator, Iterator
from typing import Generic, TypeVar

from ._core import Miss
from ._handle import Handle
from ._waits import Attempt
from .errors import Ended

T = TypeVar("T")
U = TypeVar("U")


class Items(Handle, Generic[T]):
    """Lets `for` and `async for` give what `next` does, until the stream ends."""

    def next(self, timeout: float | None = None) -> T:
        raise NotImplementedError

    async def next_async(self, timeout: float | None = None) -> T:
        raise NotImplementedError

    def __next__(self) -> T:
        try:
            return self.next()
        except Ended:
            raise StopIteration from None

    def __iter__(self) -> Iterator[T]:
        return self

    async def __aiter__(self) -> AsyncIterator[T]:
        with contextlib.suppress(Ended):
            while True:
                yield await self.next_async()


class Reader(Items[T]):
    """Gives items until its streams end. Threads may share it, and take turns."""

    _turn = 0

    def __init__(self) -> None:
        self._waiting = threading.Lock()
        super().__init__()

    def _alone(self, attempt: Attempt[U]) -> Attempt[U]:
        def in_turn(seconds: float) -> U | Miss:
            with self._waiting:
                return attempt(seconds)

        return in_turn

    def close(self) -> None:
        """Leaves its streams, and ends other threads' waits. What is held stays valid."""
        self._close(None)
