"""The way into a channel: a queue for each traffic class, then the arbiter."""

from archmodel.engine.arbiter.state import Policy, choose
from archmodel.engine.arbiter.views import Choice
from archmodel.engine.core.lists import NEVER, pop, push, take
from archmodel.engine.core.recorder import record_request
from archmodel.engine.dram.address import decode
from archmodel.engine.dram.commands import notify
from archmodel.engine.dram.queues import READS, WRITES, enqueue
from archmodel.engine.dram.state import Channel, Controllers
from archmodel.engine.jit import count_bits, inline, kernel, prefetch
from archmodel.plan.tables import Op

# A policy that leaves a class waiting this far past the starvation limit is not woken by its own
# timer again, so that the run ends as a stall.
PATIENCE_CYCLES = 1 << 20


@inline
def plan_admission(dram: Controllers, channel: Channel) -> None:
    """Ask the arbiter as soon as a request waits and there is room."""
    arrival = min(channel.head_arrival_cycle[0], channel.head_arrival_cycle[1])
    full = channel.queued[READS] + channel.queued[WRITES] > dram.admit_limit
    earliest = max(channel.admit_free_cycle, channel.cycle)
    channel.ask_cycle = NEVER if full else max(arrival, earliest)


@inline
def new_request(dram: Controllers, address: int, op: int, burst_mask: int, source: int) -> int:
    """A request that nobody owns yet. Bit i of the mask is the i-th burst from `address`."""
    item = take(dram.request_lists)
    request = dram.requests[item]
    request.address = address
    request.op = op
    request.burst_mask = burst_mask
    request.source = source
    request.owner = request.bypassed = request.blockers = 0
    request.blocks = request.watched = False
    request.bursts = count_bits(burst_mask)
    if dram.recorder.is_on:
        record_request(dram.recorder, dram.logs, address, op, burst_mask, source)
    return item


@inline
def submit(dram: Controllers, item: int, traffic_class: int, arrival_cycle: int) -> None:
    request = dram.requests[item]
    request.arrival_cycle, request.traffic_class = arrival_cycle, traffic_class
    number = decode(dram.layout, request.address, request.place)
    channel = dram.channels[number]
    if not channel.inputs[traffic_class].head:
        channel.head_arrival_cycle[traffic_class] = arrival_cycle
        if channel.queued[READS] + channel.queued[WRITES] <= dram.admit_limit:
            ask_cycle = max(arrival_cycle, channel.admit_free_cycle)
            channel.ask_cycle = min(channel.ask_cycle, ask_cycle)
            dram.due_cycle[number] = min(dram.due_cycle[number], ask_cycle)
    push(dram.request_lists, channel.inputs[traffic_class], item)


@kernel
def set_threshold(dram: Controllers, threshold: int, mode: int, cycle: int) -> None:
    """Channels that hold communication back ask again in `cycle`.

    The channels lag by up to a window of the main loop, so the others see it that much early.
    """
    if threshold > dram.arbiter.threshold or mode != dram.arbiter.mode:
        for number in range(len(dram.channels)):
            channel = dram.channels[number]
            planned_cycle = channel.ask_cycle
            plan_admission(dram, channel)
            channel.ask_cycle = min(planned_cycle, max(channel.ask_cycle, cycle))
            dram.due_cycle[number] = min(dram.due_cycle[number], channel.ask_cycle)
    dram.arbiter.threshold, dram.arbiter.mode = threshold, mode


@inline
def _wait_cycles(channel: Channel, traffic_class: int) -> int:
    since = max(channel.head_arrival_cycle[traffic_class], channel.served_cycle[traffic_class])
    return max(channel.cycle - since, 0)


@inline
def _ask(dram: Controllers, channel: Channel) -> int:
    view, arbiter = channel.shown, dram.arbiter
    alone = channel.head_arrival_cycle[Choice.COMMUNICATION] > channel.cycle
    if alone and arbiter.kind != Policy.USER:  # as every built-in policy would say
        return Choice.COMPUTE
    view.cycle = channel.cycle
    view.last_choice = channel.last_choice
    view.compute_waiting = channel.head_arrival_cycle[Choice.COMPUTE] <= channel.cycle
    view.communication_waiting = channel.head_arrival_cycle[Choice.COMMUNICATION] <= channel.cycle
    view.compute_wait_cycles = _wait_cycles(channel, Choice.COMPUTE)
    view.communication_wait_cycles = _wait_cycles(channel, Choice.COMMUNICATION)
    view.queued_reads = channel.queued[READS]
    view.queued_writes = channel.queued[WRITES]
    view.occupancy = view.queued_reads + (view.queued_writes if arbiter.count_writes else 0)
    view.threshold = arbiter.threshold
    view.mode = arbiter.mode
    view.starvation_cycles = arbiter.starvation_cycles
    view.wake_cycle = NEVER
    return choose(arbiter, view)


@kernel
def _hold(dram: Controllers, channel: Channel) -> None:
    """Ask again when a class arrives or starves, or when the policy says."""
    wake_cycle, limit = NEVER, dram.arbiter.starvation_cycles
    longest_wait = 0
    for traffic_class in range(2):
        waited = _wait_cycles(channel, traffic_class)
        longest_wait = max(longest_wait, waited)
        if channel.head_arrival_cycle[traffic_class] > channel.cycle:
            wake_cycle = min(wake_cycle, channel.head_arrival_cycle[traffic_class])
        elif waited <= limit:  # also one cycle past it, for a policy that tests with >
            wake_cycle = min(wake_cycle, channel.cycle + max(limit - waited, 1))
    if longest_wait < limit + PATIENCE_CYCLES:
        wake_cycle = min(wake_cycle, max(channel.shown.wake_cycle, channel.cycle + 1))
    channel.ask_cycle = wake_cycle
    channel.admit_free_cycle = channel.cycle + 1


@inline
def admit(dram: Controllers, channel: Channel) -> None:
    """Move the request that the arbiter picks to its bank, at one burst a cycle."""
    cycle, choice = channel.cycle, _ask(dram, channel)
    if choice == Choice.NONE or channel.head_arrival_cycle[choice] > cycle:
        _hold(dram, channel)
        return
    queue = channel.inputs[choice]
    item = pop(dram.request_lists, queue)
    request = dram.requests[item]
    following = dram.requests[queue.head].arrival_cycle
    channel.head_arrival_cycle[choice] = following if queue.head else NEVER
    prefetch(dram.requests[dram.request_lists.next[queue.head]])
    channel.served_cycle[choice] = cycle
    channel.last_choice = choice
    channel.admit_free_cycle = cycle + request.bursts
    channel.residency_cycles -= cycle * request.bursts
    if request.op != Op.READ:
        notify(dram, request.owner, cycle)
    channel.cycle = cycle + 1
    enqueue(dram, channel, item)
    plan_admission(dram, channel)
