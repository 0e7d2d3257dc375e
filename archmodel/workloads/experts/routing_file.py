"""Read a recorded routing: a CSV file that lists each token's experts."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from archmodel import limits
from archmodel.errors import InputError, warn
from archmodel.io.csv_table import Header, Row, column_name, find_header, read_rows
from archmodel.io.text import read_text
from archmodel.workloads.experts.routing import NO_EXPERT, Router, Routing

_ALIASES = {
    **dict.fromkeys(("rank", "source", "gpu_id", "source_gpu", "source_rank"), "gpu"),
    **dict.fromkeys(("token_id", "token_index", "token_idx"), "token"),
    **dict.fromkeys(("experts", "expert_id", "expert_ids", "topk_ids", "topk_idx"), "expert"),
    **{
        f"{stem}{i}": f"expert_{i}"
        for stem in ("expert", "e")
        for i in range(limits.CHOICES.most + 1)
    },
}
_EXPERT_COLUMN = re.compile(r"expert(_\d+)?")
_HARMLESS_COLUMN = re.compile(r"workload|tokens|layer|slot|choice|(weight|score|prob)\w*|")
_LIST = re.compile(r"[\[(]?\s*-?\d+(\s*[\s,;|]\s*-?\d+)*\s*[\])]?", re.ASCII)
_SEPARATORS = "\t;|, "
_EXAMPLE = "gpu,token,expert_0,expert_1"

Token = tuple[int, int]  # its GPU, or 0 if the file names none, and its number


def read_routing(path: Path, router: Router, gpus: int) -> Routing:
    """Without a column `gpu`, the tokens are dealt out in equal runs."""
    rows = _rows(path)
    columns = [name for name in rows[0].cells if _EXPERT_COLUMN.fullmatch(name)]
    _check_other_columns(path, rows, columns)
    chosen: dict[Token, list[int]] = defaultdict(list)
    first_rows: dict[Token, Row] = {}
    for number, row in enumerate(rows):
        token = _gpu(row, gpus), _integer(row, "token") if "token" in row.cells else number
        first_rows.setdefault(token, row)
        for column in columns:
            for expert in _experts(row, column):
                _check_expert(row, expert, chosen[token], router)
                chosen[token].append(expert)
    for token, row in first_rows.items():
        if len(chosen[token]) != router.active:
            raise InputError(
                f"{row.place}: this token has {len(chosen[token])} experts, and the model picks "
                f"{router.active}; write {NO_EXPERT} for a choice that was dropped"
            )
    _check_shares(path, list(chosen), gpus, "gpu" in rows[0].cells)
    choices = np.array([chosen[token] for token in sorted(chosen)]).reshape(gpus, -1, router.active)
    choices[choices >= router.experts] = NO_EXPERT
    if (choices == NO_EXPERT).all():
        raise InputError(f"{path}: no token visits an expert")
    return Routing(np.sort(choices), router.experts)


def _rows(path: Path) -> list[Row]:
    lines = read_text(path, limits.ROUTING_BYTES).split("\n")
    for column in ("expert", "expert_0", "expert_1"):
        if header := find_header(lines, [column], _ALIASES):
            return read_rows(path, lines, header, limit=limits.ROUTING_LINES)
    start = next((i for i, line in enumerate(lines) if re.match(r"\s*[^#\s]", line)), None)
    if start is None:
        raise InputError(f"{path}: there is no routing in it")
    first = lines[start].strip()
    if _ALIASES.get(name := column_name(first), name) in ("expert", "expert_0"):
        return read_rows(
            path, lines, Header(start + 1, "\t", ["expert"]), limit=limits.ROUTING_LINES
        )
    if not re.fullmatch(rf"[-+\d.eE{_SEPARATORS}]+", first):
        raise InputError(f"{path}: no header line names columns of experts, as in {_EXAMPLE}")
    separator = next((each for each in _SEPARATORS if each in first), ",")
    count = len(first.split(separator.strip() or None))
    header = Header(start, separator, [f"expert_{index}" for index in range(count)])
    return read_rows(path, lines, header, limit=limits.ROUTING_LINES)


def _check_other_columns(path: Path, rows: list[Row], experts: list[str]) -> None:
    for name in rows[0].cells:
        if name in ("layer", "workload"):
            for row in rows:
                if row.cells[name] != rows[0].cells[name]:
                    raise InputError(f"{row.place}: a second {name}; keep the rows of one")
        elif name not in ("gpu", "token", *experts) and not _HARMLESS_COLUMN.fullmatch(name):
            warn(f"{path}: the column {name} is not used; a routing has {_EXAMPLE} and so on")


def _integer(row: Row, column: str) -> int:
    cell = row.cells[column]
    return (
        int(cell) if len(cell) < 10 and cell.isascii() and cell.isdigit() else row.integer(column)
    )


def _gpu(row: Row, gpus: int) -> int:
    gpu = _integer(row, "gpu") if "gpu" in row.cells else 0
    if not 0 <= gpu < gpus:
        raise InputError(f"{row.place}: gpu is {gpu}, but --gpus {gpus} has 0 to {gpus - 1}")
    return gpu


def _experts(row: Row, column: str) -> list[int]:
    """The column `expert` may list several."""
    cell = row.cells[column]
    if column == "expert" and len(cell) < 1000 and _LIST.fullmatch(cell):
        return [int(each) for each in re.findall(r"-?\d+", cell)]
    return [_integer(row, column)]


def _check_expert(row: Row, expert: int, earlier: list[int], router: Router) -> None:
    count = router.experts + router.empty
    if not NO_EXPERT <= expert < count:
        raise InputError(f"{row.place}: expert {expert}, but the model has 0 to {count - 1}")
    if expert != NO_EXPERT and expert in earlier:
        raise InputError(f"{row.place}: this token has expert {expert} twice")


def _check_shares(path: Path, tokens: list[Token], gpus: int, has_gpus: bool) -> None:
    if not has_gpus:
        if len(tokens) % gpus:
            raise InputError(f"{path}: its {len(tokens)} tokens do not divide among {gpus} GPUs")
        return
    counts = np.bincount([gpu for gpu, _ in tokens], minlength=gpus)
    if (odd := int((counts != counts[0]).argmax())) > 0:
        raise InputError(
            f"{path}: GPU 0 has {counts[0]} tokens and GPU {odd} has {counts[odd]}; "
            f"each of the {gpus} GPUs needs as many"
        )
