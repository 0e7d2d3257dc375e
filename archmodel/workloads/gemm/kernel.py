"""From a GEMM's shape to the kernels that a machine's library launches for it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from archmodel.errors import InputError, warn
from archmodel.machine import Machine
from archmodel.plan.occupancy import occupancy, workgroups_that_fit
from archmodel.trace.checks import MAX_GPUS, check_gemm, check_range
from archmodel.trace.gemm import Gemm, Operands, shape_text
from archmodel.trace.model import Extent, Kernel, Trace
from archmodel.trace.options import UNSTATED, KernelOptions, Problem, takes_kernel_options
from archmodel.workloads.gemm.library import Launching, choose_kernel
from archmodel.workloads.gemm.tiles import Runs, runs_of
from archmodel.workloads.gemm.workgroups import check_size, gemm_kernel, matrices, partial_sums
from archmodel.workloads.streaming import streaming_kernel
from archmodel.workloads.tables import joined, place

_OF_THE_PROBLEM = ("dtype", "out_dtype", "a_layout", "b_layout", "batch", "reads_c")


@takes_kernel_options
def gemm_trace(
    m: int,
    n: int,
    k: int,
    *,
    gpus: int = 1,
    kernel: KernelOptions = UNSTATED,
    machine: Machine | None = None,
    name: str | None = None,
) -> Trace:
    """One GPU's GEMM, K already sliced. `machine`'s library chooses what is not stated."""
    check_range("gpus", gpus, 1, MAX_GPUS)
    kernels = library_kernels(Gemm(m, n, k), machine or Machine(), kernel, chunks=gpus)
    return Trace(name or f"gemm {m}x{n}x{k}", kernels, gpus)


def grouped_gemm(groups: Sequence[int], n: int, k: int, **fields: object) -> Gemm:
    """One launch for runs of A's rows, of any lengths, that each have a B of their own."""
    rows = tuple(map(int, groups))
    return Gemm(sum(rows), n, k, groups=rows, **fields)  # type: ignore[arg-type]


def matrix_bytes(gemm: Gemm) -> tuple[int, int, int]:
    """The sizes of A, B and C."""
    a, b, c = (matrix.size_bytes for matrix in matrices(gemm, Operands(0, 0, 0)))
    return a, b, c


def placed(gemm: Gemm, start: int = 0) -> Operands:
    """A, B, C and split-K's workspace, one after another from `start` on."""
    a, b, c, workspace = place(*matrix_bytes(gemm), 0, start=start)
    return Operands(a, b, c, workspace=workspace)


def library_kernels(
    gemm: Gemm,
    machine: Machine,
    options: KernelOptions = UNSTATED,
    *,
    chunks: int = 1,
    at: Operands | int = 0,
) -> tuple[Kernel, ...]:
    """The GEMM's kernel and, with split-K, its sum. `at` is where the matrices are, or start.

    A collective follows the workgroups that finish the output, so where that is several `chunks`
    the library does not split K.
    """
    stated = {name: value for name, value in options.stated().items() if name in _OF_THE_PROBLEM}
    gemm = replace(gemm, **stated)
    if gemm.out_dtype == gemm.dtype:
        gemm = replace(gemm, out_dtype=None)
    check_gemm(gemm)
    at = at if isinstance(at, Operands) else placed(gemm, at)
    launching = Launching(machine, runs_of(gemm), chunks, machine.compute.units)
    may_split = chunks == 1 and at.workspace is not None
    tiled = choose_kernel(gemm, launching, options, may_split=may_split)
    _warn_if_crowded(tiled, machine)
    return _kernels(tiled, launching, Problem(gemm, options, at), at)


def retile(
    kernel: Kernel,
    machine: Machine,
    *,
    chunks: int = 1,
    units: int | None = None,
    rows: Sequence[range] | None = None,
    allocate: Callable[[int], int] | None = None,
) -> tuple[Kernel, ...] | None:
    """What the library would launch for the same operands; None if the kernel keeps its tiles.

    The result stands for all the kernels that have this one's `problem`. It may use `units`
    compute units, and computes only `rows` of C, which count on through a batch. Its `input` and
    `output` stay the whole of A and C. The library splits K only if `allocate` is given, which
    turns a workspace's bytes into its address.
    """
    if kernel.problem is None:
        return None
    gemm, options, at = kernel.problem
    _check_rows(rows, gemm.batch * gemm.m)
    launching = Launching(machine, runs_of(gemm, rows), chunks, units or machine.compute.units)
    tiled = choose_kernel(gemm, launching, options, may_split=allocate is not None)
    if tiled.split_k > 1 and allocate and not options.split_k:
        at = at._replace(workspace=allocate(partial_sums(tiled, 0).size_bytes))
    first, *others = _kernels(tiled, launching, kernel.problem, at)
    name = kernel.name if kernel.gemm else first.name
    return (replace(first, name=name, collective=kernel.collective), *others)


def _check_rows(rows: Sequence[range] | None, count: int) -> None:
    if rows is None:
        return
    edges = [0, *(edge for run in rows for edge in (run.start, run.stop)), count]
    if not any(rows) or edges != sorted(edges) or any(run.step != 1 for run in rows):
        raise InputError(f"rows must be runs within the GEMM's {count}, in order, not {rows}")


def _warn_if_crowded(gemm: Gemm, machine: Machine) -> None:
    stages, resident = occupancy(gemm, machine.compute)
    fit = workgroups_that_fit(gemm, machine.compute, stages)
    if gemm.resident and resident > fit:
        warn(
            f"--resident {resident}: a compute unit of {machine.name} has room for only {fit} "
            f"of the tile {shape_text(gemm.tile)}; {resident} are simulated"
        )


def _kernels(
    gemm: Gemm, launching: Launching, problem: Problem, at: Operands
) -> tuple[Kernel, ...]:
    check_gemm(gemm)
    check_size(gemm)
    if gemm.split_k > 1 and at.workspace is None:
        raise InputError("split-K needs a workspace for its partial sums")
    kernels = [gemm_kernel(gemm, at, launching.bands(gemm))]
    if gemm.split_k > 1:
        kernels.append(_sum_of_parts(gemm, at, launching.runs))
    return tuple(replace(kernel, problem=problem) for kernel in kernels)


def _sum_of_parts(gemm: Gemm, at: Operands, runs: Runs) -> Kernel:
    assert at.workspace is not None
    parts, c = partial_sums(gemm, at.workspace), matrices(gemm, at)[2]
    kernels = []
    for first, rows in _contiguous(runs, has_gaps=not c.extent):
        sums = [
            Extent(
                parts.address + (part * parts.lines + first) * parts.pitch_bytes,
                rows * parts.line_bytes,
            )
            for part in range(parts.copies)
        ]
        own = Extent(c.address + first * c.pitch_bytes, rows * c.line_bytes)
        reads = [*sums, own] if gemm.reads_c else sums
        kernels.append(streaming_kernel("split-k sum", rows * gemm.n, reads, [own]))
    return replace(joined(kernels), dtype=gemm.dtype, output=c.extent)


def _contiguous(runs: Runs, has_gaps: bool) -> list[tuple[int, int]]:
    """The first row and the length of each stretch of C that is one run of bytes."""
    stretches: list[tuple[int, int]] = []
    for first, rows in zip(runs.first.tolist(), runs.rows.tolist(), strict=True):
        if has_gaps:
            stretches += [(row, 1) for row in range(first, first + rows)]
        elif stretches and sum(stretches[-1]) == first:
            stretches[-1] = stretches[-1][0], stretches[-1][1] + rows
        else:
            stretches.append((first, rows))
    return stretches
