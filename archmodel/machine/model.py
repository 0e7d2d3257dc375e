"""The validated, frozen description of a machine."""

from typing import Self

from pydantic import model_validator

from archmodel.machine.attention import AttentionLibrary
from archmodel.machine.blas import Blas
from archmodel.machine.chip import MAX_SECTORS_PER_LINE, Arbiter, Cache, Compute, Dma, Tracker
from archmodel.machine.collective import MULTIMEM, Collective
from archmodel.machine.costs import Costs
from archmodel.machine.dram import Dram
from archmodel.machine.energy import Energy
from archmodel.machine.experts import ExpertLibrary
from archmodel.machine.host import Host
from archmodel.machine.matmul import Matmul
from archmodel.machine.network import Link, Nodes, Switch, Uneven
from archmodel.machine.schemes import SchemeSections


class Machine(SchemeSections):
    name: str = "t3-paper"
    compute: Compute = Compute()
    cache: Cache = Cache()
    dram: Dram = Dram()
    arbiter: Arbiter = Arbiter()
    tracker: Tracker = Tracker()
    dma: Dma = Dma()
    link: Link = Link()
    switch: Switch = Switch()
    nodes: Nodes = Nodes()
    uneven: Uneven = Uneven()
    collective: Collective = Collective()
    experts: ExpertLibrary = ExpertLibrary()
    blas: Blas = Blas()
    attention: AttentionLibrary = AttentionLibrary()
    matmul: Matmul = Matmul()
    energy: Energy = Energy()
    host: Host = Host()
    costs: Costs = Costs()

    def is_symmetric(self, gpus: int) -> bool:
        """Whether every GPU sees the same machine, so that one can stand for all."""
        odd_ones = (self.uneven.slow_gpu, self.uneven.slow_link, self.uneven.late_gpu)
        one_node = (self.nodes.gpus_per_node or gpus) >= gpus
        return one_node and all(gpu is None for gpu in odd_ones)

    @model_validator(mode="after")
    def _check_sections_agree(self) -> Self:
        bursts = self.cache.line_bytes // self.dram.burst_bytes
        if not 1 <= bursts <= MAX_SECTORS_PER_LINE:
            raise ValueError(
                f"cache.line_bytes must be 1 to {MAX_SECTORS_PER_LINE} times dram.burst_bytes"
            )
        if self.dram.queue_entries < bursts:
            raise ValueError(f"dram.queue_entries must hold a cache line's {bursts} bursts")
        if self.switch.reduces and self.link.topology != "switch":
            raise ValueError("switch.reduces needs link.topology = 'switch'")
        if self.collective.library == MULTIMEM and not self.switch.reduces:
            raise ValueError("collective.library = 'multimem' needs switch.reduces")
        return self
