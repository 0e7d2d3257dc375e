"""What a scheme is asked to run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from archmodel.collectives.chunks import chunk_size
from archmodel.collectives.program import Program
from archmodel.collectives.runtime import IN_SWITCH, algorithm_for
from archmodel.collectives.verifier import verify
from archmodel.errors import (
    NotApplicableError,
    StallError,
    WrongProgramError,
)
from archmodel.machine.model import Machine
from archmodel.plan import PlanBuilder, Wait
from archmodel.schemes.kernels import one_launch
from archmodel.schemes.stages import Collective, Stage
from archmodel.trace.model import (
    ALL_REDUCE,
    Extent,
    Kernel,
    Trace,
)

Waits = Sequence[Wait | None]  # one for each simulated GPU


@dataclass(frozen=True, eq=False)
class Job:
    """One stage, and the plan that it is to be added to once `start` holds.

    An `independent` collective has a buffer of its own, by default as large as the operand.
    """

    trace: Trace
    stage: Stage
    plan: PlanBuilder
    start: Waits
    independent: bool = False

    def __post_init__(self) -> None:
        if isinstance(self.collective, Program):
            self.collective.require_gpus(self.gpus)
            require_sound(self.collective, chunk_bytes=1)

    @property
    def machine(self) -> Machine:
        return self.plan.machine

    @property
    def gpus(self) -> int:
        return self.plan.gpus

    @property
    def kernel(self) -> Kernel:
        return self.stage.kernel

    @property
    def collective(self) -> Collective:
        return self.stage.collective

    @property
    def kind(self) -> str:
        return self.stage.kind

    @property
    def gathers(self) -> bool:
        return self.stage.gathers

    @property
    def reduces(self) -> bool:
        return self.stage.reduces

    @property
    def extent(self) -> Extent:
        return self.stage.extent

    @property
    def in_place(self) -> bool:
        """Whether the result replaces the input. An all-gather always fills the kernel's own."""
        if self.reduces and isinstance(self.collective, Program):
            return self.collective.layout.in_place
        return self.reduces or self.gathers

    @property
    def is_cut_whole(self) -> bool:
        """Whether a piece is one run of rows. Where ranks own chunks, it is a slice of each."""
        return self.kind == ALL_REDUCE

    @property
    def cut_bytes(self) -> int:
        """The length that a scheme cuts into pieces."""
        size_bytes = self.extent.size_bytes
        return size_bytes if self.is_cut_whole else self.chunk_bytes(size_bytes)

    def retiled(self, chunks: int | None = None, units: int | None = None) -> "Job":
        """With the library's kernel for one launch on `units`, whose tiles fit `chunks` chunks.
        By default these are the ranks' own, if pieces are cut from them."""
        chunks = chunks or (1 if self.is_cut_whole or self.independent else self.gpus)
        kernel = one_launch(self.plan, self.kernel, chunks, units)
        return replace(self, stage=replace(self.stage, kernel=kernel))

    def say_nothing_overlaps(self, why: str) -> None:
        self.plan.notes.append(f"overlaps nothing in {self.kernel.name}: {why}")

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


@lru_cache(maxsize=8)
def require_sound(program: Program, chunk_bytes: int) -> None:
    for failure in verify(program, chunk_bytes):
        error = StallError if failure.check == "deadlock" else WrongProgramError
        raise error(f"{program.name}: {failure}")
