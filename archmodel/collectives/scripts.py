"""Collect the chunk programs that a user's Python file defines."""

from collections.abc import Sequence

from archmodel.collectives.language import ChunkProgram, ProgramError, finished
from archmodel.io.paths import PathLike
from archmodel.io.scripts import run_script


def programs_in(path: PathLike, arguments: Sequence[str] = ()) -> list[ChunkProgram]:
    programs: list[ChunkProgram] = []
    token = finished.set(programs)
    try:
        run_script(path, arguments, passing=ProgramError)
    finally:
        finished.reset(token)
    return programs
