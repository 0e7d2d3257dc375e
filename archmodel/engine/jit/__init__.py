"""What lets the engine be plain annotated Python that also compiles. It holds no hardware."""

import archmodel.engine.jit.hooks  # noqa: F401 (first, for its clearer error)
from archmodel.engine.jit.compiler import entry, inline, kernel
from archmodel.engine.jit.intrinsics import (
    call_address,
    copy_struct,
    count_bits,
    lowest_bit,
    matches,
    prefetch,
    raise_all,
    without_lowest_bit,
)
from archmodel.engine.jit.structs import I32, U8, U16, Arena, Ref, Rows, Struct

__all__ = [
    "I32",
    "U8",
    "U16",
    "Arena",
    "Ref",
    "Rows",
    "Struct",
    "call_address",
    "copy_struct",
    "count_bits",
    "entry",
    "inline",
    "kernel",
    "lowest_bit",
    "matches",
    "prefetch",
    "raise_all",
    "without_lowest_bit",
]
