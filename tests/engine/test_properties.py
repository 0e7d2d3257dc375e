"""Random small machines, shapes and schemes: each ends, conserves requests, passes the audit and
respects its bounds, and gives the same tables however it is run."""

import os
import subprocess
import sys

import pytest
from support import random_cases
from support.random_cases import KINDS, digest, run_case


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
