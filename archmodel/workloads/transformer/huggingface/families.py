"""The tables of quantities and of families."""

import tomllib
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

UNKNOWN = "_unknown"
_DEFAULTS = ("model", "attention", "linear", "experts")


class Family(NamedTuple):
    name: str
    defaults: dict[str, Any]  # of the quantities that a config may give
    traits: dict[str, Any]  # the quantities that it may not
    spellings: dict[str, list[str]]  # of every quantity
    rules: tuple[str, ...] = ()
    ignores: tuple[str, ...] = ()

    @property
    def known(self) -> bool:
        return self.name != UNKNOWN


@cache
def families() -> dict[str, Family]:
    """By every `model_type`. A name with an underscore in front is only a starting point."""
    entries, root = _table("families"), Family("", {}, {}, _table("quantities"))

    def resolved(name: str) -> Family:
        entry = entries[name]
        like = resolved(entry["like"]) if "like" in entry else root
        defaults = {key: value for part in _DEFAULTS for key, value in entry.get(part, {}).items()}
        traits = entry.get("traits", {})
        return Family(
            name,
            _without(like.defaults, traits) | defaults,
            _without(like.traits, defaults) | traits,
            like.spellings | entry.get("keys", {}),
            tuple(entry.get("rules", like.rules)),
            tuple(entry.get("ignores", like.ignores)),
        )

    return {
        each: resolved(name) for name in entries for each in (name, *entries[name].get("also", ()))
    }


def _table(name: str) -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name(f"{name}.toml").read_text("utf-8"))


def _without(values: dict[str, Any], names: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in names}
