"""Rank layouts: in the order of a lower bound, simulate until the bound rules out the rest."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import NamedTuple

import pandas as pd

from archmodel.errors import InputError
from archmodel.limits import MATMUL_CANDIDATES
from archmodel.results.tables import Run
from archmodel.sliced.layouts import Layout
from archmodel.sliced.operations import Problem
from archmodel.sliced.plans.bound import bound_us
from archmodel.sliced.plans.local import LocalGemms
from archmodel.sliced.plans.one_sided import sliced_plan
from archmodel.sliced.schedule import NoRoomError, Schedule, make_schedule
from archmodel.studies.matmul.tables import describe
from archmodel.studies.pool import available_cores
from archmodel.studies.simulate import RunOptions, progress_of, run_plans
from archmodel.units import format_size


class Found(NamedTuple):
    schedule: Schedule
    run: Run
    table: pd.DataFrame  # every candidate that fits, the best first


@dataclass
class _Candidate:
    make_schedule: Callable[[], Schedule]  # thousands of schedules are too large to keep
    choice: dict[str, str]
    memory_bytes: int
    bound_us: float
    time_us: float = math.nan

    @property
    def label(self) -> str:
        return "A {a}, B {b}, C {c}, stationary {stationary}".format(**self.choice)


def search_layouts(
    make_problem: Callable[..., Problem],
    layouts: Sequence[Sequence[Layout]],
    stationary: Sequence[str],
    gemms: LocalGemms,
    memory_bytes: int,
    top: int,
    options: RunOptions,
) -> Found:
    """No candidate that is pruned can be among the `top` fastest."""
    if top < 1:
        raise InputError(f"top is {top}; it must be at least 1")
    progress = progress_of(options)
    count = math.prod(map(len, layouts))
    MATMUL_CANDIDATES.check(count * len(stationary))
    candidates: list[_Candidate] = []
    for done, choice in enumerate(product(*layouts), 1):
        candidates += _candidates(make_problem(*choice), stationary, gemms, memory_bytes)
        progress("bounding the layouts", done / count)
    if not candidates:
        raise NoRoomError(
            f"no layout fits in {format_size(memory_bytes)} of memory a GPU; use more GPUs"
        )
    candidates.sort(key=lambda each: (each.bound_us, each.memory_bytes))
    schedule, run = _simulate_in_order(candidates, gemms, top, options)
    return Found(schedule, run, _table(candidates))


def _candidates(
    problem: Problem, stationary: Sequence[str], gemms: LocalGemms, memory_bytes: int
) -> Iterator[_Candidate]:
    """Stationary choices that lead to the very same jobs count once."""
    seen = []
    for name in stationary:
        make = partial(make_schedule, problem, name, gemms.machine.matmul, memory_bytes)
        try:
            schedule = make()
        except NoRoomError:
            continue
        if (jobs := [gpu.jobs for gpu in schedule.gpus]) not in seen:
            seen.append(jobs)
            needed = max(map(schedule.memory_bytes, range(problem.gpus)))
            yield _Candidate(make, describe(schedule), needed, bound_us(schedule, gemms))


def _simulate_in_order(
    candidates: list[_Candidate], gemms: LocalGemms, top: int, options: RunOptions
) -> tuple[Schedule, Run]:
    """Sets `time_us` of those that may be among the best. Returns the winner."""
    cores = options.get("jobs") or available_cores()
    quiet: RunOptions = options | {"audit": False, "commands": None}
    times_us: list[float] = []

    def is_open(candidate: _Candidate) -> bool:
        return len(times_us) < top or candidate.bound_us <= sorted(times_us)[top - 1]

    best = None
    for first in range(0, len(candidates), cores):
        batch = [each for each in candidates[first : first + cores] if is_open(each)]
        if not batch:
            break
        schedules = {each.label: each.make_schedule() for each in batch}
        plans = {label: sliced_plan(each, gemms).plan for label, each in schedules.items()}
        runs = run_plans(plans, **quiet)
        for candidate in filter(is_open, batch):  # as one core would have gone on
            run = runs[candidate.label]
            candidate.time_us = run.outcome.time_us
            times_us.append(candidate.time_us)
            if best is None or (candidate.time_us, candidate.memory_bytes) < best[0]:
                best = (candidate.time_us, candidate.memory_bytes), schedules[candidate.label], run
    assert best is not None
    return best[1:]


def _table(candidates: list[_Candidate]) -> pd.DataFrame:
    table = pd.DataFrame(
        {
            "scheme": "sliced",
            **each.choice,
            "time_us": each.time_us,
            "bound_us": each.bound_us,
            "memory_bytes": each.memory_bytes,
            "status": "pruned" if math.isnan(each.time_us) else "simulated",
        }
        for each in candidates
    )
    simulated = table[table["status"] == "simulated"].sort_values(["time_us", "memory_bytes"])
    return pd.concat([simulated, table[table["status"] == "pruned"]], ignore_index=True)
