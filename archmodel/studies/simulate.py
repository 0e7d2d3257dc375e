"""The one way from plans to a result: threads, progress, Ctrl-C, the audit and the command log."""

import math
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, TypedDict, Unpack

import numpy as np
from numpy.typing import NDArray

from archmodel.errors import InputError, StallError, warn
from archmodel.io.output import check_writable
from archmodel.io.paths import PathLike
from archmodel.machine import Machine
from archmodel.plan import Plan
from archmodel.plan.outcome import Outcome
from archmodel.plan.scale import current_setting, model_of
from archmodel.results import Result
from archmodel.results.commandlog import command_log
from archmodel.results.sampler import CommandSampler
from archmodel.results.tables import REFERENCE_SCHEME, Run, tables_of
from archmodel.studies import forecast
from archmodel.studies.needs import note_plan, note_requests
from archmodel.studies.pool import cores_for, map_on_threads
from archmodel.units import format_size

Progress = Callable[[str, float], None]  # a label, and the fraction done; NaN if unknown
Listener = Callable[[NDArray[np.void]], None]
WATCHING = ("audit", "commands", "export")  # the options that follow every byte of a run


class RunOptions(TypedDict, total=False):
    """How to run. None of these but `policy` changes what is simulated."""

    audit: bool  # check DRAM timing and the data
    commands: PathLike | None  # log the DRAM commands to this CSV file
    export: PathLike | None  # write GPU 0's DRAM requests as another simulator's trace
    export_format: str | None
    over_time: bool  # sample a request trace too, which is slower; a plan always is
    jobs: int | None  # cores to use; all by default
    progress: Progress | None
    policy: Callable[..., Any] | None  # an arbiter of the user's own


def simulate(
    plans: Mapping[str, Plan], provenance: dict[str, Any], **options: Unpack[RunOptions]
) -> Result:
    """Run a plan for each scheme, and make the tables."""
    return result_of(run_plans(plans, **options), provenance)


def result_of(runs: Mapping[str, Run], provenance: dict[str, Any]) -> Result:
    how = {
        "host_seconds": {name: run.outcome.host_seconds for name, run in runs.items()},
        "mirrored": [name for name, run in runs.items() if run.plan and run.plan.mirrored],
    }
    failures = [f"{name}: {failure}" for name, run in runs.items() for failure in run.failures]
    return Result(tables_of(runs), provenance | how, failures)


def run_plans(
    plans: Mapping[str, Plan],
    asides: Mapping[str, Plan] | None = None,
    announced: bool = False,
    /,
    **options: Unpack[RunOptions],
) -> dict[str, Run]:
    """Run the plans side by side, on threads.

    `asides` run too, but with no audit and no log. `announced` means that the user already knows
    that this will take long.
    """
    if len(plans) > 1 and (options.get("commands") or options.get("export")):
        flag = "--commands" if options.get("commands") else "--export"
        raise InputError(f"{flag} logs one scheme; choose --scheme from {', '.join(plans)}")
    for plan in plans.values():
        note_plan(plan, has_policy=bool(options.get("policy")))
    asked = 1 if any(options.get(name) for name in WATCHING) else current_setting().scale
    models = {name: model_of(plan, asked) for name, plan in {**plans, **(asides or {})}.items()}
    everything = {name: model.plan for name, model in models.items()}
    logged = any(map(options.get, WATCHING))
    work = {name: forecast.work_of(plan, logged) for name, plan in everything.items()}
    cores = cores_for(options.get("jobs"))
    # By default one worker more than cores, so that three runs share two cores evenly.
    workers = min(options.get("jobs") or cores + 1, len(everything))
    forecast.check(work)
    if not announced:
        forecast.announce_if_long(work, cores)
    progress = progress_of(options)

    from archmodel import engine  # slow to import, so only once the input has passed

    def job(name: str, logs: list[Listener], cancel: threading.Event) -> Run:
        start = partial(
            engine.run,
            progress=partial(progress, name),
            cancel=cancel,
            threads=max(cores // min(workers, len(plans)), 1) if name in plans else 1,
            policy=options.get("policy"),
        )
        watching = (bool(options.get("audit")), logs) if name in plans else (False, [])
        progress(name, 0)
        try:
            if (model := models[name]).scale == 1:
                refusals[name] = model.refusal
                run = _run_one(model.plan, partial(start, model.plan), *watching)
            else:
                outcome, scale, refusals[name] = model.run(start)
                run = Run(model.whole.machine, model.whole, outcome, scale=scale)
        except StallError as error:
            raise StallError(f"{name}: {error}") from None
        progress(name, 1)
        return run

    refusals = dict.fromkeys(everything, "")
    runs = _run_all(sorted(work, key=lambda name: -work[name].lines), job, workers, options)
    _say_which_ran_whole(refusals)
    current_setting().used.update({name: runs[name].scale for name in everything})
    return {name: runs[name] for name in everything}


def _say_which_ran_whole(refusals: Mapping[str, str]) -> None:
    for refusal in dict.fromkeys(filter(None, refusals.values())):
        first, *others = (name for name in refusals if refusals[name] == refusal)
        more = f" (and {len(others)} more)" * bool(others)
        warn(f"{first}{more} cannot be thinned and runs whole: {refusal}")


def run_requests(
    machine: Machine, batches: Iterable[NDArray[np.void]], **options: Unpack[RunOptions]
) -> dict[str, Run]:
    """Feed a request trace to the memory controllers alone."""
    from archmodel import engine

    note_requests(machine)
    if any(map(options.get, (*WATCHING, "over_time"))):
        batches = forecast.announcing_refreshes(batches, machine.dram)
    if current_setting().scale != 1:
        warn("a request trace cannot be thinned and runs whole")

    def job(name: str, logs: list[Listener], cancel: threading.Event) -> Run:
        start = partial(engine.run_requests, machine, batches, cancel=cancel)
        sampler = CommandSampler() if options.get("over_time") else None
        listeners = [*logs, sampler.on_commands] if sampler else logs
        run = _run_one(machine, start, bool(options.get("audit")), listeners)
        return run._replace(outcome=sampler.added_to(run.outcome, machine)) if sampler else run

    progress = progress_of(options)
    progress("requests", math.nan)  # they are streamed, so their number is not known
    runs = _run_all([REFERENCE_SCHEME], job, 1, options)
    progress("requests", 1)
    return runs


def progress_of(options: RunOptions) -> Progress:
    return options.get("progress") or (lambda label, fraction: None)


def one_bar(progress: Progress, label: str, runs: int) -> Progress:
    """Report many runs as one."""
    done: dict[str, float] = {}

    def report(run: str, fraction: float) -> None:
        done[run] = fraction
        progress(label, sum(list(done.values())) / runs)

    return report


def _run_all(
    names: list[str],
    job: Callable[[str, list[Listener], threading.Event], Run],
    workers: int,
    options: RunOptions,
) -> dict[str, Run]:
    with ExitStack() as stack:
        logs = _open_logs(stack, options)
        found = map_on_threads(lambda name, cancel: job(name, logs, cancel), names, workers)
    runs = dict(zip(names, found, strict=True))
    _report_folding(runs)
    return runs


def _open_logs(stack: ExitStack, options: RunOptions) -> list[Listener]:
    logs = []
    if options.get("export_format") and not options.get("export"):
        raise InputError("--export-format needs --export FILE")
    if path := options.get("commands"):
        check_writable(Path(path))
        logs.append(stack.enter_context(command_log(path)))
    if path := options.get("export"):
        from archmodel.results.export import request_export

        check_writable(Path(path))
        export = request_export(path, options.get("export_format") or "dramsim3")
        logs.append(stack.enter_context(export))
    return logs


def _run_one(
    subject: Plan | Machine, start: Callable[..., Outcome], audited: bool, logs: list[Listener]
) -> Run:
    machine, plan = (subject.machine, subject) if isinstance(subject, Plan) else (subject, None)
    if not audited:
        return Run(machine, plan, start(on_commands=_joined(logs)))

    from archmodel.audit import Audit

    audit = Audit(subject)
    data = {"on_data": audit.on_data} if plan else {}
    outcome = start(on_commands=_joined([audit.on_commands, *logs]), **data)
    report = audit.finish(outcome)
    checked = {"commands": report.commands, "data_bytes": report.data_bytes}
    return Run(machine, plan, outcome, report.violations, checked)


def _joined(listeners: list[Listener]) -> Listener | None:
    def tell_all(batch: NDArray[np.void]) -> None:
        for listener in listeners:
            listener(batch)

    return tell_all if listeners else None


def _report_folding(runs: Mapping[str, Run]) -> None:
    folded = {name: sum(g.folded_requests for g in run.outcome.gpus) for name, run in runs.items()}
    worst = max(sorted(folded), key=folded.__getitem__)
    if folded[worst]:
        capacity = format_size(runs[worst].machine.dram.capacity_bytes)
        warn(f"{folded[worst]:,} requests lay beyond the DRAM's {capacity} and were folded into it")
