"""Print the manual's tables of programs: any of `fusion`, `crossovers`, `nodes` and `overlap`."""

import functools
import itertools
import sys

import archmodel
from archmodel.collectives import library
from archmodel.units import format_size

KIB, MIB = 1 << 10, 1 << 20


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def all_reduce(algorithm, **options):
    return library.build("all-reduce", algorithm, 8, **options)


@functools.cache
def time_us(subject, size_bytes, algorithm=None, protocol=None, nodes=1):
    overrides = {"nodes.gpus_per_node": 8} if nodes > 1 else {}
    options = {"gpus": 8 * nodes, "config": "a100", "overrides": overrides}
    result = archmodel.collective(
        subject, size_bytes, algorithm=algorithm, protocol=protocol, **options
    )
    return result.summary["time_us"].item()


def fusion():
    for fuse in (False, True):
        (run,) = archmodel.collective(
            all_reduce("ring", instances=24, fuse=fuse), 24 * MIB
        ).summary.itertuples()
        traffic = (f"{count / MIB:.0f}" for count in (run.dram_read_bytes, run.dram_write_bytes))
        row("fused" if fuse else "`--without fusion`", *traffic, f"{run.time_us:.0f}")


def crossover(first, second):
    """Double the size until `second` wins, and interpolate where the two times meet."""
    size_bytes, lead = 32 * KIB, None
    while size_bytes <= 128 * MIB:
        earlier, lead = lead, second(size_bytes) - first(size_bytes)
        if lead < 0:
            meeting = size_bytes / 2 * (1 + earlier / (earlier - lead)) if earlier else None
            return f"{meeting / MIB:.2g} MiB" if meeting else "below 32 KiB"
        size_bytes *= 2
    return "above 128 MiB"


def crossovers():
    def built_in(algorithm, protocol):
        return lambda size_bytes: time_us("all-reduce", size_bytes, algorithm, protocol)

    def compiled(algorithm, protocol):  # 32 thread blocks, as in production
        instances = 32 if algorithm == "ring" else 4
        program = all_reduce(algorithm, protocol=protocol, instances=instances)
        return lambda size_bytes: time_us(program, size_bytes)

    choices = [("all-pairs", "LL"), ("ring", "LL"), ("ring", "LL128"), ("ring", "Simple")]
    for choice in choices:
        row(*choice, *(f"{built_in(*choice)(size):.1f}" for size in (64 * KIB, 4 * MIB)))
    for first, second in itertools.pairwise(choices):
        meetings = (crossover(kind(*first), kind(*second)) for kind in (built_in, compiled))
        row(f"{' '.join(first)} to {' '.join(second)}", *meetings)


def nodes():
    def best_us(collective, algorithm, size_bytes):
        protocols = ["LL", "LL128"] if size_bytes <= MIB else ["LL128", "Simple"]
        return min(time_us(collective, size_bytes, algorithm, one, nodes=2) for one in protocols)

    for size_bytes in (4 * KIB * 4**power for power in range(7)):
        cells = []
        for collective, *flat, layered in (
            ("all-reduce", "ring", "rails", "hierarchical"),
            ("all-to-all", "direct", "two-step"),
        ):
            times = [best_us(collective, one, size_bytes) for one in (*flat, layered)]
            cells += [*(f"{time:.0f}" for time in times), f"{min(times[:-1]) / times[-1]:.2f}"]
        row(format_size(size_bytes), *cells)


def overlap():
    def run(scheme, collective):
        options = {"gemm": "4096x2048x4096", "gpus": 8, "config": "a100", "audit": True}
        result = archmodel.replay(collective=collective, schemes=[scheme], **options)
        assert not result.failures, result.failures
        return result.summary.iloc[0]

    cases = [("serial", "built in", "all-reduce"), ("t3-mca", "built in", "all-reduce")]
    cases += [("t3-mca", name, all_reduce(name)) for name in ("ring", "direct", "halving-doubling")]
    for scheme, name, collective in cases:
        summary = run(scheme, collective)
        traffic = (summary[f"dram_{op}_bytes"] / MIB for op in ("read", "write", "update"))
        row(f"`{scheme}`", name, f"{summary.time_us:.0f}", *(f"{mib:.0f}" for mib in traffic))


if __name__ == "__main__":
    tables = {table.__name__: table for table in (fusion, crossovers, nodes, overlap)}
    for name in sys.argv[1:] or tables:
        tables[name]()
