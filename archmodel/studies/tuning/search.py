"""Find the least of a costly function on a grid, one knob at a time."""

from collections.abc import Callable, Sequence
from itertools import product
from math import prod

Point = tuple[int, ...]  # for each knob, the index of its value
LEAST_GAIN = 0.005  # less is within a scale model's error, and not worth another round


def search(
    sizes: Sequence[int], times_of: Callable[[list[Point]], list[float]], effort: int
) -> dict[Point, float]:
    """Every point that was tried, with its time.

    From the best point so far, try all values of one knob, then of the next, until none helps.
    Knobs interact, as a tile does with a count of pieces. So if that has taken fewer than `effort`
    points, go on likewise from the next best. A grid of no more than `effort` is tried whole.
    """
    found: dict[Point, float] = {}

    def visit(points: Sequence[Point]) -> None:
        fresh = [point for point in points if point not in found]
        found.update(zip(fresh, times_of(fresh), strict=True))

    def unexplored_line(point: Point, first_knob: int) -> tuple[int, list[Point]] | None:
        for knob in (turn % len(sizes) for turn in range(first_knob, first_knob + len(sizes))):
            line = [(*point[:knob], value, *point[knob + 1 :]) for value in range(sizes[knob])]
            if any(each not in found for each in line):
                return knob, line
        return None

    visit(list(product(*map(range, sizes))) if prod(sizes) <= effort else [(0,) * len(sizes)])
    knob, center = -1, (0,) * len(sizes)
    while True:
        ranked = sorted(found, key=found.__getitem__)
        center = ranked[0] if found[ranked[0]] < found[center] * (1 - LEAST_GAIN) else center
        starts = _one_for_each_time(ranked, found) if len(found) < effort else [center]
        step = next(filter(None, (unexplored_line(point, knob + 1) for point in starts)), None)
        if not step:
            return found
        knob, line = step
        visit(line)


def _one_for_each_time(points: list[Point], times: dict[Point, float]) -> list[Point]:
    """Points that tie are mostly the same plan."""
    firsts: dict[float, Point] = {}
    for point in points:
        firsts.setdefault(times[point], point)
    return list(firsts.values())
