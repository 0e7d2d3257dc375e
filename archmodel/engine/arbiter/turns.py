"""The two arbiters that look only at who waits."""

from archmodel.engine.arbiter.views import ChannelView, Choice
from archmodel.engine.jit import inline


@inline
def strict_priority(view: ChannelView) -> Choice:
    return Choice.COMPUTE if view.compute_waiting else Choice.COMMUNICATION


@inline
def round_robin(view: ChannelView) -> Choice:
    if view.compute_waiting and view.communication_waiting:
        return Choice.COMMUNICATION if view.last_choice == Choice.COMPUTE else Choice.COMPUTE
    return strict_priority(view)
