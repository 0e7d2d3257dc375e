"""A topology is a routing table: for each destination, the wire to take and where it leads."""

import math
from typing import NamedTuple

from archmodel.engine.core.batches import Batches
from archmodel.engine.core.lists import Queue
from archmodel.engine.core.wheel import TICK_BITS, Wheel
from archmodel.engine.jit import Arena, Ref, Rows, Struct
from archmodel.machine.model import Machine
from archmodel.plan.model import Plan

NO_PORT = -1
# A credit comes back once the far GPU's memory has served its packet. Credits last for this many
# round trips of the link, and at least for one and this many unloaded accesses of that memory.
BUFFER_ROUND_TRIPS, BUFFER_MEMORY_TRIPS = 4, 12


class Wire(Struct):
    """One direction of a link, of a switch port or of a network card."""

    free_tick: int
    ticks_per_byte: float
    is_card: bool


class Route(Struct):
    next_gpu: int
    wire: int
    port: int  # the wire that data from that GPU shares with others on its way in
    hop_cycles: int
    path_cycles: int  # all hops
    credit_bytes: int
    in_flight_bytes: int
    waiting: Queue
    payload_bytes: int
    wire_bytes: int
    busy_ticks: int


class ChunkedBuffer(Struct):
    address: int
    chunk_bytes: int


class Network(Struct):
    wheel: Ref[Wheel]
    batches: Ref[Batches]
    rank: int
    gpus: int
    mirrored: bool
    routes: Rows[Route]  # by destination; the last leads into the switch itself
    wires: Rows[Wire]
    chunked: Rows[ChunkedBuffer]
    header_bytes: int
    request_bytes: int
    card_header_share: float  # of the data
    switch_ticks_per_byte: float
    outbox: Queue
    payload_bytes: int
    wire_bytes: int
    switched_bytes: int  # wire bytes that came down from a switch


class _Path(NamedTuple):
    next_gpu: int
    wire: str
    port: str | None
    hops: int
    gb_per_s: float
    latency_ns: float


def _path(machine: Machine, gpus: int, rank: int, destination: int) -> _Path:
    link, nodes = machine.link, machine.nodes
    per_node = nodes.gpus_per_node or gpus
    first = rank - rank % per_node
    size = min(per_node, gpus - first)
    if not first <= destination < first + size:
        return _Path(destination, "card out", "card in", 1, nodes.gb_per_s, nodes.latency_ns)
    next_gpu, hops = destination, 1
    if link.topology == "switch":
        return _Path(next_gpu, "switch out", "switch in", hops, link.gb_per_s, link.latency_ns)
    if link.topology == "ring" and destination != rank:
        down, up = (rank - destination) % size, (destination - rank) % size
        next_gpu, hops = first + (rank - first + (-1 if down <= up else 1)) % size, min(down, up)
    return _Path(next_gpu, f"to {next_gpu}", None, hops, link.gb_per_s, link.latency_ns)


def _cycles(machine: Machine, ns: float) -> int:
    return math.ceil(ns * machine.compute.clock_mhz / 1000)


def _credit_bytes(machine: Machine, path: _Path) -> int:
    cache, dram, timing = machine.cache, machine.dram, machine.dram.timing
    memory_ns = 1000 * cache.round_trip_cycles / machine.compute.clock_mhz
    memory_ns += 1000 * (timing.rcd_rd + timing.cl) / dram.clock_mhz
    link_bytes = math.ceil(2 * path.hops * path.latency_ns * path.gb_per_s)
    memory_bytes = math.ceil(BUFFER_MEMORY_TRIPS * memory_ns * path.gb_per_s)
    return max(BUFFER_ROUND_TRIPS * link_bytes, link_bytes + memory_bytes)


def ticks_per_byte(machine: Machine, gb_per_s: float) -> float:
    return machine.compute.clock_mhz / 1000 / gb_per_s * (1 << TICK_BITS)


def shortest_latency_cycles(machine: Machine) -> int:
    hops = (machine.link, machine.nodes) if machine.nodes.gpus_per_node else (machine.link,)
    return _cycles(machine, min(hop.latency_ns for hop in hops))


def make_network(arena: Arena, plan: Plan, rank: int, batches: Batches) -> Network:
    machine, gpus = plan.machine, plan.gpus
    speed = machine.uneven.link_speed(rank)
    routes, wires = arena.rows(Route, gpus + 1), arena.rows(Wire, gpus + 4)
    numbers: dict[str, int] = {}

    def wire(name: str, gb_per_s: float) -> int:
        number = numbers.setdefault(name, len(numbers))
        wires[number].ticks_per_byte = ticks_per_byte(machine, gb_per_s)
        wires[number].is_card = name.startswith("card")
        return number

    for index, destination in enumerate([*range(gpus), rank]):
        path, route = _path(machine, gpus, rank, destination), routes[index]
        route.next_gpu = path.next_gpu
        route.wire = wire(path.wire, path.gb_per_s * speed)
        route.port = wire(path.port, path.gb_per_s) if path.port else NO_PORT
        route.hop_cycles = _cycles(machine, path.latency_ns)
        route.path_cycles = path.hops * route.hop_cycles
        route.credit_bytes = machine.link.buffer or _credit_bytes(machine, path)

    chunked = [buffer for buffer in plan.buffers if buffer.chunk_bytes and plan.mirrored]
    switch_gb_per_s = machine.switch.reduce_gb_per_s
    return Network(
        wheel=batches.wheel,
        batches=batches,
        rank=rank,
        gpus=gpus,
        mirrored=plan.mirrored,
        routes=routes,
        wires=wires,
        chunked=arena.records(ChunkedBuffer, [(b.address, b.chunk_bytes) for b in chunked]),
        header_bytes=machine.link.header_bytes,
        request_bytes=machine.link.request_bytes,
        card_header_share=machine.nodes.header_bytes / machine.nodes.packet_bytes,
        switch_ticks_per_byte=ticks_per_byte(machine, switch_gb_per_s) if switch_gb_per_s else 0,
    )
