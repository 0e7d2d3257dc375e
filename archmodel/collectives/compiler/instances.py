"""Run n copies of a program side by side, each on its own channels and 1/n of the data.

A buffer is cut into stripes. Each stripe becomes n stripes in a row, one for each instance.
"""

from collections.abc import Iterator
from dataclasses import replace

from archmodel.collectives.program import (
    CUSTOM,
    MAX_COUNT,
    Block,
    Buffer,
    Dependency,
    Place,
    Program,
    Rank,
)
from archmodel.collectives.source import Source, Transfer
from archmodel.trace.model import ALL_REDUCE


def stripe_chunks(source: Source) -> int:
    """A rank's share is a stripe, because a chunk's position says whose it is."""
    layout = source.layout
    if source.instances == 1:
        return layout.chunks
    if layout.collective == CUSTOM:  # any position may have a meaning
        return 1
    share = layout.chunks_per_rank
    if layout.collective == ALL_REDUCE and (
        layout.chunks % layout.gpus
        or any(_run_length(one, share) < one.count for one in source.operations)
    ):
        return layout.chunks  # no position has a meaning, so no step need be cut
    return share


def cut_operations(source: Source, stripe: int) -> Iterator[Transfer]:
    """Cut operations at the ends of stripes, and at the most chunks that a step can move."""
    for rest in source.operations:
        while rest.count:
            count = min(_run_length(rest, stripe), MAX_COUNT)
            yield rest.part(0, count)
            rest = rest.part(count, rest.count - count)


def _run_length(operation: Transfer, stripe: int) -> int:
    places = (operation.source, operation.destination)
    room = (stripe - place.offset % stripe for place in places if place.buffer != Buffer.scratch)
    return min([operation.count, *room])


def replicate(program: Program, instances: int, stripe: int) -> Program:
    channels = program.channels

    def copy(rank: Rank, block: Block, instance: int) -> Block:
        def move(place: Place | None) -> Place | None:
            if place is None:
                return None
            size = rank.scratch_chunks if place.buffer is Buffer.scratch else stripe
            number, within = divmod(place.offset, size)
            return Place(place.buffer, (number * instances + instance) * size + within)

        def follow(after: Dependency | None) -> Dependency | None:
            return after and after._replace(block=instance * len(rank.blocks) + after.block)

        steps = tuple(
            step._replace(
                source=move(step.source),
                destination=move(step.destination),
                after=follow(step.after),
            )
            for step in block.steps
        )
        return block._replace(channel=instance * channels + block.channel, steps=steps)

    ranks = tuple(
        Rank(
            tuple(copy(rank, block, one) for one in range(instances) for block in rank.blocks),
            rank.scratch_chunks * instances,
        )
        for rank in program.ranks
    )
    layout = replace(program.layout, chunks=program.chunks * instances)
    return replace(program, layout=layout, ranks=ranks)
