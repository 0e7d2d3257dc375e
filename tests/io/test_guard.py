"""No command or call writes over a file that it read."""

import inspect
import shutil
from pathlib import Path

import pytest

import archmodel
from archmodel import InputError, engine
from archmodel.io.guard import guarded
from archmodel.io.text import read_text
from archmodel.studies.pool import map_on_threads

pytestmark = pytest.mark.filterwarnings("ignore::archmodel.errors.ArchmodelWarning")

FILES = Path(__file__).parents[1] / "support" / "files"
SMALL = "--gemm 128x128x32 --gpus 2 --scheme t3"
POLICY = """
from archmodel.policy import ChannelView, Choice

def choose(view: ChannelView) -> Choice:
    return Choice.NONE
"""


@pytest.fixture
def folder(cli, tmp_path, tiny_config):
    """The current folder, with inputs of every kind."""
    shutil.copytree(FILES, tmp_path, dirs_exist_ok=True)
    shutil.copy(tiny_config, "tiny.toml")
    archmodel.make_trace("t.h5", gemm="128x128x32", config="tiny.toml")
    Path("s.toml").write_text('trace = "t.h5"\nconfig = "tiny.toml"\n')
    Path("heir.toml").write_text('base = "tiny.toml"\n')
    Path("policy.py").write_text(POLICY)
    Path("link.h5").symlink_to("t.h5")
    Path("hard.h5").hardlink_to("t.h5")
    for name in ("run.summary.csv", "run.gemms.csv"):
        shutil.copy("gemms.csv", name)
    shutil.copy("config.json", "run.provenance.json")
    return tmp_path


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "sweep s.toml -o t.h5 --store points",
        "replay --trace t.h5 --out link.h5",
        "replay --trace link.h5 --out t.h5",
        "replay --trace t.h5 --out hard.h5",
        "replay --trace kernelslist.g --export kernel-1.traceg",
        "replay --trace run.summary.csv --out run.csv",
        "info run.gemms.csv --out run.csv",
        f"replay {SMALL} --config heir.toml --timeline tiny.toml",
        f"replay {SMALL} --set arbiter.policy=policy.py --commands policy.py",
        "model run.provenance.json --gpus 2 --out run.parquet",
        "calibrate times.csv --config heir.toml -o tiny.toml",
        "check new.json --trace t.h5 --update --out new.json",
        "compile exchange.xml -o exchange.xml",
        "trace --from t.h5 -o link.h5",
    ],
)
def test_a_command_refuses_before_it_simulates(cli, folder, monkeypatch, command):
    monkeypatch.setattr(engine, "run", lambda *_, **__: pytest.fail("it ran"))
    before, run = contents(folder), cli(*command.split())
    assert (run.exit_code, "would replace an input" in run.stderr) == (2, True)
    assert contents(folder) == before


@pytest.mark.parametrize(
    "outputs", ["--out a.json --timeline ./a.json", "--out a.csv --commands a.summary.csv"]
)
def test_two_outputs_cannot_share_a_file(cli, outputs):
    run = cli("replay", *SMALL.split(), *outputs.split())
    assert (run.exit_code, "would replace another output" in run.stderr) == (2, True)


def test_a_baseline_is_updated_but_its_trace_is_spared(cli, folder):
    for _ in range(2):
        run = cli("check", "b.json", "--trace", "t.h5", "--config", "tiny.toml", "--update")
        assert run.exit_code == 0
    for out in ("t.h5", "b.json"):
        assert "would replace an input" in cli("check", "b.json", "--out", out).stderr


def test_calls_from_python_are_guarded_one_by_one(folder, monkeypatch):
    before = contents(folder)
    result = archmodel.replay("t.h5", config="tiny.toml", schemes="serial")
    with pytest.raises(InputError, match="would replace an input"):
        archmodel.replay("dramsim3.trace", config="tiny.toml", export="dramsim3.trace")
    monkeypatch.chdir(folder.parent)
    with pytest.raises(InputError, match="would replace an input"):
        result.save(folder / "link.h5")
    assert contents(folder) == before
    archmodel.make_trace(folder / "t.h5", gemm="128x128x64")
    for _ in range(2):
        result.save(folder / "run.h5")
    archmodel.load(folder / "run.h5").save(folder / "run.h5")


def test_an_input_is_not_removed_as_a_stale_table(folder):
    archmodel.info("gemms.csv").save("set.csv")
    archmodel.Result(
        {"a": archmodel.info("t.h5").summary}, inputs=archmodel.info("set.gemms.csv").inputs
    ).save("set.csv")
    assert Path("set.gemms.csv").exists() and not Path("set.kernels.csv").exists()


def test_what_a_thread_reads_counts(folder):
    @guarded("output")
    def copy(output):
        map_on_threads(lambda name, cancel: read_text(name), ["gemms.csv"], 1)

    with pytest.raises(InputError, match="would replace an input"):
        copy("gemms.csv")


def test_every_public_function_that_makes_a_result_is_guarded():
    def is_guarded(function):
        return inspect.unwrap(function, stop=lambda f: f.__code__ is code).__code__ is code

    code = guarded()(print).__code__
    public = {name: getattr(archmodel, name) for name in archmodel.__all__}
    bare = {
        name for name, each in public.items() if inspect.isfunction(each) and not is_guarded(each)
    }
    assert bare == {"load", "load_machine"}
