import json

import numpy as np
import pandas as pd
import pytest

import archmodel
from archmodel.studies import pool

GEMM = {"gemm": (512, 256, 256), "gpus": 4}
FLAGS = ("--gemm", "512x256x256", "--gpus", 4)
UNIT_STATES = ["computing_us", "memory_us", "communication_us", "idle_us"]


@pytest.fixture(scope="module")
def result(tiny_config):
    return archmodel.replay(**GEMM, config=tiny_config, schemes="all")


@pytest.fixture
def replay(cli, tiny_config):
    return lambda *args: cli("replay", "--config", tiny_config, *args)


def test_the_tables_count_the_same_bytes(result, tiny_machine):
    summary = result.summary.set_index("scheme").sort_index()
    traffic = result.traffic.groupby(["op", "scheme"])["bytes"].sum()
    gpus = result.dram.groupby("scheme")["gpu"].nunique()
    for op in ("read", "write", "update"):
        bursts = result.dram.groupby("scheme")[f"{op}s"].sum()
        sampled = result.timeline.groupby("scheme")[f"{op}_bytes"].sum()
        assert list(traffic[op]) == list(bursts * tiny_machine.dram.burst_bytes) == list(sampled)
        assert list(traffic[op]) == list(summary[f"dram_{op}_bytes"] * gpus)


def test_compute_unit_time_sums_to_the_total(result):
    assert (result.stalls[UNIT_STATES] >= 0).all(axis=None)
    np.testing.assert_allclose(result.stalls[UNIT_STATES].sum(axis=1), result.stalls["total_us"])


def test_serials_bounds_are_the_closed_forms_and_no_scheme_beats_its_own(result):
    serial = result.bounds.set_index("scheme").loc["serial"]
    assert serial["compute_us"] == pytest.approx(2 * 512 * 256 * 256 / (4 * 1024 * 1400))
    assert serial["link_us"] == pytest.approx(2 * 3 * (512 * 256 * 2 / 4) / 75e3)
    assert (result.summary["time_us"] >= result.bounds["bound_us"]).all()


def test_the_ideal_hides_serials_reduce_scatter(result):
    phases = result.phases.query("scheme == 'serial'").set_index("phase")
    lengths_us = phases["end_us"] - phases["start_us"]
    serial_us, bounds = result.summary["time_us"][0], result.bounds.iloc[0]
    hidden_us = min(lengths_us["gemm"], lengths_us["reduce-scatter"])
    assert bounds["ideal_us"] == pytest.approx(serial_us - hidden_us)
    assert bounds["full_overlap_us"] < bounds["ideal_us"]


def test_slow_down_and_exposure_are_against_the_gemm_alone(result, tiny_config):
    alone = archmodel.replay(**GEMM, config=tiny_config, collective="none").summary.iloc[0]
    t3 = archmodel.replay(**GEMM, config=tiny_config, schemes=["t3"]).summary.iloc[0]
    beside_serial = result.summary.set_index("scheme").loc["t3"]
    assert (alone["scheme"], alone["exposed_us"]) == ("serial", 0)
    assert t3["gemm_slowdown"] == pytest.approx(t3["gemm_us"] / alone["gemm_us"])
    assert t3["exposed_us"] == pytest.approx(t3["time_us"] - alone["gemm_us"])
    assert t3["exposed_us"] == pytest.approx(beside_serial["exposed_us"])
    assert np.isnan(t3["speedup"])


def test_all_lists_what_it_skips_but_a_named_scheme_is_refused(result, replay):
    assert "switch" in result.provenance["skipped"]["in-switch"]
    assert "skipped in-switch" in replay(*FLAGS, "--scheme", "all").stdout
    assert replay(*FLAGS, "--scheme", "in-switch").exit_code == 2


def test_json_files_and_python_give_the_same_tables_on_any_number_of_cores(result, replay):
    printed = replay(*FLAGS, "--scheme", "all", "--jobs", 1, "--json", "--out", "run.h5")
    document, saved = json.loads(printed.stdout), archmodel.load("run.h5")
    assert list(document) == ["provenance", *result.tables]
    for name, frame in result.tables.items():
        pd.testing.assert_frame_equal(saved.tables[name], frame, check_exact=True)
        pd.testing.assert_frame_equal(pd.DataFrame(document[name]), frame, check_exact=True)
    assert saved.provenance["trace"]["hash"] == result.provenance["trace"]["hash"]
    assert saved.provenance["config"]["dram"]["channels"] == 4


def test_all_gpus_give_the_same_tables_on_any_number_of_cores(tiny_config, monkeypatch):
    monkeypatch.setattr(pool, "available_cores", lambda: 4)
    one, four = (
        archmodel.replay(**GEMM, config=tiny_config, schemes="t3-mca", all_gpus=True, jobs=jobs)
        for jobs in (1, 4)
    )
    assert one.dram["gpu"].nunique() == 4
    for name, frame in one.tables.items():
        pd.testing.assert_frame_equal(four.tables[name], frame, check_exact=True)


def test_independent_work_overlaps_and_ends_when_both_have(tiny_config):
    result = archmodel.replay(**GEMM, config=tiny_config, schemes="all", independent=True)
    phases = result.phases.query("scheme == 'copy-engine'").set_index("phase")
    assert phases.loc["reduce-scatter", "start_us"] < phases.loc["gemm", "end_us"]
    ends_us = result.phases.groupby("scheme", sort=False)["end_us"].max()
    assert (result.summary["time_us"].to_numpy() >= ends_us.to_numpy()).all()
    assert "t3" in result.provenance["skipped"]


def test_the_screen_is_one_screen_and_shows_the_times(result, replay):
    lines = replay(*FLAGS).stdout.splitlines()
    assert len(lines) <= 40
    assert max(map(len, lines)) <= 100
    shown = next(line for line in lines if line.startswith("time")).split()[2:]
    expected = result.summary.set_index("scheme")["time_us"][["serial", "t3", "t3-mca"]]
    assert list(map(float, shown)) == pytest.approx(list(expected), abs=0.05)
    for label in ("speed-up", "ideal overlap", "reduce-scatter updates", "tracker peak"):
        assert any(label in line for line in lines)


def test_the_screen_names_the_schemes_that_pass_the_ideal(replay):
    costly = ("--collective", "all-gather", "--set", "collective.simple.start_ns=100000")
    assert "not a bound, and passed by t3, t3-mca\n" in replay(*FLAGS, *costly).stdout
    assert "not a bound" not in replay(*FLAGS, *costly, "--scheme", "serial,chunked").stdout


def test_the_command_log_has_a_row_for_each_request_and_the_audit_says_it_ran(result, replay):
    run = replay(*FLAGS, "--scheme", "t3", "--commands", "log.csv", "--audit")
    log, dram = pd.read_csv("log.csv"), result.dram.query("scheme == 't3'").sum()
    assert ",".join(log) == "cycle,gpu,channel,command,group,bank,row,column"
    counts = log["command"].value_counts()[["RD", "WR", "UPD", "ACT"]]
    assert list(counts) == list(dram[["reads", "writes", "updates", "activates"]])
    assert f"audit passed: {len(log):,} DRAM commands" in run.stdout


def test_a_request_trace_goes_straight_to_dram(replay, tmp_path):
    (tmp_path / "a.trace").write_text("0x0 READ 0\n0x20 WRITE 5\n0x40 READ 9\n")
    assert "mean read latency" in replay("--trace", "a.trace", "--out", "run.json").stdout
    assert list(archmodel.load("run.json").dram[["reads", "writes"]].sum()) == [2, 1]
    assert replay("--trace", "a.trace", "--scheme", "t3").exit_code == 2


def test_a_file_here_wins_over_the_shipped_trace_of_its_name(cli):
    def shape():
        row = json.loads(cli("info", "fc2_8way.h5", "--json").stdout)["gemms"][0]
        return row["m"], row["n"], row["k"]

    assert shape() == (8192, 4256, 2128)
    cli("trace", "--gemm", "1x2x3", "-o", "fc2_8way.h5")
    assert shape() == (1, 2, 3)


def test_info_describes_a_machine_and_a_result(cli, result):
    machine = archmodel.info("t3-paper", overrides={"dram.channels": 16}).summary.iloc[0]
    assert (machine["dram_gb_per_s"], machine["tracker_bytes"]) == (512, 19 << 10)
    assert "dram.timing.ccd_wl" in cli("info", "t3-paper").stdout
    result.save("run.h5")
    assert "copy-engine" in cli("info", "run.h5").stdout
