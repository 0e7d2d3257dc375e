"""What sets the arbiter's occupancy threshold: the config, or the first wave."""

from enum import IntEnum

from archmodel.engine.core.lists import NEVER
from archmodel.engine.jit import Arena, Rows, Struct
from archmodel.machine.model import Machine


class Picking(IntEnum):
    FIXED = 0
    FIRST_WAVE = 1
    ADAPTIVE = 2


class Level(Struct):
    from_share: float  # of the DRAM's peak bandwidth
    threshold: int


class Threshold(Struct):
    picking: int
    fixed: int
    levels: Rows[Level]
    peak_bursts_per_cycle: float
    kernel_start_cycle: int
    kernel_start_bursts: int
    last_held: int


def make_threshold(arena: Arena, machine: Machine, policy: str) -> Threshold:
    arbiter, dram = machine.arbiter, machine.dram
    picking = Picking.FIRST_WAVE if arbiter.threshold == "auto" else Picking.FIXED
    fixed = arbiter.threshold if isinstance(arbiter.threshold, int) else NEVER
    if policy in ("round-robin", "priority", "adaptive"):
        picking, fixed = Picking.ADAPTIVE if policy == "adaptive" else Picking.FIXED, NEVER
    bursts_per_us = dram.channels * dram.clock_mhz / dram.burst_cycles
    return Threshold(
        picking=picking,
        fixed=min(fixed, NEVER),
        levels=arena.records(Level, sorted(arbiter.auto_thresholds)),
        peak_bursts_per_cycle=bursts_per_us / machine.compute.clock_mhz,
        last_held=NEVER,
    )
