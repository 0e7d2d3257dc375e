"""Messages between GPUs. Data takes its turn on each wire; all else takes only the latency."""

from typing import TYPE_CHECKING

from archmodel.engine.batches import Batch, Role
from archmodel.engine.jit import copy_struct, inline, kernel
from archmodel.engine.lists import pop, push, take
from archmodel.engine.topology import NO_PORT, Network, Wire
from archmodel.engine.wheel import TICK_BITS, Happening, cycle_after, schedule
from archmodel.plan.tables import EVERY_GPU, Op, TrafficClass, UnitKind

if TYPE_CHECKING:
    from archmodel.engine.state import Gpu


@inline
def _route_to(network: Network, destination: int) -> int:
    return network.gpus if destination == EVERY_GPU else destination


@inline
def _carries_data(batch: Batch) -> bool:
    return batch.role == (Role.REPLY if batch.op == Op.READ else Role.REQUEST)


@inline
def _wire_bytes(network: Network, batch: Batch) -> int:
    packets = batch.rows * ((batch.row_bytes + batch.packet_bytes - 1) // batch.packet_bytes)
    return batch.size_bytes + packets * network.header_bytes


@inline
def _wire_ticks(network: Network, wire: Wire, batch: Batch) -> int:
    ticks = _wire_bytes(network, batch) * wire.ticks_per_byte
    if batch.through_switch:
        ticks = max(ticks, batch.size_bytes * network.switch_ticks_per_byte)
    return int(ticks) + 1


@kernel
def _transmit(gpu: "Gpu", batch: Batch, destination: int) -> int:
    """Put data on the first wire towards `destination`. Returns when its last byte has left."""
    network = gpu.network
    route = network.routes[_route_to(network, destination)]
    wire = network.wires[route.wire]
    ticks, wire_bytes = _wire_ticks(network, wire, batch), _wire_bytes(network, batch)
    wire.free_tick = max(wire.free_tick, gpu.wheel.now << TICK_BITS) + ticks
    hop = route if destination == EVERY_GPU else network.routes[route.next_gpu]
    hop.wire_bytes += wire_bytes
    hop.busy_ticks += ticks
    network.wire_bytes += wire_bytes
    if batch.sender == gpu.rank and not batch.overhead:
        route.payload_bytes += batch.size_bytes
    return cycle_after(wire.free_tick)


@kernel
def _post(gpu: "Gpu", item: int, cycle: int) -> None:
    """Hand a message that leaves in `cycle` to the next GPU on its way."""
    batch = gpu.batches[item]
    route = gpu.network.routes[batch.destination]
    if _carries_data(batch):
        batch.next_gpu, batch.ready_cycle = route.next_gpu, cycle + route.hop_cycles
    else:
        batch.next_gpu, batch.ready_cycle = batch.destination, cycle + route.path_cycles
    push(gpu.batch_lists, gpu.network.outbox, item)


@kernel
def _mirrored_address(network: Network, address: int, destination: int) -> int:
    """What goes to rank d comes back d chunks earlier."""
    for index in range(len(network.chunked)):
        buffer = network.chunked[index]
        offset, size_bytes = address - buffer.address, buffer.chunk_bytes * network.gpus
        if 0 <= offset < size_bytes:
            return buffer.address + (offset - destination * buffer.chunk_bytes) % size_bytes
    return address


@kernel
def launch(gpu: "Gpu", index: int) -> None:
    """Send the first batch that waits on a route, if there are credits for it."""
    network = gpu.network
    route = network.routes[index]
    if not route.waiting.head:
        return
    batch = gpu.batches[route.waiting.head]
    if route.in_flight_bytes and route.in_flight_bytes + batch.size_bytes > route.credit_bytes:
        return
    parent = pop(gpu.batch_lists, route.waiting)
    route.in_flight_bytes += batch.size_bytes
    if route.waiting.head:
        schedule(gpu.wheel, gpu.wheel.now, Happening.LAUNCH, index)

    batch.through_switch = batch.destination == EVERY_GPU
    cycle = gpu.wheel.now
    if batch.op != Op.READ:
        cycle = _transmit(gpu, batch, batch.destination)
        if gpu.units[gpu.contexts[batch.context].unit].kind == UnitKind.COPY:
            schedule(gpu.wheel, cycle, Happening.SENT, parent)
    first = 0 if batch.through_switch else batch.destination
    batch.pending = network.gpus if batch.through_switch else 1
    for destination in range(first, first + batch.pending):
        item = take(gpu.batch_lists)
        request = gpu.batches[item]
        copy_struct(request, batch)
        request.role, request.parent, request.destination = Role.REQUEST, parent, destination
        request.traffic_class = TrafficClass.COMMUNICATION
        request.address = _mirrored_address(network, batch.address, destination)
        _post(gpu, item, cycle)


@inline
def send(gpu: "Gpu", item: int) -> None:
    index = _route_to(gpu.network, gpu.batches[item].destination)
    push(gpu.batch_lists, gpu.network.routes[index].waiting, item)
    launch(gpu, index)


@kernel
def send_signal(gpu: "Gpu", peer: int, counter: int, amount: int) -> None:
    first, end = (0, gpu.network.gpus) if peer == EVERY_GPU else (peer, peer + 1)
    for destination in range(first, end):
        item = take(gpu.batch_lists)
        batch = gpu.batches[item]
        batch.role, batch.sender, batch.destination = Role.SIGNAL, gpu.rank, destination
        batch.counter, batch.amount = counter, amount
        _post(gpu, item, gpu.wheel.now)


@kernel
def reply(gpu: "Gpu", item: int) -> None:
    batch, cycle = gpu.batches[item], gpu.wheel.now
    batch.role, batch.destination, batch.sender = Role.REPLY, batch.sender, gpu.rank
    if batch.op == Op.READ:
        cycle = _transmit(gpu, batch, EVERY_GPU if batch.through_switch else batch.destination)
    _post(gpu, item, cycle)


@kernel
def arrive(gpu: "Gpu", item: int) -> bool:
    """Forward a message, or queue it at its port. True if it can be delivered now."""
    network, batch = gpu.network, gpu.batches[item]
    if batch.destination != gpu.rank:
        _post(gpu, item, _transmit(gpu, batch, batch.destination))
        return False
    port = network.routes[batch.sender].port
    if port == NO_PORT or not _carries_data(batch):
        return True
    if batch.role == Role.REPLY and gpu.batches[batch.parent].pending > 1:
        return True  # the switch holds it, and sends only the sum down
    # Cut through: a free port has passed it on as it came.
    wire = network.wires[port]
    ticks = _wire_ticks(network, wire, batch)
    wire.free_tick = max(wire.free_tick + ticks, gpu.wheel.now << TICK_BITS)
    if cycle_after(wire.free_tick) > gpu.wheel.now:
        schedule(gpu.wheel, cycle_after(wire.free_tick), Happening.DELIVER, item)
        return False
    return True


@kernel
def return_credits(gpu: "Gpu", batch: Batch) -> None:
    index = _route_to(gpu.network, batch.destination)
    gpu.network.routes[index].in_flight_bytes -= batch.size_bytes
    launch(gpu, index)


@kernel
def hand_over(gpu: "Gpu", message: Batch) -> None:
    """Take in a message from another GPU's outbox. A mirror sees it from the receiver's rank."""
    item = take(gpu.batch_lists)
    batch = gpu.batches[item]
    copy_struct(batch, message)
    if gpu.network.mirrored:
        batch.sender = (batch.sender - batch.next_gpu) % gpu.network.gpus
        batch.destination = (batch.destination - batch.next_gpu) % gpu.network.gpus
    schedule(gpu.wheel, batch.ready_cycle, Happening.ARRIVE, item)
