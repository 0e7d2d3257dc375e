"""Run one point, here or on a worker of a cluster."""

import json
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from archmodel.errors import InputError, StallError
from archmodel.io.guard import unguarded
from archmodel.machine import load_machine
from archmodel.machine.keys import policies_of, with_policy_files
from archmodel.results import Result
from archmodel.results.storage import dumps
from archmodel.schemes import SERIAL, Variant
from archmodel.schemes.registry import EVERY_SCHEME
from archmodel.studies.inputs import open_trace
from archmodel.studies.replay import replay
from archmodel.studies.simulate import Progress
from archmodel.studies.sweep.points import Attachment, Point, model_version
from archmodel.trace.model import Trace
from archmodel.trace.options import KERNEL_OPTIONS
from archmodel.trace.requests import RequestTrace
from archmodel.workloads.gemm.kernel import gemm_trace
from archmodel.workloads.placement import relocated
from archmodel.workloads.transformer.sublayers import sublayer_trace

_OF_REPLAY = ("gpus", "all_gpus", "independent", "collective_bytes", "scale", "tune")
# Of `summary`, in JSON's types. A failed scheme's has `error`, and `tables` has the kept ones.
Rows = list[dict[str, Any]]


def run_point(
    point: Point,
    attachments: Mapping[str, Attachment],
    jobs: int = 1,
    progress: Progress | None = None,
) -> Rows:
    """`attachments` are by digest. Whatever goes wrong with the point becomes a row."""
    if model_version() != point.model_version:
        raise InputError(
            f"a worker has archmodel {model_version()}, and this sweep needs "
            f"{point.model_version}; install the same sources on every node"
        )
    with unguarded(), tempfile.TemporaryDirectory(prefix="archmodel-") as folder:
        try:
            files = {
                role: _unpack(attachments[digest], Path(folder, digest))
                for role, digest in point.attachments.items()
            }
            point = _with_local_policies(point, files)
            rows = _rows(partial(_replay_of(point, files), jobs=jobs, progress=progress), point)
        except Exception as error:
            rows = failed(point.schemes, _reason(error))
    for row in rows:
        for digest in (
            point.attachments.values() if "error" in row else ()
        ):  # as the user knows the files
            row["error"] = row["error"].replace(f"{Path(folder, digest)}{os.sep}", "")
    return json.loads(dumps(rows))


def failed(schemes: Sequence[Variant], reason: str) -> Rows:
    labels = [variant.label for variant in schemes] or [EVERY_SCHEME]
    return [{"scheme": label, "error": reason} for label in labels]


def _with_local_policies(point: Point, files: Mapping[str, Any]) -> Point:
    def local(settings: Mapping[str, Any]) -> dict[str, Any]:
        return with_policy_files(settings, lambda file: str(files[file]))

    machine = load_machine(point.machine, local(policies_of(point.machine)))
    schemes = tuple(replace(each, overrides=local(each.overrides)) for each in point.schemes)
    return replace(point, machine=machine, schemes=schemes)


def _unpack(attachment: Attachment, folder: Path) -> Path | Trace:
    if isinstance(attachment.content, Trace):
        return attachment.content
    for name, content in ((attachment.name, attachment.content), *attachment.modules):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder / attachment.name


def _replay_of(point: Point, files: Mapping[str, Any]) -> Callable[..., Result]:
    machine, options = point.machine, point.options
    shaping = {key: options[key] for key in ("gpus", *KERNEL_OPTIONS) if key in options}
    trace: Trace | RequestTrace
    if "gemm" in options:
        trace = gemm_trace(*options["gemm"], machine=machine, **shaping)
    elif "model" in options:
        model, layer, tokens = options["model"], options["layer"], options.get("tokens")
        trace = sublayer_trace(model, layer, tokens=tokens, machine=machine, **shaping)
    elif isinstance(files["trace"], Trace):
        trace = files["trace"]
    else:
        trace = open_trace(files["trace"], machine, **shaping)
    if point.placement:
        if isinstance(trace, RequestTrace):
            raise InputError("a request trace has no buffers to place")
        trace = relocated(trace, seed=point.placement)
    passed = {key: options[key] for key in _OF_REPLAY if key in options}
    collective = files.get("collective") or options.get("collective")
    return partial(replay, trace, config=machine, collective=collective, **passed)


def _rows(run: Callable[..., Result], point: Point) -> Rows:
    """All schemes at once or, after a failure, each by itself, so that the others keep theirs."""
    try:
        return _rows_of(run(schemes=point.schemes), point)
    except (InputError, StallError):
        if len(point.schemes) < 2:
            raise
    reference = [variant for variant in point.schemes if variant.label == SERIAL]
    rows: Rows = []
    for variant in point.schemes:
        try:
            found = _rows_of(run(schemes=[*reference, variant]), point)
            rows += [row for row in found if row["scheme"] == variant.label]
        except (InputError, StallError) as error:
            rows += failed([variant], _reason(error))
    return rows


def _rows_of(result: Result, point: Point) -> Rows:
    rows = result.summary.to_dict("records")
    kept = {name: result.tables[name] for name in point.tables if name in result.tables}
    for row in rows if kept else ():
        row["tables"] = {
            name: table[table["scheme"] == row["scheme"]].to_dict("list")
            for name, table in kept.items()
        }
    return rows


def _reason(error: Exception) -> str:
    is_ours = isinstance(error, InputError | StallError)
    return str(error) if is_ours else f"{type(error).__name__}: {error}"
