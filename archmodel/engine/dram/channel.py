"""Run one channel, jumping from event to event."""

from archmodel.engine.dram.admission import admit, plan_admission
from archmodel.engine.dram.commands import (
    ORIGIN_REACH_CYCLES,
    issue_closing_command,
    issue_column_command,
    issue_row_command,
    move_origin,
    run_train,
)
from archmodel.engine.dram.offers import pick_column_command, pick_row_command
from archmodel.engine.dram.pages import pick_closing_command
from archmodel.engine.dram.queues import READS, WRITES
from archmodel.engine.dram.refresh import (
    REFRESH,
    issue_refresh_command,
    pick_refresh_command,
    start_refresh,
)
from archmodel.engine.dram.state import Channel, Controllers
from archmodel.engine.jit import inline, kernel, without_lowest_bit


@inline
def _next_cycle(channel: Channel) -> int:
    command_cycle = min(channel.column_cycle, channel.row_cycle)
    return min(min(channel.refresh_cycle, channel.ask_cycle), command_cycle)


@kernel
def _run_alone(dram: Controllers, channel: Channel, end_cycle: int, until_dry: bool) -> None:
    """Within a cycle: a refresh falls due, a column command, a row command, an admission.

    Stops early when a log is full, and with `until_dry` when the last input has been admitted.
    """
    while True:
        if channel.column_stale:
            pick_column_command(dram, channel)
        if channel.row_stale:
            pick_row_command(dram, channel)
            if channel.closing_banks:
                pick_closing_command(dram, channel)
            if channel.refreshing_banks:
                pick_refresh_command(dram, channel)
        cycle = _next_cycle(channel)
        if cycle >= end_cycle or dram.logs.full or (until_dry and not channel.inputs[0].head):
            break
        channel.cycle = cycle
        if cycle - channel.origin_cycle > ORIGIN_REACH_CYCLES:
            move_origin(channel)
        if cycle == channel.refresh_cycle:
            start_refresh(dram, channel, end_cycle)
            continue
        if cycle == channel.column_cycle:
            if dram.runs_trains and not without_lowest_bit(channel.column_banks):
                run_train(dram, channel, end_cycle)
            issue_column_command(dram, channel)
            plan_admission(dram, channel)
            if channel.row_stale:
                continue
        if cycle == channel.row_cycle:
            if channel.row_key >= 0:
                issue_row_command(dram, channel)
            elif channel.row_key == REFRESH:
                issue_refresh_command(dram, channel)
            else:
                issue_closing_command(dram, channel)
        if cycle == channel.ask_cycle:
            admit(dram, channel)
    busy = channel.queued[READS] + channel.queued[WRITES] > 0
    dram.due_cycle[channel.number] = cycle if busy else channel.ask_cycle


@kernel
def _run_pair(dram: Controllers, number: int, end_cycle: int, until_dry: bool) -> None:
    """Two channels on the same command buses go in step, the even one first within a cycle."""
    even, odd = dram.channels[number & ~1], dram.channels[number | 1]
    while True:
        _run_alone(dram, even, 0, False)  # only picks its next commands
        _run_alone(dram, odd, 0, False)
        cycle = min(_next_cycle(even), _next_cycle(odd))
        is_dry = not even.inputs[0].head or not odd.inputs[0].head
        if cycle >= end_cycle or dram.logs.full or (until_dry and is_dry):
            break
        _run_alone(dram, dram.channels[even.number + (_next_cycle(even) > cycle)], cycle + 1, False)


@inline
def run_channel(dram: Controllers, channel: Channel, end_cycle: int, until_dry: bool) -> None:
    if dram.shared_buses:
        _run_pair(dram, channel.number, end_cycle, until_dry)
    else:
        _run_alone(dram, channel, end_cycle, until_dry)
