"""A received frame."""

from collections.abc import Iterable
from types import TracebackType

from . import _core
from ._cuda import HOST, Place, Stream, note_streams
from ._layout import Frames
from ._picture import png_of
from ._waits import wait
from .errors import Error
from .parts import PartLayouts, layouts_of
from .payload import Payload
from .values import Description


class Frame(Payload):
    """The loan of one whole frame, which does not change while it or a view of it is held. It is read-only.

    PyTorch and CuPy do not know that: writing to their view ends the process, so `clone()` it first, or
    subscribe with `writable=True`.

    Dropping it releases it. A `with` block ends in `done` or, if it raises, rejects the frame. Its fields
    can still be read after its release.

    If the subscriber is required, its successor gets a rejected frame again, unless this one goes on to ask
    for another. The same holds for a frame that was only dropped, as by an exception. Closing the subscriber
    with no exception under way also releases such a frame for good.

    Attributes:
        description: Its publisher's, which may differ from that of an earlier run.
        stream_name: Which stream it is of, where the subscriber has a pattern.
    """

    __slots__ = ("_facts", "_judged", "_stream", "_worker", "description", "stream_name")
    _SHARED = ("_judged", "_layout", "_nbytes", "_place", "_stream", "_worker", "description", "stream_name")
    """The fields that are alike in one run's frames of one size, unless a stream is named."""

    def __init__(
        self, lent: "_core.Lent", place: Place, frames: Frames, worker: bool, stream: Stream
    ) -> None:
        loan, self._facts, nbytes, _, required = lent
        super().__init__(
            loan, place, nbytes, frames.largest if nbytes == frames.most_bytes else frames.layout(nbytes)
        )
        self.description: Description = frames.description
        self.stream_name = frames.stream_name
        self._worker = worker
        self._judged = worker or required
        self._stream = stream
        if stream is not None:
            note_streams(loan, place, stream)

    def _parts(self) -> PartLayouts | None:
        return layouts_of(self.description)

    @property
    def source(self) -> int:
        """The publisher's id for itself, which it keeps across restarts."""
        return self._facts.source

    @property
    def epoch(self) -> int:
        """Different for every publisher that ever opens."""
        return self._facts.epoch

    @property
    def sequence(self) -> int:
        """Counts the epoch's frames from zero."""
        return self._facts.sequence

    @property
    def index(self) -> int:
        """The publisher's own number for it, such as a trigger's."""
        return self._facts.index

    @property
    def capture_time_ns(self) -> int:
        """By default, since 1970."""
        return self._facts.capture_time_ns

    @property
    def control(self) -> bytes:
        """The publisher's control block."""
        return self._facts.control

    @property
    def attempt(self) -> int:
        """Above 1 if it is a repeat, which a worker or an earlier required subscriber may have had."""
        return self._facts.attempt

    @property
    def required(self) -> bool:
        """Whether its publisher keeps it for a successor of this subscriber until it is released."""
        return self._facts.required

    @property
    def copied(self) -> bool:
        """Whether it came from this host, and yet is a copy."""
        return self._facts.copied

    def wait(self, timeout: float | None = None) -> None:
        """Waits until an early frame is known to be whole. Raises `FramesLost` if it is void."""
        wait(self._held().wait, timeout)

    def _let_go(self) -> _core.Loan | None:
        loan, self._loan = self._loan, None
        if self._place.kind != HOST and loan is not None and self._stream is None:
            note_streams(loan, self._place)
        return loan

    def release(self) -> None:
        """Gives it back, once no view is left and the GPU has read it. A worker rejects the frame by this."""
        if (loan := self._let_go()) and self._judged:
            loan.judge(not self._worker)

    def done(self) -> None:
        """Releases it and, for a worker, marks it done once the GPU work queued so far has finished."""
        if (loan := self._let_go()) and self._judged:
            loan.judge(True)

    def __exit__(
        self, kind: type[BaseException] | None, cause: BaseException | None, trace: TracebackType | None
    ) -> None:
        if cause is None:
            self.done()
        elif loan := self._let_go():
            loan.judge(False)

    def _repr_png_(self) -> bytes | None:
        """In a notebook, it shows as a picture, or as a curve if it is a run of samples."""
        try:
            return png_of(self.description, self.raw.to_numpy())
        except Error:
            return None  # The notebook then shows its text.

    def __repr__(self) -> str:
        return f"<Frame {self.sequence}: {self._summary()}>"


def done(frames: Iterable[Frame]) -> None:
    """`Frame.done` for a batch. Those of which no view is left cost one CUDA fence together."""
    _core.finish_frames(list(filter(None, map(Frame._let_go, frames))))
