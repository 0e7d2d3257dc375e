"""What your own policies see and return. See docs/extending/policies.md."""

from archmodel.engine.arbiter.views import NO_THRESHOLD, ChannelView, Choice, KernelView, Moment
from archmodel.engine.cache.policies import LineView, SetView
from archmodel.engine.dram.policies import KEEP_OPEN, RequestView, RowView

__all__ = [
    "KEEP_OPEN",
    "NO_THRESHOLD",
    "ChannelView",
    "Choice",
    "KernelView",
    "LineView",
    "Moment",
    "RequestView",
    "RowView",
    "SetView",
]
