"""Rank tile orders by an untimed walk, and simulate the best."""

import hashlib
import warnings
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from archmodel.engine.untimed.caches import Rereads
from archmodel.engine.untimed.sampling import walked_visits
from archmodel.errors import InputError
from archmodel.plan import Op, Plan
from archmodel.results.tables import Run
from archmodel.studies.runner import Request, Runner
from archmodel.trace.gemm import COLUMN_MAJOR, GROUPED, ROW_MAJOR, SERPENTINE
from archmodel.trace.options import Order
from archmodel.workloads.reorder import reordered

GROUP_ROWS = (2, 4, 8, 16, 32)
SERPENTINES = 2  # of the best groups, which are also tried back and forth
ORDERS_KEPT = 4
LEAST_GAIN = 0.01  # of the kernels' reads, that is worth a simulation or a suggestion
AS_RUN = "as run"
_COLUMNS = {
    "order": object,
    "basis": object,
    "read_bytes": "int64",
    "estimated_read_bytes": "int64",
    "time_us": float,
    "is_current": bool,
}


class _Walks:
    """What the kernels would read again under each order, all in the run's own scheme."""

    def __init__(self, request: Request, plan: Plan) -> None:
        assert plan.survey
        self.request, self.stride = replace(request, surveyed=False), plan.survey.stride
        self.current, self.as_run_bytes = AS_RUN, self._reread_bytes(plan)
        self.reread_bytes: dict[Order, int] = {}  # of those that differ from the run and each other
        self._current_digest = _digest(plan)
        self._seen = {self._current_digest}
        self.walk = cache(self._walk)

    def request_for(self, order: Order) -> Request:
        request = self.request
        return replace(request, trace=reordered(request.trace, order, request.machine))

    def _walk(self, order: Order) -> int | None:
        try:
            plan = self.request_for(order).plan()
        except InputError:  # the trace cannot be ordered, or the scheme refuses this order
            return None
        digest = _digest(plan)
        if digest == self._current_digest:
            self.current = _spelt(order) if self.current == AS_RUN else self.current
            return self.as_run_bytes
        if digest not in self._seen:
            self._seen.add(digest)
            self.reread_bytes[order] = self._reread_bytes(plan)
        return self.reread_bytes.get(order)

    def _reread_bytes(self, plan: Plan) -> int:
        rereads = Rereads(walked_visits(plan, self.stride), self.stride, plan.machine)
        return int(rereads.under_lru(plan.machine.cache.size).sum())


def orders(
    request: Request | None, run: Run, traffic: pd.DataFrame, runner: Runner
) -> pd.DataFrame:
    """The simulated ones come first, and the first row is the order to take."""
    gemms = [each.gemm for each in request.trace.kernels if each.gemm] if request else []
    if not (request and run.plan and gemms):
        return _table([])
    own = traffic.loc[traffic["in_kernel"], ["read_bytes", "reread_bytes"]].sum()
    kernel_bytes, reread_bytes = own / len(run.outcome.gpus)
    total = _read_bytes(run)
    with warnings.catch_warnings(action="ignore"):  # the run itself has said it all
        walks = _Walks(request, run.plan)
        library = (Order(GROUPED, rows) for rows in run.machine.blas.group_rows)
        for order in (Order(gemms[0].order, gemms[0].group_rows), *library):
            if walks.current == AS_RUN:  # a scheme may have asked the library again
                walks.walk(order)
        if reread_bytes > LEAST_GAIN * kernel_bytes:
            _search(walks, max(gemm.m / gemm.tile[0] for gemm in gemms))
        estimates = {
            order: total + max(count - walks.as_run_bytes, -reread_bytes)
            for order, count in sorted(walks.reread_bytes.items(), key=lambda item: item[1])
        }
        rows = [(walks.current, "simulated", total, total, run.outcome.time_us, True)]
        kept = 1.0  # the share of a promised gain that comes true
        for rank, (order, estimate) in enumerate(list(estimates.items())[:ORDERS_KEPT]):
            if rank or estimate >= total - LEAST_GAIN * kernel_bytes:
                count = max(estimate, total - kept * (total - estimate))
                rows.append((_spelt(order), "untimed", count, estimate, np.nan, False))
                continue
            label = f"{request.variant.label}, {_spelt(order)}"
            tried = runner.run({label: walks.request_for(order)}, announced=True).runs[label]
            count = _read_bytes(tried)
            kept = max((total - count) / (total - estimate), 0)
            row = _spelt(order), "simulated", count, estimate, tried.outcome.time_us, False
            rows.insert(0 if count < total else 1, row)
    return _table(rows)


def _search(walks: _Walks, tile_rows: float) -> None:
    groups = (Order(GROUPED, rows) for rows in GROUP_ROWS if rows < tile_rows)
    found = {order: walks.walk(order) for order in (*groups, Order(ROW_MAJOR), Order(COLUMN_MAJOR))}
    grouped = sorted(
        (count, order.group_rows)
        for order, count in found.items()
        if order.name == GROUPED and count is not None
    )
    for _, group_rows in grouped[:SERPENTINES]:
        walks.walk(Order(SERPENTINE, group_rows))


def _digest(plan: Plan) -> bytes:
    part = plan.parts[0]
    is_own = part.tasks["in_kernel"][part.steps["task"][part.accesses["step"]]] != 0
    return hashlib.sha256(part.accesses["address"][is_own].tobytes()).digest()


def _spelt(order: Order) -> str:
    return order.name + f":{order.group_rows}" * (order.name in (GROUPED, SERPENTINE))


def _read_bytes(run: Run) -> float:
    return float(np.mean([gpu.dram_bytes[:, Op.READ].sum() for gpu in run.outcome.gpus]))


def _table(rows: list[Any]) -> pd.DataFrame:
    return pd.DataFrame(rows, columns=list(_COLUMNS)).astype(_COLUMNS)
