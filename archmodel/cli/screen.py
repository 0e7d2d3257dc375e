"""A replay on one screen: a column for each scheme."""

import shutil
import sys
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from archmodel.cli.output import Format, format_cell, say
from archmodel.results import Result
from archmodel.results.tables import OPS, REFERENCE_SCHEME
from archmodel.units import format_size

Row = tuple[str, Mapping[Any, Any] | pd.Series | None, Format | None]  # no values: a heading

_GAP = 3
_MIB = 1 << 20
_UNIT_STATES = {
    "computing_us": "computing",
    "memory_us": "waiting for memory",
    "communication_us": "waiting for communication",
    "idle_us": "idle",
}


def show_replay(result: Result) -> None:
    planned = "tasks" in result.tables
    say(_workload_line(result.provenance))
    say(_machine_line(result.provenance, planned))
    rows = _plan_rows(result) if planned else _request_rows(result)
    _print_columns(list(result.summary["scheme"]), list(rows))
    for line in _footnotes(result):
        say(line)


def _workload_line(origin: Mapping[str, Any]) -> str:
    trace, options = origin["trace"], origin.get("options")
    if not options:
        return f"{trace['path']}: a {trace['format']} request trace"
    kernels = f"{trace['kernels']} kernel{'s' * (trace['kernels'] > 1)}"
    work = f"GEMM {trace['gemms'][0]}" if len(trace["gemms"]) == 1 else kernels
    if options["collective"] != "none":
        beside = "an independent " if options["independent"] else ""
        work += f"; {beside}{options['collective']} on {options['gpus']} GPUs"
    return f"{trace['path']}\n{work}" if trace["path"] else work


def _machine_line(origin: Mapping[str, Any], planned: bool) -> str:
    config = origin["config"]
    parts = [f"{config['dram']['channels']} DRAM channels"]
    if planned:
        units, cache = config["compute"]["units"], format_size(config["cache"]["size"])
        parts = [f"{units} compute units", f"{cache} cache", *parts]
        if origin["options"]["collective"] != "none":
            parts.append(f"{config['link']['gb_per_s']:g} GB/s {config['link']['topology']}")
    mirrored = (
        "; mirrored" if origin["mirrored"] == origin.get("options", {}).get("schemes") else ""
    )
    return f"{config['name']}: {', '.join(parts)}{mirrored}"


def _plan_rows(result: Result) -> Iterator[Row]:
    summary, bounds = result.summary.set_index("scheme"), result.bounds.set_index("scheme")
    communicates = summary["wire_bytes"].any()
    yield "time (us)", summary["time_us"], _time
    if REFERENCE_SCHEME in summary.index and len(summary) > 1:
        yield "speed-up", summary["speedup"], ".2f"
    yield "GEMM (us)", summary["gemm_us"], _time
    if communicates:
        yield "GEMM slow-down", summary["gemm_slowdown"], ".2f"
        yield "exposed communication (us)", summary["exposed_us"], _time
    yield "bound (us)", bounds["bound_us"], _time
    yield "bound by", bounds["limit"], None

    yield "Compute units", None, None
    stalls = result.stalls.groupby("scheme").sum()
    for column, label in _UNIT_STATES.items():
        yield f"  {label}", stalls[column] / stalls["total_us"], ".1%"

    yield from _traffic_rows(result)
    if communicates:
        yield "sent over links (MiB)", summary["link_bytes"], _mib
    tracking = result.tracker[result.tracker["size_bytes"] > 0].groupby("scheme").max()
    if len(tracking):
        tracker = result.provenance["config"]["tracker"]
        yield (
            f"tracker peak (of {tracker['sets'] * tracker['ways']:,})",
            tracking["peak_entries"],
            None,
        )
        yield "tracker spills", tracking["spills"], None


def _traffic_rows(result: Result) -> Iterator[Row]:
    summary = result.summary.set_index("scheme")
    yield "DRAM traffic of one GPU (MiB)", None, None
    gpus = result.dram.groupby("scheme")["gpu"].nunique()
    totals = result.traffic.groupby(["source", "op", "scheme"])["bytes"].sum()
    for source in result.traffic["source"].unique():
        for op in OPS:
            if (counts := totals[source, op]).any():
                yield f"  {source} {op}s", counts[counts > 0] / gpus, _mib
    yield "  total", summary[[f"dram_{op}_bytes" for op in OPS]].sum(axis=1), _mib
    yield "  share of peak bandwidth", summary["dram_peak_share"], ".1%"


def _request_rows(result: Result) -> Iterator[Row]:
    summary, channels = result.summary.set_index("scheme"), result.dram
    totals = channels.groupby("scheme").sum()
    waited = (channels["mean_read_latency_cycles"] * channels["reads"]).sum()
    yield "time (us)", summary["time_us"], _time
    yield "cycles", channels.groupby("scheme")["cycles"].max(), None
    for name in ("reads", "writes", "updates", "activates", "refreshes"):
        yield name, totals[name], None
    yield "row hits", totals["row_hits"] / summary["dram_requests"], ".1%"
    yield "mean read latency (cycles)", waited / totals["reads"], ",.1f"
    yield "bandwidth (GB/s)", summary["dram_gb_per_s"], ",.1f"
    yield "share of peak bandwidth", summary["dram_peak_share"], ".1%"
    yield "bound (us)", result.bounds.set_index("scheme")["bound_us"], _time


def _footnotes(result: Result) -> Iterator[str]:
    bounds, times_us = result.bounds.iloc[0], result.summary.set_index("scheme")["time_us"]
    serial_us = times_us.get(REFERENCE_SCHEME)
    if serial_us and bounds.get("ideal_us", serial_us) < serial_us:
        ideal, full = (
            f"{_time(bounds[name])} us, speed-up {serial_us / bounds[name]:.2f}"
            for name in ("ideal_us", "full_overlap_us")
        )
        yield ""
        yield f"ideal overlap: {ideal}" + f" (of the whole collective: {full})" * (full != ideal)
    for name, reason in result.provenance.get("skipped", {}).items():
        yield f"skipped {name}: {reason}"


def _time(time_us: float) -> str:
    return f"{time_us:,.1f}" if time_us >= 10 else f"{time_us:.3f}"


def _mib(size_bytes: float) -> str:
    mib = size_bytes / _MIB
    return f"{mib:,.1f}" if mib >= 1 else f"{mib:.3f}"


def _print_columns(schemes: list[str], rows: list[Row]) -> None:
    """On a terminal that is too narrow, the schemes come in several blocks."""
    labels = ["", *(label for label, _, _ in rows)]
    label_width = max(map(len, labels))
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    blocks = [[label.ljust(label_width) for label in labels]]
    for scheme in schemes:
        cells = [scheme]
        cells += ["" if v is None else format_cell(v.get(scheme), style) for _, v, style in rows]
        width = max(map(len, cells)) + _GAP
        if label_width < len(blocks[-1][0]) > room - width:
            blocks.append([label.ljust(label_width) for label in labels])
        blocks[-1] = [
            line + cell.rjust(width) for line, cell in zip(blocks[-1], cells, strict=True)
        ]
    for header, *lines in blocks:
        say()
        say(header, "bold")
        for line, (_, values, _) in zip(lines, rows, strict=True):
            say(line.rstrip(), "bold" if values is None else None)
