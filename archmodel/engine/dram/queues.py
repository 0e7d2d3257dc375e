"""A channel's bank queues: which request each bank serves next, and in which direction."""

from archmodel.engine.core.lists import give_back, push, remove
from archmodel.engine.dram.address import same_place
from archmodel.engine.dram.offers import make_key, offer_column_command, offer_row_command, withdraw
from archmodel.engine.dram.pages import use_row
from archmodel.engine.dram.ranking import choose_by_rank
from archmodel.engine.dram.state import CLOSED, Channel, Controllers, Request
from archmodel.engine.dram.timing import Command
from archmodel.engine.jit import inline, kernel, lowest_bit, without_lowest_bit
from archmodel.plan.tables import Op

READS, WRITES = 0, 1


@inline
def _may_hold(channel: Channel, number: int, direction: int, row: int) -> bool:
    """Only for speed: most searches of a queue for a row would find nothing."""
    return channel.row_filters[2 * number + direction] >> (row & 63) & 1 != 0


@inline
def choose_request(dram: Controllers, channel: Channel, number: int) -> None:
    """Have the bank offer its next request.

    The rest is only for speed: `choose_by_rank` for FR-FCFS, which can stop at the first row hit.
    """
    bank = channel.banks[number]
    withdraw(channel, number)
    if dram.by_policy:
        choose_by_rank(dram, channel, number)
        return
    if channel.refreshing_banks >> number & 1:
        return

    oldest, item = 0, bank.queues[channel.direction].head
    while item:
        request = dram.requests[item]
        if not request.blockers:
            if request.place.row == bank.open_row:
                bank.request = item
                key = make_key(request.age, Command.RD + request.op, number)
                offer_column_command(dram, channel, number, key)
                return
            if not oldest:
                oldest = item
                may_hit = _may_hold(channel, number, channel.direction, bank.open_row)
                if not may_hit or bank.open_row == CLOSED or request.bypassed >= dram.age_cap:
                    break
        item = dram.request_lists.next[item]
    if oldest:
        bank.request = oldest
        command = Command.ACT if bank.open_row == CLOSED else Command.PRE
        key = make_key(dram.requests[oldest].age, command, number)
        offer_row_command(dram, channel, number, key)


@kernel
def choose_requests(dram: Controllers, channel: Channel, banks: int) -> None:
    while banks:
        choose_request(dram, channel, lowest_bit(banks))
        banks = without_lowest_bit(banks)


@inline
def choose_direction(dram: Controllers, channel: Channel) -> None:
    """Batch writes, since each turn of the bus costs cycles."""
    if not channel.queued[channel.direction ^ 1]:
        return
    reads = channel.queued[READS] - channel.blocked[READS]
    writes = channel.queued[WRITES] - channel.blocked[WRITES]
    if channel.direction == READS:
        if not writes:
            return
        urgent = channel.queued[WRITES] >= dram.write_high or channel.blocked[READS] > 0
        if reads and not (urgent and channel.reads_owed <= 0):
            return
        channel.drained = 0
    else:
        if not reads:
            return
        done = channel.queued[WRITES] <= dram.write_low and not channel.blocked[READS]
        capped = channel.drained >= dram.age_cap
        if writes and not (done or capped):
            return
        channel.reads_owed = reads if capped else 0
    channel.direction ^= 1
    choose_requests(dram, channel, channel.busy_banks[READS] | channel.busy_banks[WRITES])


@inline
def enqueue(dram: Controllers, channel: Channel, item: int) -> None:
    request = dram.requests[item]
    number, direction = request.place.bank, int(request.op != Op.READ)
    bank = channel.banks[number]
    channel.admitted += 1
    request.age = channel.admitted

    may_clash = _may_hold(channel, number, direction ^ 1, request.place.row)
    other = bank.queues[direction ^ 1].head if may_clash else 0
    while other:
        if same_place(request.place, dram.requests[other].place):
            dram.requests[other].blocks = True
            request.blockers += 1
        other = dram.request_lists.next[other]
    if request.blockers:
        channel.blocked[direction] += request.bursts

    push(dram.request_lists, bank.queues[direction], item)
    channel.row_filters[2 * number + direction] |= 1 << (request.place.row & 63)
    channel.queued[direction] += request.bursts
    channel.busy_banks[direction] |= 1 << number
    # Under FR-FCFS the newest request can only fill a gap, or pass a row command as a hit.
    misses = request.place.row != bank.open_row
    offering = channel.column_banks | (channel.row_banks if misses else 0)
    if direction == channel.direction and (not offering >> number & 1 or dram.by_policy):
        choose_request(dram, channel, number)
    choose_direction(dram, channel)


@kernel
def _unblock(dram: Controllers, channel: Channel, served: Request) -> None:
    direction = channel.direction ^ 1
    item = channel.banks[served.place.bank].queues[direction].head
    while item:
        request = dram.requests[item]
        if same_place(request.place, served.place):  # an earlier one would have blocked `served`
            request.blockers -= 1
            if not request.blockers:
                channel.blocked[direction] -= request.bursts
        item = dram.request_lists.next[item]


@inline
def dequeue_burst(dram: Controllers, channel: Channel, number: int) -> None:
    """Account for the burst that this bank has just served."""
    bank, direction = channel.banks[number], channel.direction
    item, queue = bank.request, bank.queues[direction]
    request = dram.requests[item]
    channel.queued[direction] -= 1
    if direction == READS:
        channel.reads_owed -= 1
    elif channel.queued[READS] > channel.blocked[READS]:
        channel.drained += 1

    changed = False
    if queue.head != item:
        oldest = queue.head
        while dram.requests[oldest].blockers:
            oldest = dram.request_lists.next[oldest]
        if oldest != item:
            dram.requests[oldest].bypassed += 1
            changed = dram.requests[oldest].bypassed >= dram.age_cap
    if not request.burst_mask:
        remove(dram.request_lists, queue, item)
        if not queue.head:
            channel.busy_banks[direction] &= ~(1 << number)
            channel.row_filters[2 * number + direction] = 0
        if request.blocks:
            _unblock(dram, channel, request)
        give_back(dram.request_lists, item)
        changed = True
    if dram.by_policy:
        use_row(dram, channel, number, request.burst_mask == 0)
        changed = True
    if changed:
        choose_request(dram, channel, number)
    choose_direction(dram, channel)
