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
    first_us, whole_us = _communication_us(result.tasks)
    bounds["gemm_alone_us"] = alone_us
    bounds["ideal_us"] = serial_us - min(alone_us, whole_us if independent else first_us)
    bounds["full_overlap_us"] = serial_us - min(alone_us, whole_us)


def _communication_us(tasks: pd.DataFrame) -> tuple[float, float]:
    """The lengths of serial's first collective phase and of them all, on the last GPU to join."""
    serial = tasks[tasks["scheme"] == REFERENCE_SCHEME]
    own = serial[~serial["source"].isin(WORKLOAD_SOURCES) & (serial["kind"] != "host")]
    if own.empty:
        return 0.0, 0.0
    own = own[own["gpu"] == own.groupby("gpu")["start_us"].min().idxmax()]
    start_us = own["start_us"].min()
    ends_us = own.groupby("phase")["end_us"].max()
    return ends_us.min() - start_us, ends_us.max() - start_us
