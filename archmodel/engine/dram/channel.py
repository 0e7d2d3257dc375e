"""Run one channel, jumping from event to event."""

from archmodel.engine.dram.admission import admit, plan_admission
from archmodel.engine.dram.commands import (
    ORIGIN_REACH_CYCLES,
    issue_closing_command,
    issue_column_command,
    issue_row_command,
    move_origin,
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
from archmodel.engine.jit import kernel


@kernel
def run_channel(dram: Controllers, channel: Channel, end_cycle: int, until_dry: bool) -> None:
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
        command_cycle = min(channel.column_cycle, channel.row_cycle)
        cycle = min(min(channel.refresh_cycle, channel.ask_cycle), command_cycle)
        if cycle >= end_cycle or dram.logs.full or (until_dry and not channel.inputs[0].head):
            break
        channel.cycle = cycle
        if cycle - channel.origin_cycle > ORIGIN_REACH_CYCLES:
            move_origin(channel)
        if cycle == channel.refresh_cycle:
            start_refresh(dram, channel, end_cycle)
            continue
        if cycle == channel.column_cycle:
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
