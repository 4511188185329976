"""The receiving end of a stream."""

import contextlib
import sys
from collections.abc import AsyncIterator, Iterator
from functools import partial

from . import _core
from ._core import Miss
from ._cuda import Place, Stream, current_handle, note_streams
from ._layout import Frames
from ._reader import Items
from ._waits import SLICE, Attempt, at_least, first_slice, wait, wait_async, wait_on
from .errors import Ended, Failed
from .frame import Frame
from .values import Account, Delivery, Description, Event, Path, SubscriberStats


def _is_failure(cause: BaseException | None) -> bool:
    if isinstance(cause, SystemExit):
        return bool(cause.code)
    return cause is not None and not isinstance(cause, Ended | Failed)


class Subscriber(Items[Frame]):
    """Receives the frames of all of one stream's publishers, each one's in order. Threads may share it.

    `Client.subscriber` makes it. `for` and `async for` give its frames until the stream ends, and raise
    `Failed` if a publisher did, or if there is a `loss`.
    It closes when its `with` block ends, when it is dropped, or at exit.

    Attributes:
        stream: The stream's name.
        memory: Where its frames lie.
        delivery: Which frames it gets.
    """

    _turn = 0

    def __init__(
        self, core: _core.Subscriber, stream: str, place: Place, delivery: Delivery, early: bool
    ) -> None:
        self._core = core
        self._early = early
        self._place = place
        self._worker = delivery == "worker"
        self.delivery = delivery
        self.stream = stream
        self.memory = str(place)
        self._runs: dict[int, Frames] = {}
        super().__init__()

    def _frame(self, lent: "_core.Lent", stream: Stream) -> Frame:
        frames = self._runs.get(lent[3]) or self._meet(lent[3], lent[0])
        if self._early:
            note_streams(lent[0], self._place, stream)
        return Frame(lent, self._place, frames, self._worker, stream)

    def _stream_to_hold(self, stream: Stream) -> int:
        return current_handle(self._place, stream) if self._early else 0

    def _meet(self, epoch: int, loan: _core.Loan) -> Frames:
        if len(self._runs) >= 2 * _core.limits["publishers"]:
            self._runs.clear()
        frames = self._runs[epoch] = Frames(Description._of(loan.description()), loan.stream_name())
        return frames

    def _item(self, got: "_core.Lent | _core.Fields", stream: Stream) -> Frame | Event:
        return Event._of(got) if isinstance(got, dict) else self._frame(got, stream)

    def next(self, timeout: float | None = None, *, stream: Stream = None) -> Frame:
        """Waits for the next frame, and passes over events. Any stream may read it, unless it is early.

        Its slot is reused only after the work on `stream`, and on each stream on which a view of it is made.
        Raises `TimedOut`, or `Ended` or `Failed` once every whole frame has been taken.
        """
        held = current_handle(self._place, stream) if self._early else 0
        got = self._core.next(held, SLICE if timeout is None else first_slice(timeout))
        if isinstance(got, Frame) and stream is None and not self._early:
            return got
        if isinstance(got, Miss):
            got = wait_on(got, partial(self._core.next, held), timeout)
        return self._next_frame(got, stream)

    def _next_frame(self, got: "Frame | _core.Lent", stream: Stream) -> Frame:
        if isinstance(got, Frame):
            got._stream = stream
            if self._early or stream is not None:
                got.record_stream(stream)
            return got
        frame = self._frame(got, stream)
        if stream is None and frame.nbytes == frame.description.frame_bytes:
            self._core.make_frames_like(frame, Frame._SHARED, frame.epoch, frame.nbytes)
        return frame

    async def next_async(self, timeout: float | None = None, *, stream: Stream = None) -> Frame:
        """`next`, for asyncio. Cancelling it loses no frame."""
        return self._next_frame(
            await wait_async(partial(self._core.next, self._stream_to_hold(stream)), timeout, self.fileno()),
            stream,
        )

    def next_batch(self, most: int, timeout: float | None = None, *, stream: Stream = None) -> list[Frame]:
        """Like `next`, but gives all that have come, up to `most`."""
        batch = wait(
            partial(self._core.next_batch, at_least(1, "most", most), self._stream_to_hold(stream)), timeout
        )
        return [self._frame(lent, stream) for lent in batch]

    async def next_batch_async(
        self, most: int, timeout: float | None = None, *, stream: Stream = None
    ) -> list[Frame]:
        """`next_batch`, for asyncio."""
        batch = await wait_async(
            partial(self._core.next_batch, at_least(1, "most", most), self._stream_to_hold(stream)),
            timeout,
            self.fileno(),
        )
        return [self._frame(lent, stream) for lent in batch]

    def receive(self, timeout: float | None = None, *, stream: Stream = None) -> Frame | Event:
        """Like `next`, but gives markers and other events too, in their places."""
        return self._item(wait(partial(self._core.receive, self._stream_to_hold(stream)), timeout), stream)

    async def receive_async(self, timeout: float | None = None, *, stream: Stream = None) -> Frame | Event:
        """`receive`, for asyncio."""
        return self._item(
            await wait_async(
                partial(self._core.receive, self._stream_to_hold(stream)), timeout, self.fileno()
            ),
            stream,
        )

    def items(self) -> Iterator[Frame | Event]:
        """Frames and events, until the stream ends."""
        with contextlib.suppress(Ended):
            while True:
                yield self.receive()

    async def items_async(self) -> AsyncIterator[Frame | Event]:
        """`items`, for asyncio."""
        with contextlib.suppress(Ended):
            while True:
                yield await self.receive_async()

    def fileno(self) -> int:
        """For `select`. It is readable until a wait has timed out, and again when there may be more."""
        return self._core.fd()

    def description(self, timeout: float | None = None) -> Description:
        """That of the publisher that it joined last. Waits until there is one."""
        return Description._of(wait(self._core.description, timeout))

    async def description_async(self, timeout: float | None = None) -> Description:
        """`description`, for asyncio."""
        return Description._of(await wait_async(self._core.description, timeout))

    def path(self) -> Path | None:
        """From the first publisher that it joined."""
        path = self._core.path()
        return None if path is None else Path(**path)

    def stats(self) -> SubscriberStats:
        """Its counters."""
        return SubscriberStats(**self._core.stats())

    def accounts(self) -> list[Account]:
        """One for each publisher, present or recent."""
        return [Account._of(account) for account in self._core.accounts()]

    def loss(self) -> str:
        """What a lossless subscriber has lost so far, with the ranges, or "".

        Frames that the source declared dropped do not count.
        """
        return self._core.loss()

    def close(self) -> None:
        """Leaves the stream, and ends other threads' waits. Frames that are held stay valid."""
        self._close(None)

    def abort(self) -> None:
        """The same for a program that has failed, as when an exception leaves its `with` block.

        If it is required, the frames that it holds go to its successor, even after the stream's end.
        """
        self._claim()
        self._core.abort()

    def _ending(self, cause: BaseException | None) -> tuple[Attempt[None], float | None]:
        # An exception may have dropped the last frame, and then the subscriber, or have led to a `finally`.
        in_doubt = (self._left_open or _is_failure(sys.exception())) and not self._core.end_given()
        if not in_doubt and not _is_failure(cause):
            return super()._ending(cause)
        return lambda _: self._core.abort(), None

    def _leave(self) -> None:
        self._core.close()

    def __repr__(self) -> str:
        return f"<Subscriber to {self.stream} in {self.memory}>"
