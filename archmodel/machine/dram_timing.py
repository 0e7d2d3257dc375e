"""The `[dram.timing]` section. Each timing is a count of cycles, or a time such as "14ns"."""

import math
import re
from collections.abc import Callable
from typing import Any

from pydantic import Field, field_serializer, field_validator

from archmodel.machine.section import Section

_MAX_CYCLES = 30_000  # of one timing: sums of them must fit the scheduler's packed keys
_SLACK_CYCLES = 0.025  # so that a clock that is a hair fast does not add a whole cycle
_NANOSECONDS = re.compile(r"(\d{1,9}\.?\d*|\.\d+) *ns")


class _Timed(int):
    """Cycles that remember the time that they stand for, to be counted anew on another clock."""

    text: str


def on_clock(name: str, value: Any, clock_mhz: float) -> Any:
    """A time as cycles. A least gap is rounded up, and the refresh interval down."""
    text = value.text if isinstance(value, _Timed) else str(value).strip().lower()
    if not (time := _NANOSECONDS.fullmatch(text)):
        return value
    cycles = float(time[1]) * clock_mhz / 1000
    timed = _Timed(cycles + _SLACK_CYCLES if name == "refi" else math.ceil(cycles - _SLACK_CYCLES))
    timed.text = text
    return timed


class Timing(Section):
    """In DRAM clock cycles."""

    cl: int = Field(14, ge=1, le=_MAX_CYCLES)
    """Read to its first data."""
    cwl: int = Field(2, ge=1, le=_MAX_CYCLES)
    """Write to its first data."""
    rcd_rd: int = Field(14, ge=1, le=_MAX_CYCLES)
    """Activate to read."""
    rcd_wr: int = Field(14, ge=1, le=_MAX_CYCLES)
    """Activate to write or update."""
    rp: int = Field(14, ge=1, le=_MAX_CYCLES)
    """Precharge to activate or refresh."""
    ras: int = Field(33, ge=1, le=_MAX_CYCLES)
    """Activate to precharge."""
    rc: int = Field(0, ge=0, le=_MAX_CYCLES)
    """Activate to activate or refresh in one bank, where that is longer than `ras` and `rp`."""
    ppd: int = Field(0, ge=0, le=_MAX_CYCLES)
    """Precharge to precharge, in any bank."""
    act: int = Field(1, ge=1, le=_MAX_CYCLES)
    """How long an activate holds the row command bus."""
    rtp: int = Field(4, ge=1, le=_MAX_CYCLES)
    """Read to precharge."""
    wr: int = Field(12, ge=1, le=_MAX_CYCLES)
    """Last write data to precharge."""
    ccd_s: int = Field(1, ge=1, le=_MAX_CYCLES)
    """Column command to column command."""
    ccd_l: int = Field(2, ge=1, le=_MAX_CYCLES)
    """The same, within a bank group."""
    ccd_r: int = Field(0, ge=0, le=_MAX_CYCLES)
    """Read to a read of another stack id."""
    ccd_wl: int = Field(4, ge=1, le=_MAX_CYCLES)
    """Op-and-store to the next column command in its bank group."""
    rrd_s: int = Field(4, ge=1, le=_MAX_CYCLES)
    """Activate to activate."""
    rrd_l: int = Field(4, ge=1, le=_MAX_CYCLES)
    """The same, within a bank group."""
    faw: int = Field(0, ge=0, le=_MAX_CYCLES)
    """Window that holds at most four activates."""
    wtr_s: int = Field(3, ge=0, le=_MAX_CYCLES)
    """Last write data to read."""
    wtr_l: int = Field(3, ge=0, le=_MAX_CYCLES)
    """The same, within a bank group."""
    turnaround: int = Field(2, ge=0, le=_MAX_CYCLES)
    """Idle time on the bus from read data to write data."""
    rfc: int = Field(260, ge=1, le=_MAX_CYCLES)
    """All-bank refresh to activate."""
    refi: int = Field(3900, ge=1, le=1 << 30)
    """Interval between two refreshes of a bank, in either mode."""
    rfc_pb: int = Field(160, ge=1, le=_MAX_CYCLES)
    """Per-bank refresh to activate, in that bank."""
    rrefd: int = Field(8, ge=1, le=_MAX_CYCLES)
    """Per-bank refresh to activate or refresh, in another bank."""

    @field_validator("*", mode="wrap")
    @classmethod
    def _keep_time(cls, value: Any, check: Callable[[Any], int]) -> int:
        if isinstance(value, str) and not value.strip().isdecimal():
            raise ValueError('should be whole cycles, or a time such as "14ns"')
        cycles = check(value)
        return value if isinstance(value, _Timed) else cycles

    @field_serializer("*")
    def _as_given(self, cycles: int) -> int | str:
        return cycles.text if isinstance(cycles, _Timed) else cycles
