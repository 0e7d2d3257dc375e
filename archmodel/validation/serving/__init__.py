"""The parts of serving a model, against measured GPUs."""

from collections.abc import Iterator

from archmodel.validation.serving import attention, experts, prompts
from archmodel.validation.suite import Context, Finding


def run(context: Context) -> Iterator[Finding]:
    for part in (attention, experts, prompts):
        yield from part.run(context)
