"""Put all steps in one order, by running them against FIFOs of the protocol's depth.

Every block runs its steps in that order. So sends meet the right receives, and the program
cannot deadlock as long as each step is one message.
"""

import heapq
from collections import defaultdict, deque

from archmodel.collectives.compiler.graph import Instruction, heights
from archmodel.collectives.program import Connection


def schedule(instructions: list[Instruction], capacity: int, reorder: bool) -> list[Instruction]:
    """The steps in order. A fused send is not listed; it is its receive's `forward`."""
    patient: set[Instruction] = set()  # sends that hold back until their receiver is ready
    while True:
        run = _Run(instructions, patient, capacity, reorder)
        stuck = [fifo[0] for fifo in run.fifos.values() if fifo]
        if not stuck:
            return run.order
        # The written order, unfused, always runs. Each repair is a move towards it.
        if early := [receive.partner for receive in stuck if run.unmet[receive]]:
            patient.update(early)
            for one in instructions:
                if one.forward in patient:
                    one.forward = None
        else:  # fused steps wait for room in one another's FIFOs
            min(stuck, key=lambda receive: receive.number).forward = None


class _Run:
    """List scheduling: of the steps that can run, the one nearest the start goes first."""

    def __init__(
        self,
        instructions: list[Instruction],
        patient: set[Instruction],
        capacity: int,
        reorder: bool,
    ) -> None:
        self.order: list[Instruction] = []
        self.fifos: dict[Connection, deque[Instruction]] = defaultdict(deque)
        self._capacity = capacity
        self._relayed = {one.connection for one in instructions if one.forward}
        step_of = {one.forward: one for one in instructions if one.forward}
        steps = [one for one in instructions if one not in step_of]
        needs = {}
        for step in steps:
            earlier = step.after | step.partner.after if step in patient else step.after
            earlier = earlier | {step.partner} if step.kind.receives else earlier
            needs[step] = {step_of.get(one, one) for one in earlier}
        self.unmet = {step: len(needs[step]) for step in steps}
        self._run(needs, _priorities(instructions, needs, reorder))

    def _run(
        self,
        needs: dict[Instruction, set[Instruction]],
        priority: dict[Instruction, tuple[int, ...]],
    ) -> None:
        followers = defaultdict(list)
        for step, earlier in needs.items():
            for one in earlier:
                followers[one].append(step)
        ready = [(priority[step], step) for step in needs if not needs[step]]
        heapq.heapify(ready)
        parked = defaultdict(list)
        while ready:
            _, step = heapq.heappop(ready)
            if obstacle := self._obstacle(step):
                parked[obstacle].append(step)
                continue
            self.order.append(step)
            woken = []
            for part in step.parts:
                if part.kind.sends:
                    self.fifos[part.connection].append(part.partner)
                elif part.kind.receives:
                    self.fifos[part.connection].popleft()
                    woken += parked.pop(part.connection, [])
            for follower in followers[step]:
                self.unmet[follower] -= 1
                if not self.unmet[follower]:
                    woken.append(follower)
            for one in woken:
                heapq.heappush(ready, (priority[one], one))

    def _obstacle(self, step: Instruction) -> Connection | None:
        if step.kind.receives and self.fifos[step.connection][0] is not step:
            return step.connection
        last = step.parts[-1]
        if not last.kind.sends:
            return None
        # A new message leaves a slot free for fused steps, or a ring of them would fill up.
        reserved = last is step and last.connection in self._relayed
        is_full = len(self.fifos[last.connection]) + reserved >= self._capacity
        return last.connection if is_full else None


def _priorities(
    instructions: list[Instruction], needs: dict[Instruction, set[Instruction]], reorder: bool
) -> dict[Instruction, tuple[int, ...]]:
    if not reorder:
        return {step: (step.number,) for step in needs}
    height = heights(instructions)
    depth: dict[Instruction, int] = {}
    for step, earlier in needs.items():
        depth[step] = max((depth[one] + 1 for one in earlier), default=0)
    # At one depth, sends go first: they wait for no peer.
    return {
        step: (depth[step], step.kind.receives, -height[step.number], step.number) for step in needs
    }
