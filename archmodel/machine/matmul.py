"""The `[matmul]` section: how a sliced matmul runs its operation lists."""

from typing import Literal

from pydantic import Field

from archmodel.machine.section import Section, Size


class Matmul(Section):
    offset: bool = True
    """Rotate a stationary tile's operations, along each axis, by the sum of its grid indices."""
    extra_offset: int = 0
    """Rotate their list by this many more; 1 moves the first operation, often local, to the end."""
    prefetch: int = Field(2, ge=0, le=1024)
    """Operations by which gets run ahead of the GEMMs; with 0 nothing overlaps a get."""
    gets_in_flight: int = Field(1, ge=1, le=64)
    """Gets that a GPU runs at once."""
    gemms_in_flight: int = Field(1, ge=1, le=64)
    """Local GEMMs that a GPU runs at once."""
    accumulates_in_flight: int = Field(4, ge=1, le=64)
    """Products that a GPU may have begun and not yet added into C."""
    accumulate: Literal["auto", "kernel", "op-and-store"] = "auto"
    """A `kernel` of atomic adds, or a copy engine's updates that near-bank adders apply;
    `auto` is `op-and-store` where `dram.adders` is set."""
    accumulate_units: int = Field(24, ge=1)
    """Compute units that an accumulate kernel takes, at most."""
    pool: Size | None = None
    """Limit on a GPU's temporaries; gets and products wait for room. No limit if not set."""
