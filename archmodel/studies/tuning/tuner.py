"""For each scheme: estimates of many settings, exact runs of the best few, and a winner."""

import hashlib
import math
import threading
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd

from archmodel.errors import InputError, StallError
from archmodel.plan import Plan
from archmodel.plan.scale import AUTO, current_setting, model_of, safe_scales, scaling
from archmodel.results import Result
from archmodel.studies import forecast
from archmodel.studies.pool import cores_for, map_on_threads
from archmodel.studies.runner import Request, Runner
from archmodel.studies.simulate import WATCHING, RunOptions, progress_of, run_plans
from archmodel.studies.tuning.search import Point, search
from archmodel.studies.tuning.spaces import Settings, knobs_of

Work = Sequence[tuple[Request, float]]  # one variant's requests, and how often each counts

# Effort is counted in the cache lines of the workload's kernels, so that it repeats exactly.
SEARCH_LINES, MOST_POINTS = 100e6, 80
FINAL_LINES, FEWEST_FINALISTS, MOST_FINALISTS = 20e6, 2, 12
# A finalist's estimate is at most this far behind the best. Short runs are estimated less well.
MARGIN, SHORT_MARGIN, SHORT_US = 0.03, 0.15, 300
COLUMNS = ("scheme", "settings", "scale", "estimate_us", "time_us", "best", "error")


class Tuning(NamedTuple):
    winners: dict[str, Settings]  # by label
    table: pd.DataFrame

    def applied(self, request: Request) -> Request:
        """With its winner's settings, under the same label."""
        return _varied(request, self.winners.get(request.variant.label, ()))

    def added_to(self, result: Result) -> Result:
        """`tuned` has the values of `--scheme` that repeat the winners."""
        options = {label: _as_option(label, won) for label, won in self.winners.items()}
        result.tables["tuning"] = self.table
        result.summary["tuned"] = result.summary["scheme"].map(options)
        result.provenance["tuned"] = options
        return result


class _Trial(NamedTuple):
    settings: Settings
    estimate_us: float = math.inf
    scale: int = 1
    error: str = ""


def tune_schemes(works: Mapping[str, Work], fixed: Collection[str], runner: Runner) -> Tuning:
    """Tune each label's work. The keys in `fixed` stay, and `runner` keeps the finalists' runs."""
    options, cores = runner.options, cores_for(runner.options.get("jobs"))
    progress, ended = progress_of(options), []

    def explore(label: str, cancel: threading.Event) -> list[_Trial]:
        trials = _Search(works[label], fixed, options, cancel).run(max(cores // len(works), 1))
        ended.append(label)
        progress("searching", len(ended) / len(works))
        return trials

    progress("searching", 0)
    trials = dict(zip(works, map_on_threads(explore, list(works), cores), strict=True))
    times_us = _run_finalists(works, trials, runner)
    winners, rows = {}, []
    for label in works:
        own = {each.settings: times_us.get((label, each.settings)) for each in trials[label]}
        best = min(own, key=lambda settings: own[settings] or math.inf)
        if own[best] is None:  # it does not apply, which the study will say
            continue
        winners[label] = best
        for settings, estimate_us, scale, error in trials[label]:
            numbers = math.nan if error else estimate_us, own[settings] or math.nan
            rows.append((label, _as_text(settings), scale, *numbers, settings == best, error))
    return Tuning(winners, pd.DataFrame(rows, columns=COLUMNS))


class _Search:
    def __init__(
        self, work: Work, fixed: Collection[str], options: RunOptions, cancel: threading.Event
    ) -> None:
        self.work, self.policy, self.cancel = work, options.get("policy"), cancel
        self.knobs = knobs_of([request for request, _ in work], fixed)
        asked = current_setting().scale
        largest = max(
            safe_scales(work[0][0].machine), default=1
        )  # no probe: finalists are run again
        self.scale = largest if asked in (1, AUTO) else asked
        self.times_us: dict[str, float] = {}  # by a plan's digest: many settings give the same

    def run(self, workers: int) -> list[_Trial]:
        trials: list[_Trial] = []

        def times_of(points: list[Point]) -> list[float]:
            found = map_on_threads(lambda point, _: self._try(point), points, workers)
            trials.extend(found)
            return [trial.estimate_us for trial in found]

        effort = int(min(SEARCH_LINES / _lines(self.work), MOST_POINTS))
        search([len(knob) for knob in self.knobs], times_of, effort)
        return trials

    def _try(self, point: Point) -> _Trial:
        if self.cancel.is_set():
            raise KeyboardInterrupt
        settings = sum((knob[index] for knob, index in zip(self.knobs, point, strict=True)), ())
        total_us, scale = 0.0, 1
        try:
            for request, count in self.work:
                with scaling(self.scale):
                    model = model_of(_varied(request, settings).plan(), self.scale)
                total_us, scale = (
                    total_us + count * self._time_us(model.plan),
                    max(scale, model.scale),
                )
        except (InputError, StallError) as error:
            return _Trial(settings, error=str(error))
        return _Trial(settings, total_us, scale)

    def _time_us(self, plan: Plan) -> float:
        if (digest := _digest(plan)) not in self.times_us:
            with scaling(1):  # it is thinned already
                runs = run_plans({"trial": plan}, None, True, jobs=1, policy=self.policy)
            self.times_us[digest] = runs["trial"].outcome.time_us
        return self.times_us[digest]


def _digest(plan: Plan) -> str:
    """Of all that a knob can change for the engine."""
    digest = hashlib.sha256(repr((plan.machine.arbiter, plan.pools, plan.buffers)).encode())
    for part in plan.parts:
        for rows in (part.tasks, part.steps, part.accesses, part.waits, part.signals, part.tiles):
            digest.update(rows.tobytes())
    return digest.hexdigest()


def _lines(work: Work) -> int:
    return max(sum(forecast.lines_of(each.trace.kernels, each.machine) for each, _ in work), 1)


def _finalists(work: Work, trials: Sequence[_Trial]) -> list[Settings]:
    """The best few that differ, and the untuned scheme if it is close."""
    distinct: dict[float, Settings] = {}
    for trial in sorted(trials, key=lambda each: (each.estimate_us, len(each.settings))):
        if not trial.error:
            distinct.setdefault(trial.estimate_us, trial.settings)
    best_us = min(distinct, default=0.0)
    limit_us = best_us * (1 + (SHORT_MARGIN if best_us < SHORT_US else MARGIN))
    close = [settings for time_us, settings in distinct.items() if time_us <= limit_us]
    count = int(min(max(FINAL_LINES / _lines(work), FEWEST_FINALISTS), MOST_FINALISTS))
    return [settings for place, settings in enumerate(close) if place < count or not settings]


def _run_finalists(
    works: Mapping[str, Work], trials: Mapping[str, list[_Trial]], runner: Runner
) -> dict[tuple[str, Settings], float]:
    if any(runner.options.get(name) for name in WATCHING):  # only the winners are watched
        quiet: Any = {name: value for name, value in runner.options.items() if name not in WATCHING}
        runner = Runner(**quiet)
    requests = {
        (label, settings, index): _varied(request, settings)
        for label, work in works.items()
        for settings in _finalists(work, trials[label])
        for index, (request, _) in enumerate(work)
    }
    times_us: dict[tuple[str, Settings], float] = {}
    for (label, settings, index), run in runner.run(requests, bar="finalists").runs.items():
        spent_us = works[label][index][1] * run.outcome.time_us
        times_us[label, settings] = times_us.get((label, settings), 0) + spent_us
    return times_us


def _varied(request: Request, settings: Settings) -> Request:
    variant = request.variant
    for key, value in settings:
        variant = variant.with_key(key, value)
    return replace(request, variant=variant)


def _as_text(settings: Settings) -> str:
    return ";".join(f"{key}={value}" for key, value in settings)


def _as_option(label: str, settings: Settings) -> str:
    if not settings:
        return label
    start = f"{label[:-1]};" if label.endswith("]") else f"{label}["
    return f"{start}{_as_text(settings)}]"
