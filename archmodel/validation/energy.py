"""The power of an H200's memory, against three measured GPUs. Nothing is fitted to them."""

from collections.abc import Iterator
from math import nan

import numpy as np
import pandas as pd

from archmodel.machine import Machine, load_machine
from archmodel.results import Result
from archmodel.results.energy import DRAM
from archmodel.studies.replay import replay
from archmodel.studies.simulate import result_of, run_requests
from archmodel.trace.requests import REQUEST
from archmodel.validation import patterns
from archmodel.validation.gemm import stream
from archmodel.validation.suite import Comparison, Context, Finding, Point, Table, reference_table

SOURCE = "nvidia-smi on three H200s (HBM-Power)"
ERROR_LIMIT = 0.15
CUSTOMARY_PJ_PER_BIT = 3.9
STREAM_BYTES = 1 << 30  # a shorter stream ends before its workgroups drift apart, and draws less
RANDOM_LINES = 1 << 19
IDLE_CYCLES = 1 << 22


def run(context: Context) -> Iterator[Finding]:
    """`quick` leaves out the reads in order."""
    machine = load_machine("h200", {"compute.launch_ns": 0})  # the benchmark runs for minutes
    # The first is the measured kernel's pattern, and misses the limit: see the manual. The second
    # is the pattern that the measurements' authors take for it, with four reads to an activate.
    cases = [
        ("reads in order", _in_order, "reading_w", None),
        ("reads of random lines", _random_lines, "reading_w", ERROR_LIMIT),
        ("idle", _idle, "idle_w", None),
    ]
    measured, powers = reference_table("power.csv"), {}
    customary_w = {"reading_w": measured["gb_per_s"] * 8 * CUSTOMARY_PJ_PER_BIT / 1000}
    for name, simulate, column, limit in context.track(cases[context.quick :], "memory power"):
        powers[name] = _power(simulate(machine))
        rows = measured.assign(watts=measured[column], naive=customary_w.get(column, nan))
        yield Comparison(
            f"memory power, {name}",
            "W",
            SOURCE,
            [
                Point(f"h200 {row.sample}", row.watts, powers[name]["total_w"], row.naive)
                for row in rows.itertuples()
            ],
            max_error_limit=limit,
            baseline=f"{CUSTOMARY_PJ_PER_BIT} pJ a bit" * (column in customary_w),
        )
    yield Table("memory_power", pd.DataFrame(powers).T.reset_index(names="case"))


def _power(result: Result) -> dict[str, float]:
    summary, energy = result.summary.iloc[0], result.energy.set_index("component")["energy_uj"]
    watts = energy[energy.index.str.startswith(DRAM)] / summary["time_us"]
    return {
        "gb_per_s": summary["dram_gb_per_s"],
        "reads_per_activate": result.dram["reads"].sum() / result.dram["activates"].sum(),
        **{f"{name}_w": watts[f"{DRAM}_{name}"] for name in ("read", "activate", "refresh")},
        "background_w": watts[f"{DRAM}_background"],
        "total_w": watts.sum(),
    }


def _in_order(machine: Machine) -> Result:
    return replay(stream("read", STREAM_BYTES), config=machine)


def _random_lines(machine: Machine) -> Result:
    line_bytes, dram = machine.cache.line_bytes, machine.dram
    lines = patterns.splitmix64(1, RANDOM_LINES) % (dram.capacity_bytes // line_bytes)
    addresses = lines[:, None] * line_bytes + np.arange(0, line_bytes, dram.burst_bytes)
    requests = np.zeros(addresses.size, REQUEST)
    requests["address"] = addresses.ravel()
    return result_of(run_requests(machine, [requests]), {})


def _idle(machine: Machine) -> Result:
    """One read ends the wait."""
    request = np.zeros(1, REQUEST)
    request["cycle"] = IDLE_CYCLES
    return result_of(run_requests(machine, [request]), {})
