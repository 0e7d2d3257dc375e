"""A GEMM's shape and types, and the kernel that computes it."""

from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

DTYPE_BITS = {"fp32": 32, "fp16": 16, "bf16": 16, "fp8": 8, "fp4": 4}
ACCUMULATOR_DTYPE = "fp32"  # of a tile of C while it is summed, and so of partial sums
LAYOUTS = ("row", "column")  # which of a matrix's lines is contiguous
GROUPED, SERPENTINE, ROW_MAJOR, COLUMN_MAJOR = "grouped", "serpentine", "row-major", "column-major"
ORDERS = (GROUPED, SERPENTINE, ROW_MAJOR, COLUMN_MAJOR)
DYNAMIC, PERSISTENT, STREAM_K = "dynamic", "persistent", "stream-k"
SCHEDULES = (DYNAMIC, PERSISTENT, STREAM_K)
DEFAULT_GROUP_ROWS = 8


def bytes_of(elements: Any, dtype: str) -> Any:
    """The whole bytes that hold a run of elements, or each of an array of runs."""
    return (elements * DTYPE_BITS[dtype] + 7) // 8


def shape_text(sides: tuple[int, ...]) -> str:
    return "x".join(map(str, sides))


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
    order: str = GROUPED
    split_k: int = 1  # workgroups that share a tile's K; a second kernel sums their results
    batch: int = 1  # independent products of this shape, each matrix's copies end to end
    cluster: int = 1  # workgroups, one above the other, that share the loading of B's tile
    cluster_columns: int = 1  # and side by side, that share the loading of A's
    group_rows: int = DEFAULT_GROUP_ROWS  # tile rows that an order walks together
    stages: int | None = None  # steps along K in flight; None leaves it to the machine
    resident: int | None = None  # workgroups on a unit; None for as many as fit
    schedule: str = DYNAMIC
    out_dtype: str | None = None  # C's, where it differs
    reads_c: bool = False
    groups: tuple[int, ...] = ()  # of a grouped GEMM: runs of A's rows, each with a B of its own
    # Nobody asked for this kernel, so where it cannot fit it runs with fewer stages.
    adapts: bool = field(default=False, compare=False)

    @property
    def flops(self) -> int:
        """Useful work, without the padding of ragged tiles."""
        return 2 * self.batch * self.m * self.n * self.k

    @property
    def c_dtype(self) -> str:
        return self.out_dtype or self.dtype

    @property
    def cluster_size(self) -> int:
        return self.cluster * self.cluster_columns

    @property
    def walks_groups(self) -> bool:
        """Whether `group_rows` shapes its order."""
        return self.order in (GROUPED, SERPENTINE)

    @property
    def stage_bytes(self) -> int:
        """The tiles of A and B that one step holds in shared memory."""
        return int(bytes_of((self.tile[0] + self.tile[1]) * self.tile[2], self.dtype))

    @property
    def accumulator_bytes(self) -> int:
        return int(bytes_of(self.tile[0] * self.tile[1], ACCUMULATOR_DTYPE))

    def stated_fields(self) -> dict[str, object]:
        """Those that shape a run and are not at their defaults."""
        values = ((f, getattr(self, f.name)) for f in fields(self) if f.compare)
        return {f.name: value for f, value in values if value != f.default}

    def describe(self) -> str:
        """The shape, the tile, and whatever else sets the kernel apart from a plain one."""
        order = f"{self.order}:{self.group_rows}" if self.walks_groups else self.order
        details = {
            f"{self.batch} products": self.batch > 1,
            f"{len(self.groups)} groups": self.groups,
            f"C in {self.out_dtype}": self.out_dtype,
            "reads C": self.reads_c,
            f"tile {shape_text(self.tile)}": True,
            f"{self.stages} stage{'s' * (self.stages != 1)}": self.stages,
            f"cluster {self.cluster}x{self.cluster_columns}": self.cluster_size > 1,
            f"{self.resident} resident": self.resident,
            order: (self.order, self.group_rows) != (GROUPED, DEFAULT_GROUP_ROWS),
            self.schedule: self.schedule != DYNAMIC,
            f"K split {self.split_k} ways": self.split_k > 1,
        }
        shape = f"{shape_text((self.m, self.n, self.k))} {self.dtype}"
        return ", ".join([shape, *(text for text, holds in details.items() if holds)])


class Operands(NamedTuple):
    """Where A, B and C start. A pitch is the bytes from one contiguous line (a row, or a column
    in that layout) to the next; 0 if there is no gap, so that the matrix is one run of bytes."""

    a: int
    b: int
    c: int
    a_pitch: int = 0
    b_pitch: int = 0
    c_pitch: int = 0
    workspace: int | None = None  # for split-K's partial sums; without one, K is not split
