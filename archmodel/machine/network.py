"""Config sections for what joins the GPUs, and for GPUs that differ."""

from typing import Literal

from pydantic import Field

from archmodel.machine.section import Section, Size

USUAL_NODE_GPUS = 8  # more in one group suggests several nodes


class Link(Section):
    topology: Literal["ring", "mesh", "switch"] = "ring"
    """How the GPUs of a node are joined. A ring forwards packets the shorter way round."""
    gb_per_s: float = Field(75, ge=0.01)
    """Line rate of one link in one direction; all of a GPU's lanes to a switch are one link."""
    latency_ns: float = Field(500, ge=1, le=1e7)
    """One hop, from GPU to GPU; a switch is part of the hop."""
    header_bytes: int = Field(0, ge=0, le=4096)
    """Cost of a packet beyond its data."""
    request_bytes: int = Field(0, ge=0, le=4096)
    """What a remote read sends the other way, to ask for each packet."""
    packet_bytes: int = Field(128, ge=8)
    """Most data in a packet from a compute unit."""
    dma_packet_bytes: int = Field(256, ge=8)
    """Most data in a packet from a copy engine."""
    buffer: Size | None = Field(None, le=256 << 20)
    """Credits: bytes in flight to one peer. If not set, enough to keep the link busy for the
    round trip to the peer's memory, with time to queue there."""


class Switch(Section):
    reduces: bool = False
    """Whether the switch can add and multicast."""
    reduce_gb_per_s: float | None = Field(None, ge=0.01)
    """Data that one port can add or multicast; the line rate if not set."""
    start_ns: float | None = Field(None, ge=0, le=1e9)
    """Start-up of an in-switch collective, beyond a kernel's launch, in place of the library's."""


class Nodes(Section):
    gpus_per_node: int | None = Field(None, ge=1)
    """GPUs joined by `[link]`; all of them if not set."""
    gb_per_s: float = Field(25, ge=0.01)
    """Line rate of each GPU's network card, in one direction."""
    latency_ns: float = Field(2000, ge=1, le=1e7)
    """From card to card."""
    header_bytes: int = Field(0, ge=0, le=4096)
    """Cost of a card's packet beyond its data."""
    packet_bytes: int = Field(4096, ge=8)
    """Data in a card's packet. The card fills its packets, whatever the size of the accesses."""
    post_ns: float = Field(1000, ge=0, le=1e7)
    """The host's proxy thread posts a kernel's messages to the card one at a time, each in this
    time (NCCL's tuner)."""


class Uneven(Section):
    slow_gpu: int | None = Field(None, ge=0)
    """A GPU whose matrix rate is `slow_gpu_speed` times the others'."""
    slow_gpu_speed: float = Field(0.5, ge=0.001)
    """See `slow_gpu`."""
    slow_link: int | None = Field(None, ge=0)
    """A GPU whose outgoing links run at `slow_link_speed` times the line rate."""
    slow_link_speed: float = Field(0.5, ge=0.001)
    """See `slow_link`."""
    late_gpu: int | None = Field(None, ge=0)
    """A GPU that starts `late_start_us` after the others."""
    late_start_us: float = Field(10, ge=0, le=1e6)
    """See `late_gpu`."""

    def gpu_speed(self, rank: int) -> float:
        return self.slow_gpu_speed if rank == self.slow_gpu else 1

    def link_speed(self, rank: int) -> float:
        return self.slow_link_speed if rank == self.slow_link else 1
