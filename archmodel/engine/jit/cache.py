"""Keep compiled entry points on disk.

Numba's own cache misses an edit to a callee in another file, and trusts what it reads. So ours is
keyed by all the engine's sources, and checked against a digest before it is loaded.
"""

import functools
import hashlib
import os
import threading
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numba
from filelock import FileLock
from platformdirs import user_cache_path

from archmodel.errors import warn

_PACKAGE = Path(__file__).parents[2]
_LOCK = threading.Lock()
_loaded: dict[str, Callable[..., Any]] = {}


def _digest(paths: Iterable[Path], salt: str = "") -> str:
    digest = hashlib.sha256(salt.encode())
    for path in sorted(paths):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:20]


# Taken at import, so that an edit during a run cannot file old code under the new key.
_SOURCES = _digest(
    [*(_PACKAGE / "engine").rglob("*.py"), _PACKAGE / "plan" / "tables.py"],
    f"{numba.__version__} {numba.config.BOUNDSCHECK} {_PACKAGE}",
)


def _compile_in(folder: Path, dispatcher: Any, signature: Any) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / "digest"
    files = functools.partial(folder.rglob, "*.nb[ic]")
    with FileLock(folder / "lock"):  # a second first run waits here, then loads
        if not (record.exists() and record.read_bytes() == _digest(files()).encode()):
            for path in list(files()):
                path.unlink()
        record.touch()  # fails on a read-only folder, where Numba would pick another itself
        usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
        try:
            dispatcher.enable_caching()
        finally:
            numba.config.CACHE_DIR = usual
        dispatcher.compile(signature)
        if dispatcher.stats.cache_misses:
            record.write_text(_digest(files()))


def load_or_compile(dispatcher: Any, signature: Any) -> Callable[..., Any]:
    name = dispatcher.py_func.__name__
    with _LOCK:
        if name not in _loaded:
            root = Path(os.environ.get("ARCHMODEL_CACHE_DIR") or user_cache_path("archmodel"))
            try:
                _compile_in(root / f"engine-{_SOURCES}" / name, dispatcher, signature)
            except OSError as error:
                warn(
                    f"{root}: {error.strerror}, so every run compiles the engine; "
                    "set ARCHMODEL_CACHE_DIR to a folder that can be written"
                )
            _loaded[name] = dispatcher.compile(signature)
        return _loaded[name]
