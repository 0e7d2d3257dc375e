"""Tell a burst's first trip to or from DRAM from its later ones."""

import numpy as np
from numpy.typing import NDArray

from archmodel.engine.core.hashing import scatter
from archmodel.engine.core.recorder import RequestRecord
from archmodel.engine.jit import U8, Arena, Rows, Struct, count_bits, entry, inline
from archmodel.plan.tables import Op

BLOCK_SHIFT = 5  # a block has 32 bursts, so that no request leaves its own


class Block(Struct):
    key: int  # its number plus one; 0 while the slot is empty
    moved: int  # bursts, one bit each
    cached: int  # those of them that the cache has held


class Marking(Struct):
    blocks: Rows[Block]  # a hash table
    used: int
    outgrown: Rows[Block]  # to be moved into it
    burst_shift: int
    requests: Rows[RequestRecord]
    first: Rows[U8]  # for each request, the bursts that it is the first to move, if it reads
    unavoidable_bursts: int  # read past the cache, or into it for the first time


@inline
def _block(marking: Marking, key: int) -> Block:
    slot = scatter(key, len(marking.blocks))
    while marking.blocks[slot].key and marking.blocks[slot].key != key:
        slot = (slot + 1) & (len(marking.blocks) - 1)
    marking.blocks[slot].key = key
    return marking.blocks[slot]


@entry
def mark_touches(marking: Marking) -> None:
    for index in range(len(marking.outgrown)):
        old = marking.outgrown[index]
        if old.key:
            block = _block(marking, old.key)
            block.moved, block.cached = old.moved, old.cached
    for index in range(len(marking.requests)):
        request = marking.requests[index]
        burst = request.address >> marking.burst_shift
        block = _block(marking, (burst >> BLOCK_SHIFT) + 1)
        bursts = request.burst_mask << (burst & ((1 << BLOCK_SHIFT) - 1))
        if request.op == Op.READ:
            marking.first[index] = count_bits(bursts & ~block.moved)
            marking.unavoidable_bursts += count_bits(
                bursts & ~block.cached if request.cached else bursts
            )
        marking.used += block.moved == 0
        block.moved |= bursts
        if request.cached:
            block.cached |= bursts


class Touches:
    """A line that was written reaches DRAM before it is read from there, so requests tell all."""

    def __init__(self, burst_bytes: int) -> None:
        self._blocks, self._burst_bytes = Arena(), burst_bytes
        self._marking = Marking(burst_shift=burst_bytes.bit_length() - 1)

    @property
    def unavoidable_bytes(self) -> int:
        return self._marking.unavoidable_bursts * self._burst_bytes

    def first_bytes(self, requests: Rows[RequestRecord]) -> NDArray[np.int64]:
        marking, old_blocks, scratch = self._marking, self._blocks, Arena()
        marking.outgrown = marking.blocks.part(0, 0)
        if (needed := 2 * (marking.used + len(requests))) > len(marking.blocks):
            self._blocks, marking.outgrown = Arena(), marking.blocks
            marking.blocks = self._blocks.rows(Block, 1 << needed.bit_length())
        marking.requests, marking.first = requests, scratch.rows(U8, len(requests))
        mark_touches(marking)
        del old_blocks  # only now, since `outgrown` lay in it
        return marking.first.array.astype(np.int64) * self._burst_bytes
