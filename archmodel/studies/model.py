"""A whole transformer: each distinct kernel is simulated once, and counted for every launch."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import pandas as pd

from archmodel.errors import InputError, NotApplicableError, warn
from archmodel.io.guard import guarded
from archmodel.io.paths import PathLike
from archmodel.machine import Machine, load_machine
from archmodel.machine.loading import DEFAULT_PRESET
from archmodel.plan import Plan
from archmodel.results import Result, provenance
from archmodel.results.tables import REFERENCE_SCHEME as SERIAL
from archmodel.results.tables import TRAFFIC_COLUMNS, Run, tables_of
from archmodel.schemes import SCHEMES, build_plan, default_schemes
from archmodel.schemes.registry import EVERY_SCHEME
from archmodel.studies.simulate import Progress, one_bar, run_plans
from archmodel.trace.checks import MAX_DIMENSION, check_choice, check_range
from archmodel.trace.model import ALL_REDUCE, DTYPE_BYTES, Trace
from archmodel.workloads.transformer.dimensions import Transformer
from archmodel.workloads.transformer.huggingface import load_transformer
from archmodel.workloads.transformer.passes import PARTS, Launch, Pass
from archmodel.workloads.transformer.sublayers import describe

WORKLOADS = ("training", "prompt")
ATTENTIONS = ("fused", "unfused")
COMMUNICATION = "communication"
_TIMES = ("time_us", "communication_us")


class RunKey(NamedTuple):
    trace: str  # its content hash
    scheme: str = SERIAL


@guarded()
def model(
    model: PathLike | Transformer,
    gpus: int,
    *,
    tokens: int | None = None,
    sequence: int | None = None,
    dtype: str | None = None,
    attention: str = "fused",
    workloads: str | Sequence[str] = WORKLOADS,
    schemes: str | Sequence[str] = (),
    config: PathLike | Machine = DEFAULT_PRESET,
    overrides: Mapping[str, Any] | None = None,
    all_gpus: bool = False,
    audit: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Result:
    """A training step and a prompt of a transformer that is sliced over `gpus` GPUs, by scheme.

    Tables: `summary`, `shares` (of the time, by kind of kernel) and `kernels`.
    """
    machine = load_machine(config, overrides)
    transformer = _sized(load_transformer(model), tokens, sequence, dtype)
    check_choice("attention", attention, ATTENTIONS)
    operations = operations_of(transformer, gpus, machine, attention, _names(workloads))
    traces = {each.key: each.trace for listed in operations.values() for each in listed}
    names, plans, skipped = _plans(traces, _names(schemes), machine, all_gpus)
    labels = {job: f"{traces[job.trace].name} ({job.scheme}, {i})" for i, job in enumerate(plans)}
    runs = run_plans(
        {labels[job]: plan for job, plan in plans.items()},
        audit=audit,
        jobs=jobs,
        progress=progress and one_bar(progress, transformer.name, len(plans)),
    )
    options = {
        "gpus": gpus,
        "sequence": transformer.sequence,
        "batch": transformer.batch,
        "dtype": transformer.dtype,
        "attention": attention,
        "all_gpus": all_gpus,
    }
    return Result(
        model_tables(operations, names, {job: runs[label] for job, label in labels.items()}),
        provenance("model", machine, model=describe(transformer), options=options, skipped=skipped),
        [f"{label}: {failure}" for label, run in runs.items() for failure in run.failures],
    )


def operations_of(
    model: Transformer, gpus: int, machine: Machine, attention: str, workloads: Sequence[str] = ()
) -> dict[str, list[Launch]]:
    """One GPU's kernels, for each workload."""
    operations = {}
    for workload in workloads or WORKLOADS:
        check_choice("workload", workload, WORKLOADS)
        run = Pass(model, gpus, machine, workload == "training", attention == "fused")
        operations[workload] = list(run.operations())
    return operations


def model_tables(
    operations: Mapping[str, list[Launch]], schemes: Sequence[str], runs: Mapping[RunKey, Run]
) -> dict[str, pd.DataFrame]:
    """A kernel that has no run under a scheme costs what it does under `serial`."""
    kernels = _kernels(operations, schemes, {key: _cost(run) for key, run in runs.items()})
    return {"summary": _summary(kernels), "shares": _shares(kernels), "kernels": kernels}


def _names(names: str | Sequence[str]) -> list[str]:
    listed = [names] if isinstance(names, str) else names
    return list(dict.fromkeys(name.strip().lower() for name in listed))


def _sized(
    model: Transformer, tokens: int | None, sequence: int | None, dtype: str | None
) -> Transformer:
    """Without a `sequence`, the longest that divides the tokens, up to the model's own."""
    for name, count in (("tokens", tokens), ("sequence", sequence)):
        check_range(name, 1 if count is None else count, 1, MAX_DIMENSION)
    check_choice("dtype", dtype or model.dtype, tuple(DTYPE_BYTES))
    tokens = tokens or (sequence or model.sequence) * model.batch
    sequence = sequence or next(n for n in range(model.sequence, 0, -1) if tokens % n == 0)
    if tokens % sequence:
        raise InputError(f"{tokens} tokens are not a whole number of sequences of {sequence}")
    return replace(model, sequence=sequence, batch=tokens // sequence, dtype=dtype or model.dtype)


def _plans(
    traces: Mapping[str, Trace], asked: list[str], machine: Machine, all_gpus: bool
) -> tuple[list[str], dict[RunKey, Plan], dict[str, str]]:
    """The schemes that apply, the plans to run, and why each other scheme does not apply.

    A kernel that has no collective, or that a scheme cannot overlap, runs as under `serial`.
    """
    reduced = {key: trace for key, trace in traces.items() if trace.gpus > 1}
    plans = {}
    for key, trace in traces.items():
        collective = ALL_REDUCE if key in reduced else "none"
        plans[RunKey(key)] = build_plan(SERIAL, trace, machine, collective, all_gpus=all_gpus)
    defaults = default_schemes(bool(reduced))
    names, skipped = list(SCHEMES if EVERY_SCHEME in asked else asked or defaults), {}
    for name in names:
        reasons = {}
        for key, trace in reduced.items() if name != SERIAL else ():
            try:
                job = RunKey(key, name)
                plans[job] = build_plan(name, trace, machine, ALL_REDUCE, all_gpus=all_gpus)
            except NotApplicableError as error:
                reasons[trace.name] = str(error)
        if name != SERIAL and not any(job.scheme == name for job in plans):
            skipped[name] = next(iter(reasons.values()), "one GPU has no collective to overlap")
            if EVERY_SCHEME not in asked:
                raise InputError(f"{name}: {skipped[name]}")
        elif reasons:
            kernel, reason = next(iter(reasons.items()))
            warn(f"{name} leaves {', '.join(reasons)} serial ({kernel}: {reason})")
    return [name for name in names if name not in skipped], plans, skipped


def _cost(run: Run) -> dict[str, Any]:
    """Of one launch. Communication is what is left of the time once the kernel has ended."""
    summary = tables_of({SERIAL: run})["summary"].to_dict("records")[0]
    kernel_us = run.machine.compute.launch_ns / 1000 + summary["gemm_us"]
    exposed_us = max(summary["time_us"] - kernel_us, 0) if run.plan and run.plan.gpus > 1 else 0
    counts = {name: summary[name] for name in TRAFFIC_COLUMNS}
    return {"time_us": summary["time_us"], "communication_us": float(exposed_us), **counts}


def _kernels(
    operations: Mapping[str, list[Launch]],
    schemes: Sequence[str],
    costs: Mapping[RunKey, dict[str, Any]],
) -> pd.DataFrame:
    """A row for each kernel, with the cost of one launch."""
    rows: dict[tuple[str, ...], dict[str, Any]] = {}
    for workload, listed in operations.items():
        for scheme, each in product(schemes, listed):
            gemm = each.trace.kernels[0].gemm
            row = {
                "scheme": scheme,
                "workload": workload,
                "kernel": each.name,
                "part": each.part,
                **{name: getattr(gemm, name, 0) for name in ("m", "n", "k", "batch")},
                "launches": 0,
                **costs.get(RunKey(each.key, scheme), costs[RunKey(each.key)]),
            }
            row = rows.setdefault((workload, scheme, each.name, each.key), row)
            row["launches"] += each.launches
    return pd.DataFrame(rows.values())


def _totals(kernels: pd.DataFrame, *by: str) -> pd.DataFrame:
    totals = kernels[[*_TIMES, *TRAFFIC_COLUMNS]].mul(kernels["launches"], axis=0)
    keys = [kernels[name] for name in ("scheme", "workload", *by)]
    return totals.groupby(keys, sort=False).sum().reset_index()


def _summary(kernels: pd.DataFrame) -> pd.DataFrame:
    summary = _totals(kernels)
    serial_us = summary[summary["scheme"] == SERIAL].set_index("workload")["time_us"]
    summary.insert(3, "speedup", summary["workload"].map(serial_us) / summary["time_us"])
    return summary


def _shares(kernels: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for (scheme, workload), own in _totals(kernels, "part").groupby(
        ["scheme", "workload"], sort=False
    ):
        times_us = dict(zip(own["part"], own["time_us"] - own["communication_us"], strict=True))
        times_us[COMMUNICATION] = own["communication_us"].sum()
        rows += [
            (scheme, workload, part, times_us[part], times_us[part] / own["time_us"].sum())
            for part in (COMMUNICATION, *PARTS)
            if times_us.get(part)
        ]
    return pd.DataFrame(rows, columns=["scheme", "workload", "part", "time_us", "share"])
