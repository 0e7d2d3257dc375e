"""Warn of each key that the user has set, and that a study could not act on."""

import inspect
from collections.abc import Callable, Container, Iterable
from functools import wraps
from typing import Any, TypeVar, cast

from archmodel.errors import warn
from archmodel.machine import usage
from archmodel.machine.keys import flatten
from archmodel.machine.loading import is_in_a_preset
from archmodel.schemes.variants import keys_in_brackets, listed_choices
from archmodel.studies.needs import PARTS, SIMULATED, SWITCHES, unmet_need

Study = TypeVar("Study", bound=Callable[..., Any])


def reports_idle_keys(study: Study) -> Study:
    """For a function that takes `overrides`. A study within another leaves it to that one."""

    @wraps(study)
    def reporting(*arguments: Any, **keywords: Any) -> Any:
        if usage.current():
            return study(*arguments, **keywords)
        with usage.recording() as used:
            result = study(*arguments, **keywords)
        if not getattr(result, "failures", None):
            _report(used, inspect.signature(study).bind(*arguments, **keywords).arguments)
        return result

    return cast(Study, reporting)


def warn_of_idle_keys(keys: Iterable[str], used: Container[str], where: str = "") -> None:
    idle: dict[str, list[str]] = {}
    for key in keys:
        if what := unmet_need(key, used, PARTS + SWITCHES):
            idle.setdefault(what, []).append(key)
    for what, own in idle.items():
        warn(f"{where}{', '.join(own)} {'have' if own[1:] else 'has'} no effect without {what}")


def _report(used: usage.Usage, given: dict[str, Any]) -> None:
    overrides = dict(flatten(given.get("overrides") or {}))
    warn_of_idle_keys(overrides, used.words)
    if given.get("all_gpus") and "several gpus" not in used.words:
        warn("--all-gpus has no effect on one GPU")
    for choice in listed_choices(given.get("schemes")):
        if isinstance(choice, str) and choice in used.by_variant:
            warn_of_idle_keys(keys_in_brackets(choice), used.by_variant[choice], f"{choice}: ")
    # A file describes a whole machine, of which one run need not use every part.
    for key, (value, path) in used.from_files.items():
        what = unmet_need(key, used.words, SWITCHES)
        if what and SIMULATED in used.words and not is_in_a_preset(key, value):
            warn(f"{path}: {key} has no effect without {what}")
