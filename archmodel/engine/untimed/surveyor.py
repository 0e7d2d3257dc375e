"""Digest what a GPU's recorder holds while the run goes on, so that memory stays small."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from archmodel.engine.core.recorder import (
    MARGIN_RECORDS,
    RECORDS,
    AccessRecord,
    Recorder,
    RequestRecord,
)
from archmodel.engine.dram.state import OPS
from archmodel.engine.jit import Arena
from archmodel.engine.tracker import TRACKER_SOURCE
from archmodel.engine.untimed.sampling import Party, Sampling, parties_of, sample_records
from archmodel.engine.untimed.touches import Touches
from archmodel.machine.model import Machine
from archmodel.plan.model import GpuPlan, Plan
from archmodel.plan.outcome import Survey
from archmodel.plan.tables import NONE

_KEYS = ("task", "source", "region", "op")


class Surveyor:
    def __init__(
        self,
        machine: Machine,
        recorder: Recorder,
        stride: int,
        edges: Sequence[int] = (),
        part: GpuPlan | None = None,
        sources: int = 1,
    ) -> None:
        """Without a `part`, the records are a request trace's."""
        self._machine, self._recorder, self._stride, self._arena = (
            machine,
            recorder,
            stride,
            Arena(),
        )
        recorder.is_on = True
        recorder.accesses = self._arena.rows(AccessRecord, RECORDS + MARGIN_RECORDS)
        recorder.requests = self._arena.rows(RequestRecord, RECORDS + MARGIN_RECORDS)
        self._planned, self._edges = part is not None, np.array(edges, np.int64)
        own_tasks = part.steps["task"][part.accesses["step"]] if part else np.zeros(0, np.int64)
        self._task_of = np.append(NONE, own_tasks) + 1  # by access, both plus one
        self._shape = (int(self._task_of.max()) + 1, sources, len(edges) + 1, OPS)
        parties = parties_of(part) if part else np.array([Party.OPERANDS])
        self._sampling = Sampling(machine, stride, parties)
        self._touches = Touches(machine.dram.burst_bytes)
        self._totals = [np.zeros((3, 0), np.int64)]

    def take(self) -> None:
        recorder = self._recorder
        self._sampling.add(lambda sampler: sample_records(sampler, recorder))
        requests = recorder.requests.part(0, recorder.request_count)
        rows = requests.array
        if self._planned:  # the tracker acts for no batch
            spills = rows["source"] == TRACKER_SOURCE
            rows["access"][spills], rows["cached"][spills] = NONE, False
        region = np.searchsorted(self._edges, rows["address"], "right")
        keys = self._task_of[rows["access"] + 1], rows["source"], region, rows["op"]
        moved = np.bitwise_count(rows["burst_mask"]).astype(np.int64)
        self._totals.append(
            _summed(
                np.ravel_multi_index(keys, self._shape),
                moved * self._machine.dram.burst_bytes,
                self._touches.first_bytes(requests),
            )
        )
        recorder.access_count = recorder.request_count = 0

    def survey(self) -> Survey:
        self.take()
        keys, moved, first = _summed(*np.concatenate(self._totals, axis=1))
        columns = dict(zip(_KEYS, np.unravel_index(keys, self._shape), strict=True))
        columns |= {"task": columns["task"] - 1, "bytes": moved, "first_bytes": first}
        unavoidable_bytes = self._touches.unavoidable_bytes
        return Survey(dict(columns), unavoidable_bytes, self._sampling.visits(), self._stride)


def _summed(keys: NDArray[np.int64], *counts: NDArray[np.int64]) -> NDArray[np.int64]:
    """The distinct keys, and below them the sum of each count."""
    row, found = pd.factorize(keys)
    return np.stack([found, *(np.bincount(row, each).astype(np.int64) for each in counts)])


def surveyors_of(plan: Plan, recorders: Iterable[Recorder]) -> list[Surveyor]:
    if not (wanted := plan.survey):
        return []
    return [
        Surveyor(plan.machine, recorder, wanted.stride, wanted.edges, part, len(plan.sources))
        for part, recorder in zip(plan.parts, recorders, strict=True)
    ]


def survey_requests(machine: Machine, batches: Iterable[NDArray[np.void]], stride: int) -> Survey:
    """Each request is one burst. The visits are those of a cache in front of the DRAM."""
    recorder = Recorder()
    surveyor = Surveyor(machine, recorder, stride)
    for batch in batches:
        for first in range(0, len(batch), RECORDS):
            rows = batch[first : first + RECORDS]
            recorder.access_count = recorder.request_count = len(rows)
            accesses, requests = recorder.accesses.array, recorder.requests.array
            for records in (accesses[: len(rows)], requests[: len(rows)]):
                records["address"], records["op"] = rows["address"], rows["op"]
                records["access"] = NONE
            accesses["row_bytes"], accesses["rows"] = machine.dram.burst_bytes, 1
            accesses["partition"] = NONE
            requests["burst_mask"], requests["cached"] = 1, True
            surveyor.take()
    return surveyor.survey()
