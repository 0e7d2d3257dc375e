"""Print the manual's tables of speed. Rates of ours and of the peers come from one run."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import benchmark_peers
import click
import numpy as np
from numpy.typing import NDArray

import archmodel
from archmodel import engine
from archmodel.plan.scale.choice import model_of
from archmodel.schemes import build_plan, default_schemes
from archmodel.studies.inputs import find_trace
from archmodel.studies.pool import available_cores
from archmodel.trace.hdf5 import read_trace
from archmodel.trace.model import ALL_REDUCE
from archmodel.validation.dram import channel
from archmodel.validation.patterns import BURST_BYTES, paced_reads, pattern

HEADLINE = "fc2_8way.h5"
PARTS = ("controller", "machine", "commands", "growth")
MACHINES, SCALE = ("t3-paper", "h100"), 8
Peers = dict[str, Callable[..., float]]
Rates = dict[str, Callable[[], float]]


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def header(*names: str) -> None:
    print()
    row(*names)
    print("|---" * len(names) + "|")


def requests_for(name: str, channels: int) -> NDArray[np.void]:
    """Every channel gets the pattern, cut so that all together get about as many requests."""
    requests = np.repeat(pattern(name, 100_000 // min(channels, 16)), channels)
    requests["address"] *= channels
    requests["address"] += np.arange(len(requests)) % channels * BURST_BYTES
    return requests


def controller_rates(name: str, channels: int, peers: Peers) -> Rates:
    machine, requests = channel({"dram.channels": channels}), requests_for(name, channels)
    cycles = int(engine.run_requests(machine, [requests]).gpus[0].channels["cycles"].max())

    def ours() -> float:
        began, copies = time.thread_time(), 30  # as long a run as a peer's
        engine.run_requests(machine, [requests] * copies)
        return copies * len(requests) / (time.thread_time() - began)

    def theirs(peer: Callable[..., float]) -> float:
        with tempfile.TemporaryDirectory() as folder:
            return peer(machine.dram, requests, cycles, Path(folder))

    return {"archmodel": ours} | {name: partial(theirs, peer) for name, peer in peers.items()}


def measure(rates: Rates, rounds: int, copies: int = 1) -> dict[str, float]:
    """Each tool's median. They take turns, to meet a shared host alike."""
    seen: dict[str, list[float]] = {name: [] for name in rates}
    with ThreadPoolExecutor(copies) as pool:
        for _ in range(rounds):
            for name, rate in rates.items():
                running = [pool.submit(rate) for _ in range(copies)]
                seen[name].append(sum(copy.result() for copy in running))
    return {name: median(values) for name, values in seen.items()}


def controller(peers: Peers, rounds: int, core_counts: list[int]) -> None:
    header("Pattern", "Channels", "Cores", "archmodel", *peers, "Ratio to the faster peer")
    for cores in core_counts:
        for channels in (1, 32):
            for name in ("seq_read", "rw_2to1", "rand_read"):
                rates = measure(controller_rates(name, channels, peers), rounds, cores)
                ours, *theirs = rates.values()
                ratio = f"{ours / max(theirs):.0f}" if theirs else ""
                row(name, channels, cores, *(f"{r / 1e6:.3g}" for r in rates.values()), ratio)


def machine_rate(config: str, scale: int, cores: int) -> Callable[[], float]:
    """A scale model is credited with the requests of the whole machine that it estimates."""
    trace, machine = read_trace(find_trace(HEADLINE)), archmodel.load_machine(config)
    plans = [build_plan(name, trace, machine, ALL_REDUCE) for name in default_schemes(True)]
    models = [model_of(plan, scale) for plan in plans]
    if refusals := [model.refusal for model in models if model.refusal]:
        raise SystemExit(f"{config}: {refusals[0]}")
    clock = time.process_time if cores == 1 else time.perf_counter

    def rate() -> float:
        began = clock()
        with ThreadPoolExecutor(1 if cores == 1 else len(plans)) as pool:
            runs = pool.map(lambda model: model.run(engine.run).outcome, models)
            dram_bytes = sum(run.gpus[0].dram_bytes.sum() for run in runs)
        return float(dram_bytes / machine.dram.burst_bytes / (clock() - began))

    return rate


def whole_machine(peers: Peers, rounds: int, cores: list[int]) -> None:
    archmodel.replay(gemm="64x64x64")  # loads the engine
    cases = [(config, scale, 1) for scale in (1, SCALE) for config in MACHINES]
    rates: Rates = {}
    for config, scale, count in [*cases, *((MACHINES[0], 1, count) for count in cores[1:])]:
        run = f"estimate, `--scale {scale}`" if scale > 1 else "exact"
        rates[f"`{config}` | {run} | {count}"] = machine_rate(config, scale, count)
    peer = controller_rates("rw_2to1", 1, peers).get("DRAMsim3")
    measured = measure(({"peer": peer} if peer else {}) | rates, rounds)
    theirs = measured.pop("peer", None)
    header("Machine", "Run", "Cores", "archmodel", "DRAMsim3, one core, `rw_2to1`", "Ratio")
    for case, ours in measured.items():
        compared = (f"{theirs / 1e6:.3g}", f"{ours / theirs:.1f}") if theirs else ("", "")
        row(case, f"{ours / 1e6:.3g}", *compared)


def command(arguments: str, rounds: int, **environment: str) -> tuple[str, str]:
    """The least wall time, and the peak memory."""
    seconds = []
    for _ in range(rounds):
        began = time.perf_counter()
        process = subprocess.Popen(
            [sys.executable, "-m", "archmodel", *arguments.split()],
            stdout=subprocess.DEVNULL,
            env=os.environ | environment,
        )
        status = Path(f"/proc/{process.pid}/status")  # rusage would count this process's own peak
        peak_kib = 0
        while process.poll() is None:
            for line in status.read_text().splitlines():
                peak_kib = int(line.split()[1]) if line.startswith("VmHWM") else peak_kib
            time.sleep(0.01)
        seconds.append(time.perf_counter() - began)
        if process.returncode:
            raise SystemExit(f"archmodel {arguments} failed")
    return f"{min(seconds):.2f}", f"{peak_kib / 1024:.0f}"


def commands(_peers: Peers, rounds: int, _cores: list[int]) -> None:
    small, large = "replay --gemm 512x512x512 --gpus 4", f"replay --trace {HEADLINE}"
    every = "replay --gemm 8192x4096x512 --gpus 16 --all-gpus --scheme t3"
    header("Command", "Seconds", "Peak MiB")
    with tempfile.TemporaryDirectory() as empty:
        row(f"`{small}`, the first run", *command(small, 1, ARCHMODEL_CACHE_DIR=empty))
    for arguments in ("--help", small, large):
        row(f"`{arguments}`", *command(arguments, rounds))
    for arguments in (f"{every} --jobs 1", every):
        row(f"`{arguments}`", *command(arguments, 1))


def growth(_peers: Peers, rounds: int, _cores: list[int]) -> None:
    header("`replay --gpus 8 --jobs 1 --gemm`", "Seconds", "Peak MiB")
    for shape in ("8192x4256x2128", "81920x4256x2128"):
        row(shape, *command(f"replay --gpus 8 --jobs 1 --gemm {shape}", 1))
    header("20,000 reads, one every", "Cycles", "Milliseconds")
    for gap_cycles in (10, 10_000, 10_000_000):
        requests = paced_reads(gap_cycles)
        runs = [engine.run_requests(channel(), [requests]) for _ in range(rounds)]
        milliseconds = 1000 * min(run.host_seconds for run in runs)
        row(f"{gap_cycles:,} cycles", f"{len(requests) * gap_cycles:.0e}", f"{milliseconds:.0f}")


@click.command(help=__doc__ + f" PARTS are any of {', '.join(PARTS)}; rates are in millions.")
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option("--dramsim3", type=click.Path(True, resolve_path=True), help="Its dramsim3main.")
@click.option("--ramulator", type=click.Path(True, resolve_path=True), help="Its python/ folder.")
@click.option("--rounds", default=5, type=click.IntRange(1), help="Runs of each measurement.")
@click.option("--one-core", is_flag=True, help="Leave out the rates on all cores.")
def main(
    parts: tuple[str, ...], dramsim3: str | None, ramulator: str | None, rounds: int, one_core: bool
) -> None:
    peers: Peers = {}
    if dramsim3:
        peers["DRAMsim3"] = partial(benchmark_peers.dramsim3, Path(dramsim3))
    if ramulator:
        peers["Ramulator"] = partial(benchmark_peers.ramulator, Path(ramulator))
    runs = dict(zip(PARTS, (controller, whole_machine, commands, growth), strict=True))
    for part in parts or PARTS:
        runs[part](peers, rounds, sorted({1, 1 if one_core else available_cores()}))


if __name__ == "__main__":
    main()
