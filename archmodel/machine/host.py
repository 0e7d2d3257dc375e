"""The `[host]` section: what software pays to drive the GPUs, outside a collective library."""

from pydantic import Field

from archmodel.machine.section import Section


class Host(Section):
    call_ns: float = Field(0, ge=0, le=1e9)
    """The host thread's time to queue one launch, copy or signal. It queues one after another."""
    runs_ahead: bool = True
    """Whether the thread is a step ahead of its GPU, as in a loop, so that it holds a run up only
    when its calls take longer than the run. If not, each piece of work waits for its own call."""
    signal_ns: float = Field(0, ge=0, le=1e9)
    """The system-wide fence and the write of a flag behind a queued copy, which hold its stream."""
    barrier_ns: float | None = Field(None, ge=0, le=1e9)
    """The fences of a barrier between GPUs, beyond its launch and the link's latency. If not set,
    schemes leave out the barriers that guard their buffers."""
