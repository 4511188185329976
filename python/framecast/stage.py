"""A step of a pipeline."""

import contextlib
import itertools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ._cuda import Stream
from .errors import Ended, Failed, FramesLost, InvalidArgument
from .frame import Frame
from .publisher import Publisher
from .slot import FrameOptions, Slot
from .subscriber import Subscriber
from .values import Event

# A worker whose work raises for so many frames in a row is broken, and should leave them to the others.
_MOST_FAILURES_IN_A_ROW = 64
_log = logging.getLogger("framecast")


@dataclass
class Job:
    """One frame's work.

    Change `options` where the output differs, or clear `publish` to leave the frame out.
    """

    input: Frame
    output: Slot
    stream: Stream
    options: FrameOptions
    publish: bool = True


class Stage:
    """Takes a frame, has your work fill a slot from it, and publishes that. Nothing waits for the GPU.

    The source id, the index, the capture time, markers, losses, crashes and the end are passed on, as is the
    control block if the output has room for one. If the input is a worker or is required, each step also
    waits in `Publisher.flush` before its frame is done. One thread at a time may use it, but for `abort`.

    Args:
        input: Where frames come from.
        output: Where they go.
        work: Fills `job.output` in place, or returns an array to be copied there. If it raises, the frame is
            rejected.
        streams: CUDA streams that frames take in turn, so that their work can overlap. One of PyTorch's or
            CuPy's is current during the work.
    """

    def __init__(
        self, input: Subscriber, output: Publisher, work: Callable[[Job], Any], streams: Sequence[Stream] = ()
    ) -> None:
        self.input = input
        self.output = output
        self._work = work
        self._streams = itertools.cycle(streams or [None])
        self._stream = next(self._streams)
        self._working = False
        self._failures = 0

    def step(self, timeout: float | None = None) -> None:
        """Handles one frame or event.

        Waits up to `timeout` for each of a slot and a frame, and raises as they do.
        """
        # The slot comes first, so that a lossy input is as fresh as it can be when the work starts.
        with self.output.acquire(timeout, stream=self._stream) as slot:
            item = self.input.receive(timeout, stream=self._stream)
            try:
                if isinstance(item, Event):
                    self._pass_on(item)
                else:
                    self._process(item, slot)
            except InvalidArgument:
                with contextlib.suppress(TimeoutError):
                    self.output.acquire(0)  # It raises Ended if the output was closed meanwhile.
                raise

    def _pass_on(self, event: Event) -> None:
        # Every worker's account has the source's drops, but only one is told of them for the group.
        if event.kind != "missed" or self.input.delivery != "worker":
            self.output.pass_on(event)

    def _process(self, frame: Frame, slot: Slot) -> None:
        stream, self._stream = self._stream, next(self._streams)
        job = Job(
            frame,
            slot,
            stream,
            {"index": frame.index, "capture_time_ns": frame.capture_time_ns, "source": frame.source},
        )
        if self.output.description.control_bytes:
            job.options["control"] = frame.control
        current: Any = stream if hasattr(stream, "__enter__") else contextlib.nullcontext()
        with current, frame:
            self._working = True
            try:
                result = self._work(job)
            except Ended as other:
                self._working = False  # No later frame would fare better.
                raise Failed("something that the stage's work reads has ended") from other
            if job.publish and result is not None:
                slot.write(result)
            self._working, self._failures = False, 0
            if job.publish:
                self.output.publish(slot, **job.options)
            # Once such a frame is done, nobody would make the result again.
            if self.input.delivery == "worker" or frame.required:
                self.output.flush()

    def _step_or_reject(self) -> None:
        self._working = False
        try:
            self.step()
        except Ended:
            raise
        except Exception:
            self._failures += 1
            if (
                not self._working
                or self.input.delivery != "worker"
                or self._failures >= _MOST_FAILURES_IN_A_ROW
            ):
                raise
            _log.warning(
                "a stage rejected a frame of %s, as its work raised", self.input.stream, exc_info=True
            )

    def _only_lost(self, failure: Failed) -> bool:
        whole = all(account.state != "unknown" for account in self.input.accounts())
        return whole and isinstance(failure, FramesLost)

    def run(self) -> None:
        """Steps until the input is over, and then ends the output in the same way. Closes both.

        If the input is a worker, what the work raises is logged and the run goes on, unless that is the 64th
        in a row.
        """
        with self.output, self.input:
            try:
                while True:
                    self._step_or_reject()
            except Ended:
                pass
            except Failed as failure:
                with contextlib.suppress(Failed):
                    # Subscribers have been told of a loss, and end as their deliveries say.
                    if self._only_lost(failure):
                        self.output.finish()
                    else:
                        self.output.fail(str(failure))
                raise

    def abort(self) -> None:
        """Closes both ends now, and ends another thread's `step` or `run`."""
        self.output.abort()
        self.input.abort()
