"""The `[blas]` section: the kernels that the machine's GEMM library chooses from."""

from typing import Annotated, Literal

from pydantic import Field

from archmodel import limits
from archmodel.machine.section import Section

Side = Annotated[int, Field(ge=1, le=limits.TILE_SIDE.most)]
Tile = tuple[Side, Side, Side]
Schedule = Literal["dynamic", "persistent", "stream-k"]


class Blas(Section):
    tiles: tuple[Tile, ...] = Field(((128, 128, 64),), min_length=1, max_length=256)
    """Workgroup tiles, each as [M, N, K]. The one with the lowest estimated time is used."""
    skinny_tiles: tuple[Tile, ...] = Field((), max_length=256)
    """More tiles, for shapes that leave compute units without work or are narrower than a tile."""
    max_split_k: int = Field(1, ge=1, le=64)
    """Where compute units would have no work, the most workgroups that may share a tile's K."""
    cluster: int = Field(1, ge=1, le=8)
    """The most workgroups that share their loads by multicast, and move in step."""
    max_stages: int | None = Field(None, ge=1, le=16)
    """A kernel has as many stages as fit, up to this; `compute.prefetch_depth` if not set."""
    group_rows: tuple[Side, ...] = Field((8,), min_length=1, max_length=64)
    """Tile rows that may be walked together. The group whose wave loads least is used."""
    schedules: tuple[Schedule, ...] = Field(("dynamic",), min_length=1, max_length=3)
    """How its kernels may deal tiles to workgroups: `dynamic`, `persistent`, `stream-k`."""
