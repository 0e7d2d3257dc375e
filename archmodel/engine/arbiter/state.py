"""One GPU's arbiter, and the calls to its policy."""

import math
from enum import IntEnum

from archmodel.engine.arbiter.adaptive import steer_by_urgency, threshold_or_turns
from archmodel.engine.arbiter.threshold import occupancy_threshold, steer_by_first_wave
from archmodel.engine.arbiter.turns import round_robin, strict_priority
from archmodel.engine.arbiter.views import NO_THRESHOLD, ChannelView, KernelView, Level
from archmodel.engine.jit import Arena, Struct, call_address, inline, kernel
from archmodel.machine.model import Machine


class Policy(IntEnum):
    ROUND_ROBIN = 0
    PRIORITY = 1
    THRESHOLD = 2
    ADAPTIVE = 3
    USER = 4


class Arbiter(Struct):
    policy: int
    user_function: int  # its address
    threshold: int
    mode: int
    starvation_cycles: int
    count_writes: bool
    failed: bool  # the user's function returned something else than a Choice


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
        queue_entries=machine.dram.queue_entries,
        link_share_limit=arbiter.adaptive_link_share,
        fixed_threshold=min(fixed, NO_THRESHOLD),
        levels=arena.records(Level, levels),
    )


def follows_progress(arbiter: Arbiter) -> bool:
    """Whether the policy wants `Moment.PROGRESS`, and the totals that go with it."""
    return arbiter.policy == Policy.ADAPTIVE


@inline
def choose(arbiter: Arbiter, view: ChannelView) -> int:
    if arbiter.policy == Policy.ROUND_ROBIN:
        return round_robin(view)
    if arbiter.policy == Policy.THRESHOLD:
        return occupancy_threshold(view)
    if arbiter.policy == Policy.PRIORITY:
        return strict_priority(view)
    if arbiter.policy == Policy.ADAPTIVE:
        return threshold_or_turns(view)
    return call_address(arbiter.user_function, view)


@kernel
def steer(arbiter: Arbiter, view: KernelView) -> None:
    if arbiter.policy == Policy.ADAPTIVE:
        steer_by_urgency(view)
    elif arbiter.policy == Policy.THRESHOLD or arbiter.policy == Policy.USER:
        steer_by_first_wave(view)
