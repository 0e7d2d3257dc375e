"""DRAMsim3's configs."""

from pathlib import Path

import pytest

from archmodel import InputError, load_machine
from archmodel.errors import ArchmodelWarning

INI = Path(__file__).parents[1] / "support" / "files" / "hbm.ini"


def test_values_mean_what_they_mean_to_dramsim3_and_the_rest_is_listed():
    with pytest.warns(ArchmodelWarning) as caught:
        dram = load_machine(INI).dram
    ignored, defaults = (str(warning.message) for warning in caught)
    assert ignored.endswith("ignored keys: [timing] tRTP_L; [power] VDD")
    assert defaults.endswith("tRTP = 5, tRTRS = 2, tRFC = 74")
    assert (dram.clock_mhz, dram.burst_bytes, dram.burst_cycles) == (800, 64, 2)
    assert (dram.row_bytes, dram.capacity_bytes) == (2048, 32 << 20)
    assert dram.address_map == "row:group:bank:channel:column"
    assert (dram.address_hash, dram.refresh) == ("none", "all-bank")
    t = dram.timing
    assert (t.cl, t.cwl, t.rcd_rd, t.rcd_wr, t.rp, t.ras, t.wr) == (15, 5, 14, 12, 13, 34, 16)
    assert (t.ccd_s, t.ccd_l, t.rrd_s, t.rrd_l, t.faw, t.wtr_s, t.wtr_l) == (1, 3, 4, 7, 30, 6, 8)
    assert (t.rtp, t.rfc, t.refi) == (5, 74, 3900)


@pytest.mark.filterwarnings("ignore::archmodel.errors.ArchmodelWarning")
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("= HBM", "= DDR4", "line 3: protocol is DDR4"),
        ("= 1.25", "= 1,25", "line 11: tCK is '1,25'"),
        ("CL = 15", "CL = fast", "line 12: CL is 'fast'"),
        ("CL = 15", "CL = 0", "line 12: CL is '0'"),
        ("CL = 15", "CL 15", "line 12: 'CL 15' is not"),
        ("CL = 15", "CL = 15\ncl = 16", "line 13: cl is given twice"),
        ("size = 16", "size = 64", "line 32: channel_size makes several ranks"),
        ("rorabg", "rorobg", "line 34: address_mapping must name each"),
    ],
)
def test_a_fault_is_named_with_its_line(tmp_path, old, new, message):
    (path := tmp_path / "a.ini").write_text(INI.read_text().replace(old, new))
    with pytest.raises(InputError, match=rf"a\.ini, {message}"):
        load_machine(path)


@pytest.mark.filterwarnings("ignore::archmodel.errors.ArchmodelWarning")
def test_without_bank_groups_the_short_timings_hold_and_al_delays_data(tmp_path):
    text = INI.read_text().replace("= HBM", "= HBM\nbankgroup_enable = false")
    (path := tmp_path / "a.ini").write_text(text.replace("CL = 15", "CL = 15\nAL = 2"))
    dram, grouped = load_machine(path).dram, load_machine(INI).dram
    assert (dram.bank_groups, dram.capacity_bytes) == (1, grouped.capacity_bytes)
    t = dram.timing
    assert (t.ccd_l, t.rrd_l, t.wtr_l) == (1, 4, 6)
    assert (t.cl, t.cwl, t.rtp, t.rcd_rd) == (17, 7, 7, 14)
