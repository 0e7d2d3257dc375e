"""The tables of `explain` that the simulation has counted. Each adds up to `traffic`."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from archmodel.plan import NONE, Op, Plan
from archmodel.plan.outcome import GpuOutcome, Survey
from archmodel.results.tables import OPS, Run
from archmodel.studies.survey import line_span
from archmodel.workloads.arrays import Array

REQUESTS = "requests"  # stands for the arrays and the phases that a request trace does not name
OTHER = "other"
MOVED = [*(f"{op}_bytes" for op in OPS), "reread_bytes"]


def traffic_of(run: Run, surveys: Sequence[Survey], arrays: Sequence[Array]) -> pd.DataFrame:
    """A row for each GPU, task, source, array and operation that moved anything."""
    frames = []
    for gpu, survey in zip(run.outcome.gpus, surveys, strict=True):
        rows = pd.DataFrame(survey.traffic).assign(gpu=gpu.rank)
        if run.plan:
            rows = _with_arrays(_with_waves(rows, run.plan, gpu), run.plan, arrays)
        else:
            rows = rows.assign(stage=NONE, wave=NONE, workgroups=0, kernel=NONE, in_kernel=True)
            rows = rows.assign(phase=REQUESTS, operand=REQUESTS)
            rows = rows.assign(start_us=0.0, end_us=run.outcome.time_us)
        frames.append(rows)
    rows = pd.concat(frames, ignore_index=True)
    for op, name in enumerate(OPS):
        rows[f"{name}_bytes"] = rows["bytes"] * (rows["op"] == op)
    return rows.assign(reread_bytes=rows["read_bytes"] - rows["first_bytes"])


def _with_waves(rows: pd.DataFrame, plan: Plan, gpu: GpuOutcome) -> pd.DataFrame:
    """A wave is as many of a kernel's workgroups as fit the GPU, in the order of their starts."""
    planned = plan.parts[gpu.rank].tasks
    tasks = pd.DataFrame({name: gpu.tasks[name] for name in ("start_us", "end_us")}).assign(
        stage=planned["stage"],
        phase=np.array(plan.phases, object)[planned["phase"]],
        in_kernel=planned["in_kernel"] != 0,
        wave=NONE,
    )
    for _, own in tasks[tasks["in_kernel"]].sort_values("start_us", kind="stable").groupby("stage"):
        tasks.loc[own.index, "wave"] = np.arange(len(own)) // plan.places_of(planned[own.index[0]])
    waves = tasks.groupby(["stage", "phase", "wave"])
    tasks = tasks.assign(
        start_us=waves["start_us"].transform("min"),
        end_us=waves["end_us"].transform("max"),
        workgroups=waves["in_kernel"].transform("sum"),
    )
    tasks.loc[NONE] = pd.Series(
        {"stage": NONE, "phase": "", "in_kernel": False, "wave": NONE, "workgroups": 0}
    )
    kinds = {"in_kernel": bool, "start_us": float, "end_us": float}
    rows = rows.join(
        tasks.astype(dict.fromkeys(("stage", "wave", "workgroups"), int) | kinds), "task"
    )
    is_spill = np.array(plan.sources, object)[rows["source"]] == "tracker"
    unowned = np.where(is_spill, "tracker", "from other GPUs")
    return rows.assign(phase=rows["phase"].where(rows["task"] != NONE, unowned))


def _with_arrays(rows: pd.DataFrame, plan: Plan, arrays: Sequence[Array]) -> pd.DataFrame:
    assert plan.survey
    edges = plan.survey.edges
    holding: list[list[Array]] = [[] for _ in range(len(edges) + 1)]
    for array in arrays:
        first, end = np.searchsorted(edges, line_span(array.extent, plan.machine), "right")
        for region in range(first, end):
            holding[region].append(array)
    keys = ["region", "stage", "op"]
    cases = rows[keys].drop_duplicates()
    owners = [_owner(holding[region], stage, op) for region, stage, op in cases.to_numpy()]
    cases["kernel"] = np.array([each.kernel if each else NONE for each in owners], int)
    cases["operand"] = np.array([each.name if each else OTHER for each in owners], object)
    return rows.merge(cases, on=keys)


def _owner(arrays: list[Array], stage: int, op: int) -> Array | None:
    """One kernel's output may be the next one's input: it is written as C, and read as A."""
    if op != Op.READ:
        arrays = [each for each in arrays if each.is_output] or arrays
    begun = [each for each in arrays if each.kernel <= stage]
    return begun[-1] if begun else arrays[0] if arrays else None


def operands(traffic: pd.DataFrame, arrays: Sequence[Array], gpus: int) -> pd.DataFrame:
    """The trace's arrays, and those of the scheme's buffers that reached DRAM."""
    keys = ["gpu", "kernel", "operand"]
    sizes = pd.DataFrame(
        [
            (gpu, each.kernel, each.name, each.extent.size_bytes)
            for gpu in range(gpus)
            for each in arrays
        ],
        columns=[*keys, "size_bytes"],
    )
    moved = traffic.assign(kernel_read_bytes=traffic["read_bytes"] * traffic["in_kernel"])
    totals = moved.groupby(keys)[[*MOVED, "kernel_read_bytes"]].sum()
    sized = sizes.groupby(keys, sort=False).sum()
    table = pd.concat([sized, totals], axis=1).fillna(0).astype("int64").reset_index()
    table = table[(table["kernel"] != NONE) | table[MOVED].any(axis=1)]
    table = table.sort_values("gpu", kind="stable").astype({"gpu": int, "kernel": int})
    return table.assign(times_read=table["read_bytes"] / table["size_bytes"].replace(0, np.nan))


def waves(traffic: pd.DataFrame) -> pd.DataFrame:
    """What no wave of a kernel set off has the wave -1, and is told apart by its phase."""
    keys = ["gpu", "stage", "phase", "wave", "operand"]
    shared = dict.fromkeys(("workgroups", "start_us", "end_us"), "first")
    table = traffic.groupby(keys).agg(shared | dict.fromkeys(MOVED, "sum")).reset_index()
    table = table.sort_values(["gpu", "start_us"], kind="stable")
    return table.rename(columns={"stage": "kernel"})
