"""The untimed passes, against plain models and against trying every policy."""

import functools
import random

import numpy as np
import pytest

from archmodel.engine.untimed.caches import Rereads
from archmodel.engine.untimed.surveyor import survey_requests
from archmodel.machine import load_machine
from archmodel.trace.requests import READ, REQUEST, WRITE

LINE, SECTOR = 128, 32


def surveyed(machine, uses, stride=1):
    """`uses` are (sector, op)."""
    requests = np.array([(sector * SECTOR, op, 0) for sector, op in uses], REQUEST)
    survey = survey_requests(machine, [requests], stride)
    return survey, Rereads(survey.visits, stride, machine)


def random_uses(seed, count, sectors):
    draw = random.Random(seed)
    return [(draw.randrange(sectors), draw.choice([READ, READ, WRITE])) for _ in range(count)]


@pytest.mark.parametrize("seed", range(5))
def test_one_set_is_a_list_of_lines_in_order_of_use(seed):
    machine, uses = load_machine(overrides={"cache.ways": 4}), random_uses(seed, 500, 40)
    lines, fetched = {}, 0
    for sector, op in uses:
        held = lines[sector // 4] = lines.pop(sector // 4, set())
        fetched += op == READ and sector not in held
        held.add(sector)
        if len(lines) > 4:
            del lines[next(iter(lines))]
    survey, rereads = surveyed(machine, uses)
    assert survey.unavoidable_bytes + rereads.under_lru(4 * LINE).sum() == fetched * SECTOR


@pytest.mark.parametrize("seed", range(10))
def test_the_optimum_is_the_best_of_all_choices(tiny_machine, seed):
    uses, room = random_uses(seed, 24, 6), 1 + seed % 3

    @functools.cache
    def fewest(index, held):
        if index == len(uses):
            return 0
        sector, op = uses[index]
        both = held | {sector}
        choices = [both] if len(both) <= room else [both - {dropped} for dropped in both]
        return (op == READ and sector not in held) + min(fewest(index + 1, c) for c in choices)

    survey, rereads = surveyed(tiny_machine, uses)
    least_bytes = survey.unavoidable_bytes + rereads.at_best(room * SECTOR)
    assert least_bytes == fewest(0, frozenset()) * SECTOR


def test_first_touches_outlive_the_growth_of_their_table(tiny_machine):
    sectors = np.random.default_rng(0).choice(1 << 40, 150_000, replace=False)
    requests = np.zeros(2 * len(sectors), REQUEST)
    requests["address"] = np.tile(sectors, 2) * SECTOR
    traffic = survey_requests(tiny_machine, [requests], 64).traffic
    assert traffic["first_bytes"].sum() == traffic["bytes"].sum() / 2 == len(sectors) * SECTOR


def test_a_sample_has_one_line_of_each_run(tiny_machine):
    survey, _ = surveyed(tiny_machine, [(sector, READ) for sector in range(4 * 64)], stride=8)
    assert list(survey.visits["line"]) == [run for run in range(8) for _ in range(4)]
