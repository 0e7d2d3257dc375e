"""Why a scheme fell short: what stayed exposed, what the GEMM lost, and what was possible."""

import math

import pandas as pd

from archmodel.results.result import Result
from archmodel.results.tables import REFERENCE_SCHEME, WORKLOAD_SOURCES


def add_overlap_columns(result: Result, gemm_alone_us: float, *, independent: bool) -> None:
    """Extend `summary` and `bounds`, given the GEMM's simulated time with no collective."""
    summary, bounds = result.summary, result.bounds
    alone_us = gemm_alone_us or math.nan
    communicates = summary["wire_bytes"] > 0
    summary["gemm_slowdown"] = summary["gemm_us"] / alone_us
    summary["exposed_us"] = (summary["time_us"] - alone_us).clip(lower=0).where(communicates, 0.0)

    # The ideals are formulas on serial's times, as in the T3 paper, and not bounds: a scheme that
    # also removes work can pass them.
    serial_us = summary.set_index("scheme")["time_us"].get(REFERENCE_SCHEME, math.nan)
    serial = result.tasks[result.tasks["scheme"] == REFERENCE_SCHEME]
    first_us = whole_us = 0.0
    for _, tasks in serial[serial["kind"] != "host"].groupby("stage"):
        hidden_us = _hidden_us(tasks)
        first_us, whole_us = first_us + hidden_us[0], whole_us + hidden_us[1]
    bounds["gemm_alone_us"] = alone_us
    bounds["ideal_us"] = serial_us - (whole_us if independent else first_us)
    bounds["full_overlap_us"] = serial_us - whole_us


def _hidden_us(tasks: pd.DataFrame) -> tuple[float, float]:
    """How much of its collective's first phase, and of all phases, a stage's kernel could hide."""
    in_kernel = tasks["source"].isin(WORKLOAD_SOURCES)
    kernel, own = tasks[in_kernel].groupby("gpu"), tasks[~in_kernel]
    if own.empty:
        return 0.0, 0.0
    kernel_us = (kernel["end_us"].max() - kernel["start_us"].min()).max()
    own = own[own["gpu"] == own.groupby("gpu")["start_us"].min().idxmax()]  # the last to join
    lengths_us = own.groupby("phase")["end_us"].max() - own["start_us"].min()
    return min(kernel_us, lengths_us.min()), min(kernel_us, lengths_us.max())
