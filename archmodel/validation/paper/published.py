"""Our tables, boiled down to the figures that the paper gives."""

from collections.abc import Iterator, Mapping
from statistics import geometric_mean

import pandas as pd

from archmodel.validation.suite import Comparison, Point, reference_table

SOURCE = "the T3 paper"
FITTED = "all-reduce, on 8 units"  # it sets the rate of a unit
Quantities = dict[str, pd.Series]  # a value for each case, by the name in paper.csv


def read_ratios(traffic: pd.DataFrame) -> Quantities:
    by_gpus = traffic.groupby("gpus")["scatter_read_ratio"]
    return {f"reduce-scatter reads, {gpus} GPUs": ratios for gpus, ratios in by_gpus}


def quantities(tables: Mapping[str, pd.DataFrame]) -> Quantities:
    sublayers, traffic, models = tables["sublayers"], tables["traffic"], tables["models"]
    found = read_ratios(traffic) | {
        "ideal overlap": sublayers["ideal_speedup"],
        "t3": sublayers["t3_speedup"],
        "t3-mca": sublayers["t3-mca_speedup"],
        "large models, t3-mca": tables["large_sublayers"]["t3-mca_speedup"],
        "saved": traffic["saved_percent"],
        "reduce-scatter reads": traffic["scatter_read_ratio"],
        "GEMM reads": traffic["gemm_read_ratio"],
        "attention": models["attention_percent"],
        "ideal side by side": tables["side_by_side"]["ideal_speedup"],
    }
    for workload, own in models.groupby("workload"):
        found[f"{workload}, t3"] = own["t3_speedup"]
        found[f"{workload}, t3-mca"] = own["t3-mca_speedup"]
        found[f"{workload}, communication"] = own["communication_percent"]
    for units, own in tables["side_by_side"].groupby("units"):
        found[f"all-reduce on {units} units"] = own["speedup"]
        found[f"GEMM, without {units} units"] = own["gemm_slowdown"]
    for units, own in tables["few_units"].groupby("units"):
        found[f"all-reduce, on {units} units"] = own["slowdown"]
    return found


def comparisons(found: Quantities, *, partial: bool = False) -> Iterator[Comparison]:
    """Every published figure beside ours; if `partial`, only those that were `found`."""
    published = reference_table("paper.csv")
    if partial:
        published = published[published["quantity"].isin(found)]
    for (name, unit), rows in published.groupby(["comparison", "unit"], sort=False):
        points = []
        for quantity, statistic, value, tolerance in rows.iloc[:, 2:].to_numpy():
            band = None if pd.isna(tolerance) else (value - tolerance, value + tolerance)
            ours = _statistic(found[quantity], statistic, str(unit))
            points.append(
                Point(f"{quantity}: {statistic}", value, ours, band=band, fitted=quantity == FITTED)
            )
        yield Comparison(str(name), str(unit), SOURCE, points)


def _statistic(values: pd.Series, name: str, unit: str) -> float:
    if name != "geomean":
        return float(values.agg(name))
    if unit == "%":  # a saving can be negative, so take the geomean of what is left
        return 100 - geometric_mean(100 - values)
    return geometric_mean(values)
