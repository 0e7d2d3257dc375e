"""The memory that holds a GPU's fetched tiles and its products on their way to C."""

from collections.abc import Callable
from dataclasses import dataclass, field

from archmodel.workloads.tables import ceil_div

ALIGNMENT_BYTES = 256  # as cudaMalloc's


def aligned(size_bytes: int) -> int:
    return ceil_div(size_bytes, ALIGNMENT_BYTES) * ALIGNMENT_BYTES


class PoolFullError(Exception):
    """No wait would make room."""


@dataclass(eq=False)
class Temporary:
    size_bytes: int
    is_product: bool
    last_operation: int
    offset: int = 0
    users: list[int] = field(default_factory=list)  # jobs, from the one that fills it
    closed: bool = False  # all its users are known

    @property
    def end(self) -> int:
        return self.offset + aligned(self.size_bytes)


class Pool:
    """First fit, in program order. Memory is reused by waiting for its last users."""

    def __init__(self, limit_bytes: int | None) -> None:
        self.limit_bytes = limit_bytes
        self.size_bytes = 0
        self.temporaries: list[Temporary] = []
        self._occupants: list[Temporary] = []  # those not yet wholly overwritten, oldest first

    def place(self, new: Temporary, is_finished: Callable[[Temporary], bool]) -> list[int]:
        """Give `new` its offset. Returns the jobs that must end before it is written.

        It goes over finished temporaries if it can, and else over the oldest of the others.
        """
        kept = [each for each in self._occupants if not (each.closed and is_finished(each))]
        while True:
            new.offset = 0
            for other in sorted(kept, key=lambda each: each.offset):
                if new.end <= other.offset:
                    break
                new.offset = max(new.offset, other.end)
            if self.limit_bytes is None or new.end <= self.limit_bytes:
                break
            oldest = next((each for each in kept if each.closed), None)
            if oldest is None:
                raise PoolFullError
            kept.remove(oldest)
        under = [e for e in self._occupants if e.offset < new.end and new.offset < e.end]
        for each in under:
            if new.offset <= each.offset and each.end <= new.end:
                self._occupants.remove(each)
        self._occupants.append(new)
        self.temporaries.append(new)
        self.size_bytes = max(self.size_bytes, new.end)
        return [job for each in under for job in each.users]
