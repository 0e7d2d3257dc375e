"""Check that every output byte ends up with each GPU's contribution exactly once."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from archmodel import limits
from archmodel.audit import flow
from archmodel.audit.layout import lay_out
from archmodel.plan.events import DATA
from archmodel.plan.model import Contents, Plan


class DataAudit:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._layout, count = lay_out(plan)
        limits.AUDIT_BYTES.check(count * (plan.gpus + 9))  # a count a rank, flags and an origin
        self._cells = cells = flow.Cells(
            np.zeros(count, np.uint8),
            np.zeros(count, np.int64),
            np.zeros((count, plan.gpus), np.uint8),
        )
        kinds = len(flow.FAULTS)
        self._faults = flow.Faults(np.zeros(kinds, np.int64), np.zeros(kinds, DATA))
        for part in plan.parts:
            for contents in part.initial:
                span = self._span(part.rank, contents)
                cells.flags[span] = flow.FILLED if contents.ranks else 0
                cells.origins[span] = self._origins(contents)
                cells.counts[span] = self._counts(contents)

    @property
    def expected_bytes(self) -> int:
        return sum(each.size_bytes for part in self._plan.parts for each in part.all_expected())

    def feed(self, events: NDArray[np.void]) -> None:
        flow.follow(np.ascontiguousarray(events, DATA), self._layout, self._cells, self._faults)

    def finish(self) -> list[str]:
        """One line for each kind of fault, with its first case."""
        firsts: dict[str, str] = {}
        totals: dict[str, int] = {}
        for kind, gpu, address, cause, cell_count in self._all_faults():
            firsts.setdefault(kind, f"data: GPU {gpu}, {self._name(address)} {cause}")
            totals[kind] = totals.get(kind, 0) + cell_count * self._layout.cell_bytes
        return [f"{line} ({totals[kind]:,} bytes in all)" for kind, line in firsts.items()]

    def _all_faults(self) -> Iterator[tuple[str, int, int, str, int]]:
        for cause, count, event in zip(flow.FAULTS, *self._faults, strict=True):
            if count:
                yield cause, int(event["gpu"]), int(event["address"]), cause, int(count)
        for part in self._plan.parts:
            for contents in part.all_expected():
                for kind, wrong, cause in self._compare(part.rank, contents):
                    address = contents.address + int(wrong.argmax()) * self._layout.cell_bytes
                    yield kind, part.rank, address, cause, int(wrong.sum())

    def _compare(
        self, gpu: int, contents: Contents
    ) -> Iterator[tuple[str, NDArray[np.bool_], str]]:
        """Each way in which a range differs from `contents`: its kind, its cells and its cause."""
        span = self._span(gpu, contents)
        flags, origins, counts = (array[span] for array in self._cells)
        wanted = self._counts(contents)
        for kind, differs in (("lacks a", counts < wanted), ("has an extra", counts > wanted)):
            if differs.any():
                wrong = np.logical_or.reduce(differs, axis=1)
                ranks = ", ".join(map(str, np.flatnonzero(differs[wrong.argmax()])))
                yield kind, wrong, f"{kind} contribution from GPU {ranks}"
        if (wrong := flags & flow.MIXED > 0).any():
            yield "mixed", wrong, "is a sum of different elements"
        if (wrong := (flags & flow.FILLED > 0) & (origins != self._origins(contents))).any():
            yield "misplaced", wrong, f"holds the data of {self._name(origins[wrong.argmax()])}"
        if not contents.reused and (wrong := flags & flow.CHANGED_AFTER_USE > 0).any():
            yield "early", wrong, "was used in a computation before its last store landed"

    def _span(self, gpu: int, contents: Contents) -> slice:
        layout = self._layout
        for start, end, _, first_cell in layout.buffers.tolist():
            if first_cell >= 0 and start <= contents.address <= end - contents.size_bytes:
                first = gpu * layout.cells_per_gpu + first_cell
                first += (contents.address - start) // layout.cell_bytes
                return slice(first, first + contents.size_bytes // layout.cell_bytes)
        raise ValueError(f"{contents} lies in no watched buffer")

    def _origins(self, contents: Contents) -> NDArray[np.int64]:
        return contents.origin + np.arange(0, contents.size_bytes, self._layout.cell_bytes)

    def _counts(self, contents: Contents) -> NDArray[np.uint8]:
        counts = np.bincount(np.array(contents.ranks, np.int64), minlength=self._plan.gpus)
        return np.minimum(counts, flow.MAX_COUNT).astype(np.uint8)

    def _name(self, address: int) -> str:
        for buffer in self._plan.buffers:
            if buffer.address <= address < buffer.end:
                return f"{buffer.name} + {address - buffer.address:#x}"
        return f"address {address:#x}"
