"""The `[collective]` section: how the communication library runs its kernels."""

from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from archmodel.machine import usage
from archmodel.machine.section import Section, Size, SizeOrZero


def _as_rows(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else ((1, value),)


def _check_rows(rows: tuple[tuple[int, int], ...]) -> tuple[tuple[int, int], ...]:
    counts = [gpus for gpus, _ in rows]
    if not rows or counts != sorted(set(counts)):
        raise ValueError("should be one value, or rows of [GPUs, value] by rising GPU count")
    return rows


_Count = Annotated[int, Field(ge=1)]
_ONE_OR_ROWS = BeforeValidator(_as_rows), AfterValidator(_check_rows)
CountByGpus = Annotated[tuple[tuple[_Count, _Count], ...], *_ONE_OR_ROWS]
SizeByGpus = Annotated[tuple[tuple[_Count, SizeOrZero], ...], *_ONE_OR_ROWS]


def for_gpus(rows: tuple[tuple[int, int], ...], gpus: int) -> int:
    """A row holds from its GPU count up to the next row's; the first also holds below it."""
    return next((value for count, value in reversed(rows) if count <= gpus), rows[0][1])


class ProtocolCosts(Section):
    start_ns: float = Field(0, ge=0, le=1e9)
    """Start-up of a collective's kernel, beyond `compute.launch_ns`."""
    step_ns: float = Field(0, ge=0, le=1e9)
    """A block's barriers and polling for each slice of a message."""
    unit_gb_per_s: float | None = Field(None, ge=0.01)
    """Data that one block can load and store, both together; the unit's own limits if not set."""


class Collective(Section):
    algorithm: str = "auto"
    """`auto`, `ring`, `direct`, `in-switch` or another of the library's algorithms."""
    channels: CountByGpus = ((1, 24),)
    """Thread blocks of a built-in collective, each on a unit of its own: a number, or rows of
    [GPUs, number]."""
    cached: bool = False
    """Whether the traffic of collectives goes through the cache."""
    direct: bool = True
    """Whether a built-in collective under Simple writes straight into the peer's buffer where
    nothing is to be added, and so skips the FIFO."""
    pull: bool = False
    """Whether Simple's FIFO lies at the sender, and the receiver reads it over the link."""
    pass_size: Size | None = Field(None, ge=512)
    """Under Simple, the bytes of each source that a block loads and waits for before it stores
    them and loads more. If not set, its loads run ahead of its stores."""
    fuse_all_reduce: bool = False
    """Whether a ring all-reduce sends each finished sum straight on, rather than running a whole
    reduce-scatter and then an all-gather."""
    in_place: bool = True
    """Whether an all-gather that is timed alone finds its own chunk already in the output."""
    ll_up_to: SizeByGpus = ((1, 0),)
    """Largest buffer for which a built-in collective takes LL: a size, or rows of [GPUs, size]."""
    ll128_up_to: SizeByGpus = ((1, 0),)
    """Likewise for LL128, above `ll_up_to`. Larger buffers take Simple."""
    ll: ProtocolCosts = ProtocolCosts()
    ll128: ProtocolCosts = ProtocolCosts()
    simple: ProtocolCosts = ProtocolCosts()

    def protocol_for(self, gpus: int, size_bytes: int) -> str:
        if size_bytes <= for_gpus(self.ll_up_to, gpus):
            return "LL"
        return "LL128" if size_bytes <= for_gpus(self.ll128_up_to, gpus) else "Simple"

    def costs(self, protocol: str) -> ProtocolCosts:
        usage.note(protocol)
        return getattr(self, protocol.lower())
