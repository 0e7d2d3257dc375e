"""Follow the stages of a workload: count what each moved, and arm the arbiter for its kernel."""

from typing import Annotated

import numpy as np

from archmodel.engine.arbiter.demand import Demand
from archmodel.engine.arbiter.state import make_kernel_view, steer
from archmodel.engine.arbiter.views import NO_THRESHOLD, KernelView, Moment
from archmodel.engine.cache.crossbar import Crossbar, arrival_cycle
from archmodel.engine.core.lists import NEVER
from archmodel.engine.core.wheel import Wheel
from archmodel.engine.dram.admission import set_threshold
from archmodel.engine.dram.state import OPS, Controllers
from archmodel.engine.jit import Arena, Ref, Rows, Struct, inline, kernel
from archmodel.engine.network.topology import Network
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.tables import NONE


class Progress(Struct):
    """Of one stage on one GPU."""

    tasks_left: int
    workgroups: int  # tasks of its kernel
    started: int
    ended: int

    # The GPU's running totals when the last task ended.
    end_cycle: int
    bursts: Annotated[Rows[int], OPS]
    payload_bytes: int


class Stages(Struct):
    wheel: Ref[Wheel]
    dram: Ref[Controllers]
    crossbar: Ref[Crossbar]
    network: Ref[Network]
    rows: Rows[Progress]
    demands: Rows[Demand]  # empty unless the policy follows the kernel's progress
    peak_bursts_per_cycle: float
    interval_cycles: int
    starvation_cycles: int

    # The kernel that the arbiter protects: where two overlap, the later to start.
    current: int  # its stage
    start_cycle: int
    start_bursts: int
    flops_done: int
    next_cycle: int  # of Moment.PROGRESS
    last_held: int  # the latest threshold that was set for the last kernel
    shown: KernelView


def count_stages(plan: Plan) -> int:
    return 1 + max(int(part.tasks["stage"].max(initial=0)) for part in plan.parts)


def make_stages(
    arena: Arena, plan: Plan, part: GpuPlan, crossbar: Crossbar, network: Network
) -> Stages:
    machine, dram, count = plan.machine, plan.machine.dram, count_stages(plan)
    stage, in_kernel = part.tasks["stage"], part.tasks["in_kernel"] != 0
    bursts_per_us = dram.channels * dram.clock_mhz / dram.burst_cycles
    return Stages(
        wheel=network.wheel,
        dram=crossbar.dram,
        crossbar=crossbar,
        network=network,
        rows=arena.table(
            Progress,
            tasks_left=np.bincount(stage, minlength=count),
            workgroups=np.bincount(stage[in_kernel], minlength=count),
        ),
        peak_bursts_per_cycle=bursts_per_us / machine.compute.clock_mhz,
        interval_cycles=machine.arbiter.adaptive_interval_cycles,
        starvation_cycles=crossbar.dram.arbiter.starvation_cycles,
        current=NONE,
        last_held=NO_THRESHOLD,
        shown=make_kernel_view(arena, machine, crossbar.request_bursts),
    )


@kernel
def _bursts_served(dram: Controllers) -> int:
    bursts = 0
    for index in range(len(dram.bursts_by_source)):
        bursts += dram.bursts_by_source[index]
    return bursts


@kernel
def _tell_arbiter(stages: Stages, moment: Moment) -> None:
    view, dram, now = stages.shown, stages.dram, stages.wheel.now
    view.moment = moment
    view.elapsed_cycles = now - stages.start_cycle
    view.flops_done = stages.flops_done
    peak_bursts = max(view.elapsed_cycles, 1) * stages.peak_bursts_per_cycle
    view.dram_share = (_bursts_served(dram) - stages.start_bursts) / peak_bursts
    if len(stages.demands):
        demand = stages.demands[stages.current]
        view.flops = demand.flops
        view.unsent_bytes = max(demand.sent_bytes - stages.network.payload_bytes, 0)
        view.feeds_kernel = demand.feeds_kernel
        view.link_gb_per_s = demand.link_gb_per_s
    if moment == Moment.KERNEL_STARTS or moment == Moment.KERNEL_ENDS:
        view.threshold = NO_THRESHOLD
    steer(dram.arbiter, view)
    if view.threshold != NO_THRESHOLD or moment == Moment.KERNEL_STARTS:
        stages.last_held = view.threshold
    dram.arbiter.starvation_cycles = max(view.starvation_cycles, 1)
    set_threshold(dram, view.threshold, view.mode, arrival_cycle(stages.crossbar, now))


@kernel
def task_starts(stages: Stages, stage: int, in_kernel: bool) -> None:
    progress = stages.rows[stage]
    progress.started += in_kernel
    if in_kernel and progress.started == 1:
        stages.current, stages.flops_done, stages.shown.mode = stage, 0, 0
        stages.start_cycle, stages.start_bursts = stages.wheel.now, _bursts_served(stages.dram)
        stages.shown.starvation_cycles = stages.starvation_cycles
        stages.next_cycle = 0 if len(stages.demands) else NEVER
        _tell_arbiter(stages, Moment.KERNEL_STARTS)


@inline
def count_flops(stages: Stages, stage: int, in_kernel: bool, flops: int) -> None:
    if in_kernel and stage == stages.current:
        stages.flops_done += flops
        if stages.wheel.now >= stages.next_cycle:
            stages.next_cycle = stages.wheel.now + stages.interval_cycles
            _tell_arbiter(stages, Moment.PROGRESS)


@kernel
def task_ends(stages: Stages, stage: int, in_kernel: bool) -> None:
    progress = stages.rows[stage]
    progress.ended += in_kernel
    if in_kernel and stage == stages.current:
        if progress.ended == 1:
            _tell_arbiter(stages, Moment.FIRST_WAVE_ENDS)
        if progress.ended == progress.workgroups:
            _tell_arbiter(stages, Moment.KERNEL_ENDS)
    progress.tasks_left -= 1
    if not progress.tasks_left:
        progress.end_cycle, progress.payload_bytes = stages.wheel.now, stages.network.payload_bytes
        for index in range(len(stages.dram.bursts_by_source)):
            progress.bursts[index % OPS] += stages.dram.bursts_by_source[index]
