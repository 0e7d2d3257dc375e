"""The columns and tables that a matmul adds to a result."""

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate

import pandas as pd

from archmodel.plan.outcome import GpuOutcome
from archmodel.results import Result
from archmodel.results.tables import Run
from archmodel.sliced.plans.dtensor import DTensorPlan
from archmodel.sliced.plans.local import LocalGemms
from archmodel.sliced.plans.one_sided import SlicedPlan
from archmodel.sliced.pool import Temporary
from archmodel.sliced.schedule import Schedule


def describe(schedule: Schedule) -> dict[str, str]:
    layouts = {name: matrix.layout.name for name, matrix in schedule.problem.matrices.items()}
    return layouts | {"stationary": schedule.stationary}


def add_tables(
    result: Result,
    schedule: Schedule,
    plans: Mapping[str, SlicedPlan | DTensorPlan],
    runs: Mapping[str, Run],
    gemms: LocalGemms,
) -> None:
    problem = schedule.problem
    gpus = pd.concat(
        [_gpus(name, schedule, plans[name], run) for name, run in runs.items()], ignore_index=True
    )
    compute = gemms.machine.compute
    peak_flops_per_us = compute.units * gemms.unit_flops_per_cycle * compute.clock_mhz
    summary = result.summary.set_index("scheme")
    whole_time_us = gpus["scheme"].map(summary["time_us"])
    gpus.insert(3, "peak_share", gpus["flops"] / (whole_time_us * peak_flops_per_us))

    if "dtensor" in runs:
        summary["speedup"] = summary["time_us"]["dtensor"] / summary["time_us"]
    summary["peak_share"] = problem.flops / (summary["time_us"] * problem.gpus * peak_flops_per_us)
    for column in ("pool_peak_bytes", "memory_bytes"):
        summary[column] = gpus.groupby("scheme")[column].max()
    summary = summary.assign(**describe(schedule))
    summary["stationary"] = summary["stationary"].where(summary.index == "sliced", "")
    summary["method"] = [
        ", ".join(each.steps)
        if isinstance(each := plans[name], DTensorPlan)
        else f"stationary {schedule.stationary.upper()}"
        for name in summary.index
    ]
    result.tables |= {"summary": summary.reset_index(), "gpus": gpus}
    if "sliced" in runs:
        result.tables["operations"] = _operations(schedule)


def _gpus(name: str, schedule: Schedule, plan: SlicedPlan | DTensorPlan, run: Run) -> pd.DataFrame:
    received: Counter[int] = Counter()
    for gpu in run.outcome.gpus:
        for peer, size in zip(gpu.links["peer"], gpu.links["payload_bytes"], strict=True):
            received[int(peer)] += int(size)
    rows = []
    for gpu in run.outcome.gpus:
        rank, matrix_bytes = gpu.rank, schedule.problem.matrix_bytes(gpu.rank)
        if isinstance(plan, DTensorPlan):
            flops, pool_bytes, peak_bytes = plan.flops[rank], plan.pool_bytes, plan.pool_bytes
        else:
            own = schedule.gpus[rank]
            flops = sum(op.flops for op in schedule.operations[rank])
            pool_bytes = own.pool_bytes
            peak_bytes = _pool_peak_bytes(own.temporaries, plan, gpu)
        rows.append(
            {
                "scheme": name,
                "gpu": rank,
                "time_us": float(gpu.tasks["end_us"].max(initial=0)),
                "flops": flops,
                "sent_bytes": int(gpu.links["payload_bytes"].sum()),
                "received_bytes": received[rank],
                "dram_bytes": int(gpu.dram_bytes.sum()),
                "matrix_bytes": matrix_bytes,
                "pool_peak_bytes": peak_bytes,
                "memory_bytes": matrix_bytes + pool_bytes,
            }
        )
    return pd.DataFrame(rows)


def _pool_peak_bytes(temporaries: list[Temporary], plan: SlicedPlan, gpu: GpuOutcome) -> int:
    """A temporary is held from the start of the job that fills it to the end of its last user."""
    on_device = plan.plan.parts[gpu.rank].tasks["source"] != plan.plan.sources.index("host")
    job_tasks, changes = plan.job_tasks[gpu.rank], []
    for temporary in temporaries:
        filling = job_tasks[temporary.users[0]]
        start_us = gpu.tasks["start_us"][filling][on_device[filling]].min()
        end_us = max(gpu.tasks["end_us"][job_tasks[job]].max() for job in temporary.users)
        changes.append((start_us, temporary.size_bytes))
        changes.append((end_us, -temporary.size_bytes))
    return max(accumulate(change for _, change in sorted(changes)), default=0)


def _operations(schedule: Schedule) -> pd.DataFrame:
    matrices = schedule.problem.matrices
    boxes = [f"{axis}_{end}" for axis in "mkn" for end in ("start", "stop")]
    return pd.DataFrame(
        [
            (
                *("sliced", rank, index, *op.rows, *op.inner, *op.columns),
                *(matrix.owner_for(getattr(op, name), rank) for name, matrix in matrices.items()),
            )
            for rank, operations in enumerate(schedule.operations)
            for index, op in enumerate(operations)
        ],
        columns=["scheme", "gpu", "operation", *boxes, *(f"{name}_gpu" for name in matrices)],
    )
