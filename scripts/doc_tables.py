"""Write the tables of config keys and of limits into their pages, from the code."""

from collections.abc import Iterator
from pathlib import Path

import archmodel
from archmodel import limits
from archmodel.units import format_size

DOCS = Path(__file__).resolve().parents[1] / "docs" / "reference"
MARK = "<!-- scripts/regenerate writes the rest of this page -->\n"


def config_lines() -> Iterator[str]:
    keys = archmodel.info("t3-paper").keys
    parts = keys["key"].str.rpartition(".")
    for section, rows in keys.assign(name=parts[2]).groupby(parts[0], sort=False):
        if section:
            yield from (
                "",
                f"### `[{section}]`",
                "",
                "| Key | `t3-paper` | Meaning |",
                "|---|---|---|",
            )
            yield from (f"| `{r.name}` | `{r.value}` | {r.meaning} |" for r in rows.itertuples())


def limit_lines() -> Iterator[str]:
    yield from ("", "| At most | Of |", "|---:|---|")
    for limit in vars(limits).values():
        if isinstance(limit, limits.Limit):
            is_size = limit.what.startswith("bytes ")
            most = format_size(limit.most) if is_size else f"{limit.most:,}"
            yield f"| {most} | {limit.what} |"


def pages() -> dict[Path, str]:
    tables = {DOCS / "config.md": config_lines(), DOCS / "limits.md": limit_lines()}
    return {
        path: path.read_text().partition(MARK)[0] + MARK + "\n".join(lines) + "\n"
        for path, lines in tables.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
