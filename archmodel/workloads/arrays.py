"""Name the arrays that a trace's kernels touch."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from archmodel.trace.gemm import Operands
from archmodel.trace.model import LOAD, PAGE_BYTES, Extent, Kernel, Trace
from archmodel.workloads.gemm.workgroups import matrices, partial_sums


class Array(NamedTuple):
    kernel: int  # its place in the trace
    name: str
    extent: Extent
    is_output: bool = False


def arrays_of(trace: Trace) -> list[Array]:
    """A GEMM has A, B and C. What a trace does not name is called by its address."""
    arrays: list[Array] = []
    for position, kernel in enumerate(trace.kernels):
        if kernel.gemm or not kernel.problem:  # else it sums the parts of the GEMM before it
            named = [Array(position, *each) for each in _named(kernel)]
            known = arrays + named if not kernel.gemm else named
            arrays += named + [Array(position, *each) for each in _unnamed(kernel, known)]
    return arrays


def operands_of(kernel: Kernel) -> Operands | None:
    """Where a GEMM's matrices lie. Of a stored kernel, B is what it loads beside A and C."""
    if kernel.problem:
        return kernel.problem.at
    if not (kernel.gemm and kernel.input and kernel.output):
        return None
    first = kernel.reach()[0][kernel.accesses["op"] == LOAD]
    for extent in (kernel.input, kernel.output):
        first = first[(first < extent.address) | (first >= extent.end)]
    if not len(first):
        return None
    return Operands(kernel.input.address, int(first.min()), kernel.output.address)


def _named(kernel: Kernel) -> Iterator[tuple[str, Extent, bool]]:
    gemm = kernel.gemm
    if gemm and (at := operands_of(kernel)):
        named = dict(zip("ABC", matrices(gemm, at), strict=True))
        if gemm.split_k > 1 and at.workspace is not None:
            named["partial sums"] = partial_sums(gemm, at.workspace)
        for name, matrix in named.items():
            yield name, Extent(matrix.address, matrix.size_bytes), name not in ("A", "B")
        return
    if kernel.input:
        yield "A" if gemm else "input", kernel.input, False
    if kernel.output:
        yield "C" if gemm else "output", kernel.output, True


def _unnamed(kernel: Kernel, known: list[Array]) -> Iterator[tuple[str, Extent, bool]]:
    """Each run of large pages that no access leaves."""
    first, last = kernel.reach()
    left = np.ones(len(first), bool)
    for extent in {array.extent for array in known}:
        left &= (first < extent.address) | (first >= extent.end)
    if not left.any():
        return
    order = np.flatnonzero(left)[np.argsort(first[left], kind="stable")]
    first, last = first[order], np.maximum.accumulate(last[order])
    starts = np.flatnonzero(np.append(True, first[1:] // PAGE_BYTES > last[:-1] // PAGE_BYTES))
    stores = np.logical_or.reduceat(kernel.accesses["op"][order] != LOAD, starts)
    ends = np.maximum.reduceat(last, starts) + 1
    for address, end, is_output in zip(first[starts].tolist(), ends.tolist(), stores, strict=True):
        yield f"{address:#x}", Extent(address, end - address), bool(is_output)
