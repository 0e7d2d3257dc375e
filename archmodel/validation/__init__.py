"""Compare the model with outside references."""

import importlib
from collections.abc import Callable, Iterable
from pathlib import Path

from archmodel.errors import InputError, did_you_mean
from archmodel.io.guard import guarded
from archmodel.io.paths import PathLike
from archmodel.results import Result, provenance
from archmodel.results.report import check_plot
from archmodel.studies.scaled import takes_scale
from archmodel.validation import plots, scores
from archmodel.validation.suite import Comparison, Context, Figure, Finding, Table

# Each is a module here.
SUITES = ("dram", "links", "gemm", "traffic", "cache", "overlap", "serving", "energy", "paper")


@guarded("plot")
@takes_scale
def validate(
    suites: str | Iterable[str] = SUITES,
    *,
    quick: bool = False,
    plot: PathLike | None = None,
    progress: Callable[[str, float], None] | None = None,
) -> Result:
    """Run suites. `summary` has a row for each comparison and `points` one for each reference.

    What is out of tolerance is in `failures`. `plot` names a .png, .svg or .pdf file.
    """
    names = _suite_names(suites)
    if plot:
        check_plot(Path(plot))
    context = Context(quick, progress)
    findings: list[tuple[str, Finding]] = [
        (name, finding)
        for name in names
        for finding in importlib.import_module(f"{__name__}.{name}").run(context)
    ]
    comparisons = [(name, found) for name, found in findings if isinstance(found, Comparison)]
    tables, failures = scores.judge(comparisons)
    tables |= {found.name: found.frame for _, found in findings if isinstance(found, Table)}
    record = provenance("validate", options={"suites": names, "quick": quick})
    if plot:
        figures = [plots.overview([comparison for _, comparison in comparisons])]
        figures += [found for _, found in findings if isinstance(found, Figure)]
        record["plots"] = [str(path) for path in plots.save(figures, Path(plot))]
    return Result(tables, record, failures)


def _suite_names(suites: str | Iterable[str]) -> list[str]:
    names = [name.strip().lower() for name in ([suites] if isinstance(suites, str) else suites)]
    for name in names:
        if name not in SUITES:
            raise InputError(f"unknown suite {name!r}{did_you_mean(name, SUITES)}")
    return list(dict.fromkeys(names or SUITES))
