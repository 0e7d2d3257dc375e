"""Thread block clusters. A file lists blocks by their place in the grid, not by cluster."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from archmodel.errors import InputError
from archmodel.trace.checks import MAX_CLUSTER
from archmodel.trace.model import Kernel


def clustered(kernel: Kernel, cluster_ids: Sequence[object]) -> Kernel:
    """With each cluster's workgroups together, where its first one stood."""
    numbers: dict[object, int] = {}
    clusters = np.array([numbers.setdefault(each, len(numbers)) for each in cluster_ids], np.int64)
    if (largest := np.bincount(clusters).max()) > MAX_CLUSTER:
        raise InputError(f"a cluster has {largest} blocks; the limit is {MAX_CLUSTER}")
    order = np.argsort(clusters, kind="stable")
    steps, step_order = _renumbered(kernel.steps, "workgroup", order)
    accesses, _ = _renumbered(kernel.accesses, "step", step_order)
    return replace(kernel, steps=steps, accesses=accesses, clusters=clusters[order])


def _renumbered(rows: np.ndarray, owner: str, order: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows once their owners stand in `order`, and the order that they then have."""
    rows = rows.copy()
    rows[owner] = np.argsort(order)[rows[owner]]
    own_order = np.argsort(rows[owner], kind="stable")
    return rows[own_order], own_order
