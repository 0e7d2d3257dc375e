"""From a preset or a file, and overrides, to a Machine."""

import os
import re
import tomllib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, groupby
from operator import attrgetter
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import ValidationError

from archmodel import limits
from archmodel.errors import InputError, check_version, did_you_mean, place
from archmodel.io.paths import PathLike, plain_suffix, shipped
from archmodel.io.text import read_text
from archmodel.machine import usage
from archmodel.machine.costs import FITTED, Costs, after_changes
from archmodel.machine.keys import POLICY_KEYS, config_keys, field_of, flatten, nested, normalise
from archmodel.machine.model import Machine

CONFIG_VERSION = 1
DEFAULT_PRESET = "t3-paper"


class Setting(NamedTuple):
    key: str
    value: Any
    origin: Path | None  # the file that gave it; None for an override


def preset_names() -> list[str]:
    return sorted(path.stem for path in shipped("configs").glob("*.toml"))


def _memories() -> dict[str, Path]:
    return {file.stem: file for file in (shipped("configs") / "memories").glob("*.toml")}


def config_path(config: PathLike, folder: Path = Path(), others: Iterable[str] = ()) -> Path:
    """The file of a preset, or the file that `config` names, relative to `folder`.

    `others` are further names that the user may have meant.
    """
    name, presets = str(config).strip().lower(), preset_names()
    if name in presets:
        return shipped("configs") / f"{name}.toml"
    path = folder / Path(config).expanduser()
    is_file = os.path.lexists(path) and path.is_file()  # alone, the second fails on a long name
    if path.suffix or path.name != str(config) or is_file:
        return path
    if name in _memories():
        raise InputError(
            f'{name} is a memory, not a machine; in a config file, write base = ["h100", "{name}"]'
        )
    raise InputError(f"unknown preset {str(config)!r}{did_you_mean(name, [*presets, *others])}")


def read_toml(path: PathLike) -> dict[str, Any]:
    text = read_text(path, limits.CONFIG_BYTES)
    if not text.strip():
        raise InputError(f"{path}: the file is empty")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}") from None


def load_machine(
    config: PathLike | Machine = DEFAULT_PRESET, overrides: Mapping[str, Any] | None = None
) -> Machine:
    """A preset, a TOML file or a DRAMsim3 INI file, with `overrides` by dotted key on top."""
    if isinstance(config, Machine):
        settings = [Setting(key, value, None) for key, value in flatten(config.model_dump())]
    else:
        path = config_path(config)
        settings = list(_file_settings(path, ()))
        _note_users_own(settings)
        if not any(setting.key == "name" and setting.origin == path for setting in settings):
            settings.append(Setting("name", path.stem, path))
    stated = len(settings)
    settings += (_setting(key, value, None) for key, value in flatten(overrides or {}))
    try:
        machine = _validated(settings)
    except ValidationError as error:
        raise InputError(_explain(error, settings)) from None
    layers = [list(layer) for _, layer in groupby(settings[:stated], attrgetter("origin"))]
    return _with_inherited_costs(machine, [*layers, settings[stated:]])


def _validated(settings: Iterable[Setting]) -> Machine:
    return Machine.model_validate(nested((key, value) for key, value, _ in settings))


def _with_inherited_costs(machine: Machine, layers: list[list[Setting]]) -> Machine:
    """`layers` are the settings of each file, and then the overrides."""
    origins = machine.costs.model_dump()
    for group, origin in origins.items():
        if origin.startswith(FITTED):
            last = max(
                i for i, own in enumerate(layers) if any(s.key == f"costs.{group}" for s in own)
            )
            later = {s.key for layer in layers[last + 1 :] for s in layer}
            with suppress(ValidationError):  # then the later keys were needed, and so changed it
                fitted = _validated(chain(*layers[: last + 1])) if later else machine
                later = {k for k in later if attrgetter(k)(fitted) != attrgetter(k)(machine)}
            origins[group] = after_changes(origin, group, later)
    return machine.model_copy(update={"costs": Costs(**origins)})


def is_in_a_preset(key: str, value: Any) -> bool:
    """Whether a preset's file says the same, as a user's copy of it would."""
    stated = (each for name in preset_names() for each in _file_settings(config_path(name), ()))
    return any((each.key, each.value) == (key, value) for each in stated)


def _note_users_own(settings: Iterable[Setting]) -> None:
    if used := usage.current():
        for key, value, path in settings:
            if path and plain_suffix(path) != ".ini" and shipped("configs") not in path.parents:
                used.from_files[key] = value, path


def _file_settings(path: Path, heirs: tuple[Path, ...]) -> Iterator[Setting]:
    """Those of its bases first, so that later ones win. `heirs` are the files that led here."""
    if any(path.resolve() == heir.resolve() for heir in heirs):
        circle = " -> ".join(file.name for file in (*heirs, path))
        raise InputError(f"{heirs[0]}: base leads in a circle: {circle}")
    values: dict[str, Any] = {}
    for key, value in flatten(_read(path)):
        if key in values:
            raise InputError(f"{_line_of(path, key)}: {key} is given twice")
        values[key] = value
    with place(path):
        check_version("config", values.pop("version", CONFIG_VERSION), CONFIG_VERSION)
    bases = values.pop("base", [])
    for base in bases if isinstance(bases, list) else [bases]:
        yield from _file_settings(_base_path(path, base), (*heirs, path))
    yield from (_setting(key, value, path) for key, value in values.items())


def _read(path: Path) -> Mapping[str, Any]:
    if plain_suffix(path) != ".ini":
        return read_toml(path)
    from archmodel.machine.dramsim3 import read_ini

    return read_ini(path)


def _base_path(path: Path, base: object) -> Path:
    """A preset, a file, or a kind of memory."""
    memories = _memories()
    if (name := str(base).strip().lower()) in memories and not (path.parent / str(base)).is_file():
        return memories[name]
    try:
        found = config_path(str(base), path.parent, memories)
    except InputError as error:
        raise InputError(f"{_line_of(path, 'base')}: base: {error}") from None
    if not found.is_file():
        raise InputError(f"{_line_of(path, 'base')}: base: there is no file {found}")
    return found


def _setting(key: str, value: Any, origin: Path | None) -> Setting:
    try:
        value = normalise(field_of(key), value, typed=origin is not None)
    except InputError as error:
        cause = error if key not in config_keys() else f"{key} = {value!r}: {error}"
        raise InputError(f"{_line_of(origin, key)}: {cause}") from None
    if key in POLICY_KEYS and isinstance(value, str):
        is_file = value.lower().endswith(".py")
        value = str(origin.parent / value if origin else value) if is_file else value.lower()
    return Setting(key, value, origin)


def _explain(error: ValidationError, settings: list[Setting]) -> str:
    """The first fault, under the name of the file or override that most likely caused it."""
    faults = error.errors()
    path = [str(part) for part in faults[0]["loc"]]
    latest = {setting.key: setting for setting in settings}
    for length in range(len(path), 0, -1):
        if setting := latest.get(".".join(path[:length])):
            # A key with several forms has a fault for each.
            own = [fault for fault in faults if fault["loc"][:length] == faults[0]["loc"][:length]]
            causes = ", or ".join(dict.fromkeys(_cause(fault["msg"]) for fault in own))
            where = _line_of(setting.origin, setting.key)
            return f"{where}: {setting.key} = {setting.value!r}: {causes}"
    section, cause = ".".join(path), _cause(faults[0]["msg"])
    suspects = [s for s in settings if s.key != "name" and s.key.startswith(section)] or settings
    return f"{suspects[-1].origin or '--set'}: {f'[{section}] ' if section else ''}{cause}"


def _cause(message: str) -> str:
    return message.removeprefix("Value error, ").replace("Input should", "should")


def _line_of(origin: Path | None, key: str) -> str:
    """The file and, as TOML's parser keeps no positions, the line that looks like the key's."""
    if origin is None:
        return "--set"
    section = ""
    for number, line in enumerate(read_text(origin).lower().split("\n"), 1):
        if header := re.match(r"\s*\[([^\]]+)\]", line):
            section = header[1].strip() + "."
        elif section + line.partition("=")[0].strip().strip("\"'") == key:
            return f"{origin}, line {number}"
    return str(origin)
