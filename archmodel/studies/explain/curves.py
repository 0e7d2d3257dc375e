"""The tables of `explain` that rest on untimed passes over the run's own order of accesses."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from pydantic import ValidationError

from archmodel.engine.untimed.caches import Rereads
from archmodel.engine.untimed.sampling import Party
from archmodel.machine import Machine
from archmodel.plan.outcome import Survey

FACTORS = (1 / 4, 1 / 2, 3 / 4, 1, 3 / 2, 2, 3, 4, 8)  # of the machine's own cache


def cache_sizes(machine: Machine, stride: int) -> list[int]:
    """Those that `cache.size` takes, and that leave the sampled cache a whole number of sets."""
    cache = machine.cache
    step = cache.line_bytes * cache.ways * stride
    sizes = {cache.size if f == 1 else round(cache.size * f / step) * step for f in FACTORS}
    return [size for size in sorted(sizes) if size and _is_valid(machine, size)]


def _is_valid(machine: Machine, size_bytes: int) -> bool:
    try:
        machine.cache.model_validate(machine.cache.model_dump() | {"size": size_bytes})
    except ValidationError:
        return False
    return True


def capacity(
    surveys: Sequence[Survey], rereads: Sequence[Rereads], machine: Machine
) -> pd.DataFrame:
    """One GPU's DRAM reads. What no cache avoids is counted, and only the rest is sampled."""
    unavoidable = np.mean([survey.unavoidable_bytes for survey in surveys])
    rows, least = [], np.inf
    for size in cache_sizes(machine, surveys[0].stride):
        lru = np.mean([each.under_lru(size).sum() for each in rereads])
        least = least and float(min(np.mean([each.at_best(size) for each in rereads]), lru))
        rows.append((size, round(unavoidable + lru), round(unavoidable + least)))
    return pd.DataFrame(rows, columns=["cache_bytes", "lru_read_bytes", "optimal_read_bytes"])


def reads(traffic: pd.DataFrame, rereads: Sequence[Rereads], machine: Machine) -> pd.DataFrame:
    """First touches and re-reads are counted. Passes divide the kernels' re-reads by cause."""
    rows = []
    for gpu, passes in enumerate(rereads):
        own = traffic[traffic["gpu"] == gpu]
        kernel, rest = (
            own.loc[own["in_kernel"] == side, ["first_bytes", "reread_bytes"]].sum()
            for side in (True, False)
        )
        causes = _causes(int(kernel["reread_bytes"]), passes, machine.cache.size)
        rows += [
            (gpu, "kernel", "first touch", "", kernel["first_bytes"]),
            *((gpu, "kernel", "re-read", cause, count) for cause, count in causes.items()),
            (gpu, "collective", "first touch", "", rest["first_bytes"]),
            (gpu, "collective", "re-read", "collective", rest["reread_bytes"]),
        ]
    columns = ["gpu", "reader", "kind", "cause", "read_bytes"]
    return pd.DataFrame(rows, columns=columns).astype({"read_bytes": "int64"})


def _causes(counted_bytes: int, passes: Rereads, size_bytes: int) -> dict[str, int]:
    """The share that goes when the collective is kept out of the cache, and then the output."""
    left = np.minimum.accumulate(
        [
            passes.under_lru(size_bytes, without)[: Party.COLLECTIVE].sum()
            for without in (len(Party), Party.COLLECTIVE, Party.OUTPUT)
        ]
    )
    _, kernel, operands = np.rint(counted_bytes * (left / left[0] if left[0] else np.ones(3)))
    return {
        "capacity": int(operands),
        "output": int(kernel - operands),
        "collective": counted_bytes - int(kernel),
    }
