"""The whole machine's state, built from a plan."""

import numpy as np

from archmodel.engine import program
from archmodel.engine.adaptive import Pace, make_pace
from archmodel.engine.batches import Batch
from archmodel.engine.cache import Cache, make_cache
from archmodel.engine.counters import Counter
from archmodel.engine.crossbar import Crossbar, make_crossbar
from archmodel.engine.dram.address import make_address_map
from archmodel.engine.dram.state import Controllers, make_controllers, make_room_for_requests
from archmodel.engine.jit import I32, Arena, Rows, Struct
from archmodel.engine.lists import Lists, make_lists, make_room
from archmodel.engine.logs import Logs
from archmodel.engine.program import (
    AccessRow,
    Context,
    PoolState,
    SignalRow,
    StepRow,
    TaskRow,
    WaitRow,
)
from archmodel.engine.samples import Samples, make_samples
from archmodel.engine.threshold import Threshold, make_threshold
from archmodel.engine.topology import Network, make_network, shortest_latency_cycles
from archmodel.engine.tracker import Tracker, make_tracker
from archmodel.engine.units import Unit, first_unit, make_units
from archmodel.engine.wheel import Wheel, make_wheel
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.tables import LOCAL, MAX_DEPTH, NONE, UnitKind

SPARE_ITEMS = 512  # covers what any one event takes, beyond what the plan's size bounds


class Gpu(Struct):
    rank: int
    wheel: Wheel
    units: Rows[Unit]
    cache: Cache
    crossbar: Crossbar
    dram: Controllers
    threshold: Threshold
    pace: Pace
    tracker: Tracker
    network: Network
    samples: Samples
    hit_cycles: int

    tasks: Rows[TaskRow]
    steps: Rows[StepRow]
    accesses: Rows[AccessRow]
    waits: Rows[WaitRow]
    signals: Rows[SignalRow]
    counters: Rows[Counter]  # the last one releases the tasks that wait for nothing
    releases: Rows[I32]
    pools: Rows[PoolState]
    pool_order: Rows[I32]  # by falling priority
    task_lists: Lists
    contexts: Rows[Context]
    context_lists: Lists
    port_lists: Lists  # of 2 * context + direction
    batches: Rows[Batch]
    batch_lists: Lists
    event_margin: int

    start_cycle: int
    window_end_cycle: int  # 0 between windows
    dispatch_scheduled: bool
    dispatch_pass: int
    tasks_left: int
    repeats_done: int
    last_end_cycle: int
    work: int  # events and requests since Python last looked


class System(Struct):
    gpus: Rows[Gpu]
    epoch_cycles: int  # no message takes less, so each GPU can run this long alone
    epoch_end_cycle: int
    shares: int  # threads; each takes every `shares`-th GPU
    end_cycle: float  # of the last task or the last burst
    started: bool
    exchanging: bool
    idle: bool  # nothing is left to happen
    ended: bool  # and the idle channels have caught up


def _load_counters(arena: Arena, plan: Plan, part: GpuPlan, gpu: Gpu) -> None:
    count, counter = len(plan.counters) + 1, part.tasks["after_counter"]
    level = gpu.tasks.array["after_level"]
    counter = np.where((counter == NONE) | (level <= 0), count - 1, counter)
    order = np.lexsort((np.maximum(level, 0), counter))
    bounds = np.searchsorted(counter[order], np.arange(count + 1))
    gpu.releases = arena.holding(I32, order)
    gpu.counters = arena.table(Counter, next_release=bounds[:-1], end_release=bounds[1:])


def _load_program(arena: Arena, plan: Plan, part: GpuPlan, gpu: Gpu) -> None:
    machine = plan.machine
    gpu.tasks = program.load_tasks(arena, part)
    gpu.steps = program.load_steps(arena, plan, part)
    gpu.accesses = program.load_accesses(arena, plan, part, watching=len(gpu.dram.logs.data) > 0)
    gpu.waits = program.copy_table(arena, WaitRow, part.waits)
    gpu.signals = program.copy_table(arena, SignalRow, part.signals)
    gpu.tasks_left = len(part.tasks)
    gpu.task_lists = make_lists(arena, len(part.tasks))
    _load_counters(arena, plan, part, gpu)
    gpu.pools = arena.records(
        PoolState,
        [(first_unit(machine, p.kind) + p.first, p.units, p.priority) for p in plan.pools],
    )
    priorities = np.array([pool.priority for pool in plan.pools])
    gpu.pool_order = arena.holding(I32, np.argsort(-priorities, kind="stable"))

    kinds = np.array([pool.kind for pool in plan.pools], int)[part.tasks["pool"]]
    units = gpu.units.array
    slots = int(units["capacity"][units["kind"] != UnitKind.HOST].sum())
    contexts = min(len(part.tasks), slots + int((kinds == UnitKind.HOST).sum()))
    gpu.contexts = arena.rows(Context, contexts + 1)
    gpu.context_lists = make_lists(arena, contexts)
    gpu.port_lists = make_lists(arena, 2 * contexts + 1)

    remote = part.signals["step"][part.signals["peer"] != LOCAL]
    messages = (MAX_DEPTH * int(np.bincount(remote).max(initial=0)) + 2) * plan.gpus + SPARE_ITEMS
    gpu.batches = arena.rows(Batch, 4 * messages + 1)
    gpu.batch_lists = make_lists(arena, 4 * messages, messages)
    gpu.event_margin = contexts + SPARE_ITEMS  # one counter may wake every task
    gpu.wheel = make_wheel(arena, gpu.event_margin)


def _build_gpu(arena: Arena, plan: Plan, part: GpuPlan, policy: str, logs: Logs, gpu: Gpu) -> None:
    machine, rank = plan.machine, part.rank
    gpu.rank = rank
    gpu.hit_cycles = machine.cache.hit_cycles
    gpu.units = make_units(arena, machine, rank)
    gpu.cache = make_cache(arena, machine)
    gpu.crossbar = make_crossbar(machine, make_address_map(machine.dram).low_column_bits)
    gpu.dram = make_controllers(
        arena,
        machine,
        sources=len(plan.sources),
        request_bursts=gpu.crossbar.request_bursts,
        logs=logs,
    )
    gpu.dram.gpu = rank
    gpu.threshold = make_threshold(arena, machine, policy)
    if policy == "adaptive":
        gpu.pace = make_pace(plan, part)
    gpu.tracker = make_tracker(arena, machine, part.tiles)
    gpu.network = make_network(arena, plan, rank)
    gpu.samples = make_samples(arena, len(gpu.dram.bursts_by_source))
    if machine.uneven.late_gpu == rank:
        gpu.start_cycle = round(machine.uneven.late_start_us * machine.compute.clock_mhz)
    _load_program(arena, plan, part, gpu)


def make_system(arena: Arena, plan: Plan, policy: str, logs: Logs) -> System:
    """Every GPU writes to the memory of `logs`, so with a listener they must take turns."""
    gpus = arena.rows(Gpu, len(plan.parts))
    for index, part in enumerate(plan.parts):
        _build_gpu(arena, plan, part, policy, logs, gpus[index])
    return System(gpus=gpus, epoch_cycles=shortest_latency_cycles(plan.machine))


def make_room_in(arena: Arena, gpu: Gpu) -> None:
    make_room(arena, gpu.batch_lists, gpu.batches)
    make_room(arena, gpu.wheel.lists, gpu.wheel.events)
    make_room(arena, gpu.cache.waiter_lists, gpu.cache.waiters)
    make_room_for_requests(arena, gpu.dram)
