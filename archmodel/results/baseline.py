"""A baseline: a run's options and numbers, as a JSON file that diffs well."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from archmodel.errors import InputError, check_version, place
from archmodel.io.json_file import read_json
from archmodel.io.output import atomic_text
from archmodel.machine.keys import flatten, with_policy_files
from archmodel.results.result import Result
from archmodel.results.storage import dumps
from archmodel.results.tables import TRAFFIC_COLUMNS
from archmodel.trace.options import KERNEL_OPTIONS

FORMAT = "archmodel-baseline"
VERSION = 1
DEFAULT_TIME_TOLERANCE = 0.001

_TIMES = ("time_us", "gemm_us", "speedup")
_COUNTS = (*TRAFFIC_COLUMNS, "wire_bytes")
_MAX_KEYS_NAMED = 4


_KERNEL_FIELDS: dict[str, Any] = {
    name: ((str if kind is tuple else kind) | None, None) for name, kind in KERNEL_OPTIONS.items()
}
_KernelFields: Any = create_model("KernelFields", **_KERNEL_FIELDS)


class Options(_KernelFields):
    """Arguments of `replay`. Files are relative to the baseline's folder."""

    model_config = ConfigDict(extra="forbid")

    trace: str | None = None
    gemm: str | None = None
    gpus: int | None = None
    config: str | None = None
    overrides: dict[str, Any] = Field({})
    schemes: list[str] = Field([])
    collective: str | None = None
    all_gpus: bool = False
    independent: bool = False
    scale: int | str = 1
    collective_bytes: int | str | None = None
    player_mhz: float | None = None
    request_bytes: int | None = None


class Baseline(BaseModel):
    model_config = ConfigDict(extra="forbid")

    options: Options
    time_tolerance: float = Field(ge=0, allow_inf_nan=False)
    metrics: dict[str, int | float | None]  # by SCHEME.METRIC
    archmodel: str
    trace_hash: str
    config: dict[str, Any]
    plug_ins: dict[str, str] = {}  # the hash of each user's scheme and policy
    scales: dict[str, int] = {}  # of each scheme whose numbers are estimates


class Difference(NamedTuple):
    scheme: str
    metric: str
    old: float
    new: float
    change: float  # a fraction of `old`
    ok: bool


def record(result: Result, options: Options, time_tolerance: float) -> Baseline:
    return Baseline(
        options=options,
        time_tolerance=time_tolerance,
        metrics=dict(_metrics(result)),
        archmodel=result.provenance["version"],
        trace_hash=result.provenance["trace"]["hash"],
        config=with_policy_files(dict(flatten(result.provenance["config"])), os.path.basename),
        plug_ins=result.provenance["plug_ins"],
        scales={name: s for name, s in result.provenance.get("scales", {}).items() if s > 1},
    )


def _metrics(result: Result) -> Iterator[tuple[str, Any]]:
    """The summary's for one GPU; traffic and the tracker's summed over those simulated."""
    compared = result.summary["speedup"].notna().any()
    names = [name for name in (*_TIMES, *_COUNTS) if compared or name != "speedup"]
    for row in result.summary.to_dict("records"):
        yield from ((f"{row['scheme']}.{name}", row[name]) for name in names)
    traffic = result.traffic.groupby(["scheme", "source", "op"], sort=False)["bytes"].sum()
    for (scheme, source, op), count in traffic[traffic > 0].to_dict().items():
        yield f"{scheme}.{source}.{op}_bytes", count
    if "tracker" in result.tables:
        tracking = result.tracker[result.tracker["size_bytes"] > 0]
        totals = tracking.groupby("scheme", sort=False)[["peak_entries", "triggers", "spills"]]
        for scheme, counts in totals.sum().to_dict("index").items():
            yield from ((f"{scheme}.tracker.{name}", count) for name, count in counts.items())


def compare(old: Baseline, new: Baseline) -> Iterator[Difference]:
    """Counts must be equal and times close. What either side lacks is NaN, which never passes."""
    names = old.metrics | new.metrics
    # A scheme's label may hold dots, and may begin with another's.
    labels = {name.removesuffix(".time_us") for name in names if name.endswith(".time_us")}
    schemes = [*sorted(labels, key=len, reverse=True), *(name.partition(".")[0] for name in names)]
    for name in names:
        scheme = next((each for each in schemes if name.startswith(f"{each}.")), name)
        metric = name[len(scheme) + 1 :]
        before, after = (_number(side.metrics.get(name)) for side in (old, new))
        change = (after - before) / before if before else after and math.inf * after
        tolerance = new.time_tolerance if metric in _TIMES else 0
        yield Difference(scheme, metric, before, after, change, abs(change) <= tolerance)


def scale_change(old: Baseline, new: Baseline) -> str:
    """How a scheme that both have differs in scale, if one does. They must not be compared."""
    for name in {**old.scales, **new.scales}:
        before, after = (side.scales.get(name, 1) for side in (old, new))
        if before != after and all(f"{name}.time_us" in side.metrics for side in (old, new)):
            return f"{name} was recorded at scale {before}, and now runs at scale {after}"
    return ""


def _number(value: float | None) -> float:
    return math.nan if value is None or not abs(value) < 1e300 else value


def cause(old: Baseline, new: Baseline) -> str:
    """Why the numbers differ, as far as the two records tell."""
    causes = ["the trace changed"] if old.trace_hash != new.trace_hash else []
    causes += [
        f"{name} changed"
        for name, digest in new.plug_ins.items()
        if old.plug_ins.get(name, digest) != digest
    ]
    keys = [
        f"{key}: {old.config[key]} -> {value}"
        for key, value in new.config.items()
        if key != "name" and old.config.get(key, value) != value
    ]
    if keys:
        more = len(keys) - _MAX_KEYS_NAMED
        named = ", ".join(keys[:_MAX_KEYS_NAMED]) + f", and {more} more keys" * (more > 0)
        causes.append(f"the config changed ({named})")
    for name in ("schemes", "collective", "all_gpus", "independent", "collective_bytes"):
        if getattr(old.options, name) != getattr(new.options, name):
            causes.append(f"the option {name} changed")
    if old.archmodel != new.archmodel:
        causes.append(f"the model changed (version {old.archmodel} -> {new.archmodel})")
    return "; ".join(causes) or "the model changed (its inputs are as recorded)"


def write(baseline: Baseline, path: Path) -> None:
    document = {"format": FORMAT, "version": VERSION} | baseline.model_dump(exclude_defaults=True)
    with atomic_text(path) as file:
        file.write(dumps(document, indent=2) + "\n")


def read(path: Path) -> Baseline:
    document = read_json(path)
    with place(path):
        if document.pop("format", None) != FORMAT:
            raise InputError(f"not an archmodel baseline: its `format` is not {FORMAT!r}")
        check_version("baseline", document.pop("version", None), VERSION)
        try:
            return Baseline.model_validate(document)
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"][:2]))
            raise InputError(f"{key}: {fault['msg'].lower()}") from None
