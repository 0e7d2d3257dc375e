"""How long a run will keep this computer busy, so that it can say so first, or be refused."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from archmodel import limits
from archmodel.errors import warn
from archmodel.machine import Machine
from archmodel.machine.dram import Dram
from archmodel.plan import LOCAL, GpuPlan, Plan
from archmodel.schemes.stages import Stage
from archmodel.trace.model import ALL_REDUCE, NO_COLLECTIVE, Kernel

Requests = NDArray[np.void]

# Rough rates of one core. They change no result.
LINES_PER_HOST_SECOND = 7e6
REPEATS_PER_HOST_SECOND = 1e7
WORKGROUPS_PER_HOST_SECOND = 2e4  # as a scheme plans them
IDLE_CYCLES_PER_HOST_SECOND = 2e10
REFRESHES_PER_HOST_SECOND = 2e6
LONG_RUN_SECONDS = 180


class Work(NamedTuple):
    """Of one run, over all its simulated GPUs."""

    lines: int
    repeats: float = 0  # of steps, which cost time even if they move nothing
    workgroups: int = 0  # that are still to be planned
    cycles: int = 0  # of simulated time, roughly
    refreshes: int = 0  # that must be simulated one by one, for an audit or a log

    @property
    def seconds(self) -> dict[str, float]:
        """By the words in which the user is told of each cause."""
        return {
            f"moves {self.lines:.2g} cache lines": self.lines / LINES_PER_HOST_SECOND,
            f"has {self.repeats:.2g} steps": self.repeats / REPEATS_PER_HOST_SECOND,
            f"has {self.workgroups:,} tiles": self.workgroups / WORKGROUPS_PER_HOST_SECOND,
            f"lasts {self.cycles:.2g} cycles": self.cycles / IDLE_CYCLES_PER_HOST_SECOND,
            f"logs {self.refreshes:.2g} refreshes": self.refreshes / REFRESHES_PER_HOST_SECOND,
        }


def lines_of(parts: Iterable[GpuPlan | Kernel], machine: Machine) -> int:
    """About how many cache lines they load and store."""
    total = 0.0
    for part in parts:
        accesses = part.accesses
        per_row = np.ceil(accesses["row_bytes"] / machine.cache.line_bytes)
        total += (per_row * accesses["rows"] * part.steps["repeat"][accesses["step"]]).sum()
    return int(total)


def work_before_planning(stages: Sequence[Stage], machine: Machine, gpus: int, scale: int) -> Work:
    """Planning a huge run takes a while itself. `gpus` are simulated, each at 1/`scale`."""
    lines, workgroups = lines_of((stage.kernel for stage in stages), machine), 0
    for stage in stages:
        if stage.kind != NO_COLLECTIVE:
            passes = 4 if stage.kind == ALL_REDUCE else 2  # each half loads and stores the buffer
            lines += passes * stage.extent.size_bytes // machine.cache.line_bytes
            workgroups += stage.kernel.workgroups
    return Work(lines * gpus // scale, workgroups=workgroups * gpus)


def work_of(plan: Plan, logged: bool) -> Work:
    repeats = sum(part.steps["repeat"].sum(dtype=float) for part in plan.parts)
    time_us = max(_time_us(plan, part) for part in plan.parts)
    cycles = int(time_us * plan.machine.compute.clock_mhz)
    dram = plan.machine.dram
    refreshes = logged * len(plan.parts) * _refreshes(dram, time_us * dram.clock_mhz)
    return Work(lines_of(plan.parts, plan.machine), repeats, cycles=cycles, refreshes=refreshes)


def announcing_refreshes(batches: Iterable[Requests], dram: Dram) -> Iterator[Requests]:
    """For a request trace whose commands are logged: its length shows only as it streams."""
    announced = False
    for batch in batches:
        work = Work(0, refreshes=_refreshes(dram, batch["cycle"].max(initial=0)))
        announced = announced or announce_if_long({"requests": work}, 1)
        yield batch


def _refreshes(dram: Dram, cycles: float) -> int:
    in_an_interval = {"none": 0, "all-bank": 1, "per-bank": dram.banks}[dram.refresh]
    return int(cycles / dram.timing.refi * in_an_interval * dram.channels)


def _time_us(plan: Plan, part: GpuPlan) -> float:
    """Its tasks' arithmetic and delays, and its bytes at the slowest rate that they may meet."""
    machine, steps, accesses = plan.machine, part.steps, part.accesses
    compute, speed = machine.compute, machine.uneven.gpu_speed(part.rank)
    flops_per_us = compute.fp16_flops_per_cycle * compute.matrix_clock_mhz * speed
    step_us = (steps["flops"] / flops_per_us + steps["delay_ps"] / 1e6) * steps["repeat"]
    task_us = np.bincount(steps["task"], step_us, len(part.tasks)) + part.tasks["start_ps"] / 1e6
    units = np.array([max(pool.units, 1) for pool in plan.pools])[part.tasks["pool"]]
    working_us = max(task_us.max(initial=0), (task_us / units).sum())

    moved = accesses["row_bytes"] * (accesses["rows"] * 1.0) * steps["repeat"][accesses["step"]]
    link_gb_per_s = machine.link.gb_per_s
    if (machine.nodes.gpus_per_node or plan.gpus) < plan.gpus:
        link_gb_per_s = min(link_gb_per_s, machine.nodes.gb_per_s)
    link_gb_per_s *= machine.uneven.link_speed(part.rank)
    link_ns = moved[accesses["peer"] != LOCAL].sum() / link_gb_per_s
    return float(working_us + (link_ns + moved.sum() / machine.dram.peak_gb_per_s) / 1000)


def check(runs: Mapping[str, Work]) -> None:
    for name, work in runs.items():
        limits.RUN_LINES.check(max(work.lines, int(work.repeats)), name)
        limits.RUN_CYCLES.check(work.cycles, name)


def announce_if_long(runs: Mapping[str, Work], cores: int) -> bool:
    """Returns whether it warned."""
    each = [sum(work.seconds.values()) for work in runs.values()]
    seconds = max(sum(each) / cores, *each)
    if seconds > LONG_RUN_SECONDS:
        causes = Work(*map(sum, zip(*runs.values(), strict=True))).seconds
        length = f"{seconds / 3600:.0f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
        warn(f"this run {max(causes, key=causes.__getitem__)}, and will take roughly {length}")
    return seconds > LONG_RUN_SECONDS
