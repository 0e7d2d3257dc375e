"""Print the tables of docs/matmul.md: `layouts`, `settings`, or both."""

import sys

import archmodel

MLP = {"1024x49152x12288": "up", "1024x12288x49152": "down"}  # GPT-3's two GEMMs, at m = 1024
LAYOUTS = {
    "up": [
        "replicated column column",
        "row column column",
        "column column column",
        "column row row",
        "block block block",
        "row row row",
    ],
    "down": [
        "column row row",
        "column row column",
        "column block:2x4 column:r=2",
        "row column column",
        "block block block",
        "row row row",
    ],
}
SETTINGS = [
    ("up", "row column column", {}),
    ("up", "row column column", {"matmul.offset": False}),
    ("up", "column column column", {}),
    ("up", "column column column", {"matmul.offset": False}),
    ("up", "column column column", {"matmul.prefetch": 0}),
    ("up", "column row column", {}),
    ("up", "column row column", {"dram.adders": True}),
    ("down", "column row row", {}),
    ("down", "column row row", {"dram.adders": True}),
]


def run(gemm, layouts, **options):
    shape = next(shape for shape, name in MLP.items() if name == gemm)
    result = archmodel.matmul(shape, 8, *layouts.split(), config="h100", **options)
    return result.summary.itertuples()


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def layouts():
    for gemm, choices in LAYOUTS.items():
        for choice in choices:
            sliced, dtensor = run(gemm, choice)
            row(
                gemm,
                ", ".join(choice.split()),
                sliced.stationary.upper(),
                f"{sliced.time_us:.0f}",
                f"{sliced.peak_share:.0%}",
                f"{sliced.link_bytes / 2**20:.0f}",
                f"{sliced.memory_bytes / 2**20:.0f}",
                f"{dtensor.time_us:.0f}",
                dtensor.method,
            )


def settings():
    for gemm, choice, overrides in SETTINGS:
        (sliced,) = run(gemm, choice, schemes="sliced", overrides=overrides)
        changed = ", ".join(f"`{key}={str(value).lower()}`" for key, value in overrides.items())
        row(gemm, ", ".join(choice.split()), changed, f"{sliced.time_us:.0f}")


if __name__ == "__main__":
    for name in sys.argv[1:] or ("layouts", "settings"):
        {"layouts": layouts, "settings": settings}[name]()
