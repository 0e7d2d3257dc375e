"""Fit a machine's link and collective keys so that simulated times meet measured ones.

Time is close to linear in each latency and in the inverse of each rate. So Gauss-Newton steps on
those, with slopes from simulations, converge in a few rounds. No formula stands in for the engine.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from archmodel.errors import require
from archmodel.machine import Machine, load_machine
from archmodel.studies.collective import Case

Times = NDArray[np.float64]
Simulate = Callable[[Machine, Sequence[Case]], Times]

MAX_ROUNDS = 6
SETTLED = 0.002  # a round that gains less than this in root mean square error is the last
PROBE_NS = 500  # how far a latency, and how much an inverse rate, move to show their slopes
PROBE_SHARE = 0.1
MAX_RATE_CHANGE = 2  # in one round
DAMPING = 1e-4  # the error that a probe's length is worth, so that a flat direction stays put
UNLIMITED_UNIT_GB_PER_S = 50  # where a fit starts if the machine sets no rate


class Parameter(NamedTuple):
    key: str
    cases: tuple[int, ...]  # those whose time it can change

    @property
    def is_rate(self) -> bool:
        return self.key.endswith("gb_per_s")

    @property
    def kind(self) -> str:
        """Parameters of one kind have no case in common, so one probe serves them all."""
        return self.key.rpartition(".")[2]


def choose_parameters(
    machine: Machine, cases: Sequence[Case], keep: Collection[str] = ()
) -> list[Parameter]:
    """Each protocol's points fix its own keys: the most telling first, and one for each point."""
    groups = defaultdict(list)
    for index, case in enumerate(cases):
        groups[case.protocol].append(index)
    most_gpus = max(case.gpus for case in cases)
    between_nodes = most_gpus > (machine.nodes.gpus_per_node or most_gpus)
    link = "nodes.gb_per_s" if between_nodes else "link.gb_per_s"
    parameters = []
    for protocol, members in groups.items():
        if protocol is None:
            keys = ["switch.reduce_gb_per_s", "switch.start_ns"]
        else:
            names = "start_ns", "unit_gb_per_s", "step_ns"
            keys = [f"collective.{protocol.lower()}.{name}" for name in names]
        if protocol == "Simple":
            keys.insert(0, link)
        for key in [key for key in keys if key not in keep][: len(members)]:
            parameters.append(Parameter(key, tuple(range(len(cases)) if key == link else members)))
    return parameters


def value_of(machine: Machine, key: str) -> float:
    value = reduce(getattr, key.split("."), machine)
    if value is None:
        return machine.link.gb_per_s if key.startswith("switch") else UNLIMITED_UNIT_GB_PER_S
    return float(value)  # type: ignore[arg-type]


def fit(
    machine: Machine,
    parameters: Sequence[Parameter],
    cases: Sequence[Case],
    measured_us: Times,
    simulate: Simulate,
) -> dict[str, float]:
    """The values with the least sum of squared relative errors."""
    solve = require("scipy.optimize", "calibrate").lsq_linear
    is_rate = np.array([parameter.is_rate for parameter in parameters])

    def values_at(point: Times) -> dict[str, float]:
        values = np.divide(1, point, out=point.copy(), where=is_rate)
        return {p.key: float(f"{value:.4g}") for p, value in zip(parameters, values, strict=True)}

    def errors_at(point: Times, chosen: Sequence[int] = range(len(cases))) -> Times:
        trial = load_machine(machine, values_at(point))
        return simulate(trial, [cases[index] for index in chosen]) / measured_us[list(chosen)] - 1

    point = np.array([value_of(machine, parameter.key) for parameter in parameters])
    point[is_rate] = 1 / point[is_rate]
    errors = errors_at(point)
    for _ in range(MAX_ROUNDS):
        probes = np.where(is_rate, point * PROBE_SHARE, PROBE_NS)
        slopes = np.zeros((len(cases), len(parameters)))  # for a move of one probe
        for kind, columns in _by_kind(parameters).items():
            rows = sorted({row for column in columns for row in parameters[column].cases})
            moved, change = point.copy(), np.zeros(len(cases))
            moved[columns] += probes[columns]
            if kind == "start_ns":  # it only delays all that follows
                change = PROBE_NS / 1e3 / measured_us
            else:
                change[rows] = errors_at(moved, rows) - errors[rows]
            for column in columns:
                members = list(parameters[column].cases)
                slopes[members, column] = change[members]
        lowest = np.where(is_rate, point / MAX_RATE_CHANGE, 0)
        highest = np.where(is_rate, point * MAX_RATE_CHANGE, np.inf)
        move = solve(
            np.vstack([slopes, DAMPING * np.eye(len(parameters))]),
            np.concatenate([-errors, np.zeros(len(parameters))]),
            bounds=((lowest - point) / probes, (highest - point) / probes),
            method="bvls",
        ).x
        gain = 0.0
        for length in (1, 0.5, 0.25):  # a step can overshoot where the bottleneck changes
            trial = np.maximum(point + length * move * probes, lowest)
            trial_errors = errors_at(trial)
            if (gain := _rms(errors) - _rms(trial_errors)) > 0:
                point, errors = trial, trial_errors
                break
        if gain < SETTLED:
            break
    return values_at(point)


def _by_kind(parameters: Sequence[Parameter]) -> Mapping[str, list[int]]:
    columns = defaultdict(list)
    for column, parameter in enumerate(parameters):
        columns[parameter.kind].append(column)
    return columns


def _rms(errors: Times) -> float:
    return float(np.sqrt(np.mean(errors**2)))
