"""Several kernels in one plan, each with its own collective."""

from dataclasses import replace

import pytest
from support.audited import run_audited
from support.overlapping import ADDING_SWITCH, SLOW_LINK, TINY, audited, traffic

import archmodel
from archmodel.errors import ArchmodelWarning, InputError
from archmodel.machine import Machine, load_machine
from archmodel.schemes import SCHEMES, build_plan
from archmodel.trace.gemm import Gemm, Operands
from archmodel.trace.model import Trace
from archmodel.trace.options import KernelOptions
from archmodel.workloads.gemm.kernel import library_kernels

GPUS, TILE, PAGE = 4, (32, 64, 32), 2 << 20
FIRST, SECOND = (512, 128, 64), (512, 64, 128)  # the first's C has the shape of the second's A


def kernel(shape, pages, collective):
    at = Operands(*(n * PAGE for n in pages))
    (made,) = library_kernels(Gemm(*shape), Machine(), KernelOptions(tile=TILE), chunks=GPUS, at=at)
    return replace(made, collective=collective)


def chain(linked, first=FIRST, second=SECOND):
    gathered = 2 if linked else 3
    kernels = (
        kernel(first, (0, 1, 2), "reduce-scatter"),
        kernel(second, (gathered, 4, 5), "all-gather"),
    )
    return Trace("chain", kernels, GPUS)


def machine_for(scheme, keys=None):
    return load_machine(TINY, (ADDING_SWITCH if scheme == "in-switch" else {}) | (keys or {}))


@pytest.mark.parametrize("all_gpus", [False, True])
@pytest.mark.parametrize("linked", [False, True])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_chain_moves_what_its_stages_do_alone(scheme, linked, all_gpus):
    """test_traffic.py holds a single stage to the closed forms."""
    plan = build_plan(scheme, chain(linked), machine_for(scheme), all_gpus=all_gpus)
    assert plan.mirrored != all_gpus
    assert plan.parts[0].expected
    together = traffic(run_audited(plan))
    alone = [
        traffic(audited(scheme, shape, GPUS, collective, all_gpus=all_gpus))
        for shape, collective in ((FIRST, "reduce-scatter"), (SECOND, "all-gather"))
    ]
    assert together == {key: sum(each.get(key, 0) for each in alone) for key in alone[0] | alone[1]}
    chunk_bytes = 512 * 128 * 2 // GPUS
    assert together["sent"] == (GPUS + 1 if scheme == "in-switch" else 2 * (GPUS - 1)) * chunk_bytes


def test_under_t3_both_collectives_overlap():
    trace = chain(True, (2048, 256, 256), (2048, 256, 256))
    result = archmodel.replay(trace, config=TINY, overrides=SLOW_LINK, schemes=["serial", "t3"])
    busy = result.tasks.query("kind != 'host'").groupby(["scheme", "stage", "source"])
    start_us, end_us = busy["start_us"].min(), busy["end_us"].max()
    for stage, collective in enumerate(("reduce-scatter", "all-gather")):
        for scheme in ("serial", "t3"):
            both = [(scheme, stage, source) for source in ("gemm", collective)]
            shared_us = end_us[both].min() - start_us[both].max()
            share = shared_us / (end_us - start_us)[both[1]]
            assert share > 0.5 if scheme == "t3" else share <= 0
    serial = result.summary.iloc[0]
    kernels_us = (end_us - start_us)["serial"].xs("gemm", level="source").sum()
    assert serial["gemm_us"] == pytest.approx(kernels_us)


def test_a_kernel_finds_the_output_of_the_one_before_it_in_the_cache():
    def reads(linked):
        keys = {"cache.size": "1MiB"}
        result = archmodel.replay(chain(linked), config=TINY, overrides=keys, collective="none")
        return result.summary["dram_read_bytes"][0]

    assert reads(linked=False) - reads(linked=True) == 512 * 128 * 2


@pytest.mark.parametrize("scheme", ["serial", "t3", "chunked", "fused"])
@pytest.mark.parametrize("earlier", [None, "all-reduce", "reduce-scatter"])
def test_an_output_that_is_used_twice_passes_the_audit(scheme, earlier):
    kernels = tuple(kernel(FIRST, (0, 1, 2), each) for each in (earlier, "reduce-scatter"))
    run_audited(build_plan(scheme, Trace("twice", kernels, GPUS), machine_for(scheme)))


def test_a_stage_that_the_scheme_cannot_overlap_runs_serially_with_a_warning():
    kernels = kernel(FIRST, (0, 1, 2), "all-to-all"), kernel(FIRST, (3, 4, 5), "all-reduce")
    with pytest.warns(ArchmodelWarning, match="in-switch leaves gemm serial: an all-to-all"):
        result = archmodel.replay(
            Trace("mixed", kernels, GPUS),
            config=machine_for("in-switch"),
            schemes="in-switch",
            audit=True,
        )
    assert not result.failures
    assert {"all-to-all", "all-reduce"} <= set(result.traffic["source"])


def test_a_list_of_gemms_names_a_collective_for_each_row(cli, tmp_path):
    rows = "m,n,k,collective\n512,128,64,ReduceScatter\n64,64,64,\n512,64,128,all-gather\n"
    (tmp_path / "layer.csv").write_text(rows)
    options = "--gpus", GPUS, "--config", TINY
    assert cli("trace", "--from", "layer.csv", *options, "-o", "layer.h5").exit_code == 0
    shown = cli("replay", "--trace", "layer.h5", "--config", TINY, "--audit")
    assert shown.exit_code == 0
    assert "2 collectives: reduce-scatter, all-gather on 4 GPUs" in shown.stdout
    with pytest.raises(InputError, match="name their own collectives"):
        archmodel.replay("layer.h5", collective="all-reduce")
    with pytest.raises(InputError, match="line 2: its reduce-scatter needs at least two GPUs"):
        archmodel.replay("layer.csv")
    (tmp_path / "layer.csv").write_text(rows.replace("all-gather", "gather"))
    with pytest.raises(InputError, match="line 4: unknown collective 'gather'; did you mean"):
        archmodel.replay("layer.csv", gpus=GPUS)
