"""From what the engine has counted to tidy tables. The manual describes every column."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from archmodel.machine import Machine
from archmodel.plan import GpuPlan, Op, Plan, UnitKind
from archmodel.plan.outcome import GpuOutcome, Outcome
from archmodel.results.bounds import bounds_of
from archmodel.results.energy import energy_uj, total_uj
from archmodel.trace.model import ALL_GATHER, NO_COLLECTIVE

REFERENCE_SCHEME = "serial"
GEMM_SOURCE = "gemm"
WORKLOAD_SOURCES = (GEMM_SOURCE, "kernel")  # the second for a trace that names no GEMM
OPS = tuple(op.name.lower() for op in (Op.READ, Op.WRITE, Op.UPDATE))
TRAFFIC_COLUMNS = (*(f"dram_{op}_bytes" for op in OPS), "dram_requests", "link_bytes")  # in summary

Columns = Mapping[str, Any]


class Run(NamedTuple):
    """A plan and what came of it. A request trace has a machine and no plan."""

    machine: Machine
    plan: Plan | None
    outcome: Outcome
    failures: Sequence[str] = ()  # what the audit found
    audited: Columns | None = None  # how much it checked
    scale: int = 1  # above 1, the outcome is an estimate from a scale model


def tables_of(runs: Mapping[str, Run]) -> dict[str, pd.DataFrame]:
    """Every table, with a scheme for each of `runs`."""
    summary = pd.DataFrame([{"scheme": name} | _summary(run) for name, run in runs.items()])
    reference = runs[REFERENCE_SCHEME].outcome.time_us if REFERENCE_SCHEME in runs else np.nan
    summary.insert(2, "speedup", reference / summary["time_us"])
    if any(run.scale > 1 for run in runs.values()):
        summary["scale"] = [run.scale for run in runs.values()]
    bounds = [{"scheme": name} | bounds_of(*run[:3]) for name, run in runs.items()]
    planned = all(run.plan for run in runs.values())
    builders = _DRAM_TABLES | (_PLAN_TABLES if planned else {})
    by_gpu = {name: _by_gpu(runs, columns_of) for name, columns_of in builders.items()}
    audit = audit_tables(runs.items())
    return {"summary": summary, "bounds": pd.DataFrame(bounds), **by_gpu, **audit}


def audit_tables(runs: Iterable[tuple[str, Run]]) -> dict[str, pd.DataFrame]:
    """The table `audit`, if there was one. A scheme may have many runs, and each counts once."""
    rows = {
        (name, id(run)): {"scheme": name, **audit_row(run)} for name, run in runs if run.audited
    }
    if not rows:
        return {}
    return {"audit": pd.DataFrame(rows.values()).groupby("scheme", sort=False).sum().reset_index()}


def audit_row(run: Run) -> dict[str, Any]:
    return {**(run.audited or {}), "violations": len(run.failures)}


def _summary(run: Run) -> dict[str, Any]:
    gpus, dram, time_us = run.outcome.gpus, run.machine.dram, run.outcome.time_us
    by_op = [_mean([gpu.dram_bytes[:, op].sum() for gpu in gpus]) for op in range(len(OPS))]
    gb_per_s = sum(by_op) / time_us / 1000 if time_us else 0.0
    return {
        "time_us": time_us,
        "gemm_us": gemm_us(run),
        **{f"dram_{op}_bytes": count for op, count in zip(OPS, by_op, strict=True)},
        "dram_requests": _mean([gpu.dram_bytes.sum() // dram.burst_bytes for gpu in gpus]),
        "link_bytes": _mean([gpu.links["payload_bytes"].sum() for gpu in gpus]),
        "wire_bytes": _mean([gpu.links["wire_bytes"].sum() for gpu in gpus]),
        "dram_gb_per_s": gb_per_s,
        "dram_peak_share": gb_per_s / dram.peak_gb_per_s,
        "energy_uj": total_uj(run.machine, run.outcome),
    }


def _mean(counts: Sequence[Any]) -> int | float:
    """A whole number stays one."""
    whole, rest = divmod(sum(map(int, counts)), len(counts))
    return whole + rest / len(counts) if rest else whole


def gemm_us(run: Run) -> float:
    """From the first workgroup's start to the last one's end, on the GPU that takes longest.

    A collective between two kernels ends one such span, and the spans are added up.
    """
    if not run.plan:
        return 0.0
    kinds = [stage.collective for stage in run.plan.stages]
    breaks = [
        later == ALL_GATHER or earlier not in (ALL_GATHER, NO_COLLECTIVE)
        for earlier, later in pairwise(kinds)
    ]
    span_of_stage, totals_us = np.cumsum([0, *breaks]), [0.0]
    for gpu in run.outcome.gpus:
        tasks = _part(run, gpu).tasks
        own = np.isin(run.plan.sources, WORKLOAD_SOURCES)[tasks["source"]]
        own &= np.array([pool.kind == UnitKind.COMPUTE for pool in run.plan.pools])[tasks["pool"]]
        _, starts_us, ends_us = _spans(gpu, own, span_of_stage[tasks["stage"]])
        totals_us.append(float((ends_us - starts_us).sum()))
    return max(totals_us)


def _spans(gpu: GpuOutcome, chosen: Any, groups: np.ndarray) -> tuple[np.ndarray, ...]:
    """The groups that the chosen tasks belong to, and when each starts and ends."""
    found, row_of_task = np.unique(groups[chosen], return_inverse=True)
    starts_us, ends_us = np.full(len(found), np.inf), np.zeros(len(found))
    np.minimum.at(starts_us, row_of_task, gpu.tasks["start_us"][chosen])
    np.maximum.at(ends_us, row_of_task, gpu.tasks["end_us"][chosen])
    return found, starts_us, ends_us


def _by_gpu(
    runs: Mapping[str, Run], columns_of: Callable[[Run, GpuOutcome], Columns]
) -> pd.DataFrame:
    pieces = []
    for name, run in runs.items():
        for gpu in run.outcome.gpus:
            columns = columns_of(run, gpu)
            rows = len(next(iter(columns.values())))
            scheme = np.full(rows, name, object)
            pieces.append({"scheme": scheme, "gpu": np.full(rows, gpu.rank), **columns})
    filled = [piece for piece in pieces if len(piece["gpu"])] or pieces[:1]
    return pd.DataFrame({c: np.concatenate([piece[c] for piece in filled]) for c in filled[0]})


def _part(run: Run, gpu: GpuOutcome) -> GpuPlan:
    assert run.plan
    return run.plan.parts[gpu.rank]


def _labels(names: Sequence[str], numbers: np.ndarray) -> np.ndarray:
    return np.array(names, object)[numbers]


def _one_row(values: Columns) -> Columns:
    return {name: [value] for name, value in values.items()}


def _traffic(run: Run, gpu: GpuOutcome) -> Columns:
    """A source that has any traffic has a row for each op."""
    used = np.flatnonzero(gpu.dram_bytes.any(axis=1))
    return {
        "source": _labels(run.outcome.sources, used.repeat(len(OPS))),
        "op": _labels(OPS, np.tile(range(len(OPS)), len(used))),
        "bytes": gpu.dram_bytes[used].ravel(),
    }


def _timeline(run: Run, gpu: GpuOutcome) -> Columns:
    sample, source = np.nonzero(gpu.sampled_dram_bytes.any(axis=2))
    moved = gpu.sampled_dram_bytes[sample, source]
    return {
        "time_us": gpu.samples["time_us"][sample],
        "source": _labels(run.outcome.sources, source),
        **{f"{op}_bytes": moved[:, index] for index, op in enumerate(OPS)},
    }


def _energy(run: Run, gpu: GpuOutcome) -> Columns:
    energies_uj = energy_uj(run.machine, run.outcome, gpu)
    return {"component": np.array(list(energies_uj), object), "energy_uj": [*energies_uj.values()]}


def _tracker(run: Run, gpu: GpuOutcome) -> Columns:
    size_bytes = run.machine.tracker.size_bytes if len(_part(run, gpu).tiles) else 0
    return _one_row({"size_bytes": size_bytes, **gpu.tracker, "threshold": gpu.threshold})


def _stalls(run: Run, gpu: GpuOutcome) -> Columns:
    means = {state: times_us.mean() for state, times_us in gpu.units.items()}
    return _one_row(means | {"total_us": run.outcome.time_us})


def _tasks(run: Run, gpu: GpuOutcome) -> Columns:
    assert run.plan
    tasks = _part(run, gpu).tasks
    kinds = [UnitKind(pool.kind).name.lower() for pool in run.plan.pools]
    return {
        "task": np.arange(len(tasks)),
        "phase": _labels(run.plan.phases, tasks["phase"]),
        "source": _labels(run.plan.sources, tasks["source"]),
        "kind": _labels(kinds, tasks["pool"]),
        **{name: gpu.tasks[name] for name in ("unit", "released_us", "start_us", "end_us")},
        "stage": tasks["stage"],
    }


def _phases(run: Run, gpu: GpuOutcome) -> Columns:
    assert run.plan
    of_task = _part(run, gpu).tasks["phase"]
    phases, starts_us, ends_us = _spans(gpu, slice(None), of_task)
    order = np.argsort(starts_us, kind="stable")
    return {
        "phase": _labels(run.plan.phases, phases[order]),
        "start_us": starts_us[order],
        "end_us": ends_us[order],
        "tasks": np.bincount(of_task)[phases[order]],
    }


def _tiles(run: Run, gpu: GpuOutcome) -> Columns:
    tiles = _part(run, gpu).tiles
    return {
        "workgroup": tiles["workgroup"],
        "wavefront": tiles["wavefront"],
        "ready_us": gpu.tile_ready_us,
    }


_Builders = dict[str, Callable[[Run, GpuOutcome], Columns]]
_DRAM_TABLES: _Builders = {
    "traffic": _traffic,
    "dram": lambda run, gpu: gpu.channels,
    "timeline": _timeline,
    "samples": lambda run, gpu: gpu.samples,
    "energy": _energy,
}
_PLAN_TABLES: _Builders = {
    "cache": lambda run, gpu: _one_row(gpu.cache),
    "tracker": _tracker,
    "links": lambda run, gpu: gpu.links,
    "stalls": _stalls,
    "phases": _phases,
    "tasks": _tasks,
    "tiles": _tiles,
}
TABLES = ("summary", "bounds", *_DRAM_TABLES, *_PLAN_TABLES)
