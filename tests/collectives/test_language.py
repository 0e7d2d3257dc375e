import pytest
from support.chunk_programs import is_right

from archmodel.collectives import compiler
from archmodel.collectives.language import (
    AllGather,
    AllReduce,
    AllToAll,
    Buffer,
    ChunkProgram,
    Custom,
    ProgramError,
    ReduceScatter,
    chunk,
)
from archmodel.collectives.scripts import programs_in
from archmodel.errors import InputError

HEAD = """\
from archmodel.collectives.language import *
with ChunkProgram("mine", AllReduce(2, 2, inplace=True)):
    a, b = chunk(0, Buffer.input, 0, 2), chunk(1, Buffer.input, 0, 2)
"""


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("a.copy(1)\nb.copy(0)", "line 5: the reference to rank 1's input[0] is stale: line 4"),
        ("a.copy(1)\nb.reduce(a)", "line 5: the reference to rank 1's input[0] is stale"),
        ("c = a.split(2)[1]\na.reduce(b)\nc.copy(1)", "line 6: the reference to rank 0's input[1]"),
        ("chunk(0, 'spare', 3)", "line 4: rank 0's spare[3] is uninitialised"),
        ("a.copy(2)", "line 4: the rank is 2; it must be an integer from 0 to 1"),
        ("a.copy(1, Buffer.input, 1)", "line 4: the input index is 1"),
        ("chunk(0, Buffer.input, 2 / 2)", "line 4: the input index is 1.0"),
        ("a.reduce(b.split(2)[0])", "line 4: cannot add"),
        ("a.copy(0, 'x', 0).copy(0, 'x', 1)", "line 4: the 2 chunks from rank 0's x[0]"),
        ("a.group(b)", "line 4: cannot group"),
        ("a.reduce(b)", "line 2: at the end, rank 1's input[0] lacks rank 0's input[0]"),
        ("a.reduce(b).reduce(b)\na.copy(1)", "line 4: at the end, rank 0's input[0] wrongly"),
        ("a.get_dst_rank()", "line 4: <2 from rank 0's input[0]> has more than one destination"),
        ("a.reduce(b).get_origin_rank()", "line 4: <2 from rank 0's input[0]> has more than one"),
        ("a.cpy(1)", "line 4: AttributeError"),
        ("a.copy(1", "line 4: '(' was never closed"),
    ],
)
def test_a_mistake_is_reported_at_the_authors_line(tmp_path, lines, message):
    path = tmp_path / "mine.py"
    path.write_text(HEAD + "".join(f"    {line}\n" for line in lines.split("\n")))
    with pytest.raises(InputError) as caught:
        programs_in(path)
    assert str(caught.value).startswith(f"{path}, {message}")


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("instances", [1, 2])
def test_input_and_output_may_be_named_whether_or_not_they_alias(inplace, instances):
    with ChunkProgram("gather", AllGather(3, 2, inplace), instances) as gather:
        for rank in range(3):
            for peer in range(3):
                chunk(rank, Buffer.input, 0, 2).copy(peer, Buffer.output, 2 * rank)
    with ChunkProgram("scatter", ReduceScatter(3, 2, inplace), instances) as scatter:
        for rank in range(3):
            total = chunk(rank, Buffer.input, 2 * rank, 2).copy(rank, Buffer.output, 0)
            for peer in {0, 1, 2} - {rank}:
                total.reduce(chunk(peer, Buffer.input, 2 * rank, 2))
    with ChunkProgram("exchange", AllToAll(3, 1, inplace), instances) as exchange:
        saved = [chunk(rank, Buffer.input, 0, 3).copy(rank, "saved") for rank in range(3)]
        for rank in range(3):
            for peer, piece in enumerate(saved[rank].split(3)):
                piece.copy(peer, Buffer.output, rank)
    assert all(is_right(compiler.compile(one.source())) for one in (gather, scatter, exchange))


def test_grouped_chunks_travel_in_one_step():
    with ChunkProgram("group", AllReduce(2, 2, inplace=True)) as traced:
        low, high = (chunk(0, Buffer.input, i).reduce(chunk(1, Buffer.input, i)) for i in (0, 1))
        high.group(low).copy(1)
    assert [operation.count for operation in traced.source().operations] == [1, 1, 2]


def test_a_scratch_buffer_called_i_is_not_the_input():
    with pytest.raises(ProgramError, match="uninitialised"), ChunkProgram("i", Custom(2, 1)):
        chunk(0, "i", 0)


def test_a_custom_postcondition_is_checked():
    broadcast = Custom(3, 1, lambda rank, index: [(0, index)])
    with (
        pytest.raises(ProgramError, match=r"rank 2's output\[0\] holds nothing"),
        ChunkProgram("broadcast", broadcast),
    ):
        chunk(0, Buffer.input, 0).copy(0, Buffer.output).copy(1)


def test_chunks_exist_only_inside_their_program():
    with ChunkProgram("ended", Custom(2, 1)):
        kept = chunk(0, Buffer.input, 0)
    with pytest.raises(ProgramError, match="has ended"):
        kept.copy(1)
    with pytest.raises(ProgramError, match="belongs inside"):
        chunk(0, Buffer.input, 0)


def test_an_in_place_share_keeps_its_place_in_the_full_buffer_as_it_travels():
    with ChunkProgram("gather", AllGather(3, 1, inplace=True)) as traced:
        for rank in range(3):
            chunk(rank, Buffer.input, 0).copy((rank + 1) % 3).copy((rank + 2) % 3, index=-1)
    assert is_right(compiler.compile(traced.source()))


def test_a_chunk_knows_where_it_began_and_where_it_must_end():
    with ChunkProgram("exchange", AllToAll(3, 2)) as traced:
        for rank in range(3):
            staged = chunk(rank, Buffer.input, 0, 6).copy((rank + 1) % 3, ("from", rank))
            assert (staged.get_origin_rank(), staged.get_origin_index(4)) == (rank, 4)
            for piece in staged.split(3):
                piece.copy(piece.get_dst_rank(), Buffer.output, piece.get_dst_index())
    assert is_right(compiler.compile(traced.source()))
