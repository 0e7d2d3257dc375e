"""The two runtimes that read MSCCL XML: their spellings and their limits."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from archmodel.collectives.program import CUSTOM, MAX_COUNT, MAX_PEERS_PER_CHANNEL, NO_PEER, Program
from archmodel.errors import InputError, did_you_mean
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER


class Dialect(NamedTuple):
    name: str
    collectives: dict[str, str]  # our name, and the value of `coll`
    max_steps: int  # in a block, nops included
    max_blocks: int  # on a rank
    max_channels: int
    needs_window: bool  # `minBytes` and `maxBytes` must be present
    unbounded_bytes: int  # the `maxBytes` that sets no limit

    def misfits(self, program: Program) -> Iterator[str]:
        """Why this runtime would refuse the program."""
        if program.collective not in self.collectives:
            yield f"{self.name} has no {program.collective} collective"
        for what, count, most in self._counts(program):
            if count > most:
                yield f"{count} {what}, and {self.name} allows {most}"

    def _counts(self, program: Program) -> Iterator[tuple[str, int, int]]:
        yield "channels", program.channels, self.max_channels
        for rank, share in enumerate(program.ranks):
            yield f"blocks on rank {rank}", len(share.blocks), self.max_blocks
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
        needs_window=False,
        unbounded_bytes=1 << 62,
    ),
    "rccl": Dialect(
        "RCCL",
        _SHARED | {REDUCE_SCATTER: "reducescatter"},
        max_steps=64,
        max_blocks=64,
        max_channels=128,
        needs_window=True,
        unbounded_bytes=0,
    ),
}


def find_dialect(name: str) -> Dialect:
    if name.lower() not in DIALECTS:
        raise InputError(f"unknown dialect {name!r}{did_you_mean(name, DIALECTS)}")
    return DIALECTS[name.lower()]
