"""A table while it is being built. A large plan is never held twice, nor as Python objects."""

import numpy as np
from numpy.typing import NDArray

ROWS_AS_TUPLES = 4096


class GrowingTable:
    """It grows by single rows or by whole arrays."""

    def __init__(self, dtype: np.dtype[np.void]) -> None:
        self._dtype = dtype
        self._arrays: list[NDArray[np.void]] = []
        self._rows: list[tuple[int, ...]] = []
        self.count = 0

    def append(self, row: tuple[int, ...]) -> int:
        self._rows.append(row)
        if len(self._rows) == ROWS_AS_TUPLES:
            self._pack()
        self.count += 1
        return self.count - 1

    def extend(self, rows: NDArray[np.void]) -> None:
        self._pack()
        self._arrays.append(rows)
        self.count += len(rows)

    def array(self) -> NDArray[np.void]:
        """All rows so far. The table goes on from this array, so changes to it last."""
        self._pack()
        whole, end = np.empty(self.count, self._dtype), self.count
        while self._arrays:
            rows = self._arrays.pop()
            whole[end - len(rows) : end] = rows
            end -= len(rows)
        self._arrays.append(whole)
        return whole

    def _pack(self) -> None:
        if self._rows:
            self._arrays.append(np.array(self._rows, self._dtype))
            self._rows = []


def sort_rows(rows: NDArray[np.void], keys: NDArray[np.int64]) -> NDArray[np.intp]:
    """In place, a column at a time; ties keep their order. Returns where each row came from."""
    order = np.argsort(keys, kind="stable")
    if (keys[1:] < keys[:-1]).any():
        for name in rows.dtype.names or ():
            rows[name] = rows[name][order]
    return order
