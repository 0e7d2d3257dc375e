"""Simulate a measured point: its collective, on the machine as its test set it up."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from archmodel.machine import Machine, load_machine
from archmodel.studies.calibrate.measurements import Measurement
from archmodel.studies.collective import Case, plan_alone
from archmodel.studies.simulate import Progress, run_plans

Times = NDArray[np.float64]

NODE_KEY = "nodes.gpus_per_node"


def machine_for(machine: Machine, point: Measurement) -> Machine:
    settings = dict(point.settings)
    if point.states_nodes:
        settings[NODE_KEY] = point.gpus // point.nodes
    return load_machine(machine, settings) if settings else machine


def case_for(machine: Machine, point: Measurement) -> Case:
    """With the algorithm and the protocol that the library chooses."""
    return Case(point.collective, point.gpus, point.size_bytes).settled(machine_for(machine, point))


def simulated_us(
    machine: Machine,
    points: Sequence[Measurement],
    *,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Times:
    plans = {
        str(index): plan_alone(machine_for(machine, point), case_for(machine, point))
        for index, point in enumerate(points)
    }
    done = dict.fromkeys(plans, 0.0)
    total_bytes = sum(point.size_bytes for point in points)

    def advance(label: str, fraction: float) -> None:
        done[label] = fraction * points[int(label)].size_bytes / total_bytes
        if progress:
            progress("simulating", sum(done.values()))

    runs = run_plans(plans, jobs=jobs, progress=advance)
    return np.array([run.outcome.time_us for run in runs.values()])
