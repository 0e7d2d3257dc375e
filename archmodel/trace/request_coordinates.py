"""Ramulator 2's DRAM coordinates as addresses of our machine.

A trace does not state its device, so that is judged from the largest coordinates in it.
"""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

from archmodel.trace.request_formats import LEVELS
from archmodel.trace.requests import Memory

Columns = dict[str, NDArray[np.int64]]
Refuse = Callable[[NDArray[np.bool_], str], None]

_PSEUDO_CHANNELS = 2
_BANKS_PER_STACK = 16  # in 4 groups on HBM3, and in 2 on HBM4
_HBM4_BANKS_PER_GROUP = 8
_BEATS_PER_BURST = {5: 2, 6: 4, 7: 8}  # by the number of levels: HBM1, HBM2, and HBM3 or HBM4


class Coordinates:
    def __init__(self, dram: Memory, largest: Mapping[str, int]) -> None:
        self._dram, sizes = dram, dict(dram.address_fields())
        self._banks_per_group = sizes["bank"]
        # Ramulator's own address maps count bursts, but the level has a place for each beat.
        self._beats = _BEATS_PER_BURST[len(largest)] if largest["column"] >= sizes["column"] else 1
        self._is_hbm4 = (
            "stack" in largest
            and largest["group"] < _BANKS_PER_STACK // _HBM4_BANKS_PER_GROUP
            and max(largest["bank"] + 1, sizes["bank"]) > _HBM4_BANKS_PER_GROUP // 2
        )

    def remarks(self) -> str:
        """What was inferred, as the end of a message."""
        text = f"; columns count beats, {self._beats} to a burst" * (self._beats > 1)
        if self._is_hbm4:
            text += "; a stack id has HBM4's 2 groups of 8 banks"
            if self._banks_per_group < _HBM4_BANKS_PER_GROUP:
                text += f", which this machine divides into groups of {self._banks_per_group}"
        return text

    def addresses(self, at: Columns, refuse: Refuse) -> NDArray[np.int64]:
        """Those that the machine's map sends to the coordinates."""
        at = at | {"column": at["column"] // self._beats}
        if "pseudo_channel" in at:
            at["channel"] = _joined(at, "channel", "pseudo_channel", _PSEUDO_CHANNELS, refuse)
        if "stack" in at:
            at["group"] = _joined(at, "stack", "group", 2 if self._is_hbm4 else 4, refuse)
        if self._is_hbm4 and self._banks_per_group < _HBM4_BANKS_PER_GROUP:
            bank = _joined(at, "group", "bank", _HBM4_BANKS_PER_GROUP, refuse)
            at["group"], at["bank"] = np.divmod(bank, self._banks_per_group)
        address, unit = np.zeros_like(at["row"]), self._dram.burst_bytes
        for name, size in self._dram.address_fields():
            at[name], index = np.divmod(at[name], size)
            address += index * unit
            unit *= size
        for name in LEVELS[5]:
            refuse(at[name] > 0, f"this machine has no such {name}")
        return address


def _joined(at: Columns, outer: str, inner: str, count: int, refuse: Refuse) -> NDArray[np.int64]:
    refuse(at[inner] >= count, f"the {inner} must be below {count}")
    return at[outer] * count + at[inner]
