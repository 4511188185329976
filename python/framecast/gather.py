"""Many sources' frames, side by side."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from . import _core, _dtypes
from ._cuda import Place, Stream, note_streams
from ._layout import Frames, Layout
from ._reader import Reader
from ._waits import wait, wait_async
from .payload import Payload, Piece
from .values import Account, Description


@dataclass(frozen=True)
class GatherStats:
    """In frames, but for `blocks`.

    `late` ones came after their block had gone, came twice, or were far out of step. `others` are of sources
    that it does not gather. `copied` ones are present, and had landed outside their blocks.
    """

    blocks: int
    present: int
    absent: int
    late: int
    others: int
    copied: int


class Block(Payload):
    """The loan of some indices of every source, as (depth, sources, a frame's shape). It is yours to change.

    Absent frames are zeros.

    Attributes:
        index: That of its first row.
        step: From one row's index to the next.
        rows: The depth, unless a run ended within the block. Further rows are absent.
        present: Booleans, as (depth, sources), in host memory.
        description: Of the whole block, with its first publisher's attributes.
    """

    __slots__ = ("_flags_offset", "description", "index", "present", "rows", "step")

    def __init__(self, loan: _core.Loan, facts: "_core.BlockFacts", place: Place, blocks: Frames) -> None:
        super().__init__(loan, place, blocks.most_bytes, blocks.largest)
        self.description: Description = blocks.description
        self.index, self.step, self.rows, flags, self._flags_offset = facts
        self.present: NDArray[np.bool_] = np.frombuffer(flags, np.bool_).reshape(self.description.shape[:2])

    @property
    def present_in_memory(self) -> Payload:
        """`present`, where the block lies, and so for a GPU's kernels."""
        layout = Layout.of(self.present.shape, _dtypes.BY_NAME["bool"])
        flags = self.present.reshape(-1).view(np.uint8)
        return Piece(self._held().part(self._flags_offset), self._place, layout.extent, layout, lambda: flags)

    def __repr__(self) -> str:
        return f"<Block at {self.index}: {self._summary()}>"


class Gather(Reader[Block]):
    """Gives blocks of many sources' frames, aligned by index. `Client.gather` makes it.

    Frames move only while it is waited on. `for` and `async for` give its blocks
    until the stream ends. It closes when its `with` block ends, when it is dropped, or at exit.

    Attributes:
        stream: The stream's name.
        memory: Where its blocks lie.
    """

    def __init__(self, core: _core.Gather, stream: str, place: Place) -> None:
        self._core = core
        self._place = place
        self._blocks: Frames | None = None
        self.stream = stream
        self.memory = str(place)
        super().__init__()

    def _block(self, got: "tuple[_core.Loan, _core.BlockFacts]", stream: Stream) -> Block:
        loan, facts = got
        self._blocks = self._blocks or Frames(Description._of(_core.describe_block(loan)))
        if stream is not None:
            note_streams(loan, self._place, stream)
        return Block(loan, facts, self._place, self._blocks)

    def next(self, timeout: float | None = None, *, stream: Stream = None) -> Block:
        """Waits for the next block, which any stream may read. It raises as `Subscriber.next` does.

        It is reused only after the work on `stream`, and on each stream on which a view of it is made.
        """
        return self._block(wait(self._alone(self._core.next), timeout), stream)

    async def next_async(self, timeout: float | None = None, *, stream: Stream = None) -> Block:
        """`next`, for asyncio. Cancelling it loses no block."""
        return self._block(await wait_async(self._alone(self._core.next), timeout), stream)

    def stats(self) -> GatherStats:
        """Its counters."""
        return GatherStats(*self._core.stats())

    def accounts(self) -> list[Account]:
        """One for each publisher, present or recent."""
        return [Account._of(account) for account in self._core.accounts()]

    def _leave(self) -> None:
        self._core.close()

    def __repr__(self) -> str:
        return f"<Gather of {self.stream} in {self.memory}>"
