"""Lay an offloaded collective out in memory: where each store lands, and what it sets off.

A *cell* is a chunk on one GPU that awaits a known number of arrivals, from the GEMM or from other
cells. It is cut into blocks. When a block is complete, one task sends it on.
"""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from archmodel.collectives.offload import Offload, Target
from archmodel.collectives.program import Buffer, Place
from archmodel.errors import NotApplicableError
from archmodel.plan import NONE, Access, GpuBuilder, Op, TrafficClass, UnitKind, Wait
from archmodel.plan.software import copy_started, launched, signalled
from archmodel.schemes.draft import Draft
from archmodel.schemes.lowering.tiling import Tiling, blocks_of, tile_bytes
from archmodel.trace.model import ALL_GATHER, REDUCE_SCATTER

KERNEL = -1  # the `cell` of a sender that is no cell
MAX_ADDENDS = 32  # loads that one step sums
DMA_DEPTH = 16  # tiles that a descriptor reads ahead, if the engine's window has room


class Mechanism(NamedTuple):
    """The hardware that completes a cell."""

    tracked: bool  # the tracker counts tiles; else flags count the bytes of a block
    adds: bool  # arrivals add into memory; else they are staged, and the block's task sums them
    cached: bool
    mover: UnitKind  # what runs a block's task
    block_bytes: int
    queued: bool = False  # the host queues each block's copy, and a signal follows it
    sum_kernel: bool = False  # the owner's sums wait for a kernel of their own, after the GEMM


class Landing(NamedTuple):
    """Where one sender's chunk goes. Tiles and counters are the first of the cell's."""

    address: int
    op: Op
    peer: int
    tile: int
    counter: int


class AddressMap:
    def __init__(
        self, draft: Draft, offload: Offload, tiling: Tiling, mechanism: Mechanism
    ) -> None:
        self.draft, self.offload, self.tiling, self.mechanism = draft, offload, tiling, mechanism
        self.blocks = [blocks_of(tiles, mechanism.block_bytes) for tiles in tiling.tiles]
        self.chunk_of: dict[Target, int] = {}  # the chunk of the full buffer that a cell holds
        self.senders: dict[Target, list[Target]] = defaultdict(list)
        self._follow_sends()

        # Each rank numbers its tiles, counters and staging slots cell by cell.
        self._first: dict[Target, list[int]] = {}
        most = np.zeros(3, np.int64)
        for rank, gpu in enumerate(draft.gpus):
            share, used = offload.ranks[rank], np.array([gpu.tiles, 0, 0])
            for cell in (Target(rank, index) for index in range(len(share.cells))):
                blocks = self.blocks[self.chunk_of[cell]]
                self._first[cell] = used.tolist()
                used += len(blocks), blocks.max(initial=-1) + 1, len(self.senders[cell]) - 1
            most = np.maximum(most, used)
        plan = draft.plan
        self._counters = plan.counter("block", int(most[1]))
        self._slot_bytes = int(np.diff(tiling.edges).max())
        slots = offload.scratch_chunks + (0 if mechanism.adds else int(most[2]))
        self._scratch = plan.buffer("relay", max(slots, 1) * self._slot_bytes, watched=True)

    def landing(self, cell: Target, sender: Target) -> Landing:
        own, sender = self._simulated(cell, sender)
        (first_tile, first_block, _), senders = self._first[own], self.senders[own]
        op = Op.UPDATE if self.mechanism.adds and len(senders) > 1 else Op.WRITE
        address = self._copies(cell)[0 if self.mechanism.adds else senders.index(sender)]
        return Landing(address, op, cell.rank, first_tile, self._counters + first_block)

    def complete(self, cell: Target) -> list[Wait]:
        """For each of a cell's blocks, what holds once all its arrivals have landed."""
        chunk = self.chunk_of[cell]
        arrived = tile_bytes(self.tiling.tiles[chunk]) * len(self.senders[cell])
        levels = np.bincount(self.blocks[chunk], None if self.mechanism.tracked else arrived)
        first = self._counters + self._first[cell][1]
        return [Wait(first + block, int(level)) for block, level in enumerate(levels)]

    def is_present(self, cell: Target) -> bool:
        """Whether it is the shard that an all-gather starts from."""
        return self.draft.job.gathers and self.senders[cell][0].cell == KERNEL

    def hops(self, cell: Target) -> int:
        """The sends by which an all-gather's chunk reaches this cell."""
        count = 0
        while not self.is_present(cell):
            (cell,), count = self._simulated(self.senders[cell][0]), count + 1
        return count

    def label(self, gathers: bool = False) -> str:
        if not self.draft.job.reduces:
            return self.draft.job.kind
        return ALL_GATHER if gathers else REDUCE_SCATTER

    def program(self, gpu: GpuBuilder, start: Wait, computed: Wait) -> Wait:
        """Fill a GPU's tracker and DMA table. Returns the moment when all its cells are done."""
        done, count, summing = gpu.counter(), 0, None
        for index in range(len(self.offload.ranks[gpu.rank].cells)):
            cell = Target(gpu.rank, index)
            complete = self.complete(cell)
            if self.mechanism.tracked:
                self._track(gpu, cell, complete)
            ready = [start] * len(complete) if self.is_present(cell) else complete
            if self.mechanism.sum_kernel and self._is_last_sum(cell):
                summing = summing or launched(gpu, computed)
                ready = [gpu.host(summing, wait) for wait in ready]
            self._add_tasks(gpu, cell, ready, done)
            count += len(complete)
        return Wait(done, count)

    def _is_last_sum(self, cell: Target) -> bool:
        return len(self._copies(cell)) > 1 and not self.offload.cell(cell).sends

    def _track(self, gpu: GpuBuilder, cell: Target, complete: list[Wait]) -> None:
        chunk = self.chunk_of[cell]
        tiles = self.tiling.tiles[chunk]
        expected = tile_bytes(tiles) * len(self.senders[cell])
        gpu.track(
            workgroup=tiles["workgroup"],
            wavefront=tiles["wavefront"],
            expected_bytes=expected,
            counter=np.array([wait.counter for wait in complete], int)[self.blocks[chunk]],
        )

    def _add_tasks(self, gpu: GpuBuilder, cell: Target, ready: list[Wait], done: int) -> None:
        """One task for each block. It only marks the arrival if there is nothing to sum or send."""
        mechanism, chunk = self.mechanism, self.chunk_of[cell]
        _, _, sends, gathers = self.offload.ranks[cell.rank].cells[cell.cell]
        copies = self._copies(cell)
        landings = [self.landing(target, cell) for target in sends]
        if len(copies) > 1 and (gathers or not sends):
            landings.append(Landing(copies[0], Op.WRITE, cell.rank, NONE, NONE))
        pool = gpu.plan.pool(UnitKind.HOST)
        if landings:  # ahead of the workgroups that have yet to start
            pool = gpu.plan.pool(mechanism.mover, priority=1)
            if mechanism.queued:
                ready = [self._queued(gpu, cell, wait, len(sends)) for wait in ready]
        spreads = gathers if sends else self._was_gathered(cell)
        tasks = [
            gpu.task(
                pool,
                self.label(spreads),
                traffic_class=TrafficClass.COMMUNICATION,
                after=wait,
                done=done,
                depth=DMA_DEPTH,
            )
            for wait in ready
        ]
        if not landings:
            for task in tasks:
                task.step()
            return
        tiles, blocks = self.tiling.tiles[chunk], self.blocks[chunk]
        offsets: Any = tiles["offset"]
        sizes: list[Any] = [tiles[name] for name in ("row_bytes", "rows", "row_stride")]
        shape = Access(0, *sizes)._replace(cached=mechanism.cached)
        loads, steps = [shape._replace(address=copy + offsets) for copy in copies], []
        while len(loads) > MAX_ADDENDS:  # fold the surplus into the first copy
            folded = loads[0]._replace(op=Op.WRITE, sums=(1 << MAX_ADDENDS) - 1)
            steps.append([*loads[:MAX_ADDENDS], folded])
            del loads[1:MAX_ADDENDS]
        store, numbers = shape._replace(sums=(1 << len(loads)) - 1), np.arange(len(tiles))
        stores = [store._replace(**self.route(to, offsets, numbers, blocks)) for to in landings]
        owners = np.array([task.index for task in tasks], int)[blocks]
        gpu.steps_for_each(owners, [*steps, loads + stores], sync=bool(steps))

    def _queued(self, gpu: GpuBuilder, cell: Target, landed: Wait, copies: int) -> Wait:
        """The start of a block's last copy: there is one for each peer."""
        start = landed if self.is_present(cell) else signalled(gpu, landed)
        for _ in range(copies):
            start = copy_started(gpu, start)
        return start

    def route(self, to: Landing, offset: Any, tile: Any, block: Any) -> dict[str, Any]:
        """The fields of a store, or of an array of stores, that land a tile and count it."""
        fields = {"address": to.address + offset, "op": to.op, "peer": to.peer}
        if to.counter == NONE:
            return fields
        tracked = self.mechanism.tracked
        return fields | ({"tile": to.tile + tile} if tracked else {"landed": to.counter + block})

    def _follow_sends(self) -> None:
        layout = self.offload.layout
        arrivals = []
        for rank in range(len(self.draft.gpus)):
            share = self.offload.ranks[rank]
            shard = rank * layout.chunks_per_rank if self.draft.job.gathers else 0
            kernel = Target(rank, KERNEL)
            arrivals += [(kernel, cell, shard + i) for i, cell in enumerate(share.stores)]
        while arrivals:
            sender, target, chunk = arrivals.pop()
            cell, sender = self._simulated(target, sender)
            chunk = (chunk + (cell.rank - target.rank) * layout.chunks_per_rank) % layout.chunks
            self.senders[cell].append(sender)
            if self.chunk_of.get(cell, chunk) != chunk:
                raise NotApplicableError("the program adds chunks that are not tiled alike")
            if cell not in self.chunk_of:
                self.chunk_of[cell] = chunk
                sends = self.offload.ranks[cell.rank].cells[cell.cell].sends
                arrivals += [(cell, target, chunk) for target in sends]
        for cell, senders in self.senders.items():  # an order that every rank sees alike
            senders.sort(key=lambda s: ((s.rank - cell.rank) % layout.gpus, s.cell))

    def _was_gathered(self, cell: Target) -> bool:
        sender = self.senders[cell][-1]
        return sender.cell != KERNEL and self.offload.cell(sender).gathers

    def _simulated(self, cell: Target, *others: Target) -> list[Target]:
        """In a mirrored plan, the same cells as seen when the first is rank 0's."""
        turn = -cell.rank if self.draft.plan.mirrored else 0
        return [each.turned(turn, self.offload.layout.gpus) for each in (cell, *others)]

    def _copies(self, cell: Target) -> list[int]:
        """The addresses whose sum the cell is: its own, then those of its staging slots."""
        own = self._address(self.offload.cell(cell).place)
        (cell,) = self._simulated(cell)
        first = self.offload.scratch_chunks + self._first[cell][2]
        staged = 0 if self.mechanism.adds else len(self.senders[cell]) - 1
        return [own, *(self._slot(first + index) for index in range(staged))]

    def _address(self, place: Place) -> int:
        buffer, index = place
        if buffer is Buffer.scratch:
            return self._slot(index)
        if buffer is Buffer.output and (output := self.draft.pieces[0].output):
            return output.address + index * (output.size_bytes // self.offload.layout.chunks)
        return int(self.tiling.edges[index])

    def _slot(self, index: int) -> int:
        return self._scratch.address + index * self._slot_bytes
