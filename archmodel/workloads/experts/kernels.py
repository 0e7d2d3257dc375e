"""Kernels that differ from GPU to GPU, since each has its own count of rows for each expert."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from archmodel.machine import Machine, usage
from archmodel.trace.gemm import DTYPE_BITS, Gemm, Operands, bytes_of
from archmodel.trace.model import ACCESS, NO_COLLECTIVE, STEP, STORE, VECTOR_STEP, Extent, Kernel
from archmodel.workloads.experts.layout import Layout
from archmodel.workloads.gemm.kernel import library_kernels, retile
from archmodel.workloads.tables import ceil_div

Groups = tuple[int, ...]  # the rows of each of one GPU's experts
CHOICE_BYTES = 8  # an expert's number and its weight
SCALE_BYTES, NUMBERS_PER_SCALE = 4, 128  # as DeepSeek-V3 quantizes activations

# A GPU that gets no token still launches its kernels.
IDLE = Kernel("idle", np.array([(0, 0, 1)], STEP), np.zeros(0, ACCESS))


class Exchange(NamedTuple):
    """What a dispatch or a combine joins: each GPU's own tokens, and the rows of its experts."""

    layout: Layout
    tokens: Extent
    rows: Extent  # with room for the busiest GPU's
    width: int
    dtype: str

    @property
    def vector_bytes(self) -> int:
        return int(bytes_of(self.width, self.dtype))

    @property
    def note_bytes(self) -> int:
        """What travels with a dispatched token: its choices and, in a narrow type, its scales."""
        scales = ceil_div(self.width, NUMBERS_PER_SCALE) if DTYPE_BITS[self.dtype] < 16 else 0
        return CHOICE_BYTES * self.layout.routing.choices.shape[2] + SCALE_BYTES * scales


@dataclass(frozen=True, eq=False)
class ExpertKernel(Kernel):
    """Its own tables are those of the busiest GPU."""

    shares: tuple[Kernel, ...] = ()  # by rank
    exchange: Exchange | None = None

    @property
    def end_address(self) -> int:
        ends = [self.exchange.tokens.end, self.exchange.rows.end] if self.exchange else []
        return max(*(share.end_address for share in set(self.shares)), *ends, 0)


def grouped_kernel(gemm: Gemm, machine: Machine, at: Operands) -> Kernel:
    """One launch, so K is never split."""
    (kernel,) = library_kernels(gemm, machine, at=at._replace(workspace=None))
    return with_block_scales(kernel, machine)


def retiled(kernel: Kernel, machine: Machine, units: int, rows: range | None = None) -> Kernel:
    """A `grouped_kernel` for so many compute units, and perhaps for only some of its rows."""
    chosen = retile(kernel, machine, units=units, rows=[rows] if rows else None)
    return with_block_scales(chosen[0], machine) if chosen else kernel


def with_block_scales(kernel: Kernel, machine: Machine) -> Kernel:
    """In a narrow type, each sum is multiplied by its scales after every block along K."""
    usage.note("grouped gemm")
    if not machine.experts.scales_in_software or DTYPE_BITS[kernel.dtype] >= 16:
        return kernel
    steps = np.zeros(len(kernel.steps), VECTOR_STEP)
    steps[list(STEP.names or ())] = kernel.steps
    steps["vector_ops"] = steps["flops"] // (2 * NUMBERS_PER_SCALE)
    if rate := machine.experts.epilogue_bytes_per_cycle:  # the same wavefronts store the tile
        stores = kernel.accesses[kernel.accesses["op"] == STORE]
        cycles = (
            np.bincount(stores["step"], stores["rows"] * stores["row_bytes"], len(steps)) / rate
        )
        steps["vector_ops"] += (cycles * (machine.compute.vector_ops_per_cycle or 0)).astype(int)
    return replace(kernel, steps=steps)


def expert_kernel(
    layout: Layout,
    make: Callable[[Groups], Kernel],
    collective: str = NO_COLLECTIVE,
    exchange: Exchange | None = None,
) -> ExpertKernel:
    """`make` gives one GPU's kernel. GPUs with the same groups share one."""
    make = cache(make)
    shares = tuple(make(tuple(own)) if any(own) else IDLE for own in layout.groups.tolist())
    busiest = shares[int(layout.rows.argmax())]
    tables = {field.name: getattr(busiest, field.name) for field in fields(Kernel)}
    tables |= {"collective": collective, "digest": layout.digest}
    return ExpertKernel(**tables, shares=shares, exchange=exchange)
