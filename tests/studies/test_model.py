"""Whole transformers: the kernels of a pass against textbook counts, and `archmodel model`."""

import json
from dataclasses import replace

import pytest

import archmodel
from archmodel.machine import Machine
from archmodel.workloads.transformer.blocks import Experts, Mlp, Projection
from archmodel.workloads.transformer.dimensions import paper_model
from archmodel.workloads.transformer.passes import Pass

HIDDEN, LAYERS, GPUS, SEQUENCE, BATCH = 128, 3, 2, 128, 2
TOKENS = SEQUENCE * BATCH
SMALL = paper_model("small", HIDDEN, LAYERS, 4, (), sequence=SEQUENCE, batch=BATCH)
ATTENTION, MLP = SMALL.layers[0]
WEIGHTS = 12 * HIDDEN**2 * LAYERS
CONFIG = {"model_type": "gpt2", "n_embd": HIDDEN, "n_head": 4, "n_layer": LAYERS, "vocab_size": 64}


def launches(model=SMALL, **options):
    """Each with the number of times that it runs."""
    chains = Pass(model, GPUS, Machine(), **options).chains()
    return [(chain.repeats, launch) for chain in chains for launch in chain.launches]


def flops(listed, *parts):
    gemms = [(count, each.kernels[0].gemm) for count, each in listed if each.part in parts]
    return GPUS * sum(count * gemm.flops for count, gemm in gemms if gemm)


def all_reduces(listed):
    kernels = [(count, kernel) for count, each in listed for kernel in each.kernels]
    reduced = [(count, kernel) for count, kernel in kernels if kernel.collective == "all-reduce"]
    assert {kernel.output.size_bytes for _, kernel in reduced} == {TOKENS * HIDDEN * 2}
    return sum(count for count, _ in reduced)


@pytest.mark.parametrize(("training", "passes", "per_layer"), [(False, 1, 2), (True, 3, 4)])
def test_a_pass_has_the_flops_and_all_reduces_of_megatron(training, passes, per_layer):
    listed = launches(training=training, fused=False)
    assert flops(listed, "gemm", "sliced-gemm") == passes * 2 * WEIGHTS * TOKENS
    assert flops(listed, "attention") == passes * 4 * TOKENS * SEQUENCE * HIDDEN * LAYERS
    assert all_reduces(listed) == per_layer * LAYERS


def test_the_optimizer_updates_every_weight_once():
    listed = launches(replace(SMALL, head=Projection("head", HIDDEN, 1000)), training=True)
    ((count, (kernel,)),) = [(n, each.kernels) for n, each in listed if each.part == "optimizer"]
    stores = kernel.accesses[kernel.accesses["op"] == 1]
    stored = count * stores["row_bytes"] @ kernel.steps["repeat"][stores["step"]]
    assert GPUS * stored == (2 + 3 * 4) * (WEIGHTS + 1000 * HIDDEN)


def test_a_token_pays_only_for_its_experts_and_their_sum_is_reduced_once():
    experts = Experts(8, 2, Mlp(64, owner="expert"), Mlp(32, owner="shared"))
    layers = ((ATTENTION, MLP), *[(ATTENTION, experts)] * (LAYERS - 1))
    listed = launches(replace(SMALL, layers=layers), training=False)
    dense, sparse = 2 * 4 * HIDDEN, 2 * (2 * 64 + 32) + GPUS * 8  # every GPU runs the router
    weights = HIDDEN * (LAYERS * 4 * HIDDEN + dense + (LAYERS - 1) * sparse)
    assert flops(listed, "gemm", "sliced-gemm") == 2 * weights * TOKENS
    assert all_reduces(listed) == 2 * LAYERS


def test_a_decoder_after_an_encoder_adds_cross_attention():
    decoder = ((ATTENTION, replace(ATTENTION, cross=True, causal=False), MLP),) * 5
    listed = launches(replace(SMALL, layers=SMALL.layers + decoder), training=False)
    assert all_reduces(listed) == 2 * LAYERS + 3 * 5


@pytest.fixture(scope="module")
def result(tiny_machine):
    return archmodel.model(SMALL, GPUS, config=tiny_machine, schemes=["serial", "t3"], audit=True)


def test_the_links_carry_every_all_reduce(result):
    assert not result.failures
    assert result.audit["data_bytes"].sum() > 0
    ring_bytes = 2 * (GPUS - 1) * TOKENS * HIDDEN * 2 // GPUS
    for row in result.summary.itertuples():
        assert row.link_bytes == {"training": 4, "prompt": 2}[row.workload] * LAYERS * ring_bytes


def test_the_totals_are_the_chains_times_their_repeats(result):
    chains = result.chains.assign(total_us=lambda table: table["time_us"] * table["repeats"])
    totals = chains.groupby(["scheme", "workload"], sort=False)["total_us"].sum()
    assert totals.tolist() == pytest.approx(result.summary["time_us"].tolist())
    assert set(result.kernels.query("kernel == 'fc2'")["launches"]) == {LAYERS}


def test_a_kernel_finds_its_input_where_the_one_before_it_left_it(tiny_config):
    def norm_reads(cache):
        given = {"config": tiny_config, "overrides": {"cache.size": cache}, "workloads": "prompt"}
        kernels = archmodel.model(SMALL, 1, **given).kernels.set_index("kernel")
        return kernels["dram_read_bytes"]["activation"]

    assert norm_reads("4MiB") == 0
    assert norm_reads("16KiB") > 0.9 * TOKENS * 4 * HIDDEN * 2


def test_shares_add_up_to_the_time_and_a_scheme_moves_only_its_own(result):
    by = ["scheme", "workload"]
    totals = result.shares.groupby(by)[["time_us", "share"]].sum()
    times = result.summary.set_index(by).sort_index()
    assert totals["time_us"].tolist() == pytest.approx(times["time_us"].tolist())
    assert totals["share"].tolist() == pytest.approx([1] * 4)
    ratio = times.loc["serial", "time_us"] / times.loc["t3", "time_us"]
    assert times.loc["t3", "speedup"].tolist() == ratio.tolist()
    parts = result.shares.set_index([*by, "part"])["time_us"].sort_index()
    assert parts["t3", "training", "communication"] < parts["serial", "training", "communication"]
    attention_us = parts["serial", "training", "attention"]
    assert parts["t3", "training", "attention"] == pytest.approx(attention_us, rel=0.1)


@pytest.fixture
def model_cli(cli, tmp_path, tiny_config):
    (tmp_path / "config.json").write_text(json.dumps(CONFIG))
    common = ("model", "config.json", "--config", tiny_config, "--workload", "prompt")
    return lambda arguments: cli(*common, *arguments.split())


def test_unfused_attention_costs_more(model_cli):
    def attention_us(kind):
        done = model_cli(f"--gpus 1 --tokens 256 --attention {kind} --json")
        shares = json.loads(done.stdout)["shares"]
        return next(row["time_us"] for row in shares if row["part"] == "attention")

    assert attention_us("unfused") > 1.5 * attention_us("fused")


def test_the_screen_shows_the_shares_and_what_was_skipped(model_cli):
    done = model_cli("--gpus 2 --tokens 256 --scheme all")
    assert done.exit_code == 0
    for text in ("hidden 128", "multiplied by its repeats", "t3-mca", "%", "skipped in-switch"):
        assert text in done.stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--gpus 3", "4 attention heads"),
        ("--gpus 0", "gpus is 0"),
        ("--gpus 2 --tokens 100 --sequence 64", "whole number of sequences"),
        ("--gpus 2 --tokens 64 --scheme t4", "unknown scheme"),
        ("--gpus 2 --tokens 64 --scheme in-switch", "in-switch: "),
        ("--gpus 2 --out config.json", "would replace"),
    ],
)
def test_bad_input_gets_one_line(model_cli, arguments, cause):
    done = model_cli(arguments)
    assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr


def test_a_step_s_energy_is_that_of_its_bytes(tiny_machine):
    result = archmodel.model(SMALL, GPUS, workloads="prompt", schemes="t3", config=tiny_machine)
    energy_uj = result.energy.set_index(["scheme", "gpu", "component"])["energy_uj"]
    read_bits = 8 * result.summary["dram_read_bytes"][0]
    expected_uj = read_bits * tiny_machine.energy.dram_read_pj_per_bit / 1e6
    assert energy_uj["t3", 0, "dram_read"] == pytest.approx(expected_uj)
