"""What users' scripts rely on is kept for ever. `scripts/regenerate interface` adds to it."""

import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import archmodel
from archmodel.cli import COMMANDS, main
from archmodel.machine import preset_names
from archmodel.machine.keys import config_keys
from archmodel.schemes import SCHEMES

RECORD = Path(__file__).with_name("interface.json")
TESTS = Path(__file__).parents[1]


def interface():
    names = {
        "python": archmodel.__all__,
        "presets": preset_names(),
        "schemes": SCHEMES,
        "config keys": config_keys(),
    }
    for name in archmodel.__all__:
        if inspect.isfunction(function := getattr(archmodel, name)):
            parameters = inspect.signature(function).parameters.values()
            names[f"python {name}"] = [p.name for p in parameters if p.kind != p.VAR_KEYWORD]
    for name in COMMANDS:
        flags = [flag for p in main.get_command(None, name).params for flag in p.opts]
        names[f"command {name}"] = [flag for flag in flags if flag.startswith("-")]
    result = archmodel.replay(gemm="256x128x64", gpus=2, config=TESTS / "tiny.toml", audit=True)
    names |= {f"table {name}": frame.columns for name, frame in result.tables.items()}
    tiny = {"gpus": 2, "config": TESTS / "tiny.toml"}
    others = {
        "collective": archmodel.collective("all-reduce", "4KiB", **tiny),
        "matmul": archmodel.matmul("128x128x128", a="row", b="col", c="row", **tiny),
        "check": archmodel.check(TESTS / "released" / "formats" / "v1" / "baseline.json"),
        "info": archmodel.info("fc2_8way.h5"),
    }
    for command, other in others.items():
        own = {name: frame for name, frame in other.tables.items() if name not in result.tables}
        for name, frame in (own | {"summary": other.summary}).items():
            names[f"{command} table {name}"] = frame.columns
    return {group: sorted(members) for group, members in names.items()}


@pytest.fixture(scope="module")
def today():
    return interface()


def test_nothing_public_is_gone(today):
    recorded = json.loads(RECORD.read_text())
    gone = [
        (g, name) for g, names in recorded.items() for name in names if name not in today.get(g, ())
    ]
    assert not gone


def test_the_manual_names_every_column(today):
    named = set(
        re.findall(r"`(\w+)`", (TESTS.parent / "docs" / "reference" / "tables.md").read_text())
    )
    columns = {name for group in today if group.startswith("table") for name in today[group]}
    assert columns <= named


def test_help_imports_nothing_heavy():
    program = """
import sys
from archmodel.cli import COMMANDS, main
for words in [[], *([name] for name in COMMANDS)]:
    main([*words, "--help"], standalone_mode=False)
sys.exit(", ".join({"numpy", "pandas", "pydantic", "rich"} & set(sys.modules)) or 0)
"""
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


if __name__ == "__main__":
    kept = json.loads(RECORD.read_text())
    for group, names in interface().items():
        kept[group] = sorted({*kept.get(group, ()), *names})
    RECORD.write_text(json.dumps(kept, indent=1) + "\n")
