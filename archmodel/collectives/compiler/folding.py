"""Compile only rank 0 of an algorithm that is alike on every rank.

The source holds one of each set of operations that are turns of one another. Each end of such an
operation is turned to lie on rank 0. What rank 0 sends d ranks down then meets what it receives
from d ranks up, as in a mirrored plan, and the usual passes run on that one rank.
"""

from archmodel.collectives.compiler.graph import Instruction
from archmodel.collectives.program import BufferLayout


def fold(instructions: list[Instruction], layout: BufferLayout) -> None:
    for one in instructions:
        distance = (one.operation.sender - one.operation.receiver) % layout.gpus
        one.operation = one.operation._replace(sender=distance, receiver=-distance % layout.gpus)
        one.source = one.source and layout.turned(one.source, -one.rank)
        one.destination = one.destination and layout.turned(one.destination, -one.rank)
        one.rank = 0
