"""From the options of `model` to its steps: each workload, at each size."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from archmodel.errors import InputError
from archmodel.trace.checks import MAX_DIMENSION, check_choice, check_range
from archmodel.units import parse_counts
from archmodel.workloads.transformer.dimensions import Transformer
from archmodel.workloads.transformer.passes import Pass

WORKLOADS = TRAINING, PROMPT, DECODE = "training", "prompt", "decode"
DEFAULT_WORKLOADS = TRAINING, PROMPT
Counts = int | str | Sequence[int]


class Step(NamedTuple):
    workload: str
    tokens: int  # in a decode step, one for each sequence


def steps_of(
    base: Pass,
    workloads: str | Sequence[str] = (),
    *,
    tokens: Counts | None = None,
    sequence: int | None = None,
    batch: Counts | None = None,
    context: int | None = None,
) -> dict[Step, Pass]:
    """`base` has what all steps share. Sizes that are not given are its model's."""
    listed = [workloads] if isinstance(workloads, str) else workloads or DEFAULT_WORKLOADS
    names = [name.strip().lower() for name in listed]
    for name in names:
        check_choice("workload", name, WORKLOADS)
    if DECODE not in names and (batch, context) != (None, None):
        raise InputError("--batch and --context go with --workload decode")
    if set(names) == {DECODE} and (tokens, sequence) != (None, None):
        raise InputError("a decode step takes --batch and --context, not --tokens or --sequence")
    if DECODE in names and not base.fused:
        raise InputError("a decode step has no --attention unfused")
    model, steps = base.model, {}
    for name, count in (("sequence", sequence), ("context", context)):
        check_range(name, 1 if count is None else count, int(name == "sequence"), MAX_DIMENSION)
    for name in names:
        if name == DECODE:
            cached = model.sequence if context is None else context
            for count in _counts("batch", batch, base.recorded_tokens or model.batch):
                sized = replace(model, sequence=1, batch=count)
                steps[Step(name, count)] = replace(base, model=sized, context=cached)
        else:
            default = base.recorded_tokens or (sequence or model.sequence) * model.batch
            for count in _counts("tokens", tokens, default):
                sized = _sized(model, count, sequence)
                steps[Step(name, count)] = replace(base, model=sized, training=name == TRAINING)
    return steps


def _counts(name: str, given: Counts | None, default: int) -> list[int]:
    counts = parse_counts(default if given is None else given, name)
    check_range(name, counts[-1], 1, MAX_DIMENSION)
    return counts


def _sized(model: Transformer, tokens: int, sequence: int | None) -> Transformer:
    """Without a `sequence`, the longest that divides the tokens, up to the model's own."""
    sequence = sequence or next(n for n in range(model.sequence, 0, -1) if tokens % n == 0)
    if tokens % sequence:
        raise InputError(f"{tokens} tokens are not a whole number of sequences of {sequence}")
    return replace(model, sequence=sequence, batch=tokens // sequence)
