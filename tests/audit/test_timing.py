"""The timing audit passes each rule's earliest legal cycle, and fails the cycle before it."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.timings import TIMING

from archmodel.audit.rules import gaps
from archmodel.audit.timing import TimingAudit
from archmodel.machine.dram import Dram
from archmodel.machine.dram_timing import Timing
from archmodel.plan.events import COMMAND, COMMAND_NAMES

OPEN = "0 ACT 0.0, 10 ACT 0.1, 20 ACT 1.0"
ALL_BANK, PER_BANK = {"refresh": "all-bank"}, {"refresh": "per-bank"}
STACKS = {"groups_per_stack_id": 2, "timing": Timing(**TIMING, ccd_r=4, rc=50, ppd=3, act=2)}
SHARED = STACKS | {"shared_buses": True}

# The rule, a log that ends on the earliest legal cycle (worked out by hand), and the machine.
EARLIEST = [
    ("tRCDRD", "0 ACT 0.0, 15 RD 0.0", {}),
    ("tRCDWR", "0 ACT 0.0, 12 WR 0.0", {}),
    ("tRCDWR", "0 ACT 0.0, 12 UPD 0.0", {}),
    ("tRAS", "0 ACT 0.0, 34 PRE 0.0", {}),
    ("tRP", "0 ACT 0.0, 100 PRE 0.0, 113 ACT 0.0", {}),
    ("tRP", "0 ACT 0.0, 100 PRE 0.0, 113 REFB 0.0", PER_BANK),
    ("tRC", "0 ACT 0.0, 34 PRE 0.0, 50 ACT 0.0", STACKS),
    ("tRC", "0 ACT 0.0, 34 PRE 0.0, 50 REFB 0.0", STACKS | PER_BANK),
    ("tRC before a refresh", "0 ACT 1.0, 34 PRE 1.0, 50 REF", STACKS | ALL_BANK),
    ("tPPD", f"{OPEN}, 100 PRE 0.0, 103 PRE 1.0", STACKS),
    ("an activate's length", f"{OPEN}, 100 ACT 2.0, 102 PRE 0.0", STACKS),
    ("tCCDR", "0 ACT 1.0, 10 ACT 2.0, 100 RD 1.0, 104 RD 2.0", STACKS),
    ("tCCD_S", f"{OPEN}, 100 RD 0.0, 103 RD 1.0", STACKS),
    ("tCCD_S", "0 ACT 1.0, 10 ACT 2.0, 100 WR 1.0, 103 WR 2.0", STACKS),
    ("the shared row bus", "0 ACT 0.0, 10 ACT' 0.0, 100 PRE 0.0, 101 PRE' 0.0", SHARED),
    ("an activate's length on the shared bus", "0 ACT' 0.0, 2 ACT 0.0", SHARED),
    ("the shared column bus", "0 ACT 0.0, 10 ACT' 0.0, 100 RD 0.0, 101 WR' 0.0", SHARED),
    ("tRTP", f"{OPEN}, 100 RD 0.0, 107 PRE 0.0", {}),
    ("tWR", f"{OPEN}, 100 WR 0.0, 123 PRE 0.0", {}),
    ("tWR", f"{OPEN}, 100 UPD 0.0, 123 PRE 0.0", {}),
    ("tRRD_S", "0 ACT 0.0, 4 ACT 1.0", {}),
    ("tRRD_S", "0 ACT 0.0, 4 REFB 1.0", PER_BANK),
    ("tRRD_L", "0 ACT 0.0, 6 ACT 0.1", {}),
    ("tFAW", "0 ACT 0.0, 4 ACT 1.0, 8 ACT 2.0, 12 ACT 3.0, 30 ACT 0.1", {}),
    ("tFAW", "0 ACT 0.0, 9 ACT 1.0, 13 ACT 2.0, 17 ACT 3.0, 30 ACT 0.1, 39 ACT 1.1", {}),
    ("tFAW", "0 ACT 0.0, 4 ACT 1.0, 8 ACT 2.0, 12 ACT 3.0, 30 REFB 0.1", PER_BANK),
    ("tCCD_S", f"{OPEN}, 100 RD 0.0, 103 RD 1.0", {}),
    ("tCCD_S", f"{OPEN}, 100 UPD 0.0, 103 WR 1.0", {}),
    ("tCCD_L", f"{OPEN}, 100 RD 0.0, 105 RD 0.1", {}),
    ("tCCD_L", f"{OPEN}, 100 WR 0.0, 105 UPD 0.1", {}),
    ("tCCDWL", f"{OPEN}, 100 UPD 0.0, 109 WR 0.1", {}),
    ("tCCDWL", f"{OPEN}, 100 UPD 0.0, 109 UPD 0.0", {}),
    ("the burst length", f"{OPEN}, 100 RD 0.0, 104 RD 1.0", {"burst_cycles": 4}),
    ("the burst length", f"{OPEN}, 100 WR 0.0, 104 UPD 1.0", {"burst_cycles": 4}),
    ("tRTW", f"{OPEN}, 100 RD 0.0, 113 WR 1.0", {}),
    ("tRTW", f"{OPEN}, 100 RD 0.0, 113 UPD 0.0", {}),
    ("tWTR_S", f"{OPEN}, 100 WR 0.0, 113 RD 1.0", {}),
    ("tWTR_L", f"{OPEN}, 100 UPD 0.0, 115 RD 0.1", {}),
    ("tRP before a refresh", "0 ACT 2.1, 100 PRE 2.1, 113 REF", ALL_BANK),
    ("tRFC", "0 REF, 260 ACT 3.2", ALL_BANK),
    ("tRFC", "0 REF, 260 REF", ALL_BANK),
    ("tRFCpb", "0 REFB 1.1, 160 ACT 1.1", PER_BANK),
    ("tRREFD", "0 REFB 1.1, 11 ACT 2.0", PER_BANK),
    ("tRREFD", "0 REFB 1.1, 11 REFB 2.0", PER_BANK),
]


def device(**keys):
    return Dram(**{"channels": 2, "burst_cycles": 2, "timing": Timing(**TIMING), **keys})


def log_of(text):
    """`CYCLE COMMAND [GROUP.BANK [ROW]]`, separated by commas. A prime marks channel 1."""
    rows = []
    for line in text.split(","):
        cycle, name, *place = line.split()
        group, bank = map(int, place[0].split(".")) if place else (-1, -1)
        row = int(place[1]) if place[1:] else 0
        channel, command = name.count("'"), COMMAND_NAMES.index(name.rstrip("'"))
        rows.append((int(cycle), 0, channel, command, group, bank, row, 0, 0))
    return np.array(rows, COMMAND)


def audit_of(log, **keys):
    audit = TimingAudit(device(**keys))
    for batch in np.array_split(log, 2):  # the state must outlast a batch
        audit.feed(batch)
    return audit


@pytest.mark.parametrize(("rule", "text", "keys"), EARLIEST)
def test_one_cycle_early_breaks_that_rule_alone(rule, text, keys):
    log = log_of(text)
    assert audit_of(log, **keys).violations() == []
    log["cycle"][-1] -= 1
    (violation,) = audit_of(log, **keys).violations()
    assert f"breaks {rule}:" in violation


def test_every_rule_has_such_a_case():
    assert {gap.name for gap in gaps(device(**SHARED))} | {"tFAW"} == {case[0] for case in EARLIEST}


@pytest.mark.parametrize(
    ("cause", "text", "keys"),
    [
        ("needs an open bank", "50 RD 0.0", {}),
        ("needs an open bank", "0 ACT 0.0, 50 PRE 0.0, 90 WR 0.0", {}),
        ("needs a closed bank", "0 ACT 0.0, 90 ACT 0.0 1", {}),
        ("needs a closed bank", "0 ACT 3.3, 90 REF", ALL_BANK),
        ("needs a closed bank", "0 ACT 3.3, 90 REFB 3.3", PER_BANK),
        ("not the open one", "0 ACT 0.0 7, 50 RD 0.0 8", {}),
        ("row command bus", "0 ACT 0.0, 50 PRE 0.0, 50 ACT 1.0", {}),
        ("row command bus", f"{OPEN}, 90 PRE 0.0, 90 PRE 1.0, 200 ACT 0.0", ALL_BANK),
        ("out of cycle order", "0 ACT 0.0, 60 ACT 1.0, 50 RD 0.0", {}),
        ("of this machine", "0 ACT 4.0", {}),
        ("of this machine", "0 ACT 0.0 32768", {}),
        ("wrong kind", "0 REF", PER_BANK),
        ("refresh deadline", "35101 REF", ALL_BANK),
        ("refresh deadline", "3900 REF, 39001 ACT 0.0", ALL_BANK),
        ("refresh deadline", "30000 REF, 60000 REF", ALL_BANK),  # each gap is legal; the sum is not
        ("refresh deadline", "30000 REFB 0.0, 35101 ACT 0.0", PER_BANK),
    ],
)
def test_a_command_that_the_state_forbids_is_named(cause, text, keys):
    (violation,) = audit_of(log_of(text), **keys).violations()
    assert cause in violation


@pytest.mark.parametrize(
    "text",
    [
        "35100 REF",
        f"{OPEN}, 90 PRE 0.0, 90 PRE 0.1, 90 PRE 1.0, 103 REF",
        "0 ACT 0.0, 50 RD 0.0, 50 ACT 1.0",
    ],
)
def test_postponed_refresh_precharge_all_and_two_command_buses_are_legal(text):
    assert audit_of(log_of(text), **ALL_BANK | STACKS).violations() == []


def test_channels_do_not_constrain_each_other():
    log = log_of("0 ACT 0.0, 0 ACT 0.0")
    log["channel"] = 0, 1
    assert audit_of(log).violations() == []


def test_a_violation_names_the_place_the_gap_and_the_count():
    assert audit_of(log_of("0 ACT 2.1, 8 RD 2.1, 13 RD 2.1")).violations() == [
        "timing: GPU 0, channel 0, cycle 8: RD to bank 2.1 breaks tRCDRD: "
        "8 cycles after ACT in its bank, not 15 (and 1 more)"
    ]


@pytest.mark.parametrize(
    ("reads", "time_us", "cause"), [(2, 1, "2 reads were retired"), (1, 36, "refresh deadline")]
)
def test_a_log_that_stops_short_of_the_run_fails(reads, time_us, cause):
    channels = {"reads": [reads, 0], "writes": [0, 0], "updates": [0, 0]}
    outcome = SimpleNamespace(time_us=time_us, gpus=[SimpleNamespace(channels=channels)])
    (violation,) = audit_of(log_of("0 ACT 0.0, 15 RD 0.0"), **ALL_BANK).finish(outcome)
    assert cause in violation
