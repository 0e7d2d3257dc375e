"""Accel-Sim's traces of real kernels: `kernelslist.g` and the `.traceg` files that it names."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from archmodel import limits
from archmodel.errors import InputError, warn
from archmodel.io import foreign
from archmodel.io.paths import PathLike
from archmodel.io.text import read_text
from archmodel.trace.accelsim.traceg import read_traceg
from archmodel.trace.checks import MAX_KERNELS, MAX_ROWS
from archmodel.trace.model import PAGE_BYTES, Kernel, Trace

_KERNEL_FILE = re.compile(r"[^,]*\.traceg?(\.(xz|gz|bz2))?", re.IGNORECASE)
_COPY = re.compile(r"memcpy(\w+)\s*[,;\t]\s*0x[0-9a-f]+\s*[,;\t]\s*(\d{1,18})", re.IGNORECASE)
_NAMES_SHOWN = 20


class KernelList(NamedTuple):
    files: list[tuple[int, Path]]  # with the line that names each
    copy_bytes: list[int]  # of each copy from the host


def is_kernel(head: Sequence[str]) -> bool:
    return any(re.match(r"\s*(-kernel\s+name\s*=|#begin_tb)", line.lower()) for line in head)


def is_kernel_list(head: Sequence[str]) -> bool:
    return any(
        _COPY.fullmatch(line) or re.fullmatch(r"(?i)kernel[^,]*\.trace[gz]?(\.(xz|gz|bz2))?", line)
        for line in map(_content, head)
    )


def read_kernel(path: PathLike) -> Trace:
    return _trace(Path(path).name, [Path(path)], {})


def read_kernel_list(path: PathLike) -> Trace:
    files, copy_bytes = parse_kernel_list(path)
    copies = f"{len(copy_bytes)} host copies of {sum(copy_bytes)} bytes"
    if missing := [(number, file.name) for number, file in files if not file.is_file()]:
        names = ", ".join(name for _, name in missing[:_NAMES_SHOWN])
        raise InputError(
            f"{path}, line {missing[0][0]}: {len(missing)} of its {len(files)} kernels are "
            f"missing: {names}{', ...' * (len(missing) > _NAMES_SHOWN)}"
        )
    if copy_bytes:
        warn(f"{path}: {copies} are not simulated, so the cache starts cold")
    name = Path(path).resolve().parent.name
    return _trace(name, [file for _, file in files], {"not simulated": copies})


def parse_kernel_list(path: PathLike) -> KernelList:
    found, others = KernelList([], []), []
    for number, text in enumerate(read_text(path, limits.TABLE_BYTES).split("\n"), 1):
        line = _content(text)
        if _KERNEL_FILE.fullmatch(line):
            found.files.append((number, _find(Path(path).parent / line)))
        elif (copy := _COPY.fullmatch(line)) and copy[1].lower() == "htod":
            found.copy_bytes.append(int(copy[2]))
        elif line.lower().endswith(".tracez"):
            raise InputError(f"{path}, line {number}: {line[:80]} is {foreign.TRACEZ}")
        elif re.match(r"kernel\S*$|memcpyhtod", line.lower()):
            raise InputError(
                f"{path}, line {number}: {line[:40]!r} is neither `MemcpyHtoD,ADDRESS,BYTES` "
                "nor the name of a .traceg file"
            )
        elif line:
            others.append(number)
        if len(found.files) > MAX_KERNELS:
            raise InputError(f"{path}, line {number}: the limit is {MAX_KERNELS:,} kernels")
    if others:
        warn(f"{path}, line {others[0]}: skipped {len(others)} lines that name no kernel or copy")
    if not found.files:
        raise InputError(f"{path}: it names no kernel")
    return found


def _content(line: str) -> str:
    return re.sub(r"(^|\s)#.*", "", line).strip(" \t,;")


def _find(path: Path) -> Path:
    """The file, which may have been compressed or unpacked since the list was written."""
    plain = re.sub(r"\.(xz|gz|bz2)$", "", path.name, flags=re.IGNORECASE)
    names = (name + end for name in (plain, plain.lower()) for end in ("", ".xz", ".gz", ".bz2"))
    try:
        return next((p for p in (path, *map(path.with_name, names)) if p.is_file()), path)
    except OSError as error:
        raise InputError(f"{str(path)[:200]}: {error.strerror}") from None


def _trace(name: str, files: Sequence[Path], notes: dict[str, str]) -> Trace:
    kernels, counts, room = [], Counter[str](), MAX_ROWS
    for file in files:
        kernel, kernel_counts = read_traceg(file, room)
        kernels.append(kernel)
        counts.update(kernel_counts)
        room -= max(len(kernel.accesses), len(kernel.steps))
    _pack_pages(kernels)
    facts = {key: str(count) for key, count in sorted(counts.items())}
    return Trace(name, tuple(kernels), notes={"format": "accelsim", **facts, **notes})


def _pack_pages(kernels: Sequence[Kernel]) -> None:
    """Give the virtual pages in use consecutive physical ones, in the same order.

    No access crosses a page, so each moves as a whole.
    """
    pages = np.unique(np.concatenate([k.accesses["address"] // PAGE_BYTES for k in kernels]))
    for kernel in kernels:
        page, offset = np.divmod(kernel.accesses["address"], PAGE_BYTES)
        kernel.accesses["address"] = np.searchsorted(pages, page) * PAGE_BYTES + offset
