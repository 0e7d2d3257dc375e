"""A replay on one screen: a column for each scheme."""

import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pandas as pd

from archmodel.cli.output import Format, costs_line, format_cell, say
from archmodel.results import Result
from archmodel.results.tables import OPS, REFERENCE_SCHEME
from archmodel.units import format_size

Row = tuple[str, Mapping[Any, Any] | pd.Series | None, Format | None]  # no values: a heading

_GAP = 3
_UNIT_STATES = {
    "computing_us": "computing",
    "memory_us": "waiting for memory",
    "communication_us": "waiting for communication",
    "idle_us": "idle",
}


def show_heading(result: Result) -> None:
    say(_workload_line(result.provenance))
    say(_machine_line(result.provenance, "tasks" in result.tables))


def show_replay(result: Result) -> None:
    planned = "tasks" in result.tables
    show_heading(result)
    if planned:
        say(costs_line(result.provenance["config"]))
    rows = _plan_rows(result) if planned else _request_rows(result)
    _print_columns(list(result.summary["scheme"]), [*rows, _energy_row(result)])
    if notes := [*_ideals(result), *_remarks(result.provenance)]:
        say("\n".join(["", *notes]))


def _workload_line(origin: Mapping[str, Any]) -> str:
    trace, options = origin["trace"], origin.get("options")
    if not options:
        return f"{trace['path']}: a {trace['format']} request trace"
    kernels = f"{trace['kernels']} kernel{'s' * (trace['kernels'] > 1)}"
    work = f"GEMM {trace['gemms'][0]}" if len(trace["gemms"]) == 1 else kernels
    if options["collective"] != "none":
        count = options.get("collectives", 1)
        beside = "an independent " if options["independent"] else "one " * (trace["kernels"] > 1)
        if count > 1:
            beside = f"{count} {'independent ' * options['independent']}collectives: "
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
    return f"{config['name']}: {', '.join(parts)}"


def _plan_rows(result: Result) -> Iterator[Row]:
    summary, bounds = result.summary.set_index("scheme"), result.bounds.set_index("scheme")
    communicates, time = summary["wire_bytes"].any(), _time_format(result)
    work = "GEMM" if result.provenance["trace"]["gemms"] else "kernel"
    yield "time (us)", summary["time_us"], time
    if REFERENCE_SCHEME in summary.index and len(summary) > 1:
        yield "speed-up", summary["speedup"], ".2f"

    yield "Why it fell short", None, None
    yield f"  {work} (us)", summary["gemm_us"], time
    if communicates:
        yield f"  {work} slow-down", summary["gemm_slowdown"], ".2f"
        yield "  exposed communication (us)", summary["exposed_us"], time
    yield "  lower bound (us)", bounds["bound_us"], time
    yield "  bound by", bounds["limit"], None

    yield "Compute-unit time", None, None
    stalls = result.stalls.groupby("scheme").sum()
    for column, label in _UNIT_STATES.items():
        if communicates or column != "communication_us":
            yield f"  {label}", stalls[column] / stalls["total_us"], ".1%"

    yield from _traffic_rows(result, summary)
    tracking = result.tracker[result.tracker["size_bytes"] > 0].groupby("scheme").max()
    if len(tracking):
        tracker = result.provenance["config"]["tracker"]
        entries = tracker["sets"] * tracker["ways"]
        yield f"tracker peak (of {entries:,})", tracking["peak_entries"], None
        yield "tracker spills", tracking["spills"], None


def _traffic_rows(result: Result, summary: pd.DataFrame) -> Iterator[Row]:
    total = summary[[f"dram_{op}_bytes" for op in OPS]].sum(axis=1)
    unit, size = _size_format(total.max())
    yield f"DRAM traffic of one GPU ({unit})", None, None
    gpus = result.dram.groupby("scheme")["gpu"].nunique()
    moved = result.traffic[result.traffic["bytes"] > 0]
    totals = moved.groupby(["source", "op", "scheme"])["bytes"].sum().to_dict()
    for source in moved["source"].unique():
        for op in OPS:
            own = {key[2]: n / gpus[key[2]] for key, n in totals.items() if key[:2] == (source, op)}
            if own:
                yield f"  {source} {op}s", own, size
    yield "  total", total, size
    yield "  share of peak bandwidth", summary["dram_peak_share"], ".1%"
    if summary["wire_bytes"].any():
        yield f"sent over links ({unit})", summary["link_bytes"], size


def _request_rows(result: Result) -> Iterator[Row]:
    summary, channels = result.summary.set_index("scheme"), result.dram
    totals, time = channels.groupby("scheme").sum(), _time_format(result)
    waited = (channels["mean_read_latency_cycles"] * channels["reads"]).sum()
    yield "time (us)", summary["time_us"], time
    yield "cycles", channels.groupby("scheme")["cycles"].max(), None
    for name in ("reads", "writes", "updates", "activates", "refreshes"):
        yield name, totals[name], None
    yield "row hits", totals["row_hits"] / summary["dram_requests"], ".1%"
    yield "mean read latency (cycles)", waited / totals["reads"], ",.1f"
    yield "bandwidth (GB/s)", summary["dram_gb_per_s"], ",.1f"
    yield "share of peak bandwidth", summary["dram_peak_share"], ".1%"
    yield "lower bound (us)", result.bounds.set_index("scheme")["bound_us"], time


def _energy_row(result: Result) -> Row:
    energy_uj = result.summary.set_index("scheme")["energy_uj"]
    return (
        "energy (uJ), compute units left out",
        energy_uj,
        ",.1f" if energy_uj.max() >= 100 else ".3f",
    )


def _ideals(result: Result) -> Iterator[str]:
    bounds, time = result.bounds.iloc[0], _time_format(result)
    serial_us = result.summary.set_index("scheme")["time_us"].get(REFERENCE_SCHEME)
    if not (serial_us and bounds.get("ideal_us", serial_us) < serial_us):
        return
    ideal, full = (
        f"{bounds[name]:{time}} us, speed-up {serial_us / bounds[name]:.2f}"
        for name in ("ideal_us", "full_overlap_us")
    )
    yield f"ideal overlap, from serial's times: {ideal}"
    if full != ideal:
        yield f"  of the whole collective: {full}"
    times_us = result.summary.set_index("scheme")["time_us"]
    if passing := ", ".join(times_us.index[times_us < bounds["ideal_us"]]):
        serial = result.bounds.set_index("scheme").loc[REFERENCE_SCHEME]
        spent_us = serial_us - serial["gemm_alone_us"]
        yield f"  not a bound, and passed by {passing}"
        yield (
            f"  a scheme can also shorten serial's {spent_us:{time}} us of communication "
            f"({serial['link_us']:{time}} us on the wire)"
        )


def _remarks(origin: Mapping[str, Any]) -> Iterator[str]:
    options = origin.get("options")
    if options and options["collective"] != "none":
        whole = [name for name in options["schemes"] if name not in origin["mirrored"]]
        if not whole:
            yield "one GPU was simulated, and mirrored; --all-gpus simulates each"
        else:
            only = f" for {', '.join(whole)}; elsewhere one, mirrored" * bool(origin["mirrored"])
            yield f"all {options['gpus']} GPUs were simulated{only}"
    noted: dict[str, list[str]] = {}
    for scheme, notes in origin.get("notes", {}).items():
        for note in notes:
            noted.setdefault(note, []).append(scheme)
    yield from (f"{', '.join(schemes)}: {note}" for note, schemes in noted.items())
    skipped = origin.get("skipped", {})
    for reason in dict.fromkeys(skipped.values()):
        yield f"skipped {', '.join(name for name in skipped if skipped[name] == reason)}: {reason}"


def _time_format(result: Result) -> str:
    return ",.1f" if result.summary["time_us"].max() >= 100 else ".3f"


def _size_format(largest_bytes: float) -> tuple[str, Callable[[float], str]]:
    """One unit for all rows, so that they add up by eye."""
    unit, unit_bytes = ("MiB", 1 << 20) if largest_bytes >= 16 << 20 else ("KiB", 1 << 10)
    return unit, lambda size: f"{size / unit_bytes:,.1f}" if size >= unit_bytes / 20 else "<0.1"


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
