"""The JEDEC timing rules, as a table."""

from enum import IntEnum
from typing import Annotated, NamedTuple

from archmodel.engine.jit import I32, Arena, Rows, Struct
from archmodel.machine.dram import Dram


class Command(IntEnum):
    """Numbered as `plan.events.COMMAND_NAMES`. RD, WR and UPD are in the order of `Op`."""

    ACT = 0
    PRE = 1
    RD = 2
    WR = 3
    UPD = 4
    REF = 5
    REFB = 6


ByCommand = Annotated[Rows[I32], 8]  # one vector register of the host


class Rule(NamedTuple):
    earlier: list[Command]
    later: list[Command]
    scope: str  # a field of Gaps
    cycles: int


class Gaps(Struct):
    """After one command: the cycles until each other command may issue, in each scope."""

    bank: ByCommand
    group: ByCommand
    channel: ByCommand
    other_stacks: ByCommand  # of this channel
    partner: ByCommand  # the channel that shares its command buses
    reaches_other_stacks: bool
    train: int  # until the same command may follow in the same bank


def rules(dram: Dram) -> list[Rule]:
    """Every rule between two commands. The four-activate window spans five, so it is not here."""
    t, burst = dram.timing, dram.burst_cycles
    act, pre, rd, wr, upd, ref, refb = ([command] for command in Command)
    stores, column, row = wr + upd, rd + wr + upd, act + pre + ref + refb
    written = t.cwl + burst
    return [
        Rule(row, row, "channel", 1),
        Rule(act, row, "channel", t.act),
        Rule(row, row, "partner", 1),
        Rule(act, row, "partner", t.act),
        Rule(column, column, "partner", 1),
        Rule(column, column, "channel", max(t.ccd_s, burst)),
        Rule(column, column, "group", t.ccd_l),
        Rule(rd, rd, "other_stacks", t.ccd_r),
        Rule(upd, column, "group", t.ccd_wl),  # the adder holds the group's data path
        Rule(act, rd, "bank", t.rcd_rd),
        Rule(act, stores, "bank", t.rcd_wr),
        Rule(act, pre, "bank", t.ras),
        Rule(act, act + refb, "bank", t.rc),
        Rule(act, ref, "channel", t.rc),
        Rule(pre, pre, "channel", t.ppd),
        Rule(act + refb, act + refb, "channel", t.rrd_s),
        Rule(act + refb, act + refb, "group", t.rrd_l),
        Rule(pre, act + refb, "bank", t.rp),
        Rule(pre, ref, "channel", t.rp),
        Rule(rd, pre, "bank", t.rtp),
        Rule(rd, stores, "channel", t.cl + burst + t.turnaround - t.cwl),
        Rule(stores, rd, "channel", written + t.wtr_s),
        Rule(stores, rd, "group", written + t.wtr_l),
        Rule(stores, pre, "bank", written + t.wr),
        Rule(ref, act + ref, "channel", t.rfc),
        Rule(refb, act + refb, "bank", t.rfc_pb),
        Rule(refb, act + refb, "channel", t.rrefd),
    ]


def make_gaps(arena: Arena, dram: Dram) -> Rows[Gaps]:
    table = arena.rows(Gaps, len(Command))
    for rule in rules(dram):
        assert (Command.WR in rule.later) == (Command.UPD in rule.later), "see pick_column_command"
        for earlier in rule.earlier:
            gaps = getattr(table[earlier], rule.scope)
            for later in rule.later:
                gaps[later] = max(gaps[later], rule.cycles)
    for command in Command:
        after = table[command]
        after.train = max(after.bank[command], after.group[command], after.channel[command])
        after.reaches_other_stacks = dram.stack_ids > 1 and any(
            after.other_stacks[later] > after.channel[later] for later in Command
        )
    return table
