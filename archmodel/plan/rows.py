"""Many tasks at once, as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass
class TaskRows:
    """`steps["task"]` and `accesses["step"]` count from 0."""

    tasks: NDArray[np.void]  # tasks released together start in this order
    steps: NDArray[np.void]
    accesses: NDArray[np.void]

    def select(self, chosen: ArrayLike) -> Self:
        """These tasks only, in this order. Steps and accesses keep their own order."""
        chosen = np.asarray(chosen, np.int64)
        position = np.full(len(self.tasks), -1)
        position[chosen] = np.arange(len(chosen))
        own = self.keep_steps(position[self.steps["task"]] >= 0)
        own.steps["task"] = position[own.steps["task"]]
        return replace(own, tasks=self.tasks[chosen])

    def keep_steps(self, kept: NDArray[np.bool_]) -> Self:
        accesses = self.accesses[kept[self.accesses["step"]]]
        accesses["step"] = (np.cumsum(kept) - 1)[accesses["step"]]
        return replace(self, tasks=self.tasks.copy(), steps=self.steps[kept], accesses=accesses)


def joined(parts: Sequence[TaskRows]) -> TaskRows:
    """Their tasks, one after another."""
    names = ("tasks", "steps", "accesses")
    whole = TaskRows(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))
    tasks, steps, accesses = ([len(getattr(part, name)) for part in parts] for name in names)
    whole.steps["task"] += np.repeat(np.cumsum(tasks) - tasks, steps)
    whole.accesses["step"] += np.repeat(np.cumsum(steps) - steps, accesses)
    return whole
