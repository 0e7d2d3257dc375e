"""`archmodel profile`: a measured run, with its GEMMs and collectives simulated."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from archmodel import limits
from archmodel.errors import NotApplicableError, place, warn
from archmodel.io.guard import guarded
from archmodel.io.paths import PathLike
from archmodel.machine import Machine, load_machine
from archmodel.machine.network import USUAL_NODE_GPUS
from archmodel.results import Result, provenance
from archmodel.results.tables import audit_tables
from archmodel.schemes import SERIAL, Variant, select_schemes
from archmodel.schemes.variants import Choices, take_options
from archmodel.studies.keys import plug_in_digests
from archmodel.studies.profile import tables
from archmodel.studies.profile.device import own_preset, preset_of, runs_the_same_kernels
from archmodel.studies.profile.runs import Bench, Pair
from archmodel.studies.profile.tables import Overlap, WhatIf
from archmodel.studies.profile.timeline import MOSTLY_WAITING, Timeline
from archmodel.studies.scaled import takes_scale
from archmodel.studies.settings import reports_idle_keys
from archmodel.studies.simulate import Progress, RunOptions
from archmodel.trace.checks import check_range
from archmodel.trace.profile import Profile, read_profile
from archmodel.trace.profile.kernel_names import ran_without_matrix_units
from archmodel.trace.profile.operators import GEMM, UNKNOWN, Call

_NO_PAIR = "no GEMM stands next to a collective on its matrix that is not hidden already"


@guarded()
@reports_idle_keys
@takes_scale
def profile(
    file: PathLike,
    *,
    config: PathLike | Machine | None = None,
    overrides: Mapping[str, Any] | None = None,
    schemes: Choices = None,
    gpus: int | None = None,
    audit: bool = False,
    jobs: int | None = None,
    progress: Progress | None = None,
) -> Result:
    """Simulate the GEMMs and collectives of a PyTorch profile, and carry the rest over.

    `config` is by default the profile's own GPU. `gpus` is the size of each group that the profile
    does not state. Tables: `summary`, `kinds`, `calls`, `pairs`, `not_modelled` and `energy`.
    """
    if gpus is not None:
        check_range("gpus", gpus, 2, limits.GPUS.most)
    variants = select_schemes([SERIAL, *select_schemes(schemes)])
    variants, overrides = take_options(variants, overrides)
    chosen = None if config is None else load_machine(config, overrides)  # before a long read
    measured = read_profile(file)
    machine = chosen or load_machine(own_preset(measured.device, file), overrides)
    calls = _with_groups(measured, gpus, file)
    # A collective's kernel names its library, unless the user does.
    if any("collective.library" in keys for keys in (overrides, *(v.overrides for v in variants))):
        calls = [call if call.kind == GEMM else call._replace(kernel="") for call in calls]
    _warn_of_assumptions(calls, machine, file)

    timeline = Timeline(measured.work, calls)
    options = RunOptions(audit=audit, jobs=jobs, progress=progress)
    bench = Bench(calls, machine, runs_the_same_kernels(measured.device, machine), options)
    pairs = Counter({p: n for p, n in timeline.pairs().items() if set(p) <= set(bench.modelled)})
    with place(file):
        answers, skipped = _answers(bench, variants, pairs)
        if preset := preset_of(measured.device):
            _set_waiting_apart(timeline, bench, preset, file)
    serial = answers[SERIAL]
    found = {
        "summary": tables.summary_table(timeline, answers),
        "kinds": tables.kinds_table(timeline, serial),
        "calls": tables.calls_table(timeline, serial, bench.tiles),
        "pairs": tables.pairs_table(timeline, answers),
        "not_modelled": tables.not_modelled_table(timeline, serial),
        "energy": tables.energy_table(timeline, answers),
    }
    found |= audit_tables((label, run) for label in answers for run in answers[label].runs)
    facts = {
        "profile": {
            "path": str(file),
            "gpu": measured.device.name,
            "world_size": measured.world_size,
            "gemm_shapes": measured.gemm_shapes,
            "pairs": pairs.total(),
        },
        "options": {"schemes": list(answers), "gpus": gpus},
        "skipped": skipped,
        "plug_ins": plug_in_digests(machine, variants),
    }
    failures = [
        f"{label}: {failure}"
        for label, answer in answers.items()
        for run in answer.runs
        for failure in run.failures
    ]
    return Result(found, provenance("profile", machine, **facts), failures)


def _answers(
    bench: Bench, variants: Sequence[Variant], pairs: Counter[Pair]
) -> tuple[dict[str, WhatIf], dict[str, str]]:
    """For each scheme that applies. The others have a reason, or are refused if they were named."""
    answers, skipped = {}, {}
    for variant in variants:
        overlaps = {}
        if variant.scheme != (serial := variant.as_serial()).scheme:
            runs, refusals = bench.together(pairs, variant)
            if not runs:
                skipped[variant.label] = next(iter(refusals.values()), _NO_PAIR)
                if variant.required:
                    raise NotApplicableError(f"{variant.label}: {skipped[variant.label]}")
                continue
            overlaps = {
                pair: Overlap(pairs[pair], run, runs.get(pair, run), refusals.get(pair, ""))
                for pair, run in bench.together(pairs, serial).runs.items()
            }
        answers[variant.label] = WhatIf(bench.alone(variant), overlaps)
    return answers, skipped


def _with_groups(measured: Profile, gpus: int | None, file: PathLike) -> list[Call]:
    def lacks_group(call: Call) -> bool:
        return call.kind not in (GEMM, UNKNOWN) and not call.gpus

    size = gpus or measured.world_size
    if not any(map(lacks_group, measured.calls)):
        if gpus:
            warn(f"{file}: --gpus has no effect, since no collective lacks the size of its group")
    elif not gpus and size > 2:
        warn(
            f"{file}: collectives that name no group are taken to run on all {size} GPUs; "
            "if their group is smaller, give --gpus"
        )
    return [call._replace(gpus=size) if lacks_group(call) else call for call in measured.calls]


def _warn_of_assumptions(calls: Sequence[Call], machine: Machine, file: PathLike) -> None:
    largest = max(call.gpus for call in calls)
    if largest > USUAL_NODE_GPUS and not machine.nodes.gpus_per_node:
        warn(
            f"{file}: all {largest} GPUs of a group are taken to share one node; if they did not, "
            f"add --set nodes.gpus_per_node={USUAL_NODE_GPUS}"
        )
    if count := sum(map(ran_without_matrix_units, calls)):
        warn(
            f"{file}: {count} of its GEMMs ran in fp32 without the matrix units, and are simulated "
            "with them, at compute.fp32_rate"
        )


def _set_waiting_apart(timeline: Timeline, bench: Bench, preset: str, file: PathLike) -> None:
    """Judged on the profile's own GPU, so that a faster machine gets no credit for the waiting."""
    own = load_machine(preset)
    if per_node := bench.machine.nodes.gpus_per_node:
        own = load_machine(own, {"nodes.gpus_per_node": per_node})
    if waiting := timeline.set_waiting_apart(WhatIf(bench.collectives_on(own), {}).times_us):
        kinds = " and ".join(dict.fromkeys(bench.calls[number].kind for number in waiting))
        warn(
            f"{file}: some calls of {kinds} took over {MOSTLY_WAITING} times as long as on "
            f"{preset}; the rest is taken for waiting, and is carried over as measured"
        )
