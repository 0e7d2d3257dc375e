"""The fast way through a block of a request trace, for lines just as a program writes them."""

import numpy as np
from numpy.typing import NDArray

from archmodel.trace.request_formats import ADDRESS, CYCLE, HEX_ADDRESS, OPS, Field, Format

Integers = NDArray[np.int64]

_DIGITS = np.full(256, 255, np.uint8)
_DIGITS[np.frombuffer(b"0123456789abcdef", np.uint8)] = np.arange(16)
_MAX_DIGITS = 15  # so that no value overflows
_MAX_LETTERS = 8  # of an op, which is packed into one word


def scan(text: str, format: Format) -> dict[str, Integers] | None:
    """The columns of lower-case lines, or None unless each is just its fields between blanks."""
    data = np.frombuffer(text.replace("\t", " ").encode(), np.uint8)
    newlines = np.flatnonzero(data == ord("\n"))
    in_word = (data != ord(" ")) & (data != ord("\n"))
    edges = np.flatnonzero(np.diff(in_word, prepend=False))
    if len(edges) != 2 * len(format.fields) * len(newlines):
        return None
    starts, ends = edges.reshape(len(newlines), -1, 2).T
    if (ends[-1] > newlines).any() or (starts[0, 1:] < newlines[:-1]).any():
        return None
    columns = {}
    for field, start, end in zip(format.fields, starts, ends, strict=True):
        column = _ops(data, start, end) if field.name == "op" else _numbers(data, start, end, field)
        if column is None:
            return None
        columns[field.name] = column
    return columns


def _numbers(
    data: NDArray[np.uint8], start: Integers, end: Integers, field: Field
) -> Integers | None:
    starts_with_zero = data[start] == ord("0")
    if field in (HEX_ADDRESS, ADDRESS) and (starts_with_zero & (data[start + 1] == ord("x"))).all():
        base, start = 16, start + 2
    elif field is CYCLE or (field is ADDRESS and not (starts_with_zero & (end - start > 1)).any()):
        base = 10
    else:
        return None
    digits = _right_aligned(_DIGITS.take(data), start, end, _MAX_DIGITS)
    return None if digits is None or digits.max() >= base else _value(digits, base)


def _ops(data: NDArray[np.uint8], start: Integers, end: Integers) -> Integers | None:
    letters = _right_aligned(data, start, end, _MAX_LETTERS)
    if letters is None or letters.max() > ord("z"):
        return None
    words = _value(letters, 256)
    ops = np.full(len(words), -1)
    for spelling, op in OPS.items():
        ops[words == int.from_bytes(spelling.encode())] = op
    return ops if ops.min() >= 0 else None


def _right_aligned(
    data: NDArray[np.uint8], start: Integers, end: Integers, widest: int
) -> NDArray[np.uint8] | None:
    """A column for each word, with zeros above it."""
    widths = end - start
    if not 1 <= widths.min() <= widths.max() <= widest:
        return None
    at = end - np.arange(widths.max(), 0, -1)[:, None]
    return data.take(at) * (at >= start)


def _value(digits: NDArray[np.uint8], base: int) -> Integers:
    value = np.zeros(digits.shape[1], np.int64)
    for row in digits:
        value = value * base + row
    return value
