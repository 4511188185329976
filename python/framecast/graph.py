"""A CUDA graph that is replayed for each frame."""

import contextlib
from collections.abc import Iterator
from functools import partial
from typing import Any

from . import _core
from ._cuda import Stream, current_handle
from ._layout import Frames
from ._waits import at_least, wait
from .errors import Ended, InvalidArgument
from .payload import Payload
from .publisher import Publisher
from .subscriber import Subscriber


def _handle_of(graph: Any) -> int:
    if isinstance(graph, int):
        return graph
    if hasattr(graph, "raw_cuda_graph_exec"):
        return int(graph.raw_cuda_graph_exec())
    if hasattr(graph, "graphExec"):
        return int(graph.graphExec)
    raise InvalidArgument(
        f"a graph must be of CuPy or PyTorch 2.8 or later, or a cudaGraphExec_t, not {type(graph).__name__}"
    )


class Graph:
    """Replays a CUDA graph that you capture, once for each frame, with no Python code in between.

    A graph's addresses are fixed, so it reads `input` and writes `output`, and Framecast's kernels at its
    ends copy each frame in and out. `Stage.run_as_graph` also does the capture. One thread at a time.

        ends = framecast.Graph(subscriber, publisher)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph), ends.capturing():
            ends.output.to_torch().copy_(model(ends.input.to_torch()))
        ends.run(graph)

    Args:
        input: Where frames come from, or None. This waits for its first publisher.
        output: Where they go, or None. Both are in the memory of one GPU.
        input_bytes: Every frame must have this size. By default the stream's largest.
        output_bytes: Every frame gets this size. By default the stream's largest.
        stream: The CUDA stream for the replays. By default the current one of PyTorch, or else of CuPy.
    """

    def __init__(
        self,
        input: Subscriber | None,
        output: Publisher | None = None,
        *,
        input_bytes: int | None = None,
        output_bytes: int | None = None,
        stream: Stream = None,
    ) -> None:
        end = input or output
        if end is None:
            raise InvalidArgument("a graph needs an input or an output")
        self._place = end._place
        self._keeps = (input, output, stream)
        self._frames = (
            Frames(input.description()) if input else None,
            Frames(output.description) if output else None,
        )
        self._bytes = [
            at_least(0, "a graph's size", given or frames.most_bytes) if frames else 0
            for given, frames in zip((input_bytes, output_bytes), self._frames, strict=True)
        ]
        self._core = _core.Graph(
            input._core if input else None,
            output._core if output else None,
            self._bytes[0],
            self._bytes[1],
            current_handle(self._place, stream),
        )

    def _buffer(self, output: bool) -> Payload:
        frames, nbytes = self._frames[output], self._bytes[output]
        if frames is None:
            raise InvalidArgument(f"this graph has no {'output' if output else 'input'}")
        return Payload(self._core.buffer(output), self._place, nbytes, frames.layout(nbytes))

    @property
    def input(self) -> Payload:
        """What the captured work reads. It holds each frame in turn."""
        return self._buffer(False)

    @property
    def output(self) -> Payload:
        """What the captured work writes."""
        return self._buffer(True)

    @contextlib.contextmanager
    def capturing(self, stream: Stream = None) -> Iterator[None]:
        """Goes around all of the work, inside the capture, once. `stream` is by default the current one."""
        handle = current_handle(self._place, stream)
        self._core.begin(handle)
        yield
        self._core.end(handle)

    def replay(self, graph: Any, timeout: float | None = None) -> None:
        """Handles one frame or event, and raises as `Subscriber.next` does. It does not wait for the GPU.

        The graph is launched as it is, so PyTorch's random numbers in it are the same for every frame.
        """
        wait(partial(self._core.replay, _handle_of(graph), False), timeout)

    def run(self, graph: Any) -> None:
        """Replays until the input or the output is over."""
        with contextlib.suppress(Ended):
            self._replay_all(graph)

    def _replay_all(self, graph: Any) -> None:
        wait(partial(self._core.replay, _handle_of(graph), True), None)
