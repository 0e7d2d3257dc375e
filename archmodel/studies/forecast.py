"""How long a run will keep this computer busy, so that it can say so first, or be refused."""

from collections.abc import Iterable, Mapping

import numpy as np

from archmodel import limits
from archmodel.errors import warn
from archmodel.machine import Machine
from archmodel.plan import GpuPlan
from archmodel.trace.model import Kernel

LINES_PER_HOST_SECOND = 7e6  # the engine's rough rate on one core; it changes no result
LONG_RUN_SECONDS = 180


def lines_of(parts: Iterable[GpuPlan | Kernel], machine: Machine) -> int:
    """About how many cache lines they load and store."""
    total = 0.0
    for part in parts:
        accesses = part.accesses
        per_row = np.ceil(accesses["row_bytes"] / machine.cache.line_bytes)
        total += (per_row * accesses["rows"] * part.steps["repeat"][accesses["step"]]).sum()
    return int(total)


def check_lines(lines: Mapping[str, int]) -> None:
    for name, count in lines.items():
        limits.RUN_LINES.check(count, name)


def announce_if_long(lines: Mapping[str, int], cores: int) -> bool:
    """Given each run's lines. Returns whether it warned."""
    total = sum(lines.values())
    seconds = max(total / cores, *lines.values()) / LINES_PER_HOST_SECOND
    if seconds > LONG_RUN_SECONDS:
        length = f"{seconds / 3600:.0f} hours" if seconds > 7200 else f"{seconds / 60:.0f} minutes"
        warn(f"this run moves {total:.2g} cache lines, and will take roughly {length}")
    return seconds > LONG_RUN_SECONDS
