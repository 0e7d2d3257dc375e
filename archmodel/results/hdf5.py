"""A result as HDF5: `tables/TABLE/COLUMN`, and `provenance` as JSON text."""

import json
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

import h5py
import numpy as np
import pandas as pd

from archmodel import limits
from archmodel.errors import InputError
from archmodel.io import hdf5
from archmodel.results.storage import KIND, VERSION, Stored, dumps, header_of, stored_from


def write(stored: Stored, path: Path) -> None:
    with hdf5.writing(path, KIND, VERSION) as file:
        hdf5.add_rows(file, "provenance", np.array([dumps(header_of(stored)).encode()]))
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


def read(path: Path) -> Stored:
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
        return stored_from(frames, json.loads("".join(_read_column(header))))


def _read_column(dataset: h5py.Dataset) -> Any:
    if dataset.ndim != 1 or dataset.dtype.kind not in "biufS":
        raise InputError(f"{dataset.name} must be a list of numbers or of text")
    if dataset.dtype.kind != "S":
        return dataset[()]
    cells = [cell.decode(errors="replace") for cell in dataset[()].tolist()]
    return list(map(json.loads, cells)) if hdf5.attribute(dataset, "is_json") else cells
