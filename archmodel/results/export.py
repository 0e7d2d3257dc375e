"""The requests that reach DRAM, as a trace for another DRAM simulator."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
from numpy.typing import NDArray

from archmodel.errors import InputError, did_you_mean, warn
from archmodel.io.output import atomic_text
from archmodel.io.paths import PathLike
from archmodel.plan.events import COMMAND_NAMES

# A read's line and a write's, from the address and the cycle.
FORMATS = {
    "dramsim3": ("{:#x} READ {}\n", "{:#x} WRITE {}\n"),
    "ramulator": ("{:#x} R\n", "{:#x} W\n"),
    "ramulator2": ("LD {:#x}\n", "ST {:#x}\n"),
}
_READ, _WRITE, _UPDATE = (COMMAND_NAMES.index(name) for name in ("RD", "WR", "UPD"))
_FIELDS = ("command", "address", "cycle")
_BURST = np.dtype([(name, np.int64) for name in _FIELDS])
_HELD_BURSTS = 1 << 16  # channels run a little ahead of each other, so a batch's end must wait


@contextmanager
def request_export(
    path: PathLike, format: str | None = None
) -> Iterator[Callable[[NDArray[np.void]], None]]:
    """A function that takes the engine's commands, and writes a line for each of GPU 0's bursts.

    The file appears when the block ends well.
    """
    format = (format or "dramsim3").lower()
    if format not in FORMATS:
        raise InputError(f"unknown export format {format!r}{did_you_mean(format, FORMATS)}")
    line_of = [template.format for template in FORMATS[format]]
    updates, held = 0, np.empty(0, _BURST)

    def lines(bursts: NDArray[np.void]) -> str:
        columns = (bursts["command"] != _READ, bursts["address"], bursts["cycle"])
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return "".join([line_of[writes](address, at) for writes, address, at in rows])

    with atomic_text(path) as file:

        def write(commands: NDArray[np.void]) -> None:
            nonlocal updates, held
            moves_data = np.isin(commands["command"], (_READ, _WRITE, _UPDATE))
            new = commands[list(_FIELDS)][moves_data & (commands["gpu"] == 0)].astype(_BURST)
            updates += int((new["command"] == _UPDATE).sum())
            bursts = np.concatenate([held, new])
            bursts = bursts[np.argsort(bursts["cycle"], kind="stable")]
            file.write(lines(bursts[:-_HELD_BURSTS]))
            held = bursts[-_HELD_BURSTS:]

        yield write
        file.write(lines(held))
    if updates:
        warn(f"{path}: {format} has no op-and-store, so {updates:,} updates are written as writes")
