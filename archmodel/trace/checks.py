"""What makes a trace consistent, and how large it may be."""

import numpy as np
from numpy.typing import NDArray

from archmodel import limits
from archmodel.errors import InputError, warn
from archmodel.trace.gemm import DTYPE_BITS, LAYOUTS, ORDERS, SCHEDULES, STREAM_K, Gemm
from archmodel.trace.model import (
    ALL_GATHER,
    COLLECTIVES,
    LOAD,
    NO_COLLECTIVE,
    STORE,
    WHOLE_WORKGROUP,
    Kernel,
)

MAX_GPUS = limits.GPUS.most
MAX_KERNELS = limits.TRACE_KERNELS.most
MAX_ROWS = limits.TRACE_ROWS.most
MAX_DIMENSION = limits.DIMENSION.most
MAX_TILE_SIDE = limits.TILE_SIDE.most
MAX_COUNT = (1 << 31) - 1  # repeats, rows and bytes in a row
MAX_FLOPS = 1 << 48  # of one repeat
MAX_ADDRESS = 1 << 52
MAX_WAVEFRONTS = 64
MAX_CLUSTER = 16
MAX_STAGES = 16
MAX_RESIDENT = 64
MAX_RUNS_COMPARED = 1 << 24  # of the stores to one output; each takes 100 bytes meanwhile

_RUN_FIELDS = ("address", "row_bytes", "rows", "row_stride", "repeat_stride")
_RANGES = {
    "flops": (0, MAX_FLOPS),
    "vector_ops": (0, MAX_FLOPS),
    "repeat": (1, MAX_COUNT),
    "wavefront": (WHOLE_WORKGROUP, MAX_WAVEFRONTS - 1),
    "op": (LOAD, STORE),
    "address": (0, MAX_ADDRESS),
    "row_bytes": (1, MAX_COUNT),
    "rows": (1, MAX_COUNT),
    "row_stride": (0, MAX_ADDRESS),
    "repeat_stride": (0, MAX_ADDRESS),
}


def check_range(name: str, value: int, low: int, high: int) -> None:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise InputError(f"{name} is {value!r}; it must be a whole number")
    if not low <= value <= high:
        raise InputError(f"{name} is {value}; it must be from {low} to {high}")


def check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} is {value!r}; it must be one of {', '.join(choices)}")


def check_gemm(gemm: Gemm) -> None:
    for name in ("m", "n", "k", "batch"):
        check_range(f"the GEMM's {name.upper()}", getattr(gemm, name), 1, MAX_DIMENSION)
    _check_groups(gemm)
    check_choice("dtype", gemm.dtype, tuple(DTYPE_BITS))
    check_choice("out_dtype", gemm.c_dtype, tuple(DTYPE_BITS))
    check_choice("a_layout", gemm.a_layout, LAYOUTS)
    check_choice("b_layout", gemm.b_layout, LAYOUTS)
    for name in ("reads_c", "adapts"):
        if getattr(gemm, name) not in (True, False):
            raise InputError(f"{name} is {getattr(gemm, name)!r}; it must be true or false")
    _check_tile(gemm)
    _check_launch(gemm)


def _check_groups(gemm: Gemm) -> None:
    for rows in gemm.groups:
        check_range("a group's M", rows, 0, MAX_DIMENSION)
    if gemm.groups and sum(gemm.groups) != gemm.m:
        raise InputError(f"the groups have {sum(gemm.groups)} rows in all, but M is {gemm.m}")
    if gemm.groups and gemm.batch > 1:
        raise InputError("a grouped GEMM takes no batch")


def _check_tile(gemm: Gemm) -> None:
    if len(gemm.tile) != 3 or len(gemm.wavefront_tile) != 2:
        raise InputError("a tile is MxNxK, and a wavefront's tile is MxN")
    for name, side in zip("MNK", gemm.tile, strict=True):
        check_range(f"the tile's {name}", side, 1, MAX_TILE_SIDE)
    wavefronts = 1
    for name, side, whole in zip("MN", gemm.wavefront_tile, gemm.tile, strict=False):
        check_range(f"the wavefront tile's {name}", side, 1, whole)
        wavefronts *= -(-whole // side)
    check_range("the number of wavefronts in a workgroup", wavefronts, 1, MAX_WAVEFRONTS)
    if gemm.tile[2] * DTYPE_BITS[gemm.dtype] % 8:
        raise InputError(f"the tile's K is {gemm.tile[2]}; in {gemm.dtype} it must be even")


def _check_launch(gemm: Gemm) -> None:
    check_choice("order", gemm.order, ORDERS)
    check_range("group_rows", gemm.group_rows, 1, MAX_DIMENSION)
    check_choice("schedule", gemm.schedule, SCHEDULES)
    check_range("split_k", gemm.split_k, 1, MAX_DIMENSION)
    if gemm.split_k > (steps := -(-gemm.k // gemm.tile[2])):
        raise InputError(
            f"split_k is {gemm.split_k}; it must be from 1 to {steps}, the tile's steps along K"
        )
    if gemm.split_k > 1 and gemm.schedule == STREAM_K:
        raise InputError("stream-k divides K itself, so it takes no split_k")
    check_range("cluster", gemm.cluster, 1, MAX_CLUSTER)
    check_range("cluster_columns", gemm.cluster_columns, 1, MAX_CLUSTER // gemm.cluster)
    for name, most in (("stages", MAX_STAGES), ("resident", MAX_RESIDENT)):
        if getattr(gemm, name) is not None:
            check_range(name, getattr(gemm, name), 1, most)


def check_kernel(kernel: Kernel) -> None:
    """Raise InputError, naming the table and row, unless the kernel can be run."""
    check_choice("dtype", kernel.dtype, tuple(DTYPE_BITS))
    _check_steps(kernel.steps)
    _check_accesses(kernel.accesses, kernel.steps["repeat"])
    for name, extent in (("input", kernel.input), ("output", kernel.output)):
        if extent:
            check_range(f"the {name}'s address", extent.address, 0, MAX_ADDRESS)
            check_range(f"the {name}'s size", extent.size_bytes, 1, MAX_ADDRESS)
    if kernel.gemm:
        check_gemm(kernel.gemm)
    if kernel.clusters is not None:
        _check_clusters(kernel.clusters, kernel.workgroups)
    if kernel.output:
        _check_output(kernel)
    if kernel.collective is not None:
        check_choice("collective", kernel.collective, COLLECTIVES)
        operand = "input" if kernel.collective == ALL_GATHER else "output"
        if kernel.collective != NO_COLLECTIVE and not getattr(kernel, operand):
            raise InputError(f"its {kernel.collective} needs the attribute `{operand}`")


def _check_steps(steps: NDArray[np.void]) -> None:
    if not len(steps):
        raise InputError("steps: there are none")
    _check_columns("steps", steps)
    _check_numbering("steps", "workgroups", steps["workgroup"])


def _check_clusters(clusters: NDArray[np.int64], workgroups: int) -> None:
    if len(clusters) != workgroups:
        raise InputError(f"clusters: {len(clusters)} rows, but there are {workgroups} workgroups")
    _check_numbering("clusters", "clusters", clusters)
    too_many = np.bincount(clusters)[clusters] > MAX_CLUSTER
    _refuse("clusters", too_many, f"a cluster has at most {MAX_CLUSTER} workgroups")


def _check_numbering(table: str, what: str, numbers: NDArray[np.int64]) -> None:
    rise = np.diff(numbers, prepend=0)
    bad = (rise < 0) | (rise > 1)
    bad[0] = rise[0] != 0
    _refuse(table, bad, f"{what} must be numbered 0, 1, 2... in order")


def _check_accesses(accesses: NDArray[np.void], repeats: NDArray[np.int64]) -> None:
    _check_columns("accesses", accesses)
    step = accesses["step"]
    _refuse("accesses", (step < 0) | (step >= len(repeats)), "there is no such step")
    _refuse("accesses", np.diff(step, prepend=0) < 0, "rows must be sorted by step")
    # In floating point, since the products may not fit 64 bits.
    rows, repeat = accesses["rows"].astype(float), repeats[step].astype(float)
    end = (rows - 1) * accesses["row_stride"] + (repeat - 1) * accesses["repeat_stride"]
    end += accesses["address"] + accesses["row_bytes"]
    _refuse("accesses", end > MAX_ADDRESS, f"it runs past the highest address, {MAX_ADDRESS:#x}")
    limits.KERNEL_BYTES.check(int((rows * repeat * accesses["row_bytes"]).sum()), "accesses")


def _check_output(kernel: Kernel) -> None:
    """A collective takes every byte of the output, so the stores must cover each once."""
    assert kernel.output
    a, (start, size) = kernel.accesses, kernel.output
    stores = a[(a["op"] == STORE) & (a["address"] >= start) & (a["address"] < start + size)]
    repeat = kernel.steps["repeat"][stores["step"]]
    stored = int((stores["rows"] * stores["row_bytes"] * repeat).sum())
    if stored != size:
        raise InputError(f"the output has {size} bytes, but the stores to it have {stored}")
    last = (stores["rows"] - 1) * stores["row_stride"] + (repeat - 1) * stores["repeat_stride"]
    if (stores["address"] + last + stores["row_bytes"] > start + size).any():
        raise InputError("a store runs past the end of the output")
    if (stores["rows"] * repeat).sum() > MAX_RUNS_COMPARED:
        warn(f"{kernel.name}: its output has too many stores to compare; only their sum is checked")
        return
    # Since they add up, they cover it unless two of them meet.
    starts, ends = map(np.sort, _runs(stores, repeat))
    if (met := starts[1:] < ends[:-1]).any():
        twice = starts[1:][met.argmax()]
        reached = np.r_[start, ends]
        never = reached[(np.r_[starts, start + size] > reached).argmax()]
        raise InputError(
            f"the output's byte at {twice:#x} is stored twice, and the one at {never:#x} never"
        )


def _runs(
    accesses: NDArray[np.void], repeat: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """The start and the end of every row, in every repeat."""
    counts = accesses["rows"] * repeat
    own = {name: np.repeat(accesses[name], counts) for name in _RUN_FIELDS}
    index = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    turn, row = np.divmod(index, own["rows"])
    starts = own["address"] + turn * own["repeat_stride"] + row * own["row_stride"]
    return starts, starts + own["row_bytes"]


def _check_columns(table: str, rows: NDArray[np.void]) -> None:
    for name in rows.dtype.names or ():
        if name in _RANGES:
            low, high = _RANGES[name]
            bad = (rows[name] < low) | (rows[name] > high)
            _refuse(table, bad, f"{name} must be from {low} to {high}")


def _refuse(table: str, bad: NDArray[np.bool_], cause: str) -> None:
    if bad.any():
        raise InputError(f"{table}, row {int(bad.argmax())}: {cause}")
