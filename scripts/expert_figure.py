"""Draw what each scheme gives a DeepSeek-V3 expert layer as routing grows uneven. Takes minutes."""

from pathlib import Path

import pandas as pd

import archmodel
from archmodel.results.figures.payoff import looks_of
from archmodel.results.figures.style import INK, new_figure, styled

GUIDE = Path(__file__).parents[1] / "docs" / "guide"
ROUTINGS = ("uniform", "zipf:0.5", "zipf:1", "zipf:1.5")
SCHEMES = ("serial", "t3", "fused", "cu-split")


def layer_times_us(routing: str) -> dict[str, float]:
    result = archmodel.model(
        GUIDE / "deepseek-v3.json",
        gpus=8,
        config="h200",
        dtype="fp8",
        tokens=2048,
        workloads="prompt",
        expert_parallel=True,
        routing=routing,
        schemes=SCHEMES,
        scale=8,
    )
    loads = result.experts.groupby("gpu")["visits"].sum()
    layer = result.chains[result.chains["chain"].str.contains("experts")]
    times_us = dict(zip(layer["scheme"], layer["time_us"], strict=True))
    whole = result.summary.set_index("scheme")["speedup"]
    return {"load": loads.max() / loads.mean(), "prompt under t3": whole["t3"], **times_us}


def draw(table: pd.DataFrame) -> None:
    figure = new_figure(2.8)
    times, gains = figure.subplots(1, 2)
    ticks = [f"{routing}\n{load:.2f}" for routing, load in table["load"].items()]
    times.plot(ticks, table["serial"] / 1000, color=INK, linewidth=0.8, label="serial")
    gains.axhline(1, color=INK, linewidth=0.8)
    for scheme, look in looks_of(SCHEMES[1:]).items():
        times.plot(ticks, table[scheme] / 1000, **look)
        gains.plot(ticks, table["serial"] / table[scheme], **look)
    times.set(ylabel="one layer's routed experts (ms)", ylim=0)
    gains.set(ylabel="speed-up over serial")
    for axes in (times, gains):
        axes.grid(axis="y")
    figure.supxlabel("routing, and the busiest GPU's load over the mean")
    figure.add_legend({}, times.get_lines())
    figure.savefig(GUIDE / "experts.png")


if __name__ == "__main__":
    table = pd.DataFrame([layer_times_us(routing) for routing in ROUTINGS], index=list(ROUTINGS))
    with styled():
        draw(table)
    speedups = table[list(SCHEMES[1:])].rdiv(table["serial"], axis=0)
    print(table[["load", "serial", "prompt under t3"]].join(speedups).round(2).to_string())
