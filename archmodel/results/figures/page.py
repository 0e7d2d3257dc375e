"""A result as one HTML page that needs nothing else."""

import io
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from archmodel import __version__
from archmodel.errors import require
from archmodel.results.figures import FIGURES
from archmodel.results.figures.style import Figure, is_sweep
from archmodel.results.result import Result
from archmodel.results.views import checked_table

_MAX_ROWS = 500
_MAX_TURNED = 12
_DRAWN_TABLES = ("timeline", "samples", "tasks", "tiles", "findings")  # shown otherwise


def page_of(result: Result, drawn: Mapping[str, Figure], gpu: int) -> str:
    jinja2 = require("jinja2", "plot")
    source = Path(__file__).with_suffix(".html").read_text("utf-8")
    facts = dict(_facts(result.provenance))
    subject = facts.get("trace.name") or facts.get("trace") or facts.get("command", "result")
    return jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        title=f"{subject} on {facts['config.name']}" if "config.name" in facts else subject,
        version=__version__,
        gpu=gpu,
        failures=result.failures,
        estimate=result.provenance.get("estimate"),
        is_sweep=is_sweep(result) and len(result.summary) > 0,
        findings=_findings(result),
        figures=[
            {"name": name, "svg": _inline_svg(figure, name), **FIGURES[name]._asdict()}
            for name, figure in drawn.items()
        ],
        tables={
            name: _turned(table) if name == "summary" and _has_few_schemes(table) else _cells(table)
            for name, table in result.tables.items()
            if len(table) and name not in _DRAWN_TABLES
        },
        provenance=[(k, v) for k, v in facts.items() if not k.startswith("config.")],
        config=[(k.removeprefix("config."), v) for k, v in facts.items() if k[:7] == "config."],
    )


def _findings(result: Result) -> dict[str, str]:
    table = checked_table(result, "findings", "sentence", "")
    return table.groupby("scheme", sort=False)["sentence"].agg(" ".join).to_dict()


def _inline_svg(figure: Figure, name: str) -> str:
    """Without the prologue of a file, and with ids that no other figure of the page has."""
    file = io.StringIO()
    figure.savefig(
        file, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type"))
    )
    svg = file.getvalue()

    def within_page(tag: re.Match[str]) -> str:
        text = re.sub(r' xmlns(:\w+)?="[^"]*"', "", tag[0])
        return re.sub(r'( id="|href="#|url\(#)', rf"\g<1>{name}-", text)

    return re.sub(r"<[^>]*>", within_page, svg[svg.index("<svg") :])


def _facts(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from _facts(value, f"{prefix}{key}.")
        elif isinstance(value, str):
            yield f"{prefix}{key}", value
        elif value is not None:
            yield f"{prefix}{key}", json.dumps(value, default=str, ensure_ascii=False)


def _cells(table: pd.DataFrame) -> dict[str, Any]:
    return {
        "columns": list(map(str, table.columns)),
        "numeric": [dtype.kind in "iuf" for dtype in table.dtypes],
        "rows": [list(map(_cell, row)) for row in table[:_MAX_ROWS].itertuples(index=False)],
        "left_out": max(len(table) - _MAX_ROWS, 0),
    }


def _has_few_schemes(table: pd.DataFrame) -> bool:
    return table.columns[0] == "scheme" and len(table) == table["scheme"].nunique() <= _MAX_TURNED


def _turned(table: pd.DataFrame) -> dict[str, Any]:
    """A column for each scheme, so that a wide table fits the page."""
    cells = _cells(table)
    header, *rows = zip(cells["columns"], *cells["rows"], strict=True)
    return {"columns": header, "numeric": [False] + [True] * len(table), "rows": rows}


def _cell(value: object) -> str:
    if pd.isna(value) is True:
        return ""
    if isinstance(value, float):
        return f"{value:,.1f}" if abs(value) >= 100 else f"{value:.3f}"
    return f"{value:,}" if type(value) is int else str(value)
