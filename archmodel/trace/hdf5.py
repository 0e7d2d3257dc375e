"""Our trace files. `docs/traces.md` describes the format."""

import dataclasses
import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from archmodel.errors import InputError
from archmodel.files import PathLike, atomic_output
from archmodel.trace.checks import MAX_GPUS, MAX_KERNELS, MAX_ROWS, check_kernel, check_range
from archmodel.trace.model import ACCESS, STEP, WHOLE_WORKGROUP, Extent, Gemm, Kernel, Trace

FORMAT = "archmodel-trace"
VERSION = 1

_TABLES = {"steps": STEP, "accesses": ACCESS}
_DEFAULTS = {
    "flops": 0,
    "repeat": 1,
    "wavefront": WHOLE_WORKGROUP,
    "rows": 1,
    "row_stride": 0,
    "repeat_stride": 0,
}
_CHUNK_ROWS = 1 << 14
_MAX_CHUNK_BYTES = 1 << 30  # HDF5 unpacks a whole chunk, however few rows the table has
_SIGNATURE = b"\x89HDF\r\n\x1a\n"


def write_trace(trace: Trace, path: PathLike) -> None:
    """Write the file whole, or leave what was there."""
    # HDF5 builds the image in memory: a full disk then fails in one plain write.
    image = io.BytesIO()
    with h5py.File(image, "w") as file:
        file.attrs.update(format=FORMAT, version=VERSION, name=_text(trace.name), gpus=trace.gpus)
        file.create_group("notes").attrs.update({k: _text(v) for k, v in trace.notes.items()})
        for index, kernel in enumerate(trace.kernels):
            _write_kernel(file.create_group(f"kernels/{index}"), kernel)
    with atomic_output(path) as temporary:
        temporary.write_bytes(image.getbuffer())


def _text(text: str) -> str:
    """HDF5 holds neither a NUL nor the undecodable bytes of a file name."""
    return text.replace("\0", "").encode(errors="replace").decode()


def _write_kernel(group: h5py.Group, kernel: Kernel) -> None:
    group.attrs.update(name=_text(kernel.name), dtype=kernel.dtype)
    for name in ("input", "output"):
        if extent := getattr(kernel, name):
            group.attrs[name] = np.array(extent, np.int64)
    if kernel.gemm:
        group.create_group("gemm").attrs.update(dataclasses.asdict(kernel.gemm))
    for name in _TABLES:
        rows = getattr(kernel, name)
        packing = {
            "chunks": (min(len(rows), _CHUNK_ROWS),),
            "shuffle": True,
            "compression": "gzip",
            "fletcher32": True,
        }
        group.create_dataset(name, data=rows, track_times=False, **(packing if len(rows) else {}))


def read_trace(path: PathLike) -> Trace:
    """The trace in this file, checked. Anything wrong with it is an InputError."""
    with _place(str(path)):
        _check_signature(path)
        try:
            with h5py.File(path, "r", locking=False) as file:
                return _read(file, Path(path).stem)
        except InputError:
            raise
        except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError) as error:
            cause = "truncated" if "truncated" in str(error) else "damaged"
            raise InputError(f"the HDF5 file is {cause}; copy or generate it again") from None


@contextmanager
def _place(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def _check_signature(path: PathLike) -> None:
    try:
        with Path(path).open("rb") as file:
            head = file.read(len(_SIGNATURE))
    except OSError as error:
        raise InputError(str(error.strerror)) from None
    if not head:
        raise InputError("the file is empty")
    if not (_SIGNATURE.startswith(head) or h5py.is_hdf5(path)):
        raise InputError("not an HDF5 file")


def _read(file: h5py.File, default_name: str) -> Trace:
    _check_format(file)
    gpus = _attribute(file, "gpus", 1)
    check_range("gpus", gpus, 1, MAX_GPUS)
    groups = _member(file, "kernels", h5py.Group)
    check_range("the number of kernels", len(groups), 1, MAX_KERNELS)
    room = dict.fromkeys(_TABLES, MAX_ROWS)
    kernels = []
    for index in range(len(groups)):
        with _place("kernels"):
            group = _member(groups, str(index), h5py.Group)
        with _place(f"kernels/{index}"):
            kernels.append(_read_kernel(group, f"kernel {index}", room))
    notes = _attributes(_member(file, "notes", h5py.Group)) if "notes" in file else {}
    name = str(_attribute(file, "name", default_name))
    return Trace(name, tuple(kernels), gpus, {key: str(notes[key]) for key in notes})


def _check_format(file: h5py.File) -> None:
    kind = _attribute(file, "format", None)
    if kind != FORMAT:
        found = "is missing" if kind is None else f"is {str(kind)[:40]!r}"
        raise InputError(f"not an archmodel trace: its attribute `format` {found}, not {FORMAT!r}")
    version = _attribute(file, "version", None)
    if isinstance(version, int) and version > VERSION:
        raise InputError(
            f"trace format version {version} is newer than this archmodel reads ({VERSION}); "
            "upgrade archmodel"
        )
    check_range("version", version, 1, VERSION)


def _read_kernel(group: h5py.Group, default_name: str, room: dict[str, int]) -> Kernel:
    _check_names("attribute", list(group.attrs), ["name", "dtype", "input", "output"])
    _check_names("member", list(group), [*_TABLES, "gemm"])
    tables = []
    for name, dtype in _TABLES.items():
        dataset = _member(group, name, h5py.Dataset)
        with _place(name):
            tables.append(_read_table(dataset, dtype, room[name]))
        room[name] -= len(tables[-1])
    gemm = _read_gemm(_member(group, "gemm", h5py.Group)) if "gemm" in group else None
    kernel = Kernel(
        str(_attribute(group, "name", default_name)),
        tables[0],
        tables[1],
        _attribute(group, "dtype", gemm.dtype if gemm else "fp16"),
        gemm,
        _read_extent(group, "input"),
        _read_extent(group, "output"),
    )
    check_kernel(kernel)
    return kernel


def _read_table(dataset: h5py.Dataset, dtype: np.dtype[np.void], room: int) -> NDArray[np.void]:
    columns, found = dtype.names or (), dataset.dtype.names
    if dataset.ndim != 1 or not found:
        raise InputError(f"must be a list of records with the fields {', '.join(columns)}")
    if dataset.is_virtual or dataset.external:
        raise InputError("its data lies in another file")
    if len(dataset) > room:
        raise InputError(f"{len(dataset)} rows; the limit for a whole trace is {MAX_ROWS}")
    if dataset.chunks and dataset.chunks[0] * dataset.dtype.itemsize > _MAX_CHUNK_BYTES:
        raise InputError("its HDF5 chunks are larger than 1 GiB")
    _check_names("field", list(found), list(columns))
    for name in columns:
        if name not in found and name not in _DEFAULTS:
            raise InputError(f"the field `{name}` is missing")
        if name in found and dataset.dtype[name].kind not in "iu":
            raise InputError(f"the field `{name}` must hold integers, not {dataset.dtype[name]}")
    stored, rows = dataset[()], np.empty(len(dataset), dtype)
    for name in columns:
        rows[name] = stored[name] if name in found else _DEFAULTS[name]
    return rows


def _read_gemm(group: h5py.Group) -> Gemm:
    values = _attributes(group)
    with _place("gemm"):
        _check_names("attribute", list(values), [f.name for f in dataclasses.fields(Gemm)])
        for name in "mnk":
            if name not in values:
                raise InputError(f"the attribute `{name}` is missing")
        for name in ("tile", "wavefront_tile"):
            if not isinstance(values.get(name, ()), tuple):
                raise InputError(f"`{name}` must be a list of integers")
    return Gemm(**values)


def _read_extent(group: h5py.Group, name: str) -> Extent | None:
    pair = _attribute(group, name, None)
    if pair is not None and not (isinstance(pair, tuple) and len(pair) == 2):
        raise InputError(f"the attribute `{name}` must be (address, bytes)")
    return Extent(*pair) if pair else None


def _member(group: h5py.Group, name: str, kind: type) -> Any:
    link = group.get(name, getlink=True)
    if link is None:
        raise InputError(f"`{name}` is missing")
    if not isinstance(link, h5py.HardLink):
        raise InputError(f"`{name}` is a link; a trace must hold its own data")
    if not isinstance(group[name], kind):
        raise InputError(f"`{name}` must be a {kind.__name__.lower()}")
    return group[name]


def _check_names(what: str, found: list[str], known: list[str]) -> None:
    for name in found:
        if name not in known:
            raise InputError(f"unknown {what} {name!r}; expected {', '.join(known)}")


def _attributes(node: h5py.Group) -> dict[str, Any]:
    return {name: _attribute(node, name, None) for name in node.attrs}


def _attribute(node: h5py.Group, name: str, default: Any) -> Any:
    """As a plain Python value, whichever of HDF5's spellings it has."""
    value = node.attrs.get(name, default)
    if isinstance(value, np.ndarray):
        items = value.ravel().tolist()
        value = items[0] if len(items) == 1 else tuple(items)
    elif isinstance(value, np.generic):
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value
