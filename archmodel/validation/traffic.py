"""DRAM bytes of single GEMMs against the counters of real GPUs."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from archmodel.machine import Machine, load_machine
from archmodel.plan import Op
from archmodel.trace.model import Trace
from archmodel.trace.options import KERNEL_OPTIONS
from archmodel.validation.alone import run_alone
from archmodel.validation.suite import Comparison, Context, Finding, Point, reference_table
from archmodel.workloads.gemm.kernel import gemm_trace, matrix_bytes

# Each comparison's group of rows, its counter, and the limit on its mean error.
COMPARISONS = {
    "known kernels, reads": ("known", "read_bytes", 0.05),
    "skinny GEMMs, reads": ("skinny", "read_bytes", 0.05),
    "the library's kernel, reads": ("library", "read_bytes", 0.15),
    "layers, reads and writes": ("layers", "total_bytes", 0.08),
    "large outputs, writes": (None, "write_bytes", 0.15),
    "drifting kernels, reads": ("drift", "read_bytes", None),
}
LARGE_OUTPUT_BYTES = 32 << 20  # the counter shows about 3 MB of writes even for a tiny C
QUICK_FLOPS = 3e9  # the quick subset has the GEMMs below this
MEGABYTE = 1e6


def run(context: Context) -> Iterator[Finding]:
    rows = reference_table("traffic.csv").convert_dtypes()
    if context.quick:
        rows = rows[2 * rows["m"] * rows["n"] * rows["k"] < QUICK_FLOPS]
    jobs = [_job(row) for row in rows.to_dict("records")]
    rows = rows.assign(case=[_case(*job) for job in jobs])
    naive = pd.DataFrame([_each_operand_once(trace) for trace, _ in jobs], rows.index)
    moved = [run.gpus[0].dram_bytes.sum(axis=0) for run in run_alone(jobs, context, "traffic")]
    ours = pd.DataFrame([_counters(each[Op.READ], each[Op.WRITE]) for each in moved], rows.index)

    has_large_output = (naive["write_bytes"] >= LARGE_OUTPUT_BYTES) & (rows["use"] != "report")
    for name, (group, counter, limit) in COMPARISONS.items():
        chosen = rows["group"] == group if group else has_large_output
        own = rows[chosen & rows[counter].notna()]
        points = [
            Point(
                row["case"],
                row[counter] / MEGABYTE,
                ours[counter][index] / MEGABYTE,
                naive[counter][index] / MEGABYTE,
                fitted=row["use"] == "fit",
            )
            for index, row in own.iterrows()
        ]
        if points:
            source = f"Nsight Compute ({', '.join(own['source'].unique())})"
            yield Comparison(name, "MB", source, points, limit, baseline="each operand once")


def _job(row: dict[str, Any]) -> tuple[Trace, Machine]:
    """The counters end with the GEMM's own kernel: before a split-K's sum, and with no flush."""
    overrides = dict(setting.split("=") for setting in (row["set"] or "").split())
    machine = load_machine(row["machine"], overrides | {"cache.flush_after_kernel": False})
    options = {name: row.get(name) for name in KERNEL_OPTIONS}
    trace = gemm_trace(row["m"], row["n"], row["k"], machine=machine, **options)
    return replace(trace, kernels=trace.kernels[:1]), machine


def _case(trace: Trace, machine: Machine) -> str:
    gemm = trace.kernels[0].gemm
    assert gemm
    return f"{machine.name} {gemm.describe()}"


def _each_operand_once(trace: Trace) -> dict[str, int]:
    gemm = trace.kernels[0].gemm
    assert gemm
    a, b, c = matrix_bytes(gemm)
    return _counters(a + b + c * gemm.reads_c, c)


def _counters(read_bytes: int, write_bytes: int) -> dict[str, int]:
    total_bytes = read_bytes + write_bytes
    return {"read_bytes": read_bytes, "write_bytes": write_bytes, "total_bytes": total_bytes}
