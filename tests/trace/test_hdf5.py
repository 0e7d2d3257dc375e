"""The HDF5 trace format, and `archmodel trace`."""

import json

import h5py
import numpy as np
import pytest

from archmodel.errors import InputError
from archmodel.io.paths import shipped
from archmodel.trace.hdf5 import read_trace, write_trace
from archmodel.workloads.gemm.kernel import gemm_trace


def table(**columns):
    return np.rec.fromarrays([np.array(c) for c in columns.values()], names=list(columns))


@pytest.fixture
def by_hand(tmp_path):
    """The least that a trace must hold: two workgroups, one load and one store."""
    path = tmp_path / "copy.h5"
    with h5py.File(path, "w") as file:
        file.attrs.update(format="archmodel-trace", version=1)
        file["kernels/0/steps"] = table(workgroup=[0, 1])
        file["kernels/0/accesses"] = table(
            step=[0, 1], op=[0, 1], address=[0, 4096], row_bytes=[128, 64]
        )
    return path


def test_a_trace_comes_back_as_it_was_written(tmp_path):
    trace = gemm_trace(100, 70, 300, dtype="bf16", split_k=2, b_layout="row", name="näme")
    write_trace(trace, tmp_path / "t.h5")
    back = read_trace(tmp_path / "t.h5")
    assert (back.name, back.content_hash()) == ("näme", trace.content_hash())
    assert back.kernels[0].gemm == trace.kernels[0].gemm
    assert back.content_hash() != gemm_trace(100, 70, 301).content_hash()


def test_a_trace_written_by_hand_gets_the_defaults(by_hand):
    trace = read_trace(by_hand)
    (kernel,) = trace.kernels
    assert (trace.name, trace.gpus, kernel.workgroups, kernel.end_address) == ("copy", 1, 2, 4160)
    assert kernel.steps["repeat"].tolist() == kernel.accesses["rows"].tolist() == [1, 1]


def replace_accesses(**changes):
    def edit(file):
        columns = {"step": [0], "op": [0], "address": [0], "row_bytes": [1], **changes}
        del file["kernels/0/accesses"]
        file["kernels/0/accesses"] = table(**{k: v for k, v in columns.items() if v})

    return edit


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda file: file.attrs.update(version=99), "version 99 is newer"),
        (lambda file: file.attrs.pop("format"), "not an archmodel trace"),
        (lambda file: file.attrs.update(gpus=0), "gpus is 0"),
        (lambda file: file.pop("kernels/0/steps"), "kernels/0: `steps` is missing"),
        (lambda file: file["kernels/0"].attrs.update(output=(4096, 128)), "stores to it have 64"),
        (replace_accesses(step=[2]), "accesses, row 0: there is no such step"),
        (replace_accesses(address=[-1]), "address must be from 0"),
        (replace_accesses(address=[0.5]), "must hold integers"),
        (replace_accesses(address=None), "`address` is missing"),
        (replace_accesses(stride=[1]), "unknown field 'stride'"),
        (replace_accesses(rows=[1 << 30], row_stride=[1 << 50]), "past the highest address"),
    ],
)
def test_a_fault_is_named_with_its_place(by_hand, edit, cause):
    with h5py.File(by_hand, "a") as file:
        edit(file)
    with pytest.raises(InputError, match=f"copy.h5: .*{cause}"):
        read_trace(by_hand)


def test_a_truncated_trace_is_called_so(by_hand):
    by_hand.write_bytes(by_hand.read_bytes()[:2000])
    with pytest.raises(InputError, match="truncated"):
        read_trace(by_hand)


def test_the_documented_command_regenerates_the_shipped_trace(cli):
    done = cli("trace", "--model", "t-nlg", "--layer", "fc2", "--gpus", 8, "-o", "new.h5")
    assert "8192x4256x2128" in done.stdout
    path = shipped("traces") / "fc2_8way.h5"
    assert read_trace("new.h5").content_hash() == read_trace(path).content_hash()
    assert path.stat().st_size < 1e6


def test_the_command_passes_on_every_choice_of_tiling(cli):
    options = "--tile 32x16x8 --wavefront-tile 32x8 --a-layout column --b-layout row --dtype fp8"
    more = "--order row-major --split-k 2 --batch 3 -o t.h5 --json"
    done = cli("trace", "--gemm", "70x50x30", *options.split(), *more.split())
    assert [json.loads(done.stdout)["gemms"][0][side] for side in "mnk"] == [70, 50, 30]
    gemm = read_trace("t.h5").kernels[0].gemm
    assert (gemm.tile, gemm.wavefront_tile, gemm.dtype) == ((32, 16, 8), (32, 8), "fp8")
    assert (gemm.a_layout, gemm.b_layout, gemm.order) == ("column", "row", "row-major")
    assert (gemm.split_k, gemm.batch) == (2, 3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "give one of"),
        ("--gemm 8x8x8 --model palm", "give one of"),
        ("--gemm 8x0x8", "N must be at least 1"),
        ("--gemm 8x8x8 --tokens 4", "--tokens does not go with --gemm"),
        ("--gemm 8x8x8 --wavefront-tile 4", "like 64x64"),
        ("--model palm --gpus 8", "needs --layer"),
        ("--model gpt3 --layer op --gpus 8", "did you mean gpt-3"),
        ("--model palm --layer fc3 --gpus 8", "unknown layer"),
        ("--model palm --layer op --gpus 8 --tokens 0", "tokens is 0"),
        ("--from copy.h5", "would replace"),
    ],
)
def test_bad_input_gets_one_line_and_leaves_the_output_alone(cli, by_hand, arguments, cause):
    before = by_hand.read_bytes()
    done = cli("trace", "-o", by_hand, *arguments.split())
    assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
    assert by_hand.read_bytes() == before
