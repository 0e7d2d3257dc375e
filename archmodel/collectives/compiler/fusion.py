"""Fuse a receive with the send that forwards it, so that the data stays in registers."""

from archmodel.collectives import contents
from archmodel.collectives.compiler.graph import Instruction, heights
from archmodel.collectives.program import BufferLayout, Kind


def find_forwards(instructions: list[Instruction]) -> None:
    """Pair each receive with the send of its chunks that has the longest path ahead.

    Later passes undo a pair that no channel or order can hold.
    """
    height = heights(instructions)
    for receive in instructions:
        if receive.kind.receives:
            sends = [reader for reader in receive.readers if _forwards(receive, reader)]
            receive.forward = max(sends, key=lambda send: height[send.number], default=None)


def _forwards(receive: Instruction, send: Instruction) -> bool:
    def agree(first: int | None, second: int | None) -> bool:
        return first is None or second is None or first == second

    return (
        send.kind is Kind.SEND
        and send.producers == {receive}
        and send.operation.count == receive.operation.count
        and agree(send.operation.channel, receive.operation.channel)
        and agree(send.block_hint, receive.block_hint)
    )


def drop_dead_stores(order: list[Instruction], layout: BufferLayout) -> None:
    """A partial sum that is only passed on need not be stored: `rrcs` becomes `rrs`."""
    live = {
        (rank, place)
        for rank in {one.rank for one in order}
        for place in contents.results(layout, rank)
    }
    for one in reversed(order):
        written = one.slots(one.destination)
        if one.kind is Kind.RECEIVE_REDUCE_COPY and one.readers == [one.forward]:
            one.stores = not live.isdisjoint(written)
        live.difference_update(written)


def step_kind(one: Instruction) -> Kind:
    if not one.forward:
        return one.kind
    if one.kind is Kind.RECEIVE:
        return Kind.RECEIVE_COPY_SEND
    return Kind.RECEIVE_REDUCE_COPY_SEND if one.stores else Kind.RECEIVE_REDUCE_SEND
