"""A step of a pipeline."""

import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ._cuda import Stream, capture
from ._layout import Frames
from .errors import Ended, Failed, FramesLost, InvalidArgument, TimedOut
from .frame import Frame
from .graph import Graph
from .publisher import Publisher
from .slot import FrameOptions, Slot
from .subscriber import Subscriber
from .values import Event

# A worker whose work raises for so many frames in a row is broken, and should leave them to the others.
_MOST_FAILURES_IN_A_ROW = 64
# Stages that run together poll for so long after a frame, and then at this interval.
_SPIN, _NAP = 0.0002, 0.0002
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
        self._slot: Slot | None = None  # Kept while it waits for a frame.
        self._wants_graph = False
        self._replay: tuple[Graph, list[Any]] | None = None

    def step(self, timeout: float | None = None) -> None:
        """Handles one frame or event.

        Waits up to `timeout` for each of a slot and a frame, and raises as they do.
        """
        if self._replay is not None:
            self._replay[0].replay(self._replay[1][0], timeout)
            return
        # The slot comes first, so that a lossy input is as fresh as it can be when the work starts.
        self._slot = self._slot or self.output.acquire(timeout, stream=self._stream)
        item = self.input.receive(timeout, stream=self._stream)
        try:
            if isinstance(item, Event):
                self._pass_on(item)
            else:
                slot, self._slot = self._slot, None
                with slot:
                    self._process(item, slot)
        except InvalidArgument:
            with contextlib.suppress(TimeoutError):
                self.output.acquire(0)  # It raises Ended if the output was closed meanwhile.
            raise

    def _pass_on(self, event: Event) -> None:
        # Every worker's account has the source's drops, but only one is told of them for the group.
        if event.kind != "missed" or self.input.delivery != "worker":
            self.output.pass_on(event)

    def _options_for(self, frame: Frame) -> FrameOptions:
        options = FrameOptions(index=frame.index, capture_time_ns=frame.capture_time_ns, source=frame.source)
        if self.output.description.control_bytes:
            options["control"] = frame.control
        return options

    def _capture(self, done: Job) -> tuple[Graph, list[Any]]:
        """The first frame has had its work done as usual, which also lets libraries set themselves up."""
        frame, options = done.input, self._options_for(done.input)
        nbytes = done.options.get("nbytes", done.output._written)
        if (
            not done.publish
            or {**done.options, "nbytes": 0} != {**options, "nbytes": 0}
            or 0 in (frame.nbytes, nbytes)
        ):
            raise InvalidArgument(
                "work that runs as a graph must publish every frame, can change only its size, "
                "and has no empty ones"
            )
        ends = Graph(
            self.input, self.output, input_bytes=frame.nbytes, output_bytes=nbytes, stream=done.stream
        )
        with capture(frame._place) as (stream, graphs), ends.capturing(stream):
            lent = (ends.input._held(), frame._facts, frame.nbytes, frame.epoch, False)
            job = Job(
                Frame(lent, frame._place, Frames(frame.description, frame.stream_name), False, None),
                Slot(ends.output._held(), 0, frame._place, self.output._frames, None),
                stream,
                options,
            )
            if (result := self._work(job)) is not None:
                job.output.write(result)
        return ends, graphs

    def _process(self, frame: Frame, slot: Slot) -> None:
        stream, self._stream = self._stream, next(self._streams)
        job = Job(frame, slot, stream, self._options_for(frame))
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
            if self._wants_graph:
                self._replay = self._capture(job)
            if job.publish:
                self.output.publish(slot, made_from=frame if frame._loan else None, **job.options)
            # Once such a frame is done, nobody would make the result again.
            if self.input.delivery == "worker" or frame.required:
                self.output.flush()

    def _step_or_reject(self, timeout: float | None) -> None:
        self._working = False
        try:
            self.step(timeout)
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
                while self._replay is None:
                    self._step_or_reject(None)
                self._replay[0]._replay_all(self._replay[1][0])
            except Ended:
                pass
            except Failed as failure:
                self._end_output(failure, None)
                raise

    def _end_output(self, cause: Ended | Failed, timeout: float | None) -> None:
        with contextlib.suppress(Ended, Failed):
            # Subscribers have been told of a loss, and end as their deliveries say.
            if isinstance(cause, Ended) or self._only_lost(cause):
                self.output.finish(timeout)
            else:
                self.output.fail(str(cause), timeout)

    def use_graph(self) -> None:
        """Has the work captured as a CUDA graph, by PyTorch or else by CuPy, and replayed for each frame.

        Both ends must be on one GPU, and all frames of one size. The work is called twice, both times for
        the next frame: to run, and to be captured. So it can use nothing of a frame but its payload, can
        change no option but the size, and draws the same random numbers for every frame.
        """
        self._wants_graph = True

    def run_as_graph(self) -> None:
        """`use_graph`, and then `run`."""
        self.use_graph()
        self.run()

    @staticmethod
    def run_together(stages: Sequence["Stage"]) -> None:
        """Runs them all on this thread, each as `run` does, and raises the first failure once all are over.

        List a chain in its order. With early inputs and one CUDA stream, a frame then passes down it by
        stream order alone.
        """
        if any(stage.input.delivery == "worker" for stage in stages[1:]):
            raise InvalidArgument("of stages that run together, only the first can be a worker")
        ends: dict[Stage, Ended | Failed] = {}
        moved_at = time.monotonic()
        with contextlib.ExitStack() as stack:
            for stage in stages:
                stack.enter_context(stage.output)
                stack.enter_context(stage.input)
            while len(ends) < len(stages):
                for stage in (stage for stage in stages if stage not in ends):
                    try:
                        stage._step_or_reject(0)
                        moved_at = time.monotonic()
                    except TimedOut:
                        if stage._working:
                            raise
                    except (Ended, Failed) as end:
                        ends[stage] = end
                        with contextlib.suppress(TimedOut):  # Its `with` block waits for the rest.
                            stage._end_output(end, 0)
                if time.monotonic() - moved_at > _SPIN:
                    time.sleep(_NAP)
        if failures := [cause for cause in ends.values() if isinstance(cause, Failed)]:
            raise failures[0]

    def abort(self) -> None:
        """Closes both ends now, and ends another thread's `step` or `run`."""
        self.output.abort()
        self.input.abort()
