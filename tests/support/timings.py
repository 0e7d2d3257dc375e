"""DRAM timings that all differ, so that a test can tell the rules apart."""

TIMING = {
    **{"cl": 14, "cwl": 5, "rcd_rd": 15, "rcd_wr": 12, "rp": 13, "ras": 34, "rtp": 7, "wr": 16},
    **{"ccd_s": 3, "ccd_l": 5, "ccd_wl": 9, "rrd_s": 4, "rrd_l": 6, "faw": 30, "wtr_s": 6},
    **{"wtr_l": 8, "turnaround": 2, "rfc": 260, "refi": 3900, "rfc_pb": 160, "rrefd": 11},
}
