"""Keep the visits to one line in every `stride`, for a cache that is smaller by as much.

The line is picked by a hash from each run of `stride` lines, so arrays fill the small cache's sets
as evenly as they fill the real one's. The idea is Waldspurger's miniature simulation (ATC 2017).
"""

from collections.abc import Callable
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from archmodel.engine.core.hashing import scatter
from archmodel.engine.core.recorder import AccessRecord, Recorder
from archmodel.engine.jit import I32, U8, Arena, Rows, Struct, entry, inline, kernel
from archmodel.machine.model import Machine
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.tables import LOCAL, Op

FIRST_ROWS = 1 << 19
# Longer turns make a walk faster, and change little while a wave's turn is small beside the cache.
LONGEST_TURN, CACHE_BYTES_FOR_A_REPEAT = 4, 2 << 20
Visits = NDArray[np.void]  # of Visit


class Party(IntEnum):
    """Whose access it is."""

    OPERANDS = 0  # a kernel's load
    OUTPUT = 1  # a kernel's store
    COLLECTIVE = 2  # any other task's, or another GPU's


class Visit(Struct):
    line: int  # its number in the small cache
    partition: I32  # where it looks first; NONE for the line's home
    sectors: U8
    overwritten: U8  # those of them that it need not fetch
    party: U8
    is_store: bool


class Sampler(Struct):
    line_shift: int
    sector_shift: int
    stride_shift: int
    parties: Rows[U8]  # for each access of the plan, after one for those of other GPUs
    visits: Rows[Visit]
    count: int  # may pass the rows that there are


@kernel
def _visit(
    sampler: Sampler, record: AccessRecord, line: int, first_byte: int, end_byte: int
) -> None:
    sampler.count += 1
    if sampler.count <= len(sampler.visits):
        visit, shift = sampler.visits[sampler.count - 1], sampler.sector_shift
        visit.line, visit.partition, visit.is_store = line, record.partition, record.op != Op.READ
        visit.party = sampler.parties[record.access + 1]
        visit.sectors = (2 << (end_byte - 1 >> shift)) - (1 << (first_byte >> shift))
        whole = (1 << (end_byte >> shift)) - (1 << (first_byte + (1 << shift) - 1 >> shift))
        visit.overwritten = max(whole, 0) if record.op == Op.WRITE else 0


@inline
def _sample(sampler: Sampler, record: AccessRecord, start: int, row_bytes: int) -> None:
    line_shift, stride = sampler.line_shift, 1 << sampler.stride_shift
    run_shift, line_bytes = line_shift + sampler.stride_shift, 1 << line_shift
    for _ in range(record.rows):
        end = start + row_bytes
        for run in range(start >> run_shift, (end - 1 >> run_shift) + 1):
            kept = (run << run_shift) + (scatter(run, stride) << line_shift)
            first_byte, end_byte = max(start - kept, 0), min(end - kept, line_bytes)
            if first_byte < end_byte:
                _visit(sampler, record, run, first_byte, end_byte)
        start += record.row_stride


@entry
def sample_records(sampler: Sampler, recorder: Recorder) -> None:
    for index in range(recorder.access_count):
        record = recorder.accesses[index]
        _sample(sampler, record, record.address, record.row_bytes)


class WalkedStep(Struct):
    repeat: int
    first_access: I32
    end_access: I32


class Workgroup(Struct):
    step: I32
    end_step: I32
    repeat: int


class Walk(Struct):
    workgroups: Rows[Workgroup]
    running: Rows[I32]  # a workgroup for each place on the GPU
    steps: Rows[WalkedStep]
    accesses: Rows[AccessRecord]
    repeat_strides: Rows[int]
    turn: int  # repeats


@inline
def _sample_repeats(sampler: Sampler, walk: Walk, index: int, first: int, count: int) -> None:
    access, stride = walk.accesses[index], walk.repeat_strides[index]
    joined = count if stride == access.row_bytes else 1
    for repeat in range(first, first + count, joined):
        _sample(sampler, access, access.address + repeat * stride, joined * access.row_bytes)


@entry
def sample_walk(sampler: Sampler, walk: Walk) -> None:
    """Workgroups take turns of a few repeats. When one ends, the next takes its place."""
    launched = left = len(walk.running)
    while left:
        for place in range(len(walk.running)):
            workgroup = walk.workgroups[walk.running[place]]
            if workgroup.step == workgroup.end_step:
                continue
            step = walk.steps[workgroup.step]
            count = min(walk.turn, step.repeat - workgroup.repeat)
            for index in range(step.first_access, step.end_access):
                _sample_repeats(sampler, walk, index, workgroup.repeat, count)
            workgroup.repeat += count
            if workgroup.repeat >= step.repeat:
                workgroup.step, workgroup.repeat = workgroup.step + 1, 0
            if workgroup.step == workgroup.end_step:
                if launched < len(walk.workgroups):
                    walk.running[place] = launched
                    launched += 1
                else:
                    left -= 1


def parties_of(part: GpuPlan) -> NDArray[np.int64]:
    in_kernel = part.tasks["in_kernel"][part.steps["task"][part.accesses["step"]]]
    own = np.where(part.accesses["op"] == Op.READ, Party.OPERANDS, Party.OUTPUT)
    return np.append(Party.COLLECTIVE, np.where(in_kernel, own, Party.COLLECTIVE))


class Sampling:
    def __init__(self, machine: Machine, stride: int, parties: NDArray[np.int64]) -> None:
        self._arena, self._pieces = Arena(), list[Visits]()
        self._sampler = Sampler(
            line_shift=machine.cache.line_bytes.bit_length() - 1,
            sector_shift=machine.cache.sector_bytes.bit_length() - 1,
            stride_shift=stride.bit_length() - 1,
            parties=self._arena.holding(U8, parties),
            visits=self._arena.rows(Visit, FIRST_ROWS),
        )

    def add(self, sample: Callable[[Sampler], None]) -> None:
        """`sample` is called again if the visits did not fit."""
        sampler = self._sampler
        sampler.count = 0
        sample(sampler)
        if sampler.count > len(sampler.visits):
            self._arena.grow(sampler.visits, 2 * sampler.count)
            sampler.count = 0
            sample(sampler)
        self._pieces.append(sampler.visits.array[: sampler.count].copy())

    def visits(self) -> Visits:
        return np.concatenate([self._sampler.visits.array[:0], *self._pieces])


def _dealt_partitions(plan: Plan) -> NDArray[np.int64]:
    """For each task, as if each kernel's workgroups took their pool's units in turn."""
    tasks, machine = plan.parts[0].tasks, plan.machine
    of_unit = np.array(machine.cache.partitions_of(machine.compute.units))
    partitions = np.zeros(len(tasks), np.int64)
    for own in _kernels(tasks):
        pool = plan.pools[tasks["pool"][own[0]]]
        partitions[own] = of_unit[pool.first + np.arange(len(own)) % pool.units]
    return partitions


def _kernels(tasks: NDArray[np.void]) -> list[NDArray[np.intp]]:
    own = np.flatnonzero(tasks["in_kernel"])
    return [own[tasks["stage"][own] == stage] for stage in np.unique(tasks["stage"][own])]


def walked_visits(plan: Plan, stride: int) -> Visits:
    """What the first GPU's kernels visit, if all their resident workgroups keep in step."""
    part = plan.parts[0]
    tasks, rows = part.tasks, part.accesses
    sampling, arena = Sampling(plan.machine, stride, parties_of(part)), Arena()
    first_step = np.searchsorted(part.steps["task"], np.arange(len(tasks) + 1))
    first_access = np.searchsorted(rows["step"], np.arange(len(part.steps) + 1))
    walk = Walk(
        steps=arena.table(
            WalkedStep,
            repeat=part.steps["repeat"],
            first_access=first_access[:-1],
            end_access=first_access[1:],
        ),
        accesses=arena.table(
            AccessRecord,
            **{name: rows[name] for name in ("address", "row_stride", "row_bytes", "op")},
            rows=rows["rows"] * (rows["cached"] != 0) * (rows["peer"] == LOCAL),
            access=np.arange(len(rows)),
            partition=_dealt_partitions(plan)[part.steps["task"][rows["step"]]],
        ),
        repeat_strides=arena.holding(int, rows["repeat_stride"]),
        turn=min(max(plan.machine.cache.size // CACHE_BYTES_FOR_A_REPEAT, 1), LONGEST_TURN),
    )
    for own in _kernels(tasks):

        def sample(sampler: Sampler, own: NDArray[np.intp] = own) -> None:
            places = min(plan.places_of(tasks[own[0]]), len(own))
            walk.workgroups = arena.table(
                Workgroup, step=first_step[own], end_step=first_step[own + 1]
            )
            walk.running = arena.holding(I32, np.arange(places))
            sample_walk(sampler, walk)

        sampling.add(sample)
    return sampling.visits()
