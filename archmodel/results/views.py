"""What figures and timelines read from a result: one GPU's part of one scheme's run."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from archmodel.errors import InputError, did_you_mean
from archmodel.units import format_size

if TYPE_CHECKING:
    from archmodel.results.result import Result

# The columns of numbers that are drawn, after those that hold labels.
_COLUMNS = {
    "phases": ("phase", "start_us end_us"),
    "traffic": ("source op", "bytes"),
    "timeline": ("source", "time_us read_bytes write_bytes update_bytes"),
    "samples": ("", "time_us threshold tracker_entries queue_occupancy wire_bytes"),
    "dram": ("", "channel reads writes updates row_hits"),
    "stalls": ("", "computing_us memory_us communication_us idle_us"),
    "links": ("", "peer payload_bytes wire_bytes busy_us"),
    "tasks": ("phase source kind", "unit start_us end_us"),
    "energy": ("component", "energy_uj"),
    "tiles": ("", "workgroup wavefront ready_us"),
    "operands": ("operand", "size_bytes read_bytes reread_bytes"),
    "waves": ("phase operand", "kernel wave read_bytes"),
    "reads": ("reader kind cause", "read_bytes"),
}
_MAY_BE_MISSING = ("ready_us", "queue_occupancy")  # an untracked tile's; a request trace's
SHORTEST_PAUSE = 1 / 256  # of the run; a phase goes on through a shorter one
_LARGEST = 1e20  # above any time or count that a run can have


@dataclass(frozen=True)
class RunView:
    scheme: str
    gpu: int
    tables: dict[str, pd.DataFrame]  # every one of _COLUMNS; empty if the result lacks it

    def __getitem__(self, name: str) -> pd.DataFrame:
        return self.tables[name]

    def phase_spans(self) -> dict[str, pd.DataFrame]:
        """For each phase, start_us and end_us of the times in which it has a task under way."""
        tasks = self["tasks"] if len(self["tasks"]) else self["phases"]
        tasks = tasks[tasks["end_us"] > tasks["start_us"].clip(lower=0)].sort_values("start_us")
        tasks = tasks[tasks["phase"].isin(self["phases"]["phase"])]
        pause_us, spans = tasks["end_us"].max() * SHORTEST_PAUSE, {}
        for phase, own in tasks.groupby("phase", sort=False):
            start_us, end_us = own["start_us"].to_numpy(), own["end_us"].cummax().to_numpy()
            breaks = start_us[1:] > end_us[:-1] + pause_us
            spans[str(phase)] = pd.DataFrame(
                {"start_us": start_us[np.r_[True, breaks]], "end_us": end_us[np.r_[breaks, True]]}
            )
        return spans

    def intervals(self, most: int) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The samples merged into at most `most` intervals, and DRAM GB/s by source in each.

        The first has start_us, end_us, queue_occupancy (mean), threshold (last), tracker_entries
        (peak) and link_gb_per_s.
        """
        samples = self["samples"].sort_values("time_us", kind="stable").reset_index(drop=True)
        length_us = np.diff(samples["time_us"], prepend=0)
        interval = np.arange(len(samples)) // max(-(-len(samples) // most), 1)
        samples = samples.assign(length_us=length_us, area=samples["queue_occupancy"] * length_us)
        merged = samples.groupby(interval).agg(
            end_us=("time_us", "last"),
            threshold=("threshold", "last"),
            tracker_entries=("tracker_entries", "max"),
            **{name: (name, "sum") for name in ("length_us", "area", "wire_bytes")},
        )
        merged["start_us"] = merged["end_us"].shift(fill_value=0)
        merged = merged[merged["length_us"] > 0].reset_index(drop=True)
        merged["queue_occupancy"] = merged["area"] / merged["length_us"]
        merged["link_gb_per_s"] = merged["wire_bytes"] / merged["length_us"] / 1000

        timeline, rates = self["timeline"], {}
        for source, rows in timeline.groupby("source", sort=False) if len(merged) else ():
            at = np.minimum(np.searchsorted(merged["end_us"], rows["time_us"]), len(merged) - 1)
            moved = rows[["read_bytes", "write_bytes", "update_bytes"]].sum(axis=1)
            rates[source] = np.bincount(at, moved, len(merged)) / merged["length_us"] / 1000
        return merged, pd.DataFrame(rates, index=merged.index)


def views_of(
    result: "Result", schemes: Sequence[str] = (), gpu: int | None = None
) -> list[RunView]:
    """A view for each scheme and simulated GPU, or only for the given ones."""
    tables = {
        name: checked_table(result, name, labels, f"gpu {numbers}")
        for name, (labels, numbers) in _COLUMNS.items()
    }
    parts = {
        name: dict(iter(table.groupby(["scheme", "gpu"], sort=False)))
        for name, table in tables.items()
    }
    keys = list(dict.fromkeys(key for name in ("dram", *parts) for key in parts[name]))
    names = list(dict.fromkeys(scheme for scheme, _ in keys))
    check_schemes(schemes, names)
    keys = [key for scheme in dict.fromkeys(schemes or names) for key in keys if key[0] == scheme]
    if gpu is not None and keys and not (keys := [key for key in keys if key[1] == gpu]):
        raise InputError(f"GPU {gpu} was not simulated; a run with --all-gpus has every GPU")
    return [
        RunView(key[0], int(key[1]), {n: parts[n].get(key, tables[n][:0]) for n in tables})
        for key in keys
    ]


def check_schemes(schemes: Sequence[str], names: Sequence[str]) -> None:
    for scheme in schemes:
        if scheme not in names:
            raise InputError(f"the result has no scheme {scheme!r}{did_you_mean(scheme, names)}")


def config_number(result: "Result", key: str) -> float | None:
    """A positive number of the machine that ran, such as `tracker.sets`, if the result has it."""
    value: Any = result.provenance.get("config")
    for name in key.split("."):
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, int | float) and 1 <= value < _LARGEST else None


def _size_labels(result: "Result") -> dict[int, str]:
    """What tells apart the runs of one scheme, when a collective ran at several sizes."""
    column = result.tables.get("summary", pd.DataFrame()).get("buffer_bytes", ())
    sizes = {size for size in column if isinstance(size, int) and 0 < size < _LARGEST}
    labels = {size: f" {format_size(size)}" for size in sizes}
    if len(set(labels.values())) < len(sizes):
        labels = {size: f" {size:,} B" for size in sizes}
    return labels if len(sizes) > 1 else {}


def grid_keys(result: "Result") -> list[str]:
    """The columns that tell a sweep's points apart; none for another result."""
    grid, summary = result.provenance.get("grid"), result.tables.get("summary", pd.DataFrame())
    keys = [*map(str, grid), "placement"] if isinstance(grid, list) else []
    return [key for key in keys if key in summary and summary[key].astype(str).nunique() > 1]


def checked_table(result: "Result", name: str, of_labels: str, of_numbers: str) -> pd.DataFrame:
    """A saved result may have been edited, and another command's table may share the name."""
    labels, numbers = ["scheme", *of_labels.split()], of_numbers.split()
    table = result.tables.get(name)
    if table is None or not {*labels, *numbers} <= set(table.columns):
        table = pd.DataFrame(columns=labels + numbers)
    checked = table[labels].fillna("").astype(str)
    if "buffer_bytes" in table:
        sizes = _size_labels(result)
        checked["scheme"] += table["buffer_bytes"].map(lambda size: sizes.get(size, "")).astype(str)
    if "workload" in table and table["workload"].nunique() > 1:
        checked["scheme"] += " " + table["workload"].fillna("").astype(str)
    if "tokens" in table and "workload" in table:  # a model's range of sizes
        checked["scheme"] += ", " + table["tokens"].astype(str) + " tokens"
    for key in grid_keys(result) if name != "summary" else ():
        checked["scheme"] += ", " + table[key].astype(str) if key in table else ""
    for column in numbers:
        try:
            checked[column] = table[column].astype(float)
        except (TypeError, ValueError, OverflowError):
            raise InputError(f"table {name}: {column} must hold numbers") from None
        missing = checked[column].isna() & (column in _MAY_BE_MISSING or name == "summary")
        if not (good := checked[column].between(-1, _LARGEST) | missing).all():
            row = int(good.argmin())
            raise InputError(f"table {name}, row {row}: {column} is {table[column].iloc[row]}")
    return checked
