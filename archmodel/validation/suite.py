"""What a suite of `archmodel validate` is given, and what it hands back.

A suite is a module with `run(context: Context) -> Iterator[Comparison | Table | Figure]`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import nan
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from archmodel.io.guard import note_input
from archmodel.io.paths import shipped

if TYPE_CHECKING:
    import matplotlib.figure
    import pandas as pd

Item = TypeVar("Item")


class Point(NamedTuple):
    """One outside figure beside ours."""

    case: str
    reference: float
    ours: float
    baseline: float = nan  # what a naive formula predicts
    band: tuple[float, float] | None = None  # ours must lie within it
    fitted: bool = False  # a parameter was fitted on it: shown, but left out of the errors
    x: float = nan  # its place on a curve, such as the message size
    series: str = ""  # that curve, such as "8 GPUs"


@dataclass(frozen=True)
class Comparison:
    """Points whose errors are summed up together. With no limit and no band it is only reported."""

    name: str
    unit: str
    source: str  # who measured the reference
    points: Sequence[Point]
    mean_error_limit: float | None = None  # 0.05 is 5%
    max_error_limit: float | None = None
    baseline: str = ""  # the naive formula's name
    x_label: str = ""


class Table(NamedTuple):
    """A further table of the result, such as an ablation."""

    name: str
    frame: pd.DataFrame


class Figure(NamedTuple):
    """A further plot. `draw` is called, on an empty figure, only if plots are asked for."""

    name: str
    draw: Callable[[matplotlib.figure.Figure], None]


Finding = Comparison | Table | Figure


@dataclass(frozen=True)
class Context:
    quick: bool = False  # a subset that takes a few seconds
    progress: Callable[[str, float], None] | None = None

    def track(self, items: Iterable[Item], label: str) -> Iterator[Item]:
        """Yield the items, and move the progress bar."""
        items = list(items)
        for done, item in enumerate(items):
            if self.progress:
                self.progress(label, done / len(items))
            yield item
        if self.progress:
            self.progress(label, 1.0)


def reference_table(name: str) -> pd.DataFrame:
    """A CSV file under `validation/`. Lines that start with # hold its credit."""
    import pandas as pd

    note_input(path := shipped("validation") / name)
    return pd.read_csv(path, comment="#")
