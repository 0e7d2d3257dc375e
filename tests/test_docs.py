"""The manual is true: its commands parse, its links resolve, and marked pages run."""

import re
import runpy
from pathlib import Path

import pytest
from support.manual import BLOCK, PROGRAMS, commands_in, run_page

from archmodel.cli import COMMANDS, main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXECUTED = [page for page in PAGES if "<!-- executed -->" in page.read_text().splitlines()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_commands_and_their_options_exist(page):
    for _, language, text in BLOCK.findall(page.read_text()):
        for (program, *arguments), _ in commands_in(text) if language == "sh" else ():
            if program in PROGRAMS and not arguments[0].startswith("-"):
                assert arguments[0] in COMMANDS
                parameters = main.get_command(None, arguments[0]).params
                known = {flag for p in parameters for flag in (*p.opts, *p.secondary_opts)}
                used = {word.partition("=")[0] for word in arguments if word.startswith("--")}
                assert used <= known | {"--help"}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_resolve(page):
    targets = re.findall(r"\]\((?!\w+:)([^)#]+)[^)]*\)", BLOCK.sub("", page.read_text()))
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.parametrize("page", EXECUTED, ids=lambda page: str(page.relative_to(ROOT)))
def test_a_marked_page_runs(page, cli):
    run_page(page, cli)


def test_the_generated_tables_are_current():
    pages = runpy.run_path(str(ROOT / "scripts" / "doc_tables.py"))["pages"]()
    stale = [path.name for path, text in pages.items() if path.read_text() != text]
    assert not stale, "run scripts/regenerate docs"
