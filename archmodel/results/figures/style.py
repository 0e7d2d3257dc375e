"""How every figure looks. A label keeps its colour, and its hatch tells it apart in grey."""

import io
import itertools
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import matplotlib
import matplotlib.figure
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.patches import Patch

from archmodel.results.result import Result
from archmodel.results.views import RunView, check_schemes, views_of

WIDTH_INCHES = 7.0  # the text width of a two-column paper
INK = "#222222"
_WIDE_SPAN = 8
_MAX_TICKS = 12
_LABEL_CHARACTERS = 32
_LEGEND_CHARACTERS = 105  # that fit one line


class Fill(NamedTuple):
    facecolor: str
    hatch: str

    def keywords(self) -> dict[str, Any]:
        return {**self._asdict(), "edgecolor": INK, "linewidth": 0.4}


# The colours are from Paul Tol's schemes, which colour-blind readers can tell apart.
_FILLS = {
    "gemm": Fill("#004488", ""),
    "kernel": Fill("#004488", ""),
    "trace": Fill("#004488", ""),
    "reduce-scatter": Fill("#EECC66", "////"),
    "all-gather": Fill("#BB5566", ""),
    "all-to-all": Fill("#44AA99", "\\\\\\\\"),
    "all-reduce": Fill("#EE8866", "xxxx"),
    "tracker": Fill("#999933", "||||"),
    "flush": Fill("#DDDDDD", ""),
    "launch": Fill("#FFFFFF", ""),
}
_SPARE_COLOURS = ("#99DDFF", "#AA4499", "#BBCC33", "#FFAABB", "#117733")
_SPARE_HATCHES = ("....", "----", "++++", "oo")
_SETTINGS: Any = {
    "font.size": 8.5,
    "font.family": "sans-serif",
    "axes.titlesize": 8.5,
    "axes.titleweight": "bold",
    "axes.titlelocation": "left",
    "axes.titlepad": 3,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "figure.labelsize": 8.5,
    "grid.color": "#E4E4E4",
    "hatch.linewidth": 0.4,
    "legend.frameon": False,
    "text.usetex": False,
    "savefig.dpi": 200,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "svg.fonttype": "none",
}


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a browser has its own fonts
        yield


class Figure(matplotlib.figure.Figure):
    """Saves in the style in which it was drawn, and shows in a notebook without pyplot."""

    def savefig(self, *args: Any, **keywords: Any) -> None:
        with styled():
            super().savefig(*args, **keywords)

    def _repr_png_(self) -> bytes:
        image = io.BytesIO()
        self.savefig(image, format="png", dpi=110)
        return image.getvalue()

    def add_legend(self, fills: dict[str, Fill], lines: Sequence[Artist] = ()) -> None:
        handles = [*(Patch(**fill.keywords()) for fill in fills.values()), *lines]
        labels = [*map(plain, fills), *(str(line.get_label()) for line in lines)]
        if labels:
            fits = sum(len(label) + 8 for label in labels) <= _LEGEND_CHARACTERS
            columns = len(labels) if fits else _LEGEND_CHARACTERS // (max(map(len, labels)) + 8)
            self.legend(handles, labels, loc="outside upper center", ncols=columns, handleheight=1)


def new_figure(height_inches: float) -> Figure:
    return Figure(figsize=(WIDTH_INCHES, height_inches), layout=ConstrainedLayoutEngine(w_pad=0.08))


def size_unit(largest_bytes: float) -> tuple[str, int]:
    units = ("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10)
    return next((unit for unit in units if largest_bytes >= 2 * unit[1]), ("bytes", 1))


def value_axis(axes: Axes, values: Sequence[float], labels: Sequence[str]) -> None:
    """A tick at each of these rising values, on a logarithmic x axis if they span much."""
    if 0 < _WIDE_SPAN * values[0] <= values[-1]:
        axes.set_xscale("log")
        axes.minorticks_off()
    step = -(-len(values) // _MAX_TICKS)
    axes.set_xticks(values[::step], labels[::step])


def spare_fills() -> Iterator[Fill]:
    return map(Fill, itertools.cycle(_SPARE_COLOURS), itertools.cycle(_SPARE_HATCHES))


def plain(label: str) -> str:
    """A user's text on one short line, with no `$` to start a formula."""
    label = re.sub(r"[\x00-\x1f\ud800-\udfff]", " ", label).strip()
    if len(label) > _LABEL_CHARACTERS:
        label = label[: _LABEL_CHARACTERS - 1] + "…"
    return label.replace("$", r"\$")


def is_sweep(result: Result) -> bool:
    return _is_of("sweep", result)


def _is_of(command: str, result: Result) -> bool:
    has_schemes = "scheme" in result.tables.get("summary", ())
    return has_schemes and result.provenance.get("command") == command


def _with_schemes(result: Result, schemes: Sequence[str]) -> Result:
    check_schemes(schemes, list(dict.fromkeys(result.summary["scheme"].astype(str))))
    tables = {
        name: table[table["scheme"].isin(schemes)] if schemes and "scheme" in table else table
        for name, table in result.tables.items()
    }
    return Result(tables, result.provenance)


class Scene(NamedTuple):
    """What a figure is drawn from: one GPU of some schemes."""

    result: Result
    views: list[RunView]
    fills: dict[str, Fill]  # for every source and phase of the whole result

    @classmethod
    def of(cls, result: Result, schemes: Sequence[str], gpu: int) -> "Scene":
        schemes = [schemes] if isinstance(schemes, str) else schemes
        # These name their views for the point or the step too.
        if is_sweep(result) or _is_of("model", result):
            result, schemes = _with_schemes(result, schemes), ()
        views = views_of(result, schemes, gpu)
        columns = (("traffic", "source"), ("timeline", "source"), ("phases", "phase"))
        sources, sampled, phases = (
            sorted(set(result.tables[table][column].fillna("").astype(str)))
            if column in result.tables.get(table, ())
            else []
            for table, column in columns
        )
        others = dict.fromkeys(name for name in sources + sampled + phases if name not in _FILLS)
        return cls(result, views, _FILLS | dict(zip(others, spare_fills(), strict=False)))

    def having(self, table: str) -> list[RunView]:
        return [view for view in self.views if len(view[table])]

    def fills_of(self, labels: Iterable[str]) -> dict[str, Fill]:
        """In the same order in every figure."""
        wanted = set(labels)
        return {label: fill for label, fill in self.fills.items() if label in wanted}
