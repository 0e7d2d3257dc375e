"""Sizes and shapes as people write them."""

import re
from collections.abc import Iterable, Sequence
from fractions import Fraction

from archmodel.errors import InputError

_PREFIXES = "kmgt"
_SIZE = re.compile(r"\s*(\d{1,24}(?:\.\d{1,24})?)\s*(?:([kmgt])(i?)(b?)|b)?\s*", re.IGNORECASE)
_COUNTS = re.compile(r"\s*([1-9]\d{0,17})\s*(?:(?:\.\.|:)\s*([1-9]\d{0,17})\s*)?")
_SHAPE_SEPARATOR = re.compile("[xX,*\N{MULTIPLICATION SIGN}]")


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


def parse_counts(counts: int | str | Iterable[int | str], what: str) -> list[int]:
    """Numbers, lists with commas, and ranges like `128..4096` that double, in rising order."""
    found = set()
    texts = counts if isinstance(counts, Iterable) and not isinstance(counts, str) else [counts]
    for word in ",".join(map(str, texts)).split(","):
        if not (match := _COUNTS.fullmatch(word)):
            raise InputError(
                f"{what} is {counts!r:.60}; write whole numbers from 1 on, like 512, or 512,2048, "
                "or 128..4096"
            )
        count, last = int(match[1]), int(match[2] or match[1])
        if count > last:
            raise InputError(f"{what} is {word}; a range runs upwards")
        found |= {count << n for n in range((last // count).bit_length())} | {last}
    return sorted(found)


def format_size(size_bytes: float) -> str:
    """A size in the largest binary unit that keeps it at 1 or more."""
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(size_bytes) < 1024:
            return f"{size_bytes:.4g} {unit}"
        size_bytes /= 1024
    return f"{size_bytes:.4g} TiB"


def parse_shape(shape: str | Sequence[int], what: str = "gemm") -> tuple[int, int, int]:
    """M, N and K in `8192x4256x2128`, or in three numbers."""
    parts = _SHAPE_SEPARATOR.split(shape) if isinstance(shape, str) else shape
    words = [str(part).strip() for part in parts]
    if len(words) != 3 or not all(re.fullmatch(r"-?\d{1,18}", word) for word in words):
        raise InputError(f"{what} {shape!r} is not a shape; write it like 8192x4256x2128")
    m, n, k = map(int, words)
    for name, size in zip("MNK", (m, n, k), strict=True):
        if size < 1:
            raise InputError(f"{what} {m}x{n}x{k}: {name} must be at least 1")
    return m, n, k
