"""`validate paper`, on models and a machine that are small enough for a test."""

from dataclasses import replace

import pandas as pd
import pytest

import archmodel
from archmodel.machine import load_machine
from archmodel.validation import paper
from archmodel.validation.paper import bench, published
from archmodel.validation.scores import judge
from archmodel.validation.suite import reference_table
from archmodel.workloads.transformer.dimensions import paper_model
from archmodel.workloads.transformer.sublayers import sublayer_trace

SMALL = paper_model("small", 128, 2, 16, (8, 16), sequence=64, batch=16)


@pytest.fixture(scope="module")
def machine(tiny_machine):
    return load_machine(
        tiny_machine, {"compute.units": 20, "compute.workgroups": 1, "blas.tiles": [[32, 32, 32]]}
    )


@pytest.fixture(scope="module")
def plots(tmp_path_factory):
    pytest.importorskip("matplotlib")
    return tmp_path_factory.mktemp("paper")


@pytest.fixture(scope="module")
def result(machine, plots):
    large = replace(SMALL, name="large", hidden=256, paper_gpus=(2,))
    study = paper.Study(machine, [SMALL], [large], (256, 128, 64), ((75, 300), (2,), (16,)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(paper, "Study", lambda: study)
        return archmodel.validate("paper", plot=plots / "paper.svg")


def test_every_published_figure_stands_beside_one_of_ours(result):
    theirs = result.points.query("comparison != 't3-mca against t3'")
    assert theirs["reference"].tolist() == reference_table("paper.csv")["value"].tolist()
    assert result.points["ours"].notna().all()


def test_a_case_is_what_its_replay_gives(result, machine):
    trace = sublayer_trace(SMALL, "ip", 16, machine=machine)
    summary = archmodel.replay(trace, config=machine).summary.set_index("scheme")
    row = result.sublayers.set_index(["gpus", "layer"]).loc[16, "ip"]
    assert row["serial_us"] == summary["time_us"]["serial"]
    assert row[["t3_speedup", "t3-mca_speedup"]].tolist() == summary["speedup"][1:].tolist()
    left = summary["dram_requests"]["t3-mca"] / summary["dram_requests"]["serial"]
    saved = result.traffic.set_index(["gpus", "layer"])["saved_percent"][16, "ip"]
    assert saved == pytest.approx(100 * (1 - left))


def test_a_whole_model_is_what_the_model_command_gives(result, machine):
    alone = archmodel.model(
        SMALL, 8, config=machine, attention="unfused", workloads="prompt", schemes=["serial", "t3"]
    )
    row = result.models.set_index(["gpus", "workload"]).loc[8, "prompt"]
    assert row["t3_speedup"] == alone.summary["speedup"][1]


def test_the_reduce_scatter_reads_follow_the_closed_form(result):
    gpus = result.traffic["gpus"]
    expected = (2 * gpus - 1) / (gpus - 2)
    assert result.traffic["scatter_read_ratio"].tolist() == pytest.approx(expected.tolist())


def test_the_ablation_takes_each_part_away(result):
    rows = result.ablation.query("gpus == 8").set_index("without")
    assert rows["speedup"]["stagger"] < rows["speedup"]["nothing"]
    assert rows["saved_percent"]["op-and-store"] < rows["saved_percent"]["nothing"]
    assert rows["saved_percent"]["cache bypass"] != rows["saved_percent"]["nothing"]


def test_the_plots_name_what_they_show(result, plots):
    shown = {
        "speedups": "large/2 fc2",
        "traffic": "reduce-scatter update",
        "over_time": "small/8 fc2, t3-mca",
        "arbitration": "16 loads in flight",
    }
    for name, text in shown.items():
        assert text in (plots / f"paper.{name}.svg").read_text()


def test_a_geomean_out_of_its_band_fails():
    found = {"ideal overlap": pd.Series([1.0, 1.6]), "saved": pd.Series([-25.0, 55.0])}
    tables, failures = judge([("paper", c) for c in published.comparisons(found, partial=True)])
    assert tables["points"]["ours"].tolist() == pytest.approx([1.6**0.5, 1.6, 25, 55])
    assert len(failures) == 1
    assert "ideal overlap: geomean" in failures[0]


def test_equal_requests_are_simulated_once(machine):
    trace = sublayer_trace(SMALL, "op", 8, machine=machine)
    requests = {
        "plain": bench.Request(trace),
        "renamed": bench.Request(replace(trace, name="x"), overrides={"link.gb_per_s": 75}),
        "faster": bench.Request(trace, overrides={"link.gb_per_s": 150}),
    }
    runs = bench.Bench(machine).runs("", requests)
    assert runs["plain"] is runs["renamed"]
    assert runs["faster"].outcome.time_us < runs["plain"].outcome.time_us
