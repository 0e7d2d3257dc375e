import re
from dataclasses import replace

import pytest
from support.chunk_programs import DeadlockError, is_right, with_step, with_steps

from archmodel.collectives import compiler, library, verifier
from archmodel.collectives.language import Buffer, ChunkProgram, Custom, chunk
from archmodel.collectives.program import PROTOCOLS, Dependency, Kind, Place, Position

CASES = [
    ("all-reduce", "ring"),
    ("all-reduce", "all-pairs"),
    ("all-reduce", "halving-doubling"),
    ("all-reduce", "hierarchical"),
    ("all-to-all", "two-step"),
]


@pytest.fixture(params=CASES, ids="-".join)
def program(request):
    return library.build(*request.param, 4, protocol="LL", gpus_per_node=2)


def steps_of_one_rank(program):
    return [(position, step) for position, step in program.steps() if position.rank == 1]


def checks(program, chunk_bytes=None):
    return {failure.check for failure in verifier.verify(program, chunk_bytes)}


def test_removing_any_step_is_caught(program):
    for position, step in steps_of_one_rank(program):
        if step.kind is not Kind.NOP:  # it stays as a nop, so that dependencies still hold
            emptied = with_step(program, position, kind=Kind.NOP, source=None, destination=None)
            assert checks(emptied), position


def test_changing_any_offset_is_caught(program):
    for position, step in steps_of_one_rank(program):
        for field in ("source", "destination"):
            if place := getattr(step, field):
                assert checks(with_step(program, position, **{field: place.plus(1)})), position


def test_a_dropped_dependency_is_a_race_whenever_it_can_change_the_result(program):
    broken = 0
    for position, step in steps_of_one_rank(program):
        if step.after:
            careless = with_step(program, position, after=None)
            if not all(is_right(careless, seed) for seed in range(12)):
                broken += 1
                assert "race" in checks(careless), position
    assert broken or not any(step.after for _, step in program.steps())


def test_messages_order_accesses_without_a_dependency():
    with ChunkProgram("round trip", Custom(2, 1)) as traced:
        chunk(0, Buffer.input, 0).copy(1, "there").copy(0, Buffer.input, 0)
    program = compiler.compile(traced.source())
    [waiter] = [position for position, step in program.steps() if step.after]
    assert checks(with_step(program, waiter, after=None)) == set()


def test_a_race_names_both_steps_even_if_one_order_is_right():
    with ChunkProgram("relay", Custom(2, 1)) as traced:
        chunk(0, Buffer.input, 0).copy(1, Buffer.output, sendtb=0)
        chunk(1, Buffer.input, 0).copy(0, Buffer.input, recvtb=1)
    program = with_step(compiler.compile(traced.source()), Position(0, 1, 0), after=None)
    assert [str(failure) for failure in verifier.verify(program)] == [
        "race: rank 0, block 1, step 0: it writes input[0], which block 0, step 0 reads; "
        "nothing orders the two"
    ]


def test_all_pairs_deadlocks_under_simple_once_it_needs_three_messages():
    program = library.build("all-reduce", "all-pairs", 8)
    quarter_tile = PROTOCOLS["Simple"].tile_bytes // 4  # 8 chunks are then 2 messages
    assert verifier.largest_safe_chunk(program) == quarter_tile
    assert checks(program, quarter_tile) == set()
    [failure] = verifier.verify(program, quarter_tile + 4)
    assert re.match(r"deadlock: rank 0, block 1, step 0: waits for room in its FIFO", str(failure))
    assert verifier.largest_safe_chunk(replace(program, protocol=PROTOCOLS["LL"])) is None


def test_without_a_size_deadlock_is_judged_at_the_top_of_the_window():
    program = library.build("all-reduce", "all-pairs", 4)
    assert checks(program) == {"deadlock"}
    assert checks(replace(program, max_bytes=1 << 20)) == set()


def test_receiving_before_sending_on_every_rank_is_a_deadlock():
    program = library.build("all-gather", "ring", 2)
    for rank in range(2):
        program = with_steps(program, rank, 0, program.ranks[rank].blocks[0].steps[::-1])
    failures = verifier.verify(program)
    assert [str(failure) for failure in failures] == [
        "deadlock: rank 0, block 0, step 0: waits for a message from rank 1; "
        "rank 1, block 0, step 0 waits for a message from rank 0"
    ]
    assert "postcondition" in verifier.skipped_checks(program, failures)
    with pytest.raises(DeadlockError):
        is_right(program)


def test_a_custom_program_is_checked_for_uninitialised_reads():
    program = library.build("all-to-next", "direct", 2)
    [failure] = verifier.verify(
        with_step(program, Position(0, 0, 0), source=Place(Buffer.output, 0))
    )
    assert failure[:4] == ("uninitialised", 0, 0, 0)


def test_a_wrong_sum_names_its_last_writer_and_what_it_lacks():
    program = library.build("reduce-scatter", "ring", 2)
    forgetful = with_step(program, Position(1, 0, 1), kind=Kind.RECEIVE, source=None)
    assert [str(failure) for failure in verifier.verify(forgetful)] == [
        "postcondition: rank 1, block 0, step 1: the input[1] that it leaves lacks "
        "rank 1's input[1]"
    ]


def test_a_program_that_claims_both_kinds_of_call_must_serve_both():
    program = replace(library.build("all-reduce", "ring", 2), also_out_of_place=True)
    assert all("out of place" in failure.cause for failure in verifier.verify(program))
    assert checks(program) == {"postcondition"}


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"after": Dependency(7, 0)}, "does not exist"),
        ({"after": Dependency(0, 1)}, "hasdep"),
        ({"source": Place(Buffer.scratch, 0)}, "outside the buffer"),
        ({"source": Place(Buffer.input, 0), "count": 2}, "cnt differs"),
    ],
)
def test_faults_of_structure_name_their_cause(changes, cause):
    program = with_step(library.build("all-reduce", "ring", 4), Position(2, 0, 0), **changes)
    assert cause in verifier.verify(program)[0].cause


def test_two_blocks_cannot_share_a_connection():
    program = library.build("all-gather", "ring", 2, instances=2)
    first, second = program.ranks[0].blocks
    crowded = program.ranks[0]._replace(blocks=(first, second._replace(channel=0)))
    [sending, _] = verifier.verify(replace(program, ranks=(crowded, program.ranks[1])))
    assert str(sending).endswith("block 1, step 0: block 0 also sends to rank 1 on channel 0")
