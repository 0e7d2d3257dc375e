"""The policies of one run: find them, put them into the units, and raise their faults."""

import difflib
import inspect
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path
from typing import Any

from archmodel.engine.cache.lines import Cache
from archmodel.engine.dram.state import Controllers, schedule_by_policy
from archmodel.engine.jit import Arena
from archmodel.engine.plug_ins.calls import UserFunction, plain
from archmodel.engine.plug_ins.kinds import ARBITER, CACHE, KINDS, PAGE, SCHEDULER, Kind
from archmodel.errors import InputError, did_you_mean, warn
from archmodel.io.scripts import is_script, run_script
from archmodel.machine.model import Machine

UserPolicy = Callable[[Any], int]
_ROLES = {role.name for kind in KINDS for role in kind.roles}
_LIKENESS = 0.8  # of a name to a role's, from which it is taken for a slip


def read_functions(kind: Kind, path: str) -> dict[str, Any]:
    """The file's functions for this kind of policy, by their roles."""
    if not Path(path).is_file():
        raise InputError(f"{kind.key}: {path}: no such file")
    names, wanted = run_script(path), [role.name for role in kind.roles]
    found = {name: names[name] for name in wanted if name in names}
    others = {
        name: value
        for name, value in names.items()
        if inspect.isfunction(plain(value)) and plain(value).__code__.co_filename == path
        if name not in _ROLES
    }
    if kind is ARBITER and not found:  # its only function may have any name
        own = [function for function in others.values() if inspect.isfunction(function)]
        found = {"policy": own[0]} if len(own) == 1 else {}
    if not found:
        choices = " or ".join(f"{name}(view)" for name in wanted)
        raise InputError(f"{path}: for {kind.key}, define a function {choices}")
    called = {name for f in [*found.values(), *others.values()] for name in _names_in(f)}
    unused = [name for name, f in others.items() if name not in called and f not in found.values()]
    for missing in set(wanted) - set(found):
        for name in difflib.get_close_matches(missing, unused, 1, _LIKENESS):
            warn(f"{path}: nothing calls {name}; did you mean {missing}?")
    return found


def _names_in(function: Any) -> tuple[str, ...]:
    return plain(function).__code__.co_names if inspect.isfunction(plain(function)) else ()


class Chosen:
    """One policy. It keeps a user's functions alive for the run."""

    def __init__(
        self, kind: Kind, machine: Machine, auto: str | None = None, given: UserPolicy | None = None
    ) -> None:
        name = attrgetter(kind.key)(machine)
        self.name: str = auto if auto and name == "auto" else name
        functions = {}
        if given is not None:
            functions = {"policy": given}
        elif is_script(self.name):
            functions = read_functions(kind, self.name)
        elif self.name not in kind.built_in:
            hint = did_you_mean(self.name, [*kind.built_in, "FILE.py"])
            raise InputError(f"{kind.key}: unknown policy {self.name}{hint}")
        for role, function in functions.items():
            if not inspect.isfunction(plain(function)):
                mistake = f"must be a plain function, not a {type(function).__name__}"
                raise InputError(
                    f"{self.name}: {role} {mistake}"
                    if given is None
                    else f"a policy {mistake}; name a file with {kind.key}=FILE.py"
                )
        compiled = attrgetter(kind.compiled_key)(machine)
        self.number = kind.user if functions else kind.built_in[self.name]
        self.functions = [
            UserFunction(plain(functions[role.name]), role, kind.compiled_key, compiled)
            for role in kind.roles
            if role.name in functions
        ]
        if given is not None:
            self.name = f"{self.functions[0].path}:{plain(given).__name__}"

    def install(self, unit: Any) -> None:
        unit.kind = self.number
        for function in self.functions:
            getattr(unit, function.role.name).address = function.address

    def raise_if_failed(self, unit: Any) -> None:
        for function in self.functions:
            if (plug_in := getattr(unit, function.role.name)).refused:
                function.raise_fault(plug_in.answer)


class Policies:
    """`arbiter` is the scheme's own; without it, only the controllers' two policies are chosen."""

    def __init__(
        self, machine: Machine, arbiter: str | None = None, given: UserPolicy | None = None
    ) -> None:
        self.scheduler, self.page = Chosen(SCHEDULER, machine), Chosen(PAGE, machine)
        if arbiter:
            self.arbiter = Chosen(ARBITER, machine, arbiter, given)
            self.cache = Chosen(CACHE, machine)

    def _units(self, dram: Controllers, cache: Cache | None) -> list[tuple[Chosen, Any]]:
        pairs: list[tuple[Chosen, Any]] = [
            (self.scheduler, dram.scheduling),
            (self.page, dram.paging),
        ]
        if cache is not None:
            pairs += [(self.arbiter, dram.arbiter), (self.cache, cache.policy)]
        return pairs

    def install(self, arena: Arena, dram: Controllers, cache: Cache | None = None) -> None:
        for chosen, unit in self._units(dram, cache):
            chosen.install(unit)
        schedule_by_policy(arena, dram)

    def raise_if_failed(self, dram: Controllers, cache: Cache | None = None) -> None:
        for chosen, unit in self._units(dram, cache):
            chosen.raise_if_failed(unit)
