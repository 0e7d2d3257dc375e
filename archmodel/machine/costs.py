"""The `[costs]` section: whether a machine's costs were fitted to measurements of it."""

from collections.abc import Iterable
from typing import Annotated

from pydantic import Field

from archmodel.machine.section import Section

ASSUMED, FITTED, INHERITED = "assumed", "fitted on ", "inherited from "
# A fit describes the machine only while these keys are as they were.
DEPENDS_ON = {
    "gemms": ("compute.", "cache.", "dram."),
    "collectives": (
        "link.",
        "switch.",
        "collective.ll.",
        "collective.ll128.",
        "collective.simple.",
        "collective.in_switch.",
        "collective.multimem.",
        "collective.store_gb_per_s",
    ),
    "software": ("host.", "dma.start_ns"),
}
Origin = Annotated[str, Field(pattern=f"^({ASSUMED}|{FITTED}.+|{INHERITED}.+)$")]


class Costs(Section):
    """Each is `assumed`, `fitted on NAME` or `inherited from NAME`, and is shown with every run.
    A fit becomes inherited by itself when a key that it rests on is changed."""

    gemms: Origin = ASSUMED
    """The origin of kernels' costs: `assumed`, `fitted on NAME` or `inherited from NAME`."""
    collectives: Origin = ASSUMED
    """The origin of the costs of collectives, in the same words."""
    software: Origin = ASSUMED
    """The origin of the costs of queued copies, signals and barriers, in the same words."""


def after_changes(origin: str, group: str, changed_keys: Iterable[str]) -> str:
    if any(key.startswith(DEPENDS_ON[group]) for key in changed_keys):
        return origin.replace(FITTED, INHERITED, 1)
    return origin
