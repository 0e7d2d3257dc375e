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
from archmodel.plan import NONE, Access, GpuBuilder, Op, Tile, TrafficClass, UnitKind, Wait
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
    queued: bool = False  # the host queues each block's copy, so each pays `dma.start_ns`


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
        for rank, share in enumerate(offload.ranks):
            used = np.array([draft.gpus[0 if draft.plan.mirrored else rank].tiles, 0, 0])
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
        first_tile, first_block, _ = self._first[cell]
        senders = self.senders[cell]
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

    def label(self, gathers: bool = False) -> str:
        if not self.draft.job.reduces:
            return self.draft.job.kind
        return ALL_GATHER if gathers else REDUCE_SCATTER

    def program(self, gpu: GpuBuilder, start: Wait) -> Wait:
        """Fill a GPU's tracker and DMA table. Returns the moment when all its cells are done."""
        done, count = gpu.counter(), 0
        for index in range(len(self.offload.ranks[gpu.rank].cells)):
            cell = Target(gpu.rank, index)
            complete = self.complete(cell)
            if self.mechanism.tracked:
                self._track(gpu, cell, complete)
            ready = [start] * len(complete) if self.is_present(cell) else complete
            self._add_tasks(gpu, cell, ready, done)
            count += len(complete)
        return Wait(done, count)

    def _track(self, gpu: GpuBuilder, cell: Target, complete: list[Wait]) -> None:
        chunk = self.chunk_of[cell]
        tiles = self.tiling.tiles[chunk]
        expected = tile_bytes(tiles) * len(self.senders[cell])
        columns = (tiles["workgroup"], tiles["wavefront"], expected, self.blocks[chunk])
        for workgroup, wavefront, size_bytes, block in np.stack(columns, axis=1).tolist():
            gpu.tile(Tile(workgroup, wavefront, size_bytes, complete[block].counter))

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
                start_ns = len(sends) * gpu.plan.machine.dma.start_ns  # one copy for each peer
                ready = [gpu.host(wait, delay_ns=start_ns) for wait in ready]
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
        tiles = zip(self.tiling.tiles[chunk].tolist(), self.blocks[chunk].tolist(), strict=True)
        for index, ((offset, row_bytes, rows, row_stride, *_), block) in enumerate(tiles):
            shape = Access(0, row_bytes, rows, row_stride, cached=mechanism.cached)
            loads = [shape._replace(address=copy + offset) for copy in copies]
            in_turn = len(loads) > MAX_ADDENDS
            while len(loads) > MAX_ADDENDS:  # fold the surplus into the first copy
                folded = loads[0]._replace(sums=(1 << MAX_ADDENDS) - 1)
                tasks[block].step(loads=loads[:MAX_ADDENDS], stores=[folded], sync=True)
                del loads[1:MAX_ADDENDS]
            store = shape._replace(sums=(1 << len(loads)) - 1)
            stores = [store._replace(**self.route(to, offset, index, block)) for to in landings]
            tasks[block].step(loads=loads, stores=stores, sync=in_turn)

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
        for rank, share in enumerate(self.offload.ranks):
            shard = rank * layout.chunks_per_rank if self.draft.job.gathers else 0
            kernel = Target(rank, KERNEL)
            arrivals += [(kernel, cell, shard + i) for i, cell in enumerate(share.stores)]
        while arrivals:
            sender, cell, chunk = arrivals.pop()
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
        rank, sender = self.senders[cell][-1]
        return sender != KERNEL and self.offload.ranks[rank].cells[sender].gathers

    def _copies(self, cell: Target) -> list[int]:
        """The addresses whose sum the cell is: its own, then those of its staging slots."""
        own = self._address(self.offload.ranks[cell.rank].cells[cell.cell].place)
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
