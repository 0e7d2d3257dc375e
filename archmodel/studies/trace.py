"""Make a trace file from a GEMM's shape, a transformer or another tool's file."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from archmodel.errors import InputError, warn
from archmodel.io.guard import guarded
from archmodel.io.output import check_writable
from archmodel.io.paths import PathLike
from archmodel.machine import Machine, load_machine
from archmodel.machine.loading import DEFAULT_PRESET
from archmodel.results import Result
from archmodel.studies.info import info
from archmodel.studies.inputs import open_trace, save_trace
from archmodel.studies.settings import reports_idle_keys
from archmodel.trace.model import Trace
from archmodel.trace.options import (
    KERNEL_OPTIONS,
    UNSTATED,
    KernelOptions,
    flag_of,
    takes_kernel_options,
)
from archmodel.trace.requests import RequestTrace
from archmodel.units import parse_shape
from archmodel.workloads.gemm.kernel import gemm_trace
from archmodel.workloads.transformer.sublayers import LAYERS, sublayer_trace

# Each source of a trace, and the options that it takes.
_OPTIONS = {
    "--gemm": ("gpus", *KERNEL_OPTIONS),
    "--model": ("gpus", "layer", "tokens", *(name for name in KERNEL_OPTIONS if name != "batch")),
    "--from": ("gpus", "player_mhz", "request_bytes", *KERNEL_OPTIONS),
}


@guarded("path")
@reports_idle_keys
@takes_kernel_options
def make_trace(
    path: PathLike,
    *,
    gemm: str | Sequence[int] | None = None,
    model: PathLike | None = None,
    source: PathLike | None = None,
    gpus: int | None = None,
    layer: str | None = None,
    tokens: int | None = None,
    kernel: KernelOptions = UNSTATED,
    player_mhz: float | None = None,
    request_bytes: int | None = None,
    config: PathLike | Machine = DEFAULT_PRESET,
    overrides: Mapping[str, Any] | None = None,
) -> Result:
    """Write the trace of one of `gemm`, `model` and `source` to `path`, and describe it.

    The machine matters only for the kernel that its GEMM library picks.
    """
    own: dict[str, Any] = {"gpus": gpus, "layer": layer, "tokens": tokens}
    own |= {"player_mhz": player_mhz, "request_bytes": request_bytes}
    given = {name: value for name, value in own.items() if value is not None} | kernel.stated()
    _check_options(dict(zip(_OPTIONS, (gemm, model, source), strict=True)), given)
    _check_destination(Path(path))
    machine = load_machine(config, overrides)
    if gemm is not None:
        save_trace(gemm_trace(*parse_shape(gemm), machine=machine, **given), path)
    elif model is not None:
        save_trace(sublayer_trace(model, machine=machine, **given), path)
    elif source is not None:
        trace = open_trace(source, machine, **given)
        if machine != load_machine() and not _depends_on_machine(trace):
            warn(f"{source}: --config and --set have no effect on this trace; give them to replay")
        save_trace(trace, path)
    return info(path)


def _depends_on_machine(trace: Trace | RequestTrace) -> bool:
    if isinstance(trace, RequestTrace):
        return trace.format.endswith("coordinates")
    return any(kernel.problem for kernel in trace.kernels)


def _check_options(sources: Mapping[str, object], given: Mapping[str, object]) -> None:
    chosen = [flag for flag, value in sources.items() if value is not None]
    if len(chosen) != 1:
        raise InputError("give one of --gemm MxNxK, --model NAME|config.json and --from FILE")
    for name in given:
        if name not in _OPTIONS[chosen[0]]:
            raise InputError(f"{flag_of(name)} does not go with {chosen[0]}")
    if chosen == ["--model"] and not {"layer", "gpus"} <= given.keys():
        raise InputError(f"--model needs --layer {'|'.join(LAYERS)} and --gpus N")


def _check_destination(path: Path) -> None:
    if path.suffix.lower() not in (".h5", ".hdf5", ".hdf", ""):
        raise InputError(f"{path}: a trace is written as HDF5; end its name in .h5")
    check_writable(path)
