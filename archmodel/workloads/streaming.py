"""Memory-bound kernels: each reads and writes whole arrays, front to back."""

from collections.abc import Sequence

import numpy as np

from archmodel.trace.model import LOAD, STORE, Extent, Kernel
from archmodel.workloads.tables import KernelTables, ceil_div, check_room

STEP_ELEMENTS = 4096  # 256 threads, each with 16 elements in flight
MAX_REPEATS = 16
FULL_GRID = 1024  # workgroups loop only once there are enough of them to fill any GPU


def streaming_kernel(
    name: str, elements: int, reads: Sequence[Extent], writes: Sequence[Extent] = (), ops: int = 0
) -> Kernel:
    """An element-wise kernel. Every array has `elements` items, of whatever width its size gives.

    Each element takes `ops` operations of the vector units.
    """
    repeats = min(max(elements // (STEP_ELEMENTS * FULL_GRID), 1), MAX_REPEATS)
    share = STEP_ELEMENTS * repeats
    workgroups = ceil_div(elements, share)
    check_room(workgroups, 2 * (len(reads) + len(writes)))
    first = np.arange(workgroups) * share
    end = np.minimum(first + share, elements)
    whole_steps, rest = np.divmod(end - first, STEP_ELEMENTS)
    tables = KernelTables(workgroups)
    for start, count, repeat in ((first, STEP_ELEMENTS, whole_steps), (end - rest, rest, rest > 0)):
        tables.step(0, repeat, count * ops)
        for op, arrays in ((LOAD, reads), (STORE, writes)):
            for address, size_bytes in arrays:
                bits = 8 * size_bytes // elements
                offset, run = start * bits // 8, (count * bits + 7) // 8
                tables.access(op, address + offset, run, repeat_stride=run)
    return Kernel(name, *tables.build())
