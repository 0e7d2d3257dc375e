"""T3's address map for a combine: each row of the GEMM's output goes to the sum of its token."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from archmodel.plan import Op, UnitKind, Workgroups
from archmodel.schemes.experts.flow import Flow, Mover
from archmodel.schemes.experts.routes import Sums
from archmodel.schemes.experts.stage import WORKGROUP_BYTES, ExpertStage
from archmodel.schemes.job import Waits
from archmodel.workloads.experts.layout import places_in


def scattered(workgroups: Workgroups, stage: ExpertStage, flow: Flow, sums: Sums) -> Workgroups:
    """Cut each store wherever the next row goes elsewhere, or counts for another entry."""
    visits, vector_bytes, first = (
        stage.layout.visits,
        flow.vector_bytes,
        stage.exchange.rows.address,
    )
    copy = visits.copy[visits.gpu == workgroups.gpu.rank]
    if not len(copy):
        return workgroups
    address, adds, tile = sums.address[copy], sums.adds[copy], np.zeros_like(copy)
    for target, chosen in sums.awaiting:
        tile[chosen[copy]] = flow.count_for(target, copy[chosen[copy]])["tile"]
    is_store = workgroups.accesses["op"] == Op.WRITE
    stores = _whole_tile_rows(workgroups.accesses[is_store], first, vector_bytes)
    top, column = np.divmod(stores["address"] - first, vector_bytes)

    differs = (np.diff(address) != vector_bytes) | (np.diff(tile) != 0) | np.diff(adds)
    cuts = np.union1d(1 + np.flatnonzero(differs), [*top, len(copy)])
    low, high = np.searchsorted(cuts, top), np.searchsorted(cuts, top + stores["rows"])
    store = np.repeat(np.arange(len(stores)), high - low)
    cut = np.take(low, store) + places_in(store)
    runs, row = stores[store], cuts[cut]
    runs["origin"] = first + row * vector_bytes + column[store]
    runs["address"], runs["rows"] = address[row] + column[store], cuts[cut + 1] - row
    runs["op"], runs["tile"] = np.where(adds[row], Op.UPDATE, Op.WRITE), tile[row]
    runs["cached"] = flow.mover.cached
    loads = workgroups.accesses[~is_store]
    places = np.searchsorted(runs["step"], loads["step"])
    return replace(workgroups, accesses=np.insert(runs, places, loads))


def _whole_tile_rows(stores: NDArray[np.void], first: int, row_bytes: int) -> NDArray[np.void]:
    """Join the stores of wavefronts that lie side by side."""
    top = (stores["address"] - first) // row_bytes
    keys = stores["step"] * (top.max() + 1) + top
    _, left, run = np.unique(keys, return_index=True, return_inverse=True)
    joined = stores[left]
    joined["row_bytes"] = np.bincount(run, stores["row_bytes"])
    return joined


def clear(stage: ExpertStage, sums: Sums, cached: bool) -> Waits:
    """A kernel that zeroes every vector into which something will be added."""
    routes, copies = stage.routes, stage.layout.copies
    flow = stage.flow(Mover(UnitKind.COMPUTE, stage.tokens_in(WORKGROUP_BYTES), cached), "clear")
    at_once = np.zeros(len(copies.gpu))
    routes.totals(flow, at_once)
    partial = flow.moves(sums.adds & ~routes.is_own, copies.gpu, at_once, sums.address)
    partial.store(routes.every, copies.gpu, sums.address)
    flow.seal()
    return [stage.launch(flow, gpu, stage.job.start[gpu.rank]) for gpu in stage.gpus]
