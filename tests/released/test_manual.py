"""The Python examples of the released manual keep running. Never edit one under manual/."""

from dataclasses import replace
from pathlib import Path

import pytest
from support.manual import run_page

from archmodel.workloads.transformer.dimensions import PAPER_MODELS

PAGES = sorted(Path(__file__).with_name("manual").glob("*.md"))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_an_example_runs_unchanged(page, cli, monkeypatch):
    # With fewer tokens the example runs the same code, in a fraction of the time.
    monkeypatch.setitem(
        PAPER_MODELS, "t-nlg", replace(PAPER_MODELS["t-nlg"], batch=1, sequence=256)
    )
    run_page(page, cli)
