"""Attention of one new token for each sequence, to the keys and values in a cache.

As in Flash-Decoding, where sequences and heads are too few to fill the GPU, several workgroups
share a sequence's keys, and a second kernel merges their results.
"""

from dataclasses import replace

import numpy as np

from archmodel.machine import usage
from archmodel.machine.attention import SOFTMAX_OPS
from archmodel.trace.model import DTYPE_BYTES, LOAD, STORE, Extent, Kernel, Pace
from archmodel.workloads.streaming import streaming_kernel
from archmodel.workloads.tables import KernelTables, ceil_div, check_room
from archmodel.workloads.transformer.attention import STEP_ROWS
from archmodel.workloads.transformer.blocks import Cache
from archmodel.workloads.transformer.tape import ATTENTION, Tape, Tensor

MATRIX_ROWS = 16  # a matrix instruction computes this many queries, however few there are
MOST_QUERIES = 64  # heads that one workgroup keeps on chip
LEAST_STEPS = 4  # that are worth a workgroup of their own
PARTIAL_BYTES = 4  # of a number that is still to be merged


def attend_to_cache(
    tape: Tape, name: str, cache: Cache, queries: Tensor, batch: int, keys: int
) -> Tensor:
    """Launch the kernels in which each of `batch` sequences' queries see `keys` tokens."""
    heads = cache.heads
    sharing = heads.query // heads.kv
    passes = ceil_div(sharing, MOST_QUERIES)
    groups, steps = batch * heads.kv * passes, ceil_div(keys, STEP_ROWS)
    splits = max(min(tape.machine.compute.units // groups, steps // LEAST_STEPS), 1)
    stored = tape.tensor(batch * keys * cache.token_numbers)
    output = tape.tensor(batch * heads.query * max(heads.value_size, 1))
    parts = tape.tensor(splits * output.numbers, PARTIAL_BYTES) if splits > 1 else output

    workgroups, element = groups * splits, DTYPE_BYTES[tape.dtype]
    check_room(workgroups, 4)
    head, split, own_pass = np.unravel_index(
        np.arange(workgroups), (groups // passes, splits, passes)
    )
    rows = np.minimum(sharing - own_pass * MOST_QUERIES, MOST_QUERIES)
    first_row = head * sharing + own_pass * MOST_QUERIES
    first, end = (np.minimum(steps * n // splits * STEP_ROWS, keys) for n in (split, split + 1))

    tables = KernelTables(workgroups)
    tables.step()
    query_bytes = heads.key_size * element
    tables.access(LOAD, queries.extent.address + first_row * query_bytes, rows * query_bytes)
    scores = -(-rows // MATRIX_ROWS) * MATRIX_ROWS * STEP_ROWS
    flops, key_bytes = (
        2 * scores * (heads.key_size + heads.value_size),
        cache.head_numbers * element,
    )
    whole_steps, rest = np.divmod(end - first, STEP_ROWS)
    for start, count, repeat in ((first, STEP_ROWS, whole_steps), (end - rest, rest, rest > 0)):
        tables.step(flops, repeat, scores * SOFTMAX_OPS)
        address, run = stored.extent.address + (head * keys + start) * key_bytes, count * key_bytes
        tables.access(LOAD, address, run, repeat_stride=run)
    tables.step()
    part_bytes = parts.extent.size_bytes // splits
    row_bytes = part_bytes // (batch * heads.query)
    address = parts.extent.address + split * part_bytes + first_row * row_bytes
    tables.access(STORE, address, rows * row_bytes)

    usage.note("decode")
    library = tape.machine.attention
    rate = library.decode_gb_per_s  # of a unit, which then runs one workgroup at a time
    pace = Pace(1 if rate else None, library.persistent, library.decode_start_ns, rate)
    kernels = [Kernel(name, *tables.build(), dtype=tape.dtype, pace=pace)]
    if splits > 1 and heads.value_size:
        terms = [Extent(parts.extent.address + n * part_bytes, part_bytes) for n in range(splits)]
        merge = streaming_kernel("merge", output.numbers, terms, [output.extent], ops=splits)
        kernels.append(replace(merge, dtype=tape.dtype))
    tape.launch(name, ATTENTION, *kernels)
    return output
