"""The sending end of a stream."""

import traceback
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack, get_args

from . import _core
from ._cuda import HOST, Place, Stream, current_handle, note_streams
from ._handle import GRACE, Handle, is_stop
from ._layout import Frames
from ._waits import SLICE, Attempt, at_least, first_slice, wait, wait_async, wait_on
from .errors import InvalidArgument
from .frame import Frame
from .slot import FrameOptions, Slot
from .values import Description, Event, GroupAccount, Marker, MarkerKind, Path, PublisherStats


class Publisher(Handle):
    """Sends one stream's frames. `Client.publisher` makes it. Threads may share it.

    It closes when its `with` block ends, when it is dropped, or at exit. If an exception leaves that block,
    subscribers are told that the source failed, and why. A publisher that is just dropped has finished,
    even if an exception dropped it.

    Attributes:
        stream: The stream's name.
        description: What its frames hold.
        epoch: Random, and different for every publisher that ever opens.
        paths: One for each transport on offer.
        memory: Where its window lies.
    """

    _turn = 2

    def __init__(self, core: _core.Publisher, stream: str, place: Place, early: bool) -> None:
        self._core = core
        self._early = early
        self._has_prototype = False
        self._on_host = place.kind == HOST
        self._place = place
        self.stream = stream
        self.description = Description._of(core.description())
        self.epoch = core.epoch()
        self.paths = [Path(**path) for path in core.paths()]
        self.memory = str(place)
        self._frames = Frames(self.description)
        super().__init__()

    def _stream_to_hold(self, stream: Stream) -> int:
        return current_handle(self._place, stream) if self._early else 0

    def _slots(self, lent: list[tuple[_core.Loan, int]], stream: Stream) -> list[Slot]:
        for loan, _ in lent if self._early else ():
            note_streams(loan, self._place, stream)
        return [Slot(loan, index, self._place, self._frames, stream) for loan, index in lent]

    def _acquiring(self, most: int, stream: Stream) -> Attempt[list[tuple[_core.Loan, int]]]:
        return partial(self._core.acquire_batch, at_least(1, "most", most), self._stream_to_hold(stream))

    def acquire(self, timeout: float | None = None, *, stream: Stream = None) -> Slot:
        """Waits for a free slot, to fill with no copy.

        There is none while a lossless subscriber lacks a whole window.

        `stream` is the CUDA stream that will write it. With none given, that is each on which a view of it is
        made, and the current ones of PyTorch and CuPy when it is published.
        """
        if not self._has_prototype or stream is not None:
            [slot] = self.acquire_batch(1, timeout, stream=stream)
            if stream is None and not self._early:
                self._core.make_slots_like(slot, Slot._SHARED)
                self._has_prototype = True
            return slot
        got = self._core.acquire(SLICE if timeout is None else first_slice(timeout))
        return got if isinstance(got, Slot) else wait_on(got, self._core.acquire, timeout)

    async def acquire_async(self, timeout: float | None = None, *, stream: Stream = None) -> Slot:
        """`acquire`, for asyncio."""
        return (await self.acquire_batch_async(1, timeout, stream=stream))[0]

    def acquire_batch(self, most: int, timeout: float | None = None, *, stream: Stream = None) -> list[Slot]:
        """Like `acquire`, but gives as many as are free, up to `most`."""
        return self._slots(wait(self._acquiring(most, stream), timeout), stream)

    async def acquire_batch_async(
        self, most: int, timeout: float | None = None, *, stream: Stream = None
    ) -> list[Slot]:
        """`acquire_batch`, for asyncio."""
        return self._slots(await wait_async(self._acquiring(most, stream), timeout), stream)

    def publish(
        self,
        frame: Any,
        timeout: float | None = None,
        *,
        stream: Stream = None,
        made_from: Frame | None = None,
        **options: Unpack[FrameOptions],
    ) -> int:
        """Sends a frame once the GPU work that writes it has finished, and returns its sequence number.

        Args:
            frame: A slot, for which this never waits. Or any array or bytes, which it copies into one as
                `Slot.write` does. With no subscriber, the frame is discarded.
            timeout: How long to wait for that slot.
            stream: The CUDA stream that writes it, as for `acquire`.
            made_from: The frame that it was made of, which is still held. If that is early and turns out
                void, so does this. By default it counts as made of every early frame that the process has
                held lately: see docs/gpu.md.
            nbytes: Its size. By default that of what was copied, or else the largest frame's.
            index: A sample count or trigger number. By default the sequence number.
            capture_time_ns: By default `time.time_ns()`.
            control: Up to the stream's `control_bytes`. It always reaches host memory.
            source: For a frame that is passed on. By default the publisher's.
        """
        if not isinstance(frame, Slot):
            return self._publish_copy(self.acquire(timeout, stream=stream), frame, made_from, options)
        sequence = self._core.publish(
            (self._on_host and frame._loan) or frame._for_publishing(stream),
            frame._fields(options) if options else frame._written,
            None if made_from is None else made_from._held(),
        )
        frame._loan = None
        return sequence

    def _publish_copy(self, slot: Slot, array: Any, made_from: Frame | None, options: FrameOptions) -> int:
        try:
            slot.write(array)
            return self.publish(slot, made_from=made_from, **options)
        finally:
            slot.release()

    async def publish_async(
        self,
        frame: Any,
        timeout: float | None = None,
        *,
        stream: Stream = None,
        made_from: Frame | None = None,
        **options: Unpack[FrameOptions],
    ) -> int:
        """`publish`, for asyncio."""
        if isinstance(frame, Slot):
            return self.publish(frame, stream=stream, made_from=made_from, **options)
        return self._publish_copy(await self.acquire_async(timeout, stream=stream), frame, made_from, options)

    def publish_batch(
        self, slots: Sequence[Slot], options: Sequence[FrameOptions] | None = None, *, stream: Stream = None
    ) -> int:
        """Publishes all of the slots or, if it raises, none, at the cost of one CUDA fence.

        `options` has one entry for each. Returns the first's sequence number.
        """
        if not all(isinstance(slot, Slot) for slot in slots):
            raise InvalidArgument("a batch is of slots; acquire them, and write each array into one")
        if options is not None and len(options) != len(slots):
            raise InvalidArgument(f"there are options for {len(options)} of {len(slots)} slots")
        sequence = self._core.publish_batch(
            [slot._for_publishing(stream) for slot in slots],
            [slot._fields(options[place] if options else {}) for place, slot in enumerate(slots)],
        )
        for slot in slots:
            slot._loan = None
        return sequence

    def mark(
        self,
        marker: Marker | MarkerKind,
        metadata: Mapping[str, str] | None = None,
        *,
        source: int | None = None,
    ) -> None:
        """Sends a marker after the frames published so far, to every subscriber and worker. Never waits."""
        given = marker if isinstance(marker, Marker) else Marker(marker)
        kinds = get_args(MarkerKind)
        if given.kind not in kinds:
            raise InvalidArgument(f"a marker's kind must be one of {', '.join(kinds)}")
        self._core.mark(
            kinds.index(given.kind), {"metadata": {**given.metadata, **(metadata or {})}, "source": source}
        )

    def declare_dropped(self, count: int, *, source: int | None = None) -> None:
        """Uses up sequence numbers for frames that the source lost, so that they enter every account."""
        self._core.declare_dropped({"count": count, "source": source})

    def pass_on(self, event: Event) -> None:
        """Repeats another stream's marker, lost frames with their cause, or crash. Ignores other events."""
        if event.marker:
            self.mark(event.marker, source=event.source)
            return
        self._core.pass_on({**vars(event), **(vars(event.missed) if event.missed else {})})

    def _joining(self, subscribers: int | str | Iterable[str]) -> Attempt[None]:
        if isinstance(subscribers, Iterable):
            return partial(
                self._core.wait_for, [subscribers] if isinstance(subscribers, str) else list(subscribers)
            )
        return partial(self._core.wait_for_subscribers, at_least(0, "the number of subscribers", subscribers))

    def wait_for(self, subscribers: int | str | Iterable[str] = 1, timeout: float | None = None) -> None:
        """Waits until there are so many subscribers, or one with each of these names."""
        wait(self._joining(subscribers), timeout)

    async def wait_for_async(
        self, subscribers: int | str | Iterable[str] = 1, timeout: float | None = None
    ) -> None:
        """`wait_for`, for asyncio."""
        await wait_async(self._joining(subscribers), timeout)

    def flush(self, timeout: float | None = None) -> None:
        """Waits until this process's death would lose none of the frames published so far.

        Each lossless subscriber then has them or is gone, and each worker group has finished with all.
        """
        wait(self._core.flush, timeout)

    async def flush_async(self, timeout: float | None = None) -> None:
        """`flush`, for asyncio."""
        await wait_async(self._core.flush, timeout)

    def finish(self, timeout: float | None = None) -> None:
        """Ends its frames, and waits until each subscriber can have them all or is gone. May be repeated."""
        wait(self._core.finish, timeout)

    async def finish_async(self, timeout: float | None = None) -> None:
        """`finish`, for asyncio."""
        await wait_async(self._core.finish, timeout)

    def fail(self, reason: str, timeout: float | None = None) -> None:
        """Like `finish`, but after the last frame subscribers are told that the source failed, and why."""
        wait(partial(self._core.fail, reason), timeout)

    def close(self) -> None:
        """Finishes, and leaves the network even if that is interrupted."""
        self._close(None)

    def abort(self) -> None:
        """Leaves the network now. To subscribers that lack the end, this is the same as a crash."""
        self._claim()
        self._leave()

    def stats(self) -> PublisherStats:
        """Its counters."""
        return PublisherStats(**self._core.stats())

    def groups(self) -> list[GroupAccount]:
        """One account for each worker group, present or recent."""
        return [GroupAccount._of(group) for group in self._core.groups()]

    def _ending(self, cause: BaseException | None) -> tuple[Attempt[None], float | None]:
        if is_stop(cause):
            return self._core.finish, GRACE
        if (
            cause is None
            or isinstance(cause, GeneratorExit)
            or (isinstance(cause, SystemExit) and not cause.code)
        ):
            return self._core.finish, None
        reason = "".join(traceback.format_exception_only(cause)).strip()
        return partial(self._core.fail, reason.encode(errors="backslashreplace").decode()), None

    def _leave(self) -> None:
        self._core.close()

    def __repr__(self) -> str:
        return f"<Publisher of {self.stream} in {self.memory}>"
