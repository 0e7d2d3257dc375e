"""Collect the chunk programs that a user's Python file defines."""

import re
from collections.abc import Sequence

from archmodel.collectives.language import ChunkProgram, ProgramError, finished
from archmodel.errors import InputError
from archmodel.io.paths import PathLike
from archmodel.io.scripts import run_script
from archmodel.io.text import read_text

_MSCCLANG = re.compile(r"^[ \t]*(from|import)[ \t]+(msccl|sccl|mscclpp)\b", re.MULTILINE)


def programs_in(path: PathLike, arguments: Sequence[str] = ()) -> list[ChunkProgram]:
    text = read_text(path)
    if (found := _MSCCLANG.search(text)) and "archmodel" not in text:
        line = text.count("\n", 0, found.start()) + 1
        raise InputError(
            f"{path}, line {line}: this is MSCCLang, which is not run here. Give the XML that it "
            "prints, or port it: import from archmodel.collectives.language, and write "
            "ChunkProgram for MSCCLProgram (the porting notes are in docs/extending/programs.md)"
        )
    programs: list[ChunkProgram] = []
    token = finished.set(programs)
    try:
        run_script(path, arguments, passing=ProgramError)
    finally:
        finished.reset(token)
    return programs
