"""The same trace, with its GEMMs' tiles launched in another order."""

from dataclasses import replace

import numpy as np

from archmodel.errors import NotApplicableError
from archmodel.machine import Machine
from archmodel.trace.model import Kernel, Trace
from archmodel.trace.options import Order
from archmodel.workloads.arrays import operands_of
from archmodel.workloads.gemm.kernel import library_kernels
from archmodel.workloads.gemm.tiles import bands_in, runs_of
from archmodel.workloads.gemm.workgroups import gemm_kernel


def reordered(trace: Trace, order: Order, machine: Machine) -> Trace:
    """A GEMM that came from a shape is what `--order` would have made of it."""
    if not any(kernel.gemm for kernel in trace.kernels):
        raise NotApplicableError(f"{trace.name} has no GEMM whose tiles could be ordered")
    kernels: list[Kernel] = []
    for kernel in trace.kernels:
        if kernel.gemm and kernel.problem:
            gemm, options, at = kernel.problem
            chunks = trace.gpus if kernel.gemm.split_k == 1 or options.split_k else 1
            first, *others = library_kernels(
                gemm, machine, replace(options, order=order), chunks=chunks, at=at
            )
            kernels += (replace(first, name=kernel.name, collective=kernel.collective), *others)
        elif kernel.gemm:
            kernels.append(_stored(kernel, order, trace.gpus))
        elif not kernel.problem:  # else it is split-K's sum, which has just been made again
            kernels.append(kernel)
    return replace(trace, kernels=tuple(kernels))


def _stored(kernel: Kernel, order: Order, gpus: int) -> Kernel:
    """It keeps its tiles. It is made anew, so its description must account for every access."""
    gemm, at = kernel.gemm, operands_of(kernel)
    assert gemm
    if at and gemm.split_k == 1:
        for chunks in {1, gpus}:
            plain = gemm_kernel(gemm, at, bands_in(runs_of(gemm), gemm.tile[0], gemm.m, chunks))
            tables = zip(
                (plain.steps, plain.accesses), (kernel.steps, kernel.accesses), strict=True
            )
            if all(np.array_equal(*pair) for pair in tables):
                made = gemm_kernel(replace(gemm, order=order.name, group_rows=order.group_rows), at)
                return replace(made, name=kernel.name, collective=kernel.collective)
    raise NotApplicableError(
        f"kernel {kernel.name} is not a plain tiled GEMM, so its tiles cannot be ordered again"
    )
