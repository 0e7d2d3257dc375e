"""The GEMM that one GPU runs on blocks in its own memory."""

from dataclasses import replace

from archmodel.machine import Machine
from archmodel.sliced.schedule import Multiply
from archmodel.trace.gemm import Gemm, Operands
from archmodel.trace.model import DTYPE_BYTES, Kernel
from archmodel.workloads.gemm.library import choose_tile
from archmodel.workloads.gemm.tiles import with_tile
from archmodel.workloads.gemm.workgroups import gemm_kernel


class LocalGemms:
    """Tiles each shape once: by the machine's library, unless `tile` is given."""

    def __init__(self, machine: Machine, dtype: str, tile: tuple[int, int, int] | None) -> None:
        self.machine, self.dtype, self.tile = machine, dtype, tile
        compute = machine.compute
        self.unit_flops_per_cycle = compute.fp16_flops_per_cycle * compute.rate(dtype)
        self._tiled: dict[tuple[int, int, int], Gemm] = {}

    def gemm(self, job: Multiply) -> Gemm:
        shape = job.a.rows, job.b.row_bytes // DTYPE_BYTES[self.dtype], job.b.rows
        if shape not in self._tiled:
            gemm = Gemm(*shape, self.dtype, b_layout="row")
            tiled = with_tile(gemm, self.tile) if self.tile else choose_tile(gemm, self.machine)
            self._tiled[shape] = tiled
        return self._tiled[shape]

    def kernel(self, job: Multiply) -> Kernel:
        a, b, c = job.a, job.b, job.c
        at = Operands(a.address, b.address, c.address, a.pitch_bytes, b.pitch_bytes, c.pitch_bytes)
        return gemm_kernel(replace(self.gemm(job), reads_c=job.adds), at)
