"""Fused attention, in the manner of FlashAttention: the scores never reach memory."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from archmodel.machine import Machine, usage
from archmodel.trace.model import DTYPE_BYTES, LOAD, STORE, Kernel, Pace
from archmodel.workloads.gemm.tiles import Indices
from archmodel.workloads.tables import KernelTables, ceil_div, check_room, place
from archmodel.workloads.transformer.blocks import Heads

OWN_ROWS = 128  # tokens that a workgroup keeps on chip
STEP_ROWS = 64  # tokens that pass by them in one step
CACHE_PARTS = 4  # the heads that run together have keys and values for one such part of the cache


class _Tensor(NamedTuple):
    """[sequence, head, token, feature], as each workgroup sees it."""

    head_address: Indices
    row_bytes: int

    def rows(self, tables: KernelTables, op: int, first: Indices, count: Indices | int) -> None:
        run = count * self.row_bytes
        tables.access(op, self.head_address + first * self.row_bytes, run, repeat_stride=run)


class Mask(NamedTuple):
    """Which keys a query sees. A workgroup skips the steps in which none of its own see any."""

    causal: bool
    window: int = 0  # tokens that end with the query or, if it is not causal, lie around it
    chunk: int = 0

    def span(
        self, first: Indices, end: Indices, sequence: int, backward: bool
    ) -> tuple[Indices, Indices]:
        """The keys that these queries see or, `backward`, the queries that see these keys."""
        reach = self.window - 1 if 0 < self.window < sequence else 2 * sequence
        before, after = (reach, 0) if self.causal else (ceil_div(reach, 2),) * 2
        if backward:
            before, after = after, before
        low, high = np.maximum(first - before, 0), np.minimum(end + after, sequence)
        if self.chunk:
            low = np.maximum(low, first // self.chunk * self.chunk)
            high = np.minimum(high, -(-end // self.chunk) * self.chunk)
        return low // STEP_ROWS * STEP_ROWS, high


def fused_attention(
    heads: Heads,
    batch: int,
    sequence: int,
    dtype: str,
    *,
    mask: Mask,
    backward: bool = False,
    at: Sequence[int] = (),
    machine: Machine | None = None,
) -> Kernel:
    """Forward, a workgroup keeps queries while keys and values pass by; backward, the reverse.

    `at` has the addresses of the queries, keys, values and output, and then of three gradients.
    """
    blocks = ceil_div(sequence, OWN_ROWS)
    workgroups = batch * heads.query * blocks
    check_room(workgroups, 12)
    machine, element = machine or Machine(), DTYPE_BYTES[dtype]
    kv_bytes = sequence * (heads.key_size + heads.value_size) * element
    head, block = _order(heads, batch, blocks, machine.cache.size // (CACHE_PARTS * kv_bytes))
    own = (block if backward else blocks - 1 - block) * OWN_ROWS
    own_rows = np.minimum(sequence - own, OWN_ROWS)
    first, end = mask.span(own, own + own_rows, sequence, backward)

    q, k, v, out, dq, dk, dv = _tensors(heads, head, batch, sequence, element, at)
    if backward:  # `out` is then the output's gradient; the scores are computed again
        kept, passing, summed, results = (k, v), (q, out), (dq,), (dk, dv)
        depth = 3 * heads.key_size + 2 * heads.value_size
    else:
        kept, passing, summed, results = (q,), (k, v), (), (out,)  # type: ignore[assignment]
        depth = heads.key_size + heads.value_size

    tables, scores = KernelTables(workgroups), OWN_ROWS * STEP_ROWS
    tables.step()
    for tensor in kept:
        tensor.rows(tables, LOAD, own, own_rows)
    whole_steps, rest = np.divmod(end - first, STEP_ROWS)
    for start, count, repeat in ((first, STEP_ROWS, whole_steps), (end - rest, rest, rest > 0)):
        tables.step(2 * scores * depth, repeat, round(scores * machine.attention.softmax_ops))
        for op, tensors in ((LOAD, passing), (STORE, summed)):
            for tensor in tensors:
                tensor.rows(tables, op, start, count)
    tables.step()
    for tensor in results:
        tensor.rows(tables, STORE, own, own_rows)
    usage.note("attention")
    pace = Pace(machine.attention.resident, machine.attention.persistent)
    return Kernel("attention", *tables.build(), dtype=dtype, pace=pace)


def _order(heads: Heads, batch: int, blocks: int, kv_heads: int) -> tuple[Indices, Indices]:
    """Each workgroup's head and block, as in FlashAttention-3.

    Under a causal mask the blocks differ in length, so the longest of `kv_heads` heads start first.
    """
    head, block = np.divmod(np.arange(batch * heads.query * blocks), blocks)
    order = np.lexsort((head, block, head * heads.kv // heads.query // max(kv_heads, 1)))
    return head[order], block[order]


def _tensors(
    heads: Heads, head: Indices, batch: int, sequence: int, element: int, at: Sequence[int]
) -> list[_Tensor]:
    """Queries, keys, values, the output, and the gradients of the first three."""
    kv_head = head * heads.kv // heads.query
    inputs = [(head, heads.key_size), (kv_head, heads.key_size), (kv_head, heads.value_size)]
    shapes = [*inputs, (head, heads.value_size), *inputs]
    starts = place(*(batch * heads.query * sequence * size * element for _, size in shapes))
    starts[: len(at)] = at
    return [
        _Tensor(start + index * sequence * size * element, size * element)
        for start, (index, size) in zip(starts, shapes, strict=True)
    ]
