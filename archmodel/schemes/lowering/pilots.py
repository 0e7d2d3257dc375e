"""Short runs of a job's parts, each alone. They choose a scheme's cut, and are never reported."""

from dataclasses import replace
from typing import Any

import numpy as np

from archmodel.machine import load_machine
from archmodel.plan import UnitKind, workgroups_of
from archmodel.plan.scale import current_setting, model_of
from archmodel.schemes.draft import Draft
from archmodel.schemes.driver import Driver, Lower
from archmodel.schemes.job import Job, Waits
from archmodel.schemes.stages import Stage


def kernel_us(job: Job, share: float) -> float:
    """The time of the first `share` of the kernel's workgroups."""
    chosen = np.arange(max(round(share * job.kernel.workgroups), 1))

    def lower(pilot: Job) -> Waits:
        return [workgroups_of(gpu, job.kernel).select(chosen).add() for gpu in pilot.plan.parts]

    return _time_us(job, lower)


def collective_us(job: Job, share: float, units: int | None = None, **transport: Any) -> float:
    """The time of the collective on `share` of its data, on `units` compute units if given."""
    length = min(round(share * job.cut_bytes), job.cut_bytes)

    def lower(pilot: Job) -> Waits:
        draft = Draft(pilot, [n for n in (length, job.cut_bytes - length) if n])
        pool = {"pool": draft.plan.pool(UnitKind.COMPUTE, units=units)} if units else {}
        return draft.collective(draft.start, **transport, **pool)

    return _time_us(job, lower)


def _time_us(job: Job, lower: Lower) -> float:
    """Without a late start, which is paid once and would pass for a cost of every piece."""
    from archmodel import engine  # no other plan needs Numba to be built

    machine = load_machine(job.machine, {"uneven.late_start_us": 0})
    trace = replace(job.trace, kernels=(job.kernel,))
    stages = [Stage(0, job.kernel, job.collective, job.stage.buffer_bytes)]
    driver = Driver(trace, stages, machine, independent=job.independent)
    model = model_of(driver.plan(lower), current_setting().scale)
    return model.run(engine.run).outcome.time_us
