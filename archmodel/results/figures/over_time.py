"""Figures whose x axis is time, shared by all schemes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from archmodel.results.figures.style import INK, Figure, Fill, Scene, new_figure, plain
from archmodel.results.views import SHORTEST_PAUSE, RunView, config_number

TIME_LABEL = "Time (µs)"
_INTERVALS = 256  # finer steps would be narrower than a printed line
_LEVEL = Fill("#BBBBBB", "")
_MAX_LANES = 6


def phases(scene: Scene) -> Figure | None:
    spans = {view.scheme: _phase_spans(view) for view in scene.having("phases")}
    spans = {scheme: rows for scheme, rows in spans.items() if len(rows)}
    if not spans:
        return None
    lanes = {scheme: int(rows["lane"].max()) + 1 for scheme, rows in spans.items()}
    tops = np.cumsum([0, *(count + 0.7 for count in lanes.values())])
    figure = new_figure(1.0 + 0.19 * tops[-1])
    axes = figure.subplots()
    centres = [top + count / 2 for top, count in zip(tops, lanes.values(), strict=False)]
    for top, centre, rows in zip(tops, centres, spans.values(), strict=False):
        for phase, start_us, end_us, lane in rows.itertuples(index=False):
            fill = scene.fills[phase].keywords()
            axes.barh(top + lane, end_us - start_us, 1, start_us, align="edge", **fill)
        end = (rows["end_us"].max(), centre)
        axes.annotate(_time_label(end[0]), end, (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(centres, list(map(plain, spans)))
    axes.tick_params(axis="y", length=0)
    axes.set(xlabel=TIME_LABEL, ylim=(tops[-1] - 0.3, -0.4))
    axes.set_xlim(0, 1.13 * max(rows["end_us"].max() for rows in spans.values()))
    axes.grid(axis="x")
    figure.add_legend(scene.fills_of(name for rows in spans.values() for name in rows["phase"]))
    return figure


def _phase_spans(view: RunView) -> pd.DataFrame:
    """Phases that overlap get a lane each."""
    bar_us = view["phases"]["end_us"].max() * SHORTEST_PAUSE
    rows: list[tuple[str, float, float, int]] = []
    for phase, spans in view.phase_spans().items():
        bars = spans.to_numpy().tolist()
        taken = {
            lane
            for _, start, end, lane in rows
            if any(min(end, b) - max(start, a) > min(bar_us, (b - a) / 2) for a, b in bars)
        }
        lane = min(set(range(_MAX_LANES)) - taken, default=_MAX_LANES)
        rows += [(phase, start, end, lane) for start, end in bars]
    return pd.DataFrame(rows, columns=["phase", "start_us", "end_us", "lane"])


def bandwidth(scene: Scene) -> Figure | None:
    if not (views := _sampled(scene.having("timeline"))):
        return None
    figure, panels = _panels(scene, views, "DRAM bandwidth (GB/s)")
    for axes, view in zip(panels, views, strict=True):
        intervals, rates = view.intervals(_INTERVALS)
        below = np.zeros(len(intervals))
        for source, fill in scene.fills_of(rates.columns).items():
            above = below + rates[source].to_numpy()
            _area(axes, intervals, above, fill, below)
            below = above
        axes.stairs(below, _edges(intervals), color=INK, linewidth=0.3)  # pale fills need an edge
    lines = []
    names = ("channels", "burst_bytes", "clock_mhz", "burst_cycles")
    channels, burst, mhz, cycles = (config_number(scene.result, f"dram.{name}") for name in names)
    if channels and burst and mhz and cycles:
        lines = _ceiling(panels, channels * burst * mhz / cycles / 1000, "peak", "GB/s")
    sources = (source for view in views for source in view["timeline"]["source"])
    return _finish(figure, scene.fills_of(sources), lines)


def queues(scene: Scene) -> Figure | None:
    views = [view for view in _sampled(scene.views) if view["samples"]["queue_occupancy"].count()]
    if not views:
        return None
    figure, panels = _panels(scene, views, "Queue occupancy (bursts)")
    lines = []
    for axes, view in zip(panels, views, strict=True):
        intervals, _ = view.intervals(_INTERVALS)
        _area(axes, intervals, intervals["queue_occupancy"].to_numpy(), _LEVEL)
        if intervals["threshold"].any():
            levels = intervals["threshold"].where(intervals["threshold"] > 0).to_numpy()
            levels = np.append(levels, levels[-1])
            lines = axes.step(_edges(intervals), levels, where="post", color=INK, label="threshold")
    remarks = [] if lines else [_remark("no threshold was in force")]
    if entries := config_number(scene.result, "dram.queue_entries"):
        lines = [*lines, *_ceiling(panels, entries, "capacity", "bursts")]
    return _finish(figure, {"mean occupancy": _LEVEL}, [*lines, *remarks])


def tracker(scene: Scene) -> Figure | None:
    views = [view for view in _sampled(scene.views) if view["samples"]["tracker_entries"].any()]
    if not views:
        return None
    figure, panels = _panels(scene, views, "Tracker (entries)")
    for axes, view in zip(panels, views, strict=True):
        intervals, _ = view.intervals(_INTERVALS)
        _area(axes, intervals, intervals["tracker_entries"].to_numpy(), _LEVEL)
    sets, ways = (config_number(scene.result, f"tracker.{name}") for name in ("sets", "ways"))
    lines = _ceiling(panels, sets * ways, "capacity", "entries") if sets and ways else []
    return _finish(figure, {"in use": _LEVEL}, lines)


def _sampled(views: Sequence[RunView]) -> list[RunView]:
    return [view for view in views if view["samples"]["time_us"].max() > 0]


def _panels(scene: Scene, views: Sequence[RunView], label: str) -> tuple[Figure, list[Axes]]:
    """One above the other, on the same scales."""
    figure = new_figure(0.8 + max(1.05 * len(views), min(1.4 * len(views), 3.3)))
    panels = list(figure.subplots(len(views), sharex=True, sharey=True, squeeze=False)[:, 0])
    for axes, view in zip(panels, views, strict=True):
        axes.set_title(plain(view.scheme))
        end = f"ends at {_time_label(view['samples']['time_us'].max())}"
        axes.set_title(end, loc="right", fontweight="normal")
        axes.grid(axis="y")
    end_us = max(view["samples"]["time_us"].max() for view in _sampled(scene.views))
    panels[-1].set(xlabel=TIME_LABEL, xlim=(0, end_us))
    panels[-1].yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 2.5, 5, 10]))
    figure.supylabel(label)
    return figure, panels


def _edges(intervals: pd.DataFrame) -> NDArray[np.float64]:
    return np.append(intervals["start_us"].iloc[0], intervals["end_us"])


def _area(
    axes: Axes,
    intervals: pd.DataFrame,
    above: NDArray[np.float64],
    fill: Fill,
    below: NDArray[np.float64] | int = 0,
) -> None:
    area = axes.stairs(above, _edges(intervals), baseline=below, fill=True, **fill.keywords())
    area.set_linewidth(0)


def _ceiling(panels: Sequence[Axes], level: float, name: str, unit: str) -> list[Line2D]:
    """A dashed line, or only its label if the line would squash the data."""
    label = f"{name}: {level:,.0f} {unit}"
    if level > 8 * panels[0].get_ylim()[1]:
        return [_remark(f"{label} (off the scale)")]
    lines = [axes.axhline(level, color=INK, linestyle="--", linewidth=0.8) for axes in panels]
    lines[0].set_label(label)
    return lines[:1]


def _remark(text: str) -> Line2D:
    """An entry of the legend that has no mark."""
    return Line2D([], [], linestyle="none", label=text)


def _time_label(time_us: float) -> str:
    return f"{time_us:,.0f} µs" if time_us >= 100 else f"{time_us:.3g} µs"


def _finish(figure: Figure, fills: dict[str, Fill], lines: Sequence[Line2D]) -> Figure:
    top = max(axes.dataLim.y1 for axes in figure.axes)
    figure.axes[0].set_ylim(0, 1.08 * top if top > 0 else 1)
    figure.add_legend(fills, lines)
    return figure
