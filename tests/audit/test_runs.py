"""The audit on real runs: it passes sound ones, and fails those into which a fault is put."""

import numpy as np
import pandas as pd
import pytest
from support.audited import requests
from support.overlapping import plan_of
from support.timings import TIMING

import archmodel
from archmodel import engine
from archmodel.audit import Audit
from archmodel.machine import load_machine, preset_names
from archmodel.plan import Op
from archmodel.schemes import SCHEMES

M, N, K, GPUS = 512, 128, 64, 4
SHAPE = {"gemm": (M, N, K), "gpus": GPUS, "tile": (32, 64, 32)}


@pytest.mark.parametrize("preset", preset_names())
def test_every_scheme_passes_on_every_preset(preset):
    result = archmodel.replay(**SHAPE, config=preset, schemes="all", audit=True)
    assert not result.failures
    assert set(result.audit["scheme"]) >= set(SCHEMES) - {"in-switch"}
    assert (result.audit["data_bytes"] >= 2 * M * N).all()
    assert (result.audit["commands"] >= result.summary["dram_requests"]).all()


@pytest.mark.parametrize(
    "address_map", ["row:bank:group:column:channel", "row:bank:group:channel:column"]
)
def test_a_line_may_lie_in_one_channel_or_in_several(tiny_config, address_map):
    keys = {"dram.address_map": address_map}
    assert not archmodel.replay(**SHAPE, config=tiny_config, overrides=keys, audit=True).failures


def test_an_all_to_all_of_less_than_one_chunk_passes(tiny_config):
    options = {"collective": "all-to-all", "schemes": "all", "config": tiny_config}
    assert not archmodel.replay(gemm="2x2x2", gpus=3, audit=True, **options).failures


def violations(plan, change_events=lambda events: events):
    audit, batches = Audit(plan), []
    outcome = engine.run(plan, on_commands=audit.on_commands, on_data=batches.append)
    audit.on_data(change_events(np.concatenate(batches)))
    return "\n".join(audit.finish(outcome).violations)


@pytest.fixture(params=[False, True], ids=["mirrored", "all-gpus"])
def t3(request):
    """Its links are slow, so a neighbour's updates land long after a GPU's own."""
    keys = {"link.gb_per_s": 1, "dma.block": "1KiB"}
    plan = plan_of("t3", (M, N, K), GPUS, keys=keys, all_gpus=request.param)
    assert not violations(plan)
    return plan


def test_a_tracker_that_fires_one_update_early_fails(t3):
    for part in t3.parts:
        part.tiles["expected_bytes"] //= 2  # of the two updates of each element
    found = violations(t3)
    assert "is updated after a DMA has read it" in found
    assert "lacks a contribution" in found


@pytest.mark.parametrize(("copies", "cause"), [(0, "lacks a"), (2, "has an extra")])
@pytest.mark.parametrize("which", [0, 1000, -1])
def test_one_lost_or_doubled_update_fails(t3, copies, cause, which):
    def change(events):
        updates = t3.parts[0].accesses["op"][events["access"]] == Op.UPDATE
        repeats = np.ones(len(events), int)
        repeats[np.flatnonzero(updates)[which]] = copies
        return events.repeat(repeats)

    assert f"{cause} contribution from GPU" in violations(t3, change)


@pytest.mark.parametrize(
    ("key", "rule"),
    {
        **{"rcd_rd": "tRCDRD", "rcd_wr": "tRCDWR", "ras": "tRAS", "rp": "tRP", "rtp": "tRTP"},
        **{"wr": "tWR", "rrd_s": "tRRD_S", "rrd_l": "tRRD_L", "faw": "tFAW", "ccd_s": "tCCD_S"},
        **{"ccd_l": "tCCD_L", "ccd_wl": "tCCDWL", "turnaround": "tRTW", "wtr_s": "tWTR_S"},
        **{"wtr_l": "tWTR_L", "rfc": "tRFC", "rfc_pb": "tRFCpb", "rrefd": "tRREFD"},
    }.items(),
)
def test_a_controller_that_is_one_cycle_short_of_a_timing_fails(key, rule):
    def machine(timing):
        refresh = "per-bank" if key in ("rfc_pb", "rrefd") else "all-bank"
        dram = {"channels": 1, "row_bytes": 256, "refresh": refresh, "timing": timing}
        return load_machine(overrides={"dram": dram})

    rng, audit = np.random.default_rng(0), Audit(machine(TIMING))
    table = requests(32 * rng.integers(0, 1024, 4000), rng.integers(0, 3, 4000))
    hasty = machine(TIMING | {key: TIMING[key] - 1})
    outcome = engine.run_requests(hasty, [table], on_commands=audit.on_commands)
    found = audit.finish(outcome).violations
    assert found
    assert all(f"breaks {rule}" in violation for violation in found)


def test_a_violation_exits_1_and_says_where(cli, tiny_config, monkeypatch):
    def forgetful(job):
        SCHEMES["t3"](job)
        plan = job.plan.build()
        accesses = plan.parts[0].accesses
        accesses["op"][accesses["op"] == Op.UPDATE] = Op.WRITE
        return plan

    monkeypatch.setitem(SCHEMES, "t3-mca", forgetful)
    arguments = "--gemm", f"{M}x{N}x{K}", "--gpus", GPUS, "--config", tiny_config
    done = cli("replay", *arguments, "--audit")
    assert done.exit_code == 1
    assert "t3-mca: data: GPU 0" in done.stderr
    assert "t3: " not in done.stderr


def test_the_command_log_is_the_whole_run_of_every_gpu(tiny_config, tmp_path):
    result = archmodel.replay(
        **SHAPE,
        config=tiny_config,
        overrides={"dram.refresh": "per-bank"},
        schemes="t3",
        all_gpus=True,
        commands=tmp_path / "log.csv",
    )
    log = pd.read_csv(tmp_path / "log.csv")
    assert ",".join(log) == "cycle,gpu,channel,command,group,bank,row,column"
    names = {"RD": "reads", "WR": "writes", "UPD": "updates", "ACT": "activates"}
    for row in result.dram.itertuples():
        own = log[(log["gpu"] == row.gpu) & (log["channel"] == row.channel)]
        assert own["cycle"].is_monotonic_increasing
        for command, column in (names | {"REFB": "refreshes"}).items():
            assert (own["command"] == command).sum() == getattr(row, column) > 0
