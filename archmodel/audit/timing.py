"""Check a log of DRAM commands against the timing rules, bank states and refresh deadlines."""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

from archmodel.audit.compiled import compiled
from archmodel.audit.rules import gaps
from archmodel.machine.dram import Dram
from archmodel.plan.events import COMMAND, COMMAND_NAMES
from archmodel.plan.outcome import Outcome

ACT, PRE, RD, WR, UPD, REF, REFB = range(len(COMMAND_NAMES))
SCOPES = ("bank", "group", "channel", "other stack ids", "partner channel")
OTHER_STACKS, PARTNER = 3, 4
POSTPONED_REFRESHES = 8  # the most that JEDEC allows
NEVER = -(1 << 60)
CLOSED = -1

# What a command can do wrong besides coming early. The gaps are numbered after these.
FAULTS = (
    "names no command, bank, row or column of this machine",
    "is out of cycle order",
    "shares the row command bus with another command",
    "breaks tFAW: it is the fifth activate in the window",
    "needs a closed bank",
    "needs an open bank",
    "names a row that is not the open one",
    "finds a bank past its refresh deadline (tREFI)",
    "is a refresh of the wrong kind for this machine",
)
NO_SUCH, ORDER, ROW_BUS, FAW, IS_OPEN, IS_CLOSED, WRONG_ROW, DEADLINE, WRONG_REFRESH = range(9)
FIRST_GAP = len(FAULTS)

RULE = np.dtype([(name, np.int64) for name in ("earlier", "scope", "cycles", "fault")])
BANK = np.dtype([(name, np.int64) for name in ("open_row", "refreshes", "deadline")])
CHANNEL = np.dtype(
    [(name, np.int64) for name in ("cycle", "row_cycle", "row_command", "closing_all", "deadline")]
)


class _Device(NamedTuple):
    groups: int
    groups_per_stack: int
    shared_buses: bool
    banks_per_group: int
    rows: int
    columns: int
    faw: int
    refi: int
    refresh_command: int  # REF, REFB, or -1 for none
    rules: NDArray[np.void]  # of RULE, sorted by the later command
    first_rule: NDArray[np.int64]  # [later command]


class _History(NamedTuple):
    """Each array is indexed by GPU and channel first."""

    channels: NDArray[np.void]  # of CHANNEL
    banks: NDArray[np.void]  # [bank] of BANK
    last_cycle: NDArray[np.int64]  # [scope, bank, group, stack id or 0, command]
    activate_cycles: NDArray[np.int64]  # [4], a ring
    counts: NDArray[np.int64]  # [command]


class _Faults(NamedTuple):
    counts: NDArray[np.int64]  # [fault]
    first: NDArray[np.void]  # [fault] of COMMAND
    early_cycles: NDArray[np.int64]  # [fault], of the first


class TimingAudit:
    def __init__(self, dram: Dram, gpus: int = 1) -> None:
        self._dram = dram
        self._gaps = gaps(dram)
        self._device = self._describe(dram)
        shape = gpus, dram.channels
        self._history = history = _History(
            np.zeros(shape, CHANNEL),
            np.zeros((*shape, dram.banks), BANK),
            np.full((*shape, len(SCOPES), dram.banks, len(COMMAND_NAMES)), NEVER),
            np.full((*shape, 4), NEVER),
            np.zeros((*shape, len(COMMAND_NAMES)), np.int64),
        )
        deadline = (POSTPONED_REFRESHES + 1) * dram.timing.refi
        history.channels["row_cycle"] = NEVER
        history.channels["deadline"] = -NEVER if dram.refresh == "none" else deadline
        history.banks["deadline"] = deadline
        history.banks["open_row"] = CLOSED
        kinds = FIRST_GAP + len(self._gaps)
        self._faults = _Faults(
            np.zeros(kinds, np.int64), np.zeros(kinds, COMMAND), np.zeros(kinds, np.int64)
        )

    def _describe(self, dram: Dram) -> _Device:
        code = COMMAND_NAMES.index
        rules = sorted(
            (code(later), code(earlier), SCOPES.index(gap.scope), gap.cycles, fault)
            for fault, gap in enumerate(self._gaps, FIRST_GAP)
            for earlier in gap.earlier.split()
            for later in gap.later.split()
            if gap.cycles
        )
        return _Device(
            dram.bank_groups,
            dram.groups_per_stack_id,
            dram.shared_buses,
            dram.banks_per_group,
            dram.rows,
            dram.row_bytes // dram.burst_bytes,
            int(dram.timing.faw),
            int(dram.timing.refi),
            {"all-bank": REF, "per-bank": REFB, "none": -1}[dram.refresh],
            np.array([rule[1:] for rule in rules], RULE),
            np.searchsorted([rule[0] for rule in rules], np.arange(len(COMMAND_NAMES) + 1)),
        )

    @property
    def commands(self) -> int:
        return int(self._history.counts.sum())

    def feed(self, commands: NDArray[np.void]) -> None:
        _check(np.ascontiguousarray(commands, COMMAND), self._device, self._history, self._faults)

    def violations(self) -> list[str]:
        """What the commands so far did wrong: the first case of each kind."""
        return [self._explain(fault) for fault in np.flatnonzero(self._faults.counts).tolist()]

    def finish(self, outcome: Outcome) -> list[str]:
        """Also check that the log is the whole run, and that refresh went on to its end."""
        found = self.violations()
        end_cycle = int(outcome.time_us * self._dram.clock_mhz)
        for gpu, channel in np.argwhere(self._history.channels["deadline"] < end_cycle)[:1]:
            found.append(
                f"timing: GPU {gpu}, channel {channel}: the run ends in cycle {end_cycle} "
                "with a bank past its refresh deadline (tREFI)"
            )
        for column, command in (("reads", RD), ("writes", WR), ("updates", UPD)):
            counted = np.array([gpu.channels[column] for gpu in outcome.gpus])
            logged = self._history.counts[..., command]
            for gpu, channel in np.argwhere(counted != logged)[:1]:
                found.append(
                    f"timing: GPU {gpu}, channel {channel}: {counted[gpu, channel]} {column} were "
                    f"retired, but {logged[gpu, channel]} {COMMAND_NAMES[command]} commands issued"
                )
        return found

    def _explain(self, fault: int) -> str:
        command, count = self._faults.first[fault], self._faults.counts[fault]
        if fault < FIRST_GAP:
            cause = FAULTS[fault]
        else:
            gap = self._gaps[fault - FIRST_GAP]
            cause = (
                f"breaks {gap.name}: {gap.cycles - self._faults.early_cycles[fault]} cycles after "
                f"{' or '.join(gap.earlier.split())} in its {gap.scope}, not {gap.cycles}"
            )
        name = dict(enumerate(COMMAND_NAMES)).get(int(command["command"]), "a command")
        bank = f" to bank {command['group']}.{command['bank']}" if command["bank"] >= 0 else ""
        return (
            f"timing: GPU {command['gpu']}, channel {command['channel']}, "
            f"cycle {command['cycle']}: {name}{bank} {cause}"
            + (f" (and {count - 1:,} more)" if count > 1 else "")
        )


@compiled
def _check(log: NDArray[np.void], device: _Device, history: _History, faults: _Faults) -> None:
    channels, banks, last_cycle, activate_cycles, counts = history
    rules, first_rule = device.rules, device.first_rule
    for entry in log:
        if not _exists(entry, device, channels.shape):
            _record(faults, NO_SUCH, entry, 0)
            continue
        gpu, at, kind, cycle = entry["gpu"], entry["channel"], entry["command"], entry["cycle"]
        group = 0 if kind == REF else entry["group"]
        bank = 0 if kind == REF else group * device.banks_per_group + entry["bank"]
        stack = group // device.groups_per_stack
        places = (bank, group, 0, stack, 0)  # for each of SCOPES

        for index in range(first_rule[kind], first_rule[kind + 1]):
            rule = rules[index]
            before = last_cycle[gpu, at, rule["scope"], places[rule["scope"]], rule["earlier"]]
            is_one_command = (
                kind == rule["earlier"] == PRE and cycle == before and rule["scope"] != PARTNER
            )  # a precharge-all, which `_use_channel` checks
            if cycle < before + rule["cycles"] and not is_one_command:
                _record(faults, rule["fault"], entry, before + rule["cycles"] - cycle)
        for scope in range(OTHER_STACKS):
            last_cycle[gpu, at, scope, places[scope], kind] = cycle
        for other in range((device.groups - 1) // device.groups_per_stack + 1):
            if other != stack:
                last_cycle[gpu, at, OTHER_STACKS, other, kind] = cycle
        if device.shared_buses:
            last_cycle[gpu, at ^ 1, PARTNER, 0, kind] = cycle

        if kind in (ACT, REFB):
            oldest = (counts[gpu, at, ACT] + counts[gpu, at, REFB]) % 4
            if cycle < activate_cycles[gpu, at, oldest] + device.faw:
                _record(faults, FAW, entry, 0)
            activate_cycles[gpu, at, oldest] = cycle
        counts[gpu, at, kind] += 1

        channel = channels[gpu, at]
        for fault in (_use_channel(entry, channel), _use_bank(entry, banks[gpu, at, bank])):
            if fault >= 0:
                _record(faults, fault, entry, 0)
        if kind in (REF, REFB):
            _refresh(entry, device, channel, banks[gpu, at], bank, faults)


@register_jitable
def _exists(entry: np.void, device: _Device, shape: tuple[int, ...]) -> bool:
    kind = entry["command"]
    if not (0 <= entry["gpu"] < shape[0] and 0 <= entry["channel"] < shape[1]):
        return False
    if not ACT <= kind <= REFB:
        return False
    if kind == REF:
        return True
    if not (0 <= entry["group"] < device.groups and 0 <= entry["bank"] < device.banks_per_group):
        return False
    if kind in (PRE, REFB):
        return True
    return 0 <= entry["row"] < device.rows and (
        kind == ACT or 0 <= entry["column"] < device.columns
    )


@register_jitable
def _use_channel(entry: np.void, channel: np.void) -> int:
    """The order, the row command bus and the refresh deadline. Returns a fault, or -1."""
    kind, cycle, fault = entry["command"], entry["cycle"], -1
    if cycle < channel["cycle"]:
        return ORDER
    channel["cycle"] = cycle
    if cycle > channel["deadline"]:
        fault = DEADLINE
    if kind in (RD, WR, UPD):
        return fault
    if cycle != channel["row_cycle"]:
        if channel["closing_all"] and kind != REF:
            fault = ROW_BUS
        channel["closing_all"] = False
    elif kind == PRE and channel["row_command"] == PRE:
        channel["closing_all"] = True  # one precharge-all, which only a REF may follow
    else:
        fault = ROW_BUS
    channel["row_cycle"], channel["row_command"] = cycle, kind
    return fault


@register_jitable
def _use_bank(entry: np.void, bank: np.void) -> int:
    """The open row. Returns a fault, or -1."""
    kind, open_row = entry["command"], bank["open_row"]
    if kind in (REF, REFB):
        return -1
    if kind == ACT:
        bank["open_row"] = entry["row"]
        return -1 if open_row == CLOSED else IS_OPEN
    if open_row == CLOSED:
        return IS_CLOSED
    if kind == PRE:
        bank["open_row"] = CLOSED
        return -1
    return -1 if entry["row"] == open_row else WRONG_ROW


@register_jitable
def _refresh(
    entry: np.void,
    device: _Device,
    channel: np.void,
    banks: NDArray[np.void],
    named: int,
    faults: _Faults,
) -> None:
    if entry["command"] != device.refresh_command:
        _record(faults, WRONG_REFRESH, entry, 0)
        return
    channel["deadline"] = -NEVER
    for index in range(len(banks)):
        bank = banks[index]
        if entry["command"] == REF or index == named:
            if bank["open_row"] != CLOSED:
                _record(faults, IS_OPEN, entry, 0)
            bank["refreshes"] += 1
            # Neither the gap to the next refresh nor the number owed may grow past the allowance.
            paid_until = min(entry["cycle"], bank["refreshes"] * device.refi)
            bank["deadline"] = paid_until + (POSTPONED_REFRESHES + 1) * device.refi
        channel["deadline"] = min(channel["deadline"], bank["deadline"])


@register_jitable
def _record(faults: _Faults, fault: int, entry: np.void, early_cycles: int) -> None:
    if faults.counts[fault] == 0:
        faults.first[fault] = entry
        faults.early_cycles[fault] = early_cycles
    faults.counts[fault] += 1
