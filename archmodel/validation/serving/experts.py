"""The dispatch, the combine and the grouped GEMM of `--expert-parallel`, against measured calls."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from archmodel.machine import Machine, load_machine, preset_names
from archmodel.plan import Plan
from archmodel.schemes import build_plan
from archmodel.schemes.experts.library import exchange_alone
from archmodel.schemes.scheme import Scheme
from archmodel.studies.simulate import run_plans
from archmodel.trace.gemm import bytes_of
from archmodel.trace.model import DISPATCH, NO_COLLECTIVE, Trace
from archmodel.validation.suite import Comparison, Context, Finding, Point, reference_table
from archmodel.workloads.experts.kernels import grouped_kernel
from archmodel.workloads.experts.layout import Layout
from archmodel.workloads.experts.passes import RoutedExperts
from archmodel.workloads.experts.routing import Router
from archmodel.workloads.experts.source import RoutingSource
from archmodel.workloads.gemm.kernel import grouped_gemm, matrix_bytes, placed

ERROR_LIMIT = 0.15
QUICK_US = 100  # the quick subset has the calls that are shorter than this, within one node
CARD_GB_PER_S = 50  # assumed: 400 Gb/s for each GPU
UNUSED_FFN = 128  # the experts' GEMMs do not run


def run(context: Context) -> Iterator[Finding]:
    limit = None if context.quick else ERROR_LIMIT
    rows = _rows("experts.csv", context)
    for within, own in rows.groupby(rows["nodes"] == 1, sort=False):
        if within or not context.quick:
            yield Comparison(
                f"dispatch and combine {'within a node' if within else 'across nodes'}",
                "us",
                "NVIDIA",
                [exchange_point(row) for row in context.track(own.itertuples(), "experts")],
                mean_error_limit=limit if (own["use"] == "judge").any() else None,
                baseline="line rate",
                x_label="tokens of each GPU",
            )
    rows = _rows("grouped-gemms.csv", context)
    points = [grouped_gemm_point(row) for row in context.track(rows.itertuples(), "grouped GEMMs")]
    yield Comparison("grouped GEMMs", "us", "DeepGEMM", points, limit, baseline="roofline")


def _rows(name: str, context: Context) -> pd.DataFrame:
    rows = reference_table(name)
    rows = rows[rows["machine"].isin(preset_names())]
    return rows[rows["time_us"] < QUICK_US] if context.quick else rows


def _time_us(plan: Plan) -> float:
    return run_plans({"experts": plan})["experts"].outcome.time_us


def exchange_point(row: Any, overrides: Mapping[str, Any] | None = None) -> Point:
    keys = {**(overrides or {}), "experts.units": row.units}
    if row.nodes > 1:
        keys |= {"nodes.gpus_per_node": row.gpus // row.nodes, "nodes.gb_per_s": CARD_GB_PER_S}
    machine, tokens = load_machine(row.machine, keys), row.tokens_per_gpu
    layout = Layout(
        RoutingSource(row.gpus).routing(Router(row.experts, row.top_k), tokens, machine)
    )
    kernels = RoutedExperts(layout, machine, row.hidden, UNUSED_FFN, False, "fp8").forward()
    kernel = next(each for each in kernels if each.collective == row.operation)
    alone = Scheme(exchange_alone, experts=exchange_alone)
    time_us = _time_us(build_plan(alone, Trace(row.operation, (kernel,), row.gpus), machine))
    vector_bytes = bytes_of(row.hidden, "fp8" if row.operation == DISPATCH else "bf16")
    return Point(
        f"{row.operation} of {tokens}",
        row.time_us,
        time_us,
        _line_rate_us(layout, machine, vector_bytes),
        fitted=row.use == "fit",
        x=tokens,
        series=row.operation,
    )


def _line_rate_us(layout: Layout, machine: Machine, vector_bytes: int) -> float:
    size = machine.nodes.gpus_per_node or layout.gpus
    gpu, sender = layout.copies.gpu, layout.hops(size).sender
    by_card = gpu // size != sender // size
    counts = np.array([(~by_card & (gpu != sender)).sum(), by_card.sum()]) / layout.gpus
    return max(counts * vector_bytes / [machine.link.gb_per_s, machine.nodes.gb_per_s]) / 1000


def grouped_gemm_point(row: Any, overrides: Mapping[str, Any] | None = None) -> Point:
    """The source reads the kernel's own time from a profiler, so it has no launch."""
    keys = {**(overrides or {}), "compute.launch_ns": 0, "host.call_ns": 0}
    machine = load_machine(row.machine, keys)
    gemm = grouped_gemm([row.m] * row.groups, row.n, row.k, dtype="fp8", out_dtype="bf16")
    kernel = grouped_kernel(gemm, machine, placed(gemm))
    time_us = _time_us(build_plan("serial", Trace("grouped", (kernel,)), machine, NO_COLLECTIVE))
    compute = machine.compute
    flops_per_us = compute.units * compute.fp16_flops_per_cycle * compute.matrix_clock_mhz
    matrix_us = gemm.flops / compute.rate(gemm.dtype) / flops_per_us
    memory_us = sum(matrix_bytes(gemm)) / machine.dram.peak_gb_per_s / 1000
    case = f"{row.groups} of {row.m}x{row.n}x{row.k}"
    return Point(case, row.time_us, time_us, max(matrix_us, memory_us), fitted=row.use == "fit")
