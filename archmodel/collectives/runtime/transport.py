"""How a program's blocks use their FIFOs and their units, for each of the library's algorithms."""

from dataclasses import dataclass

from archmodel.collectives.library import RAIL_TREES, RINGS, SEND_RECEIVE
from archmodel.collectives.program import PROTOCOLS, Program, Protocol
from archmodel.collectives.runtime.call import Call
from archmodel.collectives.runtime.choice import Choice
from archmodel.machine import Machine
from archmodel.machine.collective import ProtocolCosts
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE

NETWORK_SLOT_BYTES = 128 << 10  # of a send or a receive, once any peer is on another node
TREE_LEAST_SLOT_BYTES = 32 << 10


@dataclass(frozen=True)
class Transport:
    """What sets the built-in collectives apart from MSCCL's interpreter, which is the default."""

    protocol: Protocol
    costs: ProtocolCosts
    channels: int = 1  # copy the program's blocks, each on a lane of every chunk, up to this many
    direct: bool = False  # what is only to be stored skips the FIFO
    whole_steps: bool = False  # shrink the tile until every step is one message
    forwarding_source: str | None = None  # the label of steps that receive and add nothing
    split_blocks: bool = False  # the program's blocks on one channel are parts of one thread block


def interpreted(machine: Machine, protocol: Protocol) -> Transport:
    return Transport(protocol, machine.collective.costs(protocol.name))


def built_in(call: Call, program: Program, choice: Choice) -> Transport:
    machine, algorithm = call.plan.machine, choice.algorithm
    settings, protocol = machine.collective, PROTOCOLS[choice.protocol or "Simple"]
    costs, channels = settings.costs(protocol.name), min(choice.channels, call.units)
    split_blocks = algorithm in (SEND_RECEIVE, RAIL_TREES)
    if split_blocks:
        protocol = protocol._replace(slots_per_message=1)
    spans_nodes = call.size > (machine.nodes.gpus_per_node or call.size)
    if algorithm == SEND_RECEIVE and protocol.name == "Simple":
        if (start_ns := settings.send_receive_start_ns) is not None:
            costs = costs.model_copy(update={"start_ns": start_ns})
        if spans_nodes:
            protocol = protocol._replace(slot_bytes=NETWORK_SLOT_BYTES)
    if algorithm == RAIL_TREES and protocol.name == "LL128":
        protocol = protocol._replace(slot_bytes=_tree_slot_bytes(call, protocol, channels))
    fused_ring = program.collective == ALL_REDUCE and algorithm in RINGS
    return Transport(
        protocol,
        costs,
        channels,
        direct=settings.direct,
        whole_steps=True,
        forwarding_source=ALL_GATHER if fused_ring else None,
        split_blocks=split_blocks,
    )


def _tree_slot_bytes(call: Call, protocol: Protocol, channels: int) -> int:
    """As NCCL, halve the messages until a channel has enough of them to fill the tree."""
    width = call.plan.machine.nodes.gpus_per_node or call.size
    depth = (call.size // width).bit_length() + width / 10
    slot_bytes, channel_bytes = protocol.slot_bytes, call.size_bytes / channels
    for messages, least_bytes in ((64, 4 * TREE_LEAST_SLOT_BYTES), (16, TREE_LEAST_SLOT_BYTES)):
        while channel_bytes / slot_bytes < depth * messages / width and slot_bytes > least_bytes:
            slot_bytes //= 2
    return slot_bytes
