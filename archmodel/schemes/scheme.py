"""A scheme as one record, whether it is ours or a user's."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from archmodel.errors import InputError, NotApplicableError, StallError, did_you_mean
from archmodel.io.scripts import describe_error, run_script
from archmodel.io.user_code import UserFunction
from archmodel.machine import usage
from archmodel.machine.keys import typed_value
from archmodel.machine.schemes import SchemeSections
from archmodel.plan import Plan, Wait
from archmodel.schemes.draft import NotSymmetric
from archmodel.schemes.experts import refuse
from archmodel.schemes.job import Job, Waits
from archmodel.trace.model import EXCHANGES

DEFAULT_ARBITER = "round-robin"
_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


@dataclass(frozen=True)
class Scheme:
    """A built-in scheme. Its options are the config keys of its `section`."""

    lower: Callable[..., Any]
    section: str = ""
    arbiter: str = DEFAULT_ARBITER
    experts: Callable[[Job], Waits] = field(default=refuse, kw_only=True)  # its form for those

    def __call__(self, job: Job) -> Waits | Plan:
        job.plan.policy = self.arbiter
        usage.note(self.section)
        return self.experts(job) if job.kind in EXCHANGES else self.lower(job)

    @property
    def identity(self) -> object:
        """Equal for two schemes only if they make the same plans."""
        return self.lower.__module__, self.arbiter


@dataclass(frozen=True)
class UserScheme(Scheme):
    """A user's function. Its options are the keyword parameters after the job."""

    lower: UserFunction
    options: Mapping[str, Any] = field(default_factory=dict)

    def __call__(self, job: Job) -> Waits | Plan:
        job.plan.policy = self.arbiter
        if job.kind in EXCHANGES:
            return self.experts(job)
        usage.note(*SchemeSections.model_fields)  # it may call any of ours
        try:
            ends = self.lower(job, **self.options)
        except (NotApplicableError, NotSymmetric, StallError):
            raise
        except Exception as error:
            raise InputError(describe_error(error, self.lower.path)) from error
        if isinstance(ends, Plan):
            return ends
        gpus = job.plan.parts
        if not (
            isinstance(ends, Sequence)
            and len(ends) == len(gpus)
            and all(isinstance(end, Wait) for end in ends)
        ):
            raise InputError(
                f"{self.lower.path}: the scheme returned {repr(ends)[:40]}; it must return "
                "draft.finish(ends), with a Wait for each of draft.gpus"
            )
        return ends

    @property
    def identity(self) -> object:
        return self.lower.digest, self.arbiter, dict(self.options)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        _, *parameters = inspect.signature(self.lower.function).parameters.values()
        return {each.name: each.default for each in parameters if each.default is not each.empty}

    def with_option(self, name: str, value: Any) -> "UserScheme":
        if name not in self.defaults:
            hint = did_you_mean(name, self.defaults) or "; it has none"
            raise InputError(f"{self.lower.path}: the scheme has no option {name}{hint}")
        kind = type(self.defaults[name])
        value = value if kind is str else typed_value(value)
        if kind in _KINDS and type(value) is not kind and (kind, type(value)) != (float, int):
            raise InputError(f"{self.lower.path}: {name} must be {_KINDS[kind]}, not {value!r}")
        return replace(self, options={**self.options, name: value})


def scheme_of(function: Callable[..., Any], name: str) -> Scheme:
    if isinstance(function, Scheme):
        return function
    return _checked(UserScheme(UserFunction(function), name))


def read_scheme(path: Path) -> Scheme:
    """The file's function `scheme`, or its only function. `ARBITER` names its default arbiter."""
    names = run_script(path)
    own = [f for f in names.values() if inspect.isfunction(f) and f.__globals__ is names]
    function = names.get("scheme", own[0] if len(own) == 1 else None)
    if not callable(function):
        raise InputError(f"{path}: define a function scheme(job)")
    arbiter = str(names.get("ARBITER", DEFAULT_ARBITER))
    return _checked(UserScheme(UserFunction(function, path), path.stem.lower(), arbiter))


def _checked(scheme: UserScheme) -> UserScheme:
    try:
        inspect.signature(scheme.lower.function).bind(None)
    except TypeError:
        raise InputError(
            f"{scheme.lower.path}: a scheme takes the job, and then only options with defaults"
        ) from None
    return scheme
