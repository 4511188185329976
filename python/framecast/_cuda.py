"""Kinds of memory, and the CUDA streams of the libraries that the program has loaded."""

import contextlib
import re
import sys
from collections.abc import Iterator
from typing import Any, NamedTuple

from . import _core
from .errors import InvalidArgument

HOST, PINNED, CUDA = range(3)
_KINDS = {"host": HOST, "cpu": HOST, "pinned": PINNED, "cuda": CUDA}

Stream = Any
"""A CUDA stream: PyTorch's, CuPy's, anything with `__cuda_stream__`, or a handle as an integer."""


class Place(NamedTuple):
    kind: int
    device: int = 0

    def __str__(self) -> str:
        return "host" if self.kind == HOST else f"{'cuda' if self.kind == CUDA else 'pinned'}:{self.device}"


def parse_memory(memory: object) -> Place:
    match = re.fullmatch(r"host|cpu|(pinned|cuda)(?::([0-9]{1,4}))?", str(memory))
    if match is None:
        raise InvalidArgument(f"memory must be host, pinned[:N] or cuda[:N], not {memory!r}")
    return Place(_KINDS[match[1] or "host"], int(match[2] or 0))


def handle_of(stream: Stream) -> int:
    """Zero is the legacy default stream. It stands for a thread's default one too, as it waits for those."""
    if isinstance(stream, int):
        handle = stream
    elif hasattr(stream, "cuda_stream"):
        handle = stream.cuda_stream
    elif hasattr(stream, "ptr"):
        handle = stream.ptr
    elif hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        raise InvalidArgument(f"stream must be a CUDA stream or its handle, not {type(stream).__name__}")
    return 0 if handle <= 2 else int(handle)


def current_handle(place: Place, stream: Stream = None) -> int:
    """That of `stream` or, with none given, of the current one of PyTorch, or else of CuPy."""
    if place.kind == HOST:
        return 0
    if stream is not None:
        return handle_of(stream)
    if (torch := sys.modules.get("torch")) and torch.cuda._initialized:
        return int(torch._C._cuda_getCurrentRawStream(place.device))
    cupy = sys.modules.get("cupy")
    return handle_of(cupy.cuda.get_current_stream(place.device).ptr) if cupy else 0


def note_streams(loan: _core.Loan, place: Place, stream: Stream = None) -> None:
    """Has the loan wait for `stream` or, with none given, for the current ones of PyTorch and CuPy."""
    if place.kind == HOST:
        return
    if stream is not None:
        loan.use_on(handle_of(stream), stream)
        return
    if (torch := sys.modules.get("torch")) and torch.cuda._initialized:
        # As Triton does, since current_stream takes 3 us. PyTorch destroys no stream.
        loan.use_on(torch._C._cuda_getCurrentRawStream(place.device), None)
    if cupy := sys.modules.get("cupy"):
        current = cupy.cuda.get_current_stream(place.device)
        loan.use_on(handle_of(current.ptr), current)


def note_dlpack_stream(loan: _core.Loan, place: Place, number: int | None) -> None:
    """DLPack gives only a number. If that is CuPy's stream, it would be destroyed with its object."""
    if number is None or number <= 2:
        loan.use_on(0, None)
    else:
        cupy = sys.modules.get("cupy")
        loan.use_on(number, cupy.cuda.get_current_stream(place.device) if cupy else None)


@contextlib.contextmanager
def capture(place: Place) -> Iterator[tuple[Stream, list[Any]]]:
    """Captures the block's work on a stream that it makes current. The list then has the graph, and after
    it what that needs."""
    graphs: list[Any] = []
    if (torch := sys.modules.get("torch")) and torch.cuda._initialized:
        graphs.append(torch.cuda.CUDAGraph())
        stream = torch.cuda.Stream(place.device)
        with contextlib.ExitStack() as stack:
            stack.enter_context(torch.cuda.device(place.device))
            stack.enter_context(torch.cuda.graph(graphs[0], stream=stream, capture_error_mode="relaxed"))
            if cupy := sys.modules.get("cupy"):  # Or its kernels would run once, outside the graph.
                wrap = getattr(cupy.cuda.Stream, "from_external", None)  # From CuPy 14.
                stack.enter_context(wrap(stream) if wrap else cupy.cuda.ExternalStream(stream.cuda_stream))
                graphs.append(stack.enter_context(_own_pool(cupy)))
            yield stream, graphs
    elif cupy := sys.modules.get("cupy"):
        with (
            cupy.cuda.Device(place.device),
            cupy.cuda.Stream(non_blocking=True) as stream,
            _own_pool(cupy) as pool,
        ):
            stream.begin_capture()
            try:
                yield stream, graphs
            finally:
                graphs += [stream.end_capture(), pool]
    else:
        raise InvalidArgument("to capture a graph, the work must use PyTorch or CuPy")


@contextlib.contextmanager
def _own_pool(cupy: Any) -> Iterator[object]:
    """A graph goes on using what its work has allocated and freed, so nothing else may get that memory."""
    pool = cupy.cuda.MemoryPool()
    with cupy.cuda.using_allocator(pool.malloc):
        yield pool


def capsule_of(array: Any, max_version: tuple[int, int] | None, **options: int | None) -> object:
    try:
        return array.__dlpack__(max_version=max_version, **options)
    except TypeError:  # As the protocol has it for a library from before DLPack 1.
        return array.__dlpack__(**options)


def copy_on_gpu(
    array: object, place: Place, stream: int | None, max_version: tuple[int, int] | None
) -> object:
    """A DLPack capsule that is ready on `stream`. Its memory comes from the pool of PyTorch or CuPy."""
    if (torch := sys.modules.get("torch")) and torch.cuda.is_available():
        with torch.cuda.device(place.device):
            return capsule_of(torch.from_dlpack(array).clone(), max_version, stream=stream)
    if cupy := sys.modules.get("cupy"):
        with cupy.cuda.Device(place.device):
            return capsule_of(cupy.from_dlpack(array).copy(), max_version, stream=stream)
    raise BufferError("a copy on a GPU needs PyTorch or CuPy; take a view, and copy that")
