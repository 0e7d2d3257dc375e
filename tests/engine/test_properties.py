"""Random small machines, shapes and schemes: each ends, conserves requests, passes the audit and
respects its bounds, and gives the same tables however it is run."""

import os
import subprocess
import sys

import numpy as np
import pytest
from support import random_cases
from support.audited import run_audited
from support.overlapping import plan_of
from support.random_cases import KINDS, digest, run_case

from archmodel import engine


@pytest.mark.parametrize(
    ("switch", "scale", "seeds"),
    [("NUMBA_BOUNDSCHECK", 2, range(2 * len(KINDS))), ("NUMBA_DISABLE_JIT", 1, (3, 9, 10))],
)
def test_random_cases_hold_and_another_process_repeats_them(switch, scale, seeds):
    command = [sys.executable, random_cases.__file__, str(scale), *map(str, seeds)]
    environment = os.environ | {switch: "1", "PYTHONHASHSEED": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    unaudited = [f"{seed} {digest(run_case(seed, scale, jobs=3))}" for seed in seeds]
    assert done.stdout.splitlines() == unaudited


@pytest.mark.parametrize("policy", ["round-robin", "threshold"])
@pytest.mark.parametrize("refresh", ["none", "per-bank"])
def test_a_train_of_bursts_counts_as_the_logged_commands_do(policy, refresh):
    """A run with a command log has no trains."""
    keys = {"arbiter.policy": policy, "arbiter.threshold": 3, "dram.refresh": refresh}
    plan = plan_of("t3", keys=keys)
    logged, plain = run_audited(plan).gpus[0], engine.run(plan).gpus[0]
    np.testing.assert_equal(plain.channels, logged.channels)
    np.testing.assert_equal(plain.samples, logged.samples)
