"""The parts of a stage that all schemes share: its buffers and its collective."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

from archmodel.collectives.chunks import Span, contributed, promised
from archmodel.collectives.program import Program
from archmodel.collectives.runtime import add_collective, is_symmetric
from archmodel.plan import Buffer, GpuBuilder
from archmodel.schemes.job import Job, Waits, require_sound
from archmodel.schemes.stages import Stage
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE


class NotSymmetric(Exception):
    """The ranks of this stage differ, so the driver starts again with all of them."""


class Piece(NamedTuple):
    """What one call of the collective moves: a buffer, or the same part of each of its chunks."""

    buffer: Buffer
    output: Buffer | None = None  # where it ends, if it does not run in place
    part: Span | None = None


class Draft:
    """A job with its buffers declared in the plan.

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
        policy: str | None = None,
    ) -> None:
        self.job, self.algorithm = job, algorithm
        self.lengths = lengths = list(lengths) or [job.cut_bytes]
        sizes = lengths if job.is_cut_whole else [job.extent.size_bytes]
        symmetric = symmetric and all(
            is_symmetric(job.machine, job.collective, job.gpus, n, job.chunk_bytes(n), algorithm)
            for n in set(sizes)
        )
        self.plan, self.gpus, self.start = job.plan, job.plan.parts, job.start
        if self.plan.mirrored and not symmetric:
            raise NotSymmetric
        self.plan.policy = policy or self.plan.policy
        self.pieces = [self._declare(*span, in_place or job.in_place) for span in _spans(sizes)]
        if len(lengths) > len(sizes):
            self.pieces = [self.pieces[0]._replace(part=part) for part in _spans(lengths)]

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

    def gather_sums(self, after: Waits) -> Waits:
        """The library's all-gather, which turns a scheme's reduce-scatter into an all-reduce."""
        return add_collective(self.plan, ALL_GATHER, self.pieces[0].buffer, after)

    def finish(self, ends: Waits) -> Waits:
        """What a scheme returns: for each GPU, the moment at which the next stage may start."""
        return ends

    def _declare(self, offset: int, size_bytes: int, in_place: bool) -> Piece:
        """A buffer of the collective, and what the data audit is to find in it."""
        job, plan = self.job, self.plan
        chunk_bytes = job.chunk_bytes(size_bytes)
        address = None if job.independent else job.extent.address + offset
        earlier = list(plan.buffers)
        buffer = plan.buffer(
            f"data+{offset}", size_bytes, address=address, chunk_bytes=chunk_bytes, watched=True
        )
        if plan.mirrored and any(_turns_otherwise(buffer, other) for other in earlier):
            raise NotSymmetric
        output = None
        if not in_place:
            output = plan.buffer(
                f"received+{offset}", chunk_bytes * job.gpus, chunk_bytes=chunk_bytes, watched=True
            )
        for gpu in self.gpus:
            self._promise(gpu, buffer, output)
        return Piece(buffer, output)

    def _promise(self, gpu: GpuBuilder, buffer: Buffer, output: Buffer | None) -> None:
        job, shared = self.job, not self.job.independent
        stage = job.stage if shared else Stage(job.stage.position, job.kernel, job.collective)
        if (job.gathers or not shared) and not stage.writer:
            gpu.initial += contributed(job.kind, buffer, gpu.rank)
        if stage.written_after and not output:  # the audit sees only what is left at the end
            return
        result = ALL_REDUCE if stage.gathers_sum else job.collective
        for contents in promised(result, buffer, gpu.rank, job.gpus, output):
            gpu.expected.append(contents._replace(reused=stage.read_before and not output))


def _turns_otherwise(buffer: Buffer, other: Buffer) -> bool:
    """Whether a mirror could not tell which chunk an address of both belongs to."""
    overlaps = buffer.address < other.end and other.address < buffer.end
    return overlaps and buffer._replace(name=other.name) != other


def _spans(lengths: Sequence[int]) -> list[Span]:
    return [Span(end - n, n) for end, n in zip(accumulate(lengths), lengths, strict=True)]
