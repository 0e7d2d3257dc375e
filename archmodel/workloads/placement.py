"""The same trace with its arrays elsewhere in memory, as another run of a program would find."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from archmodel.trace.model import PAGE_BYTES, Extent, Kernel, Trace
from archmodel.trace.options import Problem

GAP_UNIT_BYTES = 4096  # keeps every line and sector aligned as it was
LARGEST_GAP_BYTES = 32 << 20

Addresses = NDArray[np.int64]


def relocated(trace: Trace, seed: int) -> Trace:
    """Put a random gap before each array. Buffers that a scheme adds follow the last one.

    A trace does not name its arrays. Here one is a run of large pages that no access leaves.
    """
    ranges = np.concatenate([_ranges(kernel) for kernel in trace.kernels])
    first, last = (ranges[np.argsort(ranges[:, 0], kind="stable")] // PAGE_BYTES).T
    is_new = np.append(True, first[1:] > np.maximum.accumulate(last)[:-1])
    starts = first[is_new] * PAGE_BYTES
    gaps = np.random.default_rng(seed).integers(
        LARGEST_GAP_BYTES // GAP_UNIT_BYTES, size=len(starts)
    )
    shifts = np.cumsum(gaps) * GAP_UNIT_BYTES

    def moved(address: Addresses | int) -> Addresses:
        return address + shifts[np.searchsorted(starts, address, side="right") - 1]

    def moved_extent(extent: Extent | None) -> Extent | None:
        return extent and extent._replace(address=int(moved(extent.address)))

    def moved_problem(problem: Problem) -> Problem:
        starts = {name: getattr(problem.at, name) for name in ("a", "b", "c", "workspace")}
        at = {name: int(moved(start)) for name, start in starts.items() if start is not None}
        return problem._replace(at=problem.at._replace(**at))

    # Kernels that share a problem go on sharing it.
    problems = {id(k.problem): k.problem and moved_problem(k.problem) for k in trace.kernels}
    kernels = []
    for kernel in trace.kernels:
        accesses = kernel.accesses.copy()
        accesses["address"] = moved(accesses["address"])
        kernels.append(
            replace(
                kernel,
                accesses=accesses,
                input=moved_extent(kernel.input),
                output=moved_extent(kernel.output),
                problem=problems[id(kernel.problem)],
            )
        )
    return replace(trace, kernels=tuple(kernels))


def _ranges(kernel: Kernel) -> Addresses:
    """The first and the last byte of each access and of each declared extent."""
    first, last = kernel.reach()
    extents = [(each.address, each.end - 1) for each in (kernel.input, kernel.output) if each]
    return np.concatenate([np.stack([first, last], axis=1), np.array(extents, int).reshape(-1, 2)])
