"""Plots of ours against the references."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from archmodel.io.output import atomic_output
from archmodel.validation.suite import Comparison, Figure, Point

if TYPE_CHECKING:
    import matplotlib.figure
    from matplotlib.axes import Axes

PANEL_INCHES = 5.2, 4.0
PANELS_ACROSS = 3


def save(figures: Sequence[Figure], path: Path) -> list[Path]:
    """The first figure goes to `path`, and each other beside it, under its own name."""
    import matplotlib.figure

    paths = [path, *(path.with_suffix(f".{figure.name}{path.suffix}") for figure in figures[1:])]
    for figure, target in zip(figures, paths, strict=True):
        canvas = matplotlib.figure.Figure(layout="constrained")
        figure.draw(canvas)
        with atomic_output(target) as temporary:
            canvas.savefig(temporary, format=path.suffix[1:].lower(), dpi=110)
    return paths


def overview(comparisons: Sequence[Comparison]) -> Figure:
    """A panel for each comparison: curves if its points have an x, else their errors."""
    shown = [comparison for comparison in comparisons if comparison.points]

    def draw(canvas: matplotlib.figure.Figure) -> None:
        across = min(PANELS_ACROSS, len(shown)) or 1
        down = -(-len(shown) // across) or 1
        canvas.set_size_inches(across * PANEL_INCHES[0], down * PANEL_INCHES[1])
        for index, comparison in enumerate(shown, 1):
            axes = canvas.add_subplot(down, across, index)
            axes.set_title(textwrap.fill(comparison.name, 52), fontsize="medium")
            is_curve = all(point.x > 0 for point in comparison.points)
            (_draw_curves if is_curve else _draw_errors)(axes, comparison)
            axes.grid(alpha=0.25)
            axes.legend(fontsize="x-small")

    return Figure("overview", draw)


def _draw_curves(axes: Axes, comparison: Comparison) -> None:
    curves: dict[str, list[Point]] = {}
    for point in sorted(comparison.points, key=lambda point: point.x):
        curves.setdefault(point.series, []).append(point)
    for index, (series, points) in enumerate(curves.items()):
        x, colour = [point.x for point in points], f"C{index}"
        axes.plot(x, [p.ours for p in points], ".-", color=colour, label=series or "ours")
        axes.plot(x, [p.reference for p in points], "o", color=colour, fillstyle="none")
        axes.plot(x, [p.baseline for p in points], ":", color=colour)
    axes.plot([], [], "o", color="grey", fillstyle="none", label="reference")
    if comparison.baseline:
        axes.plot([], [], ":", color="grey", label=comparison.baseline)
    axes.set(xlabel=comparison.x_label, ylabel=comparison.unit)
    for set_scale, values in (
        (axes.set_xscale, [point.x for point in comparison.points]),
        (axes.set_yscale, [point.reference for point in comparison.points]),
    ):
        set_scale("log" if max(values) > 10 * min(values) > 0 else "linear")


def _draw_errors(axes: Axes, comparison: Comparison) -> None:
    points = comparison.points
    place = np.arange(len(points))
    values = np.array([(p.ours, p.baseline, *(p.band or (math.nan,) * 2)) for p in points])
    references = np.array([point.reference or math.nan for point in points])
    ours, baseline, low, high = 100 * (values.T / references - 1)
    if any(point.band for point in points):
        axes.barh(place, high - low, left=low, color="0.85", label="band")
    axes.axvline(0, color="black", linewidth=0.8)
    axes.plot(ours, place, "o", label="ours")
    if comparison.baseline:
        axes.plot(baseline, place, "x", color="grey", label=comparison.baseline)
    axes.set_yticks(place, [point.case for point in points], fontsize=min(9, 200 / len(points)))
    axes.invert_yaxis()
    left, right = axes.get_xlim()
    axes.set_xlim(min(left, -1), max(right, 1))  # or exact points would get a scale of 1e-17
    axes.set_xlabel(f"error in {comparison.unit}, %")
