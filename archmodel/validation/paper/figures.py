"""The paper's kinds of plot. Matplotlib is needed from here on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from archmodel.results import Result
from archmodel.results.figures.style import INK, Scene
from archmodel.results.tables import REFERENCE_SCHEME as SERIAL
from archmodel.validation.paper.sublayers import MCA, Case, dram_bytes

_BAR_COLOURS = {"ideal": "#BBBBBB", "t3": "#EECC66", MCA: "#004488"}
_HATCHES = {"read": "", "write": "////", "update": "...."}
_INTERVALS = 200
_MAP_RANGE = 0.85, 1.15


def speedups(canvas: Figure, tables: Mapping[str, pd.DataFrame]) -> None:
    canvas.set_size_inches(11, 7.5)
    panels = canvas.subplot_mosaic([["sublayers"] * 2, ["large_sublayers", "models"]])
    titles = {
        "sublayers": "Sub-layers",
        "large_sublayers": "Large models",
        "models": "Whole models",
    }
    for name, axes in panels.items():
        table = tables[name]
        columns = [scheme for scheme in _BAR_COLOURS if f"{scheme}_speedup" in table]
        width = 0.8 / len(columns)
        for index, scheme in enumerate(columns):
            places = np.arange(len(table)) + (index + 0.5) * width - 0.4
            gains = table[f"{scheme}_speedup"] - 1
            axes.bar(places, gains, width, 1, label=scheme, color=_BAR_COLOURS[scheme])
        _label_cases(axes, table)
        axes.set(title=titles[name], ylabel="speed-up over serial")
        axes.margins(y=0.15)
        axes.legend(ncols=len(columns), frameon=False, loc="upper right")


def traffic(canvas: Figure, results: Mapping[Case, Result], table: pd.DataFrame) -> None:
    canvas.set_size_inches(11, 5)
    axes = canvas.subplots()
    fills = Scene.of(next(iter(results.values())), (), 0).fills
    moved = pd.concat([dram_bytes(each)[[SERIAL, MCA]] for each in results.values()], axis=1)
    moved = moved.fillna(0)[moved.any(axis=1)] / 2**20
    places = np.add.outer(np.arange(len(results)), [-0.2, 0.2]).ravel()
    for (source, op), sizes, tops in zip(
        moved.index, moved.to_numpy(), moved.cumsum().to_numpy(), strict=True
    ):
        colour = fills[source].facecolor if source in fills else "#999933"
        look: dict[str, Any] = {
            "color": colour,
            "hatch": _HATCHES[op],
            "edgecolor": "white",
            "linewidth": 0.4,
        }
        axes.bar(places, sizes, 0.38, tops - sizes, label=f"{source} {op}", **look)
    _label_cases(axes, table)
    axes.set(title=f"DRAM traffic of one GPU: {SERIAL} (left) and {MCA} (right)", ylabel="MiB")
    axes.set_ylim(0, 1.05 * moved.sum().max())
    canvas.legend(loc="outside right upper", reverse=True, frameon=False)


def over_time(canvas: Figure, case: Case, result: Result) -> None:
    canvas.set_size_inches(9, 6)
    scene = Scene.of(result, (), 0)
    panels = canvas.subplots(len(scene.views), sharex=True, sharey=True)
    for axes, view in zip(panels, scene.views, strict=True):
        intervals, rates = view.intervals(_INTERVALS)
        fills = scene.fills_of(rates.columns)
        colours = [fill.facecolor for fill in fills.values()]
        stacked = np.pad(rates[list(fills)].to_numpy().T, ((0, 0), (1, 0)))
        axes.stackplot([0, *intervals["end_us"]], stacked, labels=fills, colors=colours, step="pre")
        axes.set(title=f"{case}, {view.scheme}", ylabel="DRAM GB/s")
    panels[-1].set(xlabel="time, µs", xlim=(0, None))
    panels[-1].legend(frameon=False, loc="upper right")


def arbitration(canvas: Figure, table: pd.DataFrame) -> None:
    canvas.set_size_inches(11, 4)
    canvas.suptitle("Speed-up of the best threshold (in brackets) over round-robin")
    groups = table.groupby("loads_in_flight", sort=False)
    for index, (loads, own) in enumerate(groups, 1):
        axes = canvas.add_subplot(1, len(groups), index)
        cells = own.pivot(index="channels", columns="link_gb_per_s")
        gains, best = cells["best_speedup"], cells["best_threshold"].to_numpy()
        low, high = _MAP_RANGE
        axes.imshow(gains.to_numpy(float), "PuOr", vmin=low, vmax=high, origin="lower", alpha=0.6)
        for (row, column), gain in np.ndenumerate(gains.to_numpy(float)):
            label = f"{gain:.2f}\n({best[row, column]})"
            axes.text(column, row, label, ha="center", va="center", color=INK)
        axes.set_xticks(range(gains.shape[1]), gains.columns)
        axes.set_yticks(range(gains.shape[0]), gains.index)
        axes.set(title=f"{loads} loads in flight", xlabel="link, GB/s", ylabel="DRAM channels")


def _label_cases(axes: Axes, table: pd.DataFrame) -> None:
    names = table.filter(["model", "gpus", "layer", "workload"]).to_numpy()
    labels = [f"{model}/{gpus} {part}" for model, gpus, part in names]
    axes.set_xticks(range(len(table)), labels, rotation=40, ha="right", fontsize="small")
    axes.grid(axis="y", alpha=0.25)
    axes.set_axisbelow(True)
