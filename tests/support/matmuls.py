"""Distributed matmuls for tests."""

from archmodel.sliced.operations import Problem
from archmodel.sliced.spelling import parse_layout


def problem_of(shape, gpus, *layouts):
    return Problem(*shape, gpus, *(parse_layout(each, gpus) for each in layouts))


def random_layout(choose, gpus, largest):
    def divisor(count):
        return choose.choice([size for size in range(1, count + 1) if count % size == 0])

    copies = choose.choice([1, divisor(gpus)])
    rows = divisor(gpus // copies)
    grid = f"{rows}x{gpus // copies // rows}"
    tile = "x".join(str(choose.randint(largest // 5, largest)) for _ in range(2))
    placements = ",".join(choose.choice(["S0", "S1", "R"]) for _ in range(3))
    named = choose.choice(["row", "column", f"block:{grid}", f"cyclic:{tile}:{grid}", None])
    return f"{named}:r={copies}" if named else f"{placements}@{copies}x{grid}"


def random_problem(choose, gpus, largest=24):
    shape = [choose.randint(1, largest) for _ in range(3)]
    return problem_of(shape, gpus, *(random_layout(choose, gpus, largest) for _ in range(3)))
