"""Layouts, operation lists and schedules: everything about a sliced matmul that has no clock."""

import random

import numpy as np
import pytest
from support.matmuls import problem_of, random_problem

from archmodel.errors import InputError, NotApplicableError
from archmodel.machine.matmul import Matmul
from archmodel.sliced.layouts import Matrix
from archmodel.sliced.operations import Problem, operation_lists, stationary_choices
from archmodel.sliced.pool import aligned
from archmodel.sliced.redistribution import redistribution
from archmodel.sliced.schedule import Multiply, NoRoomError, Transfer, make_schedule
from archmodel.sliced.spelling import block_layouts, parse_layout
from archmodel.sliced.verify import wrong_elements

AMPLE_BYTES = 1 << 30


def owners(spelling, gpus, shape, mesh=None):
    """For each copy, the rank that holds each element."""
    matrix = Matrix(shape, parse_layout(spelling, gpus, mesh))
    held = np.full((matrix.layout.copies, *shape), -1)
    for rank in range(gpus):
        for tile in matrix.tiles_of(rank):
            held[matrix.copy_of(rank), *(slice(*span) for span in matrix.spans(tile))] = rank
    return held.tolist()


@pytest.mark.parametrize(
    ("spelling", "gpus", "shape", "expected"),
    [
        ("row", 3, (5, 1), [[[0], [0], [1], [1], [2]]]),
        ("column", 4, (1, 5), [[[0, 0, 1, 1, 2]]]),
        ("block", 6, (2, 3), [[[0, 1, 2], [3, 4, 5]]]),
        ("block:3x2", 6, (3, 2), [[[0, 1], [2, 3], [4, 5]]]),
        ("cyclic:1x2", 4, (3, 5), [[[0, 0, 1, 1, 0], [2, 2, 3, 3, 2], [0, 0, 1, 1, 0]]]),
        ("column:r=2", 4, (1, 2), [[[0, 1]], [[2, 3]]]),
        ("replicated", 2, (1, 1), [[[0]], [[1]]]),
        ("Shard(1),Replicate()@2x2", 4, (1, 2), [[[0, 2]], [[1, 3]]]),
        ("Shard(1),Shard(0)@2x2", 4, (2, 2), [[[0, 2], [1, 3]]]),
        ("Shard(1),Shard(1)@2x2", 4, (1, 6), [[[0, 0, 1, 2, 2, 3]]]),  # chunks of chunks
    ],
)
def test_elements_lie_where_the_layout_says(spelling, gpus, shape, expected):
    assert owners(spelling, gpus, shape) == expected


@pytest.mark.parametrize(
    ("placements", "mesh", "name"),
    [
        ("Shard(0)", None, "row"),
        ("[Shard(-1)]", None, "column"),
        ("(Replicate(),)", None, "replicated"),
        ("S0,S1", "2x3", "block:2x3"),
        ("(Replicate(), Shard(dim=1))", (2, 3), "column:r=2"),
        (["R", "S(0)"], "3x2", "row:r=3"),
    ],
)
def test_placements_are_another_spelling(placements, mesh, name):
    assert owners(placements, 6, (12, 18), mesh) == owners(name, 6, (12, 18))


def test_a_layouts_name_reads_back():
    for layout in [*block_layouts(12), parse_layout("cyclic:3x5:r=2", 12)]:
        assert parse_layout(layout.name, 12) == layout


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("row:r=3", "replication factor 3 does not divide 8 GPUs; choose from 1, 2, 4, 8"),
        ("row:r=0", "whole number from 1"),
        ("colum", "did you mean column"),
        ("", "unknown layout"),
        ("[]", "not one of Shard"),
        ("row:2", "the form is row:r=N"),
        ("block:3x3", "grid has 9 GPUs, and one copy has 8"),
        ("cyclic", "give the tile"),
        ("cyclic:0x4", "sizes from 1"),
        ("Shard(2)", "not one of Shard"),
        ("Partial()", "not one of Shard"),
        ("Shard(0),Shard(1)", "need a mesh"),
        ("Shard(0),Shard(1)@2x2", "has 4 GPUs, not 8"),
        ("Shard(0)@2x4", "one placement for each"),
    ],
)
def test_a_bad_layout_is_explained(spelling, message):
    with pytest.raises(InputError, match=message):
        parse_layout(spelling, 8)


@pytest.mark.parametrize("gpus", [1, 2, 3, 4, 6, 8])
def test_operations_cover_the_product_exactly_once_and_compute_it(gpus):
    choose = random.Random(gpus)
    for _ in range(25):
        problem = random_problem(choose, gpus)
        for stationary in "abc":
            lists = operation_lists(problem, stationary, extra_offset=choose.randrange(3))
            covered = np.zeros(problem.extents, int)
            for rank, operations in enumerate(lists):
                own = set(problem.matrices[stationary].tiles_of(rank))
                for op in operations:
                    covered[slice(*op.rows), slice(*op.inner), slice(*op.columns)] += 1
                    assert op.flops > 0
                    assert getattr(op, stationary) in own
            assert (covered == 1).all(), (problem, stationary)
            assert wrong_elements(problem, lists) == 0, (problem, stationary)


def test_verify_sees_a_lost_and_a_repeated_operation():
    problem = problem_of((12, 12, 12), 3, "row", "column", "row")
    first, *others = operation_lists(problem, "c")
    assert wrong_elements(problem, [first[1:], *others]) > 0
    assert wrong_elements(problem, [first + first[:1], *others]) > 0


def test_the_offset_makes_row_blocks_a_ring():
    problem = problem_of((8, 8, 8), 4, "row", "row", "row")

    def sources(**offset):
        return [[op.b[0] for op in ops] for ops in operation_lists(problem, "c", **offset)]

    assert sources() == [[0, 1, 2, 3], [1, 2, 3, 0], [2, 3, 0, 1], [3, 0, 1, 2]]
    assert sources(offset=False) == [[0, 1, 2, 3]] * 4


@pytest.mark.parametrize(
    ("shape", "expected"), [((64, 64, 8), "c"), ((8, 64, 64), "b"), ((64, 8, 64), "a")]
)
def test_the_automatic_choice_leaves_the_largest_matrix_in_place(shape, expected):
    problem = problem_of(shape, 4, "block", "block", "block")
    assert stationary_choices(problem)[0] == expected


class Memories:
    """Every GPU's memory as an array, on which jobs run by their addresses alone."""

    def __init__(self, schedule):
        self.problem = problem = schedule.problem
        # Each matrix, and then the pool, starts on the next page of 2 MiB.
        self.page = 2 << 20
        self.cells = np.zeros((problem.gpus, 4, 1 << 14))

    def view(self, rank, address, rows, row_bytes, pitch_bytes):
        page, start = divmod(address, self.page)
        element = self.problem.element_bytes
        run = self.cells[rank, page, start // element :][: rows * pitch_bytes // element]
        return run.reshape(rows, -1)[:, : row_bytes // element]

    def tiles(self, name):
        matrix = self.problem.matrices[name]
        for rank in range(self.problem.gpus):
            address = "abc".index(name) * self.page
            for tile in matrix.tiles_of(rank):
                rows, columns = matrix.spans(tile)
                width = columns.size * self.problem.element_bytes
                view = self.view(rank, address, rows.size, width, width)
                yield matrix.copy_of(rank), (slice(*rows), slice(*columns)), view
                address += aligned(rows.size * width)

    def run(self, job):
        if isinstance(job, Multiply):
            target, value = self.view(*job.c), self.view(*job.a) @ self.view(*job.b)
        else:
            target, value = self.view(*job.target), self.view(*job.source)
        target[:] = target + value if job.adds else value


def in_a_random_legal_order(lists, choose):
    """Late jobs first, as that is what exposes a missing wait."""
    waiting = [(rank, index) for rank, jobs in enumerate(lists) for index in range(len(jobs))]
    ended = set()
    while waiting:
        ready = [(r, i) for r, i in waiting if all((r, j) in ended for j in lists[r][i].after)]
        rank, index = ready[-1] if choose.random() < 0.7 else choose.choice(ready)
        waiting.remove((rank, index))
        ended.add((rank, index))
        yield lists[rank][index]


def tightest_pool(problem, stationary):
    settings = Matmul(prefetch=0, accumulates_in_flight=1)
    schedule = make_schedule(problem, stationary, settings, AMPLE_BYTES)
    return max(gpu.pool_bytes for gpu in schedule.gpus) or None


@pytest.mark.parametrize("gpus", [2, 3, 6])
def test_jobs_give_the_product_in_any_order_that_their_waits_allow(gpus):
    choose = random.Random(gpus)
    for _ in range(30):
        problem, stationary = random_problem(choose, gpus, largest=14), choose.choice("abc")
        settings = Matmul(
            prefetch=choose.randrange(4),
            gets_in_flight=choose.randint(1, 3),
            gemms_in_flight=choose.randint(1, 3),
            accumulates_in_flight=choose.randint(1, 4),
            pool=choose.choice([None, 2 * (tightest_pool(problem, stationary) or 1)]),
        )
        schedule = make_schedule(problem, stationary, settings, AMPLE_BYTES)
        assert all(gpu.pool_bytes <= (settings.pool or AMPLE_BYTES) for gpu in schedule.gpus)
        memories, numbers = Memories(schedule), np.random.default_rng(0)
        whole = {name: numbers.integers(1, 9, problem.matrices[name].shape) for name in "ab"}
        for name in "ab":
            for _, where, view in memories.tiles(name):
                view[:] = whole[name][where]
        for stage in ("jobs", "replica_sums"):
            lists = [getattr(gpu, stage) for gpu in schedule.gpus]
            for job in in_a_random_legal_order(lists, choose):
                memories.run(job)
        expected = whole["a"] @ whole["b"]
        for copy, where, view in memories.tiles("c"):
            assert copy or (view == expected[where]).all(), (problem, stationary, settings)


def test_a_tile_is_fetched_once_however_often_it_is_used():
    problem = problem_of((64, 64, 64), 4, "row", "column", "row")
    schedule = make_schedule(problem, "a", Matmul(), AMPLE_BYTES)
    gets = [job.source for job in schedule.gpus[0].jobs if isinstance(job, Transfer)]
    assert sorted(block.rank for block in gets) == [1, 2, 3]


def test_the_error_names_a_pool_that_is_just_enough():
    problem = problem_of((64, 64, 64), 4, "row", "row", "column")
    with pytest.raises(NoRoomError, match="needs 2,560 bytes"):  # a tile of B, and a product
        make_schedule(problem, "a", Matmul(pool=2559), AMPLE_BYTES)
    assert make_schedule(problem, "a", Matmul(pool=2560), AMPLE_BYTES).gpus[0].pool_bytes == 2560


def test_tiny_tiles_are_refused_before_they_are_listed():
    with pytest.raises(InputError, match="larger tiles"):
        Problem(10**6, 10**6, 10**6, 2, *(parse_layout("cyclic:1x1", 2) for _ in "abc"))


@pytest.mark.parametrize(
    ("layouts", "expected"),
    [
        (("replicated", "column", "column"), {}),
        (("row", "column", "column"), {"a": ["all-gather"]}),
        (("column", "row", "row"), {"c": ["reduce-scatter"]}),
        (("column", "row", "replicated"), {"c": ["all-reduce"]}),
        (("row", "row", "row"), {"a": ["all-to-all"], "c": ["reduce-scatter"]}),
        (("R,S1@2x2", "S1,S0@2x2", "S1,S0@2x2"), {"c": ["reduce-scatter"]}),
    ],
)
def test_dtensor_moves_the_small_matrices(layouts, expected):
    moves = redistribution(problem_of((16, 256, 256), 4, *layouts)).moves
    names = {name: [move.collective for move in each] for name, each in moves.items() if each}
    assert names == expected


@pytest.mark.parametrize("layout", ["cyclic:4x4", "block:3x2"])
def test_dtensor_cannot_express_every_layout(layout):
    with pytest.raises(NotApplicableError, match="DTensor"):
        redistribution(problem_of((12, 12, 12), 6, "block:2x3", layout, "row"))
