"""A result's figures, as Matplotlib objects."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from archmodel.errors import InputError, did_you_mean, require

require("matplotlib", "plot")

from archmodel.results.figures import explained, over_time, payoff, sweep, totals  # noqa: E402
from archmodel.results.figures.style import Figure, Scene, is_sweep, styled  # noqa: E402
from archmodel.results.result import Result  # noqa: E402


class Kind(NamedTuple):
    draw: Callable[[Scene], Figure | None]  # None if the result has nothing to show in it
    title: str
    caption: str


FIGURES = {
    "sweep": Kind(
        sweep.sweep,
        "The sweep",
        "Traffic is one GPU's reads, writes and updates. "
        "With several placements, a marker is their mean and a bar their range.",
    ),
    "operands": Kind(
        explained.operands,
        "Reads by operand",
        "Counted in the simulation. A re-read fetches bytes that the run has moved before.",
    ),
    "waves": Kind(
        explained.waves,
        "Reads by wave",
        "What the workgroups of each wave fetched from DRAM, counted in the simulation.",
    ),
    "reads": Kind(
        explained.reads,
        "Why data is read",
        "The output and the collective are charged with the re-reads that would go "
        "if they kept out of the cache.",
    ),
    "capacity": Kind(
        explained.capacity,
        "Reads against cache size",
        "The run's own order of accesses, on caches of other sizes and with no timing.",
    ),
    "orders": Kind(
        explained.orders,
        "Tile orders that read least",
        "An untimed walk ranks the orders, and the best is simulated if it promises a gain.",
    ),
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
    """Every figure for which the result has something to show; of a sweep, only its own."""
    scene = Scene.of(result, schemes, gpu)
    names = ["sweep"] if is_sweep(result) else FIGURES
    with styled():
        return {name: figure for name in names if (figure := _drawn(FIGURES[name], scene))}


def _drawn(kind: Kind, scene: Scene) -> Figure | None:
    figure = kind.draw(scene)
    if figure and (estimate := scene.result.provenance.get("estimate")):
        figure.supxlabel(f"These are {estimate}.", parse_math=False, size="small")
    return figure
