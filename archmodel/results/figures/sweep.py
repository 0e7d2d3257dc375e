"""A sweep's figure: time, speed-up and traffic against the key that has the most values."""

import itertools
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from archmodel.errors import InputError
from archmodel.results.figures.over_time import TIME_LABEL
from archmodel.results.figures.style import (
    Figure,
    Scene,
    is_sweep,
    new_figure,
    plain,
    size_unit,
    value_axis,
)
from archmodel.results.tables import OPS
from archmodel.results.views import checked_table, grid_keys
from archmodel.units import parse_size

_COLOURS = ("#222222", "#004488", "#BB5566", "#DDAA33", "#44AA99", "#AA4499", "#999933")
_MARKERS = "os^DvPX*"
_DASHES = ("-", "--", "-.", ":")
_MAX_ROWS = 8
_UPRIGHT_CHARACTERS = 26  # of all the tick labels of one panel


def sweep(scene: Scene) -> Figure | None:
    keys = [key for key in grid_keys(scene.result) if key != "placement"]
    if not (is_sweep(scene.result) and keys):
        return None
    table = _numbers(scene)
    metrics = list(table.columns[1:])
    points = scene.result.summary.loc[table.index, keys].astype(str)
    if table.empty:
        return None
    across = max(reversed(keys), key=lambda key: points[key].nunique())
    others = [key for key in keys if key != across]
    titles = [", ".join(f"{k} = {plain(row[k])}" for k in others) for _, row in points.iterrows()]
    rows = list(table.groupby(pd.Series(titles, table.index), sort=False))
    looks = _looks(list(dict.fromkeys(table["scheme"])))

    figure = new_figure(0.9 + 1.65 * min(len(rows), _MAX_ROWS))
    grid = figure.subplots(
        min(len(rows), _MAX_ROWS), len(metrics), sharex=True, sharey="col", squeeze=False
    )
    places, is_ordered = _places(list(dict.fromkeys(points[across])))
    for panels, (title, own) in zip(grid, rows, strict=False):
        for axes, metric in zip(panels, metrics, strict=True):
            for index, (scheme, look) in enumerate(looks.items()):
                values = own.loc[own["scheme"] == scheme, metric].dropna()
                aside = 0 if is_ordered else 0.6 * ((index + 0.5) / len(looks) - 0.5)
                at = points.loc[values.index, across].map(places).astype(float) + aside
                _draw(axes, values, at, look | ({} if is_ordered else {"linestyle": ""}))
            axes.set_ylabel(metric)
            axes.grid()
        panels[0].set_title(str(title)).set_in_layout(False)
    for axes, metric in zip(grid[-1], metrics, strict=True):
        value_axis(axes, list(places.values()), list(map(plain, places)))
        if sum(len(label.get_text()) + 1 for label in axes.get_xticklabels()) > _UPRIGHT_CHARACTERS:
            for label in axes.get_xticklabels():
                label.set(rotation=40, horizontalalignment="right", rotation_mode="anchor")
        axes.set(xlabel=plain(across), ylim=(0, 1.1 * table[metric].max()))
    if len(rows) > _MAX_ROWS:
        grid[-1, 0].set_xlabel(f"{plain(across)}\n({_MAX_ROWS} of {len(rows)} rows are drawn)")
    if others:
        figure.get_layout_engine().set(h_pad=0.12)  # type: ignore[union-attr, call-arg]
    figure.add_legend({}, [Line2D([], [], label=plain(s), **look) for s, look in looks.items()])
    return figure


def _numbers(scene: Scene) -> pd.DataFrame:
    """The scheme, and a column for each panel under its label, of the points that ran."""
    moved = [f"dram_{op}_bytes" for op in OPS]
    found = checked_table(scene.result, "summary", "", " ".join(["time_us", "speedup", *moved]))
    found = found[found["time_us"] > 0]
    traffic = found[moved].sum(axis=1)
    unit, unit_bytes = size_unit(traffic.max())
    table = found[["scheme"]].assign(**{TIME_LABEL: found["time_us"]})
    if found["speedup"].nunique() > 1:
        table["Speed-up over serial"] = found["speedup"]
    if traffic.any():
        table[f"DRAM traffic ({unit})"] = traffic / unit_bytes
    return table


def _looks(schemes: list[str]) -> dict[str, dict[str, Any]]:
    """Hollow markers of several shapes, so that schemes that coincide all show."""
    styles = zip(*map(itertools.cycle, (_COLOURS, _MARKERS, _DASHES)), strict=False)
    common = {"markerfacecolor": "none", "markersize": 5, "linewidth": 1.1}
    return {
        scheme: common | {"color": colour, "marker": marker, "linestyle": dashes}
        for scheme, (colour, marker, dashes) in zip(schemes, styles, strict=False)
    }


def _places(values: list[str]) -> tuple[dict[str, float], bool]:
    """Where each value lies on the axis, and whether they are numbers or sizes."""
    for read in (float, parse_size):
        try:
            places = {value: float(read(value)) for value in values}
        except (ValueError, InputError):
            continue
        if np.isfinite(list(places.values())).all():
            return dict(sorted(places.items(), key=lambda item: item[1])), True
    return {value: index for index, value in enumerate(values)}, False


def _draw(axes: Axes, values: pd.Series, at: pd.Series, look: dict[str, Any]) -> None:
    """The mean over a point's placements, and a bar for their range."""
    spread = values.groupby(at).agg(["mean", "min", "max"])
    axes.plot(spread.index, spread["mean"], **look)
    axes.vlines(spread.index, spread["min"], spread["max"], look["color"], linewidth=1.1)
