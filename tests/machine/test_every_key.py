"""Every key of the schema: at both ends of its range, past them, and where it can do nothing."""

import fnmatch
import math
import random
import warnings
from contextlib import suppress
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import get_args, get_origin

import pytest

import archmodel
from archmodel import InputError
from archmodel.errors import ArchmodelWarning
from archmodel.machine import usage
from archmodel.machine.keys import config_keys
from archmodel.machine.section import LARGEST_NUMBER, stated_bounds
from archmodel.schemes import SCHEMES
from archmodel.studies.needs import PARTS, SWITCHES, unmet_need

TINY = Path(__file__).parents[1] / "tiny.toml"
FILES = TINY.with_name("support") / "files"
TRANSFORMER = partial(archmodel.model, FILES / "tiny.json", 1)
EXPERTS = partial(
    archmodel.model, FILES / "tiny-experts.json", 4, expert_parallel=True, dtype="fp8"
)
REPLAY = partial(archmodel.replay, gemm="256x136x72", gpus=2, schemes="serial")
ALONE = partial(archmodel.collective, "all-reduce", "64KiB", gpus=4)
MATMUL = partial(archmodel.matmul, "256x256x256", 4, "row", "column", "row", schemes="sliced")
SUMMING = partial(archmodel.matmul, "256x256x256", 4, "column", "row", "row", stationary="a")
SWITCH = {"link.topology": "switch", "switch.reduces": True}
HEADERS = {"link.header_bytes": 16, "nodes.header_bytes": 64, "link.request_bytes": 16}
UNEVEN = {"uneven.slow_gpu": 0, "uneven.slow_link": 0, "uneven.late_gpu": 0}

# Small runs, each with the keys that it needs. Between them they use every part of the machine.
RUNS = {
    "plain": (REPLAY, {}),
    "one GPU": (partial(REPLAY, gpus=1), {}),
    **{
        name: (partial(REPLAY, schemes=name), SWITCH | {"compute.units": 12})
        for name in SCHEMES
        if name != "serial"
    },
    **{t: (partial(REPLAY, dtype=t), {"compute.fp4_rate": 2}) for t in ("fp32", "fp8", "fp4")},
    **{mode: (REPLAY, {"dram.refresh": mode}) for mode in ("all-bank", "per-bank")},
    **{name: (partial(ALONE, protocol=name), {}) for name in ("LL", "LL128", "Simple")},
    "dies": (REPLAY, {"cache.partitions": 2, "cache.private_size": "16KiB"}),
    "multimem": (ALONE, SWITCH | {"collective.library": "multimem"}),
    "tuned": (
        partial(archmodel.collective, "all-reduce", "1MiB", gpus=4),
        SWITCH | {"collective.tuner.ring_gb_per_s": 75},
    ),
    "exchange": (partial(archmodel.collective, "all-to-all", "64KiB", gpus=4), {}),
    "sends": (
        partial(archmodel.collective, "all-to-all", "1MiB", gpus=2),
        {"collective.all_to_all": "send-receive"},
    ),
    "stacks": (
        REPLAY,
        {"dram.groups_per_stack_id": 2, "dram.burst_cycles": 2, "dram.timing.ccd_r": 4},
    ),
    "slow switch": (partial(ALONE, algorithm="in-switch"), SWITCH | {"collective.direct": False}),
    "uneven": (REPLAY, UNEVEN | {"host.call_ns": 100}),
    "nodes": (ALONE, {"nodes.gpus_per_node": 2} | HEADERS),
    "copies": (partial(ALONE, engine="copy"), HEADERS),
    "gather": (partial(archmodel.collective, "all-gather", "64KiB", gpus=2), {}),
    "matmul": (MATMUL, HEADERS),
    "sums": (SUMMING, {}),
    "sums in memory": (SUMMING, {"dram.adders": True}),
    "busy": (partial(REPLAY, gemm="512x520x72", gpus=4, schemes="t3-mca"), {"link.gb_per_s": 1000}),
    "skinny": (partial(REPLAY, gemm="16x128x1024", gpus=1), {}),
    "prompt": (
        partial(TRANSFORMER, tokens=512, workloads="prompt"),
        {"compute.vector_ops_per_cycle": 64},
    ),
    "experts": (
        partial(EXPERTS, tokens=16, workloads="prompt", schemes="serial"),
        {
            "nodes.gpus_per_node": 2,
            "compute.vector_ops_per_cycle": 64,
            "experts.scales_in_software": True,
        },
    ),
    "decode": (partial(TRANSFORMER, batch=2, context=64, workloads="decode"), {}),
}


@cache
def machine_of(name):
    return archmodel.load_machine(TINY, RUNS[name][1])


def run(name, changes):
    """The tables as text, and the warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        result = RUNS[name][0](config=machine_of(name), overrides=changes, jobs=1)
    assert all(issubclass(each.category, ArchmodelWarning) for each in caught), caught[0]
    assert result.summary["time_us"].between(0, math.inf, "neither").all()
    kept = result.tables.keys() - {"samples", "timeline"}  # when they look is the engine's choice
    tables = [result.tables[table].to_numpy().tolist() for table in sorted(kept)]
    return repr(tables), " ".join(str(each.message) for each in caught)


@cache
def unchanged(name):
    """The tables, and the words for what the run uses."""
    with usage.recording() as used:
        return run(name, {})[0], used.words


def can_act(key, name):
    return not unmet_need(key, unchanged(name)[1], PARTS + SWITCHES)


def leaves(annotation):
    yield annotation
    for each in get_args(annotation):
        yield from leaves(each)


def range_of(key):
    field = config_keys()[key]
    lows = stated_bounds(field, "ge") + [low + 1 for low in stated_bounds(field, "gt")]
    highs = stated_bounds(field, "le") + [high - 1 for high in stated_bounds(field, "lt")]
    return max(lows, default=-LARGEST_NUMBER), min(highs, default=LARGEST_NUMBER)


def shaped_like(key, value):
    """The value as a key takes it: alone, in a list, or as each number of one row."""
    kinds = [each for each in leaves(config_keys()[key].annotation) if get_origin(each) is tuple]
    for kind in reversed(kinds):
        value = [value] * (1 if ... in get_args(kind) else len(get_args(kind)))
    return value


def is_allowed(name, changes):
    with suppress(InputError):
        return archmodel.load_machine(machine_of(name), changes)
    return None


def ends_of(key, name):
    """Every choice, and the most extreme numbers that the rest of the machine allows."""
    kinds = list(leaves(config_keys()[key].annotation))
    choices = [each for each in kinds if isinstance(each, str)] + [False, True] * (bool in kinds)
    rows = [[choice] for choice in choices]
    if key in NUMBERS:
        low, high = range_of(key)
        inside = [2**power for power in range(62) if low < 2**power < high]
        rows += [[low, *inside], [high, *inside[::-1]]]
    for row in rows:
        values = (shaped_like(key, value) for value in row)
        yield from islice((value for value in values if is_allowed(name, {key: value})), 1)


KEYS = [key for key, field in config_keys().items() if field.annotation is not str]
NUMBERS = [key for key in KEYS if {int, float} & {*leaves(config_keys()[key].annotation)}]
# Where the first run that could use a key does not feel it, the one that does.
BEST_RUNS = {
    "busy": "compute.workgroups compute.accumulator_memory cache.sector_bytes "
    "dram.write_low arbiter.count_writes blas.group_rows blas.schedules dma.descriptors",
    "skinny": "blas.tiles blas.max_split_k",
    "gather": "collective.in_place",
    "stacks": "dram.shared_buses dram.groups_per_stack_id",
    "slow switch": "collective.in_switch.unit_gb_per_s",
    "exchange": "collective.all_to_all",
    "sends": "collective.send_receive_start_ns",
    "multimem": "collective.library",
    "copies": "dma.adds dma.start_ns",
    "per-bank": "dram.timing.rrefd",
    "sums": "matmul.accumulate?* dram.adders",
    "sums in memory": "matmul.accumulate",
}
# These run at both ends, but only a particular value, a file or a larger run shows their effect.
NEED_MORE = (
    "*.compiled dram.xor_* mc2.tiles mc2.contention switch.reduces matmul.pool matmul.extra_offset "
    "arbiter.adaptive_* collective.tuner.* compute.deals_to_partitions cache.interleave_units "
    "blas.skinny_tiles"
)


def matches(key, patterns):
    return any(fnmatch.fnmatch(key, pattern) for pattern in patterns.split())


@pytest.mark.parametrize("key", KEYS)
def test_a_key_runs_at_both_ends_of_its_range_and_has_an_effect(key):
    best = [name for name, patterns in BEST_RUNS.items() if matches(key, patterns)]
    names = best or (name for name in RUNS if can_act(key, name))
    for name in islice(names, 1 if matches(key, NEED_MORE) else 3):
        outcomes = set()
        for value in ends_of(key, name):
            with suppress(InputError):  # anything else, such as a stall, fails the test
                outcomes.add(run(name, {key: value})[0])
        if outcomes - {unchanged(name)[0]}:
            return
    assert matches(key, NEED_MORE), "it changed nothing: name a run for it in BEST_RUNS"


@pytest.mark.parametrize("name", RUNS)
def test_ends_drawn_together_give_a_time_or_one_line_of_error(name):
    generator = random.Random(name)
    keys = generator.sample([key for key in NUMBERS if can_act(key, name)], 4)
    try:
        run(name, drawn_ends(keys, name, generator))
    except InputError as error:
        assert "\n" not in str(error)


def drawn_ends(keys, name, generator):
    """An end of each key, as far as they go together."""
    changes = {}
    for key in keys:
        if ends := list(ends_of(key, name)):
            more = changes | {key: generator.choice(ends)}
            changes = more if is_allowed(name, more) else changes
    return changes


@pytest.mark.parametrize("key", NUMBERS)
def test_a_number_past_the_range_is_refused(key):
    low, high = range_of(key)
    for number in (low - 1, high + 1, 10**30, 1e300, math.inf, math.nan):
        with pytest.raises(InputError, match=key):
            archmodel.load_machine(TINY, {key: shaped_like(key, number)})


@pytest.mark.parametrize("name", RUNS)
def test_keys_that_cannot_act_are_named_and_change_nothing(name):
    # A latency also sets how often the engine exchanges messages, and so breaks a few ties.
    spared = " ".join(need.what for need in SWITCHES) + " async_tp.dispatch_ns"
    keys = [k for k in KEYS if not (can_act(k, name) or k in spared or k == "link.latency_ns")]
    generator = random.Random(name)
    changes = drawn_ends(generator.sample(keys, 16), name, generator)
    tables, said = run(name, changes)
    assert [key for key in changes if key not in said] == []
    assert tables == unchanged(name)[0]


def test_every_need_names_keys_that_exist():
    patterns = [pattern for need in PARTS + SWITCHES for pattern in need.keys.split()]
    assert [each for each in patterns if not fnmatch.filter(config_keys(), each)] == []
