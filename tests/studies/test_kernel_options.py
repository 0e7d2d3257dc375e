"""A kernel's options mean the same in every command."""

import inspect
import json
from pathlib import Path

import pytest

import archmodel
from archmodel.cli import main
from archmodel.trace.options import KERNEL_OPTIONS, flag_of

TINY = Path(__file__).parents[1] / "tiny.toml"
STATED = {
    "dtype": "fp8",
    "out_dtype": "bf16",
    "a_layout": "column",
    "b_layout": "row",
    "batch": 2,
    "reads_c": True,
    "tile": "32x64x16",
    "wavefront_tile": "32x16",
    "order": "serpentine:2",
    "stages": 5,
    "cluster": "2x2",
    "resident": 1,
    "schedule": "persistent",
    "split_k": 2,
}
JOB = {"gemm": "192x128x128", "config": TINY}


def test_every_command_and_function_has_every_option():
    assert STATED.keys() == KERNEL_OPTIONS.keys()
    for command in ("replay", "trace", "check"):
        parameters = main.get_command(None, command).params
        assert {(name, flag_of(name)) for name in STATED} <= {
            (p.name, p.opts[0]) for p in parameters
        }
    for function in (archmodel.replay, archmodel.make_trace):
        assert STATED.keys() <= inspect.signature(function).parameters.keys()


def test_each_option_changes_the_trace(tmp_path):
    def digest(left_out):
        stated = {name: value for name, value in STATED.items() if name != left_out}
        return archmodel.make_trace(tmp_path / "t.h5", **JOB, **stated).summary["hash"][0]

    assert len({digest(name) for name in (None, *STATED)}) == len(STATED) + 1


def test_a_file_a_baseline_and_a_sweep_repeat_the_run(tmp_path):
    time_us = archmodel.replay(**JOB, **STATED).summary["time_us"][0]
    row = archmodel.make_trace(tmp_path / "t.h5", **JOB, **STATED).gemms.iloc[0]
    assert (row["cluster"], row["cluster_shape"], row["stages"]) == (4, "2x2", 5)
    assert archmodel.replay(tmp_path / "t.h5", config=TINY).summary["time_us"][0] == time_us

    archmodel.check(tmp_path / "b.json", update=True, **JOB, **STATED | {"cluster": (2, 2)})
    recorded = json.loads((tmp_path / "b.json").read_text())
    assert STATED.items() <= recorded["options"].items()
    assert recorded["metrics"]["serial.time_us"] == time_us
    assert not archmodel.check(tmp_path / "b.json").failures
    assert archmodel.check(tmp_path / "b.json", stages=1).failures

    swept = archmodel.sweep(JOB | STATED | {"grid": {"stages": [1, 5]}}, jobs=1).summary
    assert swept["time_us"][0] > swept["time_us"][1] == time_us


def test_a_list_takes_them_for_each_row_and_a_finished_trace_refuses_them(tmp_path):
    (tmp_path / "l.csv").write_text("m,n,k,dtype\n64,64,64,fp32\n32,64,64,\n")
    made = archmodel.make_trace(tmp_path / "t.h5", source=tmp_path / "l.csv", dtype="fp8", stages=4)
    assert made.gemms[["dtype", "stages"]].to_numpy().tolist() == [["fp32", 4], ["fp8", 4]]
    with pytest.raises(archmodel.InputError, match="--reads-c does not apply to this trace"):
        archmodel.replay(tmp_path / "t.h5", reads_c=True)


def test_a_library_tile_that_cannot_fit_is_run_with_a_warning(cli, tiny_config):
    run = ("replay", "--gemm", "128x128x64", "--config", tiny_config, "--set")
    assert "as if it did fit" in cli(*run, "compute.accumulator_memory=1KiB").stderr
    assert not cli(*run, "compute.accumulator_memory=1MiB").stderr
