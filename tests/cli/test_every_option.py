"""Every option of every command changes what comes out, gets a warning or is refused."""

import inspect
import json
import shlex
import shutil
from pathlib import Path

import click
import pytest
from support.profiles import Recorder

import archmodel
from archmodel.cli import COMMANDS, main

TESTS = Path(__file__).parents[1]
SMALL = "--config tiny.toml --gemm 384x264x640"

# Each option is added to each of these in turn, since one that acts in one may be idle in another.
USES = [
    f"replay {SMALL}",
    "replay --config tiny.toml --trace twice.h5 --scheme serial",
    "replay --trace dramsim3.trace",
    f"trace -o t.h5 {SMALL}",
    "trace -o t.h5 --model config.json --layer fc2 --gpus 2 --tokens 256",
    "trace -o t.h5 --from kernel-1.traceg",
    "trace -o t.h5 --from dramsim3.trace",
    "info twice.h5",
    "info config.json",
    "info exchange.xml",
    "check new.json --update --trace dramsim3.trace",
    "collective all-reduce --bytes 64KiB --gpus 2 --config tiny.toml",
    "compile all-gather --gpus 4 -o p.xml",
    "compile exchange.xml -o p.xml",
    "matmul --gemm 128x128x128 --gpus 2 --a row --b column --c row --scheme sliced",
    "model tiny.json --gpus 2 --tokens 16 --workload prompt --scheme serial --config tiny.toml",
    "profile profile.json --config tiny.toml",
    "sweep study.toml --fresh",
    "report run.json --out run.svg --figure traffic",
    "explain --config tiny.toml --trace twice.h5 --scheme serial",
    "compare run.json run.json",
]
# These have one use each, take seconds, and have tests of their own.
SLOW_COMMANDS = {"validate", "calibrate"}
# These say how to run or to print. The tables must not depend on them.
NO_EFFECT = {"--jobs", "--json", "--scheduler"}
# An option that is not here gets a choice other than its default, or else the number 3.
VALUES = {
    **{"--dtype": "fp32", "--out-dtype": "fp32", "--a-layout": "column", "--b-layout": "row"},
    **{"--tile": "32x32x32", "--wavefront-tile": "32x32", "--order": "row-major"},
    **{"--cluster": "2x1", "--schedule": "stream-k", "--gemm": "64x64x64", "--scale": "2"},
    **{
        "--config": "v100",
        "--set": "blas.tiles=[[96,64,32]]",
        "--scheme": "chunked",
        "--gpus": "8",
    },
    **{"--collective": "reduce-scatter", "--algorithm": "all-pairs", "--protocol": "LL128"},
    **{"--out": "o.json", "--output": "o.h5", "--timeline": "o.json", "--plot": "o.png"},
    **{"--commands": "o.csv", "--export": "o.trace", "--store": "store", "--layer": "op"},
    **{"--tolerance": "0.5", "--bytes": "1MiB", "--min-bytes": "1KiB", "--max-bytes": "1MiB"},
    **{"--a": "column", "--b": "row", "--c": "column", "--figure": "stalls", "--sequence": "4"},
    **{
        "--without": "fusion",
        "--stationary": "a",
        "--trace": "gemms.csv",
        "--workload": "training",
    },
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = Path(shutil.copytree(TESTS / "support" / "files", tmp_path_factory.mktemp("o") / "f"))
    for path in (TESTS / "tiny.toml", TESTS / "support" / "cases" / "twice.h5"):
        shutil.copy(path, folder)
    (folder / "study.toml").write_text('gemm = "256x128x64"\nconfig = "tiny.toml"')
    recorder = Recorder("some GPU").gemm(256, 128, 64, 5).collective("allreduce", 256 * 128, 5)
    recorder.save(folder / "profile.json")
    archmodel.replay(gemm="128x128x64", gpus=2).save(folder / "run.json")
    return folder


def value_of(option):
    if option.is_flag:
        return []
    choices = option.type.choices if isinstance(option.type, click.Choice) else []
    others = [choice for choice in choices if choice != option.default]
    return [VALUES.get(option.opts[-1]) or (others[-1] if others else "3")]


def outcome(cli, arguments, inputs):
    """What a command says and writes, without its provenance, which repeats the options."""
    as_json = ["--json"] if arguments[0] != "report" else []
    run = cli(*arguments, *as_json)
    tables = json.loads(run.stdout) if as_json and run.stdout else {}
    scale, written = tables.pop("provenance", {}).get("scale"), {}  # as used, not as asked for
    for path in set(Path().iterdir()) - inputs:
        written[path.name] = shutil.rmtree(path) if path.is_dir() else _content(path)
        path.unlink(missing_ok=True)
    return run.exit_code, run.stderr, tables, scale, written


def _content(path):
    if path.name == "new.json":
        return json.loads(path.read_text()) | {"options": None, "provenance": None}
    return path.read_bytes() if path.suffix == ".xml" else path.stat().st_size


@pytest.mark.parametrize("use", USES)
def test_an_option_has_an_effect_or_says_why_not(cli, files, use):
    shutil.copytree(files, ".", dirs_exist_ok=True)
    arguments, inputs = shlex.split(use), set(Path().iterdir())
    plain = outcome(cli, arguments, inputs)
    assert plain[0] == 0, plain[1]
    assert outcome(cli, arguments, inputs) == plain
    ignored = []
    for option in main.get_command(None, arguments[0]).params:
        flag = option.opts[-1]
        if isinstance(option, click.Option) and not option.hidden and flag not in NO_EFFECT:
            given = option.is_flag and flag in arguments
            if not given and outcome(cli, [*arguments, flag, *value_of(option)], inputs) == plain:
                ignored.append(flag)
    assert ignored == []


def test_every_command_is_tried():
    assert {use.split()[0] for use in USES} | SLOW_COMMANDS == set(COMMANDS)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_misspelt_keyword_is_refused_by_its_name(cli, command):
    function = getattr(archmodel, "make_trace" if command == "trace" else command)
    parameters = inspect.signature(function).parameters.values()
    needed = ["x" for p in parameters if p.default is p.empty and p.kind != p.VAR_KEYWORD]
    with pytest.raises(archmodel.InputError, match="overide"):
        function(*needed, **({"update": True} if command == "check" else {}), overide={})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--set uneven.slow_gpu_speed=0.8", "no effect without uneven.slow_gpu"),
        ("--config slow.toml", "slow.toml: uneven.slow_gpu_speed has no effect"),
        ("--scheme t3 --scheme serial[t3.stagger=false]", "]: t3.stagger has no effect without"),
        ("--set uneven.slow_gpu_speed=0.8 --scheme serial[uneven.slow_gpu=1]", None),
        ("--config copy.toml", None),
    ],
)
def test_a_key_that_cannot_act_is_named_wherever_it_was_set(cli, arguments, message):
    Path("slow.toml").write_text("[uneven]\nslow_gpu_speed = 0.5")
    Path("copy.toml").write_text((TESTS.parent / "configs" / "t3-paper.toml").read_text())
    run = cli("replay", "--gemm", "128x128x64", "--gpus", 2, *arguments.split())
    assert run.exit_code == 0
    assert message in run.stderr if message else not run.stderr


def test_a_sweep_names_its_idle_keys_also_when_it_resumes(tmp_path, tiny_config):
    study = {"gemm": "128x128x64", "config": str(tiny_config), "set": {"chunked.chunks": 2}}
    grid = {"uneven.slow_gpu_speed": [0.5, 0.8], "dram.channels": [2, 4]}
    for _ in range(2):
        with pytest.warns(UserWarning) as caught:
            archmodel.sweep(study, grid=grid, store=tmp_path)
        assert [str(each.message) for each in caught] == [
            "chunked.chunks has no effect without --scheme chunked",
            "the grid's uneven.slow_gpu_speed changed no number of any point",
        ]
