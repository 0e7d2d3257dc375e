"""The least gaps between DRAM commands, written from the standard for the audit alone."""

from typing import Literal, NamedTuple

from archmodel.machine.dram import Dram


class Gap(NamedTuple):
    """Any `later` command comes at least `cycles` after any `earlier` one in its scope."""

    name: str
    earlier: str  # command names, separated by spaces
    later: str
    scope: Literal["bank", "group", "channel", "other stack ids", "partner channel"]
    cycles: int


def gaps(dram: Dram) -> list[Gap]:
    t, burst = dram.timing, dram.burst_cycles
    store, column = "WR UPD", "RD WR UPD"
    opening = "ACT REFB"  # a per-bank refresh opens rows too
    written = t.cwl + burst  # from a store command to the end of its data
    row = "ACT PRE REF REFB"
    long_act = t.act if t.act > 1 else 0  # one cycle is any command's
    shared = [
        Gap("the shared row bus", row, row, "partner channel", 1),
        Gap("an activate's length on the shared bus", "ACT", row, "partner channel", long_act),
        Gap("the shared column bus", column, column, "partner channel", 1),
    ]
    return [
        *(shared if dram.shared_buses else []),
        Gap("tRCDRD", "ACT", "RD", "bank", t.rcd_rd),
        Gap("tRCDWR", "ACT", store, "bank", t.rcd_wr),
        Gap("tRAS", "ACT", "PRE", "bank", t.ras),
        Gap("tRC", "ACT", opening, "bank", t.rc),
        Gap("tRC before a refresh", "ACT", "REF", "channel", t.rc),
        Gap("tPPD", "PRE", "PRE", "channel", t.ppd),
        Gap("an activate's length", "ACT", row, "channel", long_act),
        Gap("tRP", "PRE", "ACT REFB", "bank", t.rp),
        Gap("tRTP", "RD", "PRE", "bank", t.rtp),
        Gap("tWR", store, "PRE", "bank", written + t.wr),
        Gap("tRRD_S", opening, opening, "channel", t.rrd_s),
        Gap("tRRD_L", opening, opening, "group", t.rrd_l),
        Gap("tCCD_S", column, column, "channel", t.ccd_s),
        Gap("tCCD_L", column, column, "group", t.ccd_l),
        Gap("tCCDR", "RD", "RD", "other stack ids", t.ccd_r),
        Gap("tCCDWL", "UPD", column, "group", t.ccd_wl),
        Gap("the burst length", column, column, "channel", burst),
        Gap("tRTW", "RD", store, "channel", t.cl + burst + t.turnaround - t.cwl),
        Gap("tWTR_S", store, "RD", "channel", written + t.wtr_s),
        Gap("tWTR_L", store, "RD", "group", written + t.wtr_l),
        Gap("tRP before a refresh", "PRE", "REF", "channel", t.rp),
        Gap("tRFC", "REF", "ACT REF", "channel", t.rfc),
        Gap("tRFCpb", "REFB", "ACT REFB", "bank", t.rfc_pb),
        Gap("tRREFD", "REFB", "ACT REFB", "channel", t.rrefd),
    ]
