"""The tables of `explain` in two or three sentences: what is read, why, and what to change."""

from collections.abc import Mapping

import pandas as pd

from archmodel.results.tables import GEMM_SOURCE, Run
from archmodel.units import format_size

NEGLIGIBLE = 0.01  # of the reads
_NAMED_OPERANDS = 2

Tables = Mapping[str, pd.DataFrame]


def findings(tables: Tables, run: Run) -> list[str]:
    reads = tables["reads"].groupby(["reader", "kind", "cause"], sort=False)["read_bytes"].mean()
    if not reads.sum():
        return ["The run reads nothing from DRAM.", "No cache or order could read less."]
    subject = _subject(run)
    kernel, rest = reads["kernel"], reads["collective"]
    what = _what(subject, kernel, tables["operands"])
    if rest.sum():
        what += f"; the collective reads {_size(rest.sum())} more"
    if reads[:, "re-read"].sum() < NEGLIGIBLE * reads.sum():
        return [f"{what}.", "Next to nothing is read twice, so no order or cache would read less."]
    return [f"{what}.", _why(kernel, rest, run), _cure(tables, run, reads.sum(), kernel.sum())]


def _subject(run: Run) -> str:
    if not run.plan:
        return "The trace reads"
    if len(run.plan.stages) > 1:
        return "The kernels read"
    return "The GEMM reads" if GEMM_SOURCE in run.plan.sources else "The kernel reads"


def _what(subject: str, kernel: pd.Series, operands: pd.DataFrame) -> str:
    own = operands[operands["kernel_read_bytes"] > 0].groupby("operand")
    totals = own[["kernel_read_bytes", "size_bytes"]].sum() / operands["gpu"].nunique()
    text = f"{subject} {_size(kernel.sum())} from DRAM"
    if not totals["size_bytes"].any():
        return f"{text}, {_size(kernel['first touch'].sum())} of it for the first time"
    totals = totals[totals["size_bytes"] > 0].nlargest(_NAMED_OPERANDS, "kernel_read_bytes")
    times = (totals["kernel_read_bytes"] / totals["size_bytes"]).sort_values(ascending=False)
    first, *others = (
        (name, "once" if round(count, 1) == 1 else f"{count:.1f} times")
        for name, count in times.items()
    )
    rates = " and ".join([" is read ".join(map(str, first)), *(f"{n} {t}" for n, t in others)])
    if (times.round(1) == 1).all():
        rates = "each is read once"
    elif times.min() > 1 and not kernel["re-read"].sum():
        rates = "DRAM is read in whole bursts"
    size = own["size_bytes"].sum().sum() / operands["gpu"].nunique()
    return f"{text} for {_size(size)} of operands, as {rates}"


def _why(kernel: pd.Series, rest: pd.Series, run: Run) -> str:
    if not run.plan:
        return "No cache stands before a request trace, so every repeated request reaches DRAM."
    cache, by_cause = _size(run.machine.cache.size), kernel["re-read"]
    copies = " (its parts hold copies)" * (run.machine.cache.homes > 1)
    causes = {
        f"the operands push one another out of the {cache} cache{copies}": by_cause["capacity"],
        "the output pushes them out": by_cause["output"],
        "the collective pushes them out": by_cause["collective"],
        "the collective fetches its data back from DRAM": rest["re-read"].sum(),
    }
    total = sum(causes.values())
    named = sorted(
        ((count, text) for text, count in causes.items() if count >= 2 * NEGLIGIBLE * total),
        reverse=True,
    )
    if len(named) == 1:
        parts = [f"because {named[0][1]}"]
    else:
        parts = [f"{count / total:.0%} because {text}" for count, text in named]
        parts[-1] = f"and {parts[-1]}"
    text = ", ".join(parts)
    if "pushes them" in text.partition("operands")[0]:
        text = text.replace("pushes them", "pushes the operands", 1)
    return f"{_size(total)} is read again{':' * (len(named) > 1)} {text}."


def _cure(tables: Tables, run: Run, total_bytes: float, kernel_bytes: float) -> str:
    curve, size = tables["capacity"].set_index("cache_bytes"), run.machine.cache.size
    if not run.plan:
        left = _size(curve["lru_read_bytes"][size])
        return f"A cache of {_size(size)} before it would leave about {left} (untimed)."
    orders, hardware = tables["orders"], _hardware(curve, size, NEGLIGIBLE * total_bytes)
    if order := _order(orders, NEGLIGIBLE * kernel_bytes):
        return "; ".join(filter(None, (order, hardware))) + "."
    if not hardware:
        return (
            "No order or larger cache helps, as these reads pass the cache by or lie too far apart."
        )
    if len(orders) > 1:
        return f"No other tile order was found to read less, but {hardware}."
    return f"{hardware[0].upper()}{hardware[1:]}."


def _order(orders: pd.DataFrame, least_bytes: float) -> str:
    if not len(orders):
        return ""
    best, current = orders.iloc[0], orders[orders["is_current"]].iloc[0]
    if (saved := current["read_bytes"] - best["read_bytes"]) < least_bytes:
        return ""
    slower = round(best["time_us"] / current["time_us"] - 1, 3)
    pace = f"{abs(slower):.1%} {'slower' if slower > 0 else 'faster'}" if slower else "as fast"
    return (
        f"The best change that needs no hardware is --order {best['order']}, "
        f"which saves {_size(saved)} and runs {pace} (simulated)"
    )


def _hardware(curve: pd.DataFrame, size: int, least_bytes: float) -> str:
    """The smallest cache that gives half of what any would, and the bound on a policy."""
    now, best = curve.loc[size]
    savings = now - curve.loc[curve.index > size, "lru_read_bytes"]
    savings = savings[savings >= max(least_bytes, savings.max() / 2)]
    parts = [
        f"a cache of {_size(larger)} would save about {_size(saved)}"
        for larger, saved in zip(savings.index[:1], savings, strict=False)
    ]
    if now - best >= least_bytes:
        verb = "" if parts else "would save "
        parts.append(f"a better replacement policy {verb}at most {_size(now - best)}")
    return f"{', and '.join(parts)} (untimed)" if parts else ""


def _size(size_bytes: float) -> str:
    number, unit = format_size(size_bytes).split()
    return f"{float(number):.{4 if float(number) >= 1000 else 3}g} {unit}"
