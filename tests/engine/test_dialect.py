"""What Numba would let pass in silence is an error that names the function and its line."""

import re
import runpy
import subprocess
import sys

import numpy as np
import pytest
from numba import config

from archmodel.engine.jit import I32, Arena, Ref, Rows, Struct, entry
from archmodel.engine.jit.strict import DialectError

PROBE = """\
from archmodel.engine.jit import *

class Other(Struct):
    count: int

class Unit(Struct):
    count: int
    share: float
    cycles: Rows[I32]
    other: Other

@kernel
def add(unit: Unit, amount: int) -> int:
    return unit.count + amount

@kernel
def caller(unit: Unit) -> int:
    {line}
    return 0

@entry
def probe(unit: Unit) -> int:
    return caller(unit)
"""
compiles = pytest.mark.skipif(config.DISABLE_JIT, reason="these are errors of the compiler")


def run_probe(folder, line):
    (folder / "probe.py").write_text(PROBE.format(line=line))
    names = runpy.run_path(str(folder / "probe.py"))
    return names["probe"](names["Unit"](count=2))


@compiles
@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("add(unit, 1, 2)", "add takes (unit, amount), not 3 arguments"),
        ("add(unit)", "add takes (unit, amount), not 1 arguments"),
        ("add(unit, amount=1)", "add takes its arguments one by one"),
        ("add(unit, unit.count / 2)", "add's amount must be int, not float"),
        ("add(unit.other, 1)", "add's unit must be Unit, not Other"),
        ("lowest_bit(unit.share)", "lowest_bit's mask must be int, not float"),
        ("lowest_bit(1, 2)", "lowest_bit takes (mask), not 2 arguments"),
        ("return unit.share", "the result must be int, not float"),
        ("unit.count = unit.share", "Unit.count must be int, not float"),
        ("unit.count *= 0.5", "Unit.count must be int, not float"),
        ("unit.cycles[0] = unit.share", "a row of Unit.cycles must be int, not float"),
        ("return unit.cycles[unit.share]", "an index of Unit.cycles must be int, not float"),
        ("unit.cycles[unit.share] = 1", "an index of Unit.cycles must be int, not float"),
        ("unit.other = unit.other", "Unit.other is not a number"),
    ],
)
def test_a_mistake_names_its_caller(tmp_path, line, cause):
    with pytest.raises(DialectError, match=re.escape(f"probe.py:18: in caller: {cause}")):
        run_probe(tmp_path, line)


def test_what_loses_nothing_compiles(tmp_path):
    assert run_probe(tmp_path, "unit.share = 3; return add(unit, True) + int(unit.share)") == 6


class Clock(Struct):
    now: int


class Timer(Struct):
    clock: Ref[Clock]
    ends: Rows[I32]


@entry
def wait(timer: Timer, cycles: int) -> None:
    timer.clock.now += cycles


def test_a_ref_is_the_struct_that_it_names():
    arena = Arena()
    clock = arena.rows(Clock, 1)[0]
    timer = Timer(clock=clock)
    wait(timer, 5)
    assert clock.now == timer.clock.now == 5
    with pytest.raises(TypeError, match="lies in an Arena"):
        Timer(clock=Clock())


@pytest.mark.parametrize("arguments", [(Timer(), 1.5), (Timer(),), (Timer(), 1, 2), (Clock(), 1)])
def test_python_cannot_call_an_entry_wrongly(arguments):
    with pytest.raises(TypeError, match=r"wait\(timer: .* got \("):
        wait(*arguments)


def test_floats_fill_no_rows_of_integers():
    with pytest.raises(TypeError, match=r"Clock\.now must be int"):
        Arena().table(Clock, now=np.array([1.5]))


def test_the_import_fails_if_numba_has_lost_a_hook():
    program = (
        "from numba.core.codegen import CPUCodeLibrary\n"
        "del CPUCodeLibrary._optimize_functions\n"
        "import archmodel.engine\n"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert re.search(r"ImportError: Numba \S+ has no \S+\._optimize_functions", run.stderr)
