import json
import math
import shutil
from pathlib import Path

import pytest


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
