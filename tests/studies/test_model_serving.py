"""Decode steps, sequence parallelism, narrow types and ranges in `archmodel model`."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import archmodel
from archmodel.machine import Machine, load_machine
from archmodel.results.figures.style import Scene
from archmodel.studies.inputs import open_trace
from archmodel.trace.hdf5 import read_trace, write_trace
from archmodel.trace.model import Trace
from archmodel.units import parse_counts
from archmodel.workloads.transformer.attention import Mask, fused_attention
from archmodel.workloads.transformer.blocks import Attention, Experts, Heads, LinearAttention, Mlp
from archmodel.workloads.transformer.dimensions import Transformer
from archmodel.workloads.transformer.passes import Pass

HIDDEN, FFN, LAYERS, GPUS = 256, 1024, 3, 2
GROUPED = Attention(Heads(8, 4, 32, 32))
LATENT = Attention(Heads(8, 8, 48, 32), query_rank=64, kv_rank=96, rotary_size=16)
MLP = Mlp(FFN, gated=True)
CONFIG = {"model_type": "llama", "hidden_size": HIDDEN, "intermediate_size": 512, "vocab_size": 64}
CONFIG |= {"num_attention_heads": 8, "num_key_value_heads": 2, "num_hidden_layers": LAYERS}


def model_of(*blocks):
    return Transformer("small", HIDDEN, (blocks,) * LAYERS, sequence=128, batch=2)


@pytest.fixture
def run(tiny_config):
    def run(model, gpus=GPUS, **options):
        options = {"config": tiny_config, "schemes": "serial", "audit": True, **options}
        result = archmodel.model(model, gpus, **options)
        assert not result.failures
        return result

    return run


# One GPU's attention weights, and the numbers that it reads for a sequence of 1,024 tokens.
@pytest.mark.parametrize(
    ("attention", "weights", "cached"),
    [
        (GROUPED, HIDDEN * 32 * (4 + 2 + 2 + 4), 1024 * 2 * 2 * 32),
        (replace(GROUPED, window=256), HIDDEN * 32 * 12, 256 * 2 * 2 * 32),
        (LATENT, HIDDEN * (176 + 128) + 4 * (64 * 48 + 96 * 64), 1024 * (96 + 16)),
        (LinearAttention(Heads(8, 8, 64, 64)), HIDDEN * 256 * 5, 2 * 4 * 64 * 64),
    ],
    ids=["grouped", "window", "latent", "state"],
)
def test_a_decode_step_reads_the_weights_and_the_cache(run, attention, weights, cached):
    batch, cache = 8, {"cache.size": "256KiB"}
    sizes = {"workloads": "decode", "batch": batch, "context": 1023, "overrides": cache}
    result = run(model_of(attention, MLP), **sizes)
    expected = 2 * LAYERS * (weights + 3 * HIDDEN * FFN // GPUS + batch * cached)
    assert result.summary["dram_read_bytes"].item() == pytest.approx(expected, rel=0.05)
    assert result.provenance["options"]["cache_bytes"] == 2 * LAYERS * batch * cached


def test_a_long_sequence_is_shared_among_the_units(run):
    def attention_us(units):
        machine = {"compute.units": units, "compute.bytes_per_cycle": 8}
        sizes = {"workloads": "decode", "batch": 1, "context": 4096}
        kernels = run(model_of(GROUPED), 4, overrides=machine, **sizes).kernels
        return kernels.set_index("kernel")["time_us"]["cached attention"]

    assert attention_us(4) < 0.35 * attention_us(1)


@pytest.mark.parametrize("all_gpus", [False, True])
def test_sequence_parallelism_sends_what_the_all_reduce_does(run, all_gpus):
    model, schemes = model_of(GROUPED, MLP), ["serial", "t3"]
    machine = {"compute.vector_ops_per_cycle": 64}
    given = {"schemes": schemes, "all_gpus": all_gpus, "tokens": 512, "overrides": machine}
    result = run(model, 4, sequence_parallel=True, **given)
    ring_bytes = 2 * 3 * 512 * HIDDEN * 2 // 4
    for row in result.summary.itertuples():
        assert row.link_bytes == {"training": 4, "prompt": 2}[row.workload] * LAYERS * ring_bytes
    kernels = result.kernels.query("workload == 'prompt'")
    exposed = kernels.pivot(index="kernel", columns="scheme", values="communication_us")
    exposed = exposed[exposed["serial"] > 0]
    assert set(exposed.index) == {"ip", "op", "fc1", "fc2"}
    assert (exposed["t3"] < exposed["serial"]).all()
    norm = kernels.query("kernel == 'norm'")
    assert norm["dram_write_bytes"].tolist() == [512 * HIDDEN * 2 / 4] * 2


@pytest.mark.parametrize("dtype", ["bf16", "fp8"])
def test_other_blocks_pass_the_audit_under_sequence_parallelism(run, dtype):
    experts = Experts(4, 2, Mlp(64, owner="expert"), Mlp(64, owner="shared"))
    model = model_of(LATENT, experts, Mlp(16, owner="side", sliced=False))
    given = {
        "dtype": dtype,
        "workloads": "training",
        "overrides": {"compute.vector_ops_per_cycle": 64},
    }
    result = run(model, sequence_parallel=True, all_gpus=True, **given)
    gathered = 1 if dtype == "fp8" else 2
    assert result.summary["link_bytes"].item() == 4 * LAYERS * 256 * HIDDEN * (2 + gathered) / 2


@pytest.mark.parametrize("dtype", ["fp8", "fp4"])
def test_a_narrow_gemm_writes_16_bits(dtype):
    machine = load_machine("t3-paper", {"compute.fp4_rate": 4})
    model = replace(model_of(GROUPED, MLP), dtype=dtype)
    launches = [
        each for chain in Pass(model, GPUS, machine, True).chains() for each in chain.launches
    ]
    gemms = [each.kernels[0].gemm for each in launches if each.kernels[0].gemm]
    assert {(gemm.dtype, gemm.c_dtype) for gemm in gemms} == {(dtype, "bf16")}
    assert sum(each.name == "quantize" for each in launches) == 2 * 4


def test_vector_arithmetic_costs_its_operations_at_the_lanes_rate(tmp_path, tiny_config):
    kernel = fused_attention(Heads(4, 4, 64, 64), 1, 1024, "fp16", mask=Mask(False))
    write_trace(Trace("attention", (kernel,)), tmp_path / "attention.h5")
    trace = read_trace(tmp_path / "attention.h5")

    def time_us(lanes):
        machine = load_machine(tiny_config, {"compute.vector_ops_per_cycle": lanes})
        return archmodel.replay(trace, config=machine).summary["time_us"].item()

    cycles = 1024**2 * 8 * (1 / 8 - 1 / 16)  # a head on each unit, and eight operations a score
    assert time_us(8) - time_us(16) == pytest.approx(cycles / 1400, rel=0.02)


@pytest.fixture
def model_cli(cli, tiny_config):
    Path("config.json").write_text(json.dumps(CONFIG))
    return lambda words: cli("model", "config.json", "--config", tiny_config, *words.split())


@pytest.mark.parametrize(("layer", "n"), [("qkv", (8 + 2 + 2) * 32 // 2), ("up", 512)])
def test_a_forward_projection_follows_an_all_gather(cli, model_cli, tiny_config, layer, n):
    cli(
        "trace",
        "--model",
        "config.json",
        "--layer",
        layer,
        "--gpus",
        2,
        "--tokens",
        256,
        "--dtype",
        "fp8",
        "-o",
        "t.h5",
    )
    gemm = open_trace("t.h5", Machine()).kernels[0].gemm
    assert (gemm.m, gemm.n, gemm.k, gemm.c_dtype) == (256, n, HIDDEN, "bf16")
    for collective in (None, "all-gather"):
        result = archmodel.replay("t.h5", config=tiny_config, collective=collective, audit=True)
        assert set(result.summary["link_bytes"]) == {256 * HIDDEN // 2}
        assert not result.failures


def test_a_range_says_from_where_a_scheme_pays(model_cli, tiny_config):
    options = "--gpus 2 --workload prompt --scheme chunked --scheme t3 --set compute.launch_ns=4000"
    done = model_cli(f"{options} --set link.gb_per_s=10 --tokens 64..512 --plot p.svg --out r.json")
    assert "From where each scheme" in done.stdout
    assert "chunked" in Path("p.svg").read_text()
    result = archmodel.load("r.json")
    views = Scene.of(result, ["t3"], gpu=0).views
    drawn = {view.scheme: view["energy"]["energy_uj"].sum() for view in views}
    assert len(drawn) == 4
    smallest = result.energy.query("scheme == 't3' and tokens == 64")
    assert drawn["t3, 64 tokens"] == pytest.approx(smallest["energy_uj"].sum())
    for row in result.payoff.itertuples():
        own = result.summary[result.summary["scheme"] == row.scheme].set_index("tokens")["speedup"]
        assert own.index.tolist() == [64, 128, 256, 512]
        paying = [size for size in own.index if (own.loc[size:] >= 1.01).all()]
        assert result.payoff["from_tokens"].fillna(0)[row.Index] == min(paying, default=0)
    alone = json.loads(model_cli(f"{options} --set link.gb_per_s=10 --tokens 256 --json").stdout)
    same = result.summary.query("tokens == 256 and scheme != 'serial'")
    assert [row["time_us"] for row in alone["summary"]] == same["time_us"].tolist()


def test_counts_are_lists_and_ranges_that_double():
    assert parse_counts("3, 100..500,8", "tokens") == [3, 8, 100, 200, 400, 500]
    assert parse_counts(range(2, 0, -1), "tokens") == [1, 2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("--gpus 2 --workload decode --batch 64 --context 1000000", "do not fit in the"),
        ("--gpus 2 --dtype fp4", "no fp4"),
        ("--gpus 2 --batch 4", "go with --workload decode"),
        ("--gpus 2 --workload decode --tokens 4", "takes --batch"),
        ("--gpus 2 --workload decode --context -1", "context is -1"),
        ("--gpus 2 --workload decode --attention unfused", "no --attention unfused"),
        ("--gpus 2 --tokens 5 --sequence-parallel", "5 do not divide among 2"),
        ("--gpus 1 --sequence-parallel", "at least 2 GPUs"),
        ("--gpus 2 --tokens 1,024", "tokens is '1,024'"),
        ("--gpus 2 --tokens 64..8", "runs upwards"),
        ("--gpus 2 --plot p.png", "needs a range"),
        ("--gpus 2 --tokens 8..64 --plot p.gif", "must end in"),
    ],
)
def test_an_impossible_request_gets_one_line(model_cli, arguments, cause):
    done = model_cli(arguments)
    assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr


def test_only_a_decoder_decodes(run):
    encoder = replace(GROUPED, causal=False), MLP
    with pytest.raises(archmodel.InputError, match="is an encoder"):
        run(model_of(*encoder), workloads="decode")
    decoder = GROUPED, replace(GROUPED, causal=False, cross=True), MLP
    both = replace(model_of(), layers=(encoder, encoder, decoder))
    launches = run(both, workloads="decode").kernels.groupby("kernel")["launches"].sum()
    assert (launches["cached attention"], launches["fc2"]) == (2, 1)
