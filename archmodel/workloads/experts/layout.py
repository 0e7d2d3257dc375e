"""Where a routing puts each token on each GPU, and who sends it there.

A *visit* is a token at one expert: a row of that GPU's grouped GEMMs. A *copy* is a token on one
GPU, however many of its experts are there. Ranks are ordered from each GPU's own point of view,
so that a symmetric routing gives every GPU the same layout.
"""

import hashlib
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from archmodel.workloads.experts.routing import NO_EXPERT, Indices, Routing

DIRECT = -1  # the `relay` of a copy that comes straight from its home


class Visits(NamedTuple):
    """Sorted by GPU, and then by row."""

    gpu: Indices
    row: Indices
    copy: Indices


class Copies(NamedTuple):
    """Sorted by GPU, and then by slot."""

    gpu: Indices
    slot: Indices
    home: Indices  # the GPU whose token it is
    position: Indices  # among that GPU's tokens
    token: Indices  # among all tokens


class Hops(NamedTuple):
    """For each copy, where it comes from. Its result goes back the same way."""

    sender: Indices  # a GPU
    relay: Indices  # the copy on that GPU, or DIRECT
    forwards: NDArray[np.bool_]  # whether it is the relay of others


class Layout:
    def __init__(self, routing: Routing) -> None:
        self.routing, self.gpus, self.tokens = routing, routing.gpus, routing.tokens
        gpus, tokens, chosen = self.gpus, self.tokens, routing.choices != NO_EXPERT
        (home, index, _), expert = np.nonzero(chosen), routing.choices[chosen]
        # [gpu, its expert]: the rows of each group of a grouped GEMM
        self.groups = np.bincount(expert, minlength=routing.experts).reshape(gpus, -1)
        gpu = expert // self.groups.shape[1]
        turn = (home - gpu) % gpus
        keys, copy = np.unique((gpu * tokens + index) * gpus + turn, return_inverse=True)
        order = np.argsort((expert * gpus + turn) * tokens + index)
        self.visits = Visits(gpu[order], places_in(gpu[order]), copy[order])
        gpu, index, turn = np.unravel_index(keys, (gpus, tokens, gpus))
        home = (gpu + turn) % gpus
        self.copies = Copies(gpu, places_in(gpu), home, index, home * tokens + index)

    @cached_property
    def rows(self) -> Indices:
        """Of each GPU."""
        return self.groups.sum(axis=1)

    @cached_property
    def digest(self) -> str:
        choices = np.ascontiguousarray(self.routing.choices, "<i8")
        return hashlib.sha256(str(choices.shape).encode() + choices.tobytes()).hexdigest()

    def hops(self, gpus_per_node: int | None) -> Hops:
        """With nodes, a token enters each at one of its own GPUs there, which passes it on.

        That GPU is the first from the home's own place in its node on.
        """
        copies, size = self.copies, gpus_per_node or self.gpus
        node = copies.gpu // size
        far = np.flatnonzero(node != copies.home // size)
        entry = copies.token[far] * self.gpus + node[far]
        order = np.lexsort(((copies.gpu - copies.home)[far] % size, entry))
        far, place = far[order], places_in(entry[order])
        relay = np.full(len(node), DIRECT)
        relay[far] = np.where(place, far[np.arange(len(far)) - place], DIRECT)
        forwards = np.bincount(relay[relay != DIRECT], minlength=len(node)) > 0
        return Hops(np.where(relay == DIRECT, copies.home, copies.gpu[relay]), relay, forwards)


def places_in(owners: Indices) -> Indices:
    """For each entry of a sorted array, how many equal ones come before it."""
    return np.arange(len(owners)) - np.searchsorted(owners, owners)


def numbered(owners: Indices, *keys: NDArray[np.generic]) -> Indices:
    """Each entry's place among those of its owner, in the order of `keys`."""
    order = np.lexsort((*reversed(keys), owners))
    places = np.empty(len(owners), np.int64)
    places[order] = places_in(owners[order])
    return places
