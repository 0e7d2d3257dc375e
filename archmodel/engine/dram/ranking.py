"""Choose a bank's next request by asking the scheduler about each one in its queue."""

from archmodel.engine.dram.address import same_place
from archmodel.engine.dram.offers import AGE_BITS, make_key, offer_column_command, offer_row_command
from archmodel.engine.dram.pages import forget_row, page_of
from archmodel.engine.dram.policies import rank_of
from archmodel.engine.dram.state import CLOSED, Channel, Controllers, Request
from archmodel.engine.dram.timing import Command
from archmodel.engine.jit import inline, kernel
from archmodel.plan.tables import Op, TrafficClass


@kernel
def _rank(dram: Controllers, channel: Channel, request: Request) -> int:
    view, number = dram.request_views[channel.number], request.place.bank
    view.cycle, view.arrival_cycle = channel.cycle, request.arrival_cycle
    view.channel, view.bank, view.row = channel.number, number, request.place.row
    view.row_hit = request.place.row == channel.banks[number].open_row
    view.row_bursts = page_of(dram, channel, number).bursts
    view.is_store = request.op != Op.READ
    view.is_communication = request.traffic_class == TrafficClass.COMMUNICATION
    return rank_of(dram.scheduling, view)


@inline
def _offer(dram: Controllers, channel: Channel, number: int, item: int, rank: int) -> None:
    """Stores to one address keep their order, so an older one goes in this one's place."""
    bank = channel.banks[number]
    bank.request = bank.queues[channel.direction].head
    while not same_place(dram.requests[bank.request].place, dram.requests[item].place):
        bank.request = dram.request_lists.next[bank.request]
    request = dram.requests[bank.request]
    order = rank << AGE_BITS | request.age & ((1 << AGE_BITS) - 1)
    if request.place.row == bank.open_row:
        key = make_key(order, Command.RD + request.op, number)
        offer_column_command(dram, channel, number, key)
    else:
        command = Command.ACT if bank.open_row == CLOSED else Command.PRE
        offer_row_command(dram, channel, number, make_key(order, command, number))


@kernel
def choose_by_rank(dram: Controllers, channel: Channel, number: int) -> None:
    """No scheduler can stall a bank: the age cap holds, and a row is used before it is closed."""
    bank = channel.banks[number]
    channel.row_stale = True
    if bank.open_row == CLOSED:
        forget_row(dram, channel, number)
    if (channel.refreshing_banks | channel.spent_banks) >> number & 1:
        return

    best = best_rank = opener = opener_rank = 0
    item = bank.queues[channel.direction].head
    while item:
        request = dram.requests[item]
        if not request.blockers:
            rank = _rank(dram, channel, request)
            if not best and request.bypassed >= dram.age_cap:
                best, best_rank = item, rank
                break
            if not best or rank < best_rank:
                best, best_rank = item, rank
            if item == bank.request and request.place.row == bank.open_row:
                opener, opener_rank = item, rank
        item = dram.request_lists.next[item]
    is_unused = opener and channel.fresh_banks >> number & 1
    if is_unused and dram.requests[best].place.row != bank.open_row:
        best, best_rank = opener, opener_rank
    if best:
        _offer(dram, channel, number, best, best_rank)
