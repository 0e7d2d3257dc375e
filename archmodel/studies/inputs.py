"""Open a trace of any format, ours or another tool's, by what the file holds."""

import itertools
import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import h5py

from archmodel.errors import InputError, did_you_mean, place
from archmodel.io.hdf5 import kind_of
from archmodel.io.paths import PathLike, shipped
from archmodel.io.text import read_lines
from archmodel.machine import Machine
from archmodel.trace import accelsim, gemm_list, hdf5, request_hdf5
from archmodel.trace.checks import MAX_GPUS, MAX_ROWS, check_range
from archmodel.trace.gemm import Gemm
from archmodel.trace.model import NO_COLLECTIVE, Kernel, Trace
from archmodel.trace.options import UNSTATED, KernelOptions, flag_of, takes_kernel_options
from archmodel.trace.request_text import read_requests
from archmodel.trace.requests import RequestTrace
from archmodel.workloads.gemm.kernel import library_kernels
from archmodel.workloads.reorder import reordered

_HEAD_LINES = 100


def find_trace(name: PathLike) -> Path:
    """The file itself or, for a bare name that is not here, the shipped trace."""
    path = Path(name).expanduser()
    if os.path.lexists(path) or path.name != os.fspath(name):
        return path
    traces = {file.name: file for file in sorted(shipped("traces").glob("*.h5"))}
    if path.name not in traces:
        hint = did_you_mean(path.name, traces)
        raise InputError(f"{path}: no such file, here or among the shipped traces{hint}")
    return traces[path.name]


@takes_kernel_options
def open_trace(
    path: PathLike,
    machine: Machine,
    *,
    gpus: int | None = None,
    kernel: KernelOptions = UNSTATED,
    player_mhz: float | None = None,
    request_bytes: int | None = None,
) -> Trace | RequestTrace:
    """`gpus` and `kernel` are for lists of GEMMs, and the other two for DRAMSys traces."""
    kind = _recognise(path)
    shaping: dict[str, object] = {"--gpus": gpus} | dict.fromkeys(
        map(flag_of, kernel.stated()), True
    )
    timing: dict[str, object] = {"--player-mhz": player_mhz, "--request-bytes": request_bytes}
    trace: Trace | RequestTrace
    if kind == "gemms":
        trace, unused = _gemms(path, machine, gpus or 1, kernel), timing
    elif kind == "requests":
        trace = read_requests(
            path, machine.dram, player_mhz=player_mhz, request_bytes=request_bytes
        )
        unused = shaping
    else:
        trace, unused = _READERS[kind](path), shaping | timing
        if kernel.order and isinstance(trace, Trace) and any(each.gemm for each in trace.kernels):
            with place(path):
                trace = reordered(trace, kernel.order, machine)
            del unused["--order"]
    if gpus == getattr(trace, "gpus", 1):
        unused.pop("--gpus", None)
    if given := [flag for flag, value in unused.items() if value is not None]:
        use = "--gemm or a list of GEMMs" if given[0] in shaping else "a DRAMSys trace"
        raise InputError(f"{path}: {given[0]} does not apply to this trace; it is for {use}")
    return trace


def is_gemm_list(path: PathLike) -> bool:
    return _recognise(path) == "gemms"


def save_trace(trace: Trace | RequestTrace, path: PathLike) -> None:
    if isinstance(trace, RequestTrace):
        request_hdf5.write_requests(trace, path)
    else:
        hdf5.write_trace(trace, path)


_READERS: dict[str, Callable[[PathLike], Trace | RequestTrace]] = {
    "wavefronts": hdf5.read_trace,
    "stored requests": request_hdf5.read_stored_requests,
    "kernel": accelsim.read_kernel,
    "kernel list": accelsim.read_kernel_list,
}


def _recognise(path: PathLike) -> str:
    file = Path(path)
    if _is_hdf5(file):
        return "stored requests" if kind_of(path) == request_hdf5.KIND else "wavefronts"
    with warnings.catch_warnings(action="ignore"):  # the reader will say it again
        head = [line for _, line in itertools.islice(read_lines(path), _HEAD_LINES)]
    if accelsim.is_kernel(head):
        return "kernel"
    if gemm_list.is_gemm_list(head):
        return "gemms"
    return "kernel list" if accelsim.is_kernel_list(head) else "requests"


def _is_hdf5(file: Path) -> bool:
    """A binary or empty file that is named like one counts, so that the error is about HDF5."""
    try:
        if file.is_dir():
            raise InputError(f"{file}: a folder; name the trace in it")
        if file.is_fifo() or file.is_char_device():  # recognising it would use up its start
            raise InputError(f"{file}: a pipe or a device cannot be read twice; save it to a file")
        with file.open("rb") as stream:
            start = stream.read(512)
        named = file.suffix.lower() in (".h5", ".hdf5") and (b"\0" in start or not start)
        return named or start.startswith(b"\x89") or h5py.is_hdf5(file)
    except OSError as error:
        raise InputError(f"{file}: {error.strerror or 'cannot be read'}") from None


def _gemms(path: PathLike, machine: Machine, gpus: int, options: KernelOptions) -> Trace:
    """One after another, each on matrices of its own. A row's own type holds."""
    if options.batch:
        raise InputError(f"{path}: --batch does not apply to a list; give it the column `batch`")
    kernels: list[Kernel] = []
    start = rows = 0
    check_range("gpus", gpus, 1, MAX_GPUS)
    for listed in gemm_list.read_gemm_list(path):
        with place(listed.place):
            if listed.collective not in (None, NO_COLLECTIVE) and gpus == 1:
                raise InputError(f"its {listed.collective} needs at least two GPUs; give --gpus")
            own = KernelOptions(**(listed.kernel or {}) | options.stated())
            own = replace(own, dtype=listed.dtype or options.dtype, batch=listed.batch)
            gemm = Gemm(*listed.shape)
            first, *others = library_kernels(gemm, machine, own, chunks=gpus, at=start)
            rows += sum(len(kernel.accesses) for kernel in (first, *others))
            if rows > MAX_ROWS:
                raise InputError(f"the limit for a trace is {MAX_ROWS:,} accesses; split the list")
        kernels += (replace(first, name=listed.name, collective=listed.collective), *others)
        start = max(kernel.end_address for kernel in (first, *others))
    return Trace(Path(path).name, tuple(kernels), gpus, {"format": "gemm list"})
