"""The tuner against trying everything, and its promise that a winner repeats."""

import itertools
import shlex
from pathlib import Path

import numpy as np
import pytest

import archmodel
from archmodel.studies.tuning.search import search
from archmodel.studies.tuning.spaces import PIECES

JOB = {"gemm": "2048x256x256", "gpus": 4, "collective": "reduce-scatter"}


def test_the_winner_is_within_two_percent_of_trying_everything():
    grid = itertools.product(("ring", "direct", "all-pairs"), PIECES[:4])
    every = [f"copy-engine[collective.algorithm={name};chunks={count}]" for name, count in grid]
    tried = archmodel.replay(**JOB, schemes=every).summary["time_us"]
    tuned = archmodel.replay(**JOB, schemes="copy-engine", tune=True)
    assert tried.max() > 1.1 * tried.min()
    assert tuned.summary["time_us"][0] <= 1.02 * tried.min()
    assert tuned.provenance["scale"] == 1
    table = tuned.tuning
    assert (table["scale"] > 1).all()
    assert list(table["time_us"][table["best"]]) == list(tuned.summary["time_us"])
    assert table["time_us"].min() == tuned.summary["time_us"][0]


def test_the_printed_options_repeat_the_winners_and_keep_what_was_stated(cli):
    job = ["replay", "--gemm", "1024x512x256", "--gpus", 2, "--set", "collective.algorithm=ring"]
    schemes = ["--scheme", "t3-mca[dma.block=64KiB]", "--scheme", "fused"]
    shown = cli(*job, *schemes, "--tune", "--out", "tuned.json").output
    printed = [line for line in shown.splitlines() if line.startswith("  --scheme")]
    cli(*job, *shlex.split(" ".join(printed)), "--out", "again.json")
    tuned, again = archmodel.load("tuned.json"), archmodel.load("again.json")
    assert list(again.summary["time_us"]) == list(tuned.summary["time_us"])
    assert list(again.summary["scheme"]) == list(tuned.summary["tuned"])
    changed = {text.partition("=")[0] for text in tuned.tuning["settings"]}
    assert changed == {"", "arbiter.threshold", "fused.block"}


def test_a_scheme_that_does_not_apply_is_skipped_or_refused_as_without_tuning():
    job = {"gemm": "256x256x256", "gpus": 2, "tune": True}
    with pytest.raises(archmodel.InputError, match=r"in-switch: .*no switch that adds"):
        archmodel.replay(**job, schemes="in-switch")
    assert "t3" in archmodel.replay(**job | {"gpus": 1}, schemes="all").provenance["skipped"]


def test_a_model_is_tuned_for_its_whole_step():
    config = Path(__file__).parents[1] / "support" / "files" / "config.json"
    job = {"tokens": 128, "workloads": "prompt", "overrides": {"collective.algorithm": "ring"}}
    tuned = archmodel.model(config, 2, **job, schemes=["fused"], tune=True, scale=8)
    again = archmodel.model(config, 2, **job, schemes=list(tuned.summary["tuned"]), scale=8)
    assert list(again.summary["time_us"]) == list(tuned.summary["time_us"])
    assert tuned.tuning["time_us"].min() == pytest.approx(tuned.summary["time_us"][0])


def test_the_search_leaves_a_valley_that_no_single_knob_leaves():
    times = np.full((8, 8, 8), 10.0) + np.arange(512).reshape(8, 8, 8) / 1000
    times[0, 0, 0], times[5, 0, 0], times[5, 6, 0], times[5, 6, 7] = 5, 6, 4, 3

    def times_of(points):
        return [times[point] for point in points]

    hasty, patient = (search(times.shape, times_of, effort) for effort in (0, 60))
    assert (min(hasty.values()), len(hasty)) == (5, 22)
    assert min(patient.values()) == 3
    assert len(patient) < 100
