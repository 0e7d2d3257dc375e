"""A finished plan: the only thing that the engine runs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from archmodel.machine.model import Machine
from archmodel.plan.tables import Pool


class Buffer(NamedTuple):
    """A named range, at the same address on every GPU."""

    name: str
    address: int
    size_bytes: int
    # One chunk for each rank. A mirrored packet to rank d comes back d chunks earlier.
    # 0 if the layout is the same from every rank's point of view, as a FIFO's is.
    chunk_bytes: int = 0
    watched: bool = False  # the data audit follows its bytes

    @property
    def end(self) -> int:
        return self.address + self.size_bytes


class Contents(NamedTuple):
    """These bytes are the sum, once each, of what `ranks` contribute for `origin` onwards."""

    address: int
    size_bytes: int
    ranks: tuple[int, ...]
    origin: int
    reused: bool = False  # an earlier stage has computed with what they held before


class Tokens(NamedTuple):
    """Vectors of one size, end to end, that each stand for another token."""

    address: int
    vector_bytes: int
    origins: NDArray[np.int64]  # [vector]
    ranks: NDArray[np.int64]  # [vector, term]: who contributes to it; negative for nobody

    def each(self) -> Iterator[Contents]:
        for number, (origin, ranks) in enumerate(zip(self.origins, self.ranks, strict=True)):
            address = self.address + number * self.vector_bytes
            yield Contents(address, self.vector_bytes, tuple(ranks[ranks >= 0]), int(origin))


class StageLabel(NamedTuple):
    kernel: str
    collective: str


class Surveying(NamedTuple):
    """Asks the engine for a `Survey` of each GPU."""

    edges: tuple[int, ...]  # rising addresses, between which bytes are counted apart
    stride: int  # one line in so many is sampled


@dataclass(frozen=True, eq=False)
class GpuPlan:
    """Steps are sorted by task; accesses, waits and signals by step, with loads first."""

    rank: int
    tasks: NDArray[np.void]
    steps: NDArray[np.void]
    accesses: NDArray[np.void]
    waits: NDArray[np.void]
    signals: NDArray[np.void]
    tiles: NDArray[np.void]
    initial: tuple[Contents, ...]  # for the data audit
    expected: tuple[Contents, ...]
    made_tokens: tuple[Tokens, ...] = ()  # what a kernel makes for these bytes has their origins
    expected_tokens: tuple[Tokens, ...] = ()

    def all_expected(self) -> Iterator[Contents]:
        yield from self.expected
        for tokens in self.expected_tokens:
            yield from tokens.each()


@dataclass(frozen=True, eq=False)
class Plan:
    machine: Machine
    gpus: int
    mirrored: bool
    parts: tuple[GpuPlan, ...]  # one for each GPU; only rank 0's if mirrored
    buffers: tuple[Buffer, ...]
    pools: tuple[Pool, ...]
    sources: tuple[str, ...]  # labels of DRAM traffic
    phases: tuple[str, ...]  # labels of tasks
    counters: tuple[object, ...]  # their names, for the stall report
    policy: str  # the scheme's arbiter, unless `arbiter.policy` names another
    stages: tuple[StageLabel, ...] = ()  # by the tasks' `stage`; empty if it came from no trace
    remarks: tuple[str, ...] = ()  # warnings: where the scheme did not do what was asked
    notes: tuple[str, ...] = ()  # what it chose, such as its kernels
    survey: Surveying | None = None

    def places_of(self, task: np.void) -> int:
        """How many workgroups like this one run at once: a wave."""
        return self.pools[task["pool"]].units * max(int(task["resident"]), 1)
