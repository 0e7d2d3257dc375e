"""The whole machine: each GPU's units, built from a plan and wired together."""

import numpy as np

from archmodel.engine.cache.crossbar import Crossbar, make_crossbar, request_bursts
from archmodel.engine.cache.lines import Cache, make_cache
from archmodel.engine.compute.state import Compute, make_compute
from archmodel.engine.core.batches import Batches, make_batches
from archmodel.engine.core.lists import make_room
from archmodel.engine.core.logs import Logs
from archmodel.engine.core.wheel import Wheel, make_wheel
from archmodel.engine.dram.state import Controllers, make_controllers, make_room_for_requests
from archmodel.engine.jit import Arena, Rows, Struct
from archmodel.engine.network.topology import Network, make_network, shortest_latency_cycles
from archmodel.engine.samples import Samples, make_samples
from archmodel.engine.stages import Stages, make_stages
from archmodel.engine.tracker import Tracker, make_tracker
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.tables import LOCAL, MAX_DEPTH

SPARE_ITEMS = 512  # covers what any one event takes, beyond what the plan's size bounds


class Gpu(Struct):
    """A unit may hold a `Ref` to those above it here. `events.py` carries what goes back."""

    rank: int
    wheel: Wheel
    batches: Batches
    dram: Controllers
    crossbar: Crossbar
    cache: Cache
    network: Network
    tracker: Tracker
    stages: Stages
    compute: Compute
    samples: Samples

    event_margin: int
    start_cycle: int
    window_end_cycle: int  # 0 between windows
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


def _most_batches_an_event(plan: Plan, part: GpuPlan) -> int:
    remote = part.signals["step"][part.signals["peer"] != LOCAL]
    return (MAX_DEPTH * int(np.bincount(remote).max(initial=0)) + 2) * plan.gpus + SPARE_ITEMS


def _build_gpu(arena: Arena, plan: Plan, part: GpuPlan, logs: Logs, gpu: Gpu) -> None:
    machine, rank = plan.machine, part.rank
    gpu.rank = rank
    margin = _most_batches_an_event(plan, part)
    gpu.batches = make_batches(arena, gpu.wheel, margin, machine.cache.hit_cycles)
    gpu.dram = make_controllers(
        arena, machine, sources=len(plan.sources), request_bursts=request_bursts(machine), logs=logs
    )
    gpu.dram.gpu = rank
    gpu.crossbar = make_crossbar(machine, gpu.dram)
    gpu.cache = make_cache(arena, machine, gpu.batches, gpu.crossbar)
    gpu.network = make_network(arena, plan, rank, gpu.batches)
    gpu.tracker = make_tracker(arena, machine, part.tiles, gpu.batches, gpu.crossbar)
    gpu.stages = make_stages(arena, plan, part, gpu.crossbar, gpu.network)
    gpu.compute = make_compute(arena, plan, part, gpu.cache, gpu.network, gpu.stages)
    gpu.samples = make_samples(arena, gpu.crossbar, gpu.tracker, gpu.network)
    gpu.event_margin = len(gpu.compute.contexts) + SPARE_ITEMS  # one counter may wake every task
    gpu.wheel = make_wheel(arena, gpu.event_margin)
    if machine.uneven.late_gpu == rank:
        gpu.start_cycle = round(machine.uneven.late_start_us * machine.compute.clock_mhz)


def make_system(arena: Arena, plan: Plan, logs: Logs) -> System:
    """Every GPU writes to the memory of `logs`, so with a listener they must take turns."""
    gpus = arena.rows(Gpu, len(plan.parts))
    for index, part in enumerate(plan.parts):
        _build_gpu(arena, plan, part, logs, gpus[index])
    return System(gpus=gpus, epoch_cycles=shortest_latency_cycles(plan.machine))


def make_room_in(arena: Arena, gpu: Gpu) -> None:
    make_room(arena, gpu.batches.lists, gpu.batches.rows)
    make_room(arena, gpu.wheel.lists, gpu.wheel.events)
    make_room(arena, gpu.cache.waiter_lists, gpu.cache.waiters)
    make_room_for_requests(arena, gpu.dram)
