"""A PyTorch profiler trace, as one GPU's work and the GEMMs and collectives behind it."""

import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from archmodel.errors import InputError, warn
from archmodel.io import foreign
from archmodel.io.paths import PathLike
from archmodel.io.text import read_start
from archmodel.trace.profile.events import NONE, Events, Numbering
from archmodel.trace.profile.operators import GEMM, UNKNOWN, Call

HOW_TO_RECORD = (
    "record it with torch.profiler.profile(activities=[ProfilerActivity.CPU, "
    "ProfilerActivity.CUDA], record_shapes=True), and without CUDA graphs"
)
# Their names do not tell the kind: one kernel serves several collectives.
_LIBRARY_KERNEL = re.compile(r"^(void )?(nccl|rccl|msccl)\w*Kernel", re.IGNORECASE)
_COLLECTIVE_KERNEL = re.compile(
    r"nccl|rccl|msccl|all_?reduce|all_?gather|reduce_?scatter|cross_device_reduce", re.IGNORECASE
)


class Device(NamedTuple):
    """What the profile does not say is empty or 0."""

    name: str
    units: int
    memory_bytes: int


@dataclass(frozen=True)
class Profile:
    """`work` has a row for each kernel, copy or fill, in the order of their launches.

    Its columns are `start_us`, `length_us`, `name`, `copy` (whether it is a copy or a fill),
    `call` (an index into `calls`) and `launch` (shared by the kernels of one operator). The last
    two are NONE for work that belongs to no GEMM or collective.
    """

    device: Device
    world_size: int
    calls: list[Call]
    work: pd.DataFrame

    @property
    def gemm_shapes(self) -> int:
        return len({(c.m, c.n, c.k, c.batch) for c in self.calls if c.kind == GEMM})


def is_profile(path: PathLike) -> bool:
    """By its start alone, since it may be too large to read whole."""
    with warnings.catch_warnings(action="ignore"):  # the reader will say it again
        return bool(re.search(foreign.PROFILE, read_start(path)))


def read_profile(path: PathLike) -> Profile:
    events = Events(path)
    work, number = _busiest_device(events)
    launches = events.launches.frame().drop_duplicates("correlation")
    work = work.merge(launches, how="left", on="correlation")
    # What was launched before the recording began comes first.
    work = work.sort_values(["launch_us", "start_us"], na_position="first", ignore_index=True)
    calls, work = _with_calls(work, events)
    _check_shapes(calls, events)
    return Profile(
        _device(events.header, number),
        _count(events.header.get("distributedInfo"), "world_size"),
        calls,
        work[["start_us", "length_us", "name", "copy", "call", "launch"]],
    )


def _busiest_device(events: Events) -> tuple[pd.DataFrame, int]:
    work = events.work.frame()
    if not work["length_us"].sum():
        raise InputError(f"{events.path}: it holds no work of a GPU; {HOW_TO_RECORD}")
    busy_us = work.groupby("device")["length_us"].sum()
    number = int(busy_us.idxmax())
    if len(busy_us) > 1:
        warn(f"{events.path}: it holds {len(busy_us)} GPUs; only the busiest, {number}, is read")
    return work[work["device"] == number], number


def _with_calls(work: pd.DataFrame, events: Events) -> tuple[list[Call], pd.DataFrame]:
    """A call is told apart by its operator's arguments, and by its longest kernel."""
    kernels, stated = list(events.kernels), list(events.calls)
    names = pd.Series([name for name, _ in kernels], dtype=object)
    work["name"], work["copy"] = names[work["kernel"]].to_numpy(), work["copy"].astype(bool)
    operators = events.operators.frame()
    is_gemm = np.array([call.kind == GEMM for call in stated], bool)[operators["call"]]
    # A collective's operator, which may state the group, encloses its annotation, which does not.
    has_group = np.array([call.gpus > 0 for call in stated], bool)[operators["call"]]

    def matches(pattern: re.Pattern[str]) -> pd.Series:
        return names.map(pattern.search).notna().to_numpy()[work["kernel"]] & ~work["copy"]

    owner = _enclosing(work, operators[is_gemm]).where(~work["copy"], NONE)
    for chosen in (~is_gemm & ~has_group, has_group):
        found = _enclosing(work, operators[chosen])
        owner = owner.mask(matches(_COLLECTIVE_KERNEL) & (found != NONE), found)
    from_operator = owner.map(operators["call"]).fillna(NONE).astype(int)
    work["call"] = work["call"].where(work["call"] != NONE, from_operator)
    work.loc[matches(_LIBRARY_KERNEL) & (work["call"] == NONE), "call"] = len(stated)
    stated.append(Call(UNKNOWN))
    alone = (owner == NONE) & (work["call"] != NONE)
    work["launch"] = owner.mask(alone, pd.Series(len(operators) + work.index))

    owned = work[work["launch"] != NONE]
    # PyTorch may first copy an operand with a kernel of its own.
    ranked_us = owned["length_us"].mask(owned["name"].str.contains("at::native"), 0)
    longest = owned.loc[ranked_us.groupby(owned["launch"], sort=False).idxmax()]
    calls: Numbering[Call] = Numbering()
    numbers = {}
    for launch, call, kernel in longest[["launch", "call", "kernel"]].itertuples(index=False):
        name, grid = kernels[kernel]
        grid = grid if stated[call].kind == GEMM else ()
        numbers[launch] = calls[stated[call]._replace(kernel=name, grid=grid)]
    work["call"] = work["launch"].map(numbers).fillna(NONE).astype(int)
    return list(calls), work


def _enclosing(work: pd.DataFrame, operators: pd.DataFrame) -> pd.Series:
    """For each kernel, the operator on its launch's thread whose span holds that launch.

    Only the innermost count: under autocast or DTensor, one GEMM's operator encloses another.
    """
    operators = operators.sort_values(["start_us", "end_us"], ascending=[True, False])
    following = operators.groupby("thread")["end_us"].shift(-1)
    leaves = operators[~(following <= operators["end_us"])].reset_index(names="operator")
    launched = work.loc[work["launch_us"].notna(), ["launch_us", "thread"]].astype({"thread": int})
    found = pd.merge_asof(launched, leaves, left_on="launch_us", right_on="start_us", by="thread")
    inside = found["operator"].where(found["launch_us"] <= found["end_us"])
    return inside.set_axis(launched.index).reindex(work.index).fillna(NONE).astype(int)


def _check_shapes(calls: list[Call], events: Events) -> None:
    gemms = [call for call in calls if call.kind == GEMM]
    if not any(call.dtype for call in gemms or calls):
        cause = "it holds no shapes"
        if not calls and events.header.get("record_shapes") and events.counts["operators"]:
            cause = "none of its kernels belongs to a GEMM's operator or to a collective"
        raise InputError(f"{events.path}: {cause}; {HOW_TO_RECORD}")
    if count := events.counts["in graphs"]:
        warn(
            f"{events.path}: {count:,} kernels ran in CUDA graphs, which record no shapes; "
            "run without graphs to have their GEMMs modelled"
        )


def _device(header: Mapping[str, Any], number: int) -> Device:
    listed = header.get("deviceProperties")
    devices = (
        [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
    )
    own = next(
        (each for each in devices if each.get("id") == number), devices[0] if devices else {}
    )
    return Device(
        str(own.get("name") or "").strip(), _count(own, "numSms"), _count(own, "totalGlobalMem")
    )


def _count(table: Any, key: str) -> int:
    text = str(table.get(key)).strip().removesuffix(".0") if isinstance(table, dict) else ""
    return int(text) if re.fullmatch(r"[0-9]{1,15}", text) else 0
