"""What sets the arbiter's occupancy threshold: the config, or the first wave."""

from enum import IntEnum
from typing import TYPE_CHECKING

from archmodel.engine.crossbar import arrival_cycle
from archmodel.engine.dram.admission import set_threshold
from archmodel.engine.jit import Arena, Rows, Struct, kernel
from archmodel.engine.lists import NEVER
from archmodel.machine.model import Machine
from archmodel.plan.tables import Control

if TYPE_CHECKING:
    from archmodel.engine.state import Gpu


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


@kernel
def _bursts_served(gpu: "Gpu") -> int:
    bursts = 0
    for index in range(len(gpu.dram.bursts_by_source)):
        bursts += gpu.dram.bursts_by_source[index]
    return bursts


@kernel
def _from_first_wave(gpu: "Gpu") -> int:
    state, threshold = gpu.threshold, NEVER
    peak_bursts = max(gpu.wheel.now - state.kernel_start_cycle, 1) * state.peak_bursts_per_cycle
    share = (_bursts_served(gpu) - state.kernel_start_bursts) / peak_bursts
    for index in range(len(state.levels)):
        if share >= state.levels[index].from_share:
            threshold = state.levels[index].threshold
    return threshold


@kernel
def apply_control(gpu: "Gpu", control: int) -> None:
    state, threshold = gpu.threshold, gpu.dram.arbiter.threshold
    if control == Control.KERNEL_STARTS:
        state.kernel_start_cycle, state.kernel_start_bursts = gpu.wheel.now, _bursts_served(gpu)
        threshold = state.fixed
        gpu.pace.running = state.picking == Picking.ADAPTIVE and not gpu.pace.feeds_kernel
        gpu.pace.start_cycle = gpu.wheel.now
    elif control == Control.KERNEL_ENDS:
        state.last_held, threshold = threshold, NEVER
        gpu.pace.running = False
    elif state.picking == Picking.FIRST_WAVE:
        threshold = _from_first_wave(gpu)
    set_threshold(gpu.dram, threshold, arrival_cycle(gpu.crossbar, gpu.wheel.now))
