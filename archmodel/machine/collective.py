"""The `[collective]` section: how the communication library runs its kernels."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from archmodel.machine import usage
from archmodel.machine.section import Section, Size, SizeOrZero

MULTIMEM = "multimem"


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


class InSwitch(Section):
    """NCCL's kernel for the switch. Its handshakes cost what Simple's do."""

    channels: int = Field(16, ge=1)
    """The most thread blocks that NCCL gives to a collective in the switch."""
    start_ns: float | None = Field(None, ge=0, le=1e9)
    """Start-up of that kernel, beyond `compute.launch_ns`; Simple's if not set."""
    unit_gb_per_s: float | None = Field(None, ge=0.01)
    """Data that one block can load and store, both together, as it copies to and from the buffers
    that the switch can reach; the unit's own limits if not set."""


class Multimem(Section):
    start_ns: float = Field(0, ge=0, le=1e9)
    """Start-up of a multimem kernel, beyond `compute.launch_ns`."""
    in_flight: Size = Field(16 << 10, ge=1 << 10, le=1 << 20, multiple_of=256)
    """Bytes that one block has asked for and not yet stored."""


class Tuner(Section):
    """What NCCL expects of this GPU when it chooses. None of these limits a rate."""

    ring_gb_per_s: float | None = Field(None, ge=0.01)
    """The bus bandwidth that it expects of rings in a node. If not set, there is no tuner."""
    ll_gb_per_s: float = Field(87.7, ge=0.01)
    """The most that it expects under LL."""
    ll128_gb_per_s: float | None = Field(None, ge=0.01)
    """The most that it expects under LL128 in a node; no limit if not set."""
    path_gb_per_s: float = Field(20, ge=0.01)
    """The most that it expects under LL128 from a pair of channels across nodes."""
    switch_gb_per_s: float | None = Field(None, ge=0.01)
    """The bus bandwidth that each GPU adds to an all-reduce in the switch. If not set, the switch
    is never chosen."""


class Collective(Section):
    library: Literal["nccl", "multimem"] = "nccl"
    """Whose algorithms and software costs apply. `multimem` is a bare kernel that adds and
    multicasts in the switch; it leaves all-to-all, and any algorithm that is named, to `nccl`."""
    algorithm: str = "auto"
    """`auto`, `ring`, `direct`, `in-switch` or another of the library's algorithms."""
    all_to_all: Literal["direct", "send-receive"] = "direct"
    """The algorithm of an all-to-all under `auto`."""
    send_receive_start_ns: float | None = Field(None, ge=0, le=1e9)
    """Start-up of the kernel for sends and receives under Simple; that of a ring if not set."""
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
    store_gb_per_s: float | None = Field(None, ge=0.01)
    """Rate at which a block's stores leave its unit. Their time adds to that of `unit_gb_per_s`."""
    fuse_all_reduce: bool = False
    """Whether a ring all-reduce sends each finished sum straight on, rather than running a whole
    reduce-scatter and then an all-gather."""
    in_place: bool = True
    """Whether a collective that is timed alone leaves its result in the buffer of its input."""
    ll_up_to: SizeByGpus | None = None
    """Largest buffer for which a ring or a tree takes LL: a size, or rows of [GPUs, size]. If not
    set, the tuner decides; without a tuner, LL is not used."""
    ll128_up_to: SizeByGpus | None = None
    """Largest buffer that takes LL128, in the form of `ll_up_to`. Larger ones take Simple."""
    ll: ProtocolCosts = ProtocolCosts()
    ll128: ProtocolCosts = ProtocolCosts()
    simple: ProtocolCosts = ProtocolCosts()
    in_switch: InSwitch = InSwitch()
    multimem: Multimem = Multimem()
    tuner: Tuner = Tuner()

    def protocols_for(self, gpus: int, size_bytes: int) -> list[str]:
        """Those that the sizes above leave open. Without a tuner, the first is taken."""
        allowed = ["Simple"]
        for name, rows in (("LL", self.ll_up_to), ("LL128", self.ll128_up_to)):
            if rows is None:
                allowed.append(name)
            elif size_bytes <= for_gpus(rows, gpus):
                return [name]
        return allowed

    def costs(self, protocol: str) -> ProtocolCosts:
        usage.note(protocol)
        return getattr(self, protocol.lower())
