"""The compile cache, in real processes, on a copy of the package with one tiny entry point."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import archmodel

CALLEE = """
from archmodel.engine.jit import kernel

@kernel
def scale(number: int) -> int:
    return number * {factor}
"""
CALLER = """
from archmodel.engine.jit import entry
from archmodel.engine.probe_callee import scale

@entry
def probe(number: int) -> int:
    return scale(number) + 1
"""
PROGRAM = """
from numba.core import event
from archmodel.engine.probe import probe

with event.install_recorder("numba:run_pass") as passes:
    print(probe(10), "compiled" if passes.buffer else "loaded")
"""
PATIENCE_SECONDS = 300


class Install:
    def __init__(self, folder):
        self.site, self.cache = folder / "site", folder / "cache"
        self.engine = self.site / "archmodel" / "engine"
        shutil.copytree(Path(archmodel.__file__).parent, self.engine.parent)
        (self.engine / "probe.py").write_text(CALLER)
        self.set_factor(2)

    def set_factor(self, factor):
        (self.engine / "probe_callee.py").write_text(CALLEE.format(factor=factor))

    def start(self, cache=None):
        return subprocess.Popen(
            [sys.executable, "-B", "-c", PROGRAM],
            cwd=self.site,
            env=os.environ | {"ARCHMODEL_CACHE_DIR": str(cache or self.cache)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, cache=None):
        return output_of(self.start(cache))

    def files(self):
        return {path: path.stat().st_mtime_ns for path in self.site.rglob("*")}


def output_of(process):
    with process:
        try:
            return process.communicate(timeout=PATIENCE_SECONDS)[0].strip()
        finally:
            process.kill()


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


def test_of_two_first_runs_one_compiles_and_an_edit_to_a_callee_takes_effect(install):
    both = [install.start(), install.start()]
    assert sorted(map(output_of, both)) == ["21 compiled", "21 loaded"]
    install.set_factor(3)
    assert install.run() == "31 compiled"


def test_a_damaged_cache_is_compiled_again_and_mended(install):
    install.run()
    files = [path for path in install.cache.rglob("*") if path.is_file()]
    code = max(files, key=lambda path: path.stat().st_size)
    damaged = bytearray(code.read_bytes())
    damaged[len(damaged) // 2] ^= 0xFF
    code.write_bytes(damaged)
    assert [install.run(), install.run()] == ["21 compiled", "21 loaded"]


def test_a_run_needs_no_folder_that_it_can_write(install, tmp_path):
    (tmp_path / "file").touch()  # not even root can make a folder under it
    before = install.files()
    output = install.run(cache=tmp_path / "file" / "cache")
    assert output.endswith("21 compiled")
    assert "set ARCHMODEL_CACHE_DIR" in output
    assert install.files() == before
