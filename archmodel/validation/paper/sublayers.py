"""Experiments on single sub-layers: the paper's cases, its split of the units, and an ablation."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd

from archmodel.machine import Machine
from archmodel.results import Result
from archmodel.results.tables import GEMM_SOURCE
from archmodel.results.tables import REFERENCE_SCHEME as SERIAL
from archmodel.studies.collective import collective
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, REDUCE_SCATTER, Trace
from archmodel.validation.paper.bench import AS_IT_IS, Bench, Overrides, Request
from archmodel.workloads.transformer.dimensions import Transformer
from archmodel.workloads.transformer.sublayers import SUBLAYERS, sublayer_trace

MCA = "t3-mca"
ALONE_BYTES = 64 << 20  # about the output of the paper's sub-layers
ABLATIONS: dict[str, tuple[str, Overrides]] = {  # what is taken away, and what then runs
    "nothing": (MCA, {}),
    "stagger": (MCA, {"t3.stagger": False}),
    "op-and-store": (MCA, {"t3.op_and_store": False}),
    "cache bypass": (MCA, {"t3.bypass_cache": False}),
    "arbitration": ("t3", {}),
}


class Case(NamedTuple):
    model: Transformer
    gpus: int
    layer: str

    def __str__(self) -> str:
        return f"{self.model.name}/{self.gpus} {self.layer}"

    def labels(self) -> dict[str, Any]:
        return {"model": self.model.name, "gpus": self.gpus, "layer": self.layer}

    def trace(self, machine: Machine) -> Trace:
        return sublayer_trace(self.model, self.layer, self.gpus, machine=machine)


def cases_of(models: Iterable[Transformer], layers: Iterable[str] = SUBLAYERS) -> list[Case]:
    return [
        Case(model, gpus, layer)
        for model in models
        for gpus in model.paper_gpus
        for layer in layers
    ]


def replays(
    bench: Bench,
    label: str,
    cases: Iterable[Case],
    schemes: Sequence[str],
    keys: Overrides = AS_IT_IS,
) -> dict[Case, Result]:
    traces = {case: case.trace(bench.machine) for case in cases}
    return bench.results(
        label,
        {
            case: {scheme: Request(trace, scheme, keys) for scheme in (SERIAL, *schemes)}
            for case, trace in traces.items()
        },
    )


def speedup_table(results: Mapping[Case, Result]) -> pd.DataFrame:
    """Serial's parts, what each scheme gains, and the threshold that `t3-mca` picks."""
    rows = []
    for case, result in results.items():
        summary = result.summary.set_index("scheme")
        serial_us = summary["time_us"][SERIAL]
        rows.append(
            case.labels()
            | {"serial_us": serial_us, "gemm_us": summary["gemm_us"][SERIAL]}
            | {"ideal_speedup": serial_us / result.bounds["ideal_us"].iloc[0]}
            | {f"{name}_speedup": x for name, x in summary["speedup"].drop(SERIAL).items()}
            | {"threshold": _first(result.tracker, MCA)["threshold"]}
            | {"gemm_slowdown": summary["gemm_slowdown"][MCA]}
        )
    return pd.DataFrame(rows)


def traffic_table(results: Mapping[Case, Result]) -> pd.DataFrame:
    """What `t3-mca` saves of serial's DRAM traffic."""
    rows = []
    for case, result in results.items():
        moved = dram_bytes(result)
        before, after = moved[SERIAL], moved[MCA]
        fewer = before / after
        rows.append(
            case.labels()
            | {
                "serial_bytes": before.sum(),
                "saved_percent": 100 * (1 - after.sum() / before.sum()),
                "gemm_read_ratio": fewer[GEMM_SOURCE, "read"],
                "scatter_read_ratio": fewer[REDUCE_SCATTER, "read"],
                "spills": _first(result.tracker, MCA)["spills"],
            }
        )
    return pd.DataFrame(rows)


def dram_bytes(result: Result) -> pd.DataFrame:
    """One GPU's, with a row for each source and op and a column for each scheme."""
    table = result.traffic.pivot_table("bytes", ["source", "op"], "scheme", "mean", sort=False)
    return table.fillna(0)


def side_by_side(bench: Bench, cases: Iterable[Case], splits: Sequence[int]) -> pd.DataFrame:
    """The GEMM beside an independent all-reduce, which has `splits` compute units to itself."""
    requests = {}
    for case in cases:
        trace = case.trace(bench.machine)
        requests[case] = {SERIAL: Request(trace)} | {
            str(units): Request(trace, "cu-split", {"cu_split.units": units}, independent=True)
            for units in splits
        }
    rows = []
    for case, result in bench.results("side by side", requests).items():
        summary = result.summary.set_index("scheme")
        phases = result.phases[result.phases["phase"].isin((REDUCE_SCATTER, ALL_GATHER))]
        by_scheme = phases.groupby("scheme")
        collective_us = by_scheme["end_us"].max() - by_scheme["start_us"].min()
        rows += [
            case.labels()
            | {
                "units": units,
                "ideal_speedup": summary["time_us"][SERIAL] / result.bounds["ideal_us"].iloc[0],
                "speedup": summary["speedup"][str(units)],
                "gemm_slowdown": summary["gemm_slowdown"][str(units)],
                "collective_slowdown": collective_us[str(units)] / collective_us[SERIAL],
            }
            for units in splits
        ]
    return pd.DataFrame(rows)


def slowdowns_alone(machine: Machine, splits: Sequence[int]) -> pd.DataFrame:
    """An all-reduce that runs alone on a few units, against its time on all of them."""

    def time_us(units: int) -> float:
        keys = {"collective.channels": units}
        result = collective(ALL_REDUCE, ALONE_BYTES, gpus=8, config=machine, overrides=keys)
        return float(result.summary["time_us"][0])

    all_us = time_us(machine.compute.units)
    return pd.DataFrame({"units": splits, "slowdown": [time_us(n) / all_us for n in splits]})


def ablation(bench: Bench, cases: Sequence[Case]) -> pd.DataFrame:
    """`t3-mca` with one part taken away."""
    requests = {case: dict(_ablated(bench, case, is_first=case == cases[0])) for case in cases}
    rows = []
    for case, result in bench.results("ablation", requests).items():
        summary, moved = result.summary.set_index("scheme"), dram_bytes(result).sum()
        rows += [
            case.labels()
            | {
                "without": name,
                "speedup": summary["speedup"][name],
                "gemm_slowdown": summary["gemm_slowdown"][name],
                "saved_percent": 100 * (1 - moved[name] / moved[SERIAL]),
            }
            for name in summary.index.drop(SERIAL)
        ]
    return pd.DataFrame(rows)


def _ablated(bench: Bench, case: Case, is_first: bool) -> Iterator[tuple[str, Request]]:
    trace = case.trace(bench.machine)
    yield SERIAL, Request(trace)
    for name, how in ABLATIONS.items():
        # Without the stagger the GPUs differ, and all must be simulated: one case is enough.
        if name != "stagger" or is_first:
            yield name, Request(trace, *how)


def _first(table: pd.DataFrame, scheme: str) -> dict[Any, Any]:
    return table[table["scheme"] == scheme].to_dict("records")[0]
