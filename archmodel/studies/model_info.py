"""`archmodel info` of a transformer."""

from collections import Counter
from typing import Any

import pandas as pd

from archmodel.io.paths import PathLike
from archmodel.results import Result, provenance
from archmodel.workloads.transformer.dimensions import describe_block
from archmodel.workloads.transformer.huggingface import load_transformer


def model_info(subject: PathLike) -> Result:
    """Layers that are alike are named by the first of them. Shapes are those of the whole model."""
    model = load_transformer(subject)
    summary = {
        "name": model.name,
        "family": model.family,
        "parameters": model.parameters,
        "active_parameters": model.active_parameters,
        "layers": len(model.layers),
        "hidden": model.hidden,
        "vocabulary": model.head.outputs if model.head else 0,
        "dtype": model.dtype,
    }
    blocks: list[dict[str, Any]] = []
    projections: list[dict[str, Any]] = []
    for layer, count in Counter(model.layers).items():
        which = {"first_layer": model.layers.index(layer), "layers": count}
        for block in layer:
            facts = {"block": describe_block(block), "parameters": block.parameters(model.hidden)}
            blocks.append(which | facts)
            projections += (which | each._asdict() for each in block.projections(model.hidden, 1))
    tables = {"summary": [summary], "blocks": blocks, "projections": projections}
    return Result(
        {name: pd.DataFrame(rows) for name, rows in tables.items()},
        provenance("info", kind="transformer", path=str(subject), caveats=list(model.caveats)),
    )
