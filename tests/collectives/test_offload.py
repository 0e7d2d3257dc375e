from collections import Counter

import numpy as np
import pytest
from support.chunk_programs import interpret, random_inputs, random_program

from archmodel.collectives import compiler, contents, library, offload
from archmodel.collectives.language import AllReduce, Buffer, ChunkProgram, chunk
from archmodel.errors import NotApplicableError

ALGORITHMS = [(name, one) for name in library.COLLECTIVES for one in library.algorithms(name)]


def outputs_of(table, inputs, seed):
    """Stores and DMA transfers land in a random order, on memory that knows only addresses."""
    rng, layout = np.random.default_rng(seed), table.layout
    chunks = [np.split(own, layout.buffer_chunks(Buffer.input)) for own in inputs]
    memory, counted = {}, Counter()
    pending = [
        (target, lambda data=data: data)
        for share, own in zip(table.ranks, chunks, strict=True)
        for target, data in zip(share.stores, own, strict=True)
    ]
    while pending:
        target, read = pending.pop(rng.integers(len(pending)))
        cell = table.ranks[target.rank].cells[target.cell]
        address = target.rank, cell.place
        memory[address] = read() + (memory.get(address, 0) if cell.updates > 1 else 0)
        counted[target] += 1
        if counted[target] == cell.updates:
            pending += [(peer, lambda address=address: memory[address]) for peer in cell.sends]
    unwritten = np.zeros_like(chunks[0][0])
    return [
        np.concatenate(
            [
                memory.get((rank, at), unwritten)
                for at in contents.places(layout, rank, Buffer.output)
            ]
        )
        for rank in range(layout.gpus)
    ]


def assert_same_outputs(program):
    table = offload.derive(program)
    inputs = random_inputs(program.gpus, program.layout.buffer_chunks(Buffer.input))
    expected = [output for _, output in interpret(program, inputs)]
    for seed in range(3):
        assert np.array_equal(outputs_of(table, inputs, seed), expected)


@pytest.mark.parametrize(("collective", "algorithm"), ALGORITHMS)
def test_the_map_of_a_library_algorithm_computes_the_same(collective, algorithm):
    assert_same_outputs(library.build(collective, algorithm, 8, gpus_per_node=2, instances=1))


def test_a_random_program_is_refused_or_computes_the_same():
    accepted = 0
    for seed in range(100):
        try:
            assert_same_outputs(compiler.compile(random_program(seed)[0].source()))
            accepted += 1
        except NotApplicableError:
            pass
    assert 10 < accepted < 90


def test_the_ring_gives_the_papers_map():
    table = offload.derive(library.build("reduce-scatter", "ring", 4))
    share = table.ranks[2]
    assert table.symmetric
    assert share.order == (3, 0, 1, 2)
    assert [share.stores[index].rank for index in share.order] == [1, 2, 2, 2]  # remote_map first
    cells = [(c.place.offset, c.updates, [to.rank for to in c.sends]) for c in share.cells]
    assert cells == [(0, 2, [1]), (1, 2, [1]), (2, 2, [])]


def test_staging_in_scratch_becomes_updates_at_the_owner():
    table = offload.derive(library.build("reduce-scatter", "all-pairs", 4))
    assert table.scratch_chunks == 0
    assert {(cell.updates, cell.sends) for cell in table.ranks[0].cells} == {(4, ())}


def test_an_exchange_that_both_sends_and_adds_to_a_chunk_is_refused():
    with ChunkProgram("butterfly", AllReduce(2, 1, inplace=True)) as traced:
        received = [chunk(1 - rank, Buffer.input, 0).copy(rank, "theirs") for rank in range(2)]
        for rank in range(2):
            chunk(rank, Buffer.input, 0).reduce(received[rank])
    with pytest.raises(NotApplicableError, match=r"input\[0\] is added to at rank 0.* also sent"):
        offload.derive(compiler.compile(traced.source()))
