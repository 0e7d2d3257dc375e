"""The parts of a plan that all schemes share: its buffers, its other kernels, its collective."""

from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from archmodel.collectives.chunks import Span, contributed, promised
from archmodel.collectives.program import Program
from archmodel.collectives.runtime import add_collective, is_symmetric
from archmodel.plan import Buffer, GpuBuilder, Plan, PlanBuilder, Wait, launch
from archmodel.schemes.job import Job, require_sound
from archmodel.trace.model import Kernel

Waits = Sequence[Wait | None]  # one for each simulated GPU


class Piece(NamedTuple):
    """What one call of the collective moves: a buffer, or the same part of each of its chunks."""

    buffer: Buffer
    output: Buffer | None = None  # where it ends, if it does not run in place
    part: Span | None = None


class Draft:
    """A job's plan with its buffers declared, and the kernels before the job's own launched.

    `lengths` cut `job.cut_bytes` into pieces. A scheme that treats ranks differently says that it
    is not `symmetric`, and one that never leaves the buffer that it runs `in_place`.
    """

    def __init__(
        self,
        job: Job,
        lengths: Sequence[int] = (),
        *,
        algorithm: str | None = None,
        symmetric: bool = True,
        in_place: bool = False,
        policy: str = "round-robin",
    ) -> None:
        self.job, self.algorithm = job, algorithm
        self.lengths = lengths = list(lengths) or [job.cut_bytes]
        sizes = lengths if job.is_cut_whole else [job.extent.size_bytes]
        symmetric = symmetric and all(
            is_symmetric(job.machine, job.collective, job.gpus, n, job.chunk_bytes(n), algorithm)
            for n in set(sizes)
        )
        self.plan = PlanBuilder(
            job.machine, job.gpus, symmetric=symmetric and not job.all_gpus, policy=policy
        )
        self.plan.reserve(job.trace.end_address)
        self.gpus = self.plan.parts
        self.pieces = [self._declare(*span, in_place or job.in_place) for span in _spans(sizes)]
        if len(lengths) > len(sizes):
            self.pieces = [self.pieces[0]._replace(part=part) for part in _spans(lengths)]
        earlier = job.trace.kernels[: job.position]
        self.start: Waits = [launch_all(gpu, earlier, None) for gpu in self.gpus]

    def collective(self, after: Waits, piece: int = 0, **transport: Any) -> Waits:
        """Run the collective on a piece. `transport` is as for `add_collective`."""
        buffer, output, part = self.pieces[piece]
        if isinstance(program := self.job.collective, Program):  # its FIFOs may be too shallow
            require_sound(program, program.chunk_bytes(buffer.size_bytes))
        return add_collective(
            self.plan,
            self.job.collective,
            buffer,
            after,
            output=output,
            part=part,
            algorithm=self.algorithm,
            **transport,
        )

    def finish(self, ends: Waits) -> Plan:
        """Launch the trace's remaining kernels after `ends`."""
        for gpu, end in zip(self.gpus, ends, strict=True):
            launch_all(gpu, self.job.trace.kernels[self.job.position + 1 :], end)
        return self.plan.build()

    def _declare(self, offset: int, size_bytes: int, in_place: bool) -> Piece:
        """A buffer of the collective, and what the data audit is to find in it."""
        job, plan = self.job, self.plan
        chunk_bytes = job.chunk_bytes(size_bytes)
        address = None if job.independent else job.extent.address + offset
        buffer = plan.buffer(
            f"data+{offset}", size_bytes, address=address, chunk_bytes=chunk_bytes, watched=True
        )
        output = None
        if not in_place:
            output = plan.buffer(
                f"received+{offset}", chunk_bytes * job.gpus, chunk_bytes=chunk_bytes, watched=True
            )
        for gpu in self.gpus:
            if job.independent or job.gathers:
                gpu.initial += contributed(job.kind, buffer, gpu.rank)
            gpu.expected += promised(job.collective, buffer, gpu.rank, job.gpus, output)
        return Piece(buffer, output)


def launch_all(
    gpu: GpuBuilder, kernels: Iterable[Kernel], after: Wait | None, source: str = "gemm"
) -> Wait | None:
    for kernel in kernels:
        after = launch(gpu, kernel, after, source=source)
    return after


def _spans(lengths: Sequence[int]) -> list[Span]:
    return [Span(end - n, n) for end, n in zip(accumulate(lengths), lengths, strict=True)]
