"""From a shape and three layouts to a result."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

import pandas as pd

from archmodel import limits
from archmodel.errors import InputError, NotApplicableError, did_you_mean, warn
from archmodel.io.guard import guarded
from archmodel.io.paths import PathLike
from archmodel.machine import Machine, load_machine, usage
from archmodel.machine.loading import DEFAULT_PRESET
from archmodel.results import Result, provenance
from archmodel.sliced.operations import STATIONARY, Problem, stationary_choices
from archmodel.sliced.plans.dtensor import DTensorPlan, dtensor_plan
from archmodel.sliced.plans.local import LocalGemms
from archmodel.sliced.plans.one_sided import SlicedPlan, sliced_plan
from archmodel.sliced.schedule import NoRoomError, Schedule, make_schedule
from archmodel.sliced.spelling import LayoutLike, block_layouts, parse_layout, takes_mesh
from archmodel.sliced.verify import wrong_elements
from archmodel.studies.matmul import tables
from archmodel.studies.matmul.search import search_layouts
from archmodel.studies.scaled import takes_scale
from archmodel.studies.settings import reports_idle_keys
from archmodel.studies.simulate import RunOptions, result_of, run_plans
from archmodel.trace.checks import check_range
from archmodel.units import format_size, parse_shape, parse_size

SCHEMES = ("sliced", "dtensor")


@guarded()
@reports_idle_keys
@takes_scale
def matmul(
    gemm: str | Sequence[int],
    gpus: int,
    a: LayoutLike | None = None,
    b: LayoutLike | None = None,
    c: LayoutLike | None = None,
    *,
    stationary: str = "auto",
    mesh: str | Sequence[int] | None = None,
    dtype: str | None = None,
    tile: str | Sequence[int] | None = None,
    config: PathLike | Machine = DEFAULT_PRESET,
    overrides: Mapping[str, Any] | None = None,
    schemes: str | Iterable[str] | None = None,
    memory: str | int | None = None,
    search: bool = False,
    top: int = 1,
    verify: bool = False,
    **options: Unpack[RunOptions],
) -> Result:
    """Simulate C = A x B, of the global shape `gemm`, on every GPU.

    With `search`, every layout that is left out and the stationary matrix are chosen: the `top`
    fastest are ranked by simulation, and the other tables are the winner's. `memory` caps a GPU's
    tiles and temporaries. `verify` also runs the operation lists in NumPy.
    """
    machine = load_machine(config, overrides)
    usage.note("matmul")
    m, n, k = parse_shape(gemm)
    check_range("gpus", gpus, 1, limits.GPUS.most)
    dtype, stationary = (dtype or "fp16").lower(), stationary.lower()
    if stationary not in ("auto", *STATIONARY):
        raise InputError(f"stationary is {stationary!r}; choose from a, b, c, auto")
    names, required = _scheme_names(schemes)
    gemms = LocalGemms(machine, dtype, parse_shape(tile, "tile") if tile else None)
    memory_bytes = machine.dram.capacity_bytes
    if memory is not None:
        memory_bytes = min(parse_size(memory), memory_bytes)
    given = {"a": a, "b": b, "c": c}
    if not search and (missing := [name for name in given if given[name] is None]):
        raise InputError(f"give a layout for --{missing[0]}, such as row or column, or --search")
    if top != 1 and not search:
        raise InputError("--top goes only with --search")
    if mesh is not None and not any(takes_mesh(each) for each in given.values() if each):
        raise InputError(
            "--mesh goes only with placements, like 'Shard(0),Replicate()'; "
            "a named layout takes its own grid, like block:2x4"
        )
    layouts = [
        list(block_layouts(gpus))
        if spelling is None
        else [parse_layout(spelling, gpus, mesh, f"--{name}")]
        for name, spelling in given.items()
    ]
    make_problem = partial(Problem, m, n, k, gpus, dtype=dtype)
    choices = STATIONARY if stationary == "auto" else (stationary,)

    more: dict[str, pd.DataFrame] = {}
    plans: dict[str, SlicedPlan | DTensorPlan] = {}
    runs = {}
    if search:
        found = search_layouts(make_problem, layouts, choices, gemms, memory_bytes, top, options)
        schedule, more["search"] = found.schedule, found.table
        names = tuple(dict.fromkeys(("sliced", *names)))
        if not (options.get("audit") or options.get("commands")):
            runs["sliced"] = found.run
    else:
        problem = make_problem(*(each[0] for each in layouts))
        schedule = _first_that_fits(problem, choices, machine, memory_bytes)
    failures = []
    if verify:
        wrong = wrong_elements(schedule.problem, schedule.operations)
        more["verify"] = pd.DataFrame(
            [{"scheme": "sliced", "elements": m * n, "wrong_elements": wrong}]
        )
        failures = [f"verify: {wrong:,} elements differ from A @ B"] if wrong else []
    if "sliced" in names:
        plans["sliced"] = sliced_plan(schedule, gemms)
    if "dtensor" in names:
        try:
            plans["dtensor"] = _baseline(schedule.problem, gemms, memory_bytes)
        except (NotApplicableError, NoRoomError) as error:
            if required:
                raise
            warn(f"dtensor is skipped: {error}")
    if pending := {name: each.plan for name, each in plans.items() if name not in runs}:
        runs |= run_plans(pending, **options)

    described = tables.describe(schedule) | {"gemm": [m, n, k], "gpus": gpus, "dtype": dtype}
    described |= {"tile": gemms.tile, "memory_bytes": memory_bytes, "search": search}
    result = result_of(runs, provenance("matmul", machine, options=described))
    tables.add_tables(result, schedule, plans, runs, gemms)
    result.tables |= more
    result.failures += failures
    return result


def _scheme_names(schemes: str | Iterable[str] | None) -> tuple[tuple[str, ...], bool]:
    """The schemes, and whether they were asked for by name."""
    names = [name.lower() for name in ([schemes] if isinstance(schemes, str) else schemes or [])]
    for name in names:
        if name not in (*SCHEMES, "all"):
            raise InputError(f"unknown matmul scheme {name!r}{did_you_mean(name, SCHEMES)}")
    if not names or "all" in names:
        return SCHEMES, False
    return tuple(name for name in SCHEMES if name in names), True


def _first_that_fits(
    problem: Problem, choices: Sequence[str], machine: Machine, memory_bytes: int
) -> Schedule:
    errors = []
    for name in stationary_choices(problem) if len(choices) > 1 else choices:
        try:
            return make_schedule(problem, name, machine.matmul, memory_bytes)
        except NoRoomError as error:
            errors.append(error)
    raise errors[0]


def _baseline(problem: Problem, gemms: LocalGemms, memory_bytes: int) -> DTensorPlan:
    baseline = dtensor_plan(problem, gemms)
    needed = max(map(problem.matrix_bytes, range(problem.gpus))) + baseline.pool_bytes
    if needed > memory_bytes:
        raise NoRoomError(
            f"DTensor's redistributed copies do not fit in memory: a GPU needs "
            f"{format_size(needed)}, and has {format_size(memory_bytes)}"
        )
    return baseline
