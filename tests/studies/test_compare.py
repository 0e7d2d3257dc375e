import json
from pathlib import Path

import pandas as pd
import pytest

import archmodel

RELEASED = Path(__file__).parents[1] / "released" / "formats" / "v1"
SLOW_LINKS = {"link.gb_per_s": 20}


@pytest.fixture(scope="module")
def replay(tiny_config):
    job = {"gemm": "256x256x128", "gpus": 2, "schemes": ["serial", "t3"], "config": tiny_config}
    return lambda **more: archmodel.replay(**job | more)


@pytest.fixture(scope="module")
def usual(replay):
    return replay()


def changes(result):
    return {row.key: (row.kind, row.old, row.new) for row in result.changes.itertuples()}


def test_it_names_the_key_and_ranks_what_moved(cli, replay, usual):
    slow = replay(overrides=SLOW_LINKS)
    usual.save("a.h5"), slow.save("b.json")
    assert cli("compare", "a.h5", "b.json", "--out", "c.h5").exit_code == 0
    result = archmodel.load("c.h5")
    assert changes(result) == {"link.gb_per_s": ("config", "75", "20")}
    assert result.metrics["change"].abs().is_monotonic_decreasing
    metrics = result.metrics.set_index(["scheme", "metric"])
    old, new = (run.summary["time_us"][1] for run in (usual, slow))
    assert list(metrics.loc["t3", "time_us"][:3]) == pytest.approx([old, new, new / old - 1])
    assert metrics["change"]["t3", "bounds.link_us"] == pytest.approx(75 / 20 - 1)
    assert metrics["change"]["t3", "link_bytes"] == 0
    assert metrics["old"]["serial", "dram.activates"] == usual.dram["activates"][:4].sum()
    screen = cli("compare", "a.h5", "b.json").stdout
    assert screen.index("link.gb_per_s") < screen.index(f"{new / old - 1:+.1%}")
    assert "link_bytes" not in screen


def test_a_result_equals_itself_in_any_form(cli, usual):
    usual.save("a.json"), usual.save("a.h5")
    for other in ("a.json", "a.h5"):
        result = archmodel.compare(usual, other)
        assert result.changes.empty
        assert len(result.metrics) > 100
        assert (result.metrics["change"] == 0).all()
    assert "no recorded input changed\n" in cli("compare", "a.h5", "a.json").stdout
    assert json.loads(cli("compare", "a.h5", "a.json", "--json").stdout)["changes"] == []


def test_a_workload_an_option_and_a_plug_in_are_named(replay, usual, tmp_path):
    other = changes(archmodel.compare(usual, replay(gemm="256x256x64", all_gpus=True)))
    assert other["trace.gemms"][0] == "workload"
    assert other["all_gpus"] == ("option", "false", "true")

    policy, runs = tmp_path / "mine.py", []
    for note in ("", "# edited\n"):
        policy.write_text(
            f"{note}from archmodel.policy import Choice\n\ndef policy(view):\n"
            "    return Choice.COMPUTE if view.compute_waiting else Choice.COMMUNICATION\n"
        )
        runs.append(replay(overrides={"arbiter.policy": str(policy)}, schemes="serial"))
    assert [(key, kind) for key, (kind, *_) in changes(archmodel.compare(*runs)).items()] == [
        ("mine.py", "plug-in")
    ]


def test_numbers_are_for_one_gpu_however_many_were_simulated(replay, usual):
    metrics = archmodel.compare(usual, replay(all_gpus=True)).metrics.set_index("metric")
    assert list(metrics["change"]["all-gather.write_bytes"]) == [0, 0]


def test_a_scheme_on_one_side_is_missing_and_lone_schemes_are_paired(cli, replay, usual):
    serial, t3 = replay(schemes="serial"), replay(schemes="t3")
    summary = archmodel.compare(usual, serial).summary.set_index("scheme")
    assert list(summary["only_old"] > 0) == list(summary["metrics"] == 0) == [False, True]
    usual.save("a.h5"), serial.save("b.h5")
    assert "only in a.h5: t3\n" in cli("compare", "a.h5", "b.h5").stdout

    metrics = archmodel.compare(serial, t3).metrics.set_index(["scheme", "metric"])
    assert list(metrics.loc["serial -> t3", "gemm.write_bytes"][1:3]) == [0, -1]


def test_each_size_of_a_collective_meets_its_own(tiny_config):
    runs = [
        archmodel.collective("all-reduce", sizes, gpus=2, config=tiny_config)
        for sizes in (["4KiB", "8KiB"], ["8KiB", "16KiB"])
    ]
    times = archmodel.compare(*runs).metrics.query("metric == 'time_us'").set_index("case")
    assert times["change"].dropna().to_dict() == {"buffer_bytes=8192": 0}
    assert len(times) == 3


def test_tables_of_any_command_are_matched_by_their_labels():
    def result(rows):
        columns = ["suite", "comparison", "verdict", "error"]
        return archmodel.Result({"summary": pd.DataFrame(rows, columns=columns)}, {"command": "x"})

    old = result([("a", "p", "pass", 1.0), ("a", "q", "pass", 2.0), ("b", "p", "pass", -4.0)])
    new = result([("b", "p", "fail", -2.0), ("a", "q", "pass", 2.0), ("a", "p", "pass", 4.0)])
    assert archmodel.compare(old, new).metrics[["case", "change"]].to_numpy().tolist() == [
        ["suite=a, comparison=p", 3],
        ["suite=b, comparison=p", 0.5],
        ["suite=a, comparison=q", 0],
    ]


@pytest.mark.parametrize("name", ["result.h5", "result.json"])
def test_a_result_of_the_first_release(cli, name):
    now = archmodel.replay(RELEASED / "trace.h5", config=RELEASED / "config.toml")
    now.save("now.h5")
    result = archmodel.compare(RELEASED / name, now)
    metrics = result.metrics.set_index(["scheme", "metric"])
    assert metrics["old"]["t3", "time_us"] == pytest.approx(7.561429)
    assert metrics["change"]["t3", "link_bytes"] == 0
    assert changes(result)["energy.link_pj_per_bit"][0] == "key of one version"
    assert "workload" not in set(result.changes["kind"])
    assert (
        "config keys that only one version has" in cli("compare", RELEASED / name, "now.h5").stdout
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.h5 info.h5", "a.h5 is a result of `replay`, and info.h5 of `info`"),
        ("a.h5 gone.h5", "gone.h5"),
        (f"a.h5 {RELEASED / 'baseline.json'}", "not an archmodel result"),
        ("a.h5 a.h5 --out a.h5", "would replace an input"),
    ],
)
def test_what_cannot_be_compared_is_refused(cli, usual, arguments, message):
    usual.save("a.h5"), archmodel.info("h100").save("info.h5")
    run = cli("compare", *arguments.split())
    assert run.exit_code == 2
    assert message in run.stderr


def test_what_a_scheme_remarks_on_its_run_is_no_input(replay, usual):
    fewer = replay(schemes=["serial"])
    assert usual.provenance["notes"]["t3"]
    assert list(changes(archmodel.compare(usual, fewer))) == ["schemes"]
