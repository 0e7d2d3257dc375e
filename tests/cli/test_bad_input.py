import shlex
import shutil
from pathlib import Path

import h5py
import pytest

from archmodel.io.paths import shipped

SMALL = "replay --gemm 64x64x64"


@pytest.fixture
def files(cli):
    whole = shipped("traces") / "fc2_8way.h5"
    Path("cut.h5").write_bytes(whole.read_bytes()[:5000])
    Path("empty.h5").touch()
    Path("picture.h5").write_bytes(b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR")
    with h5py.File("foreign.h5", "w") as file:
        file["weights"] = [1.0]
    with h5py.File(shutil.copyfile(whole, "newer.h5"), "r+") as file:
        file.attrs["version"] = 99
    Path("old.h5").write_text("an earlier result")
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("replay --trace nope.h5", "nope.h5: no such file"),
        ("replay --trace fc2_8way", "did you mean fc2_8way.h5"),
        ("replay --trace ./fc2_8way.h5", "No such file"),
        ("replay --trace cut.h5", "cut.h5: the HDF5 file is truncated"),
        ("replay --trace empty.h5", "empty.h5"),
        ("replay --trace picture.h5", "picture.h5"),
        ("replay --trace foreign.h5", "not an archmodel trace"),
        ("replay --trace newer.h5", "version 99 is newer"),
        ("replay --trace .", "a folder"),
        ("replay --trace old.h5", "would replace an input"),
        ("replay", "--trace FILE or --gemm"),
        (f"{SMALL} --trace fc2_8way.h5", "either"),
        ("replay --trace fc2_8way.h5 --tile 64x64x64", "tile"),
        ("replay --gemm 64x0x64", "N must be at least 1"),
        ("replay --gemm 64x64", "not a shape"),
        ("replay --gemm 99999999999x99999999999x9", "from 1 to 67108864"),
        (f"{SMALL} --gpus 0", "at least 1"),
        (f"{SMALL} --gpus 100000", "the limit is 256"),
        (f"{SMALL} --gpus two", "--gpus"),
        (f"{SMALL} --set dram.chanels=4", "did you mean dram.channels"),
        (f"{SMALL} --set dram.channels", "KEY=VALUE"),
        (f"{SMALL} --set dram.channels=99999", "1024"),
        (f"{SMALL} --set cache.size=1000", "whole number of sets"),
        (f"{SMALL} --config h1000", "did you mean h100"),
        (f"{SMALL} --config nope.toml", "nope.toml"),
        (f"{SMALL} --scheme t3mca", "did you mean t3-mca"),
        (f"{SMALL} --gpus 2 --collective al-reduce", "did you mean all-reduce"),
        (f"{SMALL} --collective all-reduce", "two GPUs"),
        (f"{SMALL} --gpus 2 --commands log.csv", "one scheme"),
        (f"{SMALL} --commands nowhere/log.csv", "no folder"),
        (f"{SMALL} --timeline nowhere/t.json", "no folder"),
        (f"{SMALL} --out run.xlsx", "must end in"),
        (f"{SMALL} --sheme t3", "--scheme"),
        ("info cut.h5", "truncated"),
        ("info foreign.h5", "not an archmodel"),
        ("info", "t3-paper"),
        ("check nope.json", "--update"),
        ("check new.json --update", "needs --trace"),
        ("check old.h5", "would replace an input"),
        ("reply", "did you mean replay"),
    ],
)
def test_bad_input_gets_one_line_and_harms_nothing(cli, files, command, message):
    name, *arguments = shlex.split(command)
    run = cli(name, "--out", "old.h5", *arguments)
    assert (run.exit_code, run.stdout) == (2, "")
    (line,) = run.stderr.splitlines()
    assert line.startswith("error: ")
    assert message in line
    assert {path: path.read_bytes() for path in Path().iterdir()} == files
