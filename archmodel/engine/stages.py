"""Follow the stages of a workload: count what each moved, and arm the arbiter for its kernel."""

from typing import Annotated

import numpy as np

from archmodel.engine.arbiter.adaptive import Pace, make_pace
from archmodel.engine.arbiter.rules import Policy
from archmodel.engine.arbiter.threshold import Picking, Threshold, make_threshold
from archmodel.engine.cache.crossbar import Crossbar, arrival_cycle
from archmodel.engine.core.lists import NEVER
from archmodel.engine.core.wheel import Wheel
from archmodel.engine.dram.admission import set_threshold
from archmodel.engine.dram.state import OPS, Controllers
from archmodel.engine.jit import Arena, Ref, Rows, Struct, inline, kernel
from archmodel.engine.network.topology import Network
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.tables import Control


class Progress(Struct):
    """Of one stage on one GPU."""

    tasks_left: int
    workgroups: int  # tasks of its kernel
    started: int
    ended: int
    flops_done: int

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
    threshold: Threshold
    pace: Pace


def make_stages(
    arena: Arena, plan: Plan, part: GpuPlan, policy: str, crossbar: Crossbar, network: Network
) -> Stages:
    count = 1 + max(int(each.tasks["stage"].max(initial=0)) for each in plan.parts)
    stage, in_kernel = part.tasks["stage"], part.tasks["in_kernel"] != 0
    return Stages(
        rows=arena.table(
            Progress,
            tasks_left=np.bincount(stage, minlength=count),
            workgroups=np.bincount(stage[in_kernel], minlength=count),
        ),
        wheel=network.wheel,
        dram=crossbar.dram,
        crossbar=crossbar,
        network=network,
        threshold=make_threshold(arena, plan.machine, policy),
        pace=make_pace(plan, part) if policy == "adaptive" else Pace(),
    )


@kernel
def _bursts_served(stages: Stages) -> int:
    bursts = 0
    for index in range(len(stages.dram.bursts_by_source)):
        bursts += stages.dram.bursts_by_source[index]
    return bursts


@kernel
def _from_first_wave(stages: Stages) -> int:
    state, threshold = stages.threshold, NEVER
    peak_bursts = max(stages.wheel.now - state.kernel_start_cycle, 1) * state.peak_bursts_per_cycle
    share = (_bursts_served(stages) - state.kernel_start_bursts) / peak_bursts
    for index in range(len(state.levels)):
        if share >= state.levels[index].from_share:
            threshold = state.levels[index].threshold
    return threshold


@kernel
def apply_control(stages: Stages, control: int) -> None:
    state, threshold = stages.threshold, stages.dram.arbiter.threshold
    if control == Control.KERNEL_STARTS:
        state.kernel_start_cycle, state.kernel_start_bursts = (
            stages.wheel.now,
            _bursts_served(stages),
        )
        threshold = state.fixed
        stages.pace.running = state.picking == Picking.ADAPTIVE and not stages.pace.feeds_kernel
        stages.pace.start_cycle = stages.wheel.now
    elif control == Control.KERNEL_ENDS:
        state.last_held, threshold = threshold, NEVER
        stages.pace.running = False
    elif state.picking == Picking.FIRST_WAVE:
        threshold = _from_first_wave(stages)
    set_threshold(stages.dram, threshold, arrival_cycle(stages.crossbar, stages.wheel.now))


@kernel
def _urgency(stages: Stages) -> float:
    pace, unsent_bytes = stages.pace, stages.pace.link_bytes - stages.network.payload_bytes
    flops_left = pace.flops - pace.flops_done
    kernel_cycles = (stages.wheel.now - pace.start_cycle) * (flops_left / max(pace.flops_done, 1))
    return unsent_bytes * pace.cycles_per_byte / (kernel_cycles + 1)


@kernel
def _adapt(stages: Stages) -> None:
    pace, now, urgency = stages.pace, stages.wheel.now, _urgency(stages)
    takes_turns = urgency >= 1 and pace.links_are_slow
    stages.dram.arbiter.policy = Policy.ROUND_ROBIN if takes_turns else Policy.THRESHOLD
    share = stages.crossbar.request_bursts + int(min(urgency, 1.0) * pace.queue_entries)
    threshold = NEVER if urgency >= 1 else share
    set_threshold(stages.dram, threshold, arrival_cycle(stages.crossbar, now))
    pace.next_cycle = now + pace.interval_cycles


@inline
def count_flops(stages: Stages, stage: int, in_kernel: bool, flops: int) -> None:
    stages.rows[stage].flops_done += flops if in_kernel else 0
    stages.pace.flops_done += flops
    if stages.pace.running and stages.wheel.now >= stages.pace.next_cycle:
        _adapt(stages)


@inline
def task_starts(stages: Stages, stage: int, in_kernel: bool) -> None:
    stages.rows[stage].started += in_kernel


@kernel
def task_ends(stages: Stages, stage: int, in_kernel: bool) -> None:
    progress = stages.rows[stage]
    progress.ended += in_kernel
    progress.tasks_left -= 1
    if not progress.tasks_left:
        progress.end_cycle, progress.payload_bytes = stages.wheel.now, stages.network.payload_bytes
        for index in range(len(stages.dram.bursts_by_source)):
            progress.bursts[index % OPS] += stages.dram.bursts_by_source[index]
