"""The scripts that check the values which presets mark as fitted."""

import runpy
from pathlib import Path

import click
import pytest

from archmodel.machine import load_machine
from archmodel.studies.calibrate.fitting import value_of

ROOT = Path(__file__).parents[2]
CHECK, FIT = (
    runpy.run_path(str(ROOT / "scripts" / name)) for name in ("check_fits.py", "fit_presets.py")
)


def test_every_fitted_value_has_a_command_that_exists():
    commands = CHECK["commands"](ROOT / "configs")
    assert all((ROOT / "scripts" / script).is_file() for script, *_ in commands)
    assert {words[-1] for words in commands if words[0] == "fit_presets.py"} == set(FIT["KEEP"])


def test_a_value_fitted_by_hand_is_refused(tmp_path):
    (tmp_path / "my.toml").write_text("[link]\nheader_bytes = 21  # fitted by hand\n")
    with pytest.raises(click.ClickException, match="header_bytes"):
        CHECK["commands"](tmp_path)


def test_only_the_last_printed_value_counts():
    output = "a.start_ns = 900, rate = 5\na.start_ns = 1004, rate = 6\n"
    faults = CHECK["misprints"]({"start_ns": 1000, "rate": 5, "other": 1}, output)
    assert [fault.split()[0] for fault in faults] == ["rate", "other"]


def test_a_changed_value_and_a_wrong_mark_are_both_found():
    lines = (ROOT / "configs" / "a100.toml").read_text().split("\n")
    keys, machine = [key for _, key in FIT["marked"](lines)], load_machine("a100")
    same = {key: value_of(machine, key) for key in keys}
    assert not FIT["differences"]("a100", keys, same)
    other = same | {keys[0]: same[keys[0]] + 1, "link.latency_ns": 500}
    del other[keys[1]]
    faults = FIT["differences"]("a100", keys, other)
    assert {fault.split()[0] for fault in faults} == {*keys[:2], "link.latency_ns"}
