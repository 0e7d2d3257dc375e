"""Messages between GPUs.

Data takes its turn on each wire. A read's request has a virtual channel of its own: it takes time
from the data, but does not queue behind it. Acknowledgements and flags take only the latency.
"""

from archmodel.engine.core.batches import Batch, Role
from archmodel.engine.core.lists import pop, push, take
from archmodel.engine.core.wheel import TICK_BITS, Happening, cycle_after, schedule
from archmodel.engine.jit import copy_struct, inline, kernel
from archmodel.engine.network.topology import NO_PORT, Network, Wire
from archmodel.plan.tables import EVERY_GPU, Op, TrafficClass


@inline
def _route_to(network: Network, destination: int) -> int:
    return network.gpus if destination == EVERY_GPU else destination


@inline
def _carries_data(batch: Batch) -> bool:
    return batch.role == (Role.REPLY if batch.op == Op.READ else Role.REQUEST)


@inline
def _asks_for_data(network: Network, batch: Batch) -> bool:
    """Whether it is a request that takes time on a wire."""
    return network.request_bytes > 0 and batch.role != Role.REPLY and batch.op == Op.READ


@kernel
def _wire_bytes(network: Network, wire: Wire, batch: Batch) -> int:
    asks = _asks_for_data(network, batch)
    if wire.is_card:
        return 0 if asks else batch.size_bytes + int(batch.size_bytes * network.card_header_share)
    packets = batch.rows * ((batch.row_bytes + batch.packet_bytes - 1) // batch.packet_bytes)
    if asks:
        return packets * network.request_bytes
    return batch.size_bytes + packets * network.header_bytes


@inline
def _wire_ticks(network: Network, wire: Wire, batch: Batch) -> int:
    ticks = _wire_bytes(network, wire, batch) * wire.ticks_per_byte
    if batch.through_switch and not _asks_for_data(network, batch):
        ticks = max(ticks, batch.size_bytes * network.switch_ticks_per_byte)
    return int(ticks) + 1


@kernel
def _transmit(network: Network, batch: Batch, destination: int) -> int:
    """Put a message on the first wire towards `destination`. Returns when it has all left."""
    route = network.routes[_route_to(network, destination)]
    wire = network.wires[route.wire]
    ticks, wire_bytes = _wire_ticks(network, wire, batch), _wire_bytes(network, wire, batch)
    wire.free_tick = max(wire.free_tick, network.wheel.now << TICK_BITS) + ticks
    hop = route if destination == EVERY_GPU else network.routes[route.next_gpu]
    hop.wire_bytes += wire_bytes
    hop.busy_ticks += ticks
    network.wire_bytes += wire_bytes
    if batch.sender == network.rank and not (batch.overhead or _asks_for_data(network, batch)):
        route.payload_bytes += batch.size_bytes
        network.payload_bytes += batch.size_bytes
    return cycle_after(wire.free_tick)


@kernel
def _post(network: Network, item: int, cycle: int) -> None:
    """Hand a message that leaves in `cycle` to the next GPU on its way."""
    batch = network.batches.rows[item]
    route = network.routes[batch.destination]
    if _carries_data(batch):
        batch.next_gpu, batch.ready_cycle = route.next_gpu, cycle + route.hop_cycles
    else:
        batch.next_gpu, batch.ready_cycle = batch.destination, cycle + route.path_cycles
    push(network.batches.lists, network.outbox, item)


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
def launch(network: Network, index: int) -> None:
    """Send the first batch that waits on a route, if there are credits for it."""
    route = network.routes[index]
    if not route.waiting.head:
        return
    batch = network.batches.rows[route.waiting.head]
    if route.in_flight_bytes and route.in_flight_bytes + batch.size_bytes > route.credit_bytes:
        return
    parent = pop(network.batches.lists, route.waiting)
    route.in_flight_bytes += batch.size_bytes
    if route.waiting.head:
        schedule(network.wheel, network.wheel.now, Happening.LAUNCH, index)

    batch.through_switch = batch.destination == EVERY_GPU
    cycle = network.wheel.now
    if batch.op != Op.READ:
        cycle = _transmit(network, batch, batch.destination)
        if batch.copied:
            schedule(network.wheel, cycle, Happening.SENT, parent)
    elif network.request_bytes:
        _transmit(network, batch, batch.destination)
    first = 0 if batch.through_switch else batch.destination
    batch.pending = network.gpus if batch.through_switch else 1
    for destination in range(first, first + batch.pending):
        item = take(network.batches.lists)
        request = network.batches.rows[item]
        copy_struct(request, batch)
        request.role, request.parent, request.destination = Role.REQUEST, parent, destination
        request.traffic_class = TrafficClass.COMMUNICATION
        request.address = _mirrored_address(network, batch.address, destination)
        _post(network, item, cycle)


@inline
def send(network: Network, item: int) -> None:
    index = _route_to(network, network.batches.rows[item].destination)
    push(network.batches.lists, network.routes[index].waiting, item)
    launch(network, index)


@kernel
def send_signal(network: Network, peer: int, counter: int, amount: int) -> None:
    first, end = (0, network.gpus) if peer == EVERY_GPU else (peer, peer + 1)
    for destination in range(first, end):
        item = take(network.batches.lists)
        batch = network.batches.rows[item]
        batch.role, batch.sender, batch.destination = Role.SIGNAL, network.rank, destination
        batch.counter, batch.amount = counter, amount
        _post(network, item, network.wheel.now)


@kernel
def reply(network: Network, item: int) -> None:
    batch, cycle = network.batches.rows[item], network.wheel.now
    batch.role, batch.destination, batch.sender = Role.REPLY, batch.sender, network.rank
    if batch.op == Op.READ:
        cycle = _transmit(network, batch, EVERY_GPU if batch.through_switch else batch.destination)
    _post(network, item, cycle)


@kernel
def arrive(network: Network, item: int) -> bool:
    """Forward a message, or queue it at its port. True if it can be delivered now."""
    batch = network.batches.rows[item]
    if batch.destination != network.rank:
        _post(network, item, _transmit(network, batch, batch.destination))
        return False
    port = network.routes[batch.sender].port
    asks = batch.role == Role.REQUEST and _asks_for_data(network, batch)
    if port == NO_PORT or not (asks or _carries_data(batch)):
        return True
    if batch.role == Role.REPLY and network.batches.rows[batch.parent].pending > 1:
        return True  # the switch holds it, and sends only the sum down
    # Cut through: a free port has passed it on as it came.
    wire = network.wires[port]
    network.switched_bytes += _wire_bytes(network, wire, batch)
    ticks = _wire_ticks(network, wire, batch)
    wire.free_tick = max(wire.free_tick + ticks, network.wheel.now << TICK_BITS)
    if cycle_after(wire.free_tick) > network.wheel.now and not asks:
        schedule(network.wheel, cycle_after(wire.free_tick), Happening.DELIVER, item)
        return False
    return True


@kernel
def return_credits(network: Network, batch: Batch) -> None:
    index = _route_to(network, batch.destination)
    network.routes[index].in_flight_bytes -= batch.size_bytes
    launch(network, index)


@kernel
def hand_over(network: Network, message: Batch) -> None:
    """Take in a message from another GPU's outbox. A mirror sees it from the receiver's rank."""
    item = take(network.batches.lists)
    batch = network.batches.rows[item]
    copy_struct(batch, message)
    if network.mirrored:
        batch.sender = (batch.sender - batch.next_gpu) % network.gpus
        batch.destination = (batch.destination - batch.next_gpu) % network.gpus
    schedule(network.wheel, batch.ready_cycle, Happening.ARRIVE, item)
