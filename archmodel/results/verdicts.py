"""The result of `check` for a CI system: JUnit XML, and a summary in Markdown."""

import math
import re
from collections.abc import Iterator
from typing import Any
from xml.etree import ElementTree

import pandas as pd

from archmodel.results.result import Result

MAX_ROWS = 50  # of one baseline in Markdown; GitHub takes a summary of 1 MiB at most
_MARKUP = re.compile(r"[\\`*\[\]()|~#!$@:]|(?<![^\W_])_|_(?![^\W_])|(?<=www)\.")
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def figure(value: float) -> str:
    return "missing" if math.isnan(value) else f"{value:,.3f}".removesuffix(".000")


def moved_metrics(result: Result, baseline: str) -> pd.DataFrame:
    """Those that failed, and then those that passed only for being better."""
    own = result.metrics[result.metrics["baseline"] == baseline]
    return own[~own["ok"] | own["better"]].sort_values("ok", kind="stable")


def junit_xml(result: Result) -> str:
    """A suite for each baseline, and a test for each metric."""
    root = ElementTree.Element("testsuites", name="archmodel check")
    for verdict in result.summary.to_dict("records"):
        name, own = _visible(verdict["baseline"]), result.metrics
        rows = own[own["baseline"] == verdict["baseline"]].to_dict("records")
        seconds = result.provenance["host_seconds"][verdict["baseline"]]
        suite = ElementTree.SubElement(root, "testsuite", name=name, time=f"{seconds:.3f}")
        for row in rows:
            title = _visible(f"{row['scheme']}.{row['metric']}")
            case = ElementTree.SubElement(suite, "testcase", classname=name, name=title, time="0")
            if not row["ok"] and verdict["status"] == "failed":
                failure = ElementTree.SubElement(case, "failure", type=row["kind"])
                failure.set("message", _movement(row))
                failure.text = f"{_movement(row)}; {_visible(verdict['cause'])}"
            elif row["change"] != 0:
                ElementTree.SubElement(case, "system-out").text = _movement(row)
    for element in (root, *root):
        for count, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            element.set(count, str(len(element.findall(f".//{tag}"))))
    ElementTree.indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(root, "unicode")}\n'


def markdown(result: Result) -> str:
    return "\n".join(_markdown_lines(result)) + "\n"


def _markdown_lines(result: Result) -> Iterator[str]:
    verdicts = result.summary.to_dict("records")
    counts = result.summary["status"].value_counts().to_dict()
    yield f"## archmodel check: {', '.join(f'{n} {status}' for status, n in counts.items())}"
    if estimate := result.provenance.get("estimate"):
        yield f"\nThese are {estimate}."
    yield "\n| Baseline | Status | Metrics | Differing | Better |\n|---|---|--:|--:|--:|"
    for verdict in verdicts:
        yield _row(*(verdict[c] for c in ("baseline", "status", "metrics", "differing", "better")))
    for verdict in verdicts:
        if not len(moved := moved_metrics(result, verdict["baseline"])):
            continue
        yield f"\n### {_escaped(verdict['baseline'])}\n\nCause: {_escaped(verdict['cause'])}."
        yield "\n| Scheme | Metric | Old | New | Change | Allowed | |"
        yield "|---|---|--:|--:|--:|--:|---|"
        for row in moved.head(MAX_ROWS).to_dict("records"):
            numbers = figure(row["old"]), figure(row["new"]), _percent(row["change"])
            judged = "better" if row["better"] else "" if math.isnan(row["change"]) else "worse"
            yield _row(
                row["scheme"], row["metric"], *numbers, f"{100 * row['tolerance']:g}%", judged
            )
        if len(moved) > MAX_ROWS:
            yield f"\nAnd {len(moved) - MAX_ROWS:,} more."


def _movement(row: dict[Any, Any]) -> str:
    text = f"{figure(row['old'])} -> {figure(row['new'])}"
    if math.isnan(row["change"]):
        return text
    return f"{text} ({_percent(row['change'])}, and {100 * row['tolerance']:g}% is allowed)"


def _percent(change: float) -> str:
    return "-" if math.isnan(change) else "from 0" if math.isinf(change) else f"{change:+.3%}"


def _row(*cells: object) -> str:
    return f"| {' | '.join(_escaped(str(cell)) for cell in cells)} |"


def _visible(text: str) -> str:
    """XML cannot hold control characters, and a table's cell cannot hold a new line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", _visible(text)).translate(_ENTITIES)
