"""`archmodel replay`: one workload on one machine, under several schemes."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from archmodel import limits
from archmodel.collectives.program import Program
from archmodel.errors import InputError, did_you_mean, place, warn
from archmodel.io.guard import guarded
from archmodel.io.paths import PathLike
from archmodel.machine import Machine, load_machine
from archmodel.machine.loading import DEFAULT_PRESET
from archmodel.plan.scale import AUTO, current_setting, safe_scales
from archmodel.results import Result, provenance
from archmodel.results.overlap import add_overlap_columns
from archmodel.results.tables import Run, gemm_us
from archmodel.schemes import SERIAL, default_schemes, select_schemes
from archmodel.schemes.stages import Collective, kind_of, stages_of
from archmodel.schemes.variants import Choices, take_options
from archmodel.studies import forecast
from archmodel.studies.keys import plug_in_digests
from archmodel.studies.pool import cores_for
from archmodel.studies.runner import Batch, Request, Runner
from archmodel.studies.scaled import takes_scale
from archmodel.studies.settings import reports_idle_keys
from archmodel.studies.simulate import (
    RunOptions,
    result_of,
    run_requests,
)
from archmodel.studies.trust import warn_if_inherited_costs_limit
from archmodel.studies.tuning import tune_schemes
from archmodel.trace.model import (
    ALL_GATHER,
    ALL_REDUCE,
    COLLECTIVES,
    NO_COLLECTIVE,
    Trace,
    collective_named,
)
from archmodel.trace.options import UNSTATED, KernelOptions, flag_of, takes_kernel_options
from archmodel.trace.requests import RequestTrace
from archmodel.units import parse_shape, parse_size
from archmodel.workloads.gemm.kernel import gemm_trace

_GEMM_ALONE = "gemm alone"

# Hears what was asked and what came of it, by scheme. A request trace has no `Request`.
Examiner = Callable[[Trace | RequestTrace, Mapping[str, Request], Mapping[str, Run]], None]


@guarded()
@reports_idle_keys
@takes_scale
@takes_kernel_options
def replay(
    trace: PathLike | Trace | RequestTrace | None = None,
    *,
    gemm: str | Sequence[int] | None = None,
    gpus: int | None = None,
    kernel: KernelOptions = UNSTATED,
    config: PathLike | Machine = DEFAULT_PRESET,
    overrides: Mapping[str, Any] | None = None,
    schemes: Choices = None,
    collective: PathLike | Program | None = None,
    all_gpus: bool = False,
    independent: bool = False,
    tune: bool = False,
    collective_bytes: int | str | None = None,
    player_mhz: float | None = None,
    request_bytes: int | None = None,
    _examine: Examiner | None = None,
    **run: Unpack[RunOptions],
) -> Result:
    """Simulate a trace, or one GPU's `gemm`, and its collective under each of `schemes`.

    The arguments are the options of `archmodel replay`. `overrides` maps dotted config keys to
    values. Further keywords are `audit`, `commands`, `export`, `export_format`, `over_time`,
    `jobs`, `progress`, `policy` and `scale`.
    """
    if (trace is None) == (gemm is None):
        raise InputError("give either --trace FILE or --gemm MxNxK; try --trace fc2_8way.h5")
    if gpus is not None:
        if gpus < 1:
            raise InputError(f"--gpus {gpus}: must be at least 1")
        limits.GPUS.check(gpus)
    size_bytes = _independent_bytes(collective_bytes, independent)
    variants, overrides = take_options(select_schemes(schemes), overrides)
    machine = load_machine(config, overrides)
    path = None
    workload: Any = trace
    reading: dict[str, Any] = {"player_mhz": player_mhz, "request_bytes": request_bytes}
    if isinstance(trace, str | os.PathLike):
        from archmodel.studies.inputs import find_trace, open_trace  # every reader: slow to import

        path = find_trace(trace)
        workload = open_trace(path, machine, gpus=gpus, kernel=kernel, **reading)
    elif given := [name for name, value in reading.items() if value is not None]:
        raise InputError(f"{flag_of(given[0])} applies only to the file of a DRAMSys trace")
    elif gemm is not None:
        workload = gemm_trace(*parse_shape(gemm), gpus=gpus or 1, kernel=kernel, machine=machine)
    elif stated := list(kernel.stated()):
        raise InputError(f"{stated[0]} does not apply to a trace that is already made")
    if isinstance(workload, RequestTrace):
        alone = {each.label for each in variants if each.required} <= {SERIAL}
        alone &= collective in (None, NO_COLLECTIVE)
        if not alone or independent or (gpus or 1) > 1 or run.get("policy"):
            raise InputError(
                f"{path or workload.name}: a request trace goes straight to one GPU's DRAM; "
                "it takes no scheme, collective or GPU count"
            )
        if tune:
            raise InputError(f"{path or workload.name}: a request trace has no scheme to tune")
        facts = {"trace": _describe(workload, path), "plug_ins": plug_in_digests(machine, ())}
        runs = run_requests(machine, workload.batches(machine.dram), **run)
        if _examine:
            _examine(workload, {}, runs)
        return result_of(runs, provenance("replay", machine, **facts))

    workload = replace(workload, gpus=gpus or workload.gpus)
    chosen = _collective(collective, workload)
    collectives = [s.collective for s in stages_of(workload, chosen) if s.kind != NO_COLLECTIVE]
    if independent and not collectives:
        raise InputError("--independent needs a collective, on at least two GPUs")
    _say_which_gemm_communicates(workload, chosen)
    variants = select_schemes(variants, default_schemes(bool(collectives), independent))
    requests = {
        variant.label: Request(
            workload, machine, variant, chosen, all_gpus, independent, collective_bytes=size_bytes
        )
        for variant in variants
    }
    plug_ins = plug_in_digests(machine, variants)
    runner, tuning = Runner(**run), None
    if tune:
        tuning = tune_schemes(
            {name: [(each, 1)] for name, each in requests.items()}, overrides, runner
        )
        requests = {name: tuning.applied(each) for name, each in requests.items()}
        variants = [each.variant for each in requests.values()]
    requests = {name: replace(each, surveyed=bool(_examine)) for name, each in requests.items()}
    (runs, skipped), reference = _run(requests, bool(collectives), runner)
    warn_if_inherited_costs_limit([reference])
    if _examine:
        _examine(workload, requests, runs)
    names = [each if isinstance(each, str) else each.name for each in collectives]
    options = {
        "schemes": list(runs),
        "collective": ", ".join(dict.fromkeys(names)) or NO_COLLECTIVE,
        "collectives": len(names),
        "gpus": workload.gpus,
        "all_gpus": all_gpus,
        "independent": independent,
        "variants": {each.label: dict(each.overrides) for each in variants if each.overrides},
    }
    if size_bytes:
        options["collective_bytes"] = size_bytes
    if policy := run.get("policy"):
        options["policy"] = getattr(policy, "__qualname__", None)
    facts = {"trace": _describe(workload, path), "options": options, "skipped": skipped}
    facts["notes"] = {label: list(run.plan.notes) for label, run in runs.items() if run.plan}
    result = result_of(runs, provenance("replay", machine, **facts, plug_ins=plug_ins))
    add_overlap_columns(result, gemm_us(reference), independent=independent)
    return tuning.added_to(result) if tuning else result


def _independent_bytes(size: int | str | None, independent: bool) -> int | None:
    if size is None:
        return None
    if not independent:
        raise InputError(
            "--collective-bytes needs --independent; otherwise the collective moves the GEMM's data"
        )
    with place("--collective-bytes"):
        if (size_bytes := parse_size(size)) < 1:
            raise InputError("must be at least 1")
        limits.COLLECTIVE_BYTES.check(size_bytes)
    return size_bytes


def _describe(workload: Trace | RequestTrace, path: Path | None) -> dict[str, Any]:
    facts = {"name": workload.name, "path": path and str(path), "hash": workload.content_hash()}
    if isinstance(workload, RequestTrace):
        return facts | {"format": workload.format}
    gemms = [kernel.gemm.describe() for kernel in workload.kernels if kernel.gemm]
    return facts | {"kernels": len(workload.kernels), "gemms": gemms}


def _collective(collective: PathLike | Program | None, trace: Trace) -> Collective | None:
    """None leaves it to the trace's kernels."""
    gpus = trace.gpus
    if collective is None:
        return None if trace.states_collectives else ALL_REDUCE if gpus > 1 else NO_COLLECTIVE
    if isinstance(collective, Program):
        return collective
    text = os.fspath(collective).strip()
    if name := collective_named(text):
        if gpus == 1 and name != NO_COLLECTIVE:
            raise InputError(f"{name} needs at least two GPUs; give --gpus")
        return name
    if Path(collective).suffix or os.path.lexists(collective):
        from archmodel.collectives import msccl_xml

        return msccl_xml.read(collective)
    raise InputError(f"unknown collective {text!r}{did_you_mean(text, COLLECTIVES)}")


def _say_which_gemm_communicates(trace: Trace, collective: Collective | None) -> None:
    gemms = sum(kernel.gemm is not None for kernel in trace.kernels)
    if gemms > 1 and collective and (kind := kind_of(collective)) != NO_COLLECTIVE:
        where = "before the first" if kind == ALL_GATHER else "after the last"
        warn(
            f"{trace.name}: there is one {kind}, {where} of the {gemms} GEMMs; "
            "for one with each, give a list of GEMMs the column `collective`"
        )


def _run(
    requests: dict[str, Request], communicates: bool, runner: Runner
) -> tuple[Batch[str], Run]:
    """The schemes' runs, and one that shows the GEMM alone: serial's, or else one of its own."""
    first = next(iter(requests.values()))
    trace, machine = first.trace, first.machine
    scale, stages = current_setting().scale, stages_of(trace, first.collective)
    work = forecast.work_before_planning(
        [replace(stage, buffer_bytes=first.collective_bytes) for stage in stages],
        machine,
        1 if machine.is_symmetric(trace.gpus) and not first.all_gpus else trace.gpus,
        max(safe_scales(machine), default=1) if scale == AUTO else scale,
    )
    foreseen = dict.fromkeys(requests if communicates else [SERIAL], work)
    forecast.check(foreseen)
    announced = forecast.announce_if_long(foreseen, cores_for(runner.options.get("jobs")))
    if SERIAL not in requests:
        (serial,) = select_schemes(SERIAL)
        alone = Request(trace, machine, serial, NO_COLLECTIVE, aside=True)
        requests = requests | {_GEMM_ALONE: alone}
    batch = runner.run(requests, announced=announced)
    return batch, batch.runs.get(SERIAL) or batch.runs.pop(_GEMM_ALONE)
