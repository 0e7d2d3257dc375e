"""What a run depends on, as a hash: the contents of its files, and none of their names."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from archmodel.io.scripts import is_script
from archmodel.io.user_code import script_digest
from archmodel.machine import Machine
from archmodel.machine.keys import flatten, policies_of, with_policy_files
from archmodel.schemes import Variant
from archmodel.schemes.scheme import UserScheme


def digest_of(*facts: Any) -> str:
    return hashlib.sha256(json.dumps(facts, sort_keys=True, default=repr).encode()).hexdigest()


def variant_key(variant: Variant, base: Machine) -> str:
    settings = dict(flatten(variant.machine(base).model_dump(mode="json", exclude={"name"})))
    return digest_of(variant.scheme.identity, with_policy_files(settings, script_digest))


def policy_files(machine: Machine, variants: Iterable[Variant]) -> list[str]:
    machines = [machine, *(variant.machine(machine) for variant in variants)]
    return list(dict.fromkeys(p for m in machines for p in policies_of(m).values() if is_script(p)))


def plug_in_digests(machine: Machine, variants: Iterable[Variant]) -> dict[str, str]:
    """For a result's provenance: each user's file by its name, and each function by its label."""
    variants = list(variants)
    found = [(Path(file).name, script_digest(file)) for file in policy_files(machine, variants)]
    for variant in variants:
        if isinstance(variant.scheme, UserScheme):
            code = variant.scheme.lower
            found.append((code.file.name if code.file else variant.label, code.digest))
    names = [name for name, _ in dict.fromkeys(found)]
    return {
        f"{name} ({names[:index].count(name) + 1})" if name in names[:index] else name: digest
        for index, (name, digest) in enumerate(dict.fromkeys(found))
    }
