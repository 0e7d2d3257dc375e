"""From comparisons to errors and verdicts."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from archmodel.validation.suite import Comparison, Point

GEOMEAN_FLOOR = 0.001  # or one exact point would make the geomean 0, whatever the others are


def judge(
    comparisons: Sequence[tuple[str, Comparison]],
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """The tables `summary` and `points`, and the failures, for comparisons by suite."""
    summary, points, failures = [], [], []
    for suite, comparison in comparisons:
        labels = {"suite": suite, "comparison": comparison.name}
        points += [labels | _point_row(point, comparison.unit) for point in comparison.points]
        judged = [point for point in comparison.points if not point.fitted]
        ours = _spread([_error(point.ours, point) for point in judged])
        naive = _spread([_error(p.baseline, p) for p in judged if not math.isnan(p.baseline)])
        limits = {"mean": comparison.mean_error_limit, "max": comparison.max_error_limit}
        faults = list(_faults(comparison, ours, limits))
        failures += [f"{suite}: {comparison.name}: {fault}" for fault in faults]
        is_judged = any(limit is not None for limit in limits.values()) or any(
            point.band for point in comparison.points
        )
        summary.append(
            labels
            | {"points": len(judged)}
            | {f"{name}_error_percent": 100 * error for name, error in ours.items()}
            | {"baseline": comparison.baseline}
            | {f"baseline_{name}_error_percent": 100 * error for name, error in naive.items()}
            | {
                f"{name}_limit_percent": math.nan if limit is None else 100.0 * limit
                for name, limit in limits.items()
            }
            | {"verdict": "fail" if faults else "pass" if is_judged else "reported"}
            | {"source": comparison.source}
        )
    return {"summary": pd.DataFrame(summary), "points": pd.DataFrame(points)}, failures


def _error(value: float, point: Point) -> float:
    if point.reference == 0:
        return 0.0 if value == 0 else math.nan
    return value / point.reference - 1


def _point_row(point: Point, unit: str) -> dict[str, object]:
    low, high = point.band or (math.nan, math.nan)
    return {
        "series": point.series,
        "case": point.case,
        "x": float(point.x),
        "unit": unit,
        "reference": float(point.reference),
        "ours": float(point.ours),
        "error_percent": 100 * _error(point.ours, point),
        "baseline": float(point.baseline),
        "baseline_error_percent": 100 * _error(point.baseline, point),
        "low": float(low),
        "high": float(high),
        "fitted": bool(point.fitted),
    }


def _spread(errors: Sequence[float]) -> dict[str, float]:
    sizes = np.abs(errors or [math.nan])
    geomean = np.exp(np.log(np.maximum(sizes, GEOMEAN_FLOOR)).mean())
    return {"mean": sizes.mean(), "geomean": min(geomean, sizes.mean()), "max": sizes.max()}


def _faults(
    comparison: Comparison, errors: dict[str, float], limits: dict[str, float | None]
) -> Iterator[str]:
    """Each test is written so that a NaN fails it."""
    for name, limit in limits.items():
        if limit is not None and not errors[name] <= limit:
            yield f"the {name} error is {errors[name]:.1%}; the limit is {limit:.1%}"
    for point in comparison.points:
        if not math.isfinite(point.ours):
            yield f"{point.case} gave {point.ours}"
        elif point.band and not point.band[0] <= point.ours <= point.band[1]:
            low, high = point.band
            yield (
                f"{point.case} is {point.ours:,.6g} {comparison.unit}, "
                f"outside {low:,.6g} to {high:,.6g}"
            )
