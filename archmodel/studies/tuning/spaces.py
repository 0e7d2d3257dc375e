"""What the tuner may change for each scheme. Every knob is config keys, so a result repeats."""

from collections.abc import Collection, Iterator, Sequence

from archmodel.collectives import library
from archmodel.collectives.runtime import IN_SWITCH
from archmodel.machine import Machine
from archmodel.machine.collective import for_gpus
from archmodel.schemes.scheme import Scheme, UserScheme
from archmodel.schemes.stages import stages_of
from archmodel.studies.runner import Request
from archmodel.trace.gemm import Gemm
from archmodel.trace.model import ALL_REDUCE, EXCHANGES, NO_COLLECTIVE, REDUCE_SCATTER

Settings = tuple[tuple[str, str], ...]  # keys and values, as typed in a scheme's brackets
Knob = Sequence[Settings]  # its values; the first changes nothing

PIECES = (1, 2, 3, 4, 6, 8, 12, 16)
BLOCKS = ("16KiB", "32KiB", "64KiB", "128KiB", "256KiB", "512KiB", "1MiB")
THRESHOLDS = (5, 10, 20, 30, 50, "none")
UNITS = (2, 4, 8, 12, 16, 24, 32)
SHORT_TILES = (128, 256, 512, 1024, 2048)
# Those under which one GPU stands for all, and those that are meant for several nodes.
ALGORITHMS = ("ring", "direct", "all-pairs", IN_SWITCH)
NODE_ALGORITHMS = ("rails", "rail-trees", "hierarchical", "two-step")
FEW_TILES = 2  # for each compute unit; below that, skinny tiles are worth trying

# By the scheme's section of the config.
OWN_KNOBS: dict[str, dict[str, Sequence[object]]] = {
    "t3": {"dma.block": BLOCKS},
    "chunked": {"chunked.chunks": PIECES, "collective.channels": UNITS},
    "cu_split": {"cu_split.chunks": PIECES, "cu_split.units": UNITS},
    "copy_engine": {"copy_engine.chunks": PIECES},
    "fused": {"fused.block": BLOCKS},
    "mc2": {"mc2.short_tile": SHORT_TILES},
}
FIXED_ALGORITHM = ("switch", "async_tp")  # sections whose schemes are an algorithm


def knobs_of(requests: Sequence[Request], fixed: Collection[str] = ()) -> list[Knob]:
    """For one variant's requests. The keys in `fixed`, and the variant's own, stay as they are."""
    # A model's chains that have nothing to overlap are asked for as under serial.
    variants = [each.variant for each in requests]
    variant = next((v for v in variants if v.scheme != v.as_serial().scheme), variants[0])
    machine = variant.machine(requests[0].machine)
    values = {
        **_scheme_values(variant.scheme, machine, requests),
        **_kernel_values(machine, list(_free_gemms(requests))),
    }
    return [
        [(), *(_settings(key, value, machine) for value in listed)]
        for key, listed in values.items()
        if listed and key not in fixed and key not in variant.overrides
    ]


def _settings(key: str, value: object, machine: Machine) -> Settings:
    setting = key, str(value).replace(" ", "").replace("'", '"')
    if key == "blas.tiles" and machine.blas.skinny_tiles:  # or the library could still pick one
        return setting, ("blas.skinny_tiles", "[]")
    return (setting,)


def _scheme_values(
    scheme: Scheme, machine: Machine, requests: Sequence[Request]
) -> dict[str, Sequence[object]]:
    stages = [stage for each in requests for stage in stages_of(each.trace, each.collective)]
    stages = [stage for stage in stages if stage.kind != NO_COLLECTIVE]
    if not stages:
        return {}
    gpus = max(each.trace.gpus for each in requests)
    section = "" if isinstance(scheme, UserScheme) else scheme.section
    values: dict[str, Sequence[object]] = {}
    kinds = {stage.kind for stage in stages}
    if section not in FIXED_ALGORITHM and all(isinstance(s.collective, str) for s in stages):
        values["collective.algorithm"] = _algorithms(machine, kinds - set(EXCHANGES), gpus)
    if kinds & set(EXCHANGES) and section in ("", "chunked", "fused"):
        values["experts.units"] = (*UNITS[1:], 48, 64)
    values |= OWN_KNOBS.get(section, {})
    if section == "fused" and kinds & {REDUCE_SCATTER, ALL_REDUCE}:
        values["fused.sum_kernel"] = ["false"] * machine.fused.sum_kernel
    if "collective.channels" in values:  # the library can be held to fewer, but has no more
        most = for_gpus(machine.collective.channels, gpus)
        values["collective.channels"] = [count for count in UNITS if count < most]
    arbiter = scheme.arbiter if machine.arbiter.policy == "auto" else machine.arbiter.policy
    return values | ({"arbiter.threshold": THRESHOLDS} if arbiter == "threshold" else {})


def _algorithms(machine: Machine, kinds: Collection[str], gpus: int) -> list[str]:
    known = {name for kind in kinds for name in library.algorithms(kind)}
    known |= {IN_SWITCH} if machine.switch.reduces else set()
    across_nodes = gpus > (machine.nodes.gpus_per_node or gpus)
    return [name for name in ALGORITHMS + NODE_ALGORITHMS * across_nodes if name in known]


def _free_gemms(requests: Sequence[Request]) -> Iterator[Gemm]:
    """Those whose kernel the library chooses. One from a trace, or with a stated tile, stays."""
    for kernel in (kernel for each in requests for kernel in each.trace.kernels):
        if kernel.gemm and kernel.problem and not kernel.problem.options.tile:
            yield kernel.gemm


def _kernel_values(machine: Machine, gemms: Sequence[Gemm]) -> dict[str, Sequence[object]]:
    """Each of the library's kernels in turn, in place of the one that its estimate picks."""
    if not gemms:
        return {}
    blas, few = machine.blas, FEW_TILES * machine.compute.units
    height, width, _ = min(blas.tiles, key=lambda tile: tile[0] * tile[1])
    is_small = any(g.m < height or g.batch * g.m * g.n < few * height * width for g in gemms)
    choices: dict[str, list[object]] = {
        "blas.tiles": [list(tile) for tile in blas.tiles + blas.skinny_tiles * is_small],
        "blas.group_rows": list(blas.group_rows),
        "blas.schedules": list(blas.schedules),
    }
    return {key: [[one] for one in listed] for key, listed in choices.items() if len(listed) > 1}
