"""The order in which a tile-by-tile scheme has the output's chunks made."""

import math

import numpy as np
from numpy.typing import NDArray

from archmodel.schemes.footprint import Indices, occurrence
from archmodel.schemes.job import Job
from archmodel.schemes.pieces import bands_of
from archmodel.workloads.gemm.kernel import matrix_bytes

WEIGHTS_SHARE = 0.25  # of DRAM's bandwidth: the most that reading B again and again should take


def staggered(job: Job, turn_of: Indices, leaves: NDArray[np.bool_]) -> Indices:
    """The workgroups, given the turn of each one's chunk and whether it is stored on a peer."""
    order = np.argsort(turn_of, kind="stable")
    if (span := _chunks_sharing_weights(job, int(turn_of.max()) + 1)) > 1:
        _, band = np.unique(np.stack([turn_of, bands_of(job)]), axis=1, return_inverse=True)
        return _by_column(band.ravel(), turn_of // span)
    if job.machine.link.topology != "switch" and len(set(turn_of[leaves])) > 1:
        return np.append(_together(job, turn_of, leaves), order[~leaves[order]])
    return order


def _chunks_sharing_weights(job: Job, chunks: int) -> int:
    """Each chunk reads all of B. If the cache cannot keep B, thin chunks are made side by side."""
    gemm, machine = job.kernel.gemm, job.machine
    if not gemm or gemm.batch > 1 or gemm.groups or not gemm.walks_groups:
        return 1
    compute, weights_bytes = machine.compute, matrix_bytes(gemm)[1]
    if 2 * weights_bytes <= machine.cache.size:
        return 1
    flops_per_us = compute.units * compute.fp16_flops_per_cycle * compute.matrix_clock_mhz
    chunk_us = 2 * gemm.m * gemm.n * gemm.k / chunks / flops_per_us / compute.rate(gemm.dtype)
    weights_us = weights_bytes / machine.dram.peak_gb_per_s / 1000
    return min(math.ceil(weights_us / chunk_us / WEIGHTS_SHARE), chunks)


def _by_column(band: Indices, group: Indices) -> Indices:
    """Group after group, and within one down each column of tiles."""
    return np.lexsort((band, occurrence(band), group))


def _together(job: Job, chunk_of: Indices, leaves: NDArray[np.bool_]) -> Indices:
    """An order in which the chunks that leave are made side by side, so that all links are busy.

    Each gives only a few rows of tiles to a group, or a wave's operands would overflow the cache.
    """
    chosen = np.flatnonzero(leaves)
    chunk = chunk_of[chosen]
    if not job.kernel.gemm or not job.kernel.gemm.walks_groups:
        return chosen[np.lexsort((chunk, occurrence(chunk)))]
    bands, band = np.unique(np.stack([chunk, bands_of(job)[chosen]]), axis=1, return_inverse=True)
    band = band.ravel()
    group = occurrence(bands[0]) // max(job.kernel.gemm.group_rows // len(set(chunk)), 1)
    return chosen[_by_column(band, group[band])]
