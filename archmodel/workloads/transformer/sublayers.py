"""A transformer's projections under tensor parallelism, and the four that an all-reduce follows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from archmodel.errors import InputError, did_you_mean
from archmodel.io.paths import PathLike
from archmodel.trace.checks import MAX_DIMENSION, check_range
from archmodel.trace.model import Gemm, Trace
from archmodel.workloads.gemm.kernel import gemm_trace
from archmodel.workloads.tables import ceil_div
from archmodel.workloads.transformer.dimensions import Transformer
from archmodel.workloads.transformer.huggingface import load_transformer

if TYPE_CHECKING:
    from archmodel.machine import Machine

SUBLAYERS = {
    "op": "the attention's output projection, forward",
    "fc2": "the MLP's second projection, forward",
    "fc1": "the MLP's first projection, backward",
    "ip": "the attention's input projection, backward",
}


class Projection(NamedTuple):
    """One GPU's weights, stored as `outputs` rows of `inputs`, as PyTorch does."""

    name: str
    inputs: int
    outputs: int
    # Sliced inputs leave partial sums in the forward pass; sliced outputs, in the backward pass.
    reduced_in: str | None = None

    def forward(self, tokens: int) -> Gemm:
        return Gemm(tokens, self.outputs, self.inputs)

    def input_gradient(self, tokens: int) -> Gemm:
        return Gemm(tokens, self.inputs, self.outputs, b_layout="row")

    def weight_gradient(self, tokens: int) -> Gemm:
        return Gemm(self.outputs, self.inputs, tokens, a_layout="column", b_layout="row")


def attention_projections(model: Transformer, gpus: int) -> list[Projection]:
    """In order. The last is `op`, and one before it is `ip`."""
    heads = model.heads_on(gpus)
    queries = heads.query * heads.key_size
    output = Projection("op", heads.query * heads.value_size, model.hidden, "forward")
    if not model.latent:
        keys_and_values = heads.kv * (heads.key_size + heads.value_size)
        return [Projection("ip", model.hidden, queries + keys_and_values, "backward"), output]
    query_rank, kv_rank, rotary_size = model.latent
    keys_and_values = heads.kv * (heads.key_size - rotary_size + heads.value_size)
    return [
        Projection("latent", model.hidden, query_rank + kv_rank + rotary_size),
        Projection("ip", query_rank or model.hidden, queries, "backward"),
        Projection("kv", kv_rank, keys_and_values, "backward"),
        output,
    ]


def mlp_projections(model: Transformer, ffn: int, gpus: int) -> list[Projection]:
    """`fc1`, with the gate beside it if there is one, and `fc2`."""
    width = ceil_div(ffn, gpus)
    return [
        Projection("fc1", model.hidden, width * (2 if model.gated else 1), "backward"),
        Projection("fc2", width, model.hidden, "forward"),
    ]


def sublayer_gemm(model: Transformer, layer: str, gpus: int, tokens: int) -> Gemm:
    """One GPU's GEMM before the all-reduce. In a mixture of experts, one expert's."""
    if layer not in SUBLAYERS:
        raise InputError(f"unknown layer {layer!r}{did_you_mean(layer, SUBLAYERS)}")
    check_range("tokens", tokens, 1, MAX_DIMENSION)
    ffn = model.experts.ffn if model.experts else model.ffn
    projections = attention_projections(model, gpus) + mlp_projections(model, ffn, gpus)
    projection = next(each for each in projections if each.name == layer)
    if projection.reduced_in == "forward":
        return projection.forward(tokens)
    return projection.input_gradient(tokens)


def sublayer_trace(
    model: PathLike | Transformer,
    layer: str,
    gpus: int,
    *,
    tokens: int | None = None,
    dtype: str | None = None,
    tile: Sequence[int] | None = None,
    machine: "Machine | None" = None,
    **tiling: Any,
) -> Trace:
    """The trace of one of SUBLAYERS. `tiling` goes to `gemm_trace`."""
    model, layer = load_transformer(model), layer.lower().replace("-", "")
    tokens = model.tokens if tokens is None else tokens
    gemm = sublayer_gemm(model, layer, gpus, tokens)
    trace = gemm_trace(
        gemm.m,
        gemm.n,
        gemm.k,
        gpus=gpus,
        dtype=dtype or model.dtype,
        tile=tile,
        machine=machine,
        name=f"{model.name} {layer}",
        **{"b_layout": gemm.b_layout, **tiling},
    )
    notes = {"model": describe(model), "layer": f"{layer}: {SUBLAYERS[layer]}"}
    if model.experts and layer.startswith("fc"):
        notes["layer"] += f", for one expert that receives {tokens} tokens"
    if model.quantized and not dtype:
        notes["dtype"] = f"the config quantizes its weights; the trace keeps them in {model.dtype}"
    return replace(trace, notes=notes)


def describe(model: Transformer) -> str:
    """The dimensions, in one line."""
    facts = [
        f"hidden {model.hidden}",
        f"{model.heads} heads of {model.head_size}",
        f"{model.kv_heads} key-value heads",
        f"{'gated ' if model.gated else ''}FFN {model.ffn}",
        f"{model.layers} layers",
    ]
    if model.decoder_layers:
        facts.append(f"{model.decoder_layers} decoder layers")
    if experts := model.experts:
        facts.append(f"{experts.active} of {experts.total} experts with FFN {experts.ffn}")
    return f"{model.name}: {', '.join(facts)}"
