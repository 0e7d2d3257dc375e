"""`--routing`: from what the user wrote to a routing."""

import math
from dataclasses import dataclass, field
from pathlib import Path

from archmodel import limits
from archmodel.errors import InputError
from archmodel.io.paths import PathLike
from archmodel.machine import Machine
from archmodel.workloads.experts.routing import Router, Routing, balanced_routing, zipf_routing
from archmodel.workloads.experts.routing_file import read_routing

UNIFORM, ZIPF = "uniform", "zipf"
MOST_EXPONENT = 100


@dataclass(frozen=True)
class RoutingSource:
    gpus: int
    seed: int = 0
    exponent: float | None = None  # of a Zipf law
    path: Path | None = None
    _files: dict[Router, Routing] = field(default_factory=dict, compare=False)

    def __str__(self) -> str:
        if self.path:
            return self.path.name
        return UNIFORM if self.exponent is None else f"{ZIPF}:{self.exponent:g}"

    def recorded(self, router: Router) -> Routing | None:
        if self.path and router not in self._files:
            self._files[router] = read_routing(self.path, router, self.gpus)
        return self._files.get(router)

    def routing(self, router: Router, tokens: int, machine: Machine) -> Routing:
        """Turning a draw would break up the groups that keep a token to few nodes, so across
        nodes every GPU makes its own."""
        limits.CHOICES.check(router.active)
        limits.VISITS.check(self.gpus * tokens * router.active)
        if recorded := self.recorded(router):
            if recorded.tokens != tokens:
                raise InputError(
                    f"{self.path}: it routes {recorded.tokens} tokens for each of {self.gpus} "
                    f"GPUs, and this run has {tokens}"
                )
            return recorded
        if self.exponent is None and (machine.nodes.gpus_per_node or self.gpus) >= self.gpus:
            return balanced_routing(router, self.gpus, tokens, self.seed)
        return zipf_routing(router, self.gpus, tokens, self.seed, self.exponent or 0)


def routing_source(routing: PathLike, gpus: int, seed: int | None = None) -> RoutingSource:
    if seed is not None and not (isinstance(seed, int) and seed >= 0):
        raise InputError(f"--seed {seed}: it must be a whole number, 0 or more")
    kind, colon, text = str(routing).strip().lower().partition(":")
    if isinstance(routing, str) and kind == UNIFORM and not colon:
        return RoutingSource(gpus, seed or 0)
    if isinstance(routing, str) and kind == ZIPF:
        try:
            exponent = float(text)
        except ValueError:
            exponent = math.nan
        if not 0 <= exponent <= MOST_EXPONENT:
            raise InputError(
                f"--routing {routing[:40]}: zipf needs an exponent from 0 to {MOST_EXPONENT}, "
                "as in zipf:0.8"
            )
        return RoutingSource(gpus, seed or 0, exponent)
    path = Path(routing)
    if not (path.suffix or path.is_file()):
        raise InputError(f"--routing {str(routing)[:40]}: it must be uniform, zipf:S or FILE.csv")
    if seed is not None:
        raise InputError(f"--seed draws a routing, and {path} records one; leave one of them out")
    return RoutingSource(gpus, path=path)
