"""The four projections of a transformer that an all-reduce follows, each as a trace."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from archmodel.errors import InputError, did_you_mean
from archmodel.io.paths import PathLike
from archmodel.trace.checks import MAX_DIMENSION, check_range
from archmodel.trace.model import Gemm, Trace
from archmodel.workloads.gemm.kernel import gemm_trace
from archmodel.workloads.transformer.blocks import Attention, Block, Experts, LinearAttention, Mlp
from archmodel.workloads.transformer.dimensions import Transformer, describe, describe_block
from archmodel.workloads.transformer.huggingface import load_transformer

if TYPE_CHECKING:
    from archmodel.machine import Machine

SUBLAYERS = {
    "op": "the attention's output projection, forward",
    "fc2": "the MLP's second projection, forward",
    "fc1": "the MLP's first projection, backward",
    "ip": "the attention's input projection, backward",
}
_FORWARD = ("op", "fc2")


def sublayer_block(model: Transformer, layer: str) -> Block:
    """The commonest block that has this sub-layer. In a mixture of experts, one expert."""
    if layer not in SUBLAYERS:
        raise InputError(f"unknown layer {layer!r}{did_you_mean(layer, SUBLAYERS)}")
    best, other = (Experts, Mlp) if layer.startswith("fc") else (Attention, LinearAttention)
    block = model.commonest(best) or model.commonest(other)
    if block is None:
        raise InputError(f"{model.name}: none of its layers has {layer}")
    return block


def sublayer_gemm(model: Transformer, layer: str, gpus: int, tokens: int) -> Gemm:
    """One GPU's GEMM before the all-reduce."""
    block = sublayer_block(model, layer)
    check_range("tokens", tokens, 1, MAX_DIMENSION)
    model.check_split(gpus)
    projections = block.projections(model.hidden, gpus)
    projection = next(each for each in projections if each.name.endswith(layer))._replace(copies=1)
    return projection.forward(tokens) if layer in _FORWARD else projection.input_gradient(tokens)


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
    block = sublayer_block(model, layer)
    if isinstance(block, Experts):
        notes["layer"] += f", for one expert that receives {tokens} tokens"
    elif len({describe_block(each) for each in model.blocks if type(each) is type(block)}) > 1:
        notes["layer"] += f", in the layers with {describe_block(block)}"
    if model.quantized and not dtype:
        notes["dtype"] = f"the config quantizes its weights; the trace keeps them in {model.dtype}"
    return replace(trace, notes=notes)
