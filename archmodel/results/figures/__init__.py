"""A result's figures, as Matplotlib objects."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from archmodel.errors import InputError, did_you_mean, require

require("matplotlib", "plot")

from archmodel.results.figures import over_time, payoff, totals  # noqa: E402
from archmodel.results.figures.style import Figure, Scene, styled  # noqa: E402
from archmodel.results.result import Result  # noqa: E402


class Kind(NamedTuple):
    draw: Callable[[Scene], Figure | None]  # None if the result has nothing to show in it
    title: str
    caption: str


FIGURES = {
    "phases": Kind(
        over_time.phases,
        "Phases",
        "A bar covers the time in which a phase has a task under way.",
    ),
    "bandwidth": Kind(
        over_time.bandwidth,
        "DRAM bandwidth by source",
        "Reads, writes and updates together, stacked by what caused them.",
    ),
    "traffic": Kind(
        totals.traffic, "DRAM traffic", "Bytes that reached DRAM, by operation and by source."
    ),
    "queues": Kind(
        over_time.queues,
        "Queue occupancy",
        "Bursts in a channel's bank queues, as the mean over the channels. "
        "From the threshold on, the arbiter holds communication back.",
    ),
    "tracker": Kind(
        over_time.tracker,
        "Tracker occupancy",
        "Tiles that have had some of their updates and wait for the rest, spilled ones included.",
    ),
    "channels": Kind(
        totals.channels,
        "Load on each channel",
        "A channel's requests against the mean over its scheme's channels, "
        "and the share of them that found their row open.",
    ),
    "stalls": Kind(
        totals.stalls,
        "Stall causes",
        "How a compute unit spent the run, as the mean over the units.",
    ),
    "energy": Kind(
        totals.energy,
        "Energy",
        "The commands and bytes of the run, each at its price. The compute units are left out. "
        "The price of an op-and-store is derived, and not measured.",
    ),
    "payoff": Kind(
        payoff.payoff,
        "From where overlap pays",
        "The speed-up of a model's whole step. Above the line, a scheme is faster than serial.",
    ),
}


def draw(result: Result, name: str, *, schemes: Sequence[str] = (), gpu: int = 0) -> Figure:
    """One figure of FIGURES. Its `savefig` writes PDF, SVG or PNG."""
    if name not in FIGURES:
        raise InputError(f"unknown figure {name!r}{did_you_mean(name, FIGURES)}")
    with styled():
        figure = _drawn(FIGURES[name], Scene.of(result, schemes, gpu))
    if figure is None:
        raise InputError(f"this result has nothing to show in the figure {name!r}")
    return figure


def draw_all(result: Result, *, schemes: Sequence[str] = (), gpu: int = 0) -> dict[str, Figure]:
    """Every figure for which the result has something to show."""
    scene = Scene.of(result, schemes, gpu)
    with styled():
        return {name: figure for name, kind in FIGURES.items() if (figure := _drawn(kind, scene))}


def _drawn(kind: Kind, scene: Scene) -> Figure | None:
    figure = kind.draw(scene)
    if figure and (estimate := scene.result.provenance.get("estimate")):
        figure.supxlabel(f"These are {estimate}.", parse_math=False, size="small")
    return figure
