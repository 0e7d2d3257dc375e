"""A result as a set of CSV or Parquet files: one for each table, and `NAME.provenance.json`.

The provenance lists the set's files with their checksums. That is how a later save knows which
files beside it are ours, and may go.
"""

import glob
import hashlib
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import pandas as pd

from archmodel.errors import InputError, warn
from archmodel.io import guard
from archmodel.io.json_file import read_json
from archmodel.io.output import atomic_outputs

_INDEX = ".provenance.json"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write(tables: Mapping[str, pd.DataFrame], header: dict[str, Any], path: Path) -> list[Path]:
    """`run.csv` becomes `run.summary.csv` and so on; a lone table keeps the name as given."""
    if "estimate" in header:  # a table's file may travel without its provenance
        tables = {name: each.assign(estimate=header["estimate"]) for name, each in tables.items()}
    files = [path if len(tables) == 1 else _beside(path, name) for name in tables]
    index = path.with_suffix(_INDEX)
    listed = _listed(index)
    earlier = [
        file
        for file in _like_tables(path)
        if not (file in files or guard.is_input(file) or guard.is_written(file))
    ]
    stale = [
        file for file in earlier if file.name in listed and listed[file.name] == _checksum(file)
    ]
    # A set in the other format has the same provenance file, and stays.
    checksums = {name: value for name, value in listed.items() if not name.endswith(path.suffix)}
    write_table = _write_csv if path.suffix.lower() == ".csv" else _write_parquet
    had_set = index.exists()
    with atomic_outputs([*files, index], stale) as (*temporaries, temporary_index):
        for frame, file, temporary in zip(tables.values(), files, temporaries, strict=True):
            write_table(frame, temporary)
            checksums[file.name] = _checksum(temporary)
        temporary_index.write_text(json.dumps(header | {"files": checksums}, indent=2) + "\n")
    # One that was edited is no longer ours, and sets from version 0.1 have no list.
    doubtful = [file for file in earlier if file.name in listed or (had_set and not listed)]
    _warn_of(file for file in doubtful if file not in stale)
    return [*files, index]


def usual_files(path: Path) -> list[Path]:
    return [_beside(path, "summary"), path.with_suffix(_INDEX)]


def _beside(path: Path, table: str) -> Path:
    return path.with_suffix(f".{quote(table, safe=' ')}{path.suffix}")


def _like_tables(path: Path) -> list[Path]:
    """The files that are named as a table of this set would be."""
    pattern = f"{glob.escape(path.stem)}.*{path.suffix}"
    return sorted(file for file in (path, *path.parent.glob(pattern)) if file.is_file())


def _listed(index: Path) -> dict[str, Any]:
    with suppress(InputError), guard.unguarded():
        if index.is_file() and isinstance(files := read_json(index).get("files"), dict):
            return files
    return {}


def _checksum(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def _warn_of(files: Iterable[Path]) -> None:
    if names := ", ".join(map(str, files)):
        warn(f"{names}: not part of the result that was just saved, and left in place")


def _write_csv(frame: pd.DataFrame, path: Path) -> None:
    texts = {name: frame[name].map(_inert) for name in frame.select_dtypes(exclude="number")}
    frame = frame.assign(**texts).rename(columns=_inert)
    frame.to_csv(path, index=False, lineterminator="\r\n", errors="replace")


def _inert(cell: Any) -> Any:
    """A spreadsheet would run such text as a formula; an apostrophe keeps it text."""
    is_formula = isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_STARTS)
    return f"'{cell}" if is_formula else cell


def _write_parquet(frame: pd.DataFrame, path: Path) -> None:
    mixed = [name for name in frame if pd.api.types.infer_dtype(frame[name]).startswith("mixed")]
    frame.astype(dict.fromkeys(mixed, "string")).to_parquet(path, index=False)
