"""Describe and verify a collective program."""

import os
from collections import Counter
from typing import Any

import pandas as pd

from archmodel.collectives import msccl_xml, offload, verifier
from archmodel.collectives.dialects import DIALECTS, warn_if_passed_over
from archmodel.collectives.program import CUSTOM, Kind, Program
from archmodel.collectives.verifier import Failure
from archmodel.errors import NotApplicableError, place
from archmodel.io.paths import PathLike
from archmodel.results import Result, provenance


def describe(path: PathLike, size_bytes: int | None = None) -> Result:
    """`archmodel info FILE.xml`. Without a size, deadlock is judged at every size it is for."""
    program = msccl_xml.read(path)
    with place(path):
        chunk_bytes = None if size_bytes is None else program.chunk_bytes(size_bytes)
    warn_if_passed_over(program, [size_bytes] if size_bytes else [], path)
    origin = provenance("info", kind="collective program", path=os.fspath(path))
    result = result_of(program, verifier.verify(program, chunk_bytes), origin)
    if size_bytes is not None:
        result.summary["verified_bytes"] = size_bytes
    return result


def result_of(program: Program, failures: list[Failure], origin: dict[str, Any]) -> Result:
    blocks = [block for rank in program.ranks for block in rank.blocks]
    summary = {
        "name": program.name,
        "collective": program.collective,
        "gpus": program.gpus,
        "protocol": program.protocol.name,
        "in_place": program.layout.in_place,
        "chunks": program.chunks,
        "scratch_chunks": program.scratch_chunks,
        "channels": program.channels,
        "blocks_per_rank": max(len(rank.blocks) for rank in program.ranks),
        "steps": sum(len(block.steps) for block in blocks),
        "chunks_sent": program.chunks_sent,
        "min_bytes": program.min_bytes or 0,
        "max_bytes": program.max_bytes or None,
    }
    steps = Counter(step.kind for _, step in program.steps())
    chunks: Counter[Kind] = Counter()
    for _, step in program.steps():
        chunks[step.kind] += step.count
    kinds = [(kind.value, steps[kind], chunks[kind]) for kind in Kind if steps[kind]]
    tables = {
        "summary": pd.DataFrame([summary]),
        "steps": pd.DataFrame(kinds, columns=["type", "steps", "chunks"]),
        "checks": pd.DataFrame(_verdicts(program, failures), columns=["check", "verdict"]),
    }
    if not failures:
        tables["runs_on"] = pd.DataFrame(_runtimes(program), columns=["runtime", "verdict"])
    return Result(tables, origin, [str(failure) for failure in failures])


def _verdicts(program: Program, failures: list[Failure]) -> list[tuple[str, str]]:
    failed = {failure.check for failure in failures}
    verdicts = dict.fromkeys(verifier.CHECKS, "passed")
    verdicts |= dict.fromkeys(verifier.skipped_checks(program, failures), "not reached")
    if program.collective == CUSTOM:
        verdicts["postcondition"] = "a custom collective has none"
    return list((verdicts | dict.fromkeys(failed, "failed")).items())


def _runtimes(program: Program) -> list[tuple[str, str]]:
    reasons = {dialect.name: next(dialect.misfits(program), "") for dialect in DIALECTS.values()}
    try:
        offload.derive(program)
        reasons["T3"] = ""
    except NotApplicableError as error:
        reasons["T3"] = str(error).removeprefix(f"T3 cannot run {program.name}: ")
    return [(name, f"no: {reason}" if reason else "yes") for name, reason in reasons.items()]
