"""Follow a kernel from its start to its end, and set the arbiter's threshold on the way."""

from archmodel.engine.arbiter.adaptive import Pace, make_pace
from archmodel.engine.arbiter.rules import Policy
from archmodel.engine.arbiter.threshold import Picking, Threshold, make_threshold
from archmodel.engine.cache.crossbar import Crossbar, arrival_cycle
from archmodel.engine.core.lists import NEVER
from archmodel.engine.core.wheel import Wheel
from archmodel.engine.dram.admission import set_threshold
from archmodel.engine.dram.state import Controllers
from archmodel.engine.jit import Arena, Ref, Struct, inline, kernel
from archmodel.engine.network.topology import Network
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.tables import Control


class Stages(Struct):
    wheel: Ref[Wheel]
    dram: Ref[Controllers]
    crossbar: Ref[Crossbar]
    network: Ref[Network]
    threshold: Threshold
    pace: Pace


def make_stages(
    arena: Arena, plan: Plan, part: GpuPlan, policy: str, crossbar: Crossbar, network: Network
) -> Stages:
    return Stages(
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
    pace, unsent_bytes = stages.pace, stages.pace.link_bytes
    for index in range(len(stages.network.routes)):
        unsent_bytes -= stages.network.routes[index].payload_bytes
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
def count_flops(stages: Stages, flops: int) -> None:
    stages.pace.flops_done += flops
    if stages.pace.running and stages.wheel.now >= stages.pace.next_cycle:
        _adapt(stages)
