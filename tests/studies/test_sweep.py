"""Sweeps: the grid, resuming, placements, and a real Dask cluster."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import archmodel
from archmodel.errors import ArchmodelWarning, InputError
from archmodel.studies.sweep import executors, points
from archmodel.trace.hdf5 import write_trace
from archmodel.workloads.gemm.kernel import gemm_trace
from archmodel.workloads.placement import relocated

SHAPE = "256x256x128"
NEVER_COMMUNICATE = """
from archmodel.policy import Choice

def policy(view):
    return Choice.COMPUTE if view.compute_waiting else Choice.NONE
"""


@pytest.fixture
def sweep(tiny_config, tmp_path):
    def sweep(grid, **keys):
        study = {"config": tiny_config, "schemes": ["serial", "t3"], "store": tmp_path / "points"}
        workload = {} if {"trace", "model"} & {*keys, *grid} else {"gemm": SHAPE, "gpus": 2}
        return archmodel.sweep(grid=grid, **study | workload | keys)

    return sweep


@pytest.fixture
def started(monkeypatch):
    """The link rate of every point that has begun to run here."""
    rates, run_point = [], executors.run_point

    def counted(point, *arguments):
        rates.append(point.machine.link.gb_per_s)
        return run_point(point, *arguments)

    monkeypatch.setattr(executors, "run_point", counted)
    return rates


def test_each_row_is_what_replay_gives(sweep, tiny_config):
    grid = {"link.gb_per_s": [10, 75], "gpus": [2, 4], "gemm": [SHAPE, (256, 128, 64)]}
    table = sweep(grid).summary
    assert list(table.columns[:5]) == [*grid, "scheme", "time_us"]
    assert len(table) == 2 * 2 * 2 * 2
    for (rate, gpus, gemm), rows in table.groupby(list(grid)):
        options = {"config": tiny_config, "overrides": {"link.gb_per_s": rate}}
        alone = archmodel.replay(gemm=gemm, gpus=gpus, schemes=["serial", "t3"], **options).summary
        pd.testing.assert_frame_equal(rows[alone.columns].reset_index(drop=True), alone)


def test_an_interrupted_sweep_resumes_without_repeating_a_point(sweep, started, monkeypatch):
    grid, counted = {"link.gb_per_s": [10, 20, 30, 40, 50]}, executors.run_point

    def interrupted_at_the_third(point, *arguments):
        if len(started) == 2:
            raise KeyboardInterrupt
        return counted(point, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(executors, "run_point", interrupted_at_the_third)
        sweep(grid, jobs=1)
    resumed = sweep(grid, jobs=1)
    assert started == [10, 20, 30, 40, 50]
    assert resumed.provenance["points"] == {"total": 5, "run": 3, "resumed": 2}
    pd.testing.assert_frame_equal(resumed.summary, sweep(grid, fresh=True, jobs=2).summary)


def test_a_point_is_kept_by_what_it_depends_on(sweep, tmp_path, monkeypatch):
    def runs(trace="a.h5", size="64KiB"):
        return sweep({"cache.size": [size]}, trace=tmp_path / trace).provenance["points"]["run"]

    for name in ("a.h5", "same.h5"):
        write_trace(gemm_trace(256, 256, 128, gpus=2), tmp_path / name)
    assert [runs(), runs(), runs("same.h5"), runs(size=65536), runs(size="32KiB")] == [
        1,
        0,
        0,
        0,
        1,
    ]
    write_trace(gemm_trace(256, 256, 64, gpus=2), tmp_path / "a.h5")
    assert runs() == 1
    for file in (tmp_path / "points").iterdir():
        file.write_text(file.read_text()[:40])
    assert [runs(), runs()] == [1, 0]
    for module in ("points", "worker"):
        monkeypatch.setattr(f"{points.__package__}.{module}.model_version", lambda: "edited")
    assert runs() == 1


def test_a_failing_point_is_a_row_with_its_error(sweep):
    with pytest.warns(ArchmodelWarning, match="4 of 8 rows have an error"):
        table = sweep({"cache.size": ["64KiB", 1000], "dtype": ["fp16", "fp32"]}).summary
    bad = table["cache.size"] == 1000
    assert table["error"][bad].str.contains("not a whole number of sets").all()
    assert table["time_us"].isna().equals(bad)
    assert (table["error"][~bad] == "").all()


def test_a_scheme_that_fails_leaves_the_others_their_rows(sweep):
    with pytest.warns(ArchmodelWarning, match="no collective to overlap"):
        table = sweep({"collective": ["none"]}).summary
    assert list(table["time_us"].notna()) == [True, False]


def test_python_gives_a_grid_in_its_own_forms(sweep, tmp_path):
    policy = tmp_path / "mine.py"
    policy.write_text(NEVER_COMMUNICATE.replace("NONE", "COMMUNICATION"))
    grid = {"dram.channels": (2**power for power in range(2)), "arbiter.policy": [policy]}
    result = sweep(grid, set={"link.gb_per_s": 75}, overrides={"link.gb_per_s": 1}, schemes="t3")
    assert result.provenance["study"]["grid"]["dram.channels"] == [1, 2]
    assert (result.summary["time_us"] > result.summary["link_bytes"] / 1000).all()
    with pytest.raises(InputError, match="takes a policy as a file"):
        sweep({"arbiter.policy": [print]})


@pytest.mark.parametrize(
    ("key", "function", "answers"),
    [
        ("cache.policy", "bypass", ("False", "True")),
        ("dram.scheduler", "rank", ("not view.row_hit", "view.row_hit")),
        ("dram.page_policy", "close_after", ("-1", "0")),
    ],
)
def test_an_edited_policy_is_run_anew(sweep, tmp_path, key, function, answers):
    path, times_us = tmp_path / "mine.py", set()
    plain = {"cache.compiled": False, "dram.compiled": False}
    for answer in answers:
        path.write_text(f"def {function}(view):\n    return {answer}\n")
        result = sweep({key: [path]}, schemes="serial", gemm="128x128x64", overrides=plain)
        times_us.add(result.summary["time_us"][0])
    assert len(times_us) == len(answers)


def test_a_policy_that_stalls_is_a_row_with_its_error(sweep, tmp_path):
    (tmp_path / "starve.py").write_text(NEVER_COMMUNICATE)
    grid = {"arbiter.policy": ["round-robin", str(tmp_path / "starve.py")]}
    with pytest.warns(ArchmodelWarning, match="stalled"):
        table = sweep(grid).summary
    assert list(table["time_us"].notna()[:2]) == [True, True]
    assert "stalled" in table["error"].iloc[-1]


def test_a_model_and_a_request_trace_can_be_swept(sweep, tmp_path):
    config = {"model_type": "gpt2", "n_embd": 128, "n_head": 4, "n_layer": 1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    grid = {"layer": ["op", "fc2"]}
    table = sweep(grid, model=tmp_path / "config.json", gpus=2, tokens=256).summary
    op, fc2 = table.query("scheme == 'serial'")["gemm_us"]
    assert fc2 > 2 * op  # four times the work

    (tmp_path / "reads.trace").write_text("".join(f"{64 * i:#x} READ 0\n" for i in range(500)))
    table = sweep({"dram.channels": [1, 4]}, trace=tmp_path / "reads.trace", schemes=[]).summary
    assert list(table["dram_requests"]) == [500, 500]
    assert table["time_us"][0] > 2 * table["time_us"][1]


def test_placements_change_the_time_and_not_the_work(sweep):
    table = sweep({}, placements=4).summary
    assert table.equals(sweep({}, placements=4, fresh=True).summary)
    assert list(table["time_us"][:2]) == list(sweep({}).summary["time_us"])
    for _, rows in table.groupby("scheme"):
        assert list(rows["placement"]) == [0, 1, 2, 3]
        assert rows["link_bytes"].nunique() == 1 < rows["time_us"].nunique()
        assert set(rows["time_min_us"]) == {rows["time_us"].min()}
        assert set(rows["speedup_max"]) == {rows["speedup"].max()}


def test_a_placement_moves_each_matrix_whole():
    trace = gemm_trace(2048, 1024, 1536, gpus=2)
    (before,), (after,) = trace.kernels, relocated(trace, seed=1).kernels
    shifts = np.unique(after.accesses["address"] - before.accesses["address"])
    assert len(shifts) == 3
    assert after.input.address - before.input.address == shifts[0]
    assert after.output.address - before.output.address == shifts[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            '[grid]\n"link.gb_per_sec" = [1]',
            "unknown key link.gb_per_sec; did you mean link.gb_per_s?",
        ),
        ("[grid]\ngpu = [2]", "unknown key gpu; did you mean gpus?"),
        ("[set]\ncache.sise = 1", "did you mean cache.size?"),
        ('[set]\nlink.gb_per_s = "fast"', "link.gb_per_s = 'fast': should be a valid number"),
        ('policy = "mine.py"', '"arbiter.policy" = "mine.py" under [set]'),
        ('scheems = ["t3"]', "did you mean schemes?"),
        ('schemes = ["t3-mac"]', "did you mean t3-mca?"),
        ("[cache]\nsize = 1", "config keys go under [set] or [grid]"),
        ("gpus = [2, 4]", "a list of values goes under [grid]"),
        ("[grid]\ngpus = []", "lists no value for gpus"),
        ('[grid]\nconfig = ["t3-paper", "h1000"]', "unknown preset 'h1000'"),
        ('collective = "all-reduse"', "did you mean all-reduce?"),
        ('trace = "a.h5"', "give one of trace, gemm and model"),
        ("placements = 0", "placements must be a whole number from 1"),
        ("placements = 1_000_000", "the limit is 100,000"),
        ("version = 2", "upgrade archmodel"),
    ],
)
def test_a_bad_study_is_refused_before_anything_runs(cli, started, text, message):
    Path("study.toml").write_text(f'gemm = "{SHAPE}"\n{text}\n')
    result = cli("sweep", "study.toml", "-o", "out.csv", "--store", "points")
    assert result.exit_code == 2
    assert result.stderr.startswith("error: study.toml: ")
    assert message in result.stderr
    assert not started


def write_study(folder, tiny_config, points):
    folder.mkdir()
    write_trace(gemm_trace(512, 512, 256, gpus=4), folder / "mine.h5")
    (folder / "machine.toml").write_text(tiny_config.read_text())
    (folder / "study.toml").write_text(
        'trace = "mine.h5"\nconfig = "machine.toml"\nschemes = ["serial", "t3-mca"]\n'
        f"[grid]\nlink.gb_per_s = {list(range(10, 10 + points))}\n"
    )
    return folder / "study.toml"


def test_the_command_finds_files_beside_the_study_and_writes_one_table(cli, tiny_config, tmp_path):
    study = write_study(tmp_path / "elsewhere", tiny_config, points=2)
    first, again = (cli("sweep", study, "-o", "out.csv", "--store", "points") for _ in range(2))
    assert "2 run, 0 resumed" in first.stderr
    assert "0 run, 2 resumed" in again.stderr
    assert first.stdout == again.stdout
    assert list(pd.read_csv("out.csv")["link.gb_per_s"]) == [10, 10, 11, 11]


def wait_for_text(file, is_whole):
    deadline = time.monotonic() + 300
    while not (file.exists() and is_whole(file.read_text())):
        assert time.monotonic() < deadline, f"no node wrote {file.name}"
        time.sleep(0.05)
    return file.read_text()


@pytest.fixture
def cluster(tmp_path):
    """The address of a scheduler, and two workers; each is a process in a folder of its own."""
    distributed = pytest.importorskip("distributed")
    file, processes = tmp_path / "scheduler.json", {}
    try:
        for name in ("", "first", "second"):
            folder = tmp_path / f"node-{name}"
            folder.mkdir()
            command = [
                sys.executable,
                Path(__file__).parents[1] / "support" / "dask_node.py",
                file,
                name,
            ]
            processes[name] = subprocess.Popen(command, cwd=folder)
        address = json.loads(wait_for_text(file, lambda text: text.endswith("}")))["address"]
        with distributed.Client(address) as client:
            client.wait_for_workers(2, timeout=120)
        yield address, processes
    finally:
        for process in processes.values():
            process.kill()
            process.wait()


def test_a_cluster_that_loses_a_worker_gives_the_table_of_one_core(cluster, tiny_config, tmp_path):
    (address, nodes), study = cluster, write_study(tmp_path / "client", tiny_config, points=8)
    (study.parent / "mine.py").write_text("def close_after(view):\n    return 0\n")
    study.write_text(study.read_text() + '[set]\ndram.page_policy = "mine.py"\n')
    expected = archmodel.sweep(study, jobs=1, store=tmp_path / "local").summary
    killed = []

    def progress(label, fraction):
        if fraction == 0:  # the files have been read; the workers must do without them
            for file in study.parent.iterdir():
                file.unlink()
        elif not killed:
            killed.append(wait_for_text(tmp_path / "hung", bool))
            nodes[killed[0]].kill()

    result = archmodel.sweep(study, scheduler=address, store=tmp_path / "far", progress=progress)
    assert [name for name, node in nodes.items() if node.poll() is not None] == killed != []
    assert result.provenance["points"]["run"] == 8
    pd.testing.assert_frame_equal(result.summary, expected, check_exact=True)
    assert (expected["error"] == "").all()


def test_a_scheduler_that_does_not_answer_is_one_line(sweep, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(executors, "CONNECT_SECONDS", 0.3)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(InputError, match=r"--scheduler tcp://127\.0\.0\.1:\d+: cannot connect"):
            sweep({}, scheduler=f"tcp://127.0.0.1:{deaf.getsockname()[1]}")


def test_a_file_that_names_no_scheduler_is_refused(sweep, tmp_path):
    pytest.importorskip("distributed")
    (tmp_path / "other.json").write_text("{}")
    with pytest.raises(InputError, match=r"other\.json: has no address"):
        sweep({}, scheduler=tmp_path / "other.json")


def test_other_tables_are_kept_and_resumed(sweep, tiny_config, started):
    grid = {"link.gb_per_s": [50, 100]}
    assert list(sweep(grid).tables) == ["summary"]
    first, again = (sweep(grid, tables=["tiles", "traffic"]) for _ in range(2))
    assert len(started) == 4
    job = {"gemm": SHAPE, "gpus": 2, "config": tiny_config, "schemes": ["serial", "t3"]}
    direct = archmodel.replay(**job, overrides={"link.gb_per_s": 100})
    for name in ("traffic", "tiles"):
        table = again.tables[name]
        assert table.equals(first.tables[name])
        own = table[table["link.gb_per_s"] == 100].iloc[:, 1:].reset_index(drop=True)
        assert own.equals(direct.tables[name])
    labels = first.figure("traffic", schemes=["t3"]).axes[0].get_yticklabels()
    assert [label.get_text() for label in labels] == ["t3, 50", "t3, 100"]
    with pytest.raises(InputError, match="did you mean traffic"):
        sweep(grid, tables=["trafic"])


def test_the_screen_and_the_figure_show_what_varies(cli, tiny_config):
    Path("s.toml").write_text(
        f'gemm = "512x512x128"\nconfig = "{tiny_config}"\n'
        '[grid]\ngpus = [1]\n"cache.size" = ["1MiB", "16KiB", "64KiB"]\n'
    )
    run = cli("sweep", "s.toml", "--store", "points", "--table", "energy", "-o", "s.h5")
    heading, *_, alike = run.stdout.splitlines()
    assert {"cache.size", "time_us", "dram_read_bytes"} <= set(heading.split())
    assert not {"gpus", "dram_write_bytes", "link_bytes"} & set(heading.split())
    assert alike.startswith("the same in every row: gpus 1, dram_write_bytes 512 KiB")
    result = archmodel.load("s.h5")
    assert "energy" in result.tables
    sizes, times_us = result.figure("sweep").axes[0].lines[0].get_data()
    assert list(sizes) == [16 << 10, 64 << 10, 1 << 20]
    assert list(times_us) == list(result.summary["time_us"][[1, 2, 0]])
    assert cli("report", "s.h5").exit_code == 0
    assert Path("s.html").read_text().count("<figure") == 1


def test_a_list_of_gemms_with_their_collectives_can_be_swept(sweep, tmp_path, tiny_config):
    chain = tmp_path / "chain.csv"
    chain.write_text("m,n,k,collective\n256,128,64,reduce-scatter\n256,128,128,all-gather\n")
    with pytest.warns(ArchmodelWarning, match="needs at least two GPUs"):
        table = sweep({"gpus": [1, 2]}, trace=chain, schemes=["serial"]).summary
    alone = archmodel.replay(chain, gpus=2, config=tiny_config, schemes="serial").summary
    assert table["time_us"][1] == alone["time_us"][0]
