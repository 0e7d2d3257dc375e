"""The baseline as a plan: redistribute A and B, multiply, redistribute C, one after another."""

from dataclasses import dataclass
from itertools import count

import numpy as np

from archmodel.collectives.runtime import add_collective
from archmodel.plan import Buffer, Plan, PlanBuilder, Wait, launch
from archmodel.sliced.layouts import Matrix
from archmodel.sliced.operations import Problem
from archmodel.sliced.plans.local import LocalGemms
from archmodel.sliced.redistribution import Move, redistribution
from archmodel.sliced.schedule import Block, Multiply
from archmodel.trace.model import Extent
from archmodel.workloads.streaming import streaming_kernel


@dataclass(frozen=True, eq=False)
class DTensorPlan:
    plan: Plan
    flops: list[int]  # of each GPU's GEMM
    pool_bytes: int  # the most that temporaries hold at once
    steps: list[str]  # in words, such as "all-gather A"


def dtensor_plan(problem: Problem, gemms: LocalGemms) -> DTensorPlan:
    chosen = redistribution(problem)
    stream = _Stream(problem, chosen.mesh, gemms)
    local = {name: Matrix(problem.matrices[name].shape, chosen.local[name]) for name in "abc"}
    a, b, c = (stream.matrix(name) for name in "abc")
    for move in chosen.moves["a"]:
        a = stream.move(move, a, "A")
    for move in chosen.moves["b"]:
        b = stream.move(move, b, "B")
    if chosen.moves["c"] or local["c"].elements((0, 0)) * problem.element_bytes > c.size_bytes:
        c = stream.temporary(local["c"].elements((0, 0)) * problem.element_bytes)
    flops = stream.multiply(local["a"], local["b"], (a, b, c))
    for move in chosen.moves["c"]:
        c = stream.move(move, c, "C")
    return DTensorPlan(stream.plan.build(), flops, stream.peak_bytes, stream.steps)


class _Stream:
    """Every GPU's kernels, in order. A temporary lives until the next step has read it."""

    def __init__(self, problem: Problem, mesh: tuple[int, ...], gemms: LocalGemms) -> None:
        self.problem, self.mesh, self.gemms = problem, mesh, gemms
        self.plan = PlanBuilder(gemms.machine, problem.gpus)
        self.ends: list[Wait | None] = [None] * problem.gpus
        self.steps: list[str] = []
        self.peak_bytes = 0
        self._live_bytes: dict[str, int] = {}
        self._numbers = count()

    def matrix(self, name: str) -> Buffer:
        elements = max(map(self.problem.matrices[name].elements_of, range(self.problem.gpus)))
        return self.plan.buffer(name.upper(), elements * self.problem.element_bytes)

    def temporary(self, size_bytes: int) -> Buffer:
        buffer = self.plan.buffer(f"temporary {next(self._numbers)}", size_bytes)
        self._live_bytes[buffer.name] = size_bytes
        self.peak_bytes = max(self.peak_bytes, sum(self._live_bytes.values()))
        return buffer

    def _free(self, *buffers: Buffer) -> None:
        for buffer in buffers:
            self._live_bytes.pop(buffer.name, None)

    def move(self, move: Move, data: Buffer, name: str) -> Buffer:
        """Returns where the result is."""
        self.steps.append(f"{move.collective} {name}")
        parts = self.mesh[move.dimension]
        chunk_bytes = move.chunk_elements * self.problem.element_bytes
        size_bytes = parts * chunk_bytes
        if move.packs:
            data = self._repack(data, size_bytes)
        reduces = move.collective in ("reduce-scatter", "all-reduce")  # in place
        result = data if reduces else self.temporary(size_bytes)
        # An all-gather is in place too: each GPU's shard counts as being in its chunk already.
        source = result if move.collective == "all-gather" else data
        source, result = (
            buffer._replace(size_bytes=size_bytes, chunk_bytes=chunk_bytes)
            for buffer in (source, result)
        )
        output = result if move.collective == "all-to-all" else None
        ranks = np.arange(self.problem.gpus).reshape(self.mesh)
        for group in np.moveaxis(ranks, move.dimension, -1).reshape(-1, parts).tolist():
            after = [self.ends[rank] for rank in group]
            ends = add_collective(
                self.plan, move.collective, source, after, output=output, ranks=group
            )
            for rank, end in zip(group, ends, strict=True):
                self.ends[rank] = end
        if not reduces:
            self._free(data)
        return self._repack(result, size_bytes) if move.unpacks else result

    def _repack(self, data: Buffer, size_bytes: int) -> Buffer:
        copy = self.temporary(size_bytes)
        reads, writes = ([Extent(buffer.address, size_bytes)] for buffer in (data, copy))
        kernel = streaming_kernel("repack", size_bytes // self.problem.element_bytes, reads, writes)
        for gpu in self.plan.parts:
            self.ends[gpu.rank] = launch(gpu, kernel, self.ends[gpu.rank], source="repack")
        self._free(data)
        return copy

    def multiply(self, a: Matrix, b: Matrix, buffers: tuple[Buffer, Buffer, Buffer]) -> list[int]:
        """Returns each GPU's FLOPs."""
        self.steps.append("multiply")
        flops = [0] * self.problem.gpus
        for gpu in self.plan.parts:
            for left, right in zip(a.tiles_of(gpu.rank), b.tiles_of(gpu.rank), strict=False):
                m, k, _, n = (span.size for span in (*a.spans(left), *b.spans(right)))
                widths = (columns * self.problem.element_bytes for columns in (k, n, n))
                blocks = [
                    Block(gpu.rank, buffer.address, rows, width, width)
                    for buffer, rows, width in zip(buffers, (m, k, m), widths, strict=True)
                ]
                kernel = self.gemms.kernel(Multiply(blocks[0], blocks[1], blocks[2], adds=False))
                self.ends[gpu.rank] = launch(gpu, kernel, self.ends[gpu.rank])
                flops[gpu.rank] = 2 * m * n * k
        self._free(*buffers[:2])
        return flops
