"""The state of one GPU's units and of the tasks that they run."""

import numpy as np

from archmodel.engine.cache.lines import Cache
from archmodel.engine.compute import program
from archmodel.engine.compute.program import (
    AccessRow,
    Context,
    Lane,
    PoolState,
    SignalRow,
    StepRow,
    TaskRow,
    WaitRow,
)
from archmodel.engine.compute.units import GRAINS, Unit, first_unit, make_units
from archmodel.engine.core.batches import Batches
from archmodel.engine.core.lists import Lists, Queue, make_lists
from archmodel.engine.core.wheel import Wheel
from archmodel.engine.jit import I32, Arena, Ref, Rows, Struct
from archmodel.engine.network.topology import Network
from archmodel.engine.stages import Stages
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.tables import NONE, UnitKind


class Counter(Struct):
    value: int
    next_release: I32  # its tasks in `gpu.releases`, by rising level
    end_release: I32
    waiters: Queue  # running tasks
    lowest_level: int  # that any of them waits for


class Compute(Struct):
    wheel: Ref[Wheel]
    batches: Ref[Batches]
    cache: Ref[Cache]
    network: Ref[Network]
    stages: Ref[Stages]
    rank: int
    units: Rows[Unit]

    tasks: Rows[TaskRow]
    steps: Rows[StepRow]
    accesses: Rows[AccessRow]
    waits: Rows[WaitRow]
    signals: Rows[SignalRow]
    counters: Rows[Counter]  # the last one releases the tasks that wait for nothing
    releases: Rows[I32]
    pools: Rows[PoolState]
    lanes: Rows[Lane]  # by falling priority
    lane_units: Rows[I32]
    continuing: Queue  # tasks, each plus one, that inherit their room and may start
    task_lists: Lists
    contexts: Rows[Context]
    context_lists: Lists
    port_lists: Lists  # of 2 * context + direction

    dispatch_scheduled: bool
    dispatch_pass: int
    tasks_left: int
    repeats_done: int
    last_end_cycle: int


def _load_counters(arena: Arena, plan: Plan, part: GpuPlan, compute: Compute) -> None:
    count, counter = len(plan.counters) + 1, part.tasks["after_counter"]
    level = compute.tasks.array["after_level"]
    counter = np.where((counter == NONE) | (level <= 0), count - 1, counter)
    order = np.lexsort((np.maximum(level, 0), counter))
    bounds = np.searchsorted(counter[order], np.arange(count + 1))
    compute.releases = arena.holding(I32, order)
    compute.counters = arena.table(Counter, next_release=bounds[:-1], end_release=bounds[1:])


def _load_pools(arena: Arena, plan: Plan, compute: Compute) -> None:
    machine, partitions = plan.machine, compute.units.array["partition"]
    compute.pools = arena.rows(PoolState, len(plan.pools))
    lanes: list[tuple[int, int, int]] = []
    lane_units: list[int] = []
    for number, pool in sorted(enumerate(plan.pools), key=lambda pair: -pair[1].priority):
        units = first_unit(machine, pool.kind) + pool.first + np.arange(pool.units)
        deals = machine.compute.deals_to_partitions and pool.kind == UnitKind.COMPUTE
        compute.pools[number].lane, compute.pools[number].deals = len(lanes), deals
        dealt = [units[partitions[units] == each] for each in range(machine.cache.partitions)]
        for members in [units, *dealt] if deals else [units]:
            lanes.append((len(lane_units), len(members), pool.priority))
            lane_units += members.tolist()
    compute.lanes = arena.records(Lane, lanes)
    compute.lane_units = arena.holding(I32, lane_units)


def _load_program(arena: Arena, plan: Plan, part: GpuPlan, compute: Compute) -> None:
    machine, watching = plan.machine, len(compute.cache.crossbar.dram.logs.data) > 0
    units = compute.units.array
    first_units = np.array([first_unit(machine, p.kind) + p.first for p in plan.pools], int)
    own_units = first_units[part.tasks["pool"]]
    compute.tasks = program.load_tasks(arena, plan, part, units["slots"][own_units])
    compute.steps = program.load_steps(arena, plan, part)
    compute.accesses = program.load_accesses(arena, plan, part, watching=watching)
    compute.waits = program.copy_table(arena, WaitRow, part.waits)
    compute.signals = program.copy_table(arena, SignalRow, part.signals)
    compute.tasks_left = len(part.tasks)
    compute.task_lists = make_lists(arena, len(part.tasks))
    _load_counters(arena, plan, part, compute)
    _load_pools(arena, plan, compute)

    slots = compute.tasks.array["slots"]
    smallest = slots.min(initial=GRAINS, where=slots > 0)
    places = int((units["slots"][units["kind"] != UnitKind.HOST] // smallest).sum())
    places += int((slots == 0).sum())
    on_host = int((units["kind"][own_units] == UnitKind.HOST).sum())
    # A persistent workgroup runs two tiles at once, and one may outlast the room that it held.
    workers = int(
        ((part.tasks["follows"] == NONE) & (compute.tasks.array["successor"] != NONE)).sum()
    )
    contexts = min(len(part.tasks), places + on_host + workers)
    compute.contexts = arena.rows(Context, contexts + 1)
    compute.context_lists = make_lists(arena, contexts)
    compute.port_lists = make_lists(arena, 2 * contexts + 1)


def make_compute(
    arena: Arena, plan: Plan, part: GpuPlan, cache: Cache, network: Network, stages: Stages
) -> Compute:
    compute = Compute(
        wheel=cache.wheel,
        batches=cache.batches,
        cache=cache,
        network=network,
        stages=stages,
        rank=part.rank,
        units=make_units(arena, plan.machine, part.rank),
    )
    _load_program(arena, plan, part, compute)
    return compute
