"""A step of a pipeline."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ._cuda import Stream
from .errors import Ended, Failed, InvalidArgument
from .frame import Frame
from .publisher import Publisher
from .slot import FrameOptions, Slot
from .subscriber import Subscriber
from .values import Event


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

    The source id, the index, the capture time, markers, losses and the end are passed on, as is the control
    block if the output has room for one. If the input is a worker, each step also waits in `Publisher.flush`
    before its frame is done. One thread at a time may use it, but for `abort`.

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
        if event.marker:
            self.output.mark(event.marker, source=event.source)
        elif event.missed and event.missed.lost:
            self.output.declare_dropped(event.missed.count, source=event.source)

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
            try:
                result = self._work(job)
            except Ended as other:
                raise Failed("something that the stage's work reads has ended") from other
            if job.publish:
                if result is not None:
                    slot.write(result)
                self.output.publish(slot, **job.options)
            if self.input.delivery == "worker":  # Once its frame is done, nobody would make the result again.
                self.output.flush()

    def run(self) -> None:
        """Steps until the input is over, and then ends the output in the same way. Closes both."""
        with self.output, self.input:
            try:
                while True:
                    self.step()
            except Ended:
                pass
            except Failed as failure:
                with contextlib.suppress(Failed):
                    self.output.fail(str(failure))
                raise

    def abort(self) -> None:
        """Closes both ends now, and ends another thread's `step` or `run`."""
        self.output.abort()
        self.input.close()
