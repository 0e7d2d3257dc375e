"""Request traces in HDF5: one table, `requests`, that is written and read in pieces."""

from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from archmodel import limits
from archmodel.errors import InputError, check_version, place
from archmodel.files import PathLike, atomic_output
from archmodel.trace.requests import MAX_ADDRESS, RECORD, UPDATE, RequestTrace

FORMAT = "archmodel-requests"
VERSION = 1

_CHUNK_ROWS = 1 << 14
_MAX_CHUNK_ROWS = 1 << 24
_DAMAGE = (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError)
_HIGHEST = {
    "address": MAX_ADDRESS,
    "op": UPDATE,
    "cycle": limits.REQUEST_CYCLES.most,
    "size_bytes": limits.REQUEST_BYTES.most,
}


def write_requests(trace: RequestTrace, path: PathLike) -> None:
    # Through a Python file, on which a full disk is a plain OSError.
    with (
        atomic_output(path) as temporary,
        temporary.open("w+b") as stream,
        h5py.File(stream, "w") as file,
    ):
        name = trace.name.encode(errors="replace").decode()
        file.attrs.update(format=FORMAT, version=VERSION, name=name, source_format=trace.format)
        file.attrs["clock_mhz"] = float(trace.clock_mhz or 0)
        packing = {"shuffle": True, "compression": "gzip", "fletcher32": True}
        table = file.create_dataset(
            "requests", (0,), RECORD, maxshape=(None,), chunks=(_CHUNK_ROWS,), **packing
        )
        for records in trace.records():
            table.resize((len(table) + len(records),))
            table[-len(records) :] = records


def holds_requests(path: PathLike) -> bool:
    try:
        with h5py.File(path, "r", locking=False) as file:
            return str(file.attrs["format"]) == FORMAT
    except _DAMAGE:
        return False


def read_stored_requests(path: PathLike) -> RequestTrace:
    with place(str(path)):
        try:
            with h5py.File(path, "r", locking=False) as file:
                version, clock_mhz = int(file.attrs["version"]), float(file.attrs["clock_mhz"])
                name = str(file.attrs.get("name", Path(path).name))
                format = str(file.attrs["source_format"])
        except _DAMAGE:
            raise InputError("the HDF5 file is damaged") from None
        check_version("request trace", version, VERSION)
        if not 0 <= clock_mhz <= 1e6:
            raise InputError(f"clock_mhz is {clock_mhz}; it must be from 0 to 1000000")
    return RequestTrace(name, format, lambda: _records(path), clock_mhz or None)


def _records(path: PathLike) -> Iterator[NDArray[np.void]]:
    try:
        with h5py.File(path, "r", locking=False) as file:
            table = _table(file)
            for start in range(0, len(table), _CHUNK_ROWS):
                records = table[start : start + _CHUNK_ROWS]
                for name, highest in _HIGHEST.items():
                    if (bad := (records[name] < 0) | (records[name] > highest)).any():
                        row = start + int(bad.argmax())
                        raise InputError(f"requests, row {row}: {name} must be from 0 to {highest}")
                yield records
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except _DAMAGE:
        raise InputError(f"{path}: the HDF5 file is damaged") from None


def _table(file: h5py.File) -> h5py.Dataset:
    if not isinstance(file.get("requests", getlink=True), h5py.HardLink):
        raise InputError("`requests` is missing, or is a link")
    table = file["requests"]
    if not isinstance(table, h5py.Dataset) or table.ndim != 1 or table.dtype != RECORD:
        raise InputError(f"`requests` must be a list of int64 records: {', '.join(_HIGHEST)}")
    rows = table.chunks[0] if table.chunks else 0
    if not len(table) or not 0 < rows <= _MAX_CHUNK_ROWS:
        raise InputError("`requests` must have rows, in chunks of at most 2^24")
    if table.id.get_num_chunks() * rows < len(table):
        raise InputError("`requests` has rows that were never written")
    return table
