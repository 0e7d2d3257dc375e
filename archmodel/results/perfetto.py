"""A run as a Chrome trace, for https://ui.perfetto.dev. Each scheme's GPU is a process."""

import heapq
import json
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from archmodel.errors import InputError, warn
from archmodel.io.guard import guarding
from archmodel.io.output import atomic_text
from archmodel.io.paths import PathLike
from archmodel.results.result import Result
from archmodel.results.tables import WORKLOAD_SOURCES
from archmodel.results.views import RunView, views_of

VERSION = 1
MAX_EVENTS = 320_000  # about 40 MB; past it, neighbours in a track are merged
_TRACKS = 10  # among which a GPU's share of the events is divided

Event = dict[str, Any]


def write_timeline(result: Result, path: PathLike) -> None:
    views = views_of(result)
    if not any(len(view["samples"]) or len(view["tasks"]) for view in views):
        raise InputError(f"{path}: this result has only totals, and nothing over time")
    most = max(MAX_EVENTS // (len(views) * _TRACKS), 1)
    processes = [_Process(view, pid, most) for pid, view in enumerate(views, 1)]
    about = {"format": "archmodel-timeline", "version": VERSION}
    about |= {key: value for key, value in result.provenance.items() if key == "estimate"}
    with guarding(result.inputs), atomic_text(path) as file:
        file.write(f'{{"displayTimeUnit":"ns","otherData":{json.dumps(about)},"traceEvents":[\n')
        events = (event for process in processes for event in process.events())
        file.write(",\n".join(json.dumps(event, separators=(",", ":")) for event in events))
        file.write("\n]}\n")
    if any(process.merged for process in processes):
        warn(f"{path}: to keep the file small, tracks of over {most:,} events merge neighbours")


def waves_of(workgroups: pd.DataFrame) -> pd.DataFrame:
    """Workgroups in the order of their starts, in runs of as many as were ever resident."""
    start_us, end_us = (np.sort(workgroups[name]) for name in ("start_us", "end_us"))
    resident = np.arange(1, len(start_us) + 1) - np.searchsorted(end_us, start_us, side="right")
    return _in_runs(workgroups, max(int(resident.max(initial=1)), 1))


def _in_runs(spans: pd.DataFrame, size: int) -> pd.DataFrame:
    """One span for each `size` consecutive ones, with their `count`."""
    spans = spans.sort_values("start_us", kind="stable")
    spans = spans if "count" in spans else spans.assign(count=1)
    runs = spans.groupby(np.arange(len(spans)) // size)
    return runs.agg({"start_us": "min", "end_us": "max", "count": "sum"})


def _lanes(spans: pd.DataFrame) -> Iterator[int]:
    """A lane for each span, in order of start, such that no two in a lane overlap."""
    busy: list[tuple[float, int]] = []
    free: list[int] = []
    for start_us, end_us in zip(spans["start_us"], spans["end_us"], strict=True):
        while busy and busy[0][0] <= start_us:
            heapq.heappush(free, heapq.heappop(busy)[1])
        lane = heapq.heappop(free) if free else len(busy)
        heapq.heappush(busy, (end_us, lane))
        yield lane


class _Process:
    def __init__(self, view: RunView, pid: int, most: int) -> None:
        self.view, self.pid, self.most = view, pid, most
        self.merged = False
        self._threads: dict[str, int] = {}

    def events(self) -> Iterator[Event]:
        yield self._meta("process_name", name=f"{self.view.scheme} (GPU {self.view.gpu})")
        yield self._meta("process_sort_index", sort_index=self.pid)
        for name, spans in self.view.phase_spans().items():
            yield from self._spans(f"phase: {name}", "phase", name, spans)
        yield from self._triggers()
        yield from self._tasks()
        yield from self._counters()
        for name, tid in self._threads.items():
            yield self._meta("thread_name", tid, name=name)
            yield self._meta("thread_sort_index", tid, sort_index=tid)

    def _tasks(self) -> Iterator[Event]:
        tasks = self.view["tasks"]
        on_units, copies = (tasks[tasks["kind"] == kind] for kind in ("compute", "copy"))
        is_workgroup = on_units["source"].isin(WORKLOAD_SOURCES)
        yield from self._spans("waves", "wave", "wave {}", waves_of(on_units[is_workgroup]))
        for track, category, label, rows in (
            ("DMA", "dma", "DMA block {}", copies),
            ("thread blocks", "block", "block {}", on_units[~is_workgroup]),
        ):
            for phase, spans in rows.groupby("phase", sort=False):
                most = max(self.most * len(spans) // len(rows), 1)
                yield from self._spans(f"{track}: {phase}", category, label, spans, most)

    def _spans(
        self, track: str, category: str, label: str, spans: pd.DataFrame, most: int | None = None
    ) -> Iterator[Event]:
        spans = self._thinned(spans, most or self.most)
        # In whole nanoseconds, as Perfetto keeps them, so that rounding makes no overlap.
        spans[["start_us", "end_us"]] = spans[["start_us", "end_us"]].round(3)
        columns = (spans["start_us"], spans["end_us"], spans["count"], _lanes(spans))
        for index, (start_us, end_us, count, lane) in enumerate(zip(*columns, strict=True)):
            yield {
                "name": label.replace("{}", str(index)),
                "cat": category,
                "ph": "X",
                **self._at(start_us, f"{track} ({lane + 1})" if lane else track),
                "dur": round(end_us - start_us, 3),
                **({"args": {"count": count}} if count > 1 else {}),
            }

    def _triggers(self) -> Iterator[Event]:
        ready_us = self.view["tiles"]["ready_us"]
        fired = pd.DataFrame({"start_us": ready_us, "end_us": ready_us})[ready_us >= 0]
        fired = self._thinned(fired, self.most)
        for time_us, count in zip(fired["end_us"], fired["count"], strict=True):
            at = self._at(time_us, "tracker triggers")
            yield {"name": "trigger", "cat": "tracker", "ph": "i", **at, "args": {"tiles": count}}

    def _counters(self) -> Iterator[Event]:
        intervals, rates = self.view.intervals(self.most)
        self.merged |= len(self.view["samples"]) > self.most
        series = {
            **{("DRAM bandwidth (GB/s)", str(source)): rates[source] for source in rates},
            ("links (GB/s)", "sent"): intervals["link_gb_per_s"],
            ("queue occupancy (bursts)", "mean"): intervals["queue_occupancy"],
            ("queue occupancy (bursts)", "threshold"): intervals["threshold"],
            ("tracker (entries)", "in use"): intervals["tracker_entries"],
        }
        for (name, key), values in series.items():
            if not values.any():
                continue
            times_us = np.append(intervals["start_us"], intervals["end_us"].iloc[-1]).round(3)
            levels = np.append(values, 0).round(2)
            changes = np.diff(levels, prepend=-1) != 0
            for ts, level in zip(times_us[changes].tolist(), levels[changes].tolist(), strict=True):
                yield {"name": name, "ph": "C", "pid": self.pid, "ts": ts, "args": {key: level}}

    def _thinned(self, spans: pd.DataFrame, most: int) -> pd.DataFrame:
        self.merged |= len(spans) > most
        return _in_runs(spans, max(-(-len(spans) // most), 1))

    def _at(self, time_us: float, track: str) -> Event:
        # Perfetto wants thread ids that differ across processes too.
        tid = self._threads.setdefault(track, self.pid * 100_000 + len(self._threads))
        return {"pid": self.pid, "tid": tid, "ts": round(time_us, 3)}

    def _meta(self, what: str, tid: int = 0, **args: object) -> Event:
        return {"name": what, "ph": "M", "pid": self.pid, "tid": tid, "args": args}
