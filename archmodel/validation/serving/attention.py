"""The kernels that `model` launches for one layer's attention, against measured calls."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from archmodel.machine import Machine, load_machine
from archmodel.schemes import build_plan
from archmodel.studies.simulate import run_plans
from archmodel.trace.model import NO_COLLECTIVE, Trace
from archmodel.validation.suite import Comparison, Context, Finding, Point, reference_table
from archmodel.workloads.transformer.blocks import Attention, Heads
from archmodel.workloads.transformer.dimensions import Transformer
from archmodel.workloads.transformer.passes import Pass
from archmodel.workloads.transformer.tape import ATTENTION

ERROR_LIMIT = 0.20
QUICK_US = 30  # the quick subset has the calls that are shorter than this
ITEM_BYTES = 2


def run(context: Context) -> Iterator[Finding]:
    rows = reference_table("attention.csv")
    for phase, own in rows.groupby("phase", sort=False):
        own = own[own["time_us"] < QUICK_US] if context.quick else own
        yield Comparison(
            f"{phase} attention",
            "us",
            "NVIDIA",
            points(own, context),
            mean_error_limit=None if context.quick else ERROR_LIMIT,
            baseline="roofline",
        )


def points(rows: pd.DataFrame, context: Context) -> list[Point]:
    found = []
    for row in context.track(rows.itertuples(), "attention"):
        machine = load_machine(row.machine)
        case = f"{row.batch} x {row.context}, {row.heads}/{row.kv_heads} heads"
        times_us = row.time_us, time_us(row, machine), _roofline_us(row, machine)
        found.append(Point(case, *times_us, fitted=row.use == "fit", series=row.machine))
    return found


def time_us(row: Any, machine: Machine) -> float:
    """The measured call is repeated, so one that could find data in the cache runs twice."""
    block = Attention(Heads(row.heads, row.kv_heads, row.head_dim, row.head_dim))
    sequence, cached = (row.context, None) if row.phase == "prompt" else (1, row.context - 1)
    model = Transformer("attention", row.head_dim, ((block,),), sequence=sequence, batch=row.batch)
    (chain,) = Pass(model, 1, machine, training=False, context=cached).chains()
    call = tuple(k for each in chain.launches if each.part == ATTENTION for k in each.kernels)
    warm_up = call if _size_bytes(row) < 2 * machine.cache.size else ()
    plan = build_plan("serial", Trace("attention", warm_up + call), machine, NO_COLLECTIVE)
    ends_us = run_plans({"attention": plan})["attention"].outcome.gpus[0].stages["end_us"]
    return float(ends_us[-1] - (ends_us[len(warm_up) - 1] if warm_up else 0))


def _size_bytes(row: Any) -> int:
    """Of the queries, keys, values and output."""
    queries = row.heads * (row.context if row.phase == "prompt" else 1)
    return 2 * row.batch * (queries + row.kv_heads * row.context) * row.head_dim * ITEM_BYTES


def _roofline_us(row: Any, machine: Machine) -> float:
    compute = machine.compute
    scores = row.batch * row.heads * row.context * (row.context / 2 if row.phase == "prompt" else 1)
    flops_per_us = compute.units * compute.fp16_flops_per_cycle * compute.matrix_clock_mhz
    memory_us = _size_bytes(row) / machine.dram.peak_gb_per_s / 1000
    return compute.launch_ns / 1000 + max(4 * scores * row.head_dim / flops_per_us, memory_us)
