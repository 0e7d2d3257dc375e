"""Drive the controllers alone, from a list of requests."""

from archmodel.engine.core.lists import NEVER, is_short
from archmodel.engine.dram.admission import new_request, submit
from archmodel.engine.dram.channel import run_channel
from archmodel.engine.dram.state import Controllers
from archmodel.engine.jit import Rows, Struct, entry, kernel

BLOCK_REQUESTS = 256  # submitted at a time: few enough to stay in the host's cache


class Arrival(Struct):
    """A row of `trace.requests.REQUEST`."""

    address: int
    op: int
    cycle: int


class Feed(Struct):
    requests: Rows[Arrival]
    position: int
    ended: bool  # no request follows these, so the channels may drain


@kernel
def _drain(dram: Controllers) -> None:
    for number in range(len(dram.channels)):
        while dram.due_cycle[number] < NEVER and not dram.logs.full:
            run_channel(dram, dram.channels[number], dram.due_cycle[number] + 1, False)


@entry
def feed_requests(dram: Controllers, feed: Feed) -> None:
    """A channel stops at its last known request, since the next could follow at once."""
    shift = dram.layout.burst_shift
    while True:
        for number in range(len(dram.channels)):
            run_channel(dram, dram.channels[number], NEVER, True)
        if dram.logs.full or is_short(dram.request_lists) or feed.position == len(feed.requests):
            break
        end = min(feed.position + BLOCK_REQUESTS, len(feed.requests))
        for index in range(feed.position, end):
            arrival = feed.requests[index]
            item = new_request(dram, arrival.address >> shift << shift, arrival.op, 1, 0)
            submit(dram, item, 0, arrival.cycle)
        feed.position = end
    if feed.ended and feed.position == len(feed.requests):
        _drain(dram)
        refresh_until(dram, last_data_cycle(dram))


@kernel
def last_data_cycle(dram: Controllers) -> int:
    cycle = 0
    for number in range(len(dram.channels)):
        cycle = max(cycle, dram.channels[number].last_data_cycle)
    return cycle


@kernel
def refresh_until(dram: Controllers, end_cycle: int) -> None:
    """Let idle channels catch up, at the end of a run."""
    for number in range(len(dram.channels)):
        run_channel(dram, dram.channels[number], end_cycle, False)
