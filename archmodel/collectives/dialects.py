"""The two runtimes that read MSCCL XML: their spellings and their limits."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from archmodel.collectives.program import (
    CUSTOM,
    MAX_COUNT,
    MAX_PEERS_PER_CHANNEL,
    NO_PEER,
    Kind,
    Program,
)
from archmodel.errors import InputError, did_you_mean, warn
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER
from archmodel.units import format_size

# Both runtimes hold these in fields of a fixed size, and most of them wrap round in silence.
MAX_XML_ELEMENTS = 4095  # <algo>, every <gpu>, and the blocks and steps of one rank
MAX_AWAITED_BLOCK = 127
MAX_OFFSET = 32767
WARP_THREADS = 32

MSCCL_DEFAULT_MAX_BYTES = (128 << 20) - 1
BEYOND_ANY_BUFFER_BYTES = 1 << 40
MAX_SCRATCH_BYTES = 64 << 30  # our own bound: more leaves a GPU no room for the buffers


class Dialect(NamedTuple):
    name: str
    collectives: dict[str, str]  # our name, and the value of `coll`
    max_steps: int  # in a block, nops included
    max_blocks: int  # on a rank
    max_channels: int
    # MSCCL always has a `maxBytes`, which it excludes, and for which it allocates scratch at start.
    # RCCL includes it, takes 0 for no limit, and allocates for each call.
    needs_bound: bool

    def misfits(self, program: Program) -> Iterator[str]:
        """Why this runtime would refuse the program, or run it wrongly."""
        if program.collective not in self.collectives:
            yield f"{self.name} has no {program.collective} collective"
        for what, count, most in self._counts(program):
            if count > most:
                yield f"{count} {what}, and {self.name} allows {most}"
        yield from self._step_misfits(program)
        if self.needs_bound:
            yield from self._header_misfits(program)

    def window(self, program: Program) -> tuple[int | None, int | None]:
        """`minBytes` and `maxBytes`, such that `program.max_bytes` is the greatest size."""
        least, most = program.min_bytes, program.max_bytes
        if not self.needs_bound:
            return least or 0, most or 0
        return least, None if most is None else (most or BEYOND_ANY_BUFFER_BYTES) + 1

    def greatest_bytes(self, program: Program) -> int | None:
        """The last size for which this runtime would choose the program, if there is one."""
        if program.max_bytes is None and self.needs_bound:
            return MSCCL_DEFAULT_MAX_BYTES
        return program.max_bytes or None

    def reserved_bytes(self, program: Program) -> int:
        """The scratch that it allocates when it loads the program."""
        most = self.greatest_bytes(program) or BEYOND_ANY_BUFFER_BYTES
        return most * program.scratch_chunks // program.chunks if self.needs_bound else 0

    def _header_misfits(self, program: Program) -> Iterator[str]:
        if (program.threads or 0) % WARP_THREADS:
            yield f"nthreads is {program.threads}, and {self.name} needs a multiple of 32"
        if program.max_bytes is None and (program.min_bytes or 0) > MSCCL_DEFAULT_MAX_BYTES:
            yield f"without a maxBytes, {self.name} stops below its minBytes; give --max-bytes"
        if program.max_bytes == 0 and program.scratch_chunks:
            yield f"{self.name} allocates scratch for maxBytes, so it needs one; give --max-bytes"
        elif (size_bytes := self.reserved_bytes(program)) > MAX_SCRATCH_BYTES:
            yield (
                f"{self.name} would allocate {format_size(size_bytes)} of scratch for its "
                "maxBytes; give a lower --max-bytes"
            )

    def _step_misfits(self, program: Program) -> Iterator[str]:
        for position, step in program.steps():
            offset = max((p.offset for p in (step.source, step.destination) if p), default=0)
            if offset > MAX_OFFSET:
                yield f"{position} has the offset {offset}, and {self.name} allows {MAX_OFFSET}"
            if step.after and step.after[0] > MAX_AWAITED_BLOCK:
                yield (
                    f"{position} waits for block {step.after[0]}, and {self.name} can wait only "
                    f"for those up to {MAX_AWAITED_BLOCK}"
                )
            if position.step and not step.after and step.kind is not Kind.NOP:
                before = program.block_at(position).steps[position.step - 1]
                if before.kind is Kind.NOP and before.after:
                    yield f"{position} follows a nop, so {self.name} needs it to have a depid"

    def _counts(self, program: Program) -> Iterator[tuple[str, int, int]]:
        yield "channels", program.channels, self.max_channels
        for rank, share in enumerate(program.ranks):
            yield f"blocks on rank {rank}", len(share.blocks), self.max_blocks
            elements = 1 + program.gpus + sum(1 + len(block.steps) for block in share.blocks)
            yield f"XML elements for rank {rank} to load", elements, MAX_XML_ELEMENTS
            peers: Counter[str] = Counter()
            for number, block in enumerate(share.blocks):
                where = f"rank {rank}, block {number}"
                yield f"steps in {where}", len(block.steps), self.max_steps
                count = max((step.count for step in block.steps), default=0)
                yield f"chunks in a step of {where}", count, MAX_COUNT
                channel = f"blocks on channel {block.channel} of rank {rank}"
                peers[f"sending {channel}"] += block.send_peer != NO_PEER
                peers[f"receiving {channel}"] += block.receive_peer != NO_PEER
            yield from ((what, count, MAX_PEERS_PER_CHANNEL) for what, count in peers.items())


_SHARED = {ALL_REDUCE: "allreduce", ALL_GATHER: "allgather", ALL_TO_ALL: "alltoall"}

DIALECTS = {
    "msccl": Dialect(
        "MSCCL",
        _SHARED | {REDUCE_SCATTER: "reduce_scatter", CUSTOM: "custom"},
        max_steps=256,
        max_blocks=216,
        max_channels=32,
        needs_bound=True,
    ),
    "rccl": Dialect(
        "RCCL",
        _SHARED | {REDUCE_SCATTER: "reducescatter"},
        max_steps=64,
        max_blocks=64,
        max_channels=128,
        needs_bound=False,
    ),
}


def find_dialect(name: str) -> Dialect:
    if name.lower() not in DIALECTS:
        raise InputError(f"unknown dialect {name!r}{did_you_mean(name, DIALECTS)}")
    return DIALECTS[name.lower()]


def warn_if_passed_over(program: Program, sizes_bytes: Iterable[int], name: object) -> None:
    """We run a program at any size, but a runtime calls its own library at these."""
    least, most = program.min_bytes or 0, program.max_bytes or BEYOND_ANY_BUFFER_BYTES
    if outside := [format_size(size) for size in sizes_bytes if not least <= size <= most]:
        warn(
            f"{name}: a runtime would not choose it for {', '.join(outside)}, "
            "outside its minBytes and maxBytes"
        )
