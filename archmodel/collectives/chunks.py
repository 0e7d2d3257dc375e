"""A full buffer as one contiguous chunk for each rank, and what a collective makes of it."""

from typing import NamedTuple

from archmodel.collectives import verifier
from archmodel.collectives.library import ALL_TO_NEXT
from archmodel.collectives.program import CUSTOM, Program
from archmodel.collectives.program import Buffer as Role
from archmodel.plan import Buffer, Contents
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER

SECTOR_BYTES = 32


class Span(NamedTuple):
    address: int
    size_bytes: int

    @property
    def end(self) -> int:
        return self.address + self.size_bytes

    def part(self, offset: int, size_bytes: int) -> "Span":
        """Up to `size_bytes` from `offset` on; empty beyond the end."""
        return Span(self.address + offset, max(0, min(size_bytes, self.size_bytes - offset)))


def chunk_size(size_bytes: int, gpus: int, unit_bytes: int = SECTOR_BYTES) -> int:
    """The fewest whole units of which `gpus` chunks cover the buffer. The last may be short."""
    return -(-size_bytes // (gpus * unit_bytes)) * unit_bytes


def chunk_of(buffer: Buffer, index: int) -> Span:
    whole = Span(buffer.address, buffer.size_bytes)
    return whole.part(index * buffer.chunk_bytes, buffer.chunk_bytes)


def contributed(collective: str, buffer: Buffer, rank: int) -> list[Contents]:
    """What a rank's buffer holds before a collective that runs alone."""
    whole = Span(buffer.address, buffer.size_bytes)
    return _sum(chunk_of(buffer, rank) if collective == ALL_GATHER else whole, (rank,))


def promised(
    collective: str | Program, buffer: Buffer, rank: int, gpus: int, output: Buffer | None = None
) -> list[Contents]:
    """What a rank must hold afterwards, in `output` if the collective is not in place."""
    ranks, shift = tuple(range(gpus)), output.address - buffer.address if output else 0
    whole, own = Span(buffer.address, buffer.size_bytes), chunk_of(buffer, rank)
    if isinstance(collective, Program):
        if collective.collective == CUSTOM:
            return _as_verified(collective, buffer, rank, shift)
        collective = collective.collective
    if collective == ALL_TO_NEXT:
        return _sum(whole, (rank - 1,), shift) if rank else []
    if collective == ALL_REDUCE:
        return _sum(whole, ranks, shift)
    if collective == REDUCE_SCATTER:
        return _sum(own, ranks, shift)
    if collective == ALL_GATHER:
        return [held for peer in ranks for held in _sum(chunk_of(buffer, peer), (peer,), shift)]
    assert collective == ALL_TO_ALL
    moves = ((peer, shift + (peer - rank) * buffer.chunk_bytes) for peer in ranks)
    return [held for peer, distance in moves for held in _sum(own, (peer,), distance)]


def _as_verified(program: Program, buffer: Buffer, rank: int, shift: int) -> list[Contents]:
    """What the verifier finds in the output, where it is a sum over one chunk of the input."""
    size_bytes, held = buffer.size_bytes // program.chunks, []
    for (role, index), terms in verifier.final_contents(program)[rank].items():
        ranks, origins = zip(*terms, strict=True)
        if role is Role.output and len(set(origins)) == 1:
            origin = Span(buffer.address + origins[0] * size_bytes, size_bytes)
            held += _sum(origin, ranks, shift + (index - origins[0]) * size_bytes)
    return held


def _sum(span: Span, ranks: tuple[int, ...], shift: int = 0) -> list[Contents]:
    origin, size_bytes = span
    return [Contents(origin + shift, size_bytes, ranks, origin)] if size_bytes else []
