"""What `--scheme` names: a scheme or a user's file, with keys changed for it alone."""

import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from archmodel.errors import InputError, place
from archmodel.io.paths import PathLike
from archmodel.io.scripts import is_script
from archmodel.machine import Machine, load_machine
from archmodel.machine.keys import config_keys, field_of, flatten, with_policy_files
from archmodel.schemes.registry import EVERY_SCHEME, SCHEMES, SERIAL, scheme_named
from archmodel.schemes.scheme import Scheme, UserScheme, read_scheme, scheme_of

_FORM = re.compile(r"([^\[\]]+?)\s*(?:\[(.*)\])?", re.DOTALL)
_EXAMPLE = "write NAME[KEY=VALUE;KEY=VALUE], like 't3[dma.block=64KiB]'"


@dataclass(frozen=True, eq=False)
class Variant:
    """One column of a comparison."""

    label: str
    scheme: Scheme
    overrides: Mapping[str, Any] = field(default_factory=dict)
    required: bool = True  # if not, it is skipped where it does not apply

    def machine(self, base: Machine) -> Machine:
        try:
            return load_machine(base, self.overrides) if self.overrides else base
        except InputError as error:
            raise InputError(f"{self.label}: {str(error).removeprefix('--set: ')}") from None

    def as_serial(self) -> "Variant":
        """For work that has no collective: the variant's machine, and nothing to overlap."""
        return replace(self, scheme=scheme_named(SERIAL))

    def with_key(self, key: str, value: Any) -> "Variant":
        """A config key, or one of the scheme's own options, which may go without its section."""
        section = self.scheme.section
        if isinstance(self.scheme, UserScheme) and key not in config_keys():
            option = key.removeprefix(f"{section}.")
            if "." not in option:
                return replace(self, scheme=self.scheme.with_option(option, value))
        key = f"{section}.{key}" if f"{section}.{key}" in config_keys() else key
        field_of(key)
        return replace(self, overrides={**self.overrides, key: value})


Choice = str | PathLike | Callable[..., Any] | Variant
Choices = Choice | Sequence[Choice] | None


def select_schemes(
    choices: Choices, defaults: Iterable[str] = (), folder: Path = Path()
) -> list[Variant]:
    """A variant for each choice, or else for each of `defaults`. Files start from `folder`."""
    variants: dict[str, Variant] = {}
    listed = listed_choices(choices)
    for choice in listed:
        if isinstance(choice, str) and choice.lower() == EVERY_SCHEME:
            variants |= {name: variants.get(name) or _optional(name) for name in SCHEMES}
            continue
        variant = _variant(choice, folder)
        known = variants.get(variant.label)
        if known and callable(choice) and known.scheme.identity != variant.scheme.identity:
            raise InputError(f"two schemes are named {variant.label}; rename the function")
        variants[variant.label] = variant
    return list(variants.values()) if listed else [_optional(name) for name in defaults]


def listed_choices(choices: Choices) -> list[Any]:
    """One entry for each choice. A text may list several, with commas outside its brackets."""
    many = isinstance(choices, Iterable) and not isinstance(choices, str)
    listed: list[Any] = []
    for choice in choices if many else [] if choices is None else [choices]:  # type: ignore[union-attr]
        if isinstance(choice, str):
            listed += (text.strip() for text in _split(choice, ","))
        else:
            listed.append(os.fspath(choice) if isinstance(choice, os.PathLike) else choice)
    return listed


def take_options(
    variants: Sequence[Variant], overrides: Mapping[str, Any] | None
) -> tuple[list[Variant], dict[str, Any]]:
    """Hand `--set mine.pieces=4` to the user's scheme `mine`. Returns the config keys too."""
    variants, rest = list(variants), {}
    for key, value in flatten(overrides or {}):
        section, _, option = key.partition(".")
        owners = [
            (index, variant.scheme)
            for index, variant in enumerate(variants)
            if isinstance(variant.scheme, UserScheme) and variant.scheme.section == section
        ]
        if not owners or key in config_keys():
            rest[key] = value
            continue
        for index, scheme in owners:
            if option not in scheme.options:  # what stands in its own brackets wins
                variants[index] = variants[index].with_key(option, value)
    return variants, rest


def with_files_moved(text: str, move: Callable[[str], str]) -> str:
    """A choice with `move` applied to each file that it names."""
    name, settings = _parse(text)
    moved = move(name) if is_script(name) else name, with_policy_files(settings, move)
    if moved == (name, settings):
        return text
    keys = ";".join(f"{key}={value}" for key, value in moved[1].items())
    return f"{moved[0]}[{keys}]" if keys else moved[0]


def keys_in_brackets(text: str) -> list[str]:
    """The config keys that a choice sets, each with its section."""
    name, settings = _parse(text)
    return list(settings) if is_script(name) else list(_variant(text, Path()).overrides)


def _optional(name: str) -> Variant:
    return Variant(name, scheme_named(name), required=name == SERIAL)


def _variant(choice: Any, folder: Path) -> Variant:
    if isinstance(choice, Variant):
        return choice
    if callable(choice):
        name = getattr(getattr(choice, "func", choice), "__name__", type(choice).__name__)
        return Variant(name, scheme_of(choice, name.lower()))
    if not isinstance(choice, str):
        raise InputError(f"a scheme is a name, a FILE.py or a function, not {repr(choice)[:40]}")

    def locate(file: str) -> str:
        return str(folder / Path(file).expanduser())

    name, settings = _parse(choice)
    if name.lower() == EVERY_SCHEME:
        raise InputError(f"--scheme {choice!r}: to change a key for every scheme, use --set")
    if is_script(name):
        variant = Variant(choice, read_scheme(Path(locate(name))))
    else:
        variant = Variant(choice if settings else name.lower(), scheme_named(name.lower()))
    with place(choice):
        for key, value in with_policy_files(settings, locate).items():
            variant = variant.with_key(key, value)
    return variant


def _parse(text: str) -> tuple[str, dict[str, str]]:
    if not (form := _FORM.fullmatch(text)):
        raise InputError(f"--scheme {text!r}: {_EXAMPLE}")
    settings: dict[str, str] = {}
    for setting in filter(str.strip, _split(form[2] or "", ";,")):
        key, _, value = (part.strip() for part in setting.partition("="))
        if not (key and value):
            raise InputError(f"--scheme {text!r}: {_EXAMPLE}")
        if key.lower() in settings:
            raise InputError(f"--scheme {text!r}: {key} is given twice")
        settings[key.lower()] = value
    return form[1], settings


def _split(text: str, separators: str) -> list[str]:
    """At the separators that stand outside all brackets."""
    parts, depth = [""], 0
    for character in text:
        depth += (character == "[") - (character == "]")
        if character in separators and depth <= 0:
            parts.append("")
        else:
            parts[-1] += character
    return parts
