"""One run of a program of nccl-tests or rccl-tests, and what it really measured."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from archmodel.errors import InputError, warn
from archmodel.studies.collective import STANDARD, bus_share
from archmodel.trace.model import (
    ALL_GATHER,
    ALL_REDUCE,
    ALL_TO_ALL,
    REDUCE_SCATTER,
    collective_named,
)

_PROGRAMS = re.compile(
    r"(allreduce|reducescatter|allgather|alltoall)(v(?!\d)|bias)?"
    r"|sendrecv|broadcast|hypercube|gather|scatter|reduce"
)
_ROUNDING_GB_PER_S = 0.006  # a log's rates have two decimals


class UnusableError(InputError):
    """A test that measured something else. Other tests of its file may still serve."""


class Rank(NamedTuple):
    group: int  # NCCL_TESTS_SPLIT makes each group a communicator
    host: str


class Timing(NamedTuple):
    size_bytes: int
    time_us: float
    algorithm_gb_per_s: float
    bus_gb_per_s: float
    operator: str = ""
    root: int | None = None
    wrong: float | None = None  # elements; None if they were not checked
    skips_in_place_check: bool = False  # as all-to-all and sendrecv do


@dataclass
class PerfTest:
    place: str  # to start a message with
    program: str = ""  # older logs do not name it
    ranks: dict[int, Rank] = field(default_factory=dict)
    gpus: int | None = None  # if the file has a count, and no ranks
    nodes: int | None = None
    device: str = ""
    timings: list[Timing] = field(default_factory=list)
    has_operator_column: bool = True
    unusable: str = ""  # why, if it is
    caveats: list[str] = field(default_factory=list)

    def note_settings(
        self, *, host_times: bool = False, aggregated: int = 1, blocking: bool = False
    ) -> None:
        if host_times:
            self.unusable = (
                "its column is cputime (-C 1), the time that the host took to launch the "
                "collective; run it again without -C"
            )
        if aggregated > 1:
            self.caveats.append(f"{aggregated} collectives shared each launch (-m), and its cost")
        if blocking:
            self.caveats.append("each time includes a wait on the host (-z)")

    def note_failure(self) -> None:
        self.caveats.append("the run FAILED its check and gave wrong results; distrust its times")


def program_in(text: str) -> str | None:
    """The collective in a program's or a file's name: one of STANDARD, or another's letters."""
    found = _PROGRAMS.search(re.sub(r"[^a-z\d]", "", text.lower()))
    return found and (collective_named(found[0]) or found[0])


def communicator(test: PerfTest) -> tuple[int | None, int | None]:
    """Its GPUs and its nodes, as far as the file tells."""
    if not test.ranks:
        return test.gpus, test.nodes
    if len(test.ranks) <= max(test.ranks):
        raise UnusableError(f"{test.place}: the lines of some ranks are missing")
    groups = defaultdict[int, Counter[str]](Counter)
    for group, host in test.ranks.values():
        groups[group][host] += 1
    shapes = {(hosts.total(), len(hosts)) for hosts in groups.values()}
    if len(shapes) > 1:
        raise UnusableError(f"{test.place}: its times are means over groups of different shapes")
    if any(len(set(hosts.values())) > 1 for hosts in groups.values()):
        raise UnusableError(f"{test.place}: the nodes have different numbers of ranks")
    gpus, nodes = shapes.pop()
    if len(groups) > 1:
        test.caveats.append(
            f"{len(groups)} groups ran side by side; each is fitted as {gpus} GPUs "
            f"in {nodes} node{'s' * (nodes > 1)}, with the links to itself"
        )
    return gpus, nodes


def collective_of(test: PerfTest, gpus: int, given: str | None, file_name: str) -> str:
    """The test's own word counts first, then the user's, its columns, and the file's name."""
    name = program_in(test.program)
    if not name and any(timing.root is not None and timing.root >= 0 for timing in test.timings):
        raise UnusableError(
            f"{test.place}: it has a root, so it is a broadcast, reduce, gather or scatter, "
            "which are not modelled"
        )
    name = name or given or _by_columns(test, gpus, program_in(file_name))
    if not fits_bus_rate(test, name, gpus):
        raise UnusableError(
            f"{test.place}: its busbw is not that of {name} on {gpus} GPUs; another collective "
            "ran, or the ranks were split into groups that the file does not show"
        )
    return name


def fits_bus_rate(test: PerfTest, collective: str, gpus: int) -> bool:
    """busbw over algbw is a factor that depends on nothing but the collective and its ranks."""
    share = bus_share(collective, gpus)
    fastest = sorted(test.timings, key=lambda timing: timing.algorithm_gb_per_s)[-3:]
    fits = [
        abs(timing.bus_gb_per_s - share * timing.algorithm_gb_per_s)
        <= (1 + share) * _ROUNDING_GB_PER_S + 0.002 * timing.bus_gb_per_s
        for timing in fastest
    ]
    return 2 * sum(fits) > len(fits)  # one row may be damaged


def _by_columns(test: PerfTest, gpus: int, hint: str | None) -> str:
    """Each program has its own columns, checks and bus factor."""
    last = test.timings[-1]
    checked = any(timing.wrong is not None for timing in test.timings)
    skips = any(timing.skips_in_place_check for timing in test.timings)
    likely: tuple[str, ...]
    if last.operator not in ("", "none"):
        likely = () if skips else (ALL_REDUCE, REDUCE_SCATTER)
    elif not test.has_operator_column:
        likely = (ALL_GATHER,)
    elif skips or not last.operator:
        likely = (ALL_TO_ALL,)
    else:
        likely = (ALL_GATHER,) if checked else (ALL_GATHER, ALL_TO_ALL)
    likely = tuple(name for name in likely if fits_bus_rate(test, name, gpus))
    if hint in likely:
        return hint
    twin = None  # another program that writes the same columns
    if likely == (ALL_REDUCE,) and gpus == 2 and not checked:
        twin = "sendrecv"
    elif likely == (ALL_TO_ALL,) and not last.operator and last.root is not None:
        twin = "alltoallv"
    if not likely or (twin and hint == twin):
        raise UnusableError(
            f"{test.place}: the columns are those of none of {', '.join(STANDARD)} on {gpus} "
            "GPUs; if it is one of them, give --collective"
        )
    if len(likely) > 1:
        raise InputError(f"{test.place}: it may be {' or '.join(likely)}; give --collective")
    if twin:
        test.caveats.append(f"taken as {likely[0]}, but {twin} looks the same (see --collective)")
    return likely[0]


def warn_of_caveats(test: PerfTest) -> None:
    if any(timing.wrong for timing in test.timings):
        test.note_failure()
    if odd := [timing for timing in test.timings if not _time_fits_rate(timing)]:
        test.caveats.append(
            f"in {len(odd)} rows, the first of {odd[0].size_bytes} bytes, algbw is not the size "
            "over the time; they are damaged, or hold the host's times (-C 1)"
        )
    for caveat in dict.fromkeys(test.caveats):
        warn(f"{test.place}: {caveat}")


def _time_fits_rate(timing: Timing) -> bool:
    rate = timing.size_bytes / timing.time_us / 1e3
    return abs(rate - timing.algorithm_gb_per_s) <= _ROUNDING_GB_PER_S + 0.06 * rate
