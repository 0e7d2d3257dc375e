"""What a scheme is asked to run, and the parts of a plan that all schemes share."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

from archmodel.collectives.chunks import Span, chunk_size, contributed, promised
from archmodel.collectives.program import (
    ALL_GATHER,
    ALL_REDUCE,
    ALL_TO_ALL,
    REDUCE_SCATTER,
    Program,
)
from archmodel.collectives.runtime import IN_SWITCH, add_collective, algorithm_for, is_symmetric
from archmodel.collectives.verifier import verify
from archmodel.errors import (
    InputError,
    NotApplicableError,
    StallError,
    WrongProgramError,
    did_you_mean,
)
from archmodel.machine.model import Machine
from archmodel.plan import Buffer, GpuBuilder, Plan, PlanBuilder, Wait, launch
from archmodel.trace.model import Extent, Kernel, Trace

NO_COLLECTIVE = "none"
COLLECTIVES = (ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL, NO_COLLECTIVE)
Waits = Sequence[Wait | None]  # one for each simulated GPU


@dataclass(frozen=True)
class Job:
    """A trace and one collective: an all-gather that fills the first input, or else a collective
    on the last output. An `independent` one moves as many bytes, but in a buffer of its own."""

    trace: Trace
    machine: Machine
    collective: str | Program
    all_gpus: bool = False
    independent: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.collective, Program):
            self.collective.require_gpus(self.gpus)
            _require_sound(self.collective, chunk_bytes=1)
        elif self.collective not in COLLECTIVES:
            hint = did_you_mean(self.collective, COLLECTIVES)
            raise InputError(f"unknown collective {self.collective}{hint}")
        if self.kind != NO_COLLECTIVE and self.gpus < 2:
            raise InputError(f"{self.trace.name}: {self.kind} needs at least 2 GPUs")

    @property
    def gpus(self) -> int:
        return self.trace.gpus

    @property
    def kind(self) -> str:
        collective = self.collective
        return collective.collective if isinstance(collective, Program) else collective

    @property
    def gathers(self) -> bool:
        """Whether the collective comes before the kernel."""
        return self.kind == ALL_GATHER

    @property
    def reduces(self) -> bool:
        return self.kind in (ALL_REDUCE, REDUCE_SCATTER)

    @property
    def in_place(self) -> bool:
        """Whether the result replaces the input. An all-gather always fills the kernel's own."""
        if self.reduces and isinstance(self.collective, Program):
            return self.collective.layout.in_place
        return self.reduces or self.gathers

    @cached_property
    def position(self) -> int:
        """Of the kernel that the collective feeds or follows."""
        operand = "input" if self.gathers else "output"
        able = [i for i, kernel in enumerate(self.trace.kernels) if getattr(kernel, operand)]
        if not able:
            raise InputError(
                f"{self.trace.name}: no kernel declares an {operand} for the {self.kind}; "
                "use --collective none"
            )
        return able[0] if self.gathers else able[-1]

    @property
    def kernel(self) -> Kernel:
        return self.trace.kernels[self.position]

    @property
    def extent(self) -> Extent:
        """The kernel's operand that the collective moves."""
        extent = self.kernel.input if self.gathers else self.kernel.output
        assert extent
        return extent

    @property
    def is_cut_whole(self) -> bool:
        """Whether a piece is one run of rows. Where ranks own chunks, it is a slice of each."""
        return self.kind == ALL_REDUCE

    @property
    def cut_bytes(self) -> int:
        """The length that a scheme cuts into pieces."""
        size_bytes = self.extent.size_bytes
        return size_bytes if self.is_cut_whole else self.chunk_bytes(size_bytes)

    def chunk_bytes(self, size_bytes: int) -> int:
        """One rank's share of a buffer."""
        if not isinstance(self.collective, Program):
            return chunk_size(size_bytes, self.gpus)
        return -(-self.collective.chunk_bytes(size_bytes) * self.collective.chunks // self.gpus)

    @property
    def uses_switch(self) -> bool:
        """Whether `collective.algorithm` has the switch add and multicast."""
        built_in = isinstance(self.collective, str)
        return built_in and algorithm_for(self.machine, self.kind) == IN_SWITCH

    def refuse_program(self, hardware: str) -> None:
        if isinstance(self.collective, Program):
            raise NotApplicableError(f"a collective program runs on compute units, not {hardware}")

    def refuse_kernel_only(self, engine: str) -> None:
        """Turn down a collective that only compute units can run."""
        self.refuse_program(engine)
        if self.uses_switch:
            raise NotApplicableError(f"an in-switch collective runs on compute units, not {engine}")

    def refuse_independent(self) -> None:
        if self.independent:
            raise NotApplicableError("it moves the GEMM's own data, which --independent does not")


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
            _require_sound(program, program.chunk_bytes(buffer.size_bytes))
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


@lru_cache(maxsize=8)
def _require_sound(program: Program, chunk_bytes: int) -> None:
    for failure in verify(program, chunk_bytes):
        error = StallError if failure.check == "deadlock" else WrongProgramError
        raise error(f"{program.name}: {failure}")


def _spans(lengths: Sequence[int]) -> list[Span]:
    return [Span(end - n, n) for end, n in zip(accumulate(lengths), lengths, strict=True)]
