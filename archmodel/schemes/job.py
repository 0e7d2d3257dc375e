"""What a scheme is asked to run."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

from archmodel.collectives.chunks import chunk_size
from archmodel.collectives.program import Program
from archmodel.collectives.runtime import IN_SWITCH, algorithm_for
from archmodel.collectives.verifier import verify
from archmodel.errors import (
    InputError,
    NotApplicableError,
    StallError,
    WrongProgramError,
    did_you_mean,
)
from archmodel.machine.model import Machine
from archmodel.trace.model import (
    ALL_GATHER,
    ALL_REDUCE,
    COLLECTIVES,
    NO_COLLECTIVE,
    REDUCE_SCATTER,
    Extent,
    Kernel,
    Trace,
)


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
            require_sound(self.collective, chunk_bytes=1)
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


@lru_cache(maxsize=8)
def require_sound(program: Program, chunk_bytes: int) -> None:
    for failure in verify(program, chunk_bytes):
        error = StallError if failure.check == "deadlock" else WrongProgramError
        raise error(f"{program.name}: {failure}")
