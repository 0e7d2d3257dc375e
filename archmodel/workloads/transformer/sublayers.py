"""The projections of a transformer that have a collective, each as a trace."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from archmodel.errors import InputError, did_you_mean
from archmodel.io.paths import PathLike
from archmodel.trace.checks import MAX_DIMENSION, check_choice, check_range
from archmodel.trace.gemm import DTYPE_BITS
from archmodel.trace.model import ALL_GATHER, Gemm, Trace
from archmodel.workloads.gemm.kernel import gemm_trace
from archmodel.workloads.transformer.blocks import Attention, Block, Experts, LinearAttention, Mlp
from archmodel.workloads.transformer.dimensions import Transformer, describe, describe_block
from archmodel.workloads.transformer.huggingface import load_transformer
from archmodel.workloads.transformer.tape import wide_dtype

if TYPE_CHECKING:
    from archmodel.machine import Machine

SUBLAYERS = {  # that an all-reduce follows
    "op": "the attention's output projection, forward",
    "fc2": "the MLP's second projection, forward",
    "fc1": "the MLP's first projection, backward",
    "ip": "the attention's input projection, backward",
}
# These two are forward, after an all-gather. Each is named here with its projection.
GATHERING = {"qkv": "ip", "up": "fc1"}
LAYERS = SUBLAYERS | {
    "qkv": "the attention's input projection, forward, after an all-gather",
    "up": "the MLP's first projection, forward, after an all-gather",
}
_BACKWARD = ("fc1", "ip")


def sublayer_block(model: Transformer, layer: str) -> Block:
    """The commonest block that has this sub-layer. In a mixture of experts, one expert."""
    if layer not in LAYERS:
        raise InputError(f"unknown layer {layer!r}{did_you_mean(layer, LAYERS)}")
    best, other = (Experts, Mlp) if layer in ("fc1", "fc2", "up") else (Attention, LinearAttention)
    block = model.commonest(best) or model.commonest(other)
    if block is None:
        raise InputError(f"{model.name}: none of its layers has {layer}")
    return block


def sublayer_gemm(model: Transformer, layer: str, gpus: int, tokens: int) -> Gemm:
    """One GPU's GEMM."""
    block = sublayer_block(model, layer)
    check_range("tokens", tokens, 1, MAX_DIMENSION)
    model.check_split(gpus)
    projections = block.projections(model.hidden, gpus)
    name = GATHERING.get(layer, layer)
    projection = next(each for each in projections if each.name.endswith(name))._replace(copies=1)
    return projection.input_gradient(tokens) if layer in _BACKWARD else projection.forward(tokens)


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
    """The trace of one of LAYERS. `tiling` goes to `gemm_trace`."""
    model, layer = load_transformer(model), layer.lower().replace("-", "")
    tokens = model.tokens if tokens is None else tokens
    gemm = sublayer_gemm(model, layer, gpus, tokens)
    check_choice("dtype", dtype or model.dtype, tuple(DTYPE_BITS))
    defaults = {"b_layout": gemm.b_layout, "out_dtype": wide_dtype(dtype or model.dtype)}
    trace = gemm_trace(
        gemm.m,
        gemm.n,
        gemm.k,
        gpus=gpus,
        dtype=dtype or model.dtype,
        tile=tile,
        machine=machine,
        name=f"{model.name} {layer}",
        **defaults | tiling,
    )
    if layer in GATHERING and gpus > 1:
        first, *others = trace.kernels
        trace = replace(trace, kernels=(replace(first, collective=ALL_GATHER), *others))
    notes = {"model": describe(model), "layer": f"{layer}: {LAYERS[layer]}"}
    block = sublayer_block(model, layer)
    if isinstance(block, Experts):
        notes["layer"] += f", for one expert that receives {tokens} tokens"
    elif len({describe_block(each) for each in model.blocks if type(each) is type(block)}) > 1:
        notes["layer"] += f", in the layers with {describe_block(block)}"
    if model.quantized and not dtype:
        notes["dtype"] = f"the config quantizes its weights; the trace keeps them in {model.dtype}"
    return replace(trace, notes=notes)
