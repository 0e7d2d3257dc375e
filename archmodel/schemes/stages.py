"""A trace as a list of stages: each kernel, with the collective that feeds or follows it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from archmodel import limits
from archmodel.collectives.program import Program
from archmodel.errors import InputError, did_you_mean
from archmodel.schemes.footprint import touches
from archmodel.trace.model import (
    ALL_GATHER,
    ALL_REDUCE,
    COLLECTIVES,
    DISPATCH,
    LOAD,
    NO_COLLECTIVE,
    REDUCE_SCATTER,
    STORE,
    Extent,
    Kernel,
    Trace,
)

Collective = str | Program


@dataclass(frozen=True, eq=False)
class Stage:
    position: int
    kernel: Kernel
    collective: Collective = NO_COLLECTIVE
    buffer_bytes: int | None = None  # of an independent collective, if not the operand's
    # What other stages do to the bytes that the collective moves.
    writer: "Stage | None" = None  # the last one before it that writes them
    read_before: bool = False
    written_after: bool = False

    @property
    def kind(self) -> str:
        return kind_of(self.collective)

    @property
    def gathers(self) -> bool:
        """Whether the collective comes before the kernel."""
        return self.kind in (ALL_GATHER, DISPATCH)

    @property
    def reduces(self) -> bool:
        return self.kind in (ALL_REDUCE, REDUCE_SCATTER)

    @property
    def extent(self) -> Extent:
        """The kernel's operand that the collective moves."""
        extent = self.kernel.input if self.gathers else self.kernel.output
        assert extent
        return Extent(extent.address, self.buffer_bytes or extent.size_bytes)

    @property
    def gathers_sum(self) -> bool:
        """Whether it gathers what an earlier stage has reduced."""
        writer = self.writer
        return bool(self.gathers and writer and writer.reduces and writer.extent == self.extent)


def kind_of(collective: Collective) -> str:
    return collective.collective if isinstance(collective, Program) else collective


def stages_of(trace: Trace, collective: Collective | None = None) -> list[Stage]:
    """With the trace's own collectives, or else with this one alone.

    An all-gather then feeds the first kernel that has an input, and any other collective follows
    the last that has an output.
    """
    collectives: list[Collective] = [NO_COLLECTIVE] * len(trace.kernels)
    stated = {kernel.collective for kernel in trace.kernels} - {None, NO_COLLECTIVE}
    if collective is None or (isinstance(collective, str) and stated == {collective}):
        collectives = [kernel.collective or NO_COLLECTIVE for kernel in trace.kernels]
    elif collective != NO_COLLECTIVE:
        collectives[_position_of(trace, collective)] = collective
    stages = [
        Stage(i, *each) for i, each in enumerate(zip(trace.kernels, collectives, strict=True))
    ]
    communicating = [stage for stage in stages if stage.kind != NO_COLLECTIVE]
    if communicating and trace.gpus < 2:
        raise InputError(f"{trace.name}: {communicating[0].kind} needs at least 2 GPUs")
    for stage in communicating:
        limits.COLLECTIVE_BYTES.check(stage.extent.size_bytes, f"{trace.name}: its {stage.kind}")
    return _with_history(stages) if communicating and len(stages) > 1 else stages


def _position_of(trace: Trace, collective: Collective) -> int:
    kind = kind_of(collective)
    if isinstance(collective, str) and collective not in COLLECTIVES:
        raise InputError(f"unknown collective {collective}{did_you_mean(collective, COLLECTIVES)}")
    if any(kernel.collective not in (None, NO_COLLECTIVE) for kernel in trace.kernels):
        raise InputError(
            f"{trace.name}: its kernels name their own collectives; leave out --collective"
        )
    operand = "input" if kind == ALL_GATHER else "output"
    able = [i for i, kernel in enumerate(trace.kernels) if getattr(kernel, operand)]
    if not able:
        raise InputError(
            f"{trace.name}: no kernel declares an {operand} for the {kind}; use --collective none"
        )
    return able[0] if kind == ALL_GATHER else able[-1]


def _with_history(stages: Sequence[Stage]) -> list[Stage]:
    lows = np.array([stage.kernel.reach()[0].min(initial=1 << 62) for stage in stages])
    ends = np.array([stage.kernel.end_address for stage in stages])
    known = list(stages)
    for stage in stages:
        if stage.kind == NO_COLLECTIVE:
            continue
        extent, position = stage.extent, stage.position
        near = np.flatnonzero((lows < extent.end) & (ends > extent.address)).tolist()
        writers = [i for i in near if _writes(stages[i], extent)]
        earlier = [i for i in writers if i < position]
        known[position] = replace(
            stage,
            writer=stages[earlier[-1]] if earlier else None,
            read_before=any(
                touches(stages[i].kernel, extent, LOAD).any() for i in near if i < position
            ),
            written_after=any(i > position for i in writers),
        )
    return known


def _writes(stage: Stage, extent: Extent) -> bool:
    if stage.gathers and stage.extent.address < extent.end and extent.address < stage.extent.end:
        return True
    return bool(touches(stage.kernel, extent, STORE).any())
