"""A result's files: HDF5 and JSON, which load again, and CSV and Parquet."""

import json
import math
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, unquote

import h5py
import numpy as np
import pandas as pd

from archmodel import limits
from archmodel.errors import InputError, check_version, place, require
from archmodel.io import foreign, guard, hdf5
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
            return table_files.write(stored.tables, _plain(_header(stored)), path)
        case ".json":
            with atomic_text(path) as file:
                file.write(to_json(stored) + "\n")
        case _:
            _write_hdf5(stored, path)
    return [path]


def read(path: Path) -> Stored:
    if path.suffix.lower() in (".csv", ".parquet"):
        raise InputError(f"{path}: only a result saved as .h5 or .json loads again")
    if path.suffix.lower() != ".json":
        return _read_hdf5(path)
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
        return _stored(tables, header)


def _stored(tables: dict[str, pd.DataFrame], header: Any) -> Stored:
    if not isinstance(header, dict) or not isinstance(header.get("failures", []), list):
        raise InputError("its provenance is damaged")
    failures = header.pop("failures", [])
    return Stored(tables, header, failures)


def _header(stored: Stored) -> dict[str, Any]:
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
    header = {"format": f"archmodel-{KIND}", "format_version": VERSION} | _header(stored)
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


# HDF5: tables/TABLE/COLUMN, and `provenance` as JSON text.


def _write_hdf5(stored: Stored, path: Path) -> None:
    with hdf5.writing(path, KIND, VERSION) as file:
        hdf5.add_rows(file, "provenance", np.array([dumps(_header(stored)).encode()]))
        tables = file.create_group("tables", track_order=True)
        for name, frame in stored.tables.items():
            group = tables.create_group(quote(name, safe=" "), track_order=True)
            for column, values in frame.items():
                _write_column(group, quote(str(column), safe=" "), values)


def _write_column(group: h5py.Group, name: str, column: pd.Series) -> None:
    """Numbers as they are, text as UTF-8, and a mix of kinds as JSON text."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        hdf5.add_rows(group, name, column.to_numpy())
        return
    values = column.tolist()
    is_text = all(isinstance(value, str) for value in values)
    cells = [(value if is_text else dumps(value)).encode(errors="replace") for value in values]
    dataset = hdf5.add_rows(group, name, np.array(cells, np.bytes_))
    dataset.attrs["is_json"] = int(not is_text)


def _read_hdf5(path: Path) -> Stored:
    with hdf5.reading(path, KIND, VERSION) as file:
        header = hdf5.member(file, "provenance", h5py.Dataset)
        groups = hdf5.member(file, "tables", h5py.Group)
        tables = {}
        for name in groups:
            group = hdf5.member(groups, name, h5py.Group)
            tables[unquote(name)] = {unquote(c): hdf5.member(group, c, h5py.Dataset) for c in group}
        datasets = [header, *(dataset for table in tables.values() for dataset in table.values())]
        limits.RESULT_BYTES.check(sum(dataset.nbytes for dataset in datasets))
        frames = {
            name: pd.DataFrame({column: _read_column(dataset) for column, dataset in table.items()})
            for name, table in tables.items()
        }
        return _stored(frames, json.loads("".join(_read_column(header))))


def _read_column(dataset: h5py.Dataset) -> Any:
    if dataset.ndim != 1 or dataset.dtype.kind not in "biufS":
        raise InputError(f"{dataset.name} must be a list of numbers or of text")
    if dataset.dtype.kind != "S":
        return dataset[()]
    cells = [cell.decode(errors="replace") for cell in dataset[()].tolist()]
    return list(map(json.loads, cells)) if hdf5.attribute(dataset, "is_json") else cells
