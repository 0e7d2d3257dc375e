"""The scale of the study that is under way. It reaches every run, a scheme's pilots included."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from archmodel.plan.scale.choice import Scale


class Setting(NamedTuple):
    scale: Scale
    used: dict[str, int]  # the scale at which each run was made, by its label


_CURRENT: ContextVar[Setting | None] = ContextVar("scale", default=None)


def current_setting() -> Setting:
    return _CURRENT.get() or Setting(1, {})


@contextmanager
def scaling(scale: Scale) -> Iterator[Setting]:
    setting = Setting(scale, {})
    token = _CURRENT.set(setting)
    try:
        yield setting
    finally:
        _CURRENT.reset(token)
