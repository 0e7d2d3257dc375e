import itertools
from collections import Counter

import numpy as np
import pytest
from support.chunk_programs import interpret, is_right, random_program

from archmodel.collectives import compiler, library, verifier
from archmodel.collectives.dialects import DIALECTS
from archmodel.collectives.language import AllGather, AllReduce, Buffer, ChunkProgram, Custom, chunk
from archmodel.errors import InputError, NotApplicableError

EVERY_CHOICE_OF_PASSES = [
    passes for count in range(5) for passes in itertools.combinations(compiler.PASSES, count)
]
ALGORITHMS = [(name, one) for name in library.COLLECTIVES for one in library.algorithms(name)]


def kinds(program, rank):
    return [" ".join(step.kind for step in block.steps) for block in program.ranks[rank].blocks]


def check_random_program(seed, choices):
    traced, inputs, expected = random_program(seed)
    for passes in choices:
        program = compiler.compile(traced.source(), passes, max_blocks=(64, 4)[seed % 2])
        assert np.array_equal(interpret(program, inputs, seed), expected), passes
        assert verifier.verify(program, chunk_bytes=4) == [], passes


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_compute_the_same_with_any_passes(seed):
    check_random_program(seed, EVERY_CHOICE_OF_PASSES)


def test_many_random_programs_compute_the_same_when_optimised():
    for seed in range(12, 130):
        check_random_program(seed, [compiler.PASSES])


def test_the_random_programs_use_every_kind_of_step():
    programs = (compiler.compile(random_program(seed)[0].source()) for seed in range(12))
    used = {step.kind for program in programs for _, step in program.steps()}
    assert used == {"s", "r", "rcs", "rrc", "rrs", "rrcs", "cpy", "re", "nop"}


@pytest.mark.parametrize(("collective", "algorithm"), ALGORITHMS)
@pytest.mark.parametrize(("gpus", "instances"), [(4, 3), (6, 1), (8, 1)])
def test_the_library_computes_what_numpy_does(collective, algorithm, gpus, instances):
    def build():
        return library.build(collective, algorithm, gpus, instances=instances, gpus_per_node=2)

    if algorithm == "halving-doubling" and gpus == 6:
        with pytest.raises(NotApplicableError, match="power of two"):
            build()
        return
    assert is_right(build())
    assert verifier.verify(build(), chunk_bytes=4096) == []


def test_a_ring_is_one_block_of_fused_steps():
    assert kinds(library.build("all-reduce", "ring", 4), 0) == ["s rrs rrs rrcs rcs rcs r"]
    assert kinds(library.build("reduce-scatter", "ring", 3, fuse=False), 0) == ["s rrc s rrc"]


@pytest.mark.parametrize("algorithm", ["ring", "direct", "all-pairs"])
def test_algorithms_that_can_be_mirrored_stay_symmetric(algorithm):
    assert library.build("all-reduce", algorithm, 5, instances=2).is_symmetric


def test_a_sum_that_is_read_again_is_stored():
    with ChunkProgram("kept", Custom(3, 1)) as traced:
        total = chunk(1, Buffer.input, 0).copy(1, "sum").reduce(chunk(0, Buffer.input, 0))
        total.copy(2, Buffer.output, 0)
        total.copy(1, Buffer.output, 0)
    assert "rrcs" in " ".join(kinds(compiler.compile(traced.source()), 1))


def test_a_reduction_names_its_local_operand_as_its_source():
    with ChunkProgram("operand", Custom(2, 2)) as traced:
        chunk(0, Buffer.input, 1).reduce(chunk(1, Buffer.input, 0).copy(1, "staged"))
    [[step]] = [block.steps for block in compiler.compile(traced.source()).ranks[0].blocks]
    assert (step.kind, step.source, step.destination) == ("rrc", ("i", 1), ("i", 1))


def test_chains_that_turn_different_ways_take_different_channels():
    with ChunkProgram("fork", Custom(4, 2)) as traced:
        for index, last in enumerate((2, 3)):
            chunk(0, Buffer.input, index).copy(1, Buffer.output).copy(last)
    program = compiler.compile(traced.source())
    assert (program.channels, kinds(program, 1)) == (2, ["rcs", "rcs"])


def test_many_chunks_on_one_ring_stay_fused_in_a_fifo_of_two():
    with ChunkProgram("crowded", AllGather(4, 5, inplace=True)) as traced:
        for rank, index in itertools.product(range(4), range(5)):
            piece = chunk(rank, Buffer.input, index).copy(rank, Buffer.output, rank * 5 + index)
            for hop in range(1, 4):
                piece = piece.copy((rank + hop) % 4)
    program = compiler.compile(traced.source())
    assert Counter(step.kind for _, step in program.steps()) == {"s": 20, "rcs": 40, "r": 20}
    assert verifier.verify(program) == []


def test_reordering_sends_before_it_waits():
    source = library.trace("all-gather", "ring", 3)
    assert kinds(compiler.compile(source), 0) == ["s rcs r"]
    assert kinds(compiler.compile(source, ["fusion"]), 1) == ["r s rcs"]


def test_pruning_drops_waits_that_others_imply():
    source = library.trace("all-reduce", "halving-doubling", 8)

    def waits(passes):
        return sum(step.after is not None for _, step in compiler.compile(source, passes).steps())

    assert waits(["pruning"]) < waits([])


def test_hoisting_leaves_a_run_of_reductions_that_the_runtime_can_merge():
    source = library.trace("reduce-scatter", "all-pairs", 4)
    assert kinds(compiler.compile(source), 0)[0] == "nop nop re re re"
    assert kinds(compiler.compile(source, []), 0)[0] == "re re re"


def test_a_long_run_of_chunks_is_cut_to_the_runtimes_limit():
    with ChunkProgram("long", AllReduce(2, 100, inplace=True)) as traced:
        chunk(0, Buffer.input, 0, 100).reduce(chunk(1, Buffer.input, 0, 100)).copy(1)
    program = compiler.compile(traced.source())
    assert {step.count for _, step in program.steps()} == {71, 29}
    assert is_right(program)


def test_blocks_are_shared_and_channels_added_to_fit_the_runtime():
    with ChunkProgram("star", Custom(41, 1)) as traced:
        for peer in range(1, 41):
            chunk(0, Buffer.input, 0).copy(peer, Buffer.output)
            chunk(peer, Buffer.input, 0).copy(0, "inbox")
    roomy, tight = (compiler.compile(traced.source(), max_blocks=most) for most in (216, 64))
    assert [len(program.ranks[0].blocks) for program in (roomy, tight)] == [80, 40]
    assert roomy.channels == 2
    assert list(DIALECTS["msccl"].misfits(roomy)) == []


def test_hints_that_contradict_each_other_are_an_error_at_their_line():
    with ChunkProgram("hints", Custom(3, 1)) as traced:
        chunk(0, Buffer.input, 0).copy(1, Buffer.output, sendtb=0)
        chunk(0, Buffer.input, 0).copy(2, Buffer.output, sendtb=0)
    with pytest.raises(InputError, match=r"test_compiler\.py, line \d+: sendtb"):
        compiler.compile(traced.source())
