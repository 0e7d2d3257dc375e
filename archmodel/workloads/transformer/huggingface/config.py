"""A config's keys, read as the quantities of its family."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from archmodel.errors import InputError
from archmodel.trace.checks import MAX_DIMENSION, check_range
from archmodel.workloads.transformer.huggingface.families import UNKNOWN, Family, families

PER_LAYER = "per_layer_config"  # keys that differ in some layers, by the layer's index
_LANGUAGE_MODEL = ("text_config", "llm_config", "language_config")
_INHERITED = ("dtype", "torch_dtype", "quantization_config", "vocab_size", "model_type")
_TIED = "tie_word_embeddings"
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


@dataclass(frozen=True)
class Config:
    family: Family
    keys: Mapping[str, Any]  # the language model's, with dots for nested objects
    layer: int | None = None  # whose entry a list gives
    settled: Mapping[str, Any] = field(default_factory=dict)  # quantities that a rule derived
    # These two are shared by all views of a config.
    defaulted: set[str] = field(default_factory=set)  # quantities that were needed and not given
    caveats: dict[str, None] = field(default_factory=dict)

    @classmethod
    def of(cls, document: dict[str, Any]) -> "Config":
        keys = dict(flattened(_language_model(document)))
        kind = str(keys.get("model_type") or ("meta-llama" if "multiple_of" in keys else ""))
        kind = kind.strip().lower()
        return cls(families().get(kind.lstrip("_")) or families()[UNKNOWN], keys)

    def of_layer(self, index: int) -> "Config":
        own = {
            match[2]: value
            for key, value in self.keys.items()
            if (match := re.fullmatch(rf"{PER_LAYER}\.(\d{{1,9}})\.(.*)", key))
            and int(match[1]) == index
        }
        return replace(self, layer=index, keys={**self.keys, **own} if own else self.keys)

    def having(self, **quantities: Any) -> "Config":
        return replace(self, settled={**self.settled, **quantities})

    def caveat(self, text: str) -> None:
        self.caveats[text] = None

    def key_of(self, quantity: str) -> str | None:
        """The key that gives it, if the family reads one. A null yields to any other value."""
        spellings = self.family.spellings[quantity]
        present = [
            key for key in spellings if key in self.keys and quantity in self.family.defaults
        ]
        return min(present, key=lambda key: self.keys[key] is None, default=None)

    def value(self, quantity: str) -> Any:
        """As it stands. A null means that there is none, and not that the default holds."""
        if quantity in self.settled:
            return self.settled[quantity]
        key = self.key_of(quantity)
        if key is None or self.keys[key] is None:
            self.defaulted.add(quantity)
        if key is not None:
            return self.keys[key]
        return self.family.defaults.get(quantity, self.family.traits.get(quantity))

    def number(self, quantity: str, least: int = 0) -> int:
        """0 if there is none. A value that the config states must be at least `least`."""
        value = self.entry(quantity)
        stated = quantity not in self.settled and self.key_of(quantity)
        return 0 if value is None else whole(self._name(quantity), value, least if stated else -1)

    def size(self, quantity: str) -> int:
        """A number that the model cannot do without."""
        if not (size := self.number(quantity, least=1)):
            raise InputError(f"there is no {' or '.join(self.family.spellings[quantity][:3])}")
        return size

    def ratio(self, quantity: str) -> float:
        return positive(self._name(quantity), value) if (value := self.entry(quantity)) else 0

    def flag(self, quantity: str) -> bool:
        value = self.entry(quantity)
        if (truth := _TRUTHS.get(str(value or False).strip().lower())) is None:
            raise InputError(f"{self._name(quantity)} is {value!r:.40}; it must be true or false")
        return truth

    def text(self, quantity: str) -> str:
        return str(self.entry(quantity) or "").strip().lower()

    def entry(self, quantity: str, *, spelt: bool = False) -> Any:
        """Of this layer, if the value is a list or, being `spelt`, has a letter for each layer."""
        value = self.value(quantity)
        if self.layer is None or not isinstance(value, (list, str) if spelt else list):
            return value
        if value and self.layer >= len(value):
            raise InputError(f"{self._name(quantity)} lists only {len(value)} of the layers")
        return value[self.layer] if value else None

    def indices(self, quantity: str) -> list[int] | None:
        """A list of layers, or None if the config gives none."""
        name, value = self._name(quantity), self.value(quantity)
        if value is None or not self.key_of(quantity):
            return None
        if not isinstance(value, list):
            raise InputError(f"{name} is {value!r:.40}; it must be a list of layers")
        return [whole(name, each) for each in value]

    def _name(self, quantity: str) -> str:
        return self.key_of(quantity) or quantity


def is_config(document: Mapping[str, Any]) -> bool:
    telling = ("model_type", *_LANGUAGE_MODEL, *families()[UNKNOWN].spellings["hidden"])
    return any(key.lower() in telling for key in document)


def whole(name: str, value: Any, least: int = 0) -> int:
    if match := re.fullmatch(r"\s*(-?\d{1,18})(\.0*)?\s*", str(value)):  # "8" or 8.0
        value = int(match[1])
    check_range(name, value, least, MAX_DIMENSION)
    return value


def positive(name: str, value: Any) -> float:
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 0 < number <= MAX_DIMENSION:
        raise InputError(f"{name} is {value!r:.40}; it must be a number above 0")
    return number


def flattened(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in values.items():
        if isinstance(value, dict) and name != "quantization_config":
            yield from flattened(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _language_model(whole_model: dict[str, Any]) -> dict[str, Any]:
    """Of a model that also sees or hears. What stays outside describes the whole, not the text."""
    for key in ("thinker_config", *_LANGUAGE_MODEL):
        if isinstance(text := whole_model.get(key), dict):
            outer = {
                name: whole_model[name] for name in (*_INHERITED, _TIED) if name in whole_model
            }
            stated = {name for name in outer if text.get(name) not in (None, "")}
            if outer.get(_TIED):
                stated.discard(_TIED)
            return _language_model(text | {name: outer[name] for name in outer.keys() - stated})
    return whole_model
