"""A sliced matmul's schedule as a plan: gets, local GEMMs and accumulates, on every GPU."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from archmodel.errors import InputError
from archmodel.machine import Machine
from archmodel.plan import (
    Access,
    GpuBuilder,
    GpuPlan,
    Op,
    Plan,
    PlanBuilder,
    TrafficClass,
    UnitKind,
    Wait,
    launch,
)
from archmodel.sliced.plans.local import LocalGemms
from archmodel.sliced.schedule import Block, Job, Multiply, Schedule, Transfer
from archmodel.workloads.tables import ceil_div

STEPS_IN_FLIGHT = 16  # of one transfer: as many as a task can have


@dataclass(frozen=True, eq=False)
class SlicedPlan:
    plan: Plan
    job_tasks: list[list[slice]]  # for each GPU and job, its rows among the plan's tasks


def uses_op_and_store(machine: Machine) -> bool:
    choice = machine.matmul.accumulate
    if choice == "op-and-store" and not machine.dram.adders:
        raise InputError(
            f"matmul.accumulate = op-and-store needs near-bank adders, and {machine.name} has "
            "none; add them with --set dram.adders=true"
        )
    return machine.dram.adders and choice != "kernel"


def sliced_plan(schedule: Schedule, gemms: LocalGemms) -> SlicedPlan:
    machine, problem = gemms.machine, schedule.problem
    plan = PlanBuilder(machine, problem.gpus)
    at_banks = uses_op_and_store(machine)
    job_ends = []
    for gpu, own in zip(plan.parts, schedule.gpus, strict=True):
        ends = _add_jobs(gpu, own.jobs, gemms, None, "accumulate")
        job_ends.append(ends)
        if problem.c.copies > 1:
            # Adders work on what is in DRAM, so copy 0 must leave the cache first.
            is_target = problem.matrices["c"].copy_of(gpu.rank) == 0
            ready = _barrier(gpu, "products", ends, flush=at_banks and is_target)
            ends = _add_jobs(gpu, own.replica_sums, gemms, ready, "replica-sum")
        if machine.cache.flush_after_kernel and not at_banks and _accumulates(schedule):
            gpu.host(_barrier(gpu, "sums", ends), flush=True, phase="flush")
    built = plan.build()
    return SlicedPlan(built, list(map(_tasks_of_jobs, built.parts, job_ends)))


def _tasks_of_jobs(part: GpuPlan, ends: list[Wait]) -> list[slice]:
    """A job's tasks are consecutive, and the last of them counts towards its end."""
    stops = {counter: row + 1 for row, counter in enumerate(part.tasks["done"].tolist())}
    return [slice(*pair) for pair in pairwise([0, *(stops[end.counter] for end in ends)])]


def _accumulates(schedule: Schedule) -> bool:
    jobs = (job for gpu in schedule.gpus for job in (*gpu.jobs, *gpu.replica_sums))
    return any(isinstance(job, Transfer) and job.adds for job in jobs)


def _add_jobs(
    gpu: GpuBuilder, jobs: Sequence[Job], gemms: LocalGemms, start: Wait | None, sums_label: str
) -> list[Wait]:
    ends: list[Wait] = []
    for job in jobs:
        waits = [ends[index] for index in job.after]
        ready = gpu.host(*waits) if len(waits) > 1 else waits[0] if waits else start
        if isinstance(job, Multiply):
            ends.append(launch(gpu, gemms.kernel(job), ready))
        else:
            ends.append(_add_transfer(gpu, job, ready, sums_label if job.adds else "get"))
    return ends


class _Movers(NamedTuple):
    """The tasks that carry out a transfer."""

    pool: int
    start_ns: float
    tasks: int  # at most
    slots: int
    window_bytes: int  # that one task can have in flight


def _copy_engine(plan: PlanBuilder) -> _Movers:
    dma = plan.machine.dma
    return _Movers(plan.pool(UnitKind.COPY), dma.start_ns, 1, 1, dma.window)


def _atomics_kernel(plan: PlanBuilder) -> _Movers:
    """A workgroup for each of its units, which it takes whole and ahead of the GEMMs."""
    compute = plan.machine.compute
    units = min(plan.machine.matmul.accumulate_units, compute.units)
    pool = plan.pool(UnitKind.COMPUTE, units=units, priority=1)
    window_bytes = compute.loads_in_flight * plan.machine.cache.line_bytes
    return _Movers(pool, compute.launch_ns, units, compute.workgroups, window_bytes)


def _add_transfer(gpu: GpuBuilder, job: Transfer, ready: Wait | None, label: str) -> Wait:
    plan = gpu.plan
    at_banks = job.adds and uses_op_and_store(plan.machine)
    movers = _atomics_kernel(plan) if job.adds and not at_banks else _copy_engine(plan)
    started, done = gpu.host(ready, delay_ns=movers.start_ns), gpu.counter()
    shares = list(_shares(job, movers, plan.machine.cache.line_bytes))
    for steps in shares:
        task = gpu.task(
            movers.pool,
            label,
            traffic_class=TrafficClass.COMMUNICATION,
            after=started,
            done=done,
            slots=movers.slots,
            depth=STEPS_IN_FLIGHT,
        )
        for load, store, repeat in steps:
            store = store._replace(op=Op.UPDATE if job.adds else Op.WRITE, cached=not at_banks)
            task.step(loads=[load], stores=[store], repeat=repeat)
    return Wait(done, len(shares))


def _shares(
    job: Transfer, movers: _Movers, line_bytes: int
) -> Iterator[list[tuple[Access, Access, int]]]:
    """Each task's steps, as a load, a store and their repeats. The source is contiguous."""
    target = job.target
    flat = target.rows == 1 or target.row_bytes == target.pitch_bytes
    # One run of bytes is dealt out by the line; anything else, by the row.
    items, item_bytes = (target.size_bytes, 1) if flat else (target.rows, target.row_bytes)
    grain = line_bytes if flat else 1
    per_task = ceil_div(items, movers.tasks * grain) * grain
    step_bytes = 2 * movers.window_bytes // STEPS_IN_FLIGHT  # so the window binds, not the depth
    per_step = max(step_bytes // (item_bytes * grain), 1) * grain

    def access(block: Block, first: int, count: int) -> Access:
        pitch = 1 if flat else block.pitch_bytes
        shape = (count, 1, 0) if flat else (item_bytes, count, pitch)
        return Access(block.address + first * pitch, *shape, count * pitch, peer=block.rank)

    for first in range(0, items, per_task):
        whole, rest = divmod(min(per_task, items - first), per_step)
        steps = (first, per_step, whole), (first + whole * per_step, rest, 1)
        yield [
            (access(job.source, start, count), access(target, start, count), repeat)
            for start, count, repeat in steps
            if count and repeat
        ]


def _barrier(gpu: GpuBuilder, name: str, after: list[Wait], flush: bool = False) -> Wait:
    """Holds once every GPU's `after` has."""
    plan = gpu.plan
    arrived = plan.counter(("barrier", name))
    ended = gpu.host(*after, flush=flush, phase="barrier")
    return gpu.barrier(arrived, range(plan.gpus), ended)
