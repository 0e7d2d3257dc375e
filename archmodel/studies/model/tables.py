"""The tables of `model`, from the runs of its chains."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate, cycle, pairwise
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from archmodel.results.energy import energy_uj
from archmodel.results.tables import REFERENCE_SCHEME as SERIAL
from archmodel.results.tables import TRAFFIC_COLUMNS, Run, audit_row
from archmodel.studies.model.steps import Step
from archmodel.trace.model import ALL_GATHER, DISPATCH, NO_COLLECTIVE
from archmodel.workloads.transformer.passes import Chain
from archmodel.workloads.transformer.tape import PARTS

COMMUNICATION = "communication"
PAYING_SPEEDUP = 1.01  # less may be the chance of where arrays lie
_KEYS = ["scheme", "workload", "tokens"]
_COSTS = ["time_us", "communication_us", *TRAFFIC_COLUMNS]
_SHAPE = ["m", "n", "k", "batch"]


class Job(NamedTuple):
    step: Step
    scheme: str
    chain: int  # among the step's


def model_tables(
    chains: Mapping[Step, Sequence[Chain]], runs: Mapping[Job, Run]
) -> dict[str, pd.DataFrame]:
    """With several sizes of a workload, each has the column `tokens`, and there is `payoff`."""
    launches = pd.DataFrame(
        {"scheme": job.scheme, **job.step._asdict(), **row}
        for job, run in runs.items()
        for row in _launches(chains[job.step][job.chain], run)
    )
    energy = _energy(chains, runs)
    tables = {
        "summary": _summary(launches, energy),
        "shares": _shares(launches),
        "kernels": _kernels(launches),
        "chains": _chains(launches),
        "energy": energy,
    }
    if audited := {id(run): (job, run) for job, run in reversed([*runs.items()]) if run.audited}:
        tables["audit"] = pd.DataFrame(
            {"scheme": job.scheme, **job.step._asdict(), **audit_row(run)}
            for job, run in reversed(audited.values())
        )
    if is_range(chains):
        return tables | {"payoff": _payoff(tables["summary"])}
    return {name: table.drop(columns="tokens") for name, table in tables.items()}


def is_range(steps: Collection[Step]) -> bool:
    return len(steps) > len({step.workload for step in steps})


def _launches(chain: Chain, run: Run) -> Iterator[dict[str, Any]]:
    """Each lasts from the end of the one before it until the last GPU is through with it."""
    ends_us = np.max([gpu.stages["end_us"] for gpu in run.outcome.gpus], axis=0)
    (kernel_starts_us, kernel_ends_us), counts = _kernel_spans_us(run, len(ends_us)), _counts(run)
    stages = pairwise(accumulate((len(each.kernels) for each in chain.launches), initial=0))
    for launch, (first, end) in zip(chain.launches, stages, strict=True):
        kernel = launch.kernels[0]
        start_us, end_us = ends_us[first - 1] if first else 0, ends_us[end - 1]
        communicates = kernel.collective != NO_COLLECTIVE
        exposed_us = end_us - max(kernel_ends_us[end - 1], start_us) if communicates else 0
        if kernel.collective in (ALL_GATHER, DISPATCH):
            launched_us = start_us + run.machine.compute.launch_ns / 1000
            exposed_us += max(kernel_starts_us[first] - launched_us, 0)
        yield {
            "chain": chain.name,
            "kernel": launch.name,
            "part": launch.part,
            **{name: getattr(kernel.gemm, name, 0) for name in _SHAPE},
            "collectives": int(communicates),
            "launches": chain.repeats,
            "time_us": float(end_us - start_us),
            "communication_us": float(exposed_us),
            **{name: counts[name][first:end].sum() for name in TRAFFIC_COLUMNS},
        }


def _kernel_spans_us(run: Run, stages: int) -> tuple[np.ndarray, np.ndarray]:
    """When each stage's first workgroup starts and its last ends. The rest is communication."""
    assert run.plan
    starts_us, ends_us = np.full(stages, np.inf), np.zeros(stages)
    for gpu in run.outcome.gpus:
        tasks = run.plan.parts[gpu.rank].tasks
        own = tasks["in_kernel"] > 0
        np.minimum.at(starts_us, tasks["stage"][own], gpu.tasks["start_us"][own])
        np.maximum.at(ends_us, tasks["stage"][own], gpu.tasks["end_us"][own])
    return starts_us, ends_us


def _counts(run: Run) -> dict[str, np.ndarray]:
    """One GPU's traffic in each stage; the mean, if several are simulated."""
    gpus = run.outcome.gpus
    names = [name for name in TRAFFIC_COLUMNS if name.endswith("_bytes")]
    sums = {name: np.sum([gpu.stages[name] for gpu in gpus], axis=0) for name in names}
    dram_bytes = np.sum([sums[name] for name in names if name.startswith("dram")], axis=0)
    sums["dram_requests"] = dram_bytes // run.machine.dram.burst_bytes
    return {name: each / len(gpus) if len(gpus) > 1 else each for name, each in sums.items()}


def _totals(launches: pd.DataFrame, *by: str) -> pd.DataFrame:
    totals = launches[_COSTS].mul(launches["launches"], axis=0)
    totals.insert(0, "launches", launches["launches"])
    keys = [launches[name] for name in (*_KEYS, *by)]
    return totals.groupby(keys, sort=False).sum().reset_index()


def _summary(launches: pd.DataFrame, energy: pd.DataFrame) -> pd.DataFrame:
    summary = _totals(launches).drop(columns="launches")
    serial_us = summary["time_us"].where(summary["scheme"] == SERIAL)
    serial_us = serial_us.groupby([summary["workload"], summary["tokens"]]).transform("max")
    summary.insert(len(_KEYS) + 1, "speedup", serial_us / summary["time_us"])
    one_gpu_uj = energy.groupby(_KEYS)["energy_uj"].sum() / energy["gpu"].nunique()
    return summary.join(one_gpu_uj, on=_KEYS)


def _payoff(summary: pd.DataFrame) -> pd.DataFrame:
    """The smallest size from which a scheme pays at every size that was run."""
    rows = []
    others = summary[summary["scheme"] != SERIAL]
    for names, own in others.groupby(["scheme", "workload"], sort=False):
        pays = (own["speedup"] >= PAYING_SPEEDUP)[::-1].cummin()
        best = own.iloc[own["speedup"].argmax()]
        rows.append((*names, own["tokens"][pays].min(), best["speedup"], best["tokens"]))
    columns = ["scheme", "workload", "from_tokens", "best_speedup", "best_tokens"]
    return pd.DataFrame(rows, columns=columns).astype({"from_tokens": "Int64"})


def _shares(launches: pd.DataFrame) -> pd.DataFrame:
    rows = []
    for keys, own in _totals(launches, "part").groupby(_KEYS, sort=False):
        times_us = dict(zip(own["part"], own["time_us"] - own["communication_us"], strict=True))
        times_us[COMMUNICATION] = own["communication_us"].sum()
        rows += [
            (*keys, part, times_us[part], times_us[part] / own["time_us"].sum())
            for part in (COMMUNICATION, *PARTS)
            if times_us.get(part)
        ]
    return pd.DataFrame(rows, columns=[*_KEYS, "part", "time_us", "share"])


def _kernels(launches: pd.DataFrame) -> pd.DataFrame:
    """A row for each name and shape, with the mean cost of its launches."""
    kernels = _totals(launches, "kernel", "part", *_SHAPE)
    kernels[_COSTS] = kernels[_COSTS].div(kernels["launches"], axis=0)
    return kernels


def _energy(chains: Mapping[Step, Sequence[Chain]], runs: Mapping[Job, Run]) -> pd.DataFrame:
    """Of the whole step. Where only some chains are mirrored, their GPU stands for each."""
    gpus = max(len(run.outcome.gpus) for run in runs.values())
    rows = pd.DataFrame(
        {"scheme": job.scheme, **job.step._asdict(), "gpu": rank, "component": component}
        | {"energy_uj": uj * chains[job.step][job.chain].repeats}
        for job, run in runs.items()
        for rank, gpu in zip(range(gpus), cycle(run.outcome.gpus))
        for component, uj in energy_uj(run.machine, run.outcome, gpu).items()
    )
    return rows.groupby([*_KEYS, "gpu", "component"], sort=False)["energy_uj"].sum().reset_index()


def _chains(launches: pd.DataFrame) -> pd.DataFrame:
    """What was simulated, with the cost of one run."""
    grouped = launches.groupby([*_KEYS, "chain"], sort=False)
    counts = grouped.agg(
        kernels=("kernel", "size"),
        collectives=("collectives", "sum"),
        repeats=("launches", "first"),
    )
    return counts.join(grouped[_COSTS].sum()).reset_index()
