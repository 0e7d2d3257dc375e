"""What your own arbiter policy sees and returns. See docs/extending/policies.md."""

from archmodel.engine.arbiter.views import ChannelView, Choice

__all__ = ["ChannelView", "Choice"]
