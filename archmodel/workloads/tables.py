"""Fill a kernel's tables from arrays that have one entry for each workgroup."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

from archmodel.errors import InputError
from archmodel.trace.checks import MAX_ROWS
from archmodel.trace.model import ACCESS, PAGE_BYTES, STEP, VECTOR_STEP, WHOLE_WORKGROUP, Kernel


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)


def place(*sizes_bytes: int, start: int = 0) -> list[int]:
    """Addresses for arrays of these sizes, one after another from `start` on."""
    addresses = []
    for size in sizes_bytes:
        addresses.append(ceil_div(start, PAGE_BYTES) * PAGE_BYTES)
        start = addresses[-1] + size
    return addresses


def check_room(workgroups: int, accesses_each: int) -> None:
    if workgroups * accesses_each > MAX_ROWS:
        raise InputError(
            f"{workgroups} workgroups need {workgroups * accesses_each} accesses, and the limit "
            f"for a trace is {MAX_ROWS}; use a larger tile or a smaller shape"
        )


def joined(kernels: Sequence[Kernel]) -> Kernel:
    """One launch of all their workgroups."""
    steps, accesses, workgroups, rows = [], [], 0, 0
    for kernel in kernels:
        steps.append(kernel.steps.copy())
        accesses.append(kernel.accesses.copy())
        steps[-1]["workgroup"] += workgroups
        accesses[-1]["step"] += rows
        workgroups, rows = workgroups + kernel.workgroups, rows + len(kernel.steps)
    return replace(kernels[0], steps=np.concatenate(steps), accesses=np.concatenate(accesses))


class KernelTables:
    """All workgroups run the same program. Each drops the steps and accesses that it has empty."""

    def __init__(self, workgroups: int) -> None:
        self._workgroups = workgroups
        self._steps: list[NDArray[np.void]] = []
        self._accesses: list[NDArray[np.void]] = []

    def step(self, flops: ArrayLike = 0, repeat: ArrayLike = 1, vector_ops: ArrayLike = 0) -> None:
        columns = np.arange(self._workgroups), flops, repeat, vector_ops
        self._steps.append(self._rows(VECTOR_STEP, *columns))

    def access(
        self,
        op: int,
        address: ArrayLike,
        row_bytes: ArrayLike,
        rows: ArrayLike = 1,
        row_stride: ArrayLike = 0,
        repeat_stride: ArrayLike = 0,
        wavefront: int = WHOLE_WORKGROUP,
    ) -> None:
        """Add an access to the latest step."""
        columns = (wavefront, op, address, row_bytes, rows, row_stride, repeat_stride)
        self._accesses.append(self._rows(ACCESS, len(self._steps) - 1, *columns))

    def build(self) -> tuple[NDArray[np.void], NDArray[np.void]]:
        steps = np.stack(self._steps, axis=1).ravel()
        accesses = np.stack(self._accesses, axis=1)
        accesses["step"] += np.arange(self._workgroups)[:, None] * len(self._steps)
        accesses = accesses.ravel()
        runs = steps["repeat"] > 0
        accesses = accesses[
            runs[accesses["step"]] & (accesses["rows"] > 0) & (accesses["row_bytes"] > 0)
        ]
        accesses["step"] = (np.cumsum(runs) - 1)[accesses["step"]]
        if not steps["vector_ops"].any():
            steps = steps[list(STEP.names or ())].astype(STEP)
        return steps[runs], accesses

    def _rows(self, dtype: np.dtype[np.void], *columns: ArrayLike) -> NDArray[np.void]:
        rows = np.empty(self._workgroups, dtype)
        for name, column in zip(dtype.names or (), columns, strict=True):
            rows[name] = column
        return rows
