"""Deal the ordered steps to their thread blocks, and write the dependencies between blocks."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from archmodel.collectives.compiler.fusion import step_kind
from archmodel.collectives.compiler.graph import Instruction
from archmodel.collectives.compiler.placement import BlockName, Blocks, block_order, name_of
from archmodel.collectives.program import Block, Dependency, Kind, Rank, Step

Waits = dict[Instruction, list[Instruction]]


def ranks(
    order: list[Instruction],
    blocks: Blocks,
    scratch_chunks: Sequence[int],
    *,
    prune: bool,
    hoist: bool,
) -> tuple[Rank, ...]:
    shares: list[list[Instruction]] = [[] for _ in scratch_chunks]
    for step in order:
        shares[step.rank].append(step)
    return tuple(
        Rank(_RankEmitter(steps, blocks, len(shares)).blocks(prune, hoist), scratch)
        for steps, scratch in zip(shares, scratch_chunks, strict=True)
    )


class _RankEmitter:
    def __init__(self, order: list[Instruction], blocks: Blocks, gpus: int) -> None:
        self._order = order
        self._time = {step: time for time, step in enumerate(order)}
        self._step_of = {part: step for step in order for part in step.parts}
        self._home: dict[Instruction, BlockName] = {}
        self._steps: dict[BlockName, list[Instruction]] = defaultdict(list)
        for step in order:
            self._home[step] = self._choose_block(step, blocks)
            self._steps[self._home[step]].append(step)
        names = sorted(self._steps, key=lambda name: block_order(name, gpus))
        self._numbers = {name: number for number, name in enumerate(names)}

    def _needs(self, step: Instruction) -> list[Instruction]:
        """The latest first."""
        earlier = {self._step_of[one] for one in step.after}
        return sorted(earlier, key=self._time.__getitem__, reverse=True)

    def _choose_block(self, step: Instruction, blocks: Blocks) -> BlockName:
        name = name_of(step, step.channel)
        if aliases := name.aliases():
            return blocks.get(aliases[0], name)
        # Local work goes straight behind a step that it needs, which saves a wait. Failing
        # that, it goes to a block of its own, where it holds up no transfer.
        behind = (one for one in self._needs(step) if self._steps[self._home[one]][-1] is one)
        return next((self._home[one] for one in behind), name)

    def _waits(self, prune: bool) -> Waits:
        waits: Waits = {}
        known: dict[BlockName, dict[BlockName, int]] = defaultdict(dict)  # a vector clock each
        clock_at: dict[Instruction, dict[BlockName, int]] = {}
        for step in self._order:
            home = self._home[step]
            clock = dict(known[home]) if prune else {}
            clock[home] = self._time[step]
            waits[step] = []
            for need in self._needs(step):
                if clock.get(self._home[need], -1) < self._time[need]:
                    waits[step].append(need)
                    implied = clock_at[need] if prune else {self._home[need]: self._time[need]}
                    for name, time in implied.items():
                        clock[name] = max(clock.get(name, -1), time)
            known[home] = clock_at[step] = clock
        return waits

    def _hoist(self, waits: Waits, awaited: set[Instruction]) -> None:
        """No other block sees the middle of such a run, so waiting earlier cannot deadlock."""
        for steps in self._steps.values():
            for later, earlier in itertools.pairwise(reversed(steps)):
                if _same_sum(earlier, later) and earlier not in awaited:
                    both = sorted(waits[earlier] + waits[later], key=self._time.__getitem__)
                    waits[earlier] = list({self._home[one]: one for one in both}.values())
                    waits[later] = []

    def blocks(self, prune: bool, hoist: bool) -> tuple[Block, ...]:
        waits = self._waits(prune)
        if hoist:
            self._hoist(waits, set().union(*waits.values()))
        awaited = set().union(*waits.values())
        position = {}
        for name, steps in self._steps.items():
            ends = itertools.accumulate(max(1, len(waits[step])) for step in steps)
            for step, end in zip(steps, ends, strict=True):
                position[step] = Dependency(self._numbers[name], end - 1)

        def lower(step: Instruction) -> Iterator[Step]:
            dependencies = sorted(position[one] for one in waits[step])
            yield from (Step(Kind.NOP, count=0, after=other) for other in dependencies[:-1])
            yield Step(
                step_kind(step),
                step.source,
                step.destination if step.stores else None,
                step.operation.count,
                dependencies[-1] if dependencies else None,
                signals=step in awaited,
            )

        return tuple(
            Block(
                *name.peers,
                name.channel or 0,
                tuple(lowered for step in self._steps[name] for lowered in lower(step)),
            )
            for name in self._numbers
        )


def _same_sum(first: Instruction, second: Instruction) -> bool:
    return (
        first.kind is second.kind is Kind.REDUCE
        and first.destination == second.destination
        and first.operation.count == second.operation.count
    )
