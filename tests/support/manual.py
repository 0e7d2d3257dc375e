"""Run the examples of a page of the manual."""

import re
import runpy
import shlex
from pathlib import Path

BLOCK = re.compile(r"(<!-- not run -->\s*)?^```(\w*)\n(.*?)^```$", re.DOTALL | re.MULTILINE)
FILE_NAME = re.compile(r"# ([\w-]+\.\w+)\n")
PROGRAMS = ("archmodel", "scripts/run")


def commands_in(text):
    """The words of each command, and the exit status that its comment gives."""
    for line in text.replace("\\\n", " ").splitlines():
        if words := shlex.split(line.removeprefix("$ "), comments=True):
            status = re.search(r"# exits (\d+)", line)
            yield words, int(status[1]) if status else 0


def run_page(page, cli):
    names = {"__name__": "__main__"}
    for skipped, language, text in BLOCK.findall(page.read_text()):
        if skipped:
            continue
        if file := FILE_NAME.match(text):
            Path(file[1]).write_text(text)
        elif language == "python":
            Path("snippet.py").write_text(text)
            names = runpy.run_path("snippet.py", names, "__main__")
        elif language == "sh":
            for (program, *arguments), status in commands_in(text):
                assert program in PROGRAMS
                run = cli(*arguments)
                assert run.exit_code == status, run.output
