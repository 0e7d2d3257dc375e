"""Write a file whole or not at all, and never over an input."""

import os
import shutil
import signal
import threading
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from archmodel.errors import InputError
from archmodel.io import guard
from archmodel.io.paths import COMPRESSIONS, PathLike

_KILLS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def kill_as_interrupt() -> Iterator[None]:
    """`kill` and a closed terminal then unwind as Ctrl-C does, which removes unfinished outputs.

    A signal that the program handles or ignores, as under `nohup`, is left alone.
    """
    is_main = threading.current_thread() is threading.main_thread()
    fatal = [kill for kill in _KILLS if is_main and signal.getsignal(kill) == signal.SIG_DFL]
    try:
        for kill in fatal:
            signal.signal(kill, signal.default_int_handler)
        yield
    finally:
        for kill in fatal:
            signal.signal(kill, signal.SIG_DFL)


@contextmanager
def atomic_output(path: PathLike) -> Iterator[Path]:
    """A temporary path that replaces `path` once the block has ended without an error."""
    with atomic_outputs([path]) as (temporary,):
        yield temporary


@contextmanager
def atomic_outputs(paths: Sequence[PathLike], stale: Sequence[Path] = ()) -> Iterator[list[Path]]:
    """`atomic_output` for a set: all files are replaced and the `stale` ones go, or none."""
    for path in paths:
        if os.path.exists(path) and not os.path.isfile(path):  # noqa: PTH110, PTH113
            kind = "a folder" if Path(path).is_dir() else "not a regular file"
            raise InputError(f"{path}: cannot write: it is {kind}")
        guard.check_spared(path)
    targets = [Path(os.path.realpath(path)) for path in paths]  # write through a link, and keep it
    temporaries = [_hidden_beside(target) for target in targets]
    with kill_as_interrupt():
        try:
            for temporary, target in zip(temporaries, targets, strict=True):
                if target.exists():
                    temporary.touch(0o600)  # no more open than the old file, even for a moment
            yield temporaries
            _replace(dict(zip(targets, temporaries, strict=True)), stale)
            for target in targets:
                guard.note_output(target)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else str(error)
            raise InputError(f"{paths[0]}: cannot write: {cause}") from None
        finally:
            for temporary in filter(os.path.lexists, temporaries):
                temporary.unlink()


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name[-64:]}")


def _replace(new: Mapping[Path, Path], stale: Sequence[Path]) -> None:
    """Move each temporary file to its target. A set is put back as it was if any move fails."""
    old = [target for target in new if target.exists()]
    for target in old:
        _copy_permissions(target, new[target])
    # One file needs no way back, and so is never missing.
    aside = {file: _hidden_beside(file) for file in (*old, *stale) if len(new) + len(stale) > 1}
    try:
        for file, hidden in aside.items():
            file.rename(hidden)
        for target, temporary in new.items():
            temporary.replace(target)
    except BaseException:
        for target in new.keys() - old:
            target.unlink(missing_ok=True)
        for file, hidden in aside.items():
            if os.path.lexists(hidden):
                hidden.replace(file)
        raise
    for hidden in aside.values():
        hidden.unlink()


def _copy_permissions(old: Path, new: Path) -> None:
    status = old.stat()
    for owner in (-1, status.st_uid):  # only root may give a file away
        with suppress(OSError, AttributeError):  # Windows has no owners
            os.chown(new, owner, status.st_gid)
    with suppress(PermissionError):  # nor has every file system modes
        shutil.copymode(old, new)


@contextmanager
def atomic_text(path: PathLike) -> Iterator[IO[str]]:
    """`atomic_output` as an open UTF-8 file, compressed if `path` ends in .gz, .xz or .bz2."""
    _, opener = COMPRESSIONS.get(Path(path).suffix.lower(), (b"", open))
    with (
        atomic_output(path) as temporary,
        opener(temporary, "wt", encoding="utf-8", newline="") as file,
    ):
        yield file


def check_writable(path: Path) -> None:
    """Refuse a file that cannot be written before the run, not after it."""
    folder = Path(os.path.realpath(path)).parent
    if os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises for a name that is too long)
        raise InputError(f"{path}: cannot write: it is a folder")
    if not os.path.isdir(folder):  # noqa: PTH112
        raise InputError(f"{path}: cannot write: there is no folder {path.parent}")
    if not os.access(folder, os.W_OK):
        raise InputError(f"{path}: cannot write: its folder is read-only")
