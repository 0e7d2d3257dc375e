"""The tables of a profile's result."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import pandas as pd

from archmodel.results.energy import energy_uj
from archmodel.results.tables import Run
from archmodel.studies.profile.runs import Pair, Tile, why_not_modelled
from archmodel.studies.profile.timeline import Timeline
from archmodel.trace.profile.operators import Call

_SIZES = ("m", "n", "k", "batch", "bytes", "input_bytes", "gpus")
_PAIRS = "scheme collective m n k bytes gpus launches serial_us time_us speedup note"


class Overlap(NamedTuple):
    launches: int
    serial: Run
    overlapped: Run
    refusal: str  # why it stays serial, if it does


class WhatIf(NamedTuple):
    """The runs behind one scheme's answer."""

    alone: dict[int, Run]
    pairs: dict[Pair, Overlap]

    @property
    def times_us(self) -> pd.Series:
        return pd.Series({n: run.outcome.time_us for n, run in self.alone.items()}, dtype=float)

    @property
    def runs(self) -> list[Run]:
        together = (run for each in self.pairs.values() for run in (each.serial, each.overlapped))
        return list({id(run): run for run in (*self.alone.values(), *together)}.values())


def summary_table(timeline: Timeline, answers: Mapping[str, WhatIf]) -> pd.DataFrame:
    modelled_us, rows = timeline.modelled_us(), []
    for label, answer in answers.items():
        carried_us = max(timeline.busy_us - modelled_us[list(answer.alone)].sum(), 0)
        saved_us = sum(
            each.launches * (each.serial.outcome.time_us - each.overlapped.outcome.time_us)
            for each in answer.pairs.values()
        )
        time_us = carried_us + timeline.simulated_us(answer.times_us).sum() - saved_us
        rows.append(
            {
                "scheme": label,
                "measured_us": timeline.busy_us,
                "time_us": time_us,
                "not_modelled_us": carried_us,
                "not_modelled_share": carried_us / timeline.busy_us,
                "idle_us": max(timeline.span_us - timeline.busy_us, 0),
            }
        )
    summary = pd.DataFrame(rows)
    summary.insert(3, "speedup", summary["time_us"].iloc[0] / summary["time_us"])
    return summary


def calls_table(timeline: Timeline, serial: WhatIf, tiles: Mapping[int, Tile]) -> pd.DataFrame:
    """Largest first. Each time is that of one launch, but for the total."""
    lengths_us = timeline.launches.groupby("call")["length_us"]
    measured = lengths_us.agg(launches="size", measured_us="median", fastest_us="min", total="sum")
    described = [
        {
            "kind": call.kind,
            **_sizes(call),
            "dtype": call.dtype,
            **tiles.get(number, Tile())._asdict(),
            "note": why_not_modelled(call),
            "kernel": call.kernel,
        }
        for number, call in enumerate(timeline.calls)
    ]
    calls = pd.DataFrame(described).astype(dict.fromkeys(_SIZES, "int64"))
    times = measured.rename(columns={"total": "total_measured_us"})
    times.insert(2, "time_us", serial.times_us)
    times.insert(3, "error", times["time_us"] / times["measured_us"].where(lambda t: t > 0) - 1)
    calls = pd.concat([calls.loc[:, :"dtype"], times, calls.loc[:, "tile":]], axis=1)
    return calls.sort_values("total_measured_us", ascending=False, kind="stable", ignore_index=True)


def _sizes(call: Call) -> dict[str, int]:
    sizes = (call.m, call.n, call.k, call.batch, call.buffer_bytes, call.input_bytes, call.gpus)
    return dict(zip(_SIZES, sizes, strict=True))


def kinds_table(timeline: Timeline, serial: WhatIf) -> pd.DataFrame:
    """For each kind of call, all its launches, and the error on those that are modelled."""
    launches = timeline.launches
    time_us = launches["call"].map(serial.times_us)
    each = pd.DataFrame(
        {
            "kind": [timeline.calls[number].kind for number in launches["call"]],
            "launches": 1,
            "modelled_launches": time_us.notna().astype(int),
            "total_measured_us": launches["length_us"],
            "measured_us": launches["median_us"].where(time_us.notna()),
            "time_us": time_us,
        }
    )
    kinds = each.groupby("kind").sum(min_count=1).reset_index()
    kinds["error"] = kinds["time_us"] / kinds["measured_us"].where(lambda t: t > 0) - 1
    return kinds.sort_values("total_measured_us", ascending=False, ignore_index=True)


def pairs_table(timeline: Timeline, answers: Mapping[str, WhatIf]) -> pd.DataFrame:
    rows = []
    for label, answer in answers.items():
        for pair, each in answer.pairs.items():
            gemm, collective = (timeline.calls[number] for number in pair)
            serial_us, time_us = each.serial.outcome.time_us, each.overlapped.outcome.time_us
            what = collective.kind, gemm.m, gemm.n, gemm.k, collective.buffer_bytes, collective.gpus
            times = serial_us, time_us, serial_us / time_us
            rows.append((label, *what, each.launches, *times, each.refusal))
    return pd.DataFrame(rows, columns=_PAIRS.split())


def not_modelled_table(timeline: Timeline, serial: WhatIf) -> pd.DataFrame:
    """What is carried over, by kernel name, as its share of the busy time."""
    work, modelled = timeline.work, list(serial.alone)
    rest = work[~work["call"].isin(modelled)].groupby("name")["own_us"]
    table = rest.agg(launches="size", measured_us="sum")
    own = work[work["call"].isin(modelled)]
    waiting_us = own["own_us"].sum() - timeline.modelled_us()[modelled].sum()
    if waiting_us > timeline.busy_us * 1e-9:
        table.loc["collectives, waiting for other GPUs"] = 0, waiting_us
    table = table.astype({"launches": int}).assign(share=table["measured_us"] / timeline.busy_us)
    return table.sort_values("measured_us", ascending=False).reset_index(names="kernel")


def energy_table(timeline: Timeline, answers: Mapping[str, WhatIf]) -> pd.DataFrame:
    """Of the calls that are modelled."""
    launches = Counter(timeline.launches["call"])
    totals: dict[tuple[Any, ...], float] = defaultdict(float)
    for label, answer in answers.items():
        counted = [(launches[number], run) for number, run in answer.alone.items()]
        for each in answer.pairs.values():
            counted += [(each.launches, each.overlapped), (-each.launches, each.serial)]
        for count, run in counted:
            for part, uj in energy_uj(run.machine, run.outcome, run.outcome.gpus[0]).items():
                totals[label, 0, part] += count * uj
    rows = [(*key, uj) for key, uj in totals.items()]
    return pd.DataFrame(rows, columns=["scheme", "gpu", "component", "energy_uj"])
