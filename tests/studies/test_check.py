import json
import math
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest

import archmodel

HOSTILE = 'a|b <img src=x> & "[c](d)" *e* \x01\n.json'
TRANSFORMER = {"model_type": "gpt2", "n_embd": 64, "n_head": 4, "n_layer": 2, "vocab_size": 64}


@pytest.fixture
def base(cli, tiny_config):
    """A baseline beside its trace and its config."""
    Path("study").mkdir()
    shutil.copy(tiny_config, "study/tiny.toml")
    cli("trace", "--gemm", "256x128x64", "--gpus", 2, "-o", "study/t.h5")
    recording = ("--trace", "study/t.h5", "--config", "study/tiny.toml", "--update")
    assert cli("check", "study/base.json", *recording).exit_code == 0
    return Path("study/base.json")


def edit(base, metric, change):
    document = json.loads(base.read_text())
    if change:
        document["metrics"][metric] = change(document["metrics"].get(metric))
    else:
        del document["metrics"][metric]
    base.write_text(json.dumps(document))


def test_a_baseline_passes_wherever_its_folder_is_moved(cli, base):
    base.parent.rename("elsewhere")
    run = cli("check", "elsewhere/base.json")
    assert run.exit_code == 0
    assert "passed" in run.stdout


@pytest.mark.parametrize(
    ("metric", "change", "status"),
    [
        ("t3.time_us", lambda old: old * 1.0005, 0),
        ("t3.time_us", lambda old: old * 1.002, 1),
        ("t3.dram_read_bytes", lambda old: old + 1, 1),
        ("serial.dram_update_bytes", lambda old: 32, 1),
        ("t3.link_bytes", lambda old: 0, 1),
        ("t3.time_us", lambda old: math.nan, 1),
        ("t3.time_us", lambda old: None, 1),
        ("t3.time_us", None, 1),
        ("t3.gone_bytes", lambda old: 7, 1),
    ],
)
def test_bytes_are_exact_times_are_close_and_nothing_may_be_missing(
    cli, base, metric, change, status
):
    edit(base, metric, change)
    run = cli("check", base)
    assert run.exit_code == status
    assert ("the model changed" in run.stderr) == (metric.split(".")[1] in run.stdout) == status


def test_a_wider_tolerance_is_recorded(cli, base):
    cli("check", base, "--tolerance", 0.05, "--update")
    edit(base, "t3.time_us", lambda old: old * 1.03)
    assert cli("check", base).exit_code == 0


def test_a_changed_config_is_named_and_update_accepts_it(cli, base):
    before, slower = base.read_bytes(), ("--set", "link.gb_per_s=20")
    run = cli("check", base, *slower)
    assert run.exit_code == 1
    assert "the config changed (link.gb_per_s: 75.0 -> 20.0)" in run.stderr
    assert base.read_bytes() == before
    assert cli("check", base, *slower, "--update").exit_code == cli("check", base).exit_code == 0
    assert cli("check", base, "--set", "link.gb_per_s=75").exit_code == 1


def test_a_changed_trace_is_named(cli, base):
    cli("trace", "--gemm", "256x128x128", "--gpus", 2, "-o", "study/t.h5")
    assert "the trace changed" in cli("check", base).stderr


def test_one_failure_among_several_fails(cli, base):
    other = shutil.copy(base, "study/other.json")
    edit(base, "t3.time_us", lambda old: old * 2)
    run = cli("check", base, other, "--json")
    assert [row["status"] for row in json.loads(run.stdout)["summary"]] == ["failed", "passed"]
    assert run.exit_code == 1


def test_update_leaves_a_foreign_file_alone(cli):
    Path("notes.json").write_text('{"mine": 1}')
    assert cli("check", "notes.json", "--gemm", "8x8x8", "--update").exit_code == 2
    assert Path("notes.json").read_text() == '{"mine": 1}'


@pytest.mark.parametrize(
    ("metric", "kind"),
    [
        ("t3.time_us", "time"),
        ("t3.gemm.read_bytes", "traffic"),
        ("t3.dram_requests", "traffic"),
        ("t3.energy_uj", "energy"),
        ("t3.tracker.triggers", "tracker"),
    ],
)
def test_each_kind_of_metric_has_a_tolerance_of_its_own(cli, base, metric, kind):
    edit(base, metric, lambda old: old * 1.03)
    others = {each: 0.05 for each in ("time", "traffic", "energy", "tracker") if each != kind}
    assert archmodel.check(base, tolerance=others).failures
    assert cli("check", base, "--tolerance", f"{kind}=0.05", "--update").exit_code == 0
    edit(base, metric, lambda old: old * 1.03)
    assert cli("check", base).exit_code == 0


@pytest.mark.parametrize(
    ("edits", "status"),
    [
        ({"t3.time_us": 1.1, "t3.speedup": 0.9, "t3.dram_read_bytes": 2}, 0),
        ({"serial.time_us": 1.1, "t3.speedup": 1.1}, 0),  # only the reference has gained
        ({"t3.time_us": 0.9}, 1),
        ({"t3.time_us": 1.1, "t3.dram_read_bytes": 0.5}, 1),
        ({"t3.speedup": math.nan}, 1),
        ({"t3.tracker.write_bytes": 1}, 0),  # a source that no longer moves anything
        ({"gone.gemm.read_bytes": 1}, 1),
    ],
)
def test_allow_better_passes_gains_alone(cli, base, edits, status):
    for metric, factor in edits.items():
        edit(base, metric, lambda old, factor=factor: (old or 64) * factor)
    assert cli("check", base).exit_code == 1
    run = cli("check", base, "--allow-better")
    assert run.exit_code == status
    assert status or "better" in run.stdout


def test_junit_and_markdown_hold_the_verdicts_and_keep_names_as_text(cli, base):
    named = shutil.copy(base, base.with_name(HOSTILE))
    edit(named, "t3.time_us", lambda old: old / 2)
    run = cli("check", base, named, "--junit", "j.xml", "--markdown", "s.md", "--json")
    assert run.exit_code == 1
    root = ElementTree.parse("j.xml").getroot()
    assert int(root.get("tests")) == len(json.loads(run.stdout)["metrics"])
    assert [suite.get("failures") for suite in (root, *root)] == ["1", "0", "1"]
    assert root[1].get("name") == str(named).replace("\x01\n", r"\x01\n")
    (failed,) = root.findall(".//testcase[failure]")
    assert failed.get("name") == "t3.time_us"
    assert "+100.000%" in failed[0].get("message")

    from markdown_it import MarkdownIt  # it comes with rich

    tokens = MarkdownIt().enable("table").parse(Path("s.md").read_text())
    pieces = [piece for token in tokens for piece in token.children or ()]
    assert {piece.type for piece in pieces} == {"text"}
    assert {root[1].get("name"), "time_us", "+100.000%", "worse"} <= {p.content for p in pieces}


def test_a_whole_model(cli, tiny_config):
    Path("config.json").write_text(json.dumps(TRANSFORMER))
    job = ("--model", "config.json", "--gpus", 2, "--config", tiny_config, "--scheme", "serial")
    sizes = ("--workload", "decode", "--batch", 4, "--context", 32)
    assert cli("check", "m.json", *job, *sizes, "--update").exit_code == 0
    direct = archmodel.model(
        "config.json",
        2,
        workloads="decode",
        batch=4,
        context=32,
        config=tiny_config,
        schemes="serial",
    )
    result = archmodel.check("m.json")
    assert not result.failures
    timed = result.metrics.set_index(["scheme", "metric"])["new"]
    assert timed["serial", "decode.time_us"] == direct.summary["time_us"][0]
    assert timed["serial", "decode.energy_uj"] == pytest.approx(direct.energy["energy_uj"].sum())
    assert "the option context changed" in cli("check", "m.json", "--context", 64).stderr
    assert "--tile does not go with --model" in cli("check", "m.json", "--tile", "8x8x8").stderr
    Path("config.json").write_text(json.dumps(TRANSFORMER | {"n_layer": 3}))
    assert "the transformer changed" in cli("check", "m.json").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--tolerance speed=0.1", "unknown kind of metric 'speed'"),
        ("--tolerance time=fast", "write a fraction"),
        ("--tolerance traffic=5", "from 0 up to 1"),
        ("--tokens 64", "--tokens goes only with --model"),
        ("--model t-nlg", "--model needs --gpus"),
        ("--model t-nlg --gpus 2 --gemm 8x8x8", "--gemm does not go with --model"),
        ("--junit study/base.json", "would replace an input"),
        ("--markdown study/t.h5", "would replace an input"),
        ("--junit same --markdown same", "would replace another output"),
    ],
)
def test_what_makes_no_sense_is_refused(cli, base, arguments, message):
    run = cli("check", base, *arguments.split())
    assert run.exit_code == 2
    assert message in run.stderr


@pytest.mark.parametrize(("schemes", "status"), [("all", 0), ("all,mc2", 1), ("serial,mc2", 1)])
def test_a_scheme_that_all_has_gained_is_named_and_does_not_fail(cli, base, schemes, status):
    cli("check", base, "--scheme", schemes, "--update")
    document = json.loads(base.read_text())
    document["schemes"].remove("mc2")
    document["metrics"] = {k: v for k, v in document["metrics"].items() if k[:4] != "mc2."}
    base.write_text(json.dumps(document))
    run = cli("check", base)
    assert run.exit_code == status
    assert ("mc2 is new under `all`" in run.stderr) == (status == 0)
