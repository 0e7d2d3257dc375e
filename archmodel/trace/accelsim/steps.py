"""Cut a warp's instructions into steps: loads, then whatever uses them, then stores.

Step i of a workgroup is step i of all its warps.
"""

import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from archmodel.trace.accelsim.instructions import BULK_COPIES, SECTOR_BYTES, Instruction
from archmodel.trace.model import LOAD, PAGE_BYTES, STORE

_WAITS_FOR_ALL_LOADS = {"bar", "depbar"}


@dataclass
class Step:
    flops: Counter[str] = field(default_factory=Counter)  # by type
    accesses: list[tuple[int, ...]] = field(default_factory=list)  # ACCESS rows without `step`


class Warp:
    def __init__(self, number: int) -> None:
        self.number, self.steps = number, [Step()]
        self._loading = set[str]()  # registers
        self._next_load_waits = self._next_product_waits = False
        self._polls = self._copies = self._has_copy_in_step = False

    @property
    def is_consumer(self) -> bool:
        """Whether it works on what another warp's bulk copies bring."""
        return self._polls and not self._copies and any(step.flops for step in self.steps)

    def add(self, instruction: Instruction, ops: Sequence[int]) -> None:
        """`ops` is what the instruction does to global memory."""
        if instruction.name in _WAITS_FOR_ALL_LOADS or self._loading & instruction.sources:
            self._next_load_waits = True
        if instruction.name == "syncs" and "phasechk" in instruction.modifiers:
            # A wait on an mbarrier is for the next stage of a pipeline, full or empty.
            self._polls = True
            self._next_load_waits |= self._has_copy_in_step
            self._next_product_waits = bool(self.steps[-1].flops)
        if instruction.matrix:
            if self._next_product_waits:
                self._begin_step()
            self.steps[-1].flops[instruction.matrix.type] += instruction.matrix.flops
        for op in ops:
            is_copy = op == LOAD and instruction.name in BULK_COPIES
            if is_copy and self.steps == [Step()]:  # the barrier after set-up ends no stage
                self._next_load_waits = False
            if op == LOAD and self._next_load_waits:
                self._begin_step()
            if is_copy:
                self._copies = self._has_copy_in_step = True
            self._loading |= instruction.destinations
            self._next_load_waits |= op == STORE
            shapes = _shapes(instruction.sectors)
            self.steps[-1].accesses += ((self.number, op, *shape, 0) for shape in shapes)

    def _begin_step(self) -> None:
        self.steps.append(Step())
        self._loading = set()
        self._next_load_waits = self._next_product_waits = self._has_copy_in_step = False


def merged(warps: Sequence[Warp]) -> list[Step]:
    """A workgroup's steps.

    Consumers that take turns each see only some of the stages, so theirs are spread over all.
    """
    steps = [Step() for _ in range(max((len(warp.steps) for warp in warps), default=1))]
    for warp in warps:
        spread = len(steps) if warp.is_consumer else len(warp.steps)
        for count, own in enumerate(warp.steps, 1):
            step = steps[count * spread // len(warp.steps) - 1]
            step.flops.update(own.flops)
            step.accesses += own.accesses
    return steps


def _shapes(sectors: Sequence[int]) -> Iterator[tuple[int, int, int, int]]:
    """Few (address, row_bytes, rows, row_stride) that cover the sectors, each within a page."""
    for _, page in itertools.groupby(sectors, lambda sector: sector * SECTOR_BYTES // PAGE_BYTES):
        starts: list[int] = []
        sizes: list[int] = []
        for sector in page:
            if starts and starts[-1] + sizes[-1] == sector * SECTOR_BYTES:
                sizes[-1] += SECTOR_BYTES
            else:
                starts.append(sector * SECTOR_BYTES)
                sizes.append(SECTOR_BYTES)
        strides = {later - earlier for earlier, later in itertools.pairwise(starts)}
        if len(strides) == len(set(sizes)) == 1:
            yield starts[0], sizes[0], len(starts), strides.pop()
        else:
            yield from ((start, size, 1, 0) for start, size in zip(starts, sizes, strict=True))
