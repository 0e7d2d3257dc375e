"""A scale model against the exact run, and its labels."""

import json

import numpy as np
import pandas as pd
import pytest

import archmodel
from archmodel import InputError, engine, load_machine
from archmodel.errors import ArchmodelWarning
from archmodel.plan import Access, PlanBuilder, Signal, UnitKind, Wait
from archmodel.plan.scale import model_of
from archmodel.schemes import build_plan
from archmodel.workloads.gemm.kernel import gemm_trace

JOB = {"gemm": "1024x1024x512", "gpus": 4}


def moved_bytes(plan):
    (part,) = plan.parts
    accesses = part.accesses[part.accesses["row_bytes"] > 1]
    return (accesses["row_bytes"] * accesses["rows"]) @ part.steps["repeat"][accesses["step"]]


@pytest.mark.parametrize("collective", ["all-reduce", "all-gather"])
def test_every_scheme_is_estimated_closely(collective):
    job = JOB | {"gemm": "4096x1024x512", "schemes": "all", "collective": collective}
    exact, estimate = (archmodel.replay(**job, scale=scale).summary for scale in (1, 4))
    assert list(estimate["scale"]) == [4] * len(exact)
    assert np.allclose(estimate["time_us"], exact["time_us"], rtol=0.05)
    assert np.allclose(estimate["dram_requests"], exact["dram_requests"], rtol=0.05)
    assert np.allclose(estimate["energy_uj"], exact["energy_uj"], rtol=0.08)
    assert list(estimate["link_bytes"]) == list(exact["link_bytes"])


@pytest.mark.parametrize("rows", [1, 5, 100, 256])
@pytest.mark.parametrize("layouts", [("row", "row"), ("column", "column")])
def test_a_thinned_gemm_reads_each_operand_once_into_a_large_cache(rows, layouts):
    machine = load_machine("t3-paper")
    trace = gemm_trace(rows, 1024, 1024, a_layout=layouts[0], b_layout=layouts[1])
    plan = build_plan("serial", trace, machine, "none")
    model = model_of(plan, 8)
    assert moved_bytes(model.plan) * 8 == moved_bytes(plan)
    read_bytes = model.run(engine.run).outcome.gpus[0].dram_bytes[:, 0].sum()
    assert read_bytes == pytest.approx(2 * 1024 * (1024 + rows), rel=0.03)


def test_the_machine_keeps_its_bandwidth_where_its_channels_do_not_divide():
    machine = load_machine("h200")
    plan = build_plan("serial", gemm_trace(256, 512, 512, machine=machine), machine, "none")
    model = model_of(plan, 8)
    assert model.plan.machine.dram.peak_gb_per_s * 8 == pytest.approx(machine.dram.peak_gb_per_s)
    (gpu,) = model.run(engine.run).outcome.gpus
    assert len(gpu.channels["reads"]) == machine.dram.channels
    assert gpu.channels["reads"].sum() * machine.dram.burst_bytes == gpu.dram_bytes[:, 0].sum()


def copy_in_pieces(sizes, signals=()):
    plan = PlanBuilder(load_machine("t3-paper"), gpus=2)
    landed, pool = plan.counter("landed"), plan.pool(UnitKind.COMPUTE)
    stores = [Access(i << 20, size, peer=1, landed=landed) for i, size in enumerate(sizes)]
    plan.parts[0].task(pool, "copy").step(stores=stores, signals=signals)
    plan.parts[1].task(pool, "use", after=Wait(landed, sum(sizes))).step()
    return plan.build()


def test_pieces_of_odd_sizes_still_release_what_waits_for_them():
    plan = copy_in_pieces([65543, 65543, 65539])
    model = model_of(plan, 8)
    assert model.scale == 8
    assert engine.run(model.plan).time_us == pytest.approx(engine.run(plan).time_us, rel=0.25)


def test_a_plan_that_cannot_be_thinned_stays_whole():
    assert "events to bytes" in model_of(copy_in_pieces([8192], [Signal(0, 1)]), 8).refusal
    assert "shorter than a burst" in model_of(copy_in_pieces([32] * 9), 8).refusal


@pytest.mark.parametrize(
    "options", [{"audit": True}, {"overrides": {"dram.channels": 3}}], ids=["audit", "channels"]
)
def test_a_run_that_cannot_be_thinned_says_so_and_is_exact(options):
    with pytest.warns(ArchmodelWarning, match="runs whole"):
        result = archmodel.replay(gemm="256x256x256", scale=8, **options)
    assert result.provenance["scale"] == 1
    assert result.summary.equals(archmodel.replay(gemm="256x256x256", **options).summary)


def test_auto_thins_a_long_run_and_leaves_a_short_or_a_sensitive_one_whole():
    assert archmodel.replay(gemm="4096x4096x1024", scale="auto").provenance["scale"] == 8
    with pytest.warns(ArchmodelWarning, match="too short"):
        assert archmodel.replay(gemm="512x512x512", scale="auto").provenance["scale"] == 1
    waiting = {"gemm": "4096x4096x1024", "overrides": {"compute.loads_in_flight": 32}}
    with pytest.warns(ArchmodelWarning, match="turns on the memory's latency"):
        result = archmodel.replay(**waiting, scale="auto")
    assert result.summary.equals(archmodel.replay(**waiting).summary)


def test_packets_that_are_no_longer_full_cost_their_share_of_headers():
    job = {"gpus": 8, "config": "h100", "algorithm": "in-switch"}
    exact, estimate = (archmodel.collective("all-reduce", "8MiB", **job, scale=s) for s in (1, 16))
    assert estimate.links["wire_bytes"].sum() == pytest.approx(
        exact.links["wire_bytes"].sum(), 0.01
    )


def test_estimates_are_labelled_on_the_screen_and_in_files(cli, tmp_path):
    out, timeline = tmp_path / "run.csv", tmp_path / "timeline.json"
    shown = cli(
        "replay", "--gemm", "256x256x256", "--scale", 4, "--out", out, "--timeline", timeline
    )
    assert "estimates from a 1/4 scale model" in shown.output
    assert "1/4" in pd.read_csv(tmp_path / "run.traffic.csv")["estimate"][0]
    assert "1/4" in json.loads(timeline.read_text())["otherData"]["estimate"]


def test_other_studies_take_a_scale(tmp_path):
    results = [
        archmodel.collective("all-reduce", "4MiB", gpus=4, scale=4),
        archmodel.matmul("512x512x512", 4, "row", "row", "row", scale=4),
        archmodel.sweep(**JOB, schemes=["t3"], store=tmp_path, scale=4),
    ]
    assert [result.provenance["scale"] for result in results] == [4] * 3
    exact = archmodel.sweep(**JOB, schemes=["t3"], store=tmp_path).provenance
    assert (exact["scale"], exact["points"]["resumed"]) == (1, 0)


@pytest.mark.filterwarnings("ignore:.*runs whole")
def test_check_never_compares_across_scales(tmp_path):
    path = tmp_path / "base.json"
    archmodel.check(path, update=True, gemm="256x256x256", scale=8)
    assert not archmodel.check(path).failures
    for change in ({"scale": 1}, {"overrides": {"dram.channels": 3}}):
        with pytest.raises(InputError, match="never compares across scales"):
            archmodel.check(path, **change)


@pytest.mark.parametrize("scale", [0, 3, -8, 2.5, "fast", True])
def test_a_scale_is_a_power_of_two(scale):
    with pytest.raises(InputError, match="must be auto or one of 1, 2, 4"):
        archmodel.replay(gemm="256x256x256", scale=scale)
