"""Run many small jobs, each alone on one GPU and from a cold cache."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from archmodel.machine import Machine
from archmodel.plan import Plan
from archmodel.plan.outcome import Outcome
from archmodel.schemes import SERIAL, build_plan
from archmodel.studies.pool import available_cores
from archmodel.studies.simulate import run_plans
from archmodel.trace.model import NO_COLLECTIVE, Trace
from archmodel.validation.suite import Context


def plan_of_trace(trace: Trace, machine: Machine) -> Plan:
    return build_plan(SERIAL, trace, machine, NO_COLLECTIVE)


def run_alone(
    jobs: Sequence[tuple[Any, ...]],
    context: Context,
    label: str,
    plan_of: Callable[..., Plan] = plan_of_trace,
) -> Iterator[Outcome]:
    """A job is the arguments of `plan_of`. Only a few plans are in memory at a time."""
    at_once = 2 * available_cores()
    for first in context.track(range(0, len(jobs), at_once), label):
        batch = enumerate(jobs[first : first + at_once])
        plans = {str(index): plan_of(*job) for index, job in batch}
        yield from (run.outcome for run in run_plans(plans).values())
