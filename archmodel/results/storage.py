"""A result's files: HDF5 and JSON, which load again, and CSV and Parquet."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from archmodel.errors import InputError, check_version, place, require
from archmodel.io import foreign, guard
from archmodel.io.json_file import parse_json
from archmodel.io.output import atomic_text, check_writable
from archmodel.io.text import read_text
from archmodel.results import table_files

KIND = "result"
VERSION = 1
SUFFIXES = (".h5", ".hdf5", ".json", ".csv", ".parquet")

_EMPTY_TABLES = "empty_tables"  # in JSON: the columns of each table that has no row to show them


class Stored(NamedTuple):
    tables: dict[str, pd.DataFrame]
    provenance: dict[str, Any]
    failures: list[str]


def check_destination(path: Path) -> None:
    """`check_writable`, for a result."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: a result's name must end in one of {', '.join(SUFFIXES)}")
    check_writable(path)
    if path.suffix.lower() == ".parquet":
        require("pyarrow", "parquet")


def claim_destination(path: Path) -> None:
    """Before a run. Of a set's other tables, nobody knows the names until it has ended."""
    is_set = path.suffix.lower() in (".csv", ".parquet")
    for file in (path, *(table_files.usual_files(path) if is_set else ())):
        guard.claim(file, "result")


def write(stored: Stored, path: Path) -> list[Path]:
    check_destination(path)
    match path.suffix.lower():
        case ".csv" | ".parquet":
            return table_files.write(stored.tables, _plain(header_of(stored)), path)
        case ".json":
            with atomic_text(path) as file:
                file.write(to_json(stored) + "\n")
        case _:
            from archmodel.results import hdf5  # h5py is slow to import

            hdf5.write(stored, path)
    return [path]


def read(path: Path) -> Stored:
    if path.suffix.lower() in (".csv", ".parquet"):
        raise InputError(f"{path}: only a result saved as .h5 or .json loads again")
    if path.suffix.lower() != ".json":
        from archmodel.results import hdf5

        return hdf5.read(path)
    text = read_text(path)
    if not isinstance(document := parse_json(text, path), dict) or "provenance" not in document:
        foreign.refuse_text(path, text)
        document = {}
    with place(path):
        header = document.pop("provenance", None)
        if not isinstance(header, dict) or header.pop("format", None) != f"archmodel-{KIND}":
            raise InputError("not an archmodel result: it has no provenance that says so")
        check_version(KIND, header.pop("format_version", None), VERSION)
        columns = header.pop(_EMPTY_TABLES, {})
        if not isinstance(columns, dict):
            raise InputError("its provenance is damaged")
        tables = {
            name: _frame(name, rows, columns.get(name, [])) for name, rows in document.items()
        }
        return stored_from(tables, header)


def stored_from(tables: dict[str, pd.DataFrame], header: Any) -> Stored:
    if not isinstance(header, dict) or not isinstance(header.get("failures", []), list):
        raise InputError("its provenance is damaged")
    failures = header.pop("failures", [])
    return Stored(tables, header, failures)


def header_of(stored: Stored) -> dict[str, Any]:
    return stored.provenance | {"failures": stored.failures}


# JSON


def dumps(value: Any, indent: int | None = None) -> str:
    """Strict JSON, in which what is missing or not finite is null."""
    return json.dumps(_plain(value), indent=indent, allow_nan=False)


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return None if value is None or value is pd.NA else str(value)


def to_json(stored: Stored) -> str:
    header = {"format": f"archmodel-{KIND}", "format_version": VERSION} | header_of(stored)
    rows = {name: frame.to_dict("records") for name, frame in stored.tables.items()}
    if empty := {name: list(frame) for name, frame in stored.tables.items() if frame.empty}:
        header[_EMPTY_TABLES] = empty
    return dumps({"provenance": header} | rows)


def _frame(name: str, rows: Any, columns: Any) -> pd.DataFrame:
    if not (isinstance(rows, list) and all(isinstance(row, dict) for row in rows)):
        raise InputError(f"the table {name[:40]!r} must be a list of rows")
    if not (isinstance(columns, list) and all(isinstance(column, str) for column in columns)):
        raise InputError(f"the columns of the table {name[:40]!r} must be a list of names")
    frame = pd.DataFrame(rows, columns=None if rows else list(dict.fromkeys(columns)))
    return frame.assign(**{column: np.nan for column in frame if frame[column].isna().all()})
