"""The hash that spreads addresses over channels, banks, sets and slices."""

from archmodel.engine.jit import inline

_GOLDEN_RATIO = 0x61C8864680B583EB  # 2**64 / phi**2: successive multiples fall evenly


@inline
def scatter(value: int, buckets: int) -> int:
    """A bucket for `value`. A run at any stride fills the buckets about evenly; 0 gives 0."""
    fraction = ((value ^ value >> 13) * _GOLDEN_RATIO >> 33) & 0x7FFFFFFF
    return fraction * buckets >> 31
