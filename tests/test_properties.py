"""Random small machines, shapes and schemes: each ends, conserves requests, passes the audit and
respects its bounds, and gives the same tables however it is run."""

import os
import subprocess
import sys

import pytest
import random_cases
from random_cases import check, digest, run_case

from archmodel.schemes import SCHEMES

KINDS = len(SCHEMES) + 2


@pytest.mark.parametrize("seed", range(4 * KINDS))
def test_a_random_case_holds(seed):
    audited = run_case(seed, audit=True, jobs=1)
    check(audited)
    assert digest(run_case(seed, jobs=3)) == digest(audited)


@pytest.mark.parametrize(
    ("switch", "scale", "seeds"),
    [("NUMBA_BOUNDSCHECK", 3, range(4 * KINDS)), ("NUMBA_DISABLE_JIT", 1, range(KINDS))],
)
def test_another_process_gives_the_same_tables(switch, scale, seeds):
    command = [sys.executable, random_cases.__file__, str(scale), *map(str, seeds)]
    environment = os.environ | {switch: "1", "PYTHONHASHSEED": "1"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.split() == [digest(run_case(seed, scale)) for seed in seeds]
