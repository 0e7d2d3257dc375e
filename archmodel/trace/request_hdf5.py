"""Request traces in HDF5: one table, `requests`, that is written and read in pieces."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from archmodel import limits
from archmodel.errors import InputError
from archmodel.io import hdf5
from archmodel.io.paths import PathLike
from archmodel.trace.requests import MAX_ADDRESS, MAX_MHZ, RECORD, UPDATE, RequestTrace

KIND = "requests"
VERSION = 1

_PIECE_ROWS = 1 << 14
_HIGHEST = {
    "address": MAX_ADDRESS,
    "op": UPDATE,
    "cycle": limits.REQUEST_CYCLES.most,
    "size_bytes": limits.REQUEST_BYTES.most,
}


def write_requests(trace: RequestTrace, path: PathLike) -> None:
    with hdf5.writing(path, KIND, VERSION) as file:
        origin = {"name": trace.name, "source_format": trace.format}
        hdf5.add_attributes(file, origin | {"clock_mhz": float(trace.clock_mhz or 0)})
        packing = {"shuffle": True, "compression": "gzip", "fletcher32": True}
        table = file.create_dataset(
            "requests", (0,), RECORD, maxshape=(None,), chunks=(_PIECE_ROWS,), **packing
        )
        for records in trace.records():
            table.resize((len(table) + len(records),))
            table[-len(records) :] = records


def read_stored_requests(path: PathLike) -> RequestTrace:
    with hdf5.reading(path, KIND, VERSION) as file:
        hdf5.check_root(file, ["name", "source_format", "clock_mhz"], ["requests"])
        name = str(hdf5.attribute(file, "name", Path(path).name))
        format = str(hdf5.attribute(file, "source_format", "hdf5"))
        clock_mhz = float(hdf5.attribute(file, "clock_mhz", 0))
        if not 0 <= clock_mhz <= MAX_MHZ:
            raise InputError(f"clock_mhz is {clock_mhz}; it must be from 0 to {MAX_MHZ}")
    return RequestTrace(name, format, lambda: _records(path), clock_mhz or None)


def _records(path: PathLike) -> Iterator[NDArray[np.void]]:
    with hdf5.reading(path, KIND, VERSION) as file:
        table = hdf5.member(file, "requests", h5py.Dataset)
        if table.ndim != 1 or table.dtype != RECORD or not len(table):
            raise InputError(f"`requests` must be a list of int64 records: {', '.join(_HIGHEST)}")
        if table.id.get_space_status() == h5py.h5d.SPACE_STATUS_NOT_ALLOCATED or (
            table.chunks and table.id.get_num_chunks() * table.chunks[0] < len(table)
        ):
            raise InputError("`requests` has rows that were never written")
        for start in range(0, len(table), _PIECE_ROWS):
            records = table[start : start + _PIECE_ROWS]
            for name, highest in _HIGHEST.items():
                if (bad := (records[name] < 0) | (records[name] > highest)).any():
                    row = start + int(bad.argmax())
                    raise InputError(f"requests, row {row}: {name} must be from 0 to {highest}")
            yield records
