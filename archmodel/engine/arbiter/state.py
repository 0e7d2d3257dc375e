"""One GPU's arbiter, and the calls to its policy."""

import math
from enum import IntEnum

from archmodel.engine.arbiter.adaptive import steer_by_urgency, threshold_or_turns
from archmodel.engine.arbiter.threshold import occupancy_threshold, steer_by_first_wave
from archmodel.engine.arbiter.turns import round_robin, strict_priority
from archmodel.engine.arbiter.views import NO_THRESHOLD, ChannelView, Choice, KernelView, Level
from archmodel.engine.core.plug_in import FAILED, PlugIn, accept
from archmodel.engine.jit import Arena, Struct, call_address, inline, kernel
from archmodel.machine.model import Machine


class Policy(IntEnum):
    ROUND_ROBIN = 0
    PRIORITY = 1
    THRESHOLD = 2
    ADAPTIVE = 3
    USER = 4  # as THRESHOLD, where the user gives no function


class Arbiter(Struct):
    kind: int
    policy: PlugIn
    steer: PlugIn
    threshold: int
    mode: int
    starvation_cycles: int
    count_writes: bool


def make_arbiter(machine: Machine) -> Arbiter:
    return Arbiter(
        threshold=NO_THRESHOLD,
        starvation_cycles=math.ceil(machine.arbiter.starvation_ns * machine.dram.clock_mhz / 1000),
        count_writes=machine.arbiter.count_writes,
    )


def make_kernel_view(arena: Arena, machine: Machine, request_bursts: int) -> KernelView:
    arbiter = machine.arbiter
    fixed = arbiter.threshold if isinstance(arbiter.threshold, int) else NO_THRESHOLD
    levels = sorted(arbiter.auto_thresholds) if arbiter.threshold == "auto" else []
    return KernelView(
        dram_gb_per_s=machine.dram.peak_gb_per_s,
        clock_mhz=machine.compute.clock_mhz,
        request_bursts=request_bursts,
        request_cycles=request_bursts * machine.dram.burst_cycles,
        queue_entries=machine.dram.queue_entries,
        link_share_limit=arbiter.adaptive_link_share,
        fixed_threshold=min(fixed, NO_THRESHOLD),
        levels=arena.records(Level, levels),
    )


def follows_progress(arbiter: Arbiter) -> bool:
    """Whether the policy wants `Moment.PROGRESS`, and the totals that go with it."""
    return arbiter.kind not in (Policy.ROUND_ROBIN, Policy.PRIORITY)


@inline
def choose(arbiter: Arbiter, view: ChannelView) -> int:
    if arbiter.kind == Policy.ROUND_ROBIN:
        return round_robin(view)
    if arbiter.kind == Policy.THRESHOLD:
        return occupancy_threshold(view)
    if arbiter.kind == Policy.PRIORITY:
        return strict_priority(view)
    if arbiter.kind == Policy.ADAPTIVE:
        return threshold_or_turns(view)
    if arbiter.policy.address:
        choice = call_address(arbiter.policy.address, view)
        if accept(arbiter.policy, choice, Choice.NONE <= choice <= Choice.COMMUNICATION):
            return choice
    return occupancy_threshold(view)


@kernel
def steer(arbiter: Arbiter, view: KernelView) -> None:
    if arbiter.steer.address:
        answer = call_address(arbiter.steer.address, view)
        accept(arbiter.steer, answer, answer != FAILED)
    elif arbiter.kind == Policy.ADAPTIVE:
        steer_by_urgency(view)
    elif arbiter.kind == Policy.THRESHOLD or arbiter.kind == Policy.USER:
        steer_by_first_wave(view)
