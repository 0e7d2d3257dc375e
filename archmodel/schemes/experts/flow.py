"""Move and sum vectors between irregular places, on all GPUs at once, as arrays.

A *move* is one step: it loads some vectors, and stores their sum to some places. A *block* of moves
starts once its gate is open and all that other moves store for it has landed.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from archmodel.plan import NONE, Access, GpuBuilder, Op, PlanBuilder, UnitKind, Wait, tables
from archmodel.plan.tables import Step, Task, TrafficClass
from archmodel.workloads.experts.layout import places_in
from archmodel.workloads.experts.routing import Indices

Flags = NDArray[np.bool_]
Times = NDArray[np.float64]  # an order, whose whole part is the piece
TOKENS_IN_FLIGHT = 16


class Mover(NamedTuple):
    """What runs the moves."""

    kind: UnitKind
    block_tokens: int
    cached: bool
    tracked: bool = False  # T3's tracker counts what lands; else flags do
    # For each piece, thread blocks that keep a unit each. If none, every block is a task.
    units: Sequence[int] = ()
    sending: int = 1  # such tasks that may send at once, so that the first tokens arrive first


class Target:
    """Items that await stores. Those of one GPU that are in the same `block` share a counter."""

    def __init__(self, gpu: Indices, block: Indices, gpus: int) -> None:
        self.gpu, self.block, self.gpus = gpu, block, gpus
        self.arrivals: list[Indices] = []  # the item of each store
        self.first_counter = NONE
        self.levels = np.zeros((gpus, 0), np.int64)  # [gpu, block]; 0 if nothing comes

    def waits(self, rank: int) -> list[Wait | None]:
        levels = enumerate(self.levels[rank].tolist(), self.first_counter)
        return [Wait(counter, level) if level else None for counter, level in levels]


class _Stores(NamedTuple):
    item: Indices
    gpu: Indices
    address: Indices
    op: Indices
    target: Target | None
    target_item: Indices
    note_bytes: int  # if it is no vector, but overhead


class Moves(Target):
    """A move for each `chosen` item. What is said of any other item is dropped."""

    def __init__(self, chosen: Flags, gpu: Indices, when: Times, tie: Indices, gpus: int) -> None:
        super().__init__(gpu, np.full(len(gpu), NONE), gpus)
        self.chosen, self.piece = chosen, when.astype(np.int64)
        items = np.flatnonzero(chosen)
        self.order = items[np.lexsort((tie[items], when[items], gpu[items]))]
        self.gate = np.zeros(len(gpu), np.int64)
        self.loads: list[tuple[Indices, Indices]] = []
        self.stores: list[_Stores] = []
        self.workers: Sequence[int] = ()  # its share of `Mover.units`
        self.first_release = NONE  # of a counter for each block, which counts its conditions

    def load(self, item: Indices, address: Indices, gate: Indices | None = None) -> None:
        own = self.chosen[item]
        self.loads.append((item[own], address[own]))
        if gate is not None:
            np.maximum.at(self.gate, item[own], gate[own])

    def store(
        self,
        item: Indices,
        gpu: Indices,
        address: Indices,
        target: Target | None = None,
        target_item: Indices | None = None,
        *,
        op: ArrayLike = Op.WRITE,
        note_bytes: int = 0,
    ) -> None:
        own = self.chosen[item]
        to = (item if target_item is None else target_item)[own]
        ops = np.broadcast_to(op, len(item))[own]
        self.stores.append(_Stores(item[own], gpu[own], address[own], ops, target, to, note_bytes))
        if target:
            target.arrivals.append(to)

    def work(self) -> Indices:
        """For each item, the vectors that it loads or those that it stores, whichever are more."""
        loaded = [item for item, _ in self.loads]
        stored = [each.item for each in self.stores if not each.note_bytes]
        return np.maximum(*(_count(items, len(self.gpu)) for items in (loaded, stored)))


class Flow:
    """Declare moves and targets, `seal` them, and `add` them to each GPU."""

    def __init__(self, plan: PlanBuilder, label: str, vector_bytes: int, mover: Mover) -> None:
        self.plan, self.label, self.vector_bytes, self.mover = plan, label, vector_bytes, mover
        self._moves: list[Moves] = []
        self._targets: list[Target] = []
        self._work: dict[Moves, Indices] = {}
        self._tile_of_counter = np.zeros(plan.gpus, np.int64)  # their difference, on each GPU

    def moves(self, chosen: Flags, gpu: Indices, when: Times, tie: Indices) -> Moves:
        """No move may feed another of the same call, since a block could then wait for itself."""
        moves = Moves(chosen, gpu, when, tie, self.plan.gpus)
        if chosen.any():
            self._moves.append(moves)
        self._targets.append(moves)
        return moves

    def target(self, gpu: Indices, block: Indices) -> Target:
        self._targets.append(Target(gpu, block, self.plan.gpus))
        return self._targets[-1]

    def seal(self) -> None:
        self._work = {moves: moves.work() for moves in self._moves}
        totals = [int(work.sum()) for work in self._work.values()]
        shares = [_shared_out(units, totals) for units in self.mover.units]
        for number, moves in enumerate(self._moves):
            moves.workers = [share[number] for share in shares]
            self._cut(moves)
            blocks = int(moves.block.max()) + 1
            moves.first_release = self.plan.counter((self.label, "release", number), blocks)
        for number, target in enumerate(self._targets):
            self._count_arrivals(target, (self.label, number))

    def _cut(self, moves: Moves) -> None:
        """Into blocks of about equal work, and as many for each worker."""
        order = moves.order
        gpu, piece, work = moves.gpu[order], moves.piece[order], self._work[moves][order]
        firsts = np.flatnonzero(places_in(gpu * (piece.max() + 1) + piece) == 0)
        run = np.repeat(np.arange(len(firsts)), np.diff(firsts, append=len(order)))
        before, totals = np.cumsum(work) - work, np.add.reduceat(work, firsts)
        workers = np.array(moves.workers)[piece[firsts]] if moves.workers else 1
        counts = -(-totals // (workers * self.mover.block_tokens)) * workers
        within = (before - before[firsts][run]) * counts[run] // totals[run]
        number = np.cumsum((np.diff(run, prepend=-1) != 0) | (np.diff(within, prepend=-1) != 0))
        moves.block[order] = number - number[np.searchsorted(gpu, gpu)]

    def _count_arrivals(self, target: Target, name: object) -> None:
        plan, blocks = self.plan, int(target.block.max(initial=0)) + 1
        places = [target.gpu[items] * blocks + target.block[items] for items in target.arrivals]
        counts = _count(places, plan.gpus * blocks).reshape(plan.gpus, blocks)
        target.levels = np.minimum(counts, 1) if self.mover.tracked else counts * self.vector_bytes
        if not counts.any():
            return
        target.first_counter = first = plan.counter(name, blocks)
        for gpu in plan.parts if self.mover.tracked else ():
            self._tile_of_counter[slice(None) if plan.mirrored else gpu.rank] = gpu.tiles - first
            counters = first + np.arange(blocks)
            expected_bytes = counts[gpu.rank] * self.vector_bytes
            gpu.track(workgroup=counters, expected_bytes=expected_bytes, counter=counters)

    def count_for(self, target: Target, items: Indices) -> dict[str, Indices]:
        """The field that makes stores count for these items."""
        counter = target.first_counter + target.block[items]
        if self.mover.tracked:
            return {"tile": counter + self._tile_of_counter[target.gpu[items]]}
        return {"landed": counter}

    def add(
        self, gpu: GpuBuilder, gates: Sequence[Wait], pool: int, piece: int | None = None
    ) -> Wait:
        """One GPU's moves, or one piece's. The first gate is the launch. Returns their end."""
        ends = []
        for moves in self._moves:
            first, end = np.searchsorted(moves.gpu[moves.order], [gpu.rank, gpu.rank + 1])
            items = moves.order[first:end]
            items = items if piece is None else items[moves.piece[items] == piece]
            if len(items):
                ends.append(self._add_moves(gpu, moves, items, gates, pool))
        return gpu.host(gates[0], *ends)

    def _add_moves(
        self, gpu: GpuBuilder, moves: Moves, items: Indices, gates: Sequence[Wait], pool: int
    ) -> Wait:
        done, accesses = gpu.counter(), self._accesses(moves, items)
        plan, machine = self.plan, self.plan.machine
        blocks, firsts, block = np.unique(
            moves.block[items], return_index=True, return_inverse=True
        )
        # [block, condition]: a counter and its level, which is 0 if there is nothing to wait for
        conditions = np.zeros((len(blocks), 3, 2), np.int64)
        opened, landed, turn = conditions.transpose(1, 0, 2)
        opened[:] = np.array(gates)[np.maximum.reduceat(moves.gate[items], firsts), :2]
        landed[:] = np.transpose([moves.first_counter + blocks, moves.levels[gpu.rank, blocks]])
        labels = plan.source(self.label), plan.phase(self.label), TrafficClass.COMMUNICATION
        task = Task(pool, *labels, done=done, depth=TOKENS_IN_FLIGHT, stage=plan.stage)
        steps = _filled(len(items), Step(0), tables.STEP)
        waits = None
        if moves.workers:
            count = min(moves.workers[moves.piece[items[0]]], len(blocks))
            tasks = _filled(count, task._replace(slots=machine.compute.workgroups), tables.TASK)
            tasks["after_counter"], tasks["after_level"], _ = gates[0]
            moved_bytes = self._work[moves][items] * self.vector_bytes
            steps["delay_ps"] = np.rint(1000 * moved_bytes / machine.experts.unit_gb_per_s)
            waiter, which = np.nonzero(conditions[..., 1] > 0)
            waits = np.zeros(len(waiter), tables.WAIT)
            waits["step"] = firsts[waiter]
            waits["counter"], waits["level"] = conditions[waiter, which].T
        else:
            if (accesses["peer"][accesses["op"] != Op.READ] != gpu.rank).any():
                turn[:, 0], turn[:, 1] = done, np.arange(len(blocks)) + 1 - self.mover.sending
            tasks = _filled(len(blocks), task, tables.TASK)
            releases = _joined(gpu, conditions, moves.first_release + blocks)
            tasks["after_counter"], tasks["after_level"] = releases.T
        steps["task"] = block % len(tasks)
        gpu.extend(tasks, steps, accesses, waits)
        return Wait(done, len(tasks))

    def _accesses(self, moves: Moves, items: Indices) -> NDArray[np.void]:
        step_of = np.full(len(moves.gpu), NONE)
        step_of[items] = np.arange(len(items))
        vector = np.array(
            (0, *Access(0, self.vector_bytes, cached=self.mover.cached)), tables.ACCESS
        )

        def rows(item: Indices, address: Indices) -> tuple[NDArray[np.void], Indices]:
            own = np.flatnonzero(step_of[item] != NONE)
            table = np.full(len(own), vector)
            table["step"], table["address"] = step_of[item[own]], address[own]
            return table, own

        found = [rows(*load)[0] for load in moves.loads]
        addends = _count([table["step"] for table in found], len(items))
        for each in moves.stores:
            table, own = rows(each.item, each.address)
            table["peer"], table["op"] = each.gpu[own], each.op[own]
            if each.note_bytes:
                table["row_bytes"], table["overhead"] = each.note_bytes, True
            else:
                table["sums"] = (1 << addends[table["step"]]) - 1
            if each.target:
                for name, value in self.count_for(each.target, each.target_item[own]).items():
                    table[name] = value
            found.append(table)
        return np.concatenate(found)


def _filled(count: int, row: tuple[int, ...], dtype: np.dtype[np.void]) -> NDArray[np.void]:
    return np.full(count, np.array(tuple(row), dtype))


def _joined(gpu: GpuBuilder, conditions: Indices, counters: Indices) -> Indices:
    """As `gpu.host` for many: for each row, a counter and a level that stand for all of it."""
    plan, counts = gpu.plan, (conditions[..., 1] > 0).sum(axis=1, keepdims=True)
    row, which = np.nonzero((conditions[..., 1] > 0) & (counts > 1))
    task = Task(
        plan.pool(UnitKind.HOST), plan.source("host"), plan.phase("launch"), stage=plan.stage
    )
    tasks, steps = _filled(len(row), task, tables.TASK), _filled(len(row), Step(0), tables.STEP)
    tasks["after_counter"], tasks["after_level"] = conditions[row, which].T
    tasks["done"], steps["task"] = counters[row], np.arange(len(row))
    gpu.extend(tasks, steps, np.zeros(0, tables.ACCESS))
    return np.where(counts > 1, np.column_stack([counters, counts]), conditions[:, 0])


def _count(parts: Sequence[Indices], length: int) -> Indices:
    return np.bincount(np.concatenate([np.zeros(0, np.int64), *parts]), minlength=length)


def _shared_out(units: int, work: Sequence[int]) -> list[int]:
    """One for each, and every further unit to whichever has the most work for a unit."""
    shares = [1] * len(work)
    for _ in range(units - len(work) if work else 0):
        shares[max(range(len(work)), key=lambda i: work[i] / shares[i])] += 1
    return shares
