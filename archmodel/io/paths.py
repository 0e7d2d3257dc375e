"""Where the shipped data and the cache lie, and what a file's name says."""

import bz2
import gzip
import lzma
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from platformdirs import user_cache_path

PathLike = str | os.PathLike[str]

COMPRESSIONS: dict[str, tuple[bytes, Callable[..., Any]]] = {
    ".gz": (b"\x1f\x8b", gzip.open),
    ".xz": (b"\xfd7zXZ\x00", lzma.open),
    ".bz2": (b"BZh", bz2.open),
}


def shipped(folder: str) -> Path:
    """`configs`, `traces` or `validation`: inside an installed wheel, or in the checkout."""
    package = Path(__file__).parents[1]
    installed = package / "data" / folder
    return installed if installed.is_dir() else package.parent / folder


def cache_folder() -> Path:
    """Where the compiled engine and a sweep's finished points are kept."""
    return Path(os.environ.get("ARCHMODEL_CACHE_DIR") or user_cache_path("archmodel"))


def plain_suffix(path: PathLike) -> str:
    """The extension in lower case, under any that names a compression: `.stl` for `a.STL.gz`."""
    path = Path(path)
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()
