"""Time a collective alone, as nccl-tests does."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, Unpack

import pandas as pd

from archmodel import limits
from archmodel.collectives import library, msccl_xml, verifier
from archmodel.collectives.chunks import chunk_size, contributed, promised
from archmodel.collectives.dialects import warn_if_passed_over
from archmodel.collectives.program import CUSTOM, PROTOCOLS, Program
from archmodel.collectives.runtime import IN_SWITCH, add_collective, choose, is_symmetric
from archmodel.errors import InputError, NotApplicableError, did_you_mean, place, warn
from archmodel.io.guard import guarded
from archmodel.io.paths import PathLike, plain_suffix
from archmodel.machine import Machine, load_machine, usage
from archmodel.machine.loading import DEFAULT_PRESET
from archmodel.plan import Plan, PlanBuilder
from archmodel.results import Result, provenance
from archmodel.studies.scaled import takes_scale
from archmodel.studies.settings import reports_idle_keys
from archmodel.studies.simulate import RunOptions, simulate
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER
from archmodel.units import format_size, parse_size

STANDARD = (ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER, ALL_TO_ALL)
NAMES = (*STANDARD, library.ALL_TO_NEXT)
ENGINES = ("sm", "copy")


class Case(NamedTuple):
    """One run. An algorithm or protocol of None is the machine's choice."""

    collective: str | Program
    gpus: int
    size_bytes: int
    algorithm: str | None = None
    protocol: str | None = None
    engine: str = "sm"

    @property
    def name(self) -> str:
        return self.collective if isinstance(self.collective, str) else self.collective.collective

    def settled(self, machine: Machine) -> "Case":
        """With the machine's choices filled in. Only kernels with FIFOs have a protocol."""
        subject, gpus, size_bytes, algorithm, protocol, engine = self
        if isinstance(subject, Program):
            algorithm = subject.name
            protocol = protocol or subject.protocol.name if engine == "sm" else None
        else:
            algorithm, protocol, _ = choose(
                machine,
                subject,
                gpus,
                size_bytes,
                engine=engine,
                algorithm=algorithm,
                protocol=protocol,
            )
        return self._replace(algorithm=algorithm, protocol=protocol)

    @property
    def scheme(self) -> str:
        return f"{self.algorithm}/{self.protocol or self.engine}"


@guarded()
@reports_idle_keys
@takes_scale
def collective(
    collective: PathLike | Program,
    sizes: int | str | Iterable[int | str],
    *,
    gpus: int | None = None,
    config: PathLike | Machine = DEFAULT_PRESET,
    overrides: Mapping[str, Any] | None = None,
    algorithm: str | None = None,
    protocol: str | None = None,
    engine: str = "sm",
    all_gpus: bool = False,
    **options: Unpack[RunOptions],
) -> Result:
    """Time a named collective, or an MSCCL XML file, on full buffers of these sizes.

    A size may be a range that doubles, such as "64KiB..512MiB". `algorithm` and `protocol` may
    be "all"; every algorithm is then tried under every protocol, unless one is named.
    """
    machine, subject = load_machine(config, overrides), _subject(collective)
    usage.note("collective alone")
    size_list = parse_sizes(sizes)
    if gpus is None:
        gpus = subject.gpus if isinstance(subject, Program) else library.DEFAULT_GPUS
    if gpus < 2:
        raise InputError(f"a collective needs at least 2 GPUs, not {gpus}")
    limits.GPUS.check(gpus)
    engine = _choose("engine", engine, ENGINES)
    algorithms, protocols = _algorithms(subject, algorithm), _protocols(protocol, algorithm, engine)
    cases = dict.fromkeys(
        Case(subject, gpus, size_bytes, algorithm, protocol, engine).settled(machine)
        for size_bytes in size_list
        for algorithm in algorithms
        for protocol in protocols
    )
    if protocol and not any(case.protocol for case in cases):
        warn("--protocol has no effect on a collective in the switch")
    arguments = {
        "collective": collective.name if isinstance(collective, Program) else os.fspath(collective),
        "sizes": size_list,
        "gpus": gpus,
        "algorithm": algorithm,
        "protocol": protocol,
        "engine": engine,
        "all_gpus": all_gpus,
    }
    origin = provenance("collective", machine, options=arguments)
    if isinstance(subject, Program):
        warn_if_passed_over(subject, size_list, arguments["collective"])
        with place(arguments["collective"]):
            failures = _verify(subject, gpus, list(cases))
        if failures:
            return Result(
                {"summary": pd.DataFrame(columns=["scheme", "time_us"])}, origin, failures
            )

    plans, labelled, skipped = {}, {}, {}
    for case in cases:
        try:
            plans[_label(case)] = plan_alone(machine, case, all_gpus=all_gpus)
            labelled[_label(case)] = case
        except InputError as error:
            if len(algorithms) == 1:
                raise
            skipped[case.algorithm] = str(error)
    if not plans:
        raise NotApplicableError(next(iter(skipped.values())))
    result = simulate(plans, origin, **options)
    _by_size(result.tables, labelled)
    if skipped:
        result.tables["skipped"] = pd.DataFrame(skipped.items(), columns=["scheme", "reason"])
    return result


def parse_sizes(sizes: int | str | Iterable[int | str]) -> list[int]:
    """Sizes, lists with commas, and ranges that double, in rising order."""
    found = set()
    for text in sizes if isinstance(sizes, Iterable) and not isinstance(sizes, str) else [sizes]:
        for word in str(text).split(", " if ", " in str(text) else ","):
            if word.isdigit() and len(word) == 3 and word != str(text):
                raise InputError(f"{text!r}: write a size without thousands separators")
            low, _, high = word.replace("..", ":").partition(":")
            size_bytes, last = parse_size(low), parse_size(high or low)
            if not 0 < size_bytes <= last:
                raise InputError(f"{word!r}: sizes start at 1 byte, and a range runs upwards")
            while size_bytes <= last:
                found.add(size_bytes)
                size_bytes *= 2
    if not found:
        raise InputError("no size was given")
    return sorted(found)


def bus_share(collective: str, gpus: int) -> float:
    """The bytes that each GPU must send, as a share of the full buffer: nccl-tests' factor."""
    if collective not in STANDARD:
        return 1
    return (2 if collective == ALL_REDUCE else 1) * (gpus - 1) / gpus


def plan_alone(machine: Machine, case: Case, *, all_gpus: bool = False) -> Plan:
    """A plan of one collective, which declares its data for the audit."""
    subject, gpus, size_bytes, algorithm, protocol, engine = case
    if size_bytes > machine.dram.capacity_bytes:
        capacity = format_size(machine.dram.capacity_bytes)
        raise InputError(f"{format_size(size_bytes)} do not fit in a GPU's {capacity}")
    limits.COLLECTIVE_BYTES.check(size_bytes)
    chunk_bytes = chunk_size(size_bytes, gpus) if size_bytes % gpus else size_bytes // gpus
    symmetric = is_symmetric(machine, subject, gpus, size_bytes, chunk_bytes, algorithm)
    plan = PlanBuilder(machine, gpus, symmetric=symmetric and not all_gpus)
    source = plan.buffer("input", size_bytes, chunk_bytes=chunk_bytes, watched=True)
    output = None
    if not _in_place(machine, case):
        output = plan.buffer("output", gpus * chunk_bytes, chunk_bytes=chunk_bytes, watched=True)
    add_collective(
        plan, subject, source, output=output, engine=engine, algorithm=algorithm, protocol=protocol
    )
    for gpu in plan.parts:
        gpu.initial += contributed(case.name, source, gpu.rank)
        gpu.expected += promised(subject, source, gpu.rank, gpus, output)
    return plan.build()


def _in_place(machine: Machine, case: Case) -> bool:
    if isinstance(case.collective, Program):
        return case.collective.layout.in_place and case.name != CUSTOM
    if case.name in (ALL_REDUCE, REDUCE_SCATTER) and case.engine != "sm":
        return True
    return machine.collective.in_place and case.name in STANDARD[:3]


def _subject(collective: PathLike | Program) -> str | Program:
    if isinstance(collective, Program):
        return collective
    if plain_suffix(collective) or Path(collective).is_file():
        return msccl_xml.read(collective)
    return _choose("collective", os.fspath(collective), NAMES)


def _choose(what: str, word: str, choices: Iterable[str]) -> str:
    """`AllReduce` and `all_reduce` are `all-reduce`."""
    spellings = {_letters(choice): choice for choice in choices}
    if _letters(word) not in spellings:
        raise InputError(f"unknown {what} {word!r}{did_you_mean(word, spellings.values())}")
    return spellings[_letters(word)]


def _letters(word: str) -> str:
    return "".join(filter(str.isalnum, word)).lower()


def _algorithms(subject: str | Program, algorithm: str | None) -> list[str | None]:
    if algorithm is None:
        return [None]
    if isinstance(subject, Program):
        raise InputError("a program is its own algorithm; leave out --algorithm")
    choices = [*library.algorithms(subject), *[IN_SWITCH] * (subject in STANDARD[:3])]
    chosen = _choose(f"{subject} algorithm", algorithm, [*choices, "all"])
    return [*choices] if chosen == "all" else [chosen]


def _protocols(protocol: str | None, algorithm: str | None, engine: str) -> list[str | None]:
    if protocol is None:
        return [*PROTOCOLS] if _letters(algorithm or "") == "all" else [None]
    if engine != "sm":
        raise InputError("copy engines have no protocol; leave out --protocol")
    chosen = _choose("protocol", protocol, [*PROTOCOLS, "all"])
    return [*PROTOCOLS] if chosen == "all" else [chosen]


def _verify(program: Program, gpus: int, cases: list[Case]) -> list[str]:
    """Whether a program deadlocks depends on the size and the protocol."""
    program.require_gpus(gpus)
    for case in cases:
        variant = replace(program, protocol=PROTOCOLS[case.protocol or program.protocol.name])
        if failures := verifier.verify(variant, program.chunk_bytes(case.size_bytes)):
            return [f"{_label(case)}: {failure}" for failure in failures]
    return []


def _label(case: Case) -> str:
    return f"{case.scheme} on {case.size_bytes:,} bytes"


def _by_size(tables: dict[str, pd.DataFrame], cases: Mapping[str, Case]) -> None:
    """Split each run's label into its scheme and its size, and add nccl-tests' columns."""
    rows = [cases[label] for label in tables["summary"]["scheme"]]
    for frame in tables.values():
        labels = frame["scheme"].astype(str)
        frame.insert(
            1, "buffer_bytes", labels.map({k: case.size_bytes for k, case in cases.items()})
        )
        frame["scheme"] = labels.map({label: case.scheme for label, case in cases.items()})
    summary = tables["summary"].drop(columns=["speedup", "gemm_us"], errors="ignore")
    rate = summary["buffer_bytes"] / summary["time_us"] / 1e3
    head = {
        "scheme": summary["scheme"],
        "collective": [case.name for case in rows],
        "algorithm": [case.algorithm for case in rows],
        "protocol": [case.protocol or "none" for case in rows],
        "gpus": [case.gpus for case in rows],
        "buffer_bytes": summary["buffer_bytes"],
        "time_us": summary["time_us"],
        "algorithm_gb_per_s": rate,
        "bus_gb_per_s": rate * bus_share(rows[0].name, rows[0].gpus),
        "place": summary.groupby("buffer_bytes")["time_us"].rank(method="min").astype(int),
    }
    summary = pd.DataFrame(head).join(summary.drop(columns=list(head), errors="ignore"))
    tables["summary"] = summary.sort_values(["buffer_bytes", "place"], ignore_index=True)
