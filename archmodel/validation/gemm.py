"""GEMM times and streaming bandwidth against measured GPUs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from archmodel.machine import Machine, load_machine
from archmodel.trace.model import DTYPE_BYTES, Extent, Trace
from archmodel.validation.alone import run_alone
from archmodel.validation.suite import Comparison, Context, Finding, Point, reference_table
from archmodel.workloads.gemm.kernel import gemm_trace
from archmodel.workloads.streaming import streaming_kernel
from archmodel.workloads.tables import place

MIXED = "mixed"  # the kind of the rows of gemms.csv
KIND_LIMITS = {MIXED: 0.08, "prefill": 0.08, "decode": 0.12, "short-k": 0.15}  # on the mean error
WARM_KIND = "short-k"  # its operands stay in the cache between the benchmark's launches
STREAM_LIMIT = 0.10
GEMM_SOURCES = dict.fromkeys(("a100", "h100", "b200"), "NVIDIA") | {
    "mi210": "LLMCompass, less 30 us of host time"
}
JUDGED_GEMMS = ("a100", "h100")
OTHER_LIMITS = {"b200": 0.15}  # for each kind; nothing is fitted to its GEMMs
JUDGED_READS = ("v100", "a100", "h200")
HOST_OVERHEAD_US = {"mi210": 30}  # as its source states; the others are timed on the device
QUICK_FLOPS = 1e10  # the quick subset has the mixed GEMMs below this
QUICK_LIMIT = 0.10  # they are few, and the smallest
STREAMS = {"read": (1, 0), "triad": (2, 1)}  # arrays read and written
STREAM_BYTES, QUICK_STREAM_BYTES = 256 << 20, 64 << 20  # of one array
STREAM_ELEMENT_BYTES = 8


def run(context: Context) -> Iterator[Finding]:
    for name in JUDGED_GEMMS if context.quick else GEMM_SOURCES:
        yield from _gemms(name, context)
    yield from _streams(context)


def measured_gemms(name: str) -> pd.DataFrame:
    """A machine's rows of both tables, with the time that the device took."""
    tables = reference_table("gemms.csv").assign(kind=MIXED), reference_table("gemms-by-kind.csv")
    rows = pd.concat(tables, ignore_index=True).query("machine == @name")
    return rows.assign(time_us=rows["time_us"] - HOST_OVERHEAD_US.get(name, 0))


def library_traces(rows: pd.DataFrame, machine: Machine) -> list[Trace]:
    return [gemm_trace(r.m, r.n, r.k, dtype=r.dtype, machine=machine) for r in rows.itertuples()]


def gemm_times_us(
    traces: Sequence[Trace], machine: Machine, context: Context
) -> NDArray[np.float64]:
    return _times_us([(trace, machine) for trace in traces], context, f"{machine.name} GEMMs")


def _times_us(
    jobs: Sequence[tuple[Trace, Machine]], context: Context, label: str
) -> NDArray[np.float64]:
    return np.array([outcome.time_us for outcome in run_alone(jobs, context, label)])


def _gemms(name: str, context: Context) -> Iterator[Comparison]:
    machine, rows = load_machine(name), measured_gemms(name)
    rows["flops"] = 2.0 * rows["m"] * rows["n"] * rows["k"]
    rows["roofline_us"] = _roofline_us(rows, machine)
    if context.quick:
        rows = rows[(rows["flops"] < QUICK_FLOPS) & (rows["kind"] == MIXED)]
    rows = rows.assign(ours_us=gemm_times_us(library_traces(rows, machine), machine, context))
    for kind, own in rows.groupby("kind", sort=False):
        label = f"{name} GEMMs" if kind == MIXED else f"{name} {kind} GEMMs"
        limit = KIND_LIMITS[kind] if name in JUDGED_GEMMS else OTHER_LIMITS.get(name)
        limit = QUICK_LIMIT if context.quick else limit
        if kind == WARM_KIND:
            yield _comparison(f"{label}, cold", own, None)
            twice = [replace(t, kernels=2 * t.kernels) for t in library_traces(own, machine)]
            own = own.assign(ours_us=gemm_times_us(twice, machine, context) - own["ours_us"])
        yield _comparison(label, own, limit)


def _comparison(label: str, rows: pd.DataFrame, limit: float | None) -> Comparison:
    points = [
        Point(f"{r.m}x{r.n}x{r.k}", r.time_us, r.ours_us, r.roofline_us, fitted=r.use == "fit")
        for r in rows.itertuples()
    ]
    source = GEMM_SOURCES[rows["machine"].iloc[0]]
    return Comparison(label, "us", source, points, limit, baseline="fitted roofline")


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
            max_error_limit=STREAM_LIMIT if judged else None,
            baseline="peak bandwidth",
        )


def stream(kernel: str, size_bytes: int) -> Trace:
    reads, writes = STREAMS[kernel]
    arrays = [Extent(start, size_bytes) for start in place(*[size_bytes] * (reads + writes))]
    elements = size_bytes // STREAM_ELEMENT_BYTES
    return Trace(kernel, (streaming_kernel(kernel, elements, arrays[:reads], arrays[reads:]),))
