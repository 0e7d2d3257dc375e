"""The least gaps between DRAM commands, written from the standard for the audit alone."""

from typing import Literal, NamedTuple

from archmodel.machine.dram import Dram


class Gap(NamedTuple):
    """Any `later` command comes at least `cycles` after any `earlier` one in the same scope."""

    name: str
    earlier: str  # command names, separated by spaces
    later: str
    scope: Literal["bank", "group", "channel"]
    cycles: int


def gaps(dram: Dram) -> list[Gap]:
    t, burst = dram.timing, dram.burst_cycles
    store, column = "WR UPD", "RD WR UPD"
    opening = "ACT REFB"  # a per-bank refresh opens rows too
    written = t.cwl + burst  # from a store command to the end of its data
    return [
        Gap("tRCDRD", "ACT", "RD", "bank", t.rcd_rd),
        Gap("tRCDWR", "ACT", store, "bank", t.rcd_wr),
        Gap("tRAS", "ACT", "PRE", "bank", t.ras),
        Gap("tRP", "PRE", "ACT REFB", "bank", t.rp),
        Gap("tRTP", "RD", "PRE", "bank", t.rtp),
        Gap("tWR", store, "PRE", "bank", written + t.wr),
        Gap("tRRD_S", opening, opening, "channel", t.rrd_s),
        Gap("tRRD_L", opening, opening, "group", t.rrd_l),
        Gap("tCCD_S", column, column, "channel", t.ccd_s),
        Gap("tCCD_L", column, column, "group", t.ccd_l),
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
