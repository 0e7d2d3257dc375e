"""Compile a traced chunk program to thread blocks. The passes run in the order of `compile`."""

from archmodel.collectives.compiler import emit, fusion, graph, instances, ordering, placement
from archmodel.collectives.program import Program
from archmodel.collectives.source import Source

DEFAULT_MAX_BLOCKS = 64  # for one rank; both runtimes accept this many


def compile(
    source: Source,
    *,
    fuse: bool = True,
    reorder: bool = True,
    prune: bool = True,
    hoist: bool = True,
    max_blocks: int = DEFAULT_MAX_BLOCKS,
) -> Program:
    """Each optimisation can be switched off; none changes the result.

    fuse: a receive and the send that forwards it become one step (`rcs`, `rrs`, `rrcs`).
    reorder: steps run by their depth in the dependency graph, not as they were written.
    prune: a dependency that others imply is dropped.
    hoist: a run of local reductions waits once, so that the runtime can merge it.
    """
    stripe_chunks = instances.stripe_chunks(source)
    instructions = graph.build(instances.cut_operations(source, stripe_chunks))
    if fuse:
        fusion.find_forwards(instructions)
    blocks = placement.assign(instructions, source.layout.gpus, max_blocks // source.instances)
    order = ordering.schedule(instructions, source.protocol.messages_in_flight, reorder)
    fusion.drop_dead_stores(order, source.layout)
    ranks = emit.ranks(order, blocks, source.scratch_chunks, prune=prune, hoist=hoist)
    program = Program(source.name, source.layout, source.protocol, ranks)
    return instances.replicate(program, source.instances, stripe_chunks)
