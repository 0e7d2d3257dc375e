"""Seeded random machines and workloads.

Run as a script with `SCALE SEED...`, it audits and checks each, and prints its tables' digest.
"""

import hashlib
import math
import random
import sys
from pathlib import Path

import archmodel
from archmodel.errors import NotApplicableError
from archmodel.schemes import SCHEMES

TINY = Path(__file__).parents[1] / "tiny.toml"
KINDS = (*SCHEMES, "collective", "matmul")
COLLECTIVES = ("all-reduce", "reduce-scatter", "all-gather", "all-to-all")
POLICIES = {
    "cache.policy": ["lru", "lru", "srrip", "stores-first"],
    "dram.scheduler": ["fr-fcfs", "fr-fcfs", "fcfs"],
    "dram.page_policy": ["open", "open", "closed"],
}
PARTITIONS = {
    "cache.partitions": [1, 2, 3],
    "cache.private_size": [None, None, "4KiB"],
    "cache.fetch_bytes": [None, 64],
    "cache.fabric_cycles": [0, 90],
    "cache.fabric_bytes_per_cycle": [8, 1024],
    "compute.deals_to_partitions": [False, True],
}
TIMING_RANGES = {
    **dict.fromkeys(("cl", "rcd_rd", "rcd_wr", "rp", "wr"), (1, 16)),
    **dict.fromkeys(("cwl", "rtp", "ccd_wl", "rrd_l", "wtr_l", "rrefd"), (1, 9)),
    **dict.fromkeys(("ccd_s", "ccd_l", "rrd_s", "wtr_s", "turnaround"), (1, 4)),
    **{"rc": (0, 50), "ppd": (0, 5), "act": (1, 3), "ccd_r": (0, 7)},
    **{"ras": (1, 34), "faw": (0, 30), "rfc": (10, 60), "rfc_pb": (5, 40), "refi": (400, 900)},
}


def dram_keys(rng):
    high = rng.choice([1, 4, 12, 26, 100])
    return {
        "channels": rng.choice([1, 2, 3, 5]),
        "burst_cycles": rng.choice([1, 2, 4]),
        "bank_groups": rng.choice([1, 2, 4, 6]),
        "groups_per_stack_id": rng.choice([1, 2]),
        "banks_per_group": rng.choice([1, 2, 4]),
        "row_bytes": rng.choice([256, 1024]),
        "refresh": rng.choice(["none", "all-bank", "per-bank"]),
        "queue_entries": rng.choice([8, 16, 40]),
        "write_high": high,
        "write_low": rng.randrange(min(high, 8)),
        "age_cap": rng.choice([1, 4, 16, 128]),
        "timing": {name: rng.randint(*ends) for name, ends in TIMING_RANGES.items()},
    }


def machine_keys(rng, gpus):
    """Small enough that every queue, window and table fills."""
    choices = {
        "compute.units": [2, 3, 8],
        "compute.workgroups": [1, 2, 3],
        "compute.prefetch_depth": [1, 2, 4],
        "compute.loads_in_flight": [1, 8, 256],
        "compute.stores_in_flight": [1, 8, 256],
        "compute.batch_lines": [1, 5, 16],
        "compute.launch_ns": [0, 700, 9000],
        "compute.clock_mhz": [300, 1400, 4000],
        "compute.fp16_flops_per_cycle": [16, 1024],
        "cache.size": ["4KiB", "24KiB", "1MiB"],
        "cache.ways": [1, 2, 16],
        "cache.line_bytes": [64, 128, 256],
        "cache.sector_bytes": [32, 64],
        "cache.slices": [1, 3, 8],
        "cache.hit_cycles": [2, 160],
        "cache.miss_cycles": [2, 100],
        "dram.burst_bytes": [32, 64],
        "dram.clock_mhz": [200, 877, 3200],
        "dram.address_hash": ["rotate", "none"],
        "dram.address_map": [
            "row:bank:column:group:channel:column/8",
            "row:column:bank:channel:group:column/2",
            "row:bank:group:column:channel",
        ],
        "arbiter.policy": ["auto", "auto", "round-robin", "priority", "threshold", "adaptive"],
        "arbiter.threshold": ["auto", 1, 10],
        "arbiter.starvation_ns": [1, 64, 20_000],
        "arbiter.count_writes": [True, False],
        "tracker.sets": [1, 256],
        "tracker.ways": [1, 8],
        "dma.engines": [1, 2],
        "dma.descriptors": [1, 64],
        "dma.block": ["1KiB", "128KiB"],
        "dma.window": ["256", "256KiB"],
        "dma.adds": [True, False],
        "link.topology": ["ring", "mesh", "switch"],
        "link.gb_per_s": [5, 75, 900],
        "link.latency_ns": [1, 60, 500],
        "link.header_bytes": [0, 16],
        "link.packet_bytes": [32, 128],
        "collective.channels": [1, 2, 24],
        "collective.cached": [True, False],
        "collective.direct": [True, False],
        "collective.pull": [True, False],
        "collective.fuse_all_reduce": [True, False],
    }
    keys = {f"dram.{name}": value for name, value in dram_keys(rng).items()}
    keys |= {key: rng.choice(values) for key, values in choices.items()}
    keys["switch.reduces"] = keys["link.topology"] == "switch"
    rarities = {
        "link.buffer": 256,
        "uneven.slow_gpu": gpus - 1,
        "uneven.slow_link": 0,
        "uneven.late_gpu": 1,
        "nodes.gpus_per_node": 2 - gpus % 2,
        "cache.flush_after_kernel": False,
        "collective.ll_up_to": "1GiB",
        "collective.ll128_up_to": "1GiB",
        "t3.stagger": False,
        "t3.op_and_store": False,
        "t3.bypass_cache": False,
        "t3.clear_output": True,
    }
    keys |= {key: value for key, value in rarities.items() if rng.random() < 0.1}
    own_rng = random.Random(str(keys))  # draws nothing from the seed's own sequence
    keys |= {key: own_rng.choice(names) for key, names in POLICIES.items()}
    if keys["cache.size"] != "4KiB":  # which may be a single set
        keys |= {key: own_rng.choice(values) for key, values in PARTITIONS.items()}
    return keys


def case(rng, seed, scale):
    """A public function and its arguments. Seeds take the schemes and the commands in turn."""
    gpus = rng.choice([2, 3, 4, 8])
    common = {"gpus": gpus, "config": TINY, "overrides": machine_keys(rng, gpus)}
    kind = KINDS[seed % len(KINDS)]
    shape = [rng.choice([1, 32, 64, rng.randint(1, 100)]) * scale for _ in "mnk"]
    if rng.random() < 0.5:  # whole tiles for each GPU, so that one can mirror the rest
        shape[:2] = 32 * gpus, 32 * scale
    if kind == "matmul":
        layouts = {name: rng.choice(["row", "column", "replicated"]) for name in "abc"}
        return archmodel.matmul, common | layouts | {"gemm": shape, "tile": (32, 32, 16)}
    common |= {"collective": rng.choice(COLLECTIVES), "all_gpus": rng.random() < 0.4}
    if kind == "collective":
        engine = rng.choice(["sm", "copy"])
        return archmodel.collective, common | {"sizes": 2 * shape[0] * shape[1], "engine": engine}
    return archmodel.replay, common | {
        "gemm": shape,
        "tile": rng.choice([(32, 32, 16), (16, 64, 32), None]),
        "dtype": rng.choice(["fp16", "fp32", "fp8"]),
        "schemes": [kind],
        "independent": rng.random() < 0.1,
    }


def run_case(seed, scale, **options):
    """Run and check the first case of this seed to which its scheme applies."""
    rng = random.Random(seed)
    for _ in range(100):
        function, arguments = case(rng, seed, scale)
        try:
            result = function(**arguments, **options)
            check(result)
            return result
        except NotApplicableError:
            continue
        except Exception as error:
            error.add_note(f"seed {seed}: {function.__name__}(**{arguments})")
            raise
    raise AssertionError(f"seed {seed}: its scheme applies to nothing")


def check(result):
    """What must hold of every run."""
    assert not result.failures, result.failures
    dram = result.provenance["config"]["dram"]
    for row in result.summary.itertuples():
        traffic, channels, timeline, bounds = (
            result.tables[name].query("scheme == @row.scheme", local_dict={"row": row})
            for name in ("traffic", "dram", "timeline", "bounds")
        )
        for op in ("read", "write", "update"):
            counted = traffic["bytes"][traffic["op"] == op].sum()
            assert counted == channels[f"{op}s"].sum() * dram["burst_bytes"]
            assert counted == timeline[f"{op}_bytes"].sum()
        assert math.isfinite(row.time_us)
        assert row.time_us >= bounds["bound_us"].max() * (1 - 1e-9)
        assert row.time_us >= (channels["cycles"].max() - 1) / dram["clock_mhz"]
        assert row.wire_bytes >= row.link_bytes
    assert (result.samples[["queue_occupancy", "tracker_entries", "wire_bytes"]] >= 0).all(
        axis=None
    )
    assert (result.cache["hits"] >= 0).all()
    causes = result.stalls[["computing_us", "memory_us", "communication_us", "idle_us"]]
    assert (causes >= 0).all(axis=None)
    assert ((causes.sum(axis=1) - result.stalls["total_us"]).abs() < 1e-6).all()


def digest(result):
    text = "".join(frame.to_csv() for name, frame in result.tables.items() if name != "audit")
    return hashlib.sha256(text.encode()).hexdigest()[:16]


if __name__ == "__main__":
    scale, *seeds = map(int, sys.argv[1:])
    for seed in seeds:
        result = run_case(seed, scale, audit=True, jobs=1)
        assert result.audit["commands"].all()
        print(seed, digest(result))
