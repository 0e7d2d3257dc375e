"""`archmodel replay`: one workload on one machine, under several schemes."""

import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from archmodel import limits
from archmodel.collectives.program import Program
from archmodel.errors import InputError, NotApplicableError, did_you_mean, warn
from archmodel.io.paths import PathLike
from archmodel.machine import Machine, load_machine
from archmodel.machine.loading import DEFAULT_PRESET
from archmodel.plan import Plan
from archmodel.results import Result, provenance
from archmodel.results.overlap import add_overlap_columns
from archmodel.results.tables import REFERENCE_SCHEME, gemm_us
from archmodel.schemes import EVERY_SCHEME, SCHEMES, build_plan, default_schemes, scheme_names
from archmodel.schemes.job import COLLECTIVES
from archmodel.studies import forecast
from archmodel.studies.inputs import find_trace, open_trace
from archmodel.studies.simulate import (
    RunOptions,
    cores_for,
    progress_of,
    result_of,
    run_plans,
    run_requests,
)
from archmodel.trace.model import Trace
from archmodel.trace.requests import RequestTrace
from archmodel.units import parse_shape
from archmodel.workloads.gemm.kernel import gemm_trace

_GEMM_ALONE = "gemm alone"


def replay(
    trace: PathLike | Trace | RequestTrace | None = None,
    *,
    gemm: str | Sequence[int] | None = None,
    gpus: int | None = None,
    tile: str | Sequence[int] | None = None,
    dtype: str | None = None,
    config: PathLike | Machine = DEFAULT_PRESET,
    overrides: Mapping[str, Any] | None = None,
    schemes: str | Sequence[str] | None = None,
    collective: PathLike | Program | None = None,
    all_gpus: bool = False,
    independent: bool = False,
    player_mhz: float | None = None,
    request_bytes: int | None = None,
    **run: Unpack[RunOptions],
) -> Result:
    """Simulate a trace, or one GPU's `gemm`, and its collective under each of `schemes`.

    The arguments are the options of `archmodel replay`. `overrides` maps dotted config keys to
    values. Further keywords are `audit`, `commands`, `export`, `export_format`, `over_time`,
    `jobs`, `progress` and `policy`.
    """
    if (trace is None) == (gemm is None):
        raise InputError("give either --trace FILE or --gemm MxNxK; try --trace fc2_8way.h5")
    if gpus is not None:
        if gpus < 1:
            raise InputError(f"--gpus {gpus}: must be at least 1")
        limits.GPUS.check(gpus)
    machine = load_machine(config, overrides)
    shape = parse_shape(tile, "tile") if tile is not None else None
    path = find_trace(trace) if isinstance(trace, str | os.PathLike) else None
    workload: Any = trace
    if path:
        reading: dict[str, Any] = {"player_mhz": player_mhz, "request_bytes": request_bytes}
        workload = open_trace(path, machine, gpus=gpus, dtype=dtype, tile=shape, **reading)
    elif gemm is not None:
        workload = gemm_trace(
            *parse_shape(gemm), gpus=gpus or 1, dtype=dtype or "fp16", tile=shape, machine=machine
        )
    names = scheme_names(schemes)

    if isinstance(workload, RequestTrace):
        alone = names in ([], [REFERENCE_SCHEME], [EVERY_SCHEME]) and collective in (None, "none")
        if not alone or independent or (gpus or 1) > 1 or run.get("policy"):
            raise InputError(
                f"{path or workload.name}: a request trace goes straight to one GPU's DRAM; "
                "it takes no scheme, collective or GPU count"
            )
        runs = run_requests(machine, workload.batches(machine.dram), **run)
        return result_of(runs, provenance("replay", machine, trace=_describe(workload, path)))

    workload = replace(workload, gpus=gpus or workload.gpus)
    chosen = _collective(collective, workload.gpus)
    if independent and chosen == "none":
        raise InputError("--independent needs a collective, on at least two GPUs")
    _say_which_gemm_communicates(workload, chosen)
    wanted = SCHEMES if EVERY_SCHEME in names else names or default_schemes(chosen, independent)

    # Planning a huge run takes a while itself, so judge it first by its kernels alone.
    lines = forecast.lines_of(workload.kernels, machine) * (workload.gpus if all_gpus else 1)
    foreseen = dict.fromkeys([REFERENCE_SCHEME] if chosen == "none" else wanted, lines)
    forecast.check_lines(foreseen)
    announced = forecast.announce_if_long(foreseen, cores_for(run))
    build = partial(
        build_plan,
        trace=workload,
        machine=machine,
        collective=chosen,
        all_gpus=all_gpus,
        independent=independent,
    )
    progress_of(run)("planning", math.nan)
    plans, skipped = _plans(wanted, names, build)
    progress_of(run)("planning", 1)
    options = {
        "schemes": list(plans),
        "collective": chosen if isinstance(chosen, str) else chosen.name,
        "gpus": workload.gpus,
        "all_gpus": all_gpus,
        "independent": independent,
    }
    if policy := run.get("policy"):
        options["policy"] = getattr(policy, "__qualname__", None)
    origin = provenance(
        "replay", machine, trace=_describe(workload, path), options=options, skipped=skipped
    )
    result, alone_us = _run(plans, workload, origin, announced, run)
    add_overlap_columns(result, alone_us, independent=independent)
    return result


def _describe(workload: Trace | RequestTrace, path: Path | None) -> dict[str, Any]:
    facts = {"name": workload.name, "path": path and str(path), "hash": workload.content_hash()}
    if isinstance(workload, RequestTrace):
        return facts | {"format": workload.format}
    gemms = [kernel.gemm for kernel in workload.kernels if kernel.gemm]
    shapes = [f"{g.m}x{g.n}x{g.k} {g.dtype}, tile {'x'.join(map(str, g.tile))}" for g in gemms]
    return facts | {"kernels": len(workload.kernels), "gemms": shapes}


def _collective(collective: PathLike | Program | None, gpus: int) -> str | Program:
    if collective is None:
        return "all-reduce" if gpus > 1 else "none"
    if isinstance(collective, Program):
        return collective
    name = os.fspath(collective).strip().lower().replace("_", "-")
    if name in COLLECTIVES:
        if gpus == 1 and name != "none":
            raise InputError(f"{name} needs at least two GPUs; give --gpus")
        return name
    if Path(collective).suffix or os.path.lexists(collective):
        from archmodel.collectives import msccl_xml

        return msccl_xml.read(collective)
    raise InputError(f"unknown collective {name!r}{did_you_mean(name, COLLECTIVES)}")


def _say_which_gemm_communicates(trace: Trace, collective: str | Program) -> None:
    gemms = sum(kernel.gemm is not None for kernel in trace.kernels)
    kind = collective.collective if isinstance(collective, Program) else collective
    if gemms > 1 and kind != "none":
        where = "before the first" if kind == "all-gather" else "after the last"
        warn(
            f"{trace.name}: there is one {kind}, {where} of the {gemms} GEMMs; "
            "for one with each, give the shapes to `archmodel sweep`"
        )


def _plans(
    wanted: Iterable[str], named: list[str], build: Callable[[str], Plan]
) -> tuple[dict[str, Plan], dict[str, str]]:
    """A plan for each scheme, and the reason for each that does not apply and was not named."""
    plans, skipped = {}, {}
    for name in wanted:
        try:
            plans[name] = build(name)
        except NotApplicableError as error:
            if name in named or name == REFERENCE_SCHEME:
                raise NotApplicableError(f"{name}: {error}") from None
            skipped[name] = str(error)
    return plans, skipped


def _run(
    plans: dict[str, Plan],
    trace: Trace,
    origin: dict[str, Any],
    announced: bool,
    options: RunOptions,
) -> tuple[Result, float]:
    """The schemes' result, and the GEMM's time alone: serial's, or else from a run of its own."""
    if REFERENCE_SCHEME in plans:
        runs = run_plans(plans, None, announced, **options)
        return result_of(runs, origin), gemm_us(runs[REFERENCE_SCHEME])
    machine = next(iter(plans.values())).machine
    alone = {_GEMM_ALONE: build_plan(REFERENCE_SCHEME, trace, machine, "none")}
    runs = run_plans(plans, alone, announced, **options)
    alone_us = gemm_us(runs.pop(_GEMM_ALONE))
    return result_of(runs, origin), alone_us
