"""Print the table of docs/validation/explain.md: untimed curves against full simulations."""

import sys
import time
import warnings

import archmodel

FACTORS = (0.25, 0.5, 1, 2, 4)
CASES = {  # machine: the GEMM
    "t3-paper": "4096x4256x2128",
    "mi210": "4096x4096x2048",
    "a100": "4096x8192x2048",
    "h100": "4096x8192x4096",
    "mi300x": "4096x8192x4096",
}


def timed(study, **job):
    began = time.process_time()
    return study(**job, schemes="serial", jobs=1), time.process_time() - began


def row(config, gemm):
    job = {"gemm": gemm, "config": config}
    (why, explain_seconds), (usual, seconds) = (
        timed(study, **job) for study in (archmodel.explain, archmodel.replay)
    )
    curve, own = why.capacity.set_index("cache_bytes"), why.provenance["config"]["cache"]["size"]
    errors, highest = [], 0.0
    for size in (round(own * factor) for factor in FACTORS):
        run = (
            usual
            if size == own
            else timed(archmodel.replay, **job, overrides={"cache.size": size})[0]
        )
        read_bytes = run.summary["dram_read_bytes"][0]
        errors.append(f"{curve['lru_read_bytes'][size] / read_bytes - 1:+.1%}")
        highest = max(highest, curve["optimal_read_bytes"][size] / read_bytes)
    best = why.orders.iloc[0]
    estimate = f"{best['estimated_read_bytes'] / best['read_bytes'] - 1:+.1%}"
    order = "as run" if best["is_current"] else f"`{best['order']}`, {estimate}"
    cells = (
        f"`{config}`",
        gemm,
        *errors,
        f"{highest:.2f}",
        order,
        f"{explain_seconds / seconds:.1f}",
    )
    return f"| {' | '.join(cells)} |"


warnings.simplefilter("ignore")
archmodel.explain(gemm="256x256x64")  # so that nothing is loaded while the clock runs
for name in sys.argv[1:] or CASES:
    print(row(name, CASES[name]), flush=True)
