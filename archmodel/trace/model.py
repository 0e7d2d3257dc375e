"""What a trace holds. It knows no clock, no cache and no scheme."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

DTYPE_BYTES = {"fp32": 4, "fp16": 2, "bf16": 2, "fp8": 1}
LOAD, STORE = 0, 1
WHOLE_WORKGROUP = -1  # the `wavefront` of an access that all wavefronts share

# A step loads, computes, then stores, `repeat` times. Rows are sorted by workgroup, and
# workgroups are numbered in launch order.
STEP = np.dtype([(name, np.int64) for name in ("workgroup", "flops", "repeat")])

# `rows` runs of `row_bytes`, `row_stride` apart, moving on by `repeat_stride` with each repeat.
# Rows are sorted by step.
ACCESS = np.dtype(
    [
        (name, np.int64)
        for name in (
            "step",
            "wavefront",
            "op",
            "address",
            "row_bytes",
            "rows",
            "row_stride",
            "repeat_stride",
        )
    ]
)


class Extent(NamedTuple):
    """A run of bytes in memory."""

    address: int
    size_bytes: int

    @property
    def end(self) -> int:
        return self.address + self.size_bytes


@dataclass(frozen=True)
class Gemm:
    """One GPU's C[m, n] = A[m, k] x B[k, n], and how it is tiled. C is row-major."""

    m: int
    n: int
    k: int
    dtype: str = "fp16"
    tile: tuple[int, int, int] = (128, 128, 64)
    wavefront_tile: tuple[int, int] = (64, 64)
    a_layout: str = "row"
    b_layout: str = "column"
    order: str = "grouped"
    split_k: int = 1


@dataclass(frozen=True, eq=False)
class Kernel:
    """One launch."""

    name: str
    steps: NDArray[np.void]  # of STEP
    accesses: NDArray[np.void]  # of ACCESS
    dtype: str = "fp16"
    gemm: Gemm | None = None
    input: Extent | None = None  # what an all-gather before the kernel fills: A, for a GEMM
    output: Extent | None = None  # what a collective after the kernel consumes: C

    @property
    def workgroups(self) -> int:
        return int(self.steps["workgroup"][-1]) + 1


@dataclass(frozen=True, eq=False)
class Trace:
    """Kernels that each of `gpus` GPUs runs, one after another."""

    name: str
    kernels: tuple[Kernel, ...]
    gpus: int = 1
    notes: dict[str, str] = field(default_factory=dict)  # where it came from
