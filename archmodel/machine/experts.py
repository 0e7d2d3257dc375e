"""The `[experts]` section: how the library for expert parallelism runs its kernels."""

from pydantic import Field

from archmodel.machine.section import Section


class ExpertLibrary(Section):
    units: int | None = Field(None, ge=3)
    """Compute units of a dispatch or a combine. If not set, one that runs alone has enough to
    fill the links, and one beside a GEMM as many as an estimate finds best."""
    unit_gb_per_s: float = Field(34.5, ge=0.01)
    """Rate at which one of those units loads, and also stores. The default was fitted on H100."""
    start_ns: float = Field(0, ge=0, le=1e9)
    """Start-up of a dispatch or a combine, in which the GPUs exchange counts and free their
    buffers, beyond a launch and the link's latency. Every scheme pays it."""
    message_tokens: int = Field(32, ge=1, le=1 << 16)
    """Tokens that one of those units moves between two flags, to all its peers together."""
    scales_in_software: bool = False
    """Whether a grouped GEMM in fp8 or fp4 applies its scales on the vector units, once for every
    128 numbers along K. If not, the matrix units apply them at no cost."""
    epilogue_bytes_per_cycle: float | None = Field(None, ge=0.01)
    """Rate at which such a kernel stores a tile, while its unit does no matrix work. If not set,
    the next tile's work goes on meanwhile."""
    forwards: bool = True
    """Whether a token crosses the network once for each node, and is passed on within it. If
    not, it crosses once for each GPU."""
