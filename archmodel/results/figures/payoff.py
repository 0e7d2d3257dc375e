"""A model's speed-up under each scheme, against the size of its step."""

from collections.abc import Iterable
from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.ticker import NullLocator

from archmodel.results.figures.style import INK, Figure, Scene, new_figure, plain
from archmodel.results.tables import REFERENCE_SCHEME as SERIAL

_COLUMNS = {"scheme", "workload", "tokens", "speedup"}
_COLOURS = ("#004488", "#BB5566", "#DDAA33", "#117733", "#88CCEE", "#AA4499", "#999933", "#777777")


def looks_of(schemes: Iterable[str]) -> dict[str, dict[str, Any]]:
    """For each scheme, the keywords of its line."""
    return {
        scheme: {"color": colour, "marker": marker, "markersize": 4, "label": plain(str(scheme))}
        for scheme, colour, marker in zip(schemes, cycle(_COLOURS), cycle("osD^vPX"))
    }


def payoff(scene: Scene) -> Figure | None:
    summary = scene.result.tables.get("summary", pd.DataFrame())
    if "payoff" not in scene.result.tables or not set(summary.columns) >= _COLUMNS:
        return None
    numbers = summary[["tokens", "speedup"]].apply(pd.to_numeric, errors="coerce")
    summary = summary.assign(**numbers).dropna(subset=list(_COLUMNS)).query("tokens > 0")
    if summary.empty:
        return None
    looks = looks_of(name for name in summary["scheme"].unique() if name != SERIAL)
    figure, lines = new_figure(2.8), {}
    workloads = summary.groupby("workload", sort=False)
    panels = figure.subplots(1, len(workloads), sharey=True, squeeze=False)[0]
    for axes, (workload, rows) in zip(panels, workloads, strict=True):
        axes.axhline(1, color=INK, linewidth=0.8)
        for scheme, look in looks.items():
            own = rows[rows["scheme"] == scheme]
            (lines[scheme],) = axes.plot(own["tokens"], own["speedup"], **look)
        axes.set(title=plain(str(workload)), xscale="log")
        axes.set_xlabel("sequences" if workload == "decode" else "tokens")
        sizes = sorted(set(rows["tokens"]))
        axes.set_xticks(sizes, [f"{size:,.0f}" for size in sizes])
        axes.xaxis.set_minor_locator(NullLocator())
        axes.grid(axis="y")
    panels[0].set_ylabel("speed-up over serial")
    figure.add_legend({}, list(lines.values()))
    return figure
