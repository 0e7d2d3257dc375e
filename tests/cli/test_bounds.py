"""Traces that would be misread, or would run for ever, get a quick and true answer."""

import shutil
import warnings
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

import archmodel
from archmodel import limits
from archmodel.errors import ArchmodelWarning, InputError
from archmodel.trace.checks import check_kernel
from archmodel.trace.model import ACCESS, STEP, STORE, Extent, Kernel, Trace
from archmodel.workloads.gemm.kernel import gemm_trace

CASES = Path(__file__).parents[1] / "support" / "cases"


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("overlap_wg", "", "byte at 0x200000 is stored twice, and the one at 0x200800 never"),
        ("gpus_typo", "--collective all-reduce", "unknown attribute 'gpu'; did you mean gpus?"),
        ("input_huge", "--collective all-gather", limits.COLLECTIVE_BYTES.what),
        ("flops_2_64", "", limits.RUN_CYCLES.what),
    ],
)
def test_cases_that_are_refused(cli, name, options, message):
    run = cli("replay", "--trace", CASES / f"{name}.h5", *options.split())
    assert run.exit_code == 2
    assert message in run.stderr


def test_t3_clears_an_output_that_two_kernels_share():
    result = archmodel.replay(CASES / "twice.h5", schemes="t3", audit=True)
    assert not result.failures
    assert result.traffic.query("source == 'clear'")["bytes"].sum() == 16384


@pytest.mark.parametrize("node", ["/", "kernels", "kernels/0/steps"])
def test_an_attribute_that_is_not_read_is_named(tmp_path, node):
    path = shutil.copyfile(CASES / "twice.h5", tmp_path / "t.h5")
    with h5py.File(path, "r+") as file:
        file[node].attrs["dtype"] = "fp8"
    with pytest.warns(ArchmodelWarning, match="unknown and not read.*'dtype'"):
        archmodel.info(path)


def storing(rows, repeat=1, size_bytes=64):
    """Each row is an address, a row's bytes, the rows, their stride and the repeats' stride."""
    accesses = np.array([(0, -1, STORE, *row) for row in rows], ACCESS)
    steps = np.array([(0, 0, repeat)], STEP)
    return Kernel("k", steps, accesses, output=Extent(0, size_bytes))


@pytest.mark.parametrize("seed", range(5))
def test_an_output_passes_only_if_each_byte_is_stored_once(seed):
    generator, verdicts = np.random.default_rng(seed), set()
    for _ in range(200):
        strides = generator.choice([0, 2, 4, 8], 2)
        rows = [(start, 1, 2, *strides) for start in (0, generator.choice([1, 1, 2]))]
        stored = [
            start + i * down + r * along
            for start, _, _, down, along in rows
            for i in range(2)
            for r in range(2)
        ]
        try:
            check_kernel(storing(rows, repeat=2, size_bytes=8))
            passed = True
        except archmodel.InputError:
            passed = False
        assert passed == (sorted(stored) == list(range(8)))
        verdicts.add(passed)
    assert verdicts == {True, False}


def changed(trace, **fields):
    (kernel,) = trace.kernels
    steps = kernel.steps.copy()
    for name in STEP.names:
        steps[name][0] = fields.pop(name, steps[name][0])
    return replace(trace, kernels=(replace(kernel, steps=steps, problem=None, **fields),))


SMALL = gemm_trace(128, 128, 64, gpus=2)
IDLE = Trace("idle", (Kernel("k", np.array([(0, 0, 2**31 - 1)], STEP), np.zeros(0, ACCESS)),))


@pytest.mark.parametrize(
    ("trace", "options", "cause"),
    [
        (changed(SMALL, input=Extent(0, 256 << 30)), {"collective": "all-gather"}, "cache lines"),
        (changed(SMALL, flops=1 << 48, repeat=32), {}, "cycles"),
        (IDLE, {}, "steps"),
        (
            gemm_trace(1024, 1024, 1, gpus=64, tile="8x8x1"),
            {"all_gpus": True, "jobs": 1, "schemes": "all"},
            "tiles",
        ),
    ],
)
def test_a_long_run_says_so_first_whatever_makes_it_long(trace, options, cause):
    with (
        warnings.catch_warnings(action="error", category=ArchmodelWarning),
        pytest.raises(ArchmodelWarning, match=f"{cause}, and will take roughly"),
    ):
        archmodel.replay(trace, **options)


def test_a_gap_in_an_audited_request_trace_is_announced(tmp_path):
    (tmp_path / "a.trace").write_text("0x0 READ 0\n0x40 READ 17000000000000\n")
    with (
        warnings.catch_warnings(action="error", category=ArchmodelWarning),
        pytest.raises(ArchmodelWarning, match="refreshes, and will take roughly"),
    ):
        archmodel.replay(tmp_path / "a.trace", config="h100", audit=True)


def test_too_many_tiles_are_refused_before_they_are_planned(cli):
    run = cli(
        "replay", *["--gemm", "1024x1024x1", "--tile", "8x8x1", "--gpus", "256", "--all-gpus"]
    )
    assert limits.RUN_WORKGROUPS.what in run.stderr


def test_a_faster_link_is_never_slower(tiny_config):
    def time_us(gb_per_s):
        overrides = {"link.gb_per_s": gb_per_s, "link.latency_ns": 1e7}
        run = archmodel.collective("all-to-all", "4MiB", config=tiny_config, overrides=overrides)
        return run.summary["time_us"][0]

    assert time_us(1e9) <= time_us(1e5) * 1.0001


def test_an_independent_collective_s_bytes_are_limited_and_foreseen():
    run = {"gemm": "64x64x64", "gpus": 2, "independent": True}
    with pytest.raises(InputError, match=limits.COLLECTIVE_BYTES.what):
        archmodel.replay(**run, collective_bytes="4TiB")
    with warnings.catch_warnings(action="error"), pytest.raises(Warning, match="will take roughly"):
        archmodel.replay(**run, collective_bytes="256GiB")
