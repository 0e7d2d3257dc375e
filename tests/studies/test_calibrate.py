"""Reading measured times, and fitting a machine to them."""

import json
from pathlib import Path

import pytest

import archmodel
from archmodel.errors import ArchmodelWarning
from archmodel.machine import load_machine
from archmodel.studies.calibrate.measurements import read_measurements

RANKS = "".join(
    f"#  Rank {rank} Group 0 Pid 7 on box{rank // 2} device {rank % 2} [0x1b] NVIDIA H800\n"
    for rank in range(4)
)
OLD = "#  size count type time algbw busbw error time algbw busbw error\n"
NEW = "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"


def saved(tmp_path, text, name="run.log", encoding="utf-8"):
    (tmp_path / name).write_text(text, encoding=encoding)
    return tmp_path / name


@pytest.mark.parametrize(
    ("heading", "row", "collective"),
    [
        (OLD, "4000000 250000 float 100.0 40.00 30.00 0e+00 90.0 44.44 33.33 0e+00", "all-gather"),
        (NEW, "4000000 250000 float 100.0 40.00 30.00 N/A 90.0 44.44 33.33 N/A", "all-to-all"),
        (NEW, "4000000 250000 half none -1 100.0 40.00 30.00 0 90.0 44.44 33.33 N/A", "all-to-all"),
        (NEW, "4000000 250000 float sum 100 40.00 30.00 0 90.0 44.44 33.33 0", "reduce-scatter"),
        (NEW, "4000000 1000000 float sum -1 100.0 40.00 60.00 0 90.0 44.4 66.7 0", "all-reduce"),
        (NEW, "4000000 1000000 float sum -1 100 40.00 60.00 0 90 44.4 66.7 0", "all-reduce"),
        (NEW, "4000000 1000000 float sum -1 100.0 40.00 60.00 0box:1 NCCL INFO x", "all-reduce"),
    ],
)
def test_an_unnamed_log_is_known_by_its_columns(tmp_path, heading, row, collective):
    empty = "0 0 float 1.50 0.00 0.00 N/A 1.40 0.00 0.00 N/A\n"
    text = f"NCCL version 2.7\n{RANKS}{heading}box0:1 [0] NCCL INFO Launch\n{empty}{row}\n"
    (point,) = read_measurements(saved(tmp_path, text))
    assert point[:6] == (collective, 4, 4_000_000, 100.0, 2, "NVIDIA H800")


def test_a_log_of_several_tests_keeps_those_that_are_modelled_and_ran(tmp_path):
    row = "1024 256 float sum -1 10.0 0.10 0.15 0 9.0 0.11 0.17 0\n"
    text = "".join(
        f"# Collective test starting: {name}_perf\n{RANKS}{NEW}{rows}"
        for name, rows in (("all_reduce", row), ("sendrecv", row), ("all_gather", ""))
    )
    with pytest.warns(ArchmodelWarning) as warnings:
        points = read_measurements(saved(tmp_path, text.replace("\n", "\r\n"), encoding="utf-16"))
    assert [point.collective for point in points] == ["all-reduce"]
    assert len(warnings) == 2


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    text = "\ufeffCollective;GPUs;Size (B);Time (µs)\nAllGather;8;1 MiB;12,5\n"
    (point,) = read_measurements(saved(tmp_path, text, "times.csv"))
    assert point[:4] == ("all-gather", 8, 1 << 20, 12.5)


@pytest.mark.filterwarnings("ignore::archmodel.errors.ArchmodelWarning")
def test_real_logs(samples):
    def summary(name):
        points = read_measurements(samples / "nccl-tests" / name)
        return {(point.collective, point.gpus, point.nodes) for point in points}

    assert summary("a100x8_all_gather_old_no_redop_column.log") == {("all-gather", 8, 1)}
    assert summary("a100x8_alltoall_old_blank_redop.log") == {("all-to-all", 8, 1)}
    assert summary("a100x8_reduce_scatter_old.log") == {("reduce-scatter", 8, 1)}
    assert summary("h100_two_nodes_interrupted.log") == {("all-to-all", 2, 2)}
    assert len(summary("h100x4_five_tests_v2.17.8.log")) == 4


def test_the_fit_recovers_a_known_machine_and_never_sees_the_judged_rows(cli, tiny_config):
    truth = {"link.gb_per_s": 9, "collective.simple.start_ns": 7000}
    times = archmodel.collective(
        "all-gather", "8K..1M", gpus=4, config=tiny_config, overrides=truth
    )
    rows = times.summary.rename(columns={"buffer_bytes": "bytes"})
    rows.loc[rows["bytes"] == 512 << 10, "time_us"] *= 2  # every second size is held out
    rows[["collective", "gpus", "bytes", "time_us"]].to_csv("times.csv")
    keep = ["--keep", "collective.simple.unit_gb_per_s", "--keep", "collective.simple.step_ns"]
    result = cli(
        "calibrate", "times.csv", "-o", "my.toml", "--config", tiny_config, "--json", *keep
    )
    machine = load_machine("my.toml")
    assert machine.link.gb_per_s == pytest.approx(9, rel=0.02)
    assert machine.collective.simple.start_ns == pytest.approx(7000, rel=0.03)
    assert machine.compute.units == 4
    judged = [row for row in json.loads(result.stdout)["points"] if row["use"] == "judge"]
    assert [row["error"] for row in judged] == pytest.approx([0, 0, 0, -0.5], abs=0.02)


def test_with_the_line_rate_kept_the_fit_finds_the_header(tiny_config, tmp_path):
    slow = {"link.gb_per_s": 4}
    truth = slow | {"link.header_bytes": 40}
    times = archmodel.collective("all-gather", "256K", gpus=2, config=tiny_config, overrides=truth)
    table = saved(tmp_path, f"bytes,time_us\n256KiB,{times.summary['time_us'][0]}\n", "times.csv")
    result = archmodel.calibrate(
        table,
        config=tiny_config,
        overrides=slow,
        collective="all-gather",
        gpus=2,
        keep=["link.gb_per_s"],
    )
    fitted = result.tables["parameters"].set_index("key")["fitted"]
    assert fitted.to_dict() == {"link.header_bytes": 40}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hello\n", "no times"),
        ("bytes,time_us\n1024,5\n", "--collective"),
        ("collective,bytes,time_us\nall-gather,1024,5\n", "--gpus"),
        ("collective,gpus,bytes,time_us\nall-gather,2,1024,-5\n", "line 2"),
        ("collective,gpus,bytes,time_us\ngossip,2,1024,5\n", "gossip"),
        (
            "collective,gpus,bytes,time_us,machine\nallgather,2,64,5,a100\nallgather,2,64,5,h100",
            "--config",
        ),
        ("collective,gpus,bytes,time_us,machine\nall-gather,2,8GiB,5,a100\n", "--max-bytes"),
    ],
)
def test_bad_measurements_get_one_line_and_no_file(cli, text, cause):
    Path("times.csv").write_text(text)
    result = cli("calibrate", "times.csv", "-o", "my.toml")
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert "times.csv" in result.stderr and cause in result.stderr
    assert not Path("my.toml").exists()


@pytest.mark.parametrize("outputs", ["-o times.csv", "-o my.toml --out times.csv"])
def test_no_output_replaces_the_measurements(cli, outputs):
    text = "collective,gpus,bytes,time_us\nall-gather,2,1024,5\n"
    Path("times.csv").write_text(text)
    result = cli("calibrate", "times.csv", *outputs.split())
    assert result.exit_code == 2 and "would replace an input" in result.stderr
    assert Path("times.csv").read_text() == text
