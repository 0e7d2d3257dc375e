"""From operation lists to each GPU's jobs: what they touch, and what they wait for."""

from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from archmodel.errors import InputError
from archmodel.machine.matmul import Matmul
from archmodel.sliced.layouts import Span, TileIndex
from archmodel.sliced.operations import Problem, Product, operation_lists
from archmodel.sliced.pool import Pool, PoolFullError, Temporary, aligned
from archmodel.units import format_size
from archmodel.workloads.tables import place


class NoRoomError(InputError):
    """The matrices, or the temporaries, do not fit."""


class Block(NamedTuple):
    """Part of a row-major array in the memory of GPU `rank`."""

    rank: int
    address: int
    rows: int
    row_bytes: int
    pitch_bytes: int

    @property
    def size_bytes(self) -> int:
        return self.rows * self.row_bytes


class Transfer(NamedTuple):
    """A get or, if it `adds`, an accumulate. `after` lists earlier jobs of the same GPU."""

    source: Block
    target: Block
    adds: bool
    after: tuple[int, ...] = ()


class Multiply(NamedTuple):
    a: Block
    b: Block
    c: Block
    adds: bool  # to what `c` holds
    after: tuple[int, ...] = ()


Job = Transfer | Multiply


class GpuSchedule(NamedTuple):
    jobs: tuple[Job, ...]
    replica_sums: tuple[Transfer, ...]  # into copy 0 of C, once every GPU has ended its jobs
    temporaries: list[Temporary]
    pool_bytes: int


@dataclass(frozen=True, eq=False)
class Schedule:
    problem: Problem
    stationary: str
    operations: list[list[Product]]
    gpus: list[GpuSchedule]

    def memory_bytes(self, rank: int) -> int:
        return self.problem.matrix_bytes(rank) + self.gpus[rank].pool_bytes


def make_schedule(
    problem: Problem, stationary: str, settings: Matmul, memory_bytes: int
) -> Schedule:
    """Every GPU's jobs, with its tiles and its pool within `memory_bytes`."""
    lists = operation_lists(
        problem, stationary, offset=settings.offset, extra_offset=settings.extra_offset
    )
    storage = _Storage(problem, lists)
    gpus = [_fit(storage, rank, lists[rank], settings, memory_bytes) for rank in range(len(lists))]
    return Schedule(problem, stationary, lists, gpus)


class _Storage:
    """Where the tiles lie: each is row-major, and a GPU's tiles of a matrix are end to end."""

    def __init__(self, problem: Problem, lists: list[list[Product]]) -> None:
        self.problem = problem
        self._addresses: dict[tuple[str, int, TileIndex], int] = {}
        self.pool_address = 0
        for name, matrix in problem.matrices.items():
            ends = [self.pool_address] * problem.gpus
            for rank in range(problem.gpus):
                for tile in matrix.tiles_of(rank):
                    self._addresses[name, rank, tile] = ends[rank]
                    ends[rank] += aligned(matrix.elements(tile) * problem.element_bytes)
            (self.pool_address,) = place(0, start=max(ends))
        self._writers: dict[tuple[int, TileIndex], set[int]] = defaultdict(set)
        for rank, operations in enumerate(lists):
            for op in operations:
                self._writers[problem.matrices["c"].owner_for(op.c, rank), op.c].add(rank)

    def tile(self, name: str, tile: TileIndex, rank: int) -> Block:
        """The tile, in the copy that `rank` belongs to."""
        matrix = self.problem.matrices[name]
        owner, (rows, columns) = matrix.owner_for(tile, rank), matrix.spans(tile)
        row_bytes = columns.size * self.problem.element_bytes
        return Block(owner, self._addresses[name, owner, tile], rows.size, row_bytes, row_bytes)

    def part(self, name: str, op: Product, tile: Block) -> Block:
        """What an operation touches of a tile, wherever the tile now is."""
        element = self.problem.element_bytes
        top, left = self.problem.matrices[name].spans(getattr(op, name))
        rows, columns = op.block(name)
        skipped = (rows.start - top.start) * tile.pitch_bytes
        address = tile.address + skipped + (columns.start - left.start) * element
        return Block(tile.rank, address, rows.size, columns.size * element, tile.pitch_bytes)

    def is_private(self, tile: TileIndex, rank: int) -> bool:
        """Whether GEMMs may write this tile of C in place: no other GPU adds to it meanwhile."""
        return self._writers.get((rank, tile)) == {rank}


def _fit(
    storage: _Storage, rank: int, operations: list[Product], settings: Matmul, memory_bytes: int
) -> GpuSchedule:
    """The schedule with the deepest prefetch that the pool has room for."""
    matrix_bytes = storage.problem.matrix_bytes(rank)
    room = memory_bytes - matrix_bytes
    limit = min(room, settings.pool or room)
    for prefetch in range(min(settings.prefetch, len(operations)), -1, -1) if room >= 0 else ():
        with suppress(PoolFullError):
            return _Scheduler(storage, rank, operations, settings, prefetch, limit).run()
    least = _Scheduler(storage, rank, operations, settings, 0, None).run()
    if least.pool_bytes <= limit:
        return least
    if least.pool_bytes <= room:
        raise NoRoomError(
            f"matmul.pool = {format_size(limit)} is too small: GPU {rank} needs "
            f"{least.pool_bytes:,} bytes for the tiles and products that it holds at once"
        )
    raise NoRoomError(
        f"the layouts do not fit in memory: GPU {rank} needs {format_size(matrix_bytes)} for its "
        f"tiles and {format_size(least.pool_bytes)} for temporaries, and has "
        f"{format_size(memory_bytes)}; replicate less, or use more GPUs"
    )


class _Scheduler:
    """Issues one GPU's jobs. With no `pool_bytes`, it waits rather than take more memory."""

    def __init__(
        self,
        storage: _Storage,
        rank: int,
        operations: list[Product],
        settings: Matmul,
        prefetch: int,
        pool_bytes: int | None,
    ) -> None:
        self.storage, self.rank, self.operations = storage, rank, operations
        self.settings, self.prefetch = settings, prefetch
        self.pool = Pool(pool_bytes)
        self.jobs: list[Job] = []
        self.gets: list[int] = []
        self.gemms: list[int] = []
        self.accumulates: list[int] = []
        self.fetched: dict[tuple[str, TileIndex], Temporary] = {}
        # For each private tile of C, the last GEMM that wrote each of its blocks.
        self.written: dict[tuple[Span, Span], int] = {}
        self.last_use = {
            key: index for index, op in enumerate(operations) for key in (("a", op.a), ("b", op.b))
        }

    def run(self) -> GpuSchedule:
        fetched = 0
        for index in range(len(self.operations)):
            while fetched < min(index + self.prefetch + 1, len(self.operations)):
                self._get("a", fetched)
                self._get("b", fetched)
                fetched += 1
            self._multiply(index)
        pool = self.pool
        return GpuSchedule(tuple(self.jobs), self._sums(), pool.temporaries, pool.size_bytes)

    def _get(self, name: str, index: int) -> None:
        tile = getattr(self.operations[index], name)
        source = self.storage.tile(name, tile, self.rank)
        if source.rank == self.rank or (name, tile) in self.fetched:
            return
        copy = self.fetched[name, tile] = Temporary(
            source.size_bytes, False, self.last_use[name, tile]
        )
        ended = index - self.prefetch  # so many GEMMs have ended when this get may start
        after = self._place(copy, ended, ended - self.settings.accumulates_in_flight)
        after += self.gemms[ended - 1 : ended] if ended > 0 else []
        after += _oldest(self.gets, self.settings.gets_in_flight)
        self.gets.append(self._add(Transfer(source, self._at(copy, source), False), after, copy))

    def _multiply(self, index: int) -> None:
        op, storage, settings = self.operations[index], self.storage, self.settings
        after = _oldest(self.gemms, settings.gemms_in_flight)
        inputs, used = [], []
        for name, tile in (("a", op.a), ("b", op.b)):
            block = storage.tile(name, tile, self.rank)
            if copy := self.fetched.get((name, tile)):
                block = self._at(copy, block)
                after.append(copy.users[0])
                used.append(copy)
            inputs.append(storage.part(name, op, block))
        a, b = inputs
        c = storage.part("c", op, storage.tile("c", op.c, self.rank))
        if storage.is_private(op.c, self.rank):
            earlier = self.written.get((op.rows, op.columns))
            after += [] if earlier is None else [earlier]
            gemm = self._add(Multiply(a, b, c, earlier is not None), after, *used)
            self.written[op.rows, op.columns] = gemm
        else:
            product = Temporary(c.size_bytes, True, index)
            limit = settings.accumulates_in_flight
            after += self._place(product, index + 1 - settings.gemms_in_flight, index + 1 - limit)
            after += _oldest(self.accumulates, limit)
            block = self._at(product, c)
            gemm = self._add(Multiply(a, b, block, False), after, product, *used)
            self.accumulates.append(self._add(Transfer(block, c, True), [gemm], product))
            used.append(product)
        self.gemms.append(gemm)
        for temporary in used:
            temporary.closed = temporary.last_operation == index

    def _sums(self) -> tuple[Transfer, ...]:
        c, sums = self.storage.problem.matrices["c"], []
        for index, tile in enumerate(c.tiles_of(self.rank) if c.copy_of(self.rank) else ()):
            source, target = (
                self.storage.tile("c", tile, r) for r in (self.rank, c.owner(tile, 0))
            )
            earlier = index - self.settings.accumulates_in_flight
            sums.append(Transfer(source, target, True, (earlier,) if earlier >= 0 else ()))
        return tuple(sums)

    def _place(self, new: Temporary, gemms_ended: int, accumulates_ended: int) -> list[int]:
        def is_finished(old: Temporary) -> bool:
            ended = accumulates_ended if old.is_product else gemms_ended
            return self.pool.limit_bytes is None or old.last_operation < ended

        return self.pool.place(new, is_finished)

    def _at(self, temporary: Temporary, like: Block) -> Block:
        address = self.storage.pool_address + temporary.offset
        return Block(self.rank, address, like.rows, like.row_bytes, like.row_bytes)

    def _add(self, job: Job, after: list[int], *temporaries: Temporary) -> int:
        for temporary in temporaries:
            temporary.users.append(len(self.jobs))
        self.jobs.append(job._replace(after=tuple(sorted(set(after)))))
        return len(self.jobs) - 1


def _oldest(jobs: list[int], in_flight: int) -> list[int]:
    """The job that must end before another of its kind starts, if there is one."""
    return [jobs[-in_flight]] if len(jobs) >= in_flight else []
