"""Cache policies. Each line has a rank, and unless a policy says otherwise the lowest goes."""

from enum import IntEnum
from typing import Annotated

from archmodel.engine.core.plug_in import FAILED, PlugIn, accept
from archmodel.engine.jit import Rows, Struct, call_address, inline


class LineView(Struct):
    """A look-up of one line. A policy may change `state`."""

    now: int  # look-ups so far, with this one
    cycle: int
    address: int
    set: int
    is_store: bool  # a write or an atomic
    is_communication: bool
    rank: int  # so far, on a hit
    state: Annotated[Rows[int], 1024]  # the policy's own, one set for each GPU


class Way(Struct):
    rank: int
    address: int
    dirty: bool
    busy: bool  # it awaits a fill, and cannot be the victim


class SetView(Struct):
    """A full set, of which at least one way is not busy. A policy may change the ranks."""

    ways: Rows[Way]
    line: LineView  # that needs the room


@inline
def most_recent(view: LineView) -> int:
    return view.now


@inline
def lowest_rank(view: SetView) -> int:
    best = -1
    for index in range(len(view.ways)):
        way = view.ways[index]
        if not way.busy and (best < 0 or way.rank < view.ways[best].rank):
            best = index
    return best


# SRRIP (Jaleel et al., ISCA 2010) with two bits. A rank is 3 less the re-reference prediction.
DISTANT, LONG, NEAR = 0, 1, 3


@inline
def srrip_on_fill(view: LineView) -> int:
    return LONG


@inline
def srrip_on_hit(view: LineView) -> int:
    return NEAR


@inline
def srrip_victim(view: SetView) -> int:
    """Age all lines until one is distant."""
    victim = lowest_rank(view)
    steps = view.ways[victim].rank
    for index in range(len(view.ways)):
        view.ways[index].rank = max(view.ways[index].rank - steps, DISTANT)
    return victim


ONLY_WRITTEN = -(1 << 62)  # puts a line below all that have been read


@inline
def stores_first_on_fill(view: LineView) -> int:
    """Output that is only written will not be read again soon, so it goes first."""
    return ONLY_WRITTEN + view.now if view.is_store else view.now


@inline
def stores_first_on_hit(view: LineView) -> int:
    return stores_first_on_fill(view) if view.rank < 0 else view.now


class Kind(IntEnum):
    LRU = 0
    SRRIP = 1
    STORES_FIRST = 2
    USER = 3  # as LRU, where the user gives no function


class CachePolicy(Struct):
    kind: int
    rank_on_fill: PlugIn
    rank_on_hit: PlugIn
    victim: PlugIn
    bypass: PlugIn
    shown: SetView


@inline
def _users_rank(plug_in: PlugIn, view: LineView) -> int:
    if plug_in.address:
        rank = call_address(plug_in.address, view)
        if accept(plug_in, rank, rank != FAILED):
            return rank
    return most_recent(view)


@inline
def rank_on_fill(policy: CachePolicy, view: LineView) -> int:
    if policy.kind == Kind.SRRIP:
        return srrip_on_fill(view)
    if policy.kind == Kind.STORES_FIRST:
        return stores_first_on_fill(view)
    return _users_rank(policy.rank_on_fill, view)


@inline
def rank_on_hit(policy: CachePolicy, view: LineView) -> int:
    if policy.kind == Kind.SRRIP:
        return srrip_on_hit(view)
    if policy.kind == Kind.STORES_FIRST:
        return stores_first_on_hit(view)
    return _users_rank(policy.rank_on_hit, view)


@inline
def victim(policy: CachePolicy, view: SetView) -> int:
    """A user's answer is not checked yet."""
    if policy.victim.address:
        return call_address(policy.victim.address, view)
    return srrip_victim(view) if policy.kind == Kind.SRRIP else lowest_rank(view)


@inline
def bypasses(policy: CachePolicy, view: LineView) -> bool:
    if not policy.bypass.address:
        return False
    answer = call_address(policy.bypass.address, view)
    return accept(policy.bypass, answer, 0 <= answer <= 1) and answer == 1
