"""From a scale model's counts to estimates for the whole machine. Times stay as they are."""

from dataclasses import replace

import numpy as np

from archmodel.plan.outcome import Columns, GpuOutcome, Outcome

_CHANNEL_COUNTS = ("reads", "writes", "updates", "activates", "row_hits", "refreshes")


def scaled_back(outcome: Outcome, scale: int, channels: int) -> Outcome:
    """`channels` are the whole machine's."""
    return replace(outcome, gpus=tuple(_gpu(gpu, scale, channels) for gpu in outcome.gpus))


def _gpu(gpu: GpuOutcome, scale: int, channels: int) -> GpuOutcome:
    return replace(
        gpu,
        dram_bytes=gpu.dram_bytes * scale,
        sampled_dram_bytes=gpu.sampled_dram_bytes * scale,
        channels=_channels(gpu.channels, scale, channels),
        folded_requests=gpu.folded_requests * scale,
        cache={name: count * scale for name, count in gpu.cache.items()},
        switched_bytes=gpu.switched_bytes * scale,
        links=_bytes_times(gpu.links, scale),
        stages=_bytes_times(gpu.stages, scale),
        samples=_bytes_times(gpu.samples, scale),
    )


def _bytes_times(columns: Columns, scale: int) -> Columns:
    sizes = {name: np.multiply(columns[name], scale) for name in columns if name.endswith("_bytes")}
    return columns | sizes


def _channels(columns: Columns, scale: int, channels: int) -> Columns:
    """Each simulated channel stands for about S of the machine's, which share its counts."""
    simulated = len(columns["channel"])
    turn, model = np.divmod(np.arange(channels), simulated)
    sharing = np.bincount(model)[model]
    whole = {name: values[model] for name, values in columns.items()}
    for name in _CHANNEL_COUNTS:
        share, rest = np.divmod(np.multiply(whole[name], scale), sharing)
        whole[name] = share + (turn < rest)
    return whole | {"channel": np.arange(channels)}
