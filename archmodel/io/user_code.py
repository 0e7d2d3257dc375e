"""A user's function, which can say whether it has changed and can travel to another computer."""

import ast
import hashlib
import inspect
import site
import sys
import sysconfig
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from types import ModuleType
from typing import Any

from archmodel.errors import InputError
from archmodel.io.paths import PathLike
from archmodel.io.text import read_text

_REGISTRY = threading.Lock()  # cloudpickle keeps one list of modules for the whole process
_imported: set[str] = set()  # users' modules that only a plug-in has imported


@contextmanager
def fresh_imports() -> Iterator[None]:
    """Have a plug-in read its own modules again, or it would run other code than was hashed."""
    for name in _imported:
        sys.modules.pop(name, None)
    before = set(sys.modules)
    try:
        yield
    finally:
        _imported.update(name for name in set(sys.modules) - before if _is_own(sys.modules[name]))


def modules_beside(path: PathLike) -> list[Path]:
    """The files in a script's folder that it imports, and those that they import in turn."""
    files = [Path(path)]
    for file in files:
        for module in _imported_by(file, files[0].parent):
            found = (module.with_suffix(".py"), module / "__init__.py")
            files += [each for each in found if each.is_file() and each not in files]
    return files[1:]


def _imported_by(file: Path, folder: Path) -> Iterator[Path]:
    with suppress(SyntaxError, IndexError):  # running it will say what is wrong
        for node in ast.walk(ast.parse(read_text(file))):
            if isinstance(node, ast.Import | ast.ImportFrom):
                level, package = getattr(node, "level", 0), getattr(node, "module", None) or ""
                root = file.parents[level - 1] if level else folder
                for alias in node.names:
                    parts = f"{package}.{alias.name}".strip(".").split(".")
                    if parts[0] != "archmodel" and root.is_relative_to(folder):
                        yield from (root.joinpath(*parts[: n + 1]) for n in range(len(parts)))


def script_digest(path: PathLike, *others: str) -> str:
    """Of its text, that of the modules beside it and that of `others`, so that it is the same after
    a move or a checkout with other line ends."""
    files = dict.fromkeys(Path(each).resolve() for each in (path, *others, *modules_beside(path)))
    return hashlib.sha256("\0".join(map(read_text, files)).encode()).hexdigest()


class UserFunction:
    """`file` is the plug-in that defined it, if it came from one."""

    def __init__(self, function: Callable[..., Any], file: Path | None = None) -> None:
        self.function, self.file = function, file
        code = getattr(_plain(function), "__code__", None)
        self.path = str(file or (code.co_filename if code else type(function).__name__))
        self.modules = list(_own_modules(getattr(_plain(function), "__globals__", {}), set()))
        self._text_digest = file and script_digest(file, *(str(m.__file__) for m in self.modules))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)

    @cached_property
    def digest(self) -> str:
        """A function of a running program may depend on values that no file shows."""
        try:
            return self._text_digest or hashlib.sha256(self._pickled()).hexdigest()
        except InputError:  # nothing can show that it is unchanged
            return uuid.uuid4().hex

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"digest": self.digest, "function": self._pickled(), "modules": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        import cloudpickle

        vars(self).update(state, function=cloudpickle.loads(state["function"]))

    def _pickled(self) -> bytes:
        """With the code of the user's own modules, which a worker may not have."""
        import cloudpickle

        with _REGISTRY:  # it sends a module that is no longer imported whole in any case
            modules = [each for each in self.modules if each.__name__ in sys.modules]
            try:
                for module in modules:
                    cloudpickle.register_pickle_by_value(module)
                return cloudpickle.dumps(self.function)
            except Exception as error:
                raise InputError(
                    f"{self.path}: the function cannot be sent to a worker: {error}"
                ) from None
            finally:
                for module in modules:
                    cloudpickle.unregister_pickle_by_value(module)


def _plain(function: Any) -> Any:
    return getattr(function, "func", function)  # under a partial


def _own_modules(names: dict[str, Any], seen: set[str]) -> Iterator[ModuleType]:
    """The modules that these globals come from, and so on, where nobody has installed them."""
    for value in list(names.values()):
        defined = inspect.isfunction(value) or inspect.isclass(value)
        module = sys.modules.get(value.__module__) if defined else value
        if inspect.ismodule(module) and module.__name__ not in seen:
            seen.add(module.__name__)
            if _is_own(module):
                yield module
                yield from _own_modules(vars(module), seen)


def _is_own(module: ModuleType) -> bool:
    file = getattr(module, "__file__", None) or ""
    if not file.endswith(".py") or module.__name__.partition(".")[0] in ("archmodel", "__main__"):
        return False
    installed = sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()
    return not any(Path(file).is_relative_to(folder) for folder in installed)
