"""Short runs of a job's parts, each alone. They choose a scheme's cut, and are never reported."""

from dataclasses import replace
from typing import Any

import numpy as np

from archmodel.machine import load_machine
from archmodel.plan import Plan, PlanBuilder, UnitKind, workgroups_of
from archmodel.schemes.draft import Draft
from archmodel.schemes.job import Job


def kernel_us(job: Job, share: float) -> float:
    """The time of the first `share` of the kernel's workgroups."""
    builder = PlanBuilder(_pilot(job).machine, job.gpus, symmetric=True)
    chosen = np.arange(max(round(share * job.kernel.workgroups), 1))
    for gpu in builder.parts:
        workgroups_of(gpu, job.kernel).select(chosen).add()
    return _time_us(builder.build())


def collective_us(job: Job, share: float, units: int | None = None, **transport: Any) -> float:
    """The time of the collective on `share` of its data, on `units` compute units if given."""
    length = min(round(share * job.cut_bytes), job.cut_bytes)
    draft = Draft(_pilot(job), [n for n in (length, job.cut_bytes - length) if n])
    if units:
        transport["pool"] = draft.plan.pool(UnitKind.COMPUTE, units=units)
    return _time_us(draft.finish(draft.collective(draft.start, **transport)))


def _pilot(job: Job) -> Job:
    """Without a late start, which is paid once and would pass for a cost of every piece."""
    machine = load_machine(job.machine, {"uneven.late_start_us": 0})
    trace = replace(job.trace, kernels=(job.kernel,))
    return replace(job, trace=trace, machine=machine, all_gpus=False)


def _time_us(plan: Plan) -> float:
    from archmodel import engine  # no other plan needs Numba to be built

    return engine.run(plan).time_us
