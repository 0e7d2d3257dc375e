"""DRAM traffic over time for a request trace, which the engine does not sample itself."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from archmodel.machine import Machine
from archmodel.plan.events import COMMAND_NAMES
from archmodel.plan.outcome import Outcome

_SAMPLES = 1024
_FIRST_INTERVAL_CYCLES = 64
_COLUMN_COMMANDS = [COMMAND_NAMES.index(name) for name in ("RD", "WR", "UPD")]  # in Op's order


class CommandSampler:
    """Counts column commands in equal intervals, which double whenever the run outgrows them."""

    def __init__(self) -> None:
        self._interval_cycles = _FIRST_INTERVAL_CYCLES
        self._bursts = np.zeros((_SAMPLES, len(_COLUMN_COMMANDS)), np.int64)

    def on_commands(self, commands: NDArray[np.void]) -> None:
        for op, command in enumerate(_COLUMN_COMMANDS):
            cycles = commands["cycle"][commands["command"] == command]
            while cycles.max(initial=0) >= _SAMPLES * self._interval_cycles:
                pairs = self._bursts[::2] + self._bursts[1::2]
                self._bursts = np.concatenate([pairs, np.zeros_like(pairs)])
                self._interval_cycles *= 2
            self._bursts[:, op] += np.bincount(cycles // self._interval_cycles, minlength=_SAMPLES)

    def added_to(self, outcome: Outcome, machine: Machine) -> Outcome:
        """The last interval runs on to the last data beat. Commands do not show the queues."""
        (gpu,) = outcome.gpus
        count = int(np.flatnonzero(self._bursts.any(axis=1)).max(initial=0)) + 1
        ends_us = np.arange(1, count) * self._interval_cycles / machine.dram.clock_mhz
        samples = {name: np.zeros(count, column.dtype) for name, column in gpu.samples.items()}
        samples["time_us"] = np.append(ends_us, outcome.time_us)
        samples["queue_occupancy"] = np.full(count, np.nan)
        moved = self._bursts[:count, None] * machine.dram.burst_bytes
        return replace(outcome, gpus=(replace(gpu, samples=samples, sampled_dram_bytes=moved),))
