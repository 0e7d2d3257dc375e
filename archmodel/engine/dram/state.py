"""The state of one GPU's memory controllers."""

from typing import Annotated

from archmodel.engine.arbiter.state import Arbiter, make_arbiter
from archmodel.engine.arbiter.views import ChannelView, Choice
from archmodel.engine.core.lists import NEVER, Lists, Queue, make_lists, make_room
from archmodel.engine.core.logs import DataEvent, Logs
from archmodel.engine.core.recorder import Recorder
from archmodel.engine.dram.address import AddressMap, Place, make_address_map
from archmodel.engine.dram.policies import (
    PagePolicy,
    Paging,
    RequestView,
    RowView,
    Scheduler,
    Scheduling,
)
from archmodel.engine.dram.timing import ByCommand, Gaps, make_gaps
from archmodel.engine.jit import I32, U8, Arena, Rows, Struct
from archmodel.machine.dram import MAX_BANKS, Dram
from archmodel.machine.model import Machine

CLOSED = -1
OPS = 3  # read, write and update
REQUEST_MARGIN = 2048  # a batch of 64 lines, each a fill and a write-back of 8 pieces


class Request(Struct):
    """Up to eight neighbouring bursts of one row."""

    address: int
    arrival_cycle: int
    age: int  # its number in the order of admission
    owner: I32  # named in its notice; 0 for no notice
    source: I32
    bypassed: I32  # bursts that passed it while it was its bank's oldest
    blockers: I32  # earlier requests to its address, in the other direction
    place: Place
    op: U8
    burst_mask: U8  # still to serve
    bursts: U8
    traffic_class: U8
    blocks: bool
    watched: bool


class Notice(Struct):
    """A read's last data has come, or a store has entered the bank queues."""

    owner: int
    cycle: int


class Bank(Struct):
    ready: ByCommand  # the first cycle for each command, from its channel's `origin_cycle`
    open_row: I32
    request: I32  # the one to serve next
    key: int  # its age, the command that it needs and the bank's number, packed
    queues: Annotated[Rows[Queue], 2]  # reads; writes and updates


class Page(Struct):
    """More about a bank's open row, for the policies."""

    bursts: int
    close_cycle: int
    shown: RowView


class BankGroup(Struct):
    ready: ByCommand


class Channel(Struct):
    ready: ByCommand
    banks: Rows[Bank]
    groups: Rows[BankGroup]
    row_filters: Rows[int]  # [2 * bank + direction]: a bit for each row that may be in that queue
    origin_cycle: int
    number: int
    cycle: int  # nothing more happens before it

    # The next of each kind of event. A stale one must be picked again.
    column_cycle: int
    column_key: int
    row_cycle: int
    row_key: int
    ask_cycle: int
    refresh_cycle: int
    closing_bank: int
    column_stale: bool
    row_stale: bool

    # Sets of banks, one bit each.
    column_banks: int
    row_banks: int
    open_banks: int
    fresh_banks: int  # opened, and not yet read or written
    refreshing_banks: int
    closing_banks: int  # whose row has a `close_cycle`
    spent_banks: int  # of those, the ones whose row may serve no more
    busy_banks: Annotated[Rows[int], 2]  # with requests, by direction

    # The bank queues, in bursts by direction.
    queued: Annotated[Rows[int], 2]
    blocked: Annotated[Rows[int], 2]
    direction: int  # 1 while writes drain
    drained: int  # bursts of this drain that reads have waited for
    reads_owed: int  # bursts to read before the next drain
    admitted: int

    # In front of the arbiter, by traffic class.
    inputs: Annotated[Rows[Queue], 2]
    head_arrival_cycle: Annotated[Rows[int], 2]
    served_cycle: Annotated[Rows[int], 2]
    admit_free_cycle: int
    last_choice: int

    window_ends: Annotated[Rows[int], 4]  # of the last four activates
    window_index: int
    refresh_phase_cycle: int

    bursts: Annotated[Rows[int], OPS]
    activates: int
    row_misses: int
    refreshes: int
    read_latency_cycles: int  # summed over bursts
    last_data_cycle: int
    residency_cycles: int  # departures less admissions, summed over bursts
    shown: ChannelView  # to the policy


class Controllers(Struct):
    channels: Rows[Channel]
    due_cycle: Rows[int]  # each channel's next work; an idle one catches up on refresh later
    requests: Rows[Request]
    request_lists: Lists
    payloads: Rows[DataEvent]  # of watched requests
    notices: Rows[Notice]
    notice_count: int
    gaps: Rows[Gaps]
    layout: AddressMap
    arbiter: Arbiter
    logs: Logs
    recorder: Recorder
    gpu: int
    bursts_by_source: Rows[int]  # [source * OPS + op]

    group_of: Annotated[Rows[U8], MAX_BANKS]  # by the bank's number
    other_stacks: Rows[int]  # by group: the groups of the other stack ids, one bit each
    shared_buses: bool
    admit_limit: int  # the most bursts queued that leave room for any request
    write_high: int
    write_low: int
    age_cap: int
    faw: int
    refi: int
    refreshes_per_refi: int
    per_bank_refresh: bool
    read_cycles: int  # from the command to the end of its data
    write_cycles: int

    runs_trains: bool
    by_policy: bool  # FR-FCFS with open rows has a faster way, and needs none of the rest
    scheduling: Scheduling
    paging: Paging
    request_views: Rows[RequestView]  # by channel
    pages: Rows[Page]  # [channel * banks + bank]


def _other_stacks(dram: Dram) -> list[int]:
    if dram.stack_ids == 1:
        return []
    stacks = [group // dram.groups_per_stack_id for group in range(dram.bank_groups)]
    masks = [sum(1 << g for g, other in enumerate(stacks) if other != own) for own in stacks]
    return [mask - (mask >> 63 << 64) for mask in masks]  # as signed words


def make_controllers(
    arena: Arena, machine: Machine, *, sources: int, request_bursts: int, logs: Logs
) -> Controllers:
    """`request_bursts` is the size of the largest request that will come."""
    dram, timing, requests = machine.dram, machine.dram.timing, 4 * REQUEST_MARGIN
    controllers = Controllers(
        channels=arena.rows(Channel, dram.channels),
        due_cycle=arena.holding(int, [NEVER] * dram.channels),
        requests=arena.rows(Request, requests + 1),
        request_lists=make_lists(arena, requests, REQUEST_MARGIN),
        payloads=arena.rows(DataEvent, requests + 1),
        notices=arena.rows(Notice, requests + 1),
        gaps=make_gaps(arena, dram),
        layout=make_address_map(dram),
        arbiter=make_arbiter(machine),
        logs=logs,
        bursts_by_source=arena.rows(int, sources * OPS),
        other_stacks=arena.holding(int, _other_stacks(dram)),
        shared_buses=dram.shared_buses,
        runs_trains=request_bursts > 1 and not len(logs.commands),
        admit_limit=dram.queue_entries - request_bursts,
        write_high=dram.write_high,
        write_low=dram.write_low,
        age_cap=dram.age_cap,
        faw=timing.faw,
        refi=timing.refi,
        refreshes_per_refi=dram.banks if dram.refresh == "per-bank" else 1,
        per_bank_refresh=dram.refresh == "per-bank",
        read_cycles=timing.cl + dram.burst_cycles,
        write_cycles=timing.cwl + dram.burst_cycles,
    )
    for number in range(dram.banks):
        controllers.group_of[number] = number % dram.bank_groups
    banks = arena.rows(Bank, dram.channels * dram.banks)
    banks.array["open_row"] = CLOSED
    groups = arena.rows(BankGroup, dram.channels * dram.bank_groups)
    filters = arena.rows(int, dram.channels * 2 * dram.banks)
    interval = timing.refi // controllers.refreshes_per_refi
    for number in range(dram.channels):
        channel = controllers.channels[number]
        channel.number = number
        channel.banks = banks.part(number * dram.banks, dram.banks)
        channel.groups = groups.part(number * dram.bank_groups, dram.bank_groups)
        channel.row_filters = filters.part(number * 2 * dram.banks, 2 * dram.banks)
        channel.column_cycle = channel.row_cycle = channel.ask_cycle = NEVER
        channel.head_arrival_cycle[0] = channel.head_arrival_cycle[1] = NEVER
        channel.last_choice = Choice.COMMUNICATION
        # Channels take turns, or the whole memory would pause at once.
        channel.refresh_phase_cycle = interval - interval * number // dram.channels
        channel.refresh_cycle = NEVER if dram.refresh == "none" else channel.refresh_phase_cycle
    return controllers


def schedule_by_policy(arena: Arena, dram: Controllers) -> None:
    """Call it once the policies are set."""
    if (dram.scheduling.kind, dram.paging.kind) != (Scheduler.FR_FCFS, PagePolicy.OPEN):
        dram.by_policy, dram.runs_trains = True, False
        dram.request_views = arena.rows(RequestView, len(dram.channels))
        dram.pages = arena.rows(Page, len(dram.channels) * dram.layout.banks)


def make_room_for_requests(arena: Arena, dram: Controllers) -> None:
    make_room(arena, dram.request_lists, dram.requests, dram.payloads, dram.notices)
