"""How NCCL picks an algorithm and a protocol: each has a line of time against size.

The lines only choose, and no reported time comes from them. Their constants are those of NCCL
2.29 (`src/graph/tuning.cc`); the ones that differ between GPUs are in `[collective.tuner]`.
"""

from typing import NamedTuple

from archmodel.machine import Machine
from archmodel.trace.model import ALL_REDUCE


class _Latencies(NamedTuple):
    """In microseconds."""

    start: float
    link_hop: float
    network_hop: float


_RING = {
    "LL": _Latencies(6.6, 0.6, 2.7),
    "LL128": _Latencies(14, 1.9, 4),
    "Simple": _Latencies(8.4, 3.4, 14),
}
_TREE = {
    "LL": _Latencies(6.8, 0.6, 5),
    "LL128": _Latencies(14, 1.25, 8.5),
    "Simple": _Latencies(8.4, 4, 14),
}
# The tenths of its rate that a tree is expected to reach, for sizes that double from 64 bytes.
_TREE_TENTHS = {
    "LL": (10, 10, 10, 10, 9, 8, 7, 7, 7, 7, 6, 5, 4, 4, 5, 6, 7, 8, 9),
    "LL128": (10, 10, 10, 10, 10, 9, 8, 8, 8, 7, 6, 6, 6, 6, 6, 6, 8, 9, 9, 9, 9),
    "Simple": (9, 9, 9, 9, 9, 9, 9, 8, 7, 6, 6, 5, 5, 5, 5, 6, 7, 8, 7, 7, 8, 9, 9),
}
_SWITCH_START_US, _SWITCH_EFFICIENCY = 25, 0.85
_CARD_EFFICIENCY, _NETWORK_LL_GB_PER_S = 0.96, 22.5
_SPLIT_CARD_GB_PER_S, _MOST_SPLIT_CARDS = 25, 4


class Tuner:
    """The estimates, in microseconds, for one call on `nodes` equal nodes."""

    def __init__(
        self, machine: Machine, collective: str, gpus: int, nodes: int, size_bytes: int
    ) -> None:
        self.settings, self.size_bytes = machine.collective.tuner, size_bytes
        self.gpus, self.nodes, self.width = gpus, nodes, gpus // nodes
        self.laps = 2 if collective == ALL_REDUCE else 1
        self.post_us = machine.nodes.post_ns / 1000
        self.bus_gb_per_s = self.settings.ring_gb_per_s or 0
        self.ll_gb_per_s = self.settings.ll_gb_per_s
        self.ll128_gb_per_s = self.settings.ll128_gb_per_s or float("inf")
        self.network_channels = None
        if nodes > 1:
            card_gb_per_s = _CARD_EFFICIENCY * machine.nodes.gb_per_s
            is_split = card_gb_per_s >= _SPLIT_CARD_GB_PER_S and self.width <= _MOST_SPLIT_CARDS
            paths = self.width * (2 if is_split else 1)
            self.bus_gb_per_s = min(self.bus_gb_per_s, self.width * card_gb_per_s)
            self.ll_gb_per_s = _NETWORK_LL_GB_PER_S
            self.ll128_gb_per_s = paths * self.settings.path_gb_per_s
            self.network_channels = 2 * paths

    def ring_us(self, protocol: str) -> float:
        latencies, hops = _RING[protocol], self.laps * (self.gpus - 1)
        link_us, crossings = latencies.link_hop, self.laps * (self.nodes - 1)
        if crossings:  # the proxy serves every step, not only those that leave the node
            link_us = max(link_us, self.post_us * (3 if protocol == "Simple" else 1))
        network_us = (_TREE[protocol] if self.width == 1 else latencies).network_hop
        latency_us = latencies.start + (hops - crossings) * link_us + crossings * network_us
        if crossings and self.laps == 2 and protocol == "Simple":
            latency_us *= 1.4
        gb_per_s = {
            "LL": min(self.ll_gb_per_s, self.bus_gb_per_s / 2),
            "LL128": min(self.ll128_gb_per_s, 0.92 * self.bus_gb_per_s),
            "Simple": self.bus_gb_per_s,
        }[protocol]
        return latency_us + self._ring_bytes() / gb_per_s / 1000

    def tree_us(self, protocol: str) -> float:
        latencies, levels = _TREE[protocol], self.nodes.bit_length() - 1
        way_up_us = (self.width - 1) * latencies.link_hop + levels * latencies.network_hop
        gb_per_s = 0.92 * self.bus_gb_per_s
        gb_per_s = {
            "LL": min(self.ll_gb_per_s, gb_per_s / 3.8),
            "LL128": min(self.ll128_gb_per_s, gb_per_s * 15 / 16),
            "Simple": gb_per_s,
        }[protocol]
        tenths, doublings = _TREE_TENTHS[protocol], (self.size_bytes >> 6).bit_length() - 1
        gb_per_s *= tenths[doublings] / 10 if 0 <= doublings < len(tenths) else 1
        gb_per_s *= 0.85 if self.width == 1 else 1  # one GPU serves its parent and both children
        return latencies.start + 2 * way_up_us + 2 * self.size_bytes / gb_per_s / 1000

    def switch_us(self) -> float:
        """Of an all-reduce. The other collectives gain nothing from the switch."""
        if not self.settings.switch_gb_per_s:
            return float("inf")
        most = 2 * _SWITCH_EFFICIENCY * self.bus_gb_per_s * (self.gpus - 1) / self.gpus
        gb_per_s = min(most, self.gpus * self.settings.switch_gb_per_s)
        return _SWITCH_START_US + self._ring_bytes() / gb_per_s / 1000

    def _ring_bytes(self) -> float:
        return self.size_bytes * self.laps * (self.gpus - 1) / self.gpus
