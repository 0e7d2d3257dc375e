"""The Python examples of the released manual keep running. Never edit one under manual/."""

from pathlib import Path

import pytest
from support.manual import run_page

PAGES = sorted(Path(__file__).with_name("manual").glob("*.md"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_an_example_runs_unchanged(page, cli):
    run_page(page, cli)
