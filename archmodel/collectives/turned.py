"""What is alike on every rank is kept for rank 0 alone, so its size is linear in the ranks."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Share = TypeVar("Share")


class Turned(Sequence[Share]):
    """A share for each rank. `turn` makes rank r's when it is first asked for."""

    def __init__(self, gpus: int, turn: Callable[[int], Share]) -> None:
        self._ranks, self._turn = range(gpus), turn
        self._made: dict[int, Share] = {}

    def __len__(self) -> int:
        return len(self._ranks)

    def __getitem__(self, index: Any) -> Any:
        rank = self._ranks[index]
        if rank not in self._made:
            self._made[rank] = self._turn(rank)
        return self._made[rank]
