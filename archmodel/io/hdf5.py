"""What our HDF5 formats share: a name and a version, safe writing and clear errors."""

import io
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from archmodel.errors import InputError, check_version, did_you_mean, place, warn
from archmodel.io import guard
from archmodel.io.output import atomic_output
from archmodel.io.paths import PathLike

_SIGNATURE = b"\x89HDF\r\n\x1a\n"
_CHUNK_ROWS = 1 << 14
_MAX_CHUNK_BYTES = 1 << 30  # HDF5 unpacks a whole chunk, however few rows the table has


@contextmanager
def writing(path: PathLike, kind: str, version: int) -> Iterator[h5py.File]:
    """A new `archmodel-KIND` file. It is written whole, or what was there stays."""
    # HDF5 builds the image in memory: a full disk then fails in one plain write.
    image = io.BytesIO()
    # From HDF5 1.10 on, the file's own structure has checksums too.
    with h5py.File(image, "w", libver=("v110", "v110")) as file:
        add_attributes(file, {"format": f"archmodel-{kind}", "version": version})
        yield file
    with atomic_output(path) as temporary:
        temporary.write_bytes(image.getbuffer())


def add_attributes(node: h5py.HLObject, values: Mapping[str, Any]) -> None:
    """Text gets a fixed length: the other kind has no checksum, and damage to it can hang HDF5."""
    for name, value in values.items():
        if isinstance(value, str):  # HDF5 holds neither a NUL nor a file name's undecodable bytes
            text = value.replace("\0", "").encode(errors="replace")
            value = np.array(text, h5py.string_dtype("utf-8", len(text) or 1))
        node.attrs[name] = value


def add_rows(group: h5py.Group, name: str, rows: np.ndarray) -> h5py.Dataset:
    """A list, compressed and with a checksum."""
    packing = {
        "chunks": (min(len(rows), _CHUNK_ROWS),),
        "shuffle": True,
        "compression": "gzip",
        "fletcher32": True,
    }
    return group.create_dataset(
        name, data=rows, track_times=False, **(packing if len(rows) else {})
    )


@contextmanager
def reading(path: PathLike, kind: str, version: int) -> Iterator[h5py.File]:
    """An `archmodel-KIND` file up to `version`. Any fault in the block is an InputError."""
    with _opened(path) as file:
        found, wanted = attribute(file, "format"), f"archmodel-{kind}"
        if found != wanted:
            cause = "is missing" if found is None else f"is {str(found)[:40]!r}"
            raise InputError(
                f"not an archmodel {kind}: its attribute `format` {cause}, not {wanted!r}"
            )
        check_version(kind, attribute(file, "version"), version)
        yield file


def kind_of(path: PathLike) -> str | None:
    """`trace` or `result`, for one of our HDF5 files."""
    if not (Path(path).is_file() and h5py.is_hdf5(path)):
        return None
    with _opened(path) as file:
        return str(attribute(file, "format")).partition("archmodel-")[2] or None


@contextmanager
def _opened(path: PathLike) -> Iterator[h5py.File]:
    if os.path.lexists(path):
        guard.note_input(path)
    with place(path):
        _check_signature(path)
        try:
            with h5py.File(path, "r", locking=False) as file:
                yield file
        except InputError:
            raise
        except (OSError, KeyError, RuntimeError, TypeError, ValueError, OverflowError) as error:
            cause = "truncated" if "truncated" in str(error) else "damaged"
            raise InputError(f"the HDF5 file is {cause}; copy or generate it again") from None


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


def member(group: h5py.Group, name: str, kind: type) -> Any:
    """A group or a dataset whose data is in this very file."""
    link = group.get(name, getlink=True)
    if link is None:
        raise InputError(f"`{name}` is missing")
    if not isinstance(link, h5py.HardLink):
        raise InputError(f"`{name}` is a link; the file must hold its own data")
    found = group[name]
    if not isinstance(found, kind):
        raise InputError(f"`{name}` must be a {kind.__name__.lower()}")
    if kind is h5py.Dataset:
        _check_dataset(name, found)
    return found


def check_names(what: str, found: Iterable[str], known: Sequence[str]) -> None:
    for name in found:
        if name not in known:
            raise InputError(f"unknown {what} {name!r}; expected {', '.join(known)}")


def check_root(file: h5py.File, attributes: Sequence[str], members: Sequence[str]) -> None:
    """A user may keep things of their own here, but a near miss of one of ours is an error."""
    known = ["format", "version", *attributes]
    absent = [name for name in attributes if name not in file.attrs]
    for name in file.attrs:
        hint = did_you_mean(name, absent)
        if name not in known and "did you mean" in hint:
            raise InputError(f"unknown attribute {name!r}{hint}")
    warn_of_unread(file, known, [name for name in file if name not in members])


def warn_of_unread(node: h5py.HLObject, known: Sequence[str], members: Sequence[str] = ()) -> None:
    if unread := [*(name for name in node.attrs if name not in known), *members]:
        names = ", ".join(repr(name[:40]) for name in unread[:8])
        warn(f"{node.file.filename}: unknown and not read, in {node.name}: {names}")


def _check_dataset(name: str, dataset: h5py.Dataset) -> None:
    if dataset.is_virtual or dataset.external:
        raise InputError(f"{name}: its data lies in another file")
    if dataset.chunks and dataset.chunks[0] * dataset.dtype.itemsize > _MAX_CHUNK_BYTES:
        raise InputError(f"{name}: its HDF5 chunks are larger than 1 GiB")


def attribute(node: h5py.HLObject, name: str, default: Any = None) -> Any:
    """As a plain Python value, whichever of HDF5's spellings it has."""
    if name in node.attrs:
        dtype = node.attrs.get_id(name).dtype
        if dtype.hasobject and not h5py.check_string_dtype(dtype):  # reading it can crash h5py
            raise InputError(f"the attribute {name[:40]!r} holds neither text nor numbers")
    value = node.attrs.get(name, default)
    if isinstance(value, np.ndarray):
        items = value.ravel().tolist()
        value = items[0] if len(items) == 1 else tuple(items)
    elif isinstance(value, np.generic):
        value = value.item()
    return value.decode(errors="replace") if isinstance(value, bytes) else value
