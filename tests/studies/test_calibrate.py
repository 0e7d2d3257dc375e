"""Fitting a machine to measured times."""

import json
from pathlib import Path

import pytest

import archmodel
from archmodel.machine import load_machine

CASES = Path(__file__).parents[1] / "support" / "cases"


def saved(tmp_path, text, name="run.log", encoding="utf-8"):
    (tmp_path / name).write_text(text, encoding=encoding)
    return tmp_path / name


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
    ("name", "per_node"), [("rccl-csv-a.csv", 2), ("nccl-split-groups-a.log", 1)]
)
def test_times_across_nodes_fit_the_network_and_nothing_else(cli, tiny_config, name, per_node):
    assert cli("calibrate", CASES / name, "-o", "my.toml", "--config", tiny_config).exit_code == 0
    fitted, start = load_machine("my.toml"), load_machine(tiny_config)
    assert (fitted.link, fitted.collective) == (start.link, start.collective)
    assert fitted.nodes.gpus_per_node == per_node and fitted.nodes.gb_per_s != start.nodes.gb_per_s


def test_the_link_and_the_network_each_come_from_their_own_points(tiny_config, tmp_path):
    truth = {"link.gb_per_s": 9, "nodes.gb_per_s": 2, "nodes.gpus_per_node": 2}
    text = "collective,gpus,nodes,bytes,time_us\n"
    for gpus in (2, 4):
        run = archmodel.collective(
            "all-gather", "512K", gpus=gpus, config=tiny_config, overrides=truth
        )
        text += f"all-gather,{gpus},{gpus // 2},512KiB,{run.summary.time_us[0]}\n"
    found = archmodel.calibrate(saved(tmp_path, text), config=tiny_config).parameters
    assert dict(zip(found.key, found.fitted, strict=True)) == pytest.approx(
        {"link.gb_per_s": 9, "nodes.gb_per_s": 2}, rel=0.03
    )


def test_each_row_runs_with_its_own_library_channels_and_nodes(tiny_config, tmp_path):
    switch = {"link.topology": "switch", "switch.reduces": True}
    truth = switch | {"collective.multimem.start_ns": 6000, "collective.simple.start_ns": 900}
    text = "collective,gpus,nodes,library,channels,card_gb_per_s,use,bytes,time_us\n"
    for cells, settings in {
        "1,multimem,1,,fit": {"collective.library": "multimem", "collective.channels": 1},
        "1,nccl,,,judge": {},
        "2,nccl,,3,report": {"nodes.gpus_per_node": 2, "nodes.gb_per_s": 3},
    }.items():
        run = archmodel.collective(
            "all-gather", "64K", gpus=4, config=tiny_config, overrides=truth | settings
        )
        text += f"all-gather,4,{cells},64KiB,{run.summary.time_us[0]}\n"
    known = switch | {"collective.simple.start_ns": 900}
    result = archmodel.calibrate(saved(tmp_path, text), config=tiny_config, overrides=known)
    assert result.parameters.key.tolist() == ["collective.multimem.start_ns"]
    assert result.parameters.fitted[0] == pytest.approx(6000, rel=0.02)
    assert result.points.error.abs().max() < 0.01


def test_a_node_size_that_defies_the_file_is_refused(tiny_config, tmp_path):
    table = saved(tmp_path, "collective,gpus,nodes,bytes,time_us\nall-gather,4,1,64,5\n")
    with pytest.raises(archmodel.InputError, match="ran on 4 GPUs of each node"):
        archmodel.calibrate(table, config=tiny_config, overrides={"nodes.gpus_per_node": 2})


def test_a_poor_fit_says_so_on_the_screen_and_in_the_config(cli, tiny_config):
    Path("allgather.csv").write_text("gpus,bytes,time_us\n2,64KiB,300\n2,128KiB,20\n")
    run = cli("calibrate", "allgather.csv", "-o", "my.toml", "--config", tiny_config)
    for text in (run.stderr, Path("my.toml").read_text()):
        assert "errs by up to 9" in text and "`judge` points of all-gather" in text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("hello\n", "no times"),
        ("collective,gpus,bytes,time_us,library\nallgather,4,64,5,mpi", "not nccl or multimem"),
        ("collective,gpus,bytes,time_us,channels\nallgather,4,64,5,0", "channels must be positive"),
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
