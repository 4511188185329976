"""Several streams' frames, matched by their capture times."""

from collections.abc import Sequence

from . import _core
from ._cuda import Stream
from ._reader import Reader
from ._waits import Attempt, wait, wait_async
from .frame import Frame
from .subscriber import Subscriber


class Synchronizer(Reader[tuple[Frame, ...]]):
    """Gives tuples of frames, one of each stream, whose capture times match. `Client.synchronize` makes it.

    No frame is copied, or given twice. `for` and `async for` give its tuples until one stream has ended. It
    closes, with its subscribers, when its `with` block ends, when it is dropped, or at exit.

    Attributes:
        subscribers: One for each stream, in order, for their accounts.
    """

    def __init__(self, subscribers: Sequence[Subscriber], within: float, patience: float | None) -> None:
        self.subscribers = tuple(subscribers)
        self._core = _core.Synchronizer(
            [one._core for one in subscribers], {"within": within, "patience": patience}
        )
        super().__init__()

    def _tuple(self, lent: "list[_core.Lent]", stream: Stream) -> tuple[Frame, ...]:
        return tuple(one._frame(frame, stream) for one, frame in zip(self.subscribers, lent, strict=True))

    def next(self, timeout: float | None = None, *, stream: Stream = None) -> tuple[Frame, ...]:
        """Waits for the next tuple. It takes `stream`, and raises, as `Subscriber.next` does."""
        return self._tuple(wait(self._alone(self._core.next), timeout), stream)

    async def next_async(self, timeout: float | None = None, *, stream: Stream = None) -> tuple[Frame, ...]:
        """`next`, for asyncio. Cancelling it loses no tuple."""
        return self._tuple(await wait_async(self._alone(self._core.next), timeout), stream)

    def unmatched(self) -> list[int]:
        """For each stream, the frames that it has given up."""
        return self._core.unmatched()

    def _ending(self, cause: BaseException | None) -> tuple[Attempt[None], float | None]:
        def close_each(_: float) -> None:
            for subscriber in self.subscribers:
                subscriber._left_open = self._left_open
                subscriber._close(cause)

        return close_each, None

    def _leave(self) -> None:
        """Its subscribers have."""

    def __repr__(self) -> str:
        return f"<Synchronizer of {', '.join(one.stream for one in self.subscribers)}>"
