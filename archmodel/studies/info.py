"""`archmodel info`: what a trace, a result, a machine, a model or a collective program holds."""

import os
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd

from archmodel.errors import InputError
from archmodel.io import hdf5
from archmodel.io.guard import guarded
from archmodel.io.json_file import read_json
from archmodel.io.paths import PathLike, plain_suffix
from archmodel.machine import Machine, load_machine, preset_names
from archmodel.machine.keys import flatten, meanings
from archmodel.machine.loading import DEFAULT_PRESET
from archmodel.results import Result, baseline, load, provenance
from archmodel.results.storage import dumps
from archmodel.studies.inputs import find_trace, open_trace
from archmodel.studies.model_info import model_info
from archmodel.trace.gemm import Gemm, shape_text
from archmodel.trace.model import LOAD, STORE, Kernel, Trace
from archmodel.trace.profile import is_profile
from archmodel.trace.requests import RequestTrace
from archmodel.workloads.transformer.dimensions import PAPER_MODELS
from archmodel.workloads.transformer.huggingface.config import is_config


@guarded()
def info(
    subject: PathLike,
    *,
    overrides: Mapping[str, Any] | None = None,
    size_bytes: int | None = None,
) -> Result:
    """Describe a file or a preset. `provenance["kind"]` says what it is.

    `overrides` apply to a machine. A collective program is verified at `size_bytes`.
    """
    name, suffix = os.fspath(subject), plain_suffix(subject)
    is_model = name.lower() in PAPER_MODELS or Path(name, "config.json").is_file()
    is_preset = name.lower() in preset_names() or not (suffix or is_model or os.path.lexists(name))
    if size_bytes is not None and suffix != ".xml":
        raise InputError(f"{name}: --bytes applies only to a collective program")
    if is_preset or suffix in (".toml", ".ini"):
        return _machine_info(load_machine(subject, overrides))
    if overrides:
        raise InputError(f"{name}: --set applies only to a machine")
    if suffix in (".xml", ".py"):
        from archmodel.studies.program_info import describe

        return describe(subject, size_bytes)
    if suffix == ".json" and not is_model and is_profile(subject):
        from archmodel.studies.profile.info import profile_info

        return profile_info(subject)
    document = read_json(Path(name)) if suffix == ".json" and not is_model else {}
    if is_model or is_config(document):
        return model_info(subject)
    if document.get("format") == baseline.FORMAT:
        return _baseline_info(Path(name))
    if suffix == ".json" or hdf5.kind_of(subject) == "result":
        return _result_info(Path(name))
    path = find_trace(subject)
    machine = load_machine(DEFAULT_PRESET)
    trace = open_trace(path, machine)
    if isinstance(trace, RequestTrace):
        return _requests_info(trace, path, machine)
    return _trace_info(trace, path)


def _described(kind: str, path: Path, **tables: list[dict[str, Any]]) -> Result:
    frames = {name: pd.DataFrame(rows) for name, rows in tables.items() if rows}
    return Result(frames, provenance("info", kind=kind, path=str(path)))


def _machine_info(machine: Machine) -> Result:
    compute, dram = machine.compute, machine.dram
    summary = {
        "name": machine.name,
        "compute_units": compute.units,
        "fp16_tflops": compute.units * compute.fp16_flops_per_cycle * compute.clock_mhz / 1e6,
        "cache_bytes": machine.cache.size,
        "dram_bytes": dram.capacity_bytes,
        "dram_channels": dram.channels,
        "dram_gb_per_s": dram.peak_gb_per_s,
        "topology": machine.link.topology,
        "link_gb_per_s": machine.link.gb_per_s,
        "tracker_bytes": machine.tracker.size_bytes,
    }
    keys = [
        {"key": key, "value": _as_typed(value), "meaning": meaning_of(key)}
        for key, value in flatten(machine.model_dump(mode="json"))
    ]
    tables = {"summary": pd.DataFrame([summary]), "keys": pd.DataFrame(keys)}
    return Result(tables, provenance("info", machine, kind="machine"))


def meaning_of(key: str) -> str:
    return meanings().get(key, "")


def _as_typed(value: Any) -> str:
    """As `--set` takes it."""
    if value is None:
        return "none"
    return value if isinstance(value, str) else dumps(value).removesuffix(".0")


def _trace_info(trace: Trace, path: Path) -> Result:
    summary = {"name": trace.name, "gpus": trace.gpus, "kernels": len(trace.kernels)}
    kernels = list(enumerate(trace.kernels))
    return _described(
        "trace",
        path,
        summary=[summary | trace.notes | summary | {"hash": trace.content_hash()}],
        kernels=[{"kernel": index} | _kernel_row(kernel) for index, kernel in kernels],
        gemms=[{"kernel": index} | _gemm_row(k.gemm) for index, k in kernels if k.gemm],
    )


def _kernel_row(kernel: Kernel) -> dict[str, Any]:
    accesses, repeats = kernel.accesses, kernel.steps["repeat"].astype(float)
    moved = repeats[accesses["step"]] * accesses["row_bytes"] * accesses["rows"]
    return {
        "name": kernel.name,
        "workgroups": kernel.workgroups,
        "flops": int(kernel.steps["flops"] @ repeats),
        "load_bytes": int(moved[accesses["op"] == LOAD].sum()),
        "store_bytes": int(moved[accesses["op"] == STORE].sum()),
        "output_bytes": kernel.output.size_bytes if kernel.output else 0,
    }


def _gemm_row(gemm: Gemm) -> dict[str, Any]:
    """`stages` and `resident` are 0 where the machine decides."""
    row = {name: value for name, value in asdict(gemm).items() if name != "adapts"}
    del row["cluster_columns"]
    return row | {
        "tile": shape_text(gemm.tile),
        "wavefront_tile": shape_text(gemm.wavefront_tile),
        "cluster": gemm.cluster_size,
        "stages": gemm.stages or 0,
        "resident": gemm.resident or 0,
        "out_dtype": gemm.c_dtype,
        "groups": len(gemm.groups) or 1,
        "cluster_shape": shape_text((gemm.cluster, gemm.cluster_columns)),
        "description": gemm.describe(),
    }


def _requests_info(trace: RequestTrace, path: Path, machine: Machine) -> Result:
    for _ in trace.batches(machine.dram):  # the counts come with the first pass
        pass
    summary = {"name": trace.name, "format": trace.format, **trace.counts()._asdict()}
    return _described("request trace", path, summary=[summary | {"hash": trace.content_hash()}])


def _baseline_info(path: Path) -> Result:
    recorded = baseline.read(path)
    summary = dict(flatten(recorded.options.model_dump(exclude_defaults=True)))
    summary |= {"time_tolerance": recorded.time_tolerance, "archmodel": recorded.archmodel}
    metrics = [{"metric": name, "value": value} for name, value in recorded.metrics.items()]
    return _described("baseline", path, summary=[summary], metrics=metrics)


def _result_info(path: Path) -> Result:
    saved = load(path)
    contents = [
        {"table": name, "rows": len(frame), "columns": ", ".join(frame.columns)}
        for name, frame in saved.tables.items()
    ]
    tables = {"summary": saved.summary} if "summary" in saved.tables else {}
    origin = provenance("info", kind="result", path=str(path), saved=saved.provenance)
    return Result(tables | {"contents": pd.DataFrame(contents)}, origin)
