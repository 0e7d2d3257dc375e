"""What a trace holds. It knows no clock, no cache and no scheme."""

import hashlib
import json
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from archmodel.trace.gemm import DTYPE_BITS, Gemm

if TYPE_CHECKING:
    from archmodel.trace.options import Problem

DTYPE_BYTES = {name: bits // 8 for name, bits in DTYPE_BITS.items() if bits >= 8}
DTYPE_SPELLINGS = {  # PyTorch's
    "float32": "fp32",
    "float16": "fp16",
    "bfloat16": "bf16",
    "float8_e4m3fn": "fp8",
}
ALL_REDUCE = "all-reduce"
REDUCE_SCATTER = "reduce-scatter"
ALL_GATHER = "all-gather"  # it comes before its kernel, and the others after theirs
ALL_TO_ALL = "all-to-all"
NO_COLLECTIVE = "none"
EXCHANGES = DISPATCH, COMBINE = "dispatch", "combine"  # around experts; no file holds these
COLLECTIVES = (ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL, NO_COLLECTIVE)
PAGE_BYTES = 2 << 20  # a GPU's large page: every matrix and buffer starts on one
LOAD, STORE = 0, 1
WHOLE_WORKGROUP = -1  # the `wavefront` of an access that all wavefronts share

# A step loads, computes, then stores, `repeat` times. Rows are sorted by workgroup, and
# workgroups are numbered in launch order.
STEP = np.dtype([(name, np.int64) for name in ("workgroup", "flops", "repeat")])
# The steps of a kernel that also computes outside its matrix products. An operation is one lane's.
VECTOR_STEP = np.dtype([*STEP.descr, ("vector_ops", np.int64)])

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


class Pace(NamedTuple):
    """What a library's kernel costs beyond its steps."""

    resident: int | None = None  # workgroups on a unit
    persistent: bool = False
    start_ns: float = 0  # beyond the launch
    gb_per_s: float | None = None  # the most that one workgroup loads


@dataclass(frozen=True, eq=False)
class Kernel:
    """One launch."""

    name: str
    steps: NDArray[np.void]  # of STEP or VECTOR_STEP
    accesses: NDArray[np.void]  # of ACCESS
    dtype: str = "fp16"
    gemm: Gemm | None = None
    input: Extent | None = None  # what an all-gather before the kernel fills: A, for a GEMM
    output: Extent | None = None  # what a collective after the kernel consumes: C
    collective: str | None = None  # of COLLECTIVES; None leaves it to whoever runs the trace
    clusters: NDArray[np.int64] | None = None  # each workgroup's; those of one move in step
    problem: "Problem | None" = None  # if the library made it from a shape; no file holds this
    # Arrays with a chunk for each GPU. An access to the first chunk is to the GPU's own.
    divided: tuple[Extent, ...] = ()
    pace: Pace = Pace()  # these two come from a model, and no file holds them  # noqa: RUF009
    digest: str = ""  # of whatever else decides its run, such as a routing

    @property
    def workgroups(self) -> int:
        return int(self.steps["workgroup"][-1]) + 1

    def reach(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The first and the last byte of each access, over all its rows and repeats."""
        accesses = self.accesses
        down = (accesses["rows"] - 1) * accesses["row_stride"]
        along = (self.steps["repeat"][accesses["step"]] - 1) * accesses["repeat_stride"]
        first = accesses["address"] + np.minimum(down, 0) + np.minimum(along, 0)
        return first, first + abs(down) + abs(along) + accesses["row_bytes"] - 1

    @property
    def end_address(self) -> int:
        """The first byte above all that the kernel touches."""
        ends = self.reach()[1] + 1
        extents = [extent.end for extent in (self.input, self.output) if extent]
        return max([int(ends.max(initial=0)), *extents])


@dataclass(frozen=True, eq=False)
class Trace:
    """Kernels that each of `gpus` GPUs runs, one after another."""

    name: str
    kernels: tuple[Kernel, ...]
    gpus: int = 1
    notes: dict[str, str] = field(default_factory=dict)  # where it came from

    @property
    def end_address(self) -> int:
        return max(kernel.end_address for kernel in self.kernels)

    @property
    def states_collectives(self) -> bool:
        return any(kernel.collective for kernel in self.kernels)

    def content_hash(self) -> str:
        """SHA-256 of what is simulated. Names, notes and the file's encoding do not count."""
        digest = hashlib.sha256(str(self.gpus).encode())
        for kernel in self.kernels:
            head = [
                kernel.dtype,
                kernel.gemm and kernel.gemm.stated_fields(),
                kernel.input,
                kernel.output,
                len(kernel.steps),
                len(kernel.accesses),
                *([kernel.collective] if kernel.collective else []),  # so old hashes stay
                *kernel.divided,
                *filter(None, kernel.pace),
                *([kernel.digest] if kernel.digest else []),
            ]
            digest.update(json.dumps(head, sort_keys=True, default=int).encode())
            clusters = () if kernel.clusters is None else (kernel.clusters,)
            for table in (kernel.steps, kernel.accesses, *clusters):
                digest.update(np.ascontiguousarray(table, table.dtype.newbyteorder("<")).data)
        return digest.hexdigest()


def collective_named(text: str) -> str | None:
    """One of COLLECTIVES in any spelling, such as `AllReduce` and `all_reduce`; else None."""
    letters = "".join(filter(str.isalnum, text)).lower()
    return next((name for name in COLLECTIVES if name.replace("-", "") == letters), None)
