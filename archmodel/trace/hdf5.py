"""Our trace files. `docs/reference/traces.md` describes the format."""

import dataclasses
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from archmodel.errors import InputError, place
from archmodel.io.hdf5 import (
    add_attributes,
    add_rows,
    attribute,
    check_names,
    check_root,
    member,
    reading,
    warn_of_unread,
    writing,
)
from archmodel.io.paths import PathLike
from archmodel.trace.checks import MAX_GPUS, MAX_KERNELS, MAX_ROWS, check_kernel, check_range
from archmodel.trace.gemm import Gemm
from archmodel.trace.model import ACCESS, STEP, VECTOR_STEP, WHOLE_WORKGROUP, Extent, Kernel, Trace

KIND = "trace"
VERSION = 2

_TABLES = {"steps": STEP, "accesses": ACCESS}
_CLUSTER = np.dtype([("cluster", np.int64)])
_DEFAULTS = {
    "flops": 0,
    "repeat": 1,
    "wavefront": WHOLE_WORKGROUP,
    "rows": 1,
    "row_stride": 0,
    "repeat_stride": 0,
}


def write_trace(trace: Trace, path: PathLike) -> None:
    """Write the file whole, or leave what was there."""
    with writing(path, KIND, VERSION) as file:
        add_attributes(file, {"name": trace.name, "gpus": trace.gpus})
        add_attributes(file.create_group("notes"), trace.notes)
        for index, kernel in enumerate(trace.kernels):
            _write_kernel(file.create_group(f"kernels/{index}"), kernel)


def _write_kernel(group: h5py.Group, kernel: Kernel) -> None:
    add_attributes(group, {"name": kernel.name, "dtype": kernel.dtype})
    if kernel.collective:
        add_attributes(group, {"collective": kernel.collective})
    for name in ("input", "output"):
        if extent := getattr(kernel, name):
            group.attrs[name] = np.array(extent, np.int64)
    if kernel.gemm:
        values = dataclasses.asdict(kernel.gemm).items()
        stated = {name: value for name, value in values if value not in (None, ())}
        add_attributes(group.create_group("gemm"), stated)
    if kernel.clusters is not None:
        add_rows(group, "clusters", kernel.clusters.astype(_CLUSTER))
    for name in _TABLES:
        add_rows(group, name, getattr(kernel, name))


def read_trace(path: PathLike) -> Trace:
    """The trace in this file, checked. Anything wrong with it is an InputError."""
    with reading(path, KIND, VERSION) as file:
        return _read(file, Path(path).stem)


def _read(file: h5py.File, default_name: str) -> Trace:
    check_root(file, ["name", "gpus"], ["kernels", "notes"])
    gpus = attribute(file, "gpus", 1)
    check_range("gpus", gpus, 1, MAX_GPUS)
    groups = member(file, "kernels", h5py.Group)
    warn_of_unread(groups, [])
    check_range("the number of kernels", len(groups), 1, MAX_KERNELS)
    room = dict.fromkeys(_TABLES, MAX_ROWS)
    kernels = []
    for index in range(len(groups)):
        with place("kernels"):
            group = member(groups, str(index), h5py.Group)
        with place(f"kernels/{index}"):
            kernels.append(_read_kernel(group, f"kernel {index}", room))
    if attribute(file, "version") == 1:  # its kernels ran on every machine, and still do
        kernels = [_adapting(kernel) for kernel in kernels]
    notes = _attributes(member(file, "notes", h5py.Group)) if "notes" in file else {}
    name = str(attribute(file, "name", default_name))
    return Trace(name, tuple(kernels), gpus, {key: str(notes[key]) for key in notes})


def _adapting(kernel: Kernel) -> Kernel:
    gemm = kernel.gemm and dataclasses.replace(kernel.gemm, adapts=True)
    return dataclasses.replace(kernel, gemm=gemm)


def _read_kernel(group: h5py.Group, default_name: str, room: dict[str, int]) -> Kernel:
    check_names("attribute", list(group.attrs), ["name", "dtype", "input", "output", "collective"])
    check_names("member", list(group), [*_TABLES, "gemm", "clusters"])
    tables = []
    for name, dtype in _TABLES.items():
        dataset = member(group, name, h5py.Dataset)
        warn_of_unread(dataset, [])
        with place(name):
            has_vectors = name == "steps" and "vector_ops" in (dataset.dtype.names or ())
            tables.append(_read_table(dataset, VECTOR_STEP if has_vectors else dtype, room[name]))
        room[name] -= len(tables[-1])
    gemm = _read_gemm(member(group, "gemm", h5py.Group)) if "gemm" in group else None
    kernel = Kernel(
        str(attribute(group, "name", default_name)),
        tables[0],
        tables[1],
        attribute(group, "dtype", gemm.dtype if gemm else "fp16"),
        gemm,
        _read_extent(group, "input"),
        _read_extent(group, "output"),
        attribute(group, "collective"),
        _read_clusters(group) if "clusters" in group else None,
    )
    check_kernel(kernel)
    return kernel


def _read_table(dataset: h5py.Dataset, dtype: np.dtype[np.void], room: int) -> NDArray[np.void]:
    columns, found = dtype.names or (), dataset.dtype.names
    if dataset.ndim != 1 or not found:
        raise InputError(f"must be a list of records with the fields {', '.join(columns)}")
    if len(dataset) > room:
        raise InputError(f"{len(dataset)} rows; the limit for a whole trace is {MAX_ROWS}")
    check_names("field", list(found), list(columns))
    for name in columns:
        if name not in found and name not in _DEFAULTS:
            raise InputError(f"the field `{name}` is missing")
        if name in found and dataset.dtype[name].kind not in "iu":
            raise InputError(f"the field `{name}` must hold integers, not {dataset.dtype[name]}")
    stored, rows = dataset[()], np.empty(len(dataset), dtype)
    for name in columns:
        rows[name] = stored[name] if name in found else _DEFAULTS[name]
    return rows


def _read_clusters(group: h5py.Group) -> NDArray[np.int64]:
    dataset = member(group, "clusters", h5py.Dataset)
    with place("clusters"):
        return _read_table(dataset, _CLUSTER, MAX_ROWS)["cluster"]


def _read_gemm(group: h5py.Group) -> Gemm:
    values = _attributes(group)
    with place("gemm"):
        check_names("attribute", list(values), [f.name for f in dataclasses.fields(Gemm)])
        for name in "mnk":
            if name not in values:
                raise InputError(f"the attribute `{name}` is missing")
        for name in ("tile", "wavefront_tile"):
            if not isinstance(values.get(name, ()), tuple):
                raise InputError(f"`{name}` must be a list of integers")
    if not isinstance(values.get("groups", ()), tuple):  # a list of one is read as a number
        values["groups"] = (values["groups"],)
    return Gemm(**values)


def _read_extent(group: h5py.Group, name: str) -> Extent | None:
    pair = attribute(group, name)
    if pair is not None and not (isinstance(pair, tuple) and len(pair) == 2):
        raise InputError(f"the attribute `{name}` must be (address, bytes)")
    return Extent(*pair) if pair else None


def _attributes(node: h5py.Group) -> dict[str, Any]:
    return {name: attribute(node, name) for name in node.attrs}
