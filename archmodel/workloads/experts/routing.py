"""Which experts each token visits, and how that is drawn from a seed."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]
NO_EXPERT = -1  # a choice that was dropped, or that passes the token on unchanged


class Router(NamedTuple):
    experts: int
    active: int  # choices for each token
    groups: int = 1  # a token's experts lie in `active_groups` of so many equal groups
    active_groups: int = 1
    empty: int = 0  # further choices, numbered after the experts, that have no weights


@dataclass(frozen=True, eq=False)
class Routing:
    """GPU g holds the g-th run of `experts / gpus` experts."""

    choices: Indices  # [gpu, token, choice], each token's in rising order
    experts: int

    @property
    def gpus(self) -> int:
        return len(self.choices)

    @property
    def tokens(self) -> int:
        """Of one GPU."""
        return self.choices.shape[1]

    @property
    def is_symmetric(self) -> bool:
        """Whether every GPU's choices are GPU 0's, turned by its rank."""
        return np.array_equal(self.choices, _turned(self.choices[0], self.experts, self.gpus))


def balanced_routing(router: Router, gpus: int, tokens: int, seed: int) -> Routing:
    """Equal chances, drawn once and turned for each GPU. Experts differ in load; GPUs do not."""
    rng = np.random.default_rng(seed)
    first = _draw(router, np.zeros(router.experts + router.empty), tokens, rng)
    return Routing(_turned(first, router.experts, gpus), router.experts)


def zipf_routing(router: Router, gpus: int, tokens: int, seed: int, exponent: float) -> Routing:
    """The n-th most popular expert, which the seed picks, has the weight 1 / n ** exponent."""
    rng = np.random.default_rng(seed)
    log_weights = -exponent * np.log(1 + rng.permutation(router.experts + router.empty))
    choices = [_draw(router, log_weights, tokens, rng) for _ in range(gpus)]
    return Routing(np.stack(choices), router.experts)


def _draw(
    router: Router, log_weights: NDArray[np.float64], tokens: int, rng: np.random.Generator
) -> Indices:
    """The highest scores under Gumbel noise are a weighted draw without replacement."""
    scores = log_weights + rng.gumbel(size=(tokens, len(log_weights)))
    if router.active_groups < router.groups:
        group = np.arange(router.experts) * router.groups // router.experts
        firsts = np.searchsorted(group, np.arange(router.groups))
        best = np.maximum.reduceat(scores[:, : router.experts], firsts, axis=1)
        closed = best < np.sort(best, axis=1)[:, -router.active_groups, None]
        scores[:, : router.experts][closed[:, group]] = -np.inf
    chosen = np.argpartition(-scores, router.active - 1)[:, : router.active]
    return np.sort(np.where(chosen < router.experts, chosen, NO_EXPERT))


def _turned(choices: Indices, experts: int, gpus: int) -> Indices:
    turns = np.arange(gpus)[:, None, None] * (experts // gpus)
    return np.sort(np.where(choices == NO_EXPERT, NO_EXPERT, (choices + turns) % experts))
