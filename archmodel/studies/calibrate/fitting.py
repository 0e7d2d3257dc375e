"""Fit a machine's link and collective keys so that simulated times meet measured ones.

Time is close to linear in each latency, in the header and in the inverse of each rate. So
Gauss-Newton steps on those, with slopes from simulations, converge in a few rounds. No formula
stands in for the engine.
"""

from collections.abc import Callable, Collection, Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from archmodel.errors import require
from archmodel.machine import Machine, load_machine
from archmodel.studies.collective import Case

Times = NDArray[np.float64]
Simulate = Callable[[Machine, Sequence[Case]], Times]

MAX_ROUNDS = 8
SETTLED, CLOSE = 0.0005, 0.003  # the last round gains, or leaves, less root mean square error
PROBE_NS, PROBE_BYTES, PROBE_SHARE = 500, 8, 0.1  # how far a key moves to show its slope
MAX_RATE_CHANGE = 2  # in one round
DAMPING = 1e-3  # the error that a probe's length is worth, so that a flat direction stays put
UNLIMITED_UNIT_GB_PER_S = 50  # where a fit starts if the machine sets no rate
HEADER = "link.header_bytes"
NETWORK = ["nodes.gb_per_s", "nodes.post_ns", "nodes.latency_ns"]


def fit(
    machine: Machine,
    cases: Sequence[Case],
    measured_us: Times,
    simulate: Simulate,
    keep: Collection[str] = (),
) -> dict[str, float]:
    """Each protocol's points fix its own keys, one key at most for each point.

    Simple goes first: only its large messages show the link, on which the others depend. Points
    that span nodes go last, and fix nothing but the network.
    """
    per_node = machine.nodes.gpus_per_node
    across = [bool(per_node and case.gpus > per_node) for case in cases]
    rounds = [
        (
            _keys(machine, protocol, keep),
            [i for i, case in enumerate(cases) if case.protocol == protocol and not across[i]],
        )
        for protocol in ("Simple", "LL128", "LL", None)
    ]
    rounds.append((NETWORK, [index for index, spans in enumerate(across) if spans]))
    values: dict[str, float] = {}
    for candidates, members in rounds:
        if keys := [key for key in candidates if key not in keep][: len(members)]:
            trial, chosen = load_machine(machine, values), [cases[index] for index in members]
            values |= _least_squares(trial, keys, chosen, measured_us[members], simulate)
    return values


def _keys(machine: Machine, protocol: str | None, keep: Collection[str]) -> list[str]:
    """The most telling first. Only a collective in the switch has no protocol."""
    if protocol is None:
        return ["switch.reduce_gb_per_s", "switch.start_ns"]
    start, rate, step = (
        f"collective.{protocol.lower()}.{name}" for name in ("start_ns", "unit_gb_per_s", "step_ns")
    )
    if protocol != "Simple":
        return [start, rate, step] if protocol == "LL" else [rate, start, step]
    link = HEADER if "link.gb_per_s" in keep else "link.gb_per_s"
    if machine.collective.pass_size:  # a block's rate then follows from the latencies
        return [link, start, step]
    return [link, start, rate, step]


def value_of(machine: Machine, key: str) -> float:
    value = reduce(getattr, key.split("."), machine)
    if value is None:
        return machine.link.gb_per_s if key.startswith("switch") else UNLIMITED_UNIT_GB_PER_S
    return float(value)  # type: ignore[arg-type]


def _least_squares(
    machine: Machine,
    keys: Sequence[str],
    cases: Sequence[Case],
    measured_us: Times,
    simulate: Simulate,
) -> dict[str, float]:
    """The values with the least sum of squared relative errors."""
    is_rate = np.array([key.endswith("gb_per_s") for key in keys])
    lengths = np.array([PROBE_BYTES if key == HEADER else PROBE_NS for key in keys])
    least = np.array([key.endswith("latency_ns") for key in keys], float)  # a hop takes time

    def values_at(point: Times) -> dict[str, float]:
        values = np.divide(1, point, out=point.copy(), where=is_rate)
        return {
            key: float(f"{value:.4g}") if rate else round(value)
            for key, value, rate in zip(keys, values, is_rate, strict=True)
        }

    def errors_at(point: Times) -> Times:
        return simulate(load_machine(machine, values_at(point)), cases) / measured_us - 1

    point = np.array([value_of(machine, key) for key in keys])
    point[is_rate] = 1 / point[is_rate]
    errors = errors_at(point)
    for _ in range(MAX_ROUNDS):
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
        gain = 0.0
        for move in _moves(np.transpose(slopes), errors, bounds):
            trial = np.maximum(point + move * probes, lowest)
            trial_errors = errors_at(trial)
            if (gain := _rms(errors) - _rms(trial_errors)) > 0:
                point, errors = trial, trial_errors
                break
        if gain < SETTLED or _rms(errors) < CLOSE:
            break
    return values_at(point)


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
    return [together, together / 2, *sorted(alone, key=lambda move: _rms(errors + slopes @ move))]


def _rms(errors: Times) -> float:
    return float(np.sqrt(np.mean(errors**2)))
