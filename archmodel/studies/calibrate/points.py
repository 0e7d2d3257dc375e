"""From measurements to the points of a fit: their machine, their nodes and their use."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

from archmodel.errors import InputError, warn
from archmodel.io.paths import PathLike
from archmodel.machine import Machine, preset_names
from archmodel.machine.loading import DEFAULT_PRESET
from archmodel.machine.network import USUAL_NODE_GPUS
from archmodel.studies.calibrate.measurements import Measurement
from archmodel.studies.calibrate.trials import NODE_KEY
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER
from archmodel.units import format_size

MOST_SPREAD = 1.5  # between repeats of one case; more suggests that the runs differ
_MOST_TELLING_FIRST = (REDUCE_SCATTER, ALL_GATHER, ALL_REDUCE, ALL_TO_ALL)
_SAME_DIE = {"a800": "a100", "h800": "h100", "gh200": "h200"}


def _preset_of(device: str) -> str | None:
    words = [_SAME_DIE.get(word, word) for word in re.split(r"[\W_]+", device.lower())]
    return next((name for name in preset_names() if name in (*words, device.lower())), None)


def choose_machine(
    config: PathLike | None, points: list[Measurement], path: PathLike
) -> tuple[PathLike, list[Measurement]]:
    """A table of several machines gives the rows of the one that `config` names."""
    devices = sorted({_preset_of(point.device) or point.device for point in points} - {""})
    if len(devices) > 1:
        if (name := Path(config or "").stem.lower()) not in devices:
            raise InputError(f"{path}: times of {', '.join(devices)}; choose one with --config")
        points = [p for p in points if (_preset_of(p.device) or p.device) == name]
    if config is None and not (config := _preset_of(devices[0]) if devices else None):
        warn(
            f"{path} names no GPU that has a preset; starting from {DEFAULT_PRESET} (see --config)"
        )
    return config or DEFAULT_PRESET, points


def node_settings(points: Sequence[Measurement]) -> dict[str, Any]:
    """The size of a node, if it is the same in every test."""
    sizes = {point.gpus // point.nodes for point in points if point.nodes > 1}
    alone = max((p.gpus for p in points if p.nodes == 1 and p.states_nodes), default=0)
    return {NODE_KEY: min(sizes)} if len(sizes) == 1 and alone <= min(sizes) else {}


def on_nodes_of(
    machine: Machine, points: Sequence[Measurement], path: PathLike, *, is_given: bool
) -> list[Measurement]:
    """A point that does not state its nodes has the machine's. None may defy a given size."""
    per_node, placed = machine.nodes.gpus_per_node, []
    for point in points:
        nodes = -(-point.gpus // (per_node or point.gpus))
        if is_given and point.states_nodes and point.nodes != nodes:
            raise InputError(
                f"{path}: a test ran on {point.gpus // point.nodes} GPUs of each node, but "
                f"{NODE_KEY} is set to {per_node or 'none'}"
            )
        placed.append(point if point.states_nodes else point._replace(nodes=nodes))
    unplaced = max((point.gpus for point in points if not point.states_nodes), default=0)
    if not per_node and unplaced > USUAL_NODE_GPUS:
        warn(
            f"{path}: {unplaced} GPUs are fitted as one node, since the file does not show their "
            "nodes; if there were several, --set nodes.gpus_per_node"
        )
    return placed


def merge_repeats(points: Sequence[Measurement]) -> list[Measurement]:
    """The median of each case's times."""
    repeats = defaultdict(list)
    for point in points:
        repeats[point._replace(time_us=0, device="")].append(point.time_us)
    if spread := [p for p, times in repeats.items() if max(times) > MOST_SPREAD * min(times)]:
        point, times = spread[-1], repeats[spread[-1]]
        warn(
            f"the repeats of {len(spread)} points differ widely, such as {point.collective} of "
            f"{format_size(point.size_bytes)} ({min(times):g} to {max(times):g} us); "
            "each median is fitted"
        )
    return [point._replace(time_us=median(times)) for point, times in sorted(repeats.items())]


def within(points: list[Measurement], max_bytes: int, path: PathLike) -> list[Measurement]:
    kept = [point for point in points if point.size_bytes <= max_bytes or point.use == "fit"]
    limit = f"above {format_size(max_bytes)}"
    if not kept:
        raise InputError(f"{path}: every size is {limit}; raise --max-bytes")
    if len(kept) < len(points):
        warn(f"{len(points) - len(kept)} points {limit} are left out (see --max-bytes)")
    return kept


def assign_use(points: list[Measurement], path: PathLike) -> list[Measurement]:
    """Unless the file says which to fit: every second size of one collective, largest first."""
    if any(point.use == "fit" for point in points):
        return [point._replace(use=point.use or "judge") for point in points]
    free = [point for point in points if not point.use]
    if not free:
        raise InputError(f"{path}: no row has use = fit")
    fitted = set()
    for gpus in {point.gpus for point in free}:
        series = [point for point in free if point.gpus == gpus]
        name = min((point.collective for point in series), key=_MOST_TELLING_FIRST.index)
        fitted.update([point for point in series if point.collective == name][::-2])
    return [
        point._replace(use="fit" if point in fitted else point.use or "judge") for point in points
    ]
