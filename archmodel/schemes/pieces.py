"""Cut the matrix that a collective moves into pieces of whole rows of tiles."""

import numpy as np

from archmodel.collectives.program import Program
from archmodel.errors import NotApplicableError
from archmodel.schemes.footprint import Indices, footprint
from archmodel.schemes.job import Job
from archmodel.schemes.kernels import is_free
from archmodel.trace.model import LOAD, STORE
from archmodel.workloads.tables import ceil_div

PLAIN_ROW_BYTES, PLAIN_TILE_ROWS = 1024, 128  # how data is cut where no tile decides it


def row_bytes(job: Job) -> int:
    """Of the matrix that the collective moves."""
    gemm = job.kernel.gemm
    return max(job.extent.size_bytes // (gemm.m * gemm.batch), 1) if gemm else PLAIN_ROW_BYTES


def tile_rows(job: Job) -> int:
    return job.kernel.gemm.tile[0] if job.kernel.gemm else PLAIN_TILE_ROWS


def bands_of(job: Job) -> Indices:
    """For each workgroup, the row of tiles in which its part of the collective's matrix begins."""
    first = footprint(job.kernel, job.extent, LOAD if job.gathers else STORE).first
    return first // (tile_rows(job) * row_bytes(job))


def rows_of(job: Job, offset: int, size_bytes: int) -> list[range] | None:
    """The GEMM's rows that hold a piece's bytes; None unless these are whole rows."""
    gemm, length = job.kernel.gemm, row_bytes(job)
    if not gemm or length * gemm.m * gemm.batch != job.extent.size_bytes:
        return None
    if offset % length or size_bytes % length or job.cut_bytes % length:
        return None
    total = gemm.m * gemm.batch
    firsts = range(offset // length, total, job.cut_bytes // length)
    return [range(first, min(first + size_bytes // length, total)) for first in firsts]


def equal_pieces(job: Job, count: int, *, relaunched: bool = False) -> list[int]:
    """Up to `count` lengths in bytes, of whole rows of tiles. An independent job needs no cut.

    The library tiles `relaunched` pieces anew, so its tile for the whole must not decide the cut.
    """
    if job.independent:
        return [job.cut_bytes]
    problem = job.kernel.problem
    is_open = relaunched and is_free(job.kernel) and problem and not problem.options.tile
    band_bytes = (PLAIN_TILE_ROWS if is_open else tile_rows(job)) * row_bytes(job)
    bands = ceil_div(job.cut_bytes, band_bytes)
    count = min(count, bands)
    edges = [min(bands * i // count * band_bytes, job.cut_bytes) for i in range(count + 1)]
    lengths = np.diff(edges).tolist()
    program = job.collective
    if isinstance(program, Program) and count > 1:
        if not job.is_cut_whole:
            raise NotApplicableError("only an all-reduce program can run on pieces of its buffer")
        if any(length % program.chunks for length in lengths):
            raise NotApplicableError(f"the program's {program.chunks} chunks do not divide a piece")
    return lengths
