"""The kinds of policy: their keys, their built-in names, and the functions that a user may give."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from archmodel.engine.arbiter.state import Policy
from archmodel.engine.arbiter.views import ChannelView, KernelView
from archmodel.engine.cache import policies as cache
from archmodel.engine.dram import policies as dram


class Role(NamedTuple):
    """One function of a policy. The unit's struct has a `PlugIn` of the same name."""

    name: str
    view: Any
    answer: str | None  # what it must return, in words; None for nothing


class Kind(NamedTuple):
    key: str
    compiled_key: str
    built_in: Mapping[str, int]
    user: int
    roles: tuple[Role, ...]


ARBITER = Kind(
    "arbiter.policy",
    "arbiter.compiled",
    {
        "round-robin": Policy.ROUND_ROBIN,
        "priority": Policy.PRIORITY,
        "threshold": Policy.THRESHOLD,
        "adaptive": Policy.ADAPTIVE,
    },
    Policy.USER,
    (Role("policy", ChannelView, "a Choice"), Role("steer", KernelView, None)),
)
CACHE = Kind(
    "cache.policy",
    "cache.compiled",
    {"lru": cache.Kind.LRU, "srrip": cache.Kind.SRRIP, "stores-first": cache.Kind.STORES_FIRST},
    cache.Kind.USER,
    (
        Role("rank_on_fill", cache.LineView, "an integer of 64 bits"),
        Role("rank_on_hit", cache.LineView, "an integer of 64 bits"),
        Role("victim", cache.SetView, "the index of a way that is not busy"),
        Role("bypass", cache.LineView, "True or False"),
    ),
)
SCHEDULER = Kind(
    "dram.scheduler",
    "dram.compiled",
    {"fr-fcfs": dram.Scheduler.FR_FCFS, "fcfs": dram.Scheduler.FCFS},
    dram.Scheduler.USER,
    (Role("rank", dram.RequestView, f"a rank from 0 to {dram.RANKS - 1}"),),
)
PAGE = Kind(
    "dram.page_policy",
    "dram.compiled",
    {"open": dram.PagePolicy.OPEN, "closed": dram.PagePolicy.CLOSED},
    dram.PagePolicy.USER,
    (Role("close_after", dram.RowView, f"KEEP_OPEN or 0 to {dram.MAX_OPEN_CYCLES} cycles"),),
)
KINDS = (ARBITER, CACHE, SCHEDULER, PAGE)
