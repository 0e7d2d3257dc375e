"""The `[collective]` section: how the communication library runs its kernels."""

from archmodel.machine.section import Section


class Collective(Section):
    cached: bool = False
    """Whether the traffic of collective kernels goes through the cache."""
