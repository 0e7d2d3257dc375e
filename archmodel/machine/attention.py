"""The `[attention]` section: how the machine's library runs the attention of a model."""

from pydantic import Field

from archmodel.machine.section import Section

# For each score: its row's maximum, the scaling, the exponential (at a quarter of the rate), its
# row's sum, and the conversion for the second product.
SOFTMAX_OPS = 1 + 1 + 4 + 1 + 1


class AttentionLibrary(Section):
    resident: int | None = Field(None, ge=1, le=64)
    """Workgroups of a prompt's attention on one unit; `compute.workgroups` if not set."""
    persistent: bool = False
    """Whether a workgroup stays, and loads its next block while it finishes the last."""
    softmax_ops: float = Field(SOFTMAX_OPS, ge=0, le=1000)
    """Vector operations for each score of a prompt that no matrix product hides."""
    decode_start_ns: float = Field(0, ge=0, le=1e9)
    """Start-up of the kernel that attends to the key-value cache, beyond `compute.launch_ns`."""
    decode_gb_per_s: float | None = Field(None, ge=0.01)
    """Rate at which one unit works through that cache; the unit's own limits if not set."""
