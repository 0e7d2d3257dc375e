"""A plain twin of one channel's controller: it ticks every cycle, and caches nothing.

It follows the scheduling rules of the manual, and takes its timing from the audit's table.
"""

from collections import deque
from dataclasses import dataclass, field

from archmodel.audit.rules import gaps

COMPUTE, COMMUNICATION = range(2)
LONG_AGO = -(10**9)
SCHEDULERS = {"fr-fcfs": lambda request, hits: not hits, "fcfs": lambda request, hits: 0}
PAGE_POLICIES = {"open": lambda hits: None, "closed": lambda hits: None if hits else 0}


@dataclass(eq=False)
class Request:
    arrival_cycle: int
    command: str  # RD, WR or UPD
    bank: tuple[int, int]  # its group, and its place in the group
    row: int
    column: int
    bursts: list[int] = field(default_factory=lambda: [0])  # still to serve, from `column`
    traffic_class: int = COMPUTE
    bypassed: int = 0

    @property
    def stores(self):
        return self.command != "RD"

    @property
    def place(self):
        return self.bank, self.row, self.column


class Twin:
    """`rank(request, hits)` and `close_after(waiting_hits)` replace the machine's policies."""

    def __init__(
        self,
        machine,
        channel,
        requests,
        *,
        request_bursts=1,
        threshold=None,
        rank=None,
        close_after=None,
    ):
        self.dram, self.arbiter, self.channel = machine.dram, machine.arbiter, channel
        self.request_bursts, self.threshold = request_bursts, threshold
        self.rank = rank or SCHEDULERS[self.dram.scheduler]
        self.close_after = close_after or PAGE_POLICIES[self.dram.page_policy]
        self.gaps = gaps(self.dram)
        groups, places = range(self.dram.bank_groups), range(self.dram.banks_per_group)
        self.banks = [(group, place) for place in places for group in groups]
        self.partner = None  # the twin that shares its command buses
        self.cycle = 0
        self.log = []  # (cycle, command, group, bank, row, column)

        self.inputs = [deque(r for r in requests if r.traffic_class == c) for c in range(2)]
        self.served_cycles = [0, 0]
        self.last_class = COMMUNICATION
        self.next_admission_cycle = 0

        self.queue = []  # oldest first
        self.draining = False
        self.drained = self.reads_owed = 0

        self.open_rows = {}
        self.close_cycles = {}  # by bank
        self.spent = set()
        self.issued = {}  # (command, scope, place): its last cycle
        self.activate_cycles = [LONG_AGO] * 4
        self.refreshing = []
        self.refreshes = 0
        self.read_latencies = []
        self.last_data_cycle = 0

    @property
    def busy(self):
        return bool(self.queue or any(self.inputs))

    def tick(self):
        self.hold_banks_for_refresh()
        self.column_command()
        if not self.refresh_command():
            self.row_command()
        self.admit()
        self.cycle += 1

    # Timing

    def scopes(self, bank):
        return {
            "bank": bank,
            "group": bank[0],
            "channel": None,
            "other stack ids": bank[0] // self.dram.groups_per_stack_id,
            "partner channel": None,
        }

    def may_issue(self, command, bank):
        window_cycle = self.activate_cycles[-4] + self.dram.timing.faw
        if command in ("ACT", "REFB") and self.cycle < window_cycle:
            return False
        places = self.scopes(bank)
        return all(
            self.issued.get((earlier, gap.scope, places[gap.scope]), LONG_AGO) + gap.cycles
            <= self.cycle
            for gap in self.gaps
            if command in gap.later.split()
            for earlier in gap.earlier.split()
        )

    def issue(self, command, bank, row=-1, column=-1):
        self.log.append((self.cycle, command, *bank, row, column))
        places = self.scopes(bank)
        for scope in ("bank", "group", "channel"):
            self.issued[command, scope, places[scope]] = self.cycle
        for stack in set(range(self.dram.stack_ids)) - {places["other stack ids"]}:
            self.issued[command, "other stack ids", stack] = self.cycle
        if self.partner:
            self.partner.issued[command, "partner channel", None] = self.cycle
        if command in ("ACT", "REFB"):
            self.activate_cycles.append(self.cycle)

    # Refresh

    def hold_banks_for_refresh(self):
        if self.dram.refresh == "none" or self.refreshing:
            return
        refi = self.dram.timing.refi
        turns = len(self.banks) if self.dram.refresh == "per-bank" else 1
        first_cycle = refi // turns - refi // turns * self.channel // self.dram.channels
        if self.cycle >= first_cycle + self.refreshes * refi // turns:
            self.refreshing = self.banks[self.refreshes % turns :: turns]

    def refresh_command(self):
        """Close the held banks together, then refresh them. Returns whether it used the bus."""
        if not self.refreshing:
            return False
        if still_open := [bank for bank in self.refreshing if bank in self.open_rows]:
            if not all(self.may_issue("PRE", bank) for bank in still_open):
                return False
            for bank in still_open:
                self.precharge(bank)
            return True
        per_bank = self.dram.refresh == "per-bank"
        command = ("REFB", self.refreshing[0]) if per_bank else ("REF", (-1, -1))
        if not self.may_issue(*command):
            return False
        self.issue(*command)
        self.refreshes += 1
        self.refreshing = []
        return True

    def precharge(self, bank):
        self.issue("PRE", bank)
        del self.open_rows[bank]
        self.close_cycles.pop(bank, None)
        self.spent.discard(bank)

    # Scheduling

    def is_blocked(self, request):
        """Reads and stores of one address keep their order."""
        older = self.queue[: self.queue.index(request)]
        return any(o.stores != request.stores and o.place == request.place for o in older)

    def eligible(self, stores):
        return [r for r in self.queue if r.stores == stores and not self.is_blocked(r)]

    def hits(self, request):
        return self.open_rows.get(request.bank) == request.row

    def order(self, request):
        return self.rank(request, self.hits(request)), self.queue.index(request)

    def candidates(self):
        """Each bank's next request: its best ranked, unless too many have passed its oldest."""
        eligible, chosen = self.eligible(self.draining), []
        for bank in {request.bank for request in eligible} - set(self.refreshing) - self.spent:
            own = [request for request in eligible if request.bank == bank]
            best = min(own, key=self.order) if own[0].bypassed < self.dram.age_cap else own[0]
            chosen.append(best)
        return sorted(chosen, key=self.order)

    def row_command(self):
        for request in self.candidates():
            if request.bank not in self.open_rows:
                if self.may_issue("ACT", request.bank):
                    self.open_rows[request.bank] = request.row
                    return self.issue("ACT", request.bank, request.row)
            elif not self.hits(request) and self.may_issue("PRE", request.bank):
                return self.precharge(request.bank)
        in_use = {request.bank for request in self.candidates() if self.hits(request)}
        for bank in self.banks:
            is_due = self.close_cycles.get(bank, self.cycle + 1) <= self.cycle
            if is_due and bank not in {*in_use, *self.refreshing} and self.may_issue("PRE", bank):
                return self.precharge(bank)

    def column_command(self):
        for request in self.candidates():
            if self.hits(request) and self.may_issue(request.command, request.bank):
                return self.serve(request)

    def serve(self, request):
        column = request.column + request.bursts.pop(0)
        self.issue(request.command, request.bank, request.row, column)
        latency = self.dram.timing.cwl if request.stores else self.dram.timing.cl
        self.last_data_cycle = self.cycle + latency + self.dram.burst_cycles
        if request.stores:
            self.drained += bool(self.eligible(stores=False))
        else:
            self.reads_owed -= 1
            self.read_latencies.append(self.last_data_cycle - request.arrival_cycle)
        oldest = next(r for r in self.eligible(request.stores) if r.bank == request.bank)
        oldest.bypassed += oldest is not request
        self.close_cycles.pop(request.bank, None)
        if not request.bursts:
            self.queue.remove(request)
            cycles = self.close_after(
                sum(r.bank == request.bank and self.hits(r) for r in self.queue)
            )
            if cycles is not None:
                self.close_cycles[request.bank] = self.cycle + cycles
            if cycles == 0:
                self.spent.add(request.bank)
        self.choose_direction()

    def queued_bursts(self, stores):
        return sum(len(request.bursts) for request in self.queue if request.stores == stores)

    def choose_direction(self):
        reads, writes = self.eligible(stores=False), self.eligible(stores=True)
        a_read_is_blocked = any(not r.stores and self.is_blocked(r) for r in self.queue)
        queued_writes = self.queued_bursts(stores=True)
        if not self.draining:
            urgent = queued_writes >= self.dram.write_high or a_read_is_blocked
            if writes and (not reads or (urgent and self.reads_owed <= 0)):
                self.draining, self.drained = True, 0
        elif reads:
            enough = queued_writes <= self.dram.write_low and not a_read_is_blocked
            capped = self.drained >= self.dram.age_cap
            if not writes or enough or capped:
                self.draining = False
                self.reads_owed = sum(len(read.bursts) for read in reads) if capped else 0

    # Admission

    def admit(self):
        queued = self.queued_bursts(stores=False) + self.queued_bursts(stores=True)
        has_room = queued + self.request_bursts <= self.dram.queue_entries
        if not has_room or self.cycle < self.next_admission_cycle:
            return
        chosen = self.arbitrate()
        if chosen is not None:
            request = self.inputs[chosen].popleft()
            self.queue.append(request)
            self.last_class, self.served_cycles[chosen] = chosen, self.cycle
            self.next_admission_cycle = self.cycle + len(request.bursts)
            self.choose_direction()

    def arbitrate(self):
        heads = {c: queue[0].arrival_cycle for c, queue in enumerate(self.inputs) if queue}
        waiting = [c for c, arrival_cycle in heads.items() if arrival_cycle <= self.cycle]
        if len(waiting) == 2 and self.arbiter.policy == "round-robin":
            return 1 - self.last_class
        if COMMUNICATION in waiting and self.arbiter.policy == "threshold":
            waited = self.cycle - max(heads[COMMUNICATION], self.served_cycles[COMMUNICATION])
            if waited * 1000 >= self.arbiter.starvation_ns * self.dram.clock_mhz:
                return COMMUNICATION
            occupancy = self.queued_bursts(stores=False)
            occupancy += self.queued_bursts(stores=True) if self.arbiter.count_writes else 0
            if occupancy >= self.threshold:
                waiting.remove(COMMUNICATION)
        return min(waiting, default=None)


def run_twins(twins):
    """Until the last data beat of any of them."""
    if twins[0].dram.shared_buses:
        for twin in twins:
            twin.partner = twins[twin.channel ^ 1]
    while any(twin.busy or twins[0].cycle < twin.last_data_cycle for twin in twins):
        for twin in twins:
            twin.tick()
