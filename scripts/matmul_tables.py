"""Print the manual's matmul tables, `layouts` and `settings`, as estimates of the scale model."""

import sys
from functools import cache

import archmodel

# GPT-3's two MLP GEMMs, at m = 1024.
SHAPES = {"up": "1024x49152x12288", "down": "1024x12288x49152"}
LAYOUTS = [
    ("up", "column column column"),
    ("up", "row column column"),
    ("up", "column row column"),
    ("up", "block block block"),
    ("down", "column row column"),
]
SETTINGS = [
    ("up", "column column column", "matmul.offset=false"),
    ("up", "column column column", "matmul.prefetch=0"),
    ("up", "column row column", "dram.adders=true"),
]


def run(gemm, *layouts, **options):
    return archmodel.matmul(SHAPES[gemm], 8, *layouts, config="h100", scale=8, **options)


@cache
def both_schemes(gemm, layouts):
    return run(gemm, *layouts.split()).summary


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def compare(gemm, summary):
    sliced, dtensor = summary.itertuples()
    row(
        gemm,
        f"{sliced.a}, {sliced.b}, {sliced.c}",
        sliced.stationary.upper(),
        f"{sliced.time_us:.0f}",
        f"{sliced.peak_share:.0%}",
        f"{sliced.link_bytes / 2**20:.0f}",
        f"{sliced.memory_bytes / 2**20:.0f}",
        f"{dtensor.time_us:.0f}",
        dtensor.method,
    )


def layouts():
    for gemm, choice in LAYOUTS:
        compare(gemm, both_schemes(gemm, choice))


def settings():
    for gemm, choice, setting in SETTINGS:
        overrides = dict([setting.split("=")])
        changed = run(gemm, *choice.split(), schemes="sliced", overrides=overrides).summary
        times = (f"{each['time_us'][0]:.0f}" for each in (both_schemes(gemm, choice), changed))
        row(gemm, choice.replace(" ", ", "), f"`{setting}`", *times)


TABLES = {"layouts": layouts, "settings": settings}

if __name__ == "__main__":
    for name in sys.argv[1:] or TABLES:
        TABLES[name]()
