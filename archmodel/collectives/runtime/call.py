"""One call of a collective: who takes part, on which bytes, and how it joins the rest of a plan."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from archmodel.collectives.chunks import Span, chunk_of
from archmodel.plan import Access, Buffer, GpuBuilder, PlanBuilder, Wait
from archmodel.plan.software import launched


@dataclass(frozen=True)
class Call:
    """Ranks count within the group; `gpus` gives each one's GPU in the plan."""

    plan: PlanBuilder
    gpus: tuple[int, ...]
    input: Buffer  # both are full buffers; a rank's shard is its own chunk of one
    output: Buffer
    part: Span | None  # of every chunk
    pool: int
    launch: bool
    number: int  # sets its counters and staging apart from other calls'

    @property
    def size(self) -> int:
        return len(self.gpus)

    @property
    def builders(self) -> Sequence[GpuBuilder]:
        """By rank; only rank 0's if the plan is mirrored."""
        return self.plan.parts if self.plan.mirrored else [self.plan.parts[g] for g in self.gpus]

    @property
    def units(self) -> int:
        return self.plan.units_of(self.pool)

    @property
    def size_bytes(self) -> int:
        return sum(self.chunk(self.input, rank).size_bytes for rank in range(self.size))

    def chunk(self, buffer: Buffer, rank: int) -> Span:
        whole = chunk_of(buffer, rank)
        return whole.part(*self.part) if self.part else whole

    def counter(self, *name: Hashable, count: int = 1) -> int:
        return self.plan.counter((f"collective {self.number}", *name), count)

    def staging(self, purpose: str, size_bytes: int, chunk_bytes: int = 0) -> Buffer:
        name = f"{purpose} of collective {self.number}"
        return self.plan.buffer(
            name, max(size_bytes, 1), chunk_bytes=chunk_bytes, watched=self.input.watched
        )

    def access(self, address: int, run: "Run") -> Access:
        """A run of pieces, counted from `address`."""
        cached, piece_bytes = self.plan.machine.collective.cached, run.piece_bytes
        return Access(address + run.offset, piece_bytes, repeat_stride=piece_bytes, cached=cached)

    def launched(self, gpu: GpuBuilder, after: Wait | None, start_ns: float = 0) -> Wait:
        return launched(gpu, after, start_ns=start_ns) if self.launch else gpu.host(after)


class Run(NamedTuple):
    """`repeat` equal pieces, end to end."""

    offset: int
    piece_bytes: int
    repeat: int


def runs(size_bytes: int, piece_bytes: int) -> Iterator[Run]:
    """The whole pieces, then the rest."""
    repeat, rest_bytes = divmod(size_bytes, piece_bytes)
    if repeat:
        yield Run(0, piece_bytes, repeat)
    if rest_bytes:
        yield Run(repeat * piece_bytes, rest_bytes, 1)


def shares(size_bytes: int, count: int, unit_bytes: int) -> list[Span]:
    """Offsets and sizes of up to `count` nearly equal shares that start on whole units."""
    units = -(-size_bytes // unit_bytes)
    count = max(1, min(count, units))
    edges = [min(units * index // count * unit_bytes, size_bytes) for index in range(count + 1)]
    return [Span(edges[index], edges[index + 1] - edges[index]) for index in range(count)]
