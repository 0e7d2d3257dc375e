"""Which bytes of the collective's buffer each workgroup touches."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from archmodel.trace.model import Extent, Kernel

Indices = NDArray[np.int64]


class Footprint(NamedTuple):
    """For each workgroup, its first and last byte within an extent; `last` is -1 for none."""

    first: Indices
    last: Indices


def touches(kernel: Kernel, extent: Extent, op: int) -> NDArray[np.bool_]:
    """Which accesses are of this kind and reach into the extent."""
    first, last = kernel.reach()
    return (kernel.accesses["op"] == op) & (first < extent.end) & (last >= extent.address)


def footprint(kernel: Kernel, extent: Extent, op: int) -> Footprint:
    inside = touches(kernel, extent, op)
    workgroup = kernel.steps["workgroup"][kernel.accesses["step"][inside]]
    first, last = (
        np.clip(edge[inside] - extent.address, 0, extent.size_bytes - 1) for edge in kernel.reach()
    )
    result = Footprint(
        np.full(kernel.workgroups, extent.size_bytes - 1), np.full(kernel.workgroups, -1)
    )
    np.minimum.at(result.first, workgroup, first)
    np.maximum.at(result.last, workgroup, last)
    return result


def occurrence(keys: Indices) -> Indices:
    """For each entry, how many before it have the same key."""
    order = np.argsort(keys, kind="stable")
    counts = np.empty(len(keys), np.int64)
    counts[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return counts
