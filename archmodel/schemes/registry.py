"""The schemes by name."""

from collections.abc import Callable
from typing import Any

from archmodel.errors import InputError, did_you_mean
from archmodel.schemes import (
    async_tp,
    chunked,
    copy_engine,
    cu_split,
    experts,
    fused,
    in_switch,
    mc2,
    serial,
    t3,
)
from archmodel.schemes.scheme import Scheme, scheme_of

SERIAL = "serial"
EVERY_SCHEME = "all"
# A program may add a plain function of its own.
SCHEMES: dict[str, Callable[..., Any]] = {
    SERIAL: Scheme(serial.scheme, experts=experts.serial),
    "t3": Scheme(t3.scheme, "t3", experts=experts.t3),
    "t3-mca": Scheme(t3.scheme, "t3", arbiter="threshold", experts=experts.t3),
    "t3-adaptive": Scheme(t3.scheme, "t3", arbiter="adaptive", experts=experts.t3),
    "chunked": Scheme(chunked.scheme, "chunked", experts=experts.chunked),
    "cu-split": Scheme(cu_split.scheme, "cu_split", experts=experts.cu_split),
    "copy-engine": Scheme(copy_engine.scheme, "copy_engine", experts=experts.copy_engine),
    "fused": Scheme(fused.scheme, "fused", experts=experts.fused),
    "mc2": Scheme(mc2.scheme, "mc2"),
    "async-tp": Scheme(async_tp.scheme, "async_tp"),
    "in-switch": Scheme(in_switch.scheme, "switch"),
}


def scheme_named(name: str) -> Scheme:
    if name not in SCHEMES:
        hint = did_you_mean(name, (*SCHEMES, EVERY_SCHEME, "FILE.py"))
        raise InputError(f"unknown scheme {name!r}{hint}")
    return scheme_of(SCHEMES[name], name)


def default_schemes(communicates: bool, independent: bool = False) -> tuple[str, ...]:
    if not communicates:
        return (SERIAL,)
    return (SERIAL, "chunked", "copy-engine") if independent else (SERIAL, "t3", "t3-mca")
