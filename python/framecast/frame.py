"""A received frame."""

from collections.abc import Iterable
from types import TracebackType

from . import _core
from ._cuda import Place, Stream, note_streams
from ._layout import Frames
from .payload import Payload
from .values import Description


class Frame(Payload):
    """The loan of one whole frame, which does not change while it or a view of it is held. It is read-only.

    PyTorch and CuPy do not know that: writing to their view ends the process, so `clone()` it first.

    Dropping it releases it. A `with` block ends in `done` or, if it raises, rejects the frame. A required
    subscriber's successor gets a rejected frame again, unless this one asks for another. So it does a frame
    that was only dropped, as by an exception, unless this one asks for another or is closed in good order.
    Its fields can still be read after its release.

    Attributes:
        source: The publisher's id for itself, which it keeps across restarts.
        epoch: Different for every publisher that ever opens.
        sequence: Counts the epoch's frames from zero.
        index: The publisher's own number for it, such as a trigger's.
        capture_time_ns: By default, since 1970.
        control: The publisher's control block.
        attempt: Above 1 if it is a repeat, which a worker or an earlier required subscriber may have had.
        required: Whether its publisher keeps it for a successor of this subscriber until it is released.
        copied: Whether it came from this host, and yet is a copy.
        description: Its publisher's, which may differ from that of an earlier run.
    """

    __slots__ = (
        "_stream",
        "_worker",
        "attempt",
        "capture_time_ns",
        "control",
        "copied",
        "description",
        "epoch",
        "index",
        "required",
        "sequence",
        "source",
    )

    def __init__(
        self, lent: "_core.Lent", place: Place, frames: Frames, worker: bool, stream: Stream
    ) -> None:
        loan, fields = lent
        (
            nbytes,
            self.source,
            self.epoch,
            self.sequence,
            self.index,
            self.capture_time_ns,
            self.control,
            self.attempt,
            self.required,
            self.copied,
        ) = fields
        Payload.__init__(
            self,
            loan,
            place,
            nbytes,
            frames.largest if nbytes == frames.most_bytes else frames.layout(nbytes),
        )
        self.description: Description = frames.description
        self._worker = worker
        self._stream = stream
        if stream is not None:
            note_streams(loan, place, stream)

    def _let_go(self) -> _core.Loan | None:
        loan, self._loan = self._loan, None
        if loan is not None and self._stream is None:
            note_streams(loan, self._place)
        return loan

    def release(self) -> None:
        """Gives it back, once no view is left and the GPU has read it. A worker rejects the frame by this."""
        if (loan := self._let_go()) and (self._worker or self.required):
            loan.judge(not self._worker)

    def done(self) -> None:
        """Releases it and, for a worker, marks it done once the GPU work queued so far has finished."""
        if (loan := self._let_go()) and (self._worker or self.required):
            loan.judge(True)

    def __exit__(
        self, kind: type[BaseException] | None, cause: BaseException | None, trace: TracebackType | None
    ) -> None:
        if cause is None:
            self.done()
        elif loan := self._let_go():
            loan.judge(False)

    def __repr__(self) -> str:
        return f"<Frame {self.sequence}: {self._summary()}>"


def done(frames: Iterable[Frame]) -> None:
    """`Frame.done` for a batch. Those of which no view is left cost one CUDA fence together."""
    _core.finish_frames(list(filter(None, map(Frame._let_go, frames))))
