"""Which part of a GPU's measured time belongs to each launch, and which launches could overlap."""

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from archmodel.trace.gemm import DTYPE_BITS, bytes_of
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER
from archmodel.trace.profile.events import NONE
from archmodel.trace.profile.operators import GEMM, Call

Times = NDArray[np.float64]

MOSTLY_WAITING = 3  # a collective's measured time over its simulated one


class Timeline:
    """Each moment in which the GPU is busy is counted once.

    It is shared among the kernels and copies that run in it. A collective gets a share only while
    nothing but collectives runs; the rest of its time is hidden.
    """

    def __init__(self, work: pd.DataFrame, calls: Sequence[Call]) -> None:
        self.calls = calls
        communicates = np.array([*(call.kind != GEMM for call in calls), False])[work["call"]]
        start_us = (work["start_us"] - work["start_us"].min()).to_numpy()
        end_us = start_us + work["length_us"].to_numpy()
        own_us, hidden_us = _shares(start_us, end_us, communicates)
        self.work = work.assign(own_us=own_us, hidden_us=hidden_us, communicates=communicates)
        self.busy_us, self.span_us = float(own_us.sum()), float(end_us.max())
        by_launch = self.work[work["launch"] != NONE].groupby("launch", sort=False)
        self.launches = by_launch[["length_us", "own_us", "hidden_us"]].sum()
        self.launches[["call", "communicates"]] = by_launch[["call", "communicates"]].first()
        self.launches["median_us"] = self.launches.groupby("call")["length_us"].transform("median")
        # Beyond this, a collective is taken to wait for other GPUs.
        self._working_us = self.launches["median_us"].where(self.launches["communicates"])

    def set_waiting_apart(self, unloaded_us: pd.Series) -> list[int]:
        """Take collectives' simulated times on the profile's own GPU. Returns those that wait."""
        simulated_us = self.launches["call"].map(unloaded_us)
        waits = self.launches["median_us"] > MOSTLY_WAITING * simulated_us
        self._working_us = self._working_us.mask(waits, simulated_us)
        return list(self.launches["call"][waits].unique())

    def modelled_us(self) -> pd.Series:
        """For each call, the measured time that its simulation replaces."""
        return self._exposed_us(self.launches["length_us"].clip(upper=self._working_us))

    def simulated_us(self, times_us: pd.Series) -> pd.Series:
        """For each call, what it adds to the run if one launch takes the given time."""
        return self._exposed_us(self.launches["call"].map(times_us))

    def _exposed_us(self, length_us: pd.Series) -> pd.Series:
        each = self.launches
        exposed_us = (each["length_us"] - each["hidden_us"]).round(6)
        share = (each["own_us"] / exposed_us).where(exposed_us > 0, 1)
        added_us = (length_us - each["hidden_us"]).clip(lower=0) * share
        return added_us.groupby(each["call"]).sum(min_count=1)

    def pairs(self) -> Counter[tuple[int, int]]:
        """How often each GEMM and collective are launched in a row, and work on one matrix.

        Only copies may lie between them. A collective that is mostly hidden already is left so.
        """
        kernels = self.work[~self.work["copy"]]
        hidden = self.launches["hidden_us"] > self.launches["length_us"] / 2
        calls = kernels["call"].mask(kernels["launch"].isin(hidden.index[hidden]), NONE)
        is_copy = kernels["name"].str.contains("direct_copy|copyBuffer") & (calls == NONE)
        in_order = zip(kernels["launch"][~is_copy], calls[~is_copy], strict=True)
        found: Counter[tuple[int, int]] = Counter()
        taken = None
        for (earlier, first), (later, second) in pairwise(in_order):
            if NONE in (first, second) or earlier in (later, taken):
                continue
            if pair := self._pair(first, second):
                found[pair] += 1
                taken = later
        return found

    def _pair(self, first: int, second: int) -> tuple[int, int] | None:
        gathers = self.calls[first].kind == ALL_GATHER
        pair = (second, first) if gathers else (first, second)
        gemm, collective = (self.calls[number] for number in pair)
        if gemm.kind != GEMM or gemm.dtype not in DTYPE_BITS:
            return None
        if not (gathers or collective.kind in (ALL_REDUCE, REDUCE_SCATTER, ALL_TO_ALL)):
            return None
        columns, dtype = (gemm.k, gemm.dtype) if gathers else (gemm.n, gemm.out_dtype)
        same = bytes_of(gemm.batch * gemm.m * columns, dtype) == collective.buffer_bytes
        return pair if same else None


def _shares(start_us: Times, end_us: Times, communicates: NDArray[np.bool_]) -> tuple[Times, Times]:
    """For each piece of work, its share of the busy time, and its time hidden under other work."""
    edges = np.unique(np.r_[start_us, end_us])
    first, last = np.searchsorted(edges, start_us), np.searchsorted(edges, end_us)

    def running(chosen: NDArray[np.bool_]) -> Times:
        begun, ended = (np.bincount(at[chosen], minlength=len(edges)) for at in (first, last))
        return np.cumsum(begun - ended)[:-1]

    def integral(weights: Times | NDArray[np.bool_]) -> Times:
        total_us = np.r_[0, np.cumsum(np.diff(edges) * weights)]
        return total_us[last] - total_us[first]

    others, collectives = running(~communicates), running(communicates)
    own_us = np.where(
        communicates,
        integral((others == 0) / np.maximum(collectives, 1)),
        integral(1 / np.maximum(others, 1)),
    )
    return own_us, integral(others > 0) * communicates
