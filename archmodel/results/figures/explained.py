"""The figures of `explain`. Each stands alone, so that it can go on a slide."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from archmodel.results.figures.style import (
    INK,
    Figure,
    Fill,
    Scene,
    new_figure,
    plain,
    size_unit,
    spare_fills,
    value_axis,
)
from archmodel.results.figures.totals import label_bar, label_ends, name_rows, stacked_bars
from archmodel.results.views import checked_table

_FIRST, _AGAIN = Fill("#004488", ""), Fill("#EECC66", "////")
_OPERANDS = {"A": _FIRST, "B": _AGAIN, "C": Fill("#BB5566", "....")}
_CAUSES = {  # by reader and cause
    ("kernel", ""): ("first touches", _FIRST),
    ("kernel", "capacity"): ("again: operands do not fit", _AGAIN),
    ("kernel", "output"): ("again: evicted by the output", Fill("#BB5566", "....")),
    ("kernel", "collective"): ("again: evicted by the collective", Fill("#44AA99", "xxxx")),
    ("collective", ""): ("collective's first touches", Fill("#777777", "")),
    ("collective", "collective"): ("collective's re-reads", Fill("#E8E8E8", "")),
}
_BASES = {"simulated": _FIRST, "untimed": Fill("#FFFFFF", "////")}
_SIZE_MARK: Any = {"marker": "D", "linestyle": "", "color": INK, "markerfacecolor": "white"}
_MAX_OPERANDS = 6
_MAX_BARS = 120  # of waves; more are drawn in runs
_OTHERS = "others"


def operands(scene: Scene) -> Figure | None:
    tables = {
        view.scheme: _merged(view["operands"]).groupby("operand", sort=False).sum(numeric_only=True)
        for view in scene.having("operands")
    }
    tables = {name: rows for name, rows in tables.items() if rows["size_bytes"].any()}
    if not tables:
        return None
    largest = max(rows[["read_bytes", "size_bytes"]].max(axis=None) for rows in tables.values())
    unit, unit_bytes = size_unit(largest)
    fills = {"first touches": _FIRST, "re-reads": _AGAIN}
    figure, panels = _row_panels({name: len(rows) for name, rows in tables.items()})
    for axes, rows in zip(panels, tables.values(), strict=True):
        read, again, size = (rows[f"{c}_bytes"] / unit_bytes for c in ("read", "reread", "size"))
        stacked_bars(
            axes, pd.DataFrame(dict(zip(fills, (read - again, again), strict=True))), fills
        )
        sized = np.flatnonzero(size > 0)
        axes.plot(size.iloc[sized], sized, **_SIZE_MARK)
        for row, (total, whole) in enumerate(zip(read, size, strict=True)):
            times = f" ({total / whole:.1f} times its size)" if whole and total else ""
            label_bar(axes, row, total, times, max(total, whole))
        name_rows(axes, list(rows.index))
    panels[-1].set(xlabel=f"DRAM reads ({unit})", xlim=(0, 1.4 * largest / unit_bytes))
    figure.add_legend(fills, [Line2D([], [], label="the operand's size", **_SIZE_MARK)])
    return figure


def waves(scene: Scene) -> Figure | None:
    rows = {view.scheme: view["waves"].query("wave >= 0") for view in scene.having("waves")}
    rows = {name: own for name, own in rows.items() if own["read_bytes"].any()}
    if not rows:
        return None
    everything = _merged(pd.concat(rows.values(), ignore_index=True))
    names = sorted(set(everything.query("read_bytes > 0")["operand"]))
    spare = spare_fills()
    fills = {name: _OPERANDS.get(name) or next(spare) for name in names}
    tables = {}
    for scheme, own in everything.groupby("scheme", sort=False):
        table = own.pivot_table("read_bytes", ["kernel", "wave"], "operand", "sum", fill_value=0)
        run = -(-len(table) // _MAX_BARS)
        tables[str(scheme)] = run, table.groupby(np.arange(len(table)) // run * run).mean()
    unit, unit_bytes = size_unit(max(table.sum(axis=1).max() for _, table in tables.values()))
    figure = new_figure(1.2 + 1.3 * len(tables))
    panels = figure.subplots(len(tables), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, (scheme, (run, table)) in zip(panels, tables.items(), strict=True):
        bottom = np.zeros(len(table))
        for name, fill in fills.items():
            heights = table[name].to_numpy() / unit_bytes if name in table else 0 * bottom
            axes.bar(table.index + (run - 1) / 2, heights, 0.8 * run, bottom, **fill.keywords())
            bottom = bottom + heights
        axes.set(title=plain(scheme), ylabel=f"DRAM reads ({unit})")
        axes.grid(axis="y")
    panels[-1].set_xlabel("Wave of workgroups, in order of start")
    panels[-1].xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.add_legend(fills)
    return figure


def reads(scene: Scene) -> Figure | None:
    views = scene.having("reads")
    table = pd.DataFrame(v["reads"].groupby(["reader", "cause"])["read_bytes"].sum() for v in views)
    shown = [key for key in _CAUSES if key in table and table[key].any()]
    if not shown:
        return None
    table, fills = table[shown].fillna(0), dict(map(_CAUSES.__getitem__, shown))
    unit, unit_bytes = size_unit(table.sum(axis=1).max())
    figure = new_figure(1.3 + 0.28 * len(views))
    axes = figure.subplots()
    totals = stacked_bars(axes, table.set_axis(list(fills), axis=1) / unit_bytes, fills)
    label_ends(axes, totals)
    axes.set_xlabel(f"DRAM reads ({unit}); an untimed pass divides the kernel's re-reads by cause")
    axes.set_xlim(0, 1.1 * totals.max())
    name_rows(axes, [view.scheme for view in views])
    figure.add_legend(fills)
    return figure


def capacity(scene: Scene) -> Figure | None:
    curves = _by_scheme(scene, "capacity", "", "cache_bytes lru_read_bytes optimal_read_bytes")
    curves = {name: rows for name, rows in curves.items() if rows["lru_read_bytes"].any()}
    if not curves or min(rows["cache_bytes"].min() for rows in curves.values()) < 1:
        return None
    everything = pd.concat(curves.values())
    unit, unit_bytes = size_unit(everything["lru_read_bytes"].max())
    cache_unit, cache_bytes = size_unit(everything["cache_bytes"].median())
    simulated = _by_scheme(scene, "summary", "", "dram_read_bytes")
    figure = new_figure(1.2 + 1.7 * len(curves))
    panels = figure.subplots(len(curves), sharex=True, sharey=True, squeeze=False)[:, 0]
    lines = {}
    for axes, (scheme, rows) in zip(panels, curves.items(), strict=True):
        sizes = rows["cache_bytes"] / cache_bytes
        for column, label, style, colour in (
            ("lru_read_bytes", "least recently used (untimed)", "o-", "#004488"),
            ("optimal_read_bytes", "the best any policy could do (untimed)", "s--", "#BB5566"),
        ):
            look = {"color": colour, "markersize": 4, "label": label}
            (lines[label],) = axes.plot(sizes, rows[column] / unit_bytes, style, **look)
        if scheme in simulated and (own := _own_cache_bytes(scene, scheme)):
            point = own / cache_bytes, simulated[scheme]["dram_read_bytes"].iloc[0] / unit_bytes
            look = {"markersize": 12, "markerfacecolor": "none", "color": INK, "label": "simulated"}
            (lines["simulated"],) = axes.plot(*point, "o", **look)
        axes.set(title=plain(scheme), ylabel=f"DRAM reads ({unit})")
        axes.grid()
    panels[-1].set_ylim(0, 1.12 * everything["lru_read_bytes"].max() / unit_bytes)
    sizes = np.unique(everything["cache_bytes"]) / cache_bytes
    value_axis(panels[-1], sizes.tolist(), [f"{size:.4g}" for size in sizes])
    panels[-1].set_xlabel(f"Cache size ({cache_unit})")
    figure.add_legend({}, list(lines.values()))
    return figure


def _own_cache_bytes(scene: Scene, scheme: str) -> float | None:
    """None for a request trace, which ran with no cache."""
    sizes = scene.result.provenance.get("cache_bytes")
    size = sizes.get(scheme) if isinstance(sizes, dict) else None
    return size if isinstance(size, int) and 0 < size < 1 << 60 else None


def orders(scene: Scene) -> Figure | None:
    tables = _by_scheme(scene, "orders", "order basis", "read_bytes is_current")
    tables = {name: rows for name, rows in tables.items() if len(rows) > 1}
    largest = max((rows["read_bytes"].max() for rows in tables.values()), default=0)
    if largest <= 0:
        return None
    unit, unit_bytes = size_unit(largest)
    figure, panels = _row_panels({name: len(rows) for name, rows in tables.items()})
    for axes, rows in zip(panels, tables.values(), strict=True):
        rows = rows.sort_values("read_bytes", kind="stable")
        read, is_current = rows["read_bytes"] / unit_bytes, rows["is_current"] > 0
        stacked_bars(axes, pd.DataFrame({b: read * (rows["basis"] == b) for b in _BASES}), _BASES)
        for row, (total, own) in enumerate(zip(read, is_current, strict=True)):
            change = total / read[is_current].max() - 1
            label_bar(axes, row, total, " (as run)" if own else f" ({change:+.0%})")
        name_rows(axes, list(rows["order"]))
    panels[-1].set(xlabel=f"DRAM reads ({unit})", xlim=(0, 1.2 * largest / unit_bytes))
    figure.add_legend({"simulated": _BASES["simulated"], "untimed estimate": _BASES["untimed"]})
    return figure


def _by_scheme(scene: Scene, name: str, labels: str, numbers: str) -> dict[str, pd.DataFrame]:
    """Of a table that has no rows for each GPU."""
    if not (views := scene.having("reads")):
        return {}
    table = checked_table(scene.result, name, labels, numbers)
    own = {view.scheme: table[table["scheme"] == view.scheme] for view in views}
    return {scheme: rows for scheme, rows in own.items() if len(rows)}


def _merged(rows: pd.DataFrame) -> pd.DataFrame:
    """The operands that are read most keep their names."""
    most = rows.groupby("operand")["read_bytes"].sum().nlargest(_MAX_OPERANDS).index
    return rows.assign(operand=rows["operand"].where(rows["operand"].isin(most), _OTHERS))


def _row_panels(bars: dict[str, int]) -> tuple[Figure, Sequence[Axes]]:
    """A panel for each scheme, as high as its bars need."""
    figure = new_figure(0.9 + 0.28 * sum(bars.values()) + 0.3 * len(bars))
    heights = list(bars.values())
    panels = figure.subplots(len(bars), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for axes, scheme in zip(panels, bars, strict=True):
        axes.set_title(plain(scheme))
    return figure, list(panels)
