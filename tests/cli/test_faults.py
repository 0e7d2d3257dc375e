"""Real processes that are interrupted, killed or out of disk."""

import json
import os
import pty
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import archmodel
from archmodel import limits
from archmodel.errors import ArchmodelWarning
from archmodel.studies import forecast

ARCHMODEL = [sys.executable, "-m", "archmodel"]
ENDLESS = ["replay", "--gemm", "2048x2048x400000", "--commands", "log.csv", "--out", "run.h5"]
PATIENCE_SECONDS = 300  # a first run compiles the engine


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_in_mid_run_leaves_the_old_outputs(tmp_path, how):
    outputs = [tmp_path / "log.csv", tmp_path / "run.h5"]
    for path in outputs:
        path.write_text("old")
    with subprocess.Popen(
        [*ARCHMODEL, *ENDLESS],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
        text=True,
        # A shell's & ignores the first, and nohup the second.
        preexec_fn=lambda: [
            signal.signal(s, signal.SIG_DFL) for s in (signal.SIGINT, signal.SIGHUP)
        ],
    ) as process:
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while not any(path.stat().st_size for path in tmp_path.glob(".*log.csv")):
                assert process.poll() is None and time.monotonic() < deadline
                time.sleep(0.05)
            process.send_signal(how)
            errors = process.communicate(timeout=PATIENCE_SECONDS)[1]
        finally:
            process.kill()
    assert [path.read_text() for path in outputs] == ["old", "old"]
    if how != signal.SIGKILL:
        assert (process.returncode, errors.splitlines()[-1]) == (130, "error: interrupted")
        assert sorted(tmp_path.iterdir()) == outputs


@pytest.mark.parametrize("name", ["run.h5", "run.json", "run.csv", "run.parquet"])
def test_a_full_disk_leaves_the_old_outputs(tmp_path, name):
    archmodel.info("h100").save(tmp_path / name)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    run = subprocess.run(
        [*ARCHMODEL, "info", "t3-paper", "--out", name],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000)),
    )
    (line,) = run.stderr.splitlines()
    assert (run.returncode, "cannot write" in line) == (2, True)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_progress_shows_on_a_terminal_and_stays_out_of_the_results():
    ours, theirs = pty.openpty()
    run = subprocess.run(
        [*ARCHMODEL, "replay", "--gemm", "64x64x64", "--json"],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
        timeout=PATIENCE_SECONDS,
    )
    os.set_blocking(ours, False)
    shown = os.read(ours, 1 << 16)
    os.close(ours)
    os.close(theirs)
    assert b"serial" in shown
    assert json.loads(run.stdout)["summary"][0]["scheme"] == "serial"


def test_a_long_run_says_so_before_it_is_even_planned():
    def stop(label, fraction):
        raise KeyboardInterrupt

    with (
        pytest.warns(ArchmodelWarning, match="will take roughly"),
        pytest.raises(KeyboardInterrupt),
    ):
        archmodel.replay(gemm="4096x4096x16000000", progress=stop)


def test_a_long_run_says_so_once(cli, monkeypatch):
    monkeypatch.setattr(forecast, "LONG_RUN_SECONDS", 0)
    run = cli("replay", "--gemm", "256x128x64", "--gpus", 2)
    assert (run.exit_code, run.stderr.count("will take roughly")) == (0, 1)


def test_a_run_past_the_limit_is_refused(cli):
    run = cli("replay", "--gemm", "32768x32768x16000000")
    assert run.exit_code == 2
    assert f"the limit is {limits.RUN_LINES.most:,}" in run.stderr
    assert not list(Path().iterdir())
