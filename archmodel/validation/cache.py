"""The cache's latency and read rate against the working set, beside those of real GPUs."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from archmodel.machine import Machine, load_machine
from archmodel.plan import Access, Plan, PlanBuilder, UnitKind, Wait
from archmodel.plan.outcome import Outcome
from archmodel.validation.alone import run_alone
from archmodel.validation.suite import Comparison, Context, Finding, Point, reference_table

PRESETS = {"gh200": "h100"}  # the same die
LARGEST_SET = 4  # in caches; beyond it only address translation changes, which is not modelled
QUICK_MACHINE, QUICK_SETS_KIB = "a100", (8178, 29078, 66061)

CHASE_STRIDE_LINES = 61  # so that no load finds the last one's DRAM row
CHASED_LOADS = 256

# The benchmark's workgroups each sum one share of the array, in runs that lie between the others'.
RUN_BYTES, RUNS = 16 << 10, 32
SHARE_BYTES = RUN_BYTES * RUNS
RESIDENT = 2
# The first wave fills the cache. The second is cut short at random, which puts the workgroups out
# of step as the benchmark's many waves do. The next are timed, but for the last.
WAVES, STAGGERED_WAVE = 5, 1


def run(context: Context) -> Iterator[Finding]:
    rows = reference_table("cache.csv")
    if context.quick:
        rows = rows[
            (rows["machine"] == QUICK_MACHINE) & rows["working_set_kib"].isin(QUICK_SETS_KIB)
        ]
    for (name, benchmark), own in rows.groupby(["machine", "benchmark"], sort=False):
        yield _curve(str(name), benchmark == "latency", own, context)


def _curve(name: str, is_latency: bool, rows: pd.DataFrame, context: Context) -> Comparison:
    machine = load_machine(PRESETS.get(name, name))
    rows = rows[rows["working_set_kib"] * 1024 <= LARGEST_SET * machine.cache.size]
    jobs = [(machine, 1024 * kib) for kib in rows["working_set_kib"]]
    if is_latency:
        label, unit, measured = f"{name} latency", "ns", 1000 * rows["value"] / rows["clock_mhz"]
        ours = map(latency_ns, run_alone(jobs, context, label, pointer_chase))
    else:
        label, unit, measured = f"{name} read rate", "GB/s", rows["value"]
        ours = map(_gb_per_s, run_alone(jobs, context, label, _shared_reads))
    sets_mib = rows["working_set_kib"] / 1024
    points = [
        Point(f"{mib:.1f} MiB", reference, own, x=mib)
        for mib, reference, own in zip(sets_mib, measured, ours, strict=True)
    ]
    return Comparison(label, unit, "gpu-benches", points, x_label="working set, MiB")


def pointer_chase(machine: Machine, size_bytes: int) -> Plan:
    """One unit reads every line once. Then it starts again in that order, one load at a time."""
    plan, line = PlanBuilder(machine, gpus=1), machine.cache.line_bytes
    gpu, unit, warm = plan.parts[0], plan.pool(UnitKind.COMPUTE, units=1), plan.counter("warm")
    stride = CHASE_STRIDE_LINES * line
    column = Access(0, machine.cache.sector_bytes, size_bytes // stride, stride, line)
    gpu.task(unit, "warm", done=warm).step(loads=[column], repeat=CHASE_STRIDE_LINES)
    chase = gpu.task(unit, "chase", after=Wait(warm), depth=1)
    chase.step(loads=[column._replace(rows=1, repeat_stride=stride)], repeat=CHASED_LOADS)
    return plan.build()


def latency_ns(outcome: Outcome) -> float:
    return float(1000 * _lives_us(outcome)[-1] / CHASED_LOADS)


def _shared_reads(machine: Machine, size_bytes: int) -> Plan:
    plan, shares = PlanBuilder(machine, gpus=1), size_bytes // SHARE_BYTES
    pool, slots = plan.pool(UnitKind.COMPUTE), machine.compute.workgroups // RESIDENT
    repeats = np.full((WAVES, RESIDENT * machine.compute.units), RUNS)
    repeats[STAGGERED_WAVE] = np.random.default_rng(0).integers(RUNS, size=repeats.shape[1]) + 1
    for workgroup, repeat in enumerate(repeats.ravel().tolist()):
        run = Access(workgroup % shares * RUN_BYTES, RUN_BYTES, repeat_stride=shares * RUN_BYTES)
        plan.parts[0].task(pool, "read", slots=slots).step(loads=[run], repeat=repeat)
    return plan.build()


def _gb_per_s(outcome: Outcome) -> float:
    """A wave's bytes over the mean life of a timed workgroup."""
    lives_us = _lives_us(outcome).reshape(WAVES, -1)[STAGGERED_WAVE + 1 : -1]
    return float(lives_us.shape[1] * SHARE_BYTES / lives_us.mean() / 1000)


def _lives_us(outcome: Outcome) -> NDArray[np.float64]:
    tasks = outcome.gpus[0].tasks
    return np.subtract(tasks["end_us"], tasks["start_us"], dtype=np.float64)
