"""The `[blas]` section: the kernels that the machine's GEMM library chooses from."""

from typing import Annotated

from pydantic import Field

from archmodel import limits
from archmodel.machine.section import Section

Side = Annotated[int, Field(ge=1, le=limits.TILE_SIDE.most)]
Tile = tuple[Side, Side, Side]


class Blas(Section):
    tiles: tuple[Tile, ...] = Field(((128, 128, 64),), min_length=1, max_length=256)
    """Workgroup tiles, each as [M, N, K]. The one with the lowest estimated time is used."""
    skinny_tiles: tuple[Tile, ...] = Field((), max_length=256)
    """More tiles, for shapes that leave compute units without work or are narrower than a tile."""
    max_split_k: int = Field(1, ge=1, le=64)
    """Where compute units would have no work, the most workgroups that may share a tile's K."""
    cluster: int = Field(1, ge=1, le=8)
    """Workgroups, one above the other, that each load a part of B's tile and multicast it."""
