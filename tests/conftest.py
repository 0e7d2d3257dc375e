from pathlib import Path

import pytest
from click.testing import CliRunner

from archmodel.cli import main
from archmodel.machine import load_machine
from archmodel.schemes import SCHEMES

TINY_CONFIG = Path(__file__).parent / "tiny.toml"
SAMPLES = Path(__file__).parents[2] / "shared" / "samples"


@pytest.fixture(scope="session")
def tiny_config():
    return TINY_CONFIG


@pytest.fixture(scope="session")
def tiny_machine():
    return load_machine(TINY_CONFIG)


@pytest.fixture(scope="session")
def samples():
    """Other tools' real files, which are not ours to ship."""
    if not SAMPLES.is_dir():
        pytest.skip("there is no folder of outside samples")
    return SAMPLES


@pytest.fixture(autouse=True)
def only_built_in_schemes():
    """An example may register a scheme of its own."""
    built_in = dict(SCHEMES)
    yield
    SCHEMES.clear()
    SCHEMES.update(built_in)


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command in this process, in an empty folder. A traceback fails the test."""
    monkeypatch.chdir(tmp_path)
    return lambda *args: CliRunner().invoke(main, list(map(str, args)), catch_exceptions=False)
