"""`archmodel compile`: from the chunk language to verified MSCCL XML."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from archmodel import limits
from archmodel.collectives import compiler, library, msccl_xml, verifier
from archmodel.collectives.dialects import MSCCL_DEFAULT_MAX_BYTES, Dialect, find_dialect
from archmodel.collectives.language import ChunkProgram
from archmodel.collectives.program import Program, find_protocol
from archmodel.collectives.scripts import programs_in
from archmodel.collectives.source import Source
from archmodel.errors import InputError, did_you_mean, warn
from archmodel.io.guard import guarded
from archmodel.io.paths import PathLike, plain_suffix
from archmodel.results import Result, provenance
from archmodel.studies.program_info import result_of
from archmodel.units import format_size, parse_size

LARGE_SCRATCH_BYTES = 2 << 30


@guarded("output")
def compile(
    source: PathLike | ChunkProgram,
    output: PathLike,
    *,
    arguments: Sequence[str] = (),
    algorithm: str | None = None,
    gpus: int | None = None,
    gpus_per_node: int | None = None,
    dialect: str = "msccl",
    protocol: str | None = None,
    instances: int | None = None,
    min_bytes: int | str | None = None,
    max_bytes: int | str | None = None,
    without: Sequence[str] = (),
) -> Result:
    """Compile and verify a program, and write it if it is right.

    `source` is a traced program, a Python file (run with `arguments`), a collective of the
    library, or an XML file to convert. `without` names optimisations to leave out.
    """
    runtime = find_dialect(dialect)
    if isinstance(without, str):
        without = [without]
    for name in without:
        if name not in compiler.PASSES:
            raise InputError(f"unknown pass {name!r}{did_you_mean(name, compiler.PASSES)}")
    found = _load(source, arguments, algorithm, gpus, gpus_per_node)
    if protocol:
        found = replace(found, protocol=find_protocol(protocol))
    if isinstance(found, Source):
        traced = _with_instances(found, found.instances if instances is None else instances)
        passes = [name for name in compiler.PASSES if name not in without]
        program = compiler.compile(traced, passes, runtime.max_blocks)
    elif instances is not None or without:
        raise InputError(f"{source}: it is compiled already; --instances and --without need source")
    else:
        program = found
    if gpus is not None:
        program.require_gpus(gpus)
    program = _with_window(program, runtime, min_bytes, max_bytes)
    failures = verifier.verify(program)
    if not failures:
        msccl_xml.write(program, output, dialect)
        if (size_bytes := runtime.reserved_bytes(program)) > LARGE_SCRATCH_BYTES:
            warn(
                f"{runtime.name} will allocate {format_size(size_bytes)} of scratch for "
                f"{program.name} as it starts; a lower --max-bytes needs less"
            )
    origin = provenance(
        "compile",
        source=source.name if isinstance(source, ChunkProgram) else os.fspath(source),
        path=os.fspath(output),
        dialect=runtime.name,
        greatest_bytes=runtime.greatest_bytes(program),
    )
    return result_of(program, failures, origin)


def _load(
    source: PathLike | ChunkProgram,
    arguments: Sequence[str],
    algorithm: str | None,
    gpus: int | None,
    gpus_per_node: int | None,
) -> Source | Program:
    if isinstance(source, ChunkProgram):
        return source.source()
    name = os.fspath(source)
    is_file = name not in library.COLLECTIVES and (plain_suffix(name) or os.path.lexists(name))
    if arguments and (not is_file or plain_suffix(name) == ".xml"):
        raise InputError(f"{name}: only a Python file takes arguments, such as {arguments[0]!r}")
    if not is_file:
        algorithm = algorithm or library.algorithms(name)[0]
        gpus = library.DEFAULT_GPUS if gpus is None else gpus
        traced = library.trace(name, algorithm, gpus, gpus_per_node=gpus_per_node)
        with suppress(InputError):  # an algorithm for several nodes may refuse a single one
            if gpus_per_node not in (None, gpus) and traced == library.trace(name, algorithm, gpus):
                warn(f"--gpus-per-node has no effect on the algorithm {algorithm}")
        return traced
    if gpus_per_node is not None:
        raise InputError(f"{name}: --gpus-per-node applies only to the library's algorithms")
    if plain_suffix(name) == ".xml":
        programs: list[Source | Program] = [msccl_xml.read(name)]
    else:
        programs = [program.source() for program in programs_in(name, arguments)]
    if not programs:
        raise InputError(f"{name}: it runs no `with ChunkProgram(...):` block")
    names = [program.name for program in programs]
    chosen = [program for program in programs if algorithm in (None, program.name)]
    if len(chosen) != 1:
        raise InputError(f"{name}: it defines {', '.join(names)}; name just one with --algorithm")
    return chosen[0]


def _with_instances(source: Source, instances: int) -> Source:
    if instances < 1:
        raise InputError(f"instances must be at least 1, not {instances}")
    limits.PROGRAM_CHUNKS.check(max(source.layout.chunks, *source.scratch_chunks) * instances)
    limits.PROGRAM_STEPS.check(sum(2 * one.count for one in source.operations) * instances)
    return replace(source, instances=instances)


def _with_window(
    program: Program, runtime: Dialect, min_bytes: int | str | None, max_bytes: int | str | None
) -> Program:
    """Unless told otherwise, keep a runtime from choosing the program where it would hang."""
    least = program.min_bytes if min_bytes is None else parse_size(min_bytes)
    most = program.max_bytes if max_bytes is None else parse_size(max_bytes)
    if most is None and (safe_bytes := verifier.largest_safe_chunk(program)):
        most = safe_bytes * program.chunks
        warn(
            f"{program.name} would deadlock under {program.protocol.name} above "
            f"{format_size(most)}, so that is its maxBytes"
        )
    if most == 0 and runtime.needs_bound and program.scratch_chunks:
        most = max(MSCCL_DEFAULT_MAX_BYTES + 1, least or 0)
        warn(
            f"{runtime.name} allocates scratch for a program's greatest size, so {program.name} "
            f"cannot be without a limit; it gets {format_size(most)} (see --max-bytes)"
        )
    if least and most and least > most:
        raise InputError(f"minBytes ({least:,}) is above maxBytes ({most:,})")
    if most and most // program.chunks * program.chunks < max(least or 0, 1):
        warn(
            f"no size from {least or 0:,} to {most:,} bytes divides into the {program.chunks} "
            f"chunks of {program.name}, so a runtime will never choose it"
        )
    return replace(program, min_bytes=least, max_bytes=most)
