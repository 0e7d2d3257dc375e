"""Fit a machine's link and collective keys so that simulated times meet measured ones.

Time is close to linear in each latency, in the header and in the inverse of each rate. So
Gauss-Newton steps on those, with slopes from simulations, converge in a few rounds. No formula
stands in for the engine.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import reduce

import numpy as np

from archmodel.collectives.runtime import IN_SWITCH
from archmodel.errors import require
from archmodel.machine import Machine, load_machine
from archmodel.machine.collective import MULTIMEM
from archmodel.studies.calibrate.measurements import Measurement
from archmodel.studies.calibrate.trials import Times, case_for, machine_for

Simulate = Callable[[Machine, Sequence[Measurement]], Times]

MAX_ROUNDS = 8
LEAST_GAIN = 0.002  # in root mean square error; simulated times are too rough to show less
PROBE_NS, PROBE_BYTES, PROBE_SHARE = 500, 8, 0.1  # how far a key moves to show its slope
MAX_RATE_CHANGE = 2  # in one round
DAMPING = 1e-3  # the error that a probe's length is worth, so that a flat direction stays put
UNLIMITED_UNIT_GB_PER_S = 50  # where a fit starts if the machine sets no rate
HEADER, REQUEST, NETWORK = "link.header_bytes", "link.request_bytes", "network"
IN_FLIGHT, IN_FLIGHT_GRAIN = "collective.multimem.in_flight", 256
# Simple goes first: only its large messages show the link, on which the others depend.
GROUPS = "Simple", "LL128", "LL", MULTIMEM, IN_SWITCH, NETWORK


def fit(
    machine: Machine,
    points: Sequence[Measurement],
    simulate: Simulate,
    keep: Collection[str] = (),
) -> dict[str, float]:
    """Each group of points fixes its own keys, one key at most for each point."""
    groups = defaultdict(list)
    for point in points:
        groups[_group(machine, point)].append(point)
    values: dict[str, float] = {}
    for name in filter(groups.__contains__, GROUPS):
        members = groups[name]
        stated = set.intersection(*({key for key, _ in point.settings} for point in members))
        free = [key for key in _keys(machine, name, keep) if key not in {*keep, *stated, *values}]
        if keys := free[: len(members)]:
            values |= _least_squares(load_machine(machine, values), keys, members, simulate)
    return values


def _group(machine: Machine, point: Measurement) -> str:
    if point.nodes > 1:
        return NETWORK
    is_multimem = machine_for(machine, point).collective.library == MULTIMEM
    return case_for(machine, point).protocol or (MULTIMEM if is_multimem else IN_SWITCH)


def _keys(machine: Machine, group: str, keep: Collection[str]) -> list[str]:
    """The most telling first."""
    if group == NETWORK:
        return ["nodes.gb_per_s", "nodes.post_ns", "nodes.latency_ns"]
    section = f"collective.{group.lower().replace('-', '_')}"
    start, rate, step = (f"{section}.{name}" for name in ("start_ns", "unit_gb_per_s", "step_ns"))
    if group in (MULTIMEM, IN_SWITCH):
        start = start if machine.switch.start_ns is None else "switch.start_ns"
        # Every sum in the switch is asked of every GPU, so these points show a request's cost.
        if group == MULTIMEM:
            return [start, REQUEST, IN_FLIGHT]
        return [rate, start, "switch.reduce_gb_per_s"]
    if group != "Simple":
        return [start, rate, step] if group == "LL" else [rate, start, step]
    links = ["link.gb_per_s", HEADER, *[REQUEST] * machine.collective.pull]
    link = [key for key in links if key not in keep][:1]  # these points cannot tell them apart
    if machine.collective.pass_size:  # a block's rate then follows from the latencies
        return [*link, start, step]
    return [*link, start, rate, step]


def value_of(machine: Machine, key: str) -> float:
    value = reduce(getattr, key.split("."), machine)
    if value is None and key.endswith("start_ns"):
        return machine.collective.simple.start_ns
    if value is None:
        return machine.link.gb_per_s if key.startswith("switch") else UNLIMITED_UNIT_GB_PER_S
    return float(value)  # type: ignore[arg-type]


def _least_squares(
    machine: Machine, keys: Sequence[str], points: Sequence[Measurement], simulate: Simulate
) -> dict[str, float]:
    """The values with the least sum of squared relative errors. They move only for a real gain."""
    measured_us = np.array([point.time_us for point in points])
    is_rate = np.array([key.endswith(("gb_per_s", IN_FLIGHT)) for key in keys])
    lengths = np.array([PROBE_BYTES if key in (HEADER, REQUEST) else PROBE_NS for key in keys])
    least = np.array([key.endswith("latency_ns") for key in keys], float)  # a hop takes time

    def values_at(point: Times) -> dict[str, float]:
        values = np.divide(1, point, out=point.copy(), where=is_rate)
        return {key: _rounded(key, value) for key, value in zip(keys, values, strict=True)}

    def errors_at(point: Times) -> Times:
        return simulate(load_machine(machine, values_at(point)), points) / measured_us - 1

    point = np.array([value_of(machine, key) for key in keys])
    point[is_rate] = 1 / point[is_rate]
    errors = errors_at(point)
    for _ in range(MAX_ROUNDS):
        if _rms(errors) < LEAST_GAIN:
            break
        probes = np.where(is_rate, point * PROBE_SHARE, lengths)
        slopes = [  # for a move of one probe; a start only delays all that follows
            PROBE_NS / 1e3 / measured_us
            if key.endswith("start_ns")
            else errors_at(point + probe) - errors
            for key, probe in zip(keys, np.diag(probes), strict=True)
        ]
        lowest = np.where(is_rate, point / MAX_RATE_CHANGE, least)
        highest = np.where(is_rate, point * MAX_RATE_CHANGE, np.inf)
        bounds = (lowest - point) / probes, (highest - point) / probes
        for move in _moves(np.transpose(slopes), errors, bounds):
            trial = np.maximum(point + move * probes, lowest)
            trial_errors = errors_at(trial)
            if _rms(errors) - _rms(trial_errors) > LEAST_GAIN:
                point, errors = trial, trial_errors
                break
        else:
            break
    return values_at(point)


def _rounded(key: str, value: float) -> float:
    if key == IN_FLIGHT:
        return IN_FLIGHT_GRAIN * round(value / IN_FLIGHT_GRAIN)
    return float(f"{value:.4g}") if key.endswith("gb_per_s") else round(value)


def _moves(slopes: Times, errors: Times, bounds: tuple[Times, Times]) -> list[Times]:
    """What to try, in probes: all keys together, half as far, then each alone, the best first.

    A step can overshoot where the bottleneck changes. And times are rough by about 1%, which
    misleads a step along keys that nearly cancel.
    """
    count = slopes.shape[1]
    solve = require("scipy.optimize", "calibrate").lsq_linear
    matrix = np.vstack([slopes, DAMPING * np.eye(count)])
    together = solve(matrix, np.concatenate([-errors, np.zeros(count)]), bounds, method="bvls").x
    alone = np.diag(np.clip(-errors @ slopes / (matrix**2).sum(axis=0), *bounds))

    def promised(move: Times) -> float:
        return _rms(errors) - _rms(errors + slopes @ move)

    moves = [
        together,
        together / 2,
        *sorted(alone if count > 1 else [], key=promised, reverse=True),
    ]
    return [move for move in moves if promised(move) > LEAST_GAIN]


def _rms(errors: Times) -> float:
    return float(np.sqrt(np.mean(errors**2)))
