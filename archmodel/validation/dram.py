"""The memory controller alone, against DRAMsim3 and Ramulator. Nothing is fitted to them."""

from collections.abc import Iterator, Mapping
from statistics import fmean
from typing import Any

from archmodel.io.paths import shipped
from archmodel.machine import Machine, load_machine
from archmodel.studies.simulate import run_requests
from archmodel.validation import patterns
from archmodel.validation.suite import Comparison, Context, Finding, Point, reference_table

PEERS = "DRAMsim3 and Ramulator 2.1 (their mean)"
RAMULATOR = "Ramulator 2.1"
PIN_RATE = "pin rate"  # every burst follows the last without a gap
DEVICE_TOLERANCE = 0.02  # beyond the peers, where timing and not scheduling is the limit
LATENCY_TOLERANCE = REFRESH_TOLERANCE = 0.05
SATURATED_GAP_CYCLES, SATURATED_TOLERANCE = 5, 0.10  # there the queues' sizes show
IDLE_CYCLES = 500  # between two lone reads: long after the first, and before any refresh


def run(context: Context) -> Iterator[Finding]:
    """It takes about a second, so `quick` leaves nothing out."""
    yield from _throughput(context)
    yield _variants()
    unloaded = _unloaded()
    yield unloaded
    yield _latency_curve(context, unloaded.points[-1].reference)
    yield from _hbm3(context)


def channel(overrides: Mapping[str, Any] | None = None) -> Machine:
    return load_machine(shipped("validation") / "dram" / "channel.toml", overrides)


def _measure(machine: Machine, requests: patterns.Requests) -> dict[str, float]:
    (done,) = run_requests(machine, [requests]).values()
    return {name: float(column[0]) for name, column in done.outcome.gpus[0].channels.items()}


def _rows(table: str) -> list[Any]:
    return list(reference_table(f"dram/{table}.csv").itertuples())


def _peers(row: Any, quantity: str) -> tuple[float, float]:
    return getattr(row, f"dramsim3_{quantity}"), getattr(row, f"ramulator_{quantity}")


def _band(peers: tuple[float, float], tolerance: float) -> tuple[float, float]:
    return min(peers) * (1 - tolerance), max(peers) * (1 + tolerance)


def _throughput(context: Context) -> Iterator[Comparison]:
    machine, cycles, activates = channel(), [], []
    for row in context.track(_rows("throughput"), "dram patterns"):
        requests = patterns.pattern(row.pattern)
        ours = _measure(machine, requests)
        naive, band = len(requests) * machine.dram.burst_cycles, (row.low_cycles, row.high_cycles)
        cycles.append(Point(row.pattern, fmean(_peers(row, "cycles")), ours["cycles"], naive, band))
        activates.append(Point(row.pattern, fmean(_peers(row, "activates")), ours["activates"]))
    yield Comparison("time for 100,000 requests", "cycles", PEERS, cycles, baseline=PIN_RATE)
    yield Comparison("activates for 100,000 requests", "activates", PEERS, activates)


def _variants() -> Comparison:
    points = []
    for row in _rows("variants"):
        machine = channel({"dram": dict(text.split("=") for text in row.overrides.split())})
        requests, peers = patterns.pattern(row.pattern), _peers(row, "cycles")
        points.append(
            Point(
                f"{row.pattern}, {row.overrides.replace('timing.', '')}",
                fmean(peers),
                _measure(machine, requests)["cycles"],
                len(requests) * machine.dram.burst_cycles,
                _band(peers, DEVICE_TOLERANCE),
            )
        )
    return Comparison("time with other timings", "cycles", PEERS, points, baseline=PIN_RATE)


def _unloaded() -> Comparison:
    """A read of a closed bank, then of its open row, then of another row."""
    machine, points, before = channel(), [], 0
    requests = patterns.at(0, 0, row=[0, 0, 1], column=[0, 1, 0])
    requests["cycle"] = range(0, len(requests) * IDLE_CYCLES, IDLE_CYCLES)
    for count, row in enumerate(_rows("unloaded"), 1):
        total = round(count * _measure(machine, requests[:count])["mean_read_latency_cycles"])
        exact = row.latency_cycles, row.latency_cycles
        points.append(Point(row.case, row.latency_cycles, total - before, band=exact))
        before = total
    return Comparison("unloaded read latency", "cycles", PEERS, points)


def _latency_curve(context: Context, conflict_cycles: float) -> Comparison:
    machine, points = channel(), []
    for row in context.track(_rows("latency"), "dram latency"):
        gap, peers = int(row.pattern.rpartition("gap")[2]), _peers(row, "latency_cycles")
        ours = _measure(machine, patterns.paced_reads(gap))["mean_read_latency_cycles"]
        band = _band(
            peers, LATENCY_TOLERANCE if gap > SATURATED_GAP_CYCLES else SATURATED_TOLERANCE
        )
        load = 100 * machine.dram.burst_cycles / gap
        points.append(Point(row.pattern, fmean(peers), ours, conflict_cycles, band, x=load))
    return Comparison(
        "read latency under load",
        "cycles",
        PEERS,
        points,
        baseline="unloaded latency",
        x_label="random reads, % of the pin rate",
    )


def _hbm3(context: Context) -> Iterator[Comparison]:
    """Only reads have bands: with writes among them, the queues' arrangement is the limit."""
    path = shipped("validation") / "dram" / "hbm3-channel.toml"
    plain: list[Point] = []
    refreshed: list[Point] = []
    for row in context.track(_rows("hbm3-throughput"), "HBM3 patterns"):
        machine = load_machine(path, {"dram.refresh": row.refresh})
        requests = patterns.pattern(row.pattern, groups=machine.dram.bank_groups)
        ours, reads_only = _measure(machine, requests)["cycles"], not requests["op"].any()
        naive = len(requests) * machine.dram.burst_cycles
        if row.refresh == "none":
            theirs, tolerance, points = row.ramulator_cycles, DEVICE_TOLERANCE, plain
        else:
            theirs, tolerance, points = row.patched_ramulator_cycles, REFRESH_TOLERANCE, refreshed
        band = _band((theirs, theirs), tolerance) if reads_only else None
        points.append(Point(row.pattern, theirs, ours, naive, band))
    yield Comparison("HBM3 without refresh", "cycles", RAMULATOR, plain, baseline=PIN_RATE)
    source = f"{RAMULATOR}, patched to hold one bank"
    yield Comparison("HBM3 with per-bank refresh", "cycles", source, refreshed, baseline=PIN_RATE)
