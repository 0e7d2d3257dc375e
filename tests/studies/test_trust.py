import warnings

import pytest

import archmodel
from archmodel.errors import ArchmodelWarning
from archmodel.machine.keys import flatten


@pytest.mark.parametrize(
    ("overrides", "gemms", "collectives"),
    [
        ({}, "fitted on", "fitted on"),
        ({"link.gb_per_s": 450, "t3.stagger": False}, "fitted on", "fitted on"),
        ({"link.gb_per_s": 900}, "fitted on", "inherited from"),
        ({"compute.units": 200}, "inherited from", "fitted on"),
    ],
)
def test_a_fit_becomes_inherited_when_what_it_rests_on_changes(overrides, gemms, collectives):
    costs = archmodel.load_machine("h100", overrides).costs
    assert (costs.gemms, costs.collectives) == (f"{gemms} h100", f"{collectives} h100")


def test_a_file_inherits_the_costs_of_its_base(tmp_path):
    path = tmp_path / "next.toml"
    path.write_text('version = 1\nbase = "h100"\n[link]\ngb_per_s = 900\n')
    assert archmodel.load_machine(path).costs.collectives == "inherited from h100"


def test_restating_every_key_changes_no_origin():
    h100 = archmodel.load_machine("h100")
    stated = {k: v for k, v in flatten(h100.model_dump()) if not k.startswith("costs.")}
    assert archmodel.load_machine("h100", stated).costs == h100.costs


def test_a_warning_says_when_an_inherited_fit_hides_faster_links():
    run = {"gemm": "4096x4096x64", "gpus": 8, "config": "h100", "schemes": "serial"}
    with pytest.warns(ArchmodelWarning, match="inherited from h100, so faster links will not"):
        archmodel.replay(**run, overrides={"link.gb_per_s": 3600})
    with warnings.catch_warnings(action="error"):
        archmodel.replay(**run, overrides={"link.gb_per_s": 200})


@pytest.mark.parametrize("gemm", ["64x256x64", "1024x1024x64"])
def test_a_collective_that_its_start_up_limits_gets_no_warning(gemm):
    faster = {"config": "h100", "overrides": {"link.gb_per_s": 900}}
    with warnings.catch_warnings(action="error"):
        archmodel.replay(gemm=gemm, gpus=8, schemes="serial", **faster)
