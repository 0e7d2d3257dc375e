"""Figures of a whole run's totals, with a row for each scheme."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.image import AxesImage
from matplotlib.ticker import MaxNLocator

from archmodel.results.figures.over_time import TIME_LABEL
from archmodel.results.figures.style import Figure, Fill, Scene, new_figure, plain, size_unit
from archmodel.results.tables import OPS

_STALLS = {  # greys, so that no cause looks like a source
    "computing_us": ("computing", Fill("#444444", "")),
    "memory_us": ("waiting for memory", Fill("#A0A0A0", "")),
    "communication_us": ("communication", Fill("#E8E8E8", "////")),
    "idle_us": ("idle", Fill("#FFFFFF", "")),
}
_ENERGIES = {  # DRAM's in blues
    "dram_read": ("DRAM reads", Fill("#364B9A", "")),
    "dram_write": ("DRAM writes", Fill("#6EA6CD", "")),
    "dram_update": ("op-and-store (derived)", Fill("#FFFFFF", "xxxxxx")),
    "dram_activate": ("activates", Fill("#98CAE1", "//////")),
    "dram_refresh": ("refresh", Fill("#000000", "")),
    "dram_background": ("DRAM background", Fill("#D9EEF5", "")),
    "cache": ("cache", Fill("#FEDA8B", "......")),
    "links": ("links", Fill("#F6A06B", "\\\\\\\\")),
}
_ENERGY_UNITS = {"J": 1e6, "mJ": 1e3, "µJ": 1, "nJ": 1e-3}
_MIN_SPREAD_PERCENT = 5  # so that an even load looks even


def traffic(scene: Scene) -> Figure | None:
    if not (views := scene.having("traffic")):
        return None
    rows = pd.concat(view["traffic"] for view in views)
    by_op = {
        op: rows[rows["op"] == op].pivot_table("bytes", "scheme", "source", "sum")
        for op in OPS
        if rows.loc[rows["op"] == op, "bytes"].sum() > 0
    }
    if not by_op:
        return None
    largest = max(table.sum(axis=1).max() for table in by_op.values())
    unit, unit_bytes = size_unit(largest)
    figure = new_figure(1.15 + 0.28 * len(views))
    panels = figure.subplots(1, len(by_op), sharex=True, sharey=True, squeeze=False)[0]
    fills = scene.fills_of(rows["source"])
    for axes, (op, table) in zip(panels, by_op.items(), strict=True):
        table = table.reindex(index=[view.scheme for view in views], columns=list(fills))
        totals = stacked_bars(axes, table.fillna(0) / unit_bytes, fills)
        label_ends(axes, totals)
        axes.set(xlabel=f"{op.capitalize()}s ({unit})", xlim=(0, 1.25 * largest / unit_bytes))
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    name_rows(panels[0], [view.scheme for view in views])
    figure.add_legend(fills)
    return figure


def stalls(scene: Scene) -> Figure | None:
    if not (views := scene.having("stalls")):
        return None
    times_us = pd.DataFrame([view["stalls"][list(_STALLS)].mean() for view in views])
    fills = dict(_STALLS.values())
    figure = new_figure(1.05 + 0.28 * len(views))
    axes = figure.subplots()
    totals = stacked_bars(axes, times_us.set_axis(list(fills), axis=1), fills)
    axes.set(xlabel=TIME_LABEL, xlim=(0, 1.02 * totals.max() or 1))
    name_rows(axes, [view.scheme for view in views])
    figure.add_legend(fills)
    return figure


def energy(scene: Scene) -> Figure | None:
    views = scene.having("energy")
    table = pd.DataFrame(view["energy"].groupby("component")["energy_uj"].sum() for view in views)
    shown = [name for name in _ENERGIES if name in table and table[name].any()]
    if not shown:
        return None
    table, fills = table[shown].fillna(0), dict(map(_ENERGIES.__getitem__, shown))
    largest = table.sum(axis=1).max()
    unit = next((name for name, size in _ENERGY_UNITS.items() if largest >= 2 * size), "nJ")
    figure = new_figure(1.25 + 0.28 * len(views))
    axes = figure.subplots()
    totals = stacked_bars(axes, table.set_axis(list(fills), axis=1) / _ENERGY_UNITS[unit], fills)
    label_ends(axes, totals)
    axes.set_xlabel(f"Energy of one GPU, without its compute units ({unit})")
    axes.set_xlim(0, 1.1 * totals.max())
    name_rows(axes, [view.scheme for view in views])
    figure.add_legend(fills)
    return figure


def channels(scene: Scene) -> Figure | None:
    if not (views := scene.having("dram")):
        return None
    tables = [view["dram"].groupby("channel").sum(numeric_only=True) for view in views]
    requests = pd.DataFrame(t["reads"] + t["writes"] + t["updates"] for t in tables)
    hits = pd.DataFrame(t["row_hits"].rename(None) for t in tables)
    if not requests.any(axis=None):
        return None
    shares = {
        "Requests (% of the mean channel's)": (requests.div(requests.mean(axis=1), axis=0), np.inf),
        "Row hits (% of requests)": (hits / requests, 100),
    }
    figure = new_figure(1.35 + 0.28 * len(views))
    panels = figure.subplots(1, len(shares), sharey=True)
    for axes, (label, (share, most)) in zip(panels, shares.items(), strict=True):
        image = _heat_map(axes, 100 * share.where(np.isfinite(share)).to_numpy(), most)
        figure.colorbar(image, label=label, location="top", shrink=0.85, aspect=25, fraction=0.3)
    name_rows(panels[0], [view.scheme for view in views])
    return figure


def _heat_map(axes: Axes, percent: np.ndarray, most: float) -> AxesImage:
    """A row for each scheme, and a column for each channel."""
    mean = np.nanmean(percent)
    low = max(min(np.nanmin(percent), mean - _MIN_SPREAD_PERCENT), 0)
    high = min(max(np.nanmax(percent), mean + _MIN_SPREAD_PERCENT), most)
    image = axes.imshow(
        percent, cmap="viridis", vmin=low, vmax=high, aspect="auto", interpolation="none"
    )
    axes.hlines(np.arange(1, len(percent)) - 0.5, *axes.get_xlim(), color="white", linewidth=2)
    axes.set_xlabel("Channel")
    axes.tick_params(axis="y", length=0)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 4, 8, 10]))
    return image


def stacked_bars(axes: Axes, table: pd.DataFrame, fills: dict[str, Fill]) -> np.ndarray:
    """A bar for each row, of a piece for each column. Returns the bars' lengths."""
    left = np.zeros(len(table))
    for label, fill in fills.items():
        widths = table[label].to_numpy()
        shown = np.flatnonzero(widths > 0)
        axes.barh(shown, widths[shown], 0.7, left[shown], **fill.keywords())
        left = left + widths
    axes.grid(axis="x")
    axes.tick_params(axis="y", length=0)
    return left


def label_ends(axes: Axes, totals: np.ndarray) -> None:
    for row, total in enumerate(totals):
        label_bar(axes, row, total)


def label_bar(axes: Axes, row: int, total: float, remark: str = "", end: float = 0) -> None:
    label = f"{total:,.0f}" if total >= 100 else f"{total:#.3g}" if total else "0"
    gap = (6 if end else 3, 0)  # at `end` there may be a marker
    axes.annotate(label + remark, (end or total, row), gap, textcoords="offset points", va="center")


def name_rows(axes: Axes, names: Sequence[str]) -> None:
    axes.set_yticks(range(len(names)), list(map(plain, names)))
    axes.set_ylim(len(names) - 0.5, -0.5)
