"""A program before compilation: the copies and reductions that its author asked for, in order."""

from dataclasses import dataclass
from typing import NamedTuple

from archmodel.collectives.program import BufferLayout, Place, Protocol


class Transfer(NamedTuple):
    """`count` chunks go from `source` on `sender` to `destination` on `receiver`."""

    reduces: bool  # they are added to the destination, rather than stored over it
    sender: int
    source: Place
    receiver: int
    destination: Place
    count: int  # type: ignore[assignment]
    channel: int | None  # the scheduling hints
    send_block: int | None
    receive_block: int | None
    line: str  # where the author wrote it

    def part(self, first: int, count: int) -> "Transfer":
        return self._replace(
            source=self.source.plus(first), destination=self.destination.plus(first), count=count
        )


@dataclass(frozen=True)
class Source:
    name: str
    layout: BufferLayout
    protocol: Protocol
    instances: int
    operations: tuple[Transfer, ...]
    scratch_chunks: tuple[int, ...]  # by rank
    folded: bool = False  # each operation stands for all its turns; see compiler/folding.py
