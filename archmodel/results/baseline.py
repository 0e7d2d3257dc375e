"""A baseline: a run's options and numbers, as a JSON file that diffs well."""

import math
import os
from collections.abc import Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from archmodel.errors import InputError, check_version, place
from archmodel.io.json_file import read_json
from archmodel.io.output import atomic_text
from archmodel.machine.keys import flatten, with_policy_files
from archmodel.results.result import Result
from archmodel.results.storage import dumps
from archmodel.results.tables import OPS, TRAFFIC_COLUMNS
from archmodel.trace.options import KERNEL_OPTIONS

FORMAT = "archmodel-baseline"
VERSION = 2
# By how much each kind of metric may move, as a fraction.
DEFAULT_TOLERANCES = {"time": 0.001, "traffic": 0.0, "energy": 0.001, "tracker": 0.0}

_SPEEDUP = "speedup"
_OF_SUMMARY = ("time_us", "gemm_us", _SPEEDUP, *TRAFFIC_COLUMNS, "wire_bytes", "energy_uj")
_Fraction = Annotated[float, Field(ge=0, allow_inf_nan=False)]
_MAX_KEYS_NAMED = 4


_KERNEL_FIELDS: dict[str, Any] = {
    name: ((str if kind is tuple else kind) | None, None) for name, kind in KERNEL_OPTIONS.items()
}
_KernelFields: Any = create_model("KernelFields", **_KERNEL_FIELDS)


class Options(_KernelFields):
    """Arguments of `replay`, or of `model`. Files are relative to the baseline's folder."""

    model_config = ConfigDict(extra="forbid")

    trace: str | None = None
    gemm: str | None = None
    model: str | None = None
    of_model: dict[str, Any] = Field({})  # the arguments that `replay` does not have
    gpus: int | None = None
    config: str | None = None
    overrides: dict[str, Any] = Field({})
    schemes: list[str] = Field([])
    collective: str | None = None
    all_gpus: bool = False
    independent: bool = False
    scale: int | str = 1
    tune: bool = False
    collective_bytes: int | str | None = None
    player_mhz: float | None = None
    request_bytes: int | None = None


class Baseline(BaseModel):
    model_config = ConfigDict(extra="forbid")

    options: Options
    time_tolerance: _Fraction
    traffic_tolerance: _Fraction = DEFAULT_TOLERANCES["traffic"]
    energy_tolerance: _Fraction = DEFAULT_TOLERANCES["energy"]
    tracker_tolerance: _Fraction = DEFAULT_TOLERANCES["tracker"]
    schemes: list[str] = []  # as they ran
    metrics: dict[str, int | float | None]  # by SCHEME.METRIC
    archmodel: str
    trace_hash: str  # or that of a transformer's description
    config: dict[str, Any]
    plug_ins: dict[str, str] = {}  # the hash of each user's scheme and policy
    scales: dict[str, int] = {}  # of each scheme whose numbers are estimates
    version: int = Field(VERSION, exclude=True)  # of the file that it was read from

    @property
    def tolerances(self) -> dict[str, float]:
        return {kind: getattr(self, f"{kind}_tolerance") for kind in DEFAULT_TOLERANCES}

    @property
    def labels(self) -> list[str]:
        """Of its schemes. The first version did not list them."""
        timed = (
            name.removesuffix(".time_us") for name in self.metrics if name.endswith(".time_us")
        )
        return self.schemes or list(timed)


class Difference(NamedTuple):
    scheme: str
    metric: str
    old: float
    new: float
    change: float  # a fraction of `old`
    ok: bool
    kind: str
    tolerance: float
    better: bool  # it has passed its tolerance, and in the good direction


def record(result: Result, options: Options, tolerances: Mapping[str, float]) -> Baseline:
    origin, schemes = result.provenance, list(dict.fromkeys(result.summary["scheme"]))
    scales = origin.get("scales", {})
    if options.model:  # whose runs are its chains
        scales = dict.fromkeys(schemes, origin["scale"])
        described = f"{origin['model']}, {origin['parameters']}".encode()
    limits: dict[str, Any] = {f"{kind}_tolerance": limit for kind, limit in tolerances.items()}
    return Baseline(
        options=options,
        **limits,
        schemes=schemes,
        metrics=dict(_metrics(result)),
        archmodel=origin["version"],
        trace_hash=sha256(described).hexdigest() if options.model else origin["trace"]["hash"],
        config=with_policy_files(dict(flatten(origin["config"])), os.path.basename),
        plug_ins=origin["plug_ins"],
        scales={name: scale for name, scale in scales.items() if scale > 1},
    )


def _metrics(result: Result) -> Iterator[tuple[str, Any]]:
    """The summary's for one GPU; traffic and the tracker's summed over those simulated."""
    summary = result.summary.dropna(axis=1, how="all")
    for row in summary.to_dict("records"):
        case = ".".join(str(row[key]) for key in ("scheme", "workload", "tokens") if key in row)
        yield from ((f"{case}.{name}", row[name]) for name in _OF_SUMMARY if name in row)
    if "traffic" in result.tables:
        traffic = result.traffic.groupby(["scheme", "source", "op"], sort=False)["bytes"].sum()
        for (scheme, source, op), count in traffic[traffic > 0].to_dict().items():
            yield f"{scheme}.{source}.{op}_bytes", count
    if "tracker" in result.tables:
        tracking = result.tracker[result.tracker["size_bytes"] > 0]
        totals = tracking.groupby("scheme", sort=False)[["peak_entries", "triggers", "spills"]]
        for scheme, counts in totals.sum().to_dict("index").items():
            yield from ((f"{scheme}.tracker.{name}", count) for name, count in counts.items())


def added_schemes(old: Baseline, new: Baseline) -> list[str]:
    """Those that `all` has come to cover since `old` was recorded."""
    before, after = ([text.lower() for text in side.options.schemes] for side in (old, new))
    if not ("all" in before and "all" in after):
        return []
    return [label for label in new.labels if label not in old.labels and label.lower() not in after]


def compare(old: Baseline, new: Baseline, *, allow_better: bool = False) -> Iterator[Difference]:
    """Within `new`'s tolerances. What either side lacks is NaN, which never passes."""
    # A scheme's label may hold dots, and may begin with another's.
    labels = sorted({*old.labels, *new.labels}, key=len, reverse=True)
    added = added_schemes(old, new)
    for name in old.metrics | new.metrics:
        scheme = next((s for s in labels if name.startswith(f"{s}.")), name.partition(".")[0])
        if scheme in added:
            continue
        metric = name[len(scheme) + 1 :]
        kind = _kind(metric)
        if kind == "energy" and old.version == 1 and name not in old.metrics:
            continue
        before, after = (_number(side.metrics.get(name)) for side in (old, new))
        if (
            allow_better
            and name not in new.metrics
            and _has_source(metric)
            and scheme in new.labels
        ):
            after = 0  # a source that moves nothing is not recorded
        change, tolerance = _change(before, after), new.tolerances[kind]
        better = (change if metric.endswith(_SPEEDUP) else -change) > tolerance
        ok = abs(change) <= tolerance or (allow_better and better)
        if allow_better and metric.endswith(_SPEEDUP):  # it also falls if `serial` gets faster
            time = name.removesuffix(_SPEEDUP) + "time_us"
            slower = _change(*(_number(side.metrics.get(time)) for side in (old, new)))
            ok |= slower <= tolerance and not math.isnan(change)
        yield Difference(scheme, metric, before, after, change, ok, kind, tolerance, better)


def _kind(metric: str) -> str:
    if metric.endswith(("_us", _SPEEDUP)):
        return "time"
    if metric.endswith("_uj"):
        return "energy"
    return "traffic" if metric.endswith(("_bytes", "_requests")) else "tracker"


def _has_source(metric: str) -> bool:
    return metric.endswith(tuple(f".{op}_bytes" for op in OPS))


def _change(before: float, after: float) -> float:
    return (after - before) / before if before else after and math.inf * after


def scale_change(old: Baseline, new: Baseline) -> str:
    """How a scheme that both have differs in scale, if one does. They must not be compared."""
    for name in {**old.scales, **new.scales}:
        before, after = (side.scales.get(name, 1) for side in (old, new))
        if before != after and all(name in side.labels for side in (old, new)):
            return f"{name} was recorded at scale {before}, and now runs at scale {after}"
    return ""


def _number(value: float | None) -> float:
    return math.nan if value is None or not abs(value) < 1e300 else value


def cause(old: Baseline, new: Baseline) -> str:
    """Why the numbers differ, as far as the two records tell."""
    work = "transformer" if new.options.model else "trace"
    causes = [f"the {work} changed"] if old.trace_hash != new.trace_hash else []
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
    before, after = (side.options.model_dump() | side.options.of_model for side in (old, new))
    names = ["schemes", "collective", "all_gpus", "independent", "collective_bytes", "tune"]
    if new.options.model:  # a trace's hash covers these
        names += ["gpus", "batch", "dtype", *(old.options.of_model | new.options.of_model)]
    causes += [f"the option {n} changed" for n in names if before.get(n) != after.get(n)]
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
        check_version("baseline", document.get("version"), VERSION)
        try:
            return Baseline.model_validate(document)
        except ValidationError as error:
            fault = error.errors()[0]
            key = ".".join(map(str, fault["loc"][:2]))
            raise InputError(f"{key}: {fault['msg'].lower()}") from None
