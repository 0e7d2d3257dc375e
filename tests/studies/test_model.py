"""Whole transformers: the kernels of a pass against textbook counts, and `archmodel model`."""

import json
from dataclasses import replace

import pytest

import archmodel
from archmodel.machine import Machine
from archmodel.workloads.transformer.dimensions import Experts, Transformer
from archmodel.workloads.transformer.passes import Pass

HIDDEN, LAYERS, GPUS, SEQUENCE, BATCH = 128, 3, 2, 128, 2
TOKENS = SEQUENCE * BATCH
SMALL = Transformer("small", HIDDEN, LAYERS, 4, 4, 32, 4 * HIDDEN, sequence=SEQUENCE, batch=BATCH)
WEIGHTS = 12 * HIDDEN**2 * LAYERS
CONFIG = {"n_embd": HIDDEN, "n_head": 4, "n_layer": LAYERS}


def operations(model=SMALL, **options):
    return list(Pass(model, GPUS, Machine(), **options).operations())


def flops(listed, *parts):
    gemms = [(each.launches, each.trace.kernels[0].gemm) for each in listed if each.part in parts]
    return GPUS * sum(launches * gemm.flops for launches, gemm in gemms)


def all_reduces(listed):
    reduced = [each for each in listed if each.trace.gpus > 1]
    assert {each.trace.kernels[-1].output.size_bytes for each in reduced} == {TOKENS * HIDDEN * 2}
    return sum(each.launches for each in reduced)


@pytest.mark.parametrize(("training", "passes", "per_layer"), [(False, 1, 2), (True, 3, 4)])
def test_a_pass_has_the_flops_and_all_reduces_of_megatron(training, passes, per_layer):
    listed = operations(training=training, fused=False)
    assert flops(listed, "gemm", "sliced-gemm") == passes * 2 * WEIGHTS * TOKENS
    products = [each for each in listed if each.trace.kernels[0].gemm]
    assert flops(products, "attention") == passes * 4 * TOKENS * SEQUENCE * HIDDEN * LAYERS
    assert all_reduces(listed) == per_layer * LAYERS


def test_the_optimizer_updates_every_weight_once():
    listed = operations(replace(SMALL, vocabulary=1000), training=True)
    stored = 0
    for each in (each for each in listed if each.part == "optimizer"):
        (kernel,) = each.trace.kernels
        stores = kernel.accesses[kernel.accesses["op"] == 1]
        stored += each.launches * stores["row_bytes"] @ kernel.steps["repeat"][stores["step"]]
    assert GPUS * stored == (2 + 3 * 4) * (WEIGHTS + 1000 * HIDDEN)


def test_a_token_pays_only_for_its_experts_and_their_sum_is_reduced_once():
    experts = Experts(total=8, active=2, ffn=64, shared_ffn=32, dense_layers=1)
    listed = operations(replace(SMALL, experts=experts), training=False)
    dense, sparse = 2 * 4 * HIDDEN, 2 * (2 * 64 + 32) + GPUS * 8  # every GPU runs the router
    weights = HIDDEN * (LAYERS * 4 * HIDDEN + dense + (LAYERS - 1) * sparse)
    assert flops(listed, "gemm", "sliced-gemm") == 2 * weights * TOKENS
    assert all_reduces(listed) == 2 * LAYERS


def test_a_decoder_after_an_encoder_adds_cross_attention():
    listed = operations(replace(SMALL, causal=False, decoder_layers=5), training=False)
    assert all_reduces(listed) == 2 * LAYERS + 3 * 5


@pytest.fixture(scope="module")
def result(tiny_machine):
    return archmodel.model(SMALL, GPUS, config=tiny_machine, schemes=["serial", "t3"], audit=True)


def test_the_links_carry_every_all_reduce(result):
    assert not result.failures
    ring_bytes = 2 * (GPUS - 1) * TOKENS * HIDDEN * 2 // GPUS
    for row in result.summary.itertuples():
        assert row.link_bytes == {"training": 4, "prompt": 2}[row.workload] * LAYERS * ring_bytes


def test_a_kernel_costs_what_its_replay_does(result, tiny_machine):
    shape = (TOKENS, HIDDEN, 4 * HIDDEN // GPUS)
    alone = archmodel.replay(gemm=shape, gpus=GPUS, config=tiny_machine, schemes=["serial", "t3"])
    fc2 = result.kernels.query("kernel == 'fc2' and workload == 'prompt'")
    assert fc2["time_us"].tolist() == alone.summary["time_us"].tolist()
    assert set(fc2["launches"]) == {LAYERS}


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
    assert parts["t3", "training", "attention"] == parts["serial", "training", "attention"]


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
    for text in ("hidden 128", "communication", "t3-mca", "%", "skipped in-switch"):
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
