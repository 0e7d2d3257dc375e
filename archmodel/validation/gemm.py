"""GEMM times and streaming bandwidth against measured GPUs."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from archmodel.machine import Machine, load_machine
from archmodel.schemes import build_plan
from archmodel.studies.pool import available_cores
from archmodel.studies.simulate import run_plans
from archmodel.trace.model import DTYPE_BYTES, Extent, Trace
from archmodel.validation.suite import Comparison, Context, Finding, Point, reference_table
from archmodel.workloads.gemm.kernel import gemm_trace
from archmodel.workloads.streaming import streaming_kernel
from archmodel.workloads.tables import place

ERROR_LIMIT = 0.10
GEMM_SOURCES = {"a100": "NVIDIA", "h100": "NVIDIA", "mi210": "LLMCompass, less 30 us of host time"}
JUDGED_GEMMS = ("a100", "h100")
JUDGED_READS = ("v100", "a100", "h200")
HOST_OVERHEAD_US = {"mi210": 30}  # as its source states; the others are timed on the device
QUICK_FLOPS = 1e10  # the quick subset has the GEMMs below this
STREAMS = {"read": (1, 0), "triad": (2, 1)}  # arrays read and written
STREAM_BYTES, QUICK_STREAM_BYTES = 256 << 20, 64 << 20  # of one array
STREAM_ELEMENT_BYTES = 8


def run(context: Context) -> Iterator[Finding]:
    for name in JUDGED_GEMMS if context.quick else GEMM_SOURCES:
        yield _gemms(name, context)
    yield from _streams(context)


def measured_gemms(name: str) -> pd.DataFrame:
    """A machine's rows, with the time that the device took."""
    rows = reference_table("gemms.csv").query("machine == @name")
    return rows.assign(time_us=rows["time_us"] - HOST_OVERHEAD_US.get(name, 0))


def gemm_times_us(rows: pd.DataFrame, machine: Machine, context: Context) -> NDArray[np.float64]:
    """Each from a cold cache, with the kernel that the machine's library picks."""

    def trace(row: Any) -> Trace:
        return gemm_trace(row.m, row.n, row.k, dtype=row.dtype, machine=machine)

    jobs = [(trace(row), machine) for row in rows.itertuples()]
    return _times_us(jobs, context, f"{machine.name} GEMMs")


def _times_us(
    jobs: Sequence[tuple[Trace, Machine]], context: Context, label: str
) -> NDArray[np.float64]:
    at_once, times_us = 2 * available_cores(), []
    for first in context.track(range(0, len(jobs), at_once), label):
        batch = enumerate(jobs[first : first + at_once])
        runs = run_plans({str(i): build_plan("serial", *job, "none") for i, job in batch})
        times_us += [run.outcome.time_us for run in runs.values()]
    return np.array(times_us)


def _gemms(name: str, context: Context) -> Comparison:
    machine, rows = load_machine(name), measured_gemms(name)
    rows["flops"] = 2.0 * rows["m"] * rows["n"] * rows["k"]
    rows["roofline_us"] = _roofline_us(rows, machine)
    if context.quick:
        rows = rows[rows["flops"] < QUICK_FLOPS]
    rows = rows.assign(ours_us=gemm_times_us(rows, machine, context))
    points = [
        Point(
            f"{row.m}x{row.n}x{row.k}",
            row.time_us,
            row.ours_us,
            row.roofline_us,
            fitted=row.use == "fit",
        )
        for row in rows.itertuples()
    ]
    return Comparison(
        f"{name} GEMMs",
        "us",
        GEMM_SOURCES[name],
        points,
        mean_error_limit=ERROR_LIMIT if name in JUDGED_GEMMS else None,
        baseline="fitted roofline",
    )


def _roofline_us(rows: pd.DataFrame, machine: Machine) -> NDArray[np.float64]:
    """A start-up, then the slower of a matrix rate and the peak bandwidth; on the `fit` rows."""
    elements = rows.eval("m * k + k * n + m * n") * rows["dtype"].map(DTYPE_BYTES)
    memory_us = elements.to_numpy() / machine.dram.peak_gb_per_s / 1000
    compute = machine.compute
    peak_us = rows["flops"].to_numpy() / compute.units / compute.fp16_flops_per_cycle
    peak_us /= compute.clock_mhz
    efficiency = np.linspace(0.4, 1, 121)[:, None, None]
    start_us = np.linspace(0, 30, 121)[None, :, None]
    candidates = (start_us + np.maximum(peak_us / efficiency, memory_us)).reshape(-1, len(rows))
    errors = np.abs(candidates / rows["time_us"].to_numpy() - 1)
    return candidates[errors[:, rows["use"].to_numpy() == "fit"].mean(axis=1).argmin()]


def _streams(context: Context) -> Iterator[Comparison]:
    rows = reference_table("streaming.csv")
    rows["judged"] = (rows["kernel"] == "read") & rows["machine"].isin(JUDGED_READS)
    rows = rows[rows["judged"] | (not context.quick)]
    size_bytes = QUICK_STREAM_BYTES if context.quick else STREAM_BYTES
    # The benchmark's arrays are gigabytes long, so it sees no launch and no data left in a cache.
    steady = {"compute.launch_ns": 0, "cache.flush_after_kernel": True}
    machines = [load_machine(name, steady) for name in rows["machine"]]
    traces = [stream(kernel, size_bytes) for kernel in rows["kernel"]]
    times_us = _times_us(list(zip(traces, machines, strict=True)), context, "streaming")
    rows = rows.assign(
        ours=[size_bytes * sum(STREAMS[kernel]) for kernel in rows["kernel"]] / times_us / 1000,
        peak=[machine.dram.peak_gb_per_s for machine in machines],
    )
    for judged, own in rows.groupby("judged", sort=False):
        yield Comparison(
            "streaming reads" if judged else "other streams",
            "GB/s",
            "gpu-benches",
            [
                Point(f"{r.machine} {r.kernel}", r.gb_per_s, r.ours, r.peak)
                for r in own.itertuples()
            ],
            max_error_limit=ERROR_LIMIT if judged else None,
            baseline="peak bandwidth",
        )


def stream(kernel: str, size_bytes: int) -> Trace:
    reads, writes = STREAMS[kernel]
    arrays = [Extent(start, size_bytes) for start in place(*[size_bytes] * (reads + writes))]
    elements = size_bytes // STREAM_ELEMENT_BYTES
    return Trace(kernel, (streaming_kernel(kernel, elements, arrays[:reads], arrays[reads:]),))
