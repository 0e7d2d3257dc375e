"""Make a trace file from a GEMM's shape, a transformer or another tool's file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from archmodel.errors import InputError
from archmodel.io.guard import guarded
from archmodel.io.output import check_writable
from archmodel.io.paths import PathLike
from archmodel.machine import Machine, load_machine
from archmodel.machine.loading import DEFAULT_PRESET
from archmodel.results import Result
from archmodel.studies.info import info
from archmodel.studies.inputs import open_trace, save_trace
from archmodel.units import parse_shape
from archmodel.workloads.gemm.kernel import gemm_trace
from archmodel.workloads.transformer.sublayers import SUBLAYERS, sublayer_trace

_TILING = ("wavefront_tile", "a_layout", "b_layout", "order", "split_k")
# Each source of a trace, and the options that it takes.
_OPTIONS = {
    "--gemm": ("gpus", "dtype", "tile", "batch", *_TILING),
    "--model": ("gpus", "dtype", "tile", "layer", "tokens", *_TILING),
    "--from": ("gpus", "dtype", "tile", "player_mhz", "request_bytes"),
}


@guarded("path")
def make_trace(
    path: PathLike,
    *,
    gemm: str | Sequence[int] | None = None,
    model: PathLike | None = None,
    source: PathLike | None = None,
    gpus: int | None = None,
    layer: str | None = None,
    tokens: int | None = None,
    dtype: str | None = None,
    tile: str | Sequence[int] | None = None,
    wavefront_tile: Sequence[int] | None = None,
    a_layout: str | None = None,
    b_layout: str | None = None,
    order: str | None = None,
    split_k: int | None = None,
    batch: int | None = None,
    player_mhz: float | None = None,
    request_bytes: int | None = None,
    config: PathLike | Machine = DEFAULT_PRESET,
    overrides: Mapping[str, Any] | None = None,
) -> Result:
    """Write the trace of one of `gemm`, `model` and `source` to `path`, and describe it.

    The machine matters only for the tile that its GEMM library picks.
    """
    tile = None if tile is None else parse_shape(tile, "tile")
    arguments = locals()
    known = dict.fromkeys(name for names in _OPTIONS.values() for name in names)
    given = {name: arguments[name] for name in known if arguments[name] is not None}
    _check_options(dict(zip(_OPTIONS, (gemm, model, source), strict=True)), given)
    _check_destination(Path(path))
    machine = load_machine(config, overrides)
    if gemm is not None:
        save_trace(gemm_trace(*parse_shape(gemm), machine=machine, **given), path)
    elif model is not None:
        save_trace(sublayer_trace(model, machine=machine, **given), path)
    elif source is not None:
        save_trace(open_trace(source, machine, **given), path)
    return info(path)


def _check_options(sources: Mapping[str, object], given: Mapping[str, object]) -> None:
    chosen = [flag for flag, value in sources.items() if value is not None]
    if len(chosen) != 1:
        raise InputError("give one of --gemm MxNxK, --model NAME|config.json and --from FILE")
    for name in given:
        if name not in _OPTIONS[chosen[0]]:
            raise InputError(f"--{name.replace('_', '-')} does not go with {chosen[0]}")
    if chosen == ["--model"] and not {"layer", "gpus"} <= given.keys():
        raise InputError(f"--model needs --layer {'|'.join(SUBLAYERS)} and --gpus N")


def _check_destination(path: Path) -> None:
    if path.suffix.lower() not in (".h5", ".hdf5", ".hdf", ""):
        raise InputError(f"{path}: a trace is written as HDF5; end its name in .h5")
    check_writable(path)
