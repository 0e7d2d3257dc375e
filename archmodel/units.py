"""Sizes as people write them."""

import re
from fractions import Fraction

from archmodel.errors import InputError

_PREFIXES = "kmgt"
_SIZE = re.compile(r"\s*(\d+(?:\.\d+)?)\s*(?:([kmgt])(i?)(b?)|b)?\s*", re.IGNORECASE)


def parse_size(size: str | int) -> int:
    """Bytes in `4096`, `96MB` (decimal), or `96MiB` and `96M` (binary, as in nccl-tests)."""
    match = _SIZE.fullmatch(str(size))
    if not match:
        raise InputError(f"{size!r} is not a size; write it like 4096, 96MB or 96MiB")
    number, prefix, binary, suffix = match.groups()
    base = 1000 if suffix and not binary else 1024
    count = Fraction(number) * base ** (_PREFIXES.index(prefix.lower()) + 1 if prefix else 0)
    if count.denominator != 1:
        raise InputError(f"{size!r} is not a whole number of bytes")
    return int(count)


def format_size(size_bytes: float) -> str:
    """A size in the largest binary unit that keeps it at 1 or more."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(size_bytes) < 1024:
            return f"{size_bytes:.4g} {unit}"
        size_bytes /= 1024
    return f"{size_bytes:.4g} TiB"
