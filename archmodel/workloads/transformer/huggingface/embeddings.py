"""What a model has outside its layers: embeddings, the output head, and their projections."""

from typing import NamedTuple

from archmodel.workloads.transformer.blocks import Projection
from archmodel.workloads.transformer.dimensions import Layer
from archmodel.workloads.transformer.huggingface.config import Config
from archmodel.workloads.transformer.huggingface.layers import norm_vectors


class Outside(NamedTuple):
    """As `Transformer` has them."""

    head: Projection | None
    outer: tuple[Projection, ...]
    tables: int


def outside_of(config: Config, layers: tuple[Layer, ...]) -> Outside:
    hidden, vocabulary = config.size("hidden"), max(config.number("vocabulary", least=-1), 0)
    size, masked = config.number("embedding_size") or hidden, config.flag("head_transform")
    outer = [
        Projection("embedding up", size, hidden, copies=size != hidden),
        Projection("head transform", hidden, size, copies=masked or size != hidden),
    ]
    tables = vocabulary * (size * (not config.flag("tied")) + config.flag("head_bias"))
    if masked and (config.flag("bias") or config.flag("transform_bias")):
        tables += sum(each.copies * each.outputs for each in outer)
    tables += _position_tables(config, size if masked else hidden)
    norms = config.number("outer_norms") + config.flag("final_norm")
    tables += norms * norm_vectors(config) * (size if masked else hidden)
    if per_layer := config.number("layer_input_size"):
        outer.append(Projection("layer inputs", hidden, len(layers) * per_layer))
        tables += (config.number("layer_input_vocabulary") * len(layers) + 1) * per_layer
    if patch := config.number("patch_size"):
        outer.append(Projection("patches", config.size("channels") * patch**2, hidden))
        tables += ((config.size("image_size") // patch) ** 2 + 3) * hidden
    return Outside(
        Projection("head", size, vocabulary) if vocabulary else None,
        tuple(each for each in outer if each.weights),
        tables + _residual_parameters(config, layers),
    )


def _position_tables(config: Config, size: int) -> int:
    """An encoder and a decoder each have their own."""
    rows = config.number("token_types") + config.number("task_types") * config.flag("uses_tasks")
    if config.flag("position_table"):
        rows += config.size("positions") + config.number("spare_positions")
    relative = config.number("position_buckets") * config.size("heads")
    return (1 + config.flag("encoder_decoder")) * (rows * size + relative)


def _residual_parameters(config: Config, layers: tuple[Layer, ...]) -> int:
    """Of the ways in which some families replace the plain residual sum."""
    hidden, blocks = config.size("hidden"), sum(map(len, layers))
    if (streams := config.number("streams")) > 1:
        merging = streams * (streams * hidden + 1) + 1 if config.flag("merges_streams") else 0
        return blocks * ((2 + streams) * streams + 3) + merging
    if streams := config.number("altup_streams"):
        config.caveat("its alternating updates are timed as plain residual sums")
        each = (streams + 2) * hidden + streams**3 + streams**2
        return len(layers) * each + 2 * (streams - 1) * hidden**2
    if config.number("residual_block"):
        config.caveat("its attention over earlier layers is timed as a plain residual sum")
        return (blocks + 1) * 2 * hidden
    return 0
