"""Compile a traced chunk program to thread blocks. The passes run in the order of `compile`."""

from collections.abc import Collection

from archmodel.collectives.compiler import (
    emit,
    folding,
    fusion,
    graph,
    instances,
    ordering,
    placement,
)
from archmodel.collectives.program import Program
from archmodel.collectives.source import Source

DEFAULT_MAX_BLOCKS = 64  # for one rank; both runtimes accept this many

# The optimisations. Any can be left out, and none changes what a program computes.
PASSES = (
    "fusion",  # a receive and the send that forwards it become one step: rcs, rrs or rrcs
    "reordering",  # steps run by their depth in the dependency graph, not as they were written
    "pruning",  # a dependency that others imply is dropped
    "hoisting",  # a run of local reductions waits once, so that the runtime can merge it
)


def compile(
    source: Source, passes: Collection[str] = PASSES, max_blocks: int = DEFAULT_MAX_BLOCKS
) -> Program:
    stripe_chunks = instances.stripe_chunks(source)
    instructions = graph.build(instances.cut_operations(source, stripe_chunks))
    if source.folded:
        folding.fold(instructions, source.layout)
    graph.link(instructions)
    if "fusion" in passes:
        fusion.find_forwards(instructions)
    blocks = placement.assign(instructions, source.layout.gpus, max_blocks // source.instances)
    capacity = source.protocol.messages_in_flight
    order = ordering.schedule(instructions, capacity, reorder="reordering" in passes)
    fusion.drop_dead_stores(order, source.layout)
    ranks = emit.ranks(
        order, blocks, source.scratch_chunks, prune="pruning" in passes, hoist="hoisting" in passes
    )
    if source.folded:
        return Program(source.name, source.layout, source.protocol, ranks[:1]).unfolded()
    program = Program(source.name, source.layout, source.protocol, ranks)
    return instances.replicate(program, source.instances, stripe_chunks)
