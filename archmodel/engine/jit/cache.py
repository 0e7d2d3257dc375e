"""Keep compiled entry points on disk.

Numba's own cache misses an edit to a callee in another file, and trusts what it reads. So ours is
keyed by the contents of all the engine's sources, wherever they lie and however old they are, and
is checked against a digest before it is loaded.
"""

import functools
import hashlib
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, cast

import numba
from filelock import FileLock
from numba.core import caching
from numba.core.compiler_lock import global_compiler_lock

from archmodel.errors import warn
from archmodel.io.paths import cache_folder

KEEP_SECONDS = 30 * 24 * 3600  # from its last use
_PACKAGE = Path(__file__).parents[2]
_LOCK = threading.Lock()
_loaded: dict[str, Any] = {}


def _digest(paths: Iterable[Path], salt: str = "") -> str:
    digest = hashlib.sha256(salt.encode())
    for path in sorted(paths):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:20]


# Taken at import, so that an edit during a run cannot file old code under the new key.
_SOURCES = _digest(
    [*(_PACKAGE / "engine").rglob("*.py"), _PACKAGE / "plan" / "tables.py"],
    f"{numba.__version__} {numba.config.BOUNDSCHECK}",
)


def _cache_in(folder: Path, function: Callable[..., Any]) -> Any:
    class Locator(caching.UserProvidedCacheLocator):
        @classmethod
        def from_function(cls, py_func: Any, py_file: str) -> Any:
            return cls(py_func, py_file)

        def get_cache_path(self) -> str:
            return str(folder)

        def get_source_stamp(self) -> str:
            return _SOURCES

    class Storage(caching.CompileResultCacheImpl):
        _locator_classes = (Locator,)

    class Cache(caching.FunctionCache):
        _impl_class = Storage

    return Cache(function)


def _remove_unused(root: Path) -> None:
    for folder in root.glob("engine-*"):
        used = max((path.stat().st_mtime for path in folder.glob("*/digest")), default=time.time())
        if time.time() - used > KEEP_SECONDS:
            shutil.rmtree(folder, ignore_errors=True)


def _load_or_compile_in(folder: Path, dispatcher: Any, signature: Any) -> Any:
    folder.mkdir(parents=True, exist_ok=True)
    record = folder / "digest"
    files = functools.partial(folder.rglob, "*.nb[ic]")
    with FileLock(folder / "lock"):  # a second first run waits here, then loads
        if not (record.exists() and record.read_bytes() == _digest(files()).encode()):
            for path in list(files()):
                path.unlink()
        record.touch()  # marks it as used
        dispatcher._cache = _cache_in(folder, dispatcher.py_func)
        # The public way to load first imports all that Numba can compile, for half a second.
        with global_compiler_lock:
            result = dispatcher._cache._load_overload(signature, dispatcher.targetctx)
        if result is None:
            if sys.stderr.isatty():
                print("note: compiling the engine, once", file=sys.stderr)
            result = _compile(dispatcher, signature)
            record.write_text(_digest(files()))
            _remove_unused(folder.parents[1])
        return result


def _compile(dispatcher: Any, signature: Any) -> Any:
    dispatcher.compile(signature)
    return dispatcher.overloads[signature.args]


def load_or_compile(dispatcher: Any, signature: Any) -> Callable[..., Any]:
    name, source = dispatcher.py_func.__name__, Path(dispatcher.py_func.__code__.co_filename)
    if not source.is_relative_to(_PACKAGE / "engine"):  # so `_SOURCES` does not cover it
        return cast(Callable[..., Any], _compile(dispatcher, signature).entry_point)
    with _LOCK:
        if name not in _loaded:
            root = cache_folder()
            folder = root / f"engine-{_SOURCES}" / name
            try:
                _loaded[name] = _load_or_compile_in(folder, dispatcher, signature)
            except OSError as error:
                warn(
                    f"{root}: {error.strerror}, so every run compiles the engine; "
                    "set ARCHMODEL_CACHE_DIR to a folder that can be written"
                )
                dispatcher._cache.disable()
                _loaded[name] = _compile(dispatcher, signature)
        return cast(Callable[..., Any], _loaded[name].entry_point)
