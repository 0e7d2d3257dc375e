"""Layouts as people write them: by name, or as DTensor's placements on a mesh."""

import math
import re
from collections.abc import Iterator, Sequence

from archmodel.errors import InputError, did_you_mean
from archmodel.sliced.layouts import COLUMNS, COPIES, ROWS, Layout

NAMES = ("row", "column", "block", "cyclic", "replicated")
_ALIASES = {
    "rows": "row",
    "col": "column",
    "columns": "column",
    "blocks": "block",
    "2d": "block",
    "block-cyclic": "cyclic",
}
_SHARD = re.compile(r"(?:shard|s)\(?(?:dim=)?(-?\d)\)?")
_REPLICATE = re.compile(r"(?:replicate|r)(?:\(\))?")
_PLACEMENTS = re.compile(r"[\[(]|shard|partial|replicate(?!d)|s\(?-?\d|r(?:$|[,@])")

LayoutLike = str | Sequence[object]


def parse_layout(
    spelling: LayoutLike, gpus: int, mesh: str | Sequence[int] | None = None, what: str = "layout"
) -> Layout:
    """`NAME[:SIZES][:r=COPIES]`, or placements as text or as PyTorch's own objects."""
    spelling = _as_text(spelling)
    text = _compact(spelling)
    try:
        if _PLACEMENTS.match(text):
            return _from_placements(text, gpus, mesh)
        return _from_name(text, gpus)
    except InputError as error:
        raise InputError(f"{what} {spelling!r}: {error}") from None


def takes_mesh(spelling: LayoutLike) -> bool:
    """Whether these are placements that name no mesh of their own."""
    text = _compact(_as_text(spelling))
    return bool(_PLACEMENTS.match(text)) and "@" not in text


def block_layouts(gpus: int) -> Iterator[Layout]:
    """Every replication factor, with every grid of blocks."""
    for copies in _divisors(gpus):
        for rows in reversed(_divisors(gpus // copies)):
            yield _on_grid(copies, (rows, gpus // copies // rows))


def _as_text(spelling: LayoutLike) -> str:
    return ",".join(map(str, spelling)) if isinstance(spelling, list | tuple) else str(spelling)


def _compact(text: str) -> str:
    return "".join(text.lower().split())


def _from_name(text: str, gpus: int) -> Layout:
    name, *fields = re.split("[:,]", text)
    name = _ALIASES.get(name, name)
    if name not in NAMES:
        raise InputError(f"unknown layout{did_you_mean(name, NAMES)}")
    options = _options(name, fields)
    copies = _sizes(options["r"], 1)[0] if "r" in options else gpus if name == "replicated" else 1
    if gpus % copies:
        raise InputError(
            f"the replication factor {copies} does not divide {gpus} GPUs; "
            f"choose from {', '.join(map(str, _divisors(gpus)))}"
        )
    holders = gpus // copies
    rows = {"row": holders, "column": 1}.get(name) or max(
        size for size in _divisors(holders) if size * size <= holders
    )
    columns = holders // rows
    if "grid" in options:
        rows, columns = _sizes(options["grid"], 2)
        if rows * columns != holders:
            raise InputError(f"the grid has {rows * columns} GPUs, and one copy has {holders}")
    if name != "cyclic":
        return _on_grid(copies, (rows, columns))
    if "tile" not in options:
        raise InputError("give the tile's rows and columns, like cyclic:256x512")
    height, width = _sizes(options["tile"], 2)
    return _on_grid(copies, (rows, columns), (height, width))


def _options(name: str, fields: list[str]) -> dict[str, str]:
    known = {"block": ["grid", "r"], "cyclic": ["tile", "grid", "r"], "replicated": []}
    keys = known.get(name, ["r"])
    options: dict[str, str] = {}
    for position, field in enumerate(fields):
        key, _, value = field.rpartition("=")
        if not key and position < len(keys) - 1:
            key = keys[position]
        if key not in keys or key in options:
            form = "".join(":r=N" if each == "r" else f":{each}=RxC" for each in keys)
            raise InputError(f"cannot read {field!r}; the form is {name}{form}")
        options[key] = value
    return options


def _on_grid(copies: int, grid: tuple[int, int], tile: tuple[int, int] | None = None) -> Layout:
    rows, columns = grid
    if tile:
        name = f"cyclic:{tile[0]}x{tile[1]}:{rows}x{columns}"
    else:
        name = "row" if columns == 1 else "column" if rows == 1 else f"block:{rows}x{columns}"
    if copies > 1:
        name = "replicated" if grid == (1, 1) and not tile else f"{name}:r={copies}"
    return Layout(name, (copies, rows, columns), (COPIES, ROWS, COLUMNS), tile)


def _from_placements(text: str, gpus: int, mesh: str | Sequence[int] | None) -> Layout:
    text, _, own_mesh = text.partition("@")
    if text[0] + text[-1] in ("[]", "()"):
        text = text[1:-1]
    placements = tuple(_placement(word) for word in text.rstrip(",").split(","))
    mesh = own_mesh or mesh
    if mesh is None and len(placements) > 1:
        raise InputError(f"{len(placements)} placements need a mesh, like --mesh 2x4")
    if not isinstance(mesh, str):
        mesh = "x".join(map(str, mesh or [gpus]))
    sizes = _sizes(mesh.strip().lower())
    if math.prod(sizes) != gpus:
        raise InputError(f"the mesh {mesh} has {math.prod(sizes)} GPUs, not {gpus}")
    if len(sizes) != len(placements):
        raise InputError(f"the mesh {mesh} needs one placement for each of its dimensions")
    words = ("Replicate()" if each == COPIES else f"Shard({each})" for each in placements)
    return Layout(f"{','.join(words)}@{'x'.join(map(str, sizes))}", sizes, placements)


def _placement(word: str) -> int:
    if _REPLICATE.fullmatch(word):
        return COPIES
    if (shard := _SHARD.fullmatch(word)) and -2 <= int(shard[1]) <= 1:
        return int(shard[1]) % 2
    raise InputError(f"{word!r} is not one of Shard(0), Shard(1) and Replicate()")


def _sizes(text: str, count: int | None = None) -> tuple[int, ...]:
    words = re.split("[x,\N{MULTIPLICATION SIGN}]", text)
    if count not in (None, len(words)) or not all(re.fullmatch(r"[1-9]\d{0,11}", w) for w in words):
        wanted = "a whole number from 1" if count == 1 else "sizes from 1, like 2x4"
        raise InputError(f"{text!r} should be {wanted}")
    return tuple(map(int, words))


def _divisors(count: int) -> list[int]:
    return [size for size in range(1, count + 1) if count % size == 0]
