"""The command and data logs. A kernel pauses when one is nearly full, and Python empties it."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from archmodel.engine.jit import Arena, Rows, Struct, inline
from archmodel.plan import events

Listener = Callable[[NDArray[np.void]], None]
LOG_ROWS = 1 << 16
COMMANDS, DATA = 0, 1
MARGIN_ROWS = 128  # the most that one event or command adds


class CommandEvent(Struct):
    """A row of `plan.events.COMMAND`."""

    cycle: int
    gpu: int
    channel: int
    command: int
    group: int
    bank: int
    row: int
    column: int
    address: int


class DataEvent(Struct):
    """A row of `plan.events.DATA`."""

    gpu: int
    address: int
    size_bytes: int
    sender: int
    access: int
    repeat: int
    offset: int


class Logs(Struct):
    commands: Rows[CommandEvent]  # empty if nobody listens
    data: Rows[DataEvent]
    counts: Rows[int]  # of each; a copy of this struct shares them
    full: bool


def make_logs(arena: Arena, on_commands: Listener | None, on_data: Listener | None) -> Logs:
    return Logs(
        commands=arena.rows(CommandEvent, LOG_ROWS if on_commands else 0),
        data=arena.rows(DataEvent, LOG_ROWS if on_data else 0),
        counts=arena.rows(int, 2),
    )


def empty_logs(logs: Logs, on_commands: Listener | None, on_data: Listener | None) -> None:
    def hand_over(rows: Rows[Any], count: int, dtype: Any, listener: Listener | None) -> None:
        if listener and count:
            listener(rows.array[:count].view(dtype).copy())

    hand_over(logs.commands, logs.counts[COMMANDS], events.COMMAND, on_commands)
    hand_over(logs.data, logs.counts[DATA], events.DATA, on_data)
    logs.counts[COMMANDS] = logs.counts[DATA] = 0
    logs.full = False


@inline
def next_command_event(logs: Logs) -> CommandEvent:
    logs.counts[COMMANDS] += 1
    logs.full |= logs.counts[COMMANDS] > LOG_ROWS - MARGIN_ROWS
    return logs.commands[logs.counts[COMMANDS] - 1]


@inline
def next_data_event(logs: Logs) -> DataEvent:
    logs.counts[DATA] += 1
    logs.full |= logs.counts[DATA] > LOG_ROWS - MARGIN_ROWS
    return logs.data[logs.counts[DATA] - 1]
