"""The kernels that a library would pick for a scheme: for the whole GEMM, or for some rows.

A kernel that was read from a trace, or whose split of K was stated, keeps its tiles.
"""

from collections.abc import Sequence

from archmodel.plan import GpuBuilder, PlanBuilder, Wait, launch
from archmodel.trace.model import Kernel
from archmodel.workloads.gemm.kernel import retile


def is_free(kernel: Kernel) -> bool:
    """Whether the library may choose again."""
    return bool(kernel.problem and kernel.gemm and kernel.gemm.split_k == 1)


def library_launches(
    plan: PlanBuilder, kernel: Kernel, rows: Sequence[range] | None = None
) -> Sequence[Kernel]:
    """One call of the library: a GEMM and, if it splits K, the sum of its parts."""

    def workspace(size_bytes: int) -> int:
        return plan.buffer(f"workspace of {size_bytes} bytes", size_bytes).address

    chosen = is_free(kernel) and retile(kernel, plan.machine, rows=rows, allocate=workspace)
    return _noted(plan, kernel, chosen or (kernel,))


def one_launch(plan: PlanBuilder, kernel: Kernel, chunks: int, units: int | None = None) -> Kernel:
    """A kernel on `units` whose workgroups finish the output, chunk after chunk."""
    chosen = is_free(kernel) and retile(kernel, plan.machine, chunks=chunks, units=units)
    return _noted(plan, kernel, chosen or (kernel,))[0]


def launch_all(
    gpu: GpuBuilder, kernels: Sequence[Kernel], after: Wait | None, source: str = "gemm"
) -> Wait:
    """One after another, on one stream."""
    end = launch(gpu, kernels[0], after, source=source)
    return launch_all(gpu, kernels[1:], end, source) if kernels[1:] else end


def _noted(plan: PlanBuilder, kernel: Kernel, chosen: Sequence[Kernel]) -> Sequence[Kernel]:
    old, new = kernel.gemm, chosen[0].gemm
    if old and new and new.describe() != old.describe():
        plan.notes.append(f"the library picks {new.describe()}")
    return chosen
