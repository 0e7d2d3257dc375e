"""A request trace: reads and writes that go straight to the memory controllers."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from archmodel import limits

READ, WRITE, UPDATE = range(3)
MAX_MHZ = 1_000_000
MAX_ADDRESS = (1 << 63) - (1 << 20)  # a request's last byte must fit a signed word too

# One burst, which may enter its controller from DRAM cycle `cycle` on. Requests enter in order.
REQUEST = np.dtype([(name, np.int64) for name in ("address", "op", "cycle")])

# A request as its file states it, in the file's clock. A size of 0 means one burst.
RECORD = np.dtype([(name, np.int64) for name in ("address", "op", "cycle", "size_bytes")])

_BATCH_BURSTS = 1 << 18


class Memory(Protocol):
    """What the readers need to know of a machine's `[dram]` section."""

    @property
    def clock_mhz(self) -> float: ...
    @property
    def burst_bytes(self) -> int: ...
    @property
    def address_hash(self) -> str: ...
    def address_fields(self) -> Iterable[tuple[str, int]]: ...


class RequestCounts(NamedTuple):
    requests: int
    reads: int
    writes: int
    updates: int
    first_cycle: int
    last_cycle: int  # of the last request, which need not be the latest
    max_address: int


@dataclass(eq=False)
class RequestTrace:
    """Each pass streams the file anew, so its size does not matter."""

    name: str
    format: str
    source: Callable[[], Iterator[NDArray[np.void]]]  # of RECORD; at least one, and none empty
    clock_mhz: float | None = None  # that the cycles count; the DRAM's if None
    _totals: tuple[RequestCounts, str] | None = field(default=None, init=False, repr=False)

    def records(self) -> Iterator[NDArray[np.void]]:
        digest = hashlib.sha256(repr(float(self.clock_mhz or 0)).encode())
        ops, first_cycle, max_address = np.zeros(3, np.int64), None, 0
        for records in self.source():
            digest.update(records.astype(RECORD.newbyteorder("<"), copy=False).data)
            ops += np.bincount(records["op"], minlength=3)
            max_address = max(max_address, int(records["address"].max()))
            first_cycle = int(records["cycle"][0]) if first_cycle is None else first_cycle
            last_cycle = int(records["cycle"][-1])
            yield records
        reads, writes, updates = ops.tolist()
        counts = RequestCounts(
            int(ops.sum()), reads, writes, updates, first_cycle or 0, last_cycle, max_address
        )
        self._totals = counts, digest.hexdigest()

    def batches(self, dram: Memory) -> Iterator[NDArray[np.void]]:
        """The bursts that the requests cover on this memory, as arrays of REQUEST."""
        for records in self.records():
            most_bursts = int(records["size_bytes"].max()) // dram.burst_bytes + 1
            rows = max(_BATCH_BURSTS // most_bursts, 1)
            for start in range(0, len(records), rows):
                yield self._bursts(records[start : start + rows], dram)

    def counts(self) -> RequestCounts:
        return self._read_totals()[0]

    def content_hash(self) -> str:
        """SHA-256 of the requests. The file's name, format and encoding do not count."""
        return self._read_totals()[1]

    def _read_totals(self) -> tuple[RequestCounts, str]:
        if not self._totals:
            for _ in self.records():
                pass
        assert self._totals
        return self._totals

    def _bursts(self, records: NDArray[np.void], dram: Memory) -> NDArray[np.void]:
        offset = records["address"] % dram.burst_bytes
        count = (offset + np.maximum(records["size_bytes"], 1) - 1) // dram.burst_bytes + 1
        cycle = records["cycle"]
        if self.clock_mhz:
            cycle = np.ceil(cycle * dram.clock_mhz / self.clock_mhz)
            limits.REQUEST_CYCLES.check(int(min(cycle.max(), 1e30)), self.name)
        bursts = np.empty(count.sum(), REQUEST)
        nth = np.arange(len(bursts)) - np.repeat(np.cumsum(count) - count, count)
        bursts["address"] = np.repeat(records["address"] - offset, count) + nth * dram.burst_bytes
        bursts["op"] = np.repeat(records["op"], count)
        bursts["cycle"] = np.repeat(cycle, count)
        return bursts
