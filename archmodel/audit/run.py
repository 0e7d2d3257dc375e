"""Both audits, on the streams of one run."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from archmodel.audit.data import DataAudit
from archmodel.audit.timing import TimingAudit
from archmodel.machine.model import Machine
from archmodel.plan.model import Plan
from archmodel.plan.outcome import Outcome


class Report(NamedTuple):
    violations: list[str]  # one line for each kind of fault, with its first case and its count
    commands: int  # DRAM commands checked
    data_bytes: int  # bytes whose final contents were checked


class Audit:
    """Hand `on_commands` and `on_data` to the engine, then call `finish`.

    A machine without a plan, as for a request trace, has only its timing checked.
    """

    def __init__(self, subject: Plan | Machine) -> None:
        if isinstance(subject, Plan):
            self._timing = TimingAudit(subject.machine.dram, len(subject.parts))
            self._data: DataAudit | None = DataAudit(subject)
        else:
            self._timing, self._data = TimingAudit(subject.dram), None

    def on_commands(self, commands: NDArray[np.void]) -> None:
        self._timing.feed(commands)

    def on_data(self, events: NDArray[np.void]) -> None:
        if self._data:
            self._data.feed(events)

    def finish(self, outcome: Outcome) -> Report:
        violations = self._timing.finish(outcome)
        if not self._data:
            return Report(violations, self._timing.commands, 0)
        return Report(
            violations + self._data.finish(), self._timing.commands, self._data.expected_bytes
        )
