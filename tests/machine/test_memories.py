"""Timings in nanoseconds, and the kinds of memory that a config can take."""

import pickle

import numpy as np
import pytest
from support.audited import commands_for, requests
from support.overlapping import audited

from archmodel import InputError, load_machine
from archmodel.plan.events import COMMAND_NAMES

NAMES = "cl cwl rcd_rd rcd_wr rp ras rc rtp wr rrd_s rrd_l faw wtr_s wtr_l rfc_pb".split()  # noqa: SIM905
# Ramulator 2.1's presets in cycles, and last its gap from a read to a write.
RAMULATOR = [
    ("hbm2", 1000, [14, 5, 14, 12, 14, 34, 48, 5, 16, 4, 4, 15, 6, 8, 160, 13]),
    ("hbm3", 1600, [20, 10, 31, 15, 26, 45, 72, 9, 33, 4, 5, 24, 7, 10, 320, 20]),
    ("hbm4", 2000, [20, 10, 39, 19, 33, 57, 90, 12, 42, 5, 7, 30, 9, 13, 560, 25]),
]


def with_memory(folder, preset, memory):
    (path := folder / "mine.toml").write_text(f'base = ["{preset}", "{memory}"]\n')
    return path


@pytest.mark.parametrize(("memory", "clock_mhz", "cycles"), RAMULATOR)
@pytest.mark.parametrize("preset", ["t3-paper", "mi300x"])
def test_a_memory_has_ramulators_cycles_on_any_preset(tmp_path, preset, memory, clock_mhz, cycles):
    dram = load_machine(with_memory(tmp_path, preset, memory)).dram
    t = dram.timing
    read_to_write = t.cl + dram.burst_cycles + t.turnaround - t.cwl
    assert [*(getattr(t, name) for name in NAMES), read_to_write] == cycles
    assert (dram.clock_mhz, dram.channels) == (clock_mhz, load_machine(preset).dram.channels)


def test_hbm4_passes_the_audit(tmp_path):
    assert audited("t3", config=with_memory(tmp_path, "t3-paper", "hbm4")).time_us > 0


def test_a_time_survives_a_new_clock_and_cycles_replace_it():
    h100 = pickle.loads(pickle.dumps(load_machine("h100")))
    faster = load_machine(h100, {"dram.clock_mhz": 3200, "dram.timing.cl": 9}).dram.timing
    assert (h100.dram.timing.rp, faster.rp, faster.cl, faster.ccd_l) == (22, 52, 9, 4)
    assert faster.model_dump()["rp"] == "16.25ns"


def test_a_gap_rounds_up_and_the_refresh_interval_down():
    keys = {"clock_mhz": 1500, "timing": {"rp": "11 NS", "refi": "3901ns", "ras": "30.001ns"}}
    timing = load_machine(overrides={"dram": keys}).dram.timing
    assert (timing.rp, timing.refi, timing.ras) == (17, 5851, 45)


def test_a_higher_data_rate_does_not_speed_up_row_conflicts():
    def time_us(clock_mhz):
        keys = {"channels": 1, "clock_mhz": clock_mhz, "address_hash": "none", "refresh": "none"}
        machine = load_machine("h100", {"dram": keys})
        return commands_for(machine, requests(np.arange(200) * 32 * 1024))[0].time_us

    assert [time_us(1600), time_us(3200)] == pytest.approx([200 * 0.045] * 2, rel=0.01)


@pytest.mark.parametrize(
    "keys",
    [{}, {"address_hash": "none"}, {"address_map": "row:column:bank:channel:group:column/2"}],
)
def test_with_three_stack_ids_no_two_addresses_meet(keys):
    keys = keys | {"channels": 3, "rows": 3, "row_bytes": 512}
    machine = load_machine("mi300x", {"dram": keys})
    addresses = np.arange(0, machine.dram.capacity_bytes, 32)
    log = commands_for(machine, requests(addresses))[1]
    reads = log[log["command"] == COMMAND_NAMES.index("RD")]
    assert len(np.unique(reads[["channel", "group", "bank", "row", "column"]])) == len(addresses)
    assert (reads["group"].max(), reads["bank"].max(), reads["row"].max()) == (11, 3, 2)


def test_shared_command_buses_act_and_pass_the_audit():
    keys = {"dram.burst_cycles": 2, "dram.timing.act": 4, "dram.refresh": "per-bank"}
    own, shared = (audited("t3", keys=keys | {"dram.shared_buses": on}) for on in (False, True))
    latencies = [run.gpus[0].channels["mean_read_latency_cycles"].mean() for run in (own, shared)]
    assert latencies[0] != latencies[1]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"timing.rp": "14us"}, r"timing.rp = '14us': should be whole cycles, or a time"),
        ({"timing.rp": "-1ns"}, "should be whole cycles, or a time"),
        ({"timing.rp": "0ns"}, "timing.rp = '0ns': should be greater than or equal to 1"),
        ({"timing.rp": "99999ns"}, "less than or equal to 30000"),
        ({"clock_mhz": 0}, "clock_mhz = 0"),
        ({"bank_groups": 6}, "a power of two or a multiple of groups_per_stack_id"),
        ({"bank_groups": 12, "address_hash": "xor"}, "needs a power of two of bank_groups"),
        ({"shared_buses": True, "channels": 5}, "an even number of channels"),
    ],
)
def test_what_cannot_be_is_refused(keys, message):
    with pytest.raises(InputError, match=message):
        load_machine("h100", {"dram": keys})


def test_a_memory_is_no_machine():
    with pytest.raises(InputError, match=r'write base = \["h100", "hbm4"\]'):
        load_machine("hbm4")
