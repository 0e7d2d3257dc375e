"""Whole prompts against vLLM's: the compute and the communication, each on its own."""

from collections.abc import Iterator
from typing import Any

from archmodel.studies.model import model
from archmodel.validation.suite import Comparison, Context, Finding, Point, reference_table
from archmodel.workloads.transformer.dimensions import Transformer
from archmodel.workloads.transformer.huggingface import transformer_of

ERROR_LIMITS = {"compute": 0.15, "communication": 0.20}
LOCKED_CLOCK_MHZ = 1290  # of the measured GPUs; fitted on the `fit` row
SCALE, SCALED_FROM_TOKENS = 4, 4096  # long prompts are estimated, to save minutes
_SHAPE = {
    "model_type": "llama",
    "dtype": "bfloat16",
    "hidden_size": 8192,
    "num_hidden_layers": 80,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
}
_MODELS = {  # Qwen's vocabulary is recalled
    "Llama-3.3-70B-Instruct": {"intermediate_size": 28672, "vocab_size": 128256},
    "Qwen2.5-72B-Instruct": {"intermediate_size": 29568, "vocab_size": 152064},
}


def run(context: Context) -> Iterator[Finding]:
    rows = reference_table("prompts.csv")
    if context.quick:
        rows = rows.nsmallest(1, "compute_us")
    points: dict[str, list[Point]] = {part: [] for part in ERROR_LIMITS}
    for row in context.track(rows.itertuples(), "prompts"):
        measured = {"compute": row.compute_us, "communication": row.serial_us - row.compute_us}
        case = f"{row.tokens} tokens" + f", a 1/{SCALE} scale model" * (_scale(row) > 1)
        place = {"x": row.tokens, "series": f"{row.model}, {row.gpus} GPUs"}
        for part, ours_us in times_us(row).items():
            point = Point(case, measured[part], ours_us, **place)
            points[part].append(point._replace(fitted=row.use == "fit"))
    for part, limit in ERROR_LIMITS.items():
        name = f"a prompt's {part}"
        yield Comparison(name, "us", "TokenWeave", points[part], limit, x_label="tokens")


def _scale(row: Any) -> int:
    return SCALE if row.tokens >= SCALED_FROM_TOKENS else 1


def transformer(name: str) -> Transformer:
    return transformer_of(_SHAPE | _MODELS[name], name)


def times_us(row: Any, clock_mhz: float = LOCKED_CLOCK_MHZ) -> dict[str, float]:
    """Of one sequence."""
    overrides: dict[str, Any] = {"collective.library": "multimem"}
    overrides |= {"compute.clock_mhz": clock_mhz, "compute.sustained_clock_mhz": clock_mhz}
    sizes = {"gpus": row.gpus, "tokens": row.tokens, "sequence": row.tokens, "workloads": "prompt"}
    sizes["scale"] = _scale(row)
    summary = model(
        transformer(row.model), **sizes, schemes="serial", config="h100", overrides=overrides
    ).summary
    exposed_us = summary["communication_us"].item()
    return {"compute": summary["time_us"].item() - exposed_us, "communication": exposed_us}
