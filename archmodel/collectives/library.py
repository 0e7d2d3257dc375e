"""The algorithms by name, compiled on demand."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from archmodel import limits
from archmodel.collectives import algorithms as written
from archmodel.collectives import compiler, language
from archmodel.collectives.algorithms import Cluster
from archmodel.collectives.program import Buffer, Program
from archmodel.collectives.source import Source
from archmodel.errors import InputError, NotApplicableError, did_you_mean
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER

DEFAULT_GPUS = 8
ALL_TO_NEXT = "all-to-next"  # each rank's input goes to the next rank's output
RINGS, RAIL_TREES, SEND_RECEIVE = ("ring", "rails"), "rail-trees", "send-receive"


class _Algorithm(NamedTuple):
    phases: tuple[Callable[[Cluster, Buffer], None], ...]
    chunks: Callable[[Cluster], int] = lambda cluster: cluster.gpus  # in the larger buffer


def _ring_chunks(cluster: Cluster) -> int:
    return cluster.gpus * len(cluster.strides)


def _rail_chunks(cluster: Cluster) -> int:
    return cluster.gpus * cluster.gpus_per_node


def _all_pairs_chunks(cluster: Cluster) -> int:
    return cluster.gpus * written.all_pairs_share(cluster)


_LIBRARY = {
    ALL_REDUCE: {
        "ring": _Algorithm((written.ring_reduce, written.ring_gather), _ring_chunks),
        "all-pairs": _Algorithm(
            (written.all_pairs_reduce, written.all_pairs_gather), _all_pairs_chunks
        ),
        "direct": _Algorithm((written.direct_reduce, written.direct_gather)),
        "halving-doubling": _Algorithm((written.halving_reduce, written.doubling_gather)),
        "tree": _Algorithm((written.double_tree,), lambda cluster: 2),
        "rails": _Algorithm((written.rails_reduce, written.rails_gather), _rail_chunks),
        RAIL_TREES: _Algorithm((written.rail_trees,), lambda cluster: 2 * cluster.gpus_per_node),
        "hierarchical": _Algorithm((written.hierarchical,)),
    },
    REDUCE_SCATTER: {
        "ring": _Algorithm((written.ring_reduce,), _ring_chunks),
        "all-pairs": _Algorithm((written.all_pairs_reduce,), _all_pairs_chunks),
        "direct": _Algorithm((written.direct_reduce,)),
        "halving-doubling": _Algorithm((written.halving_reduce,)),
        "rails": _Algorithm((written.rails_reduce,), _rail_chunks),
    },
    ALL_GATHER: {
        "ring": _Algorithm((written.ring_gather,), _ring_chunks),
        "direct": _Algorithm((written.direct_gather,)),
        "halving-doubling": _Algorithm((written.doubling_gather,)),
        "rails": _Algorithm((written.rails_gather,), _rail_chunks),
    },
    ALL_TO_ALL: {
        "direct": _Algorithm((written.direct_exchange,)),
        SEND_RECEIVE: _Algorithm((written.paired_exchange,)),
        "two-step": _Algorithm((written.two_step_exchange,)),
    },
    ALL_TO_NEXT: {
        "direct": _Algorithm((written.direct_next,), lambda cluster: 1),
        "striped": _Algorithm((written.striped_next,), lambda cluster: cluster.gpus_per_node),
    },
}
COLLECTIVES = tuple(_LIBRARY)
_ALIKE = ("ring", "direct", "all-pairs", "send-receive")


def algorithms(collective: str) -> tuple[str, ...]:
    if collective not in _LIBRARY:
        raise InputError(f"unknown collective {collective!r}{did_you_mean(collective, _LIBRARY)}")
    return tuple(_LIBRARY[collective])


def trace(
    collective: str,
    algorithm: str,
    gpus: int,
    *,
    protocol: str = "Simple",
    instances: int = 1,
    gpus_per_node: int | None = None,
    strides: tuple[int, ...] = (1,),
    folded: bool = False,
) -> Source:
    """An algorithm before compilation. `strides` gives a ring for each, as a mesh needs."""
    if algorithm not in (names := algorithms(collective)):
        raise InputError(
            f"{collective} has no algorithm {algorithm!r}{did_you_mean(algorithm, names)}"
        )
    if gpus < 1 or instances < 1:
        raise InputError(f"{gpus} GPUs and {instances} instances: each must be at least 1")
    limits.GPUS.check(gpus)
    name = f"{algorithm} {collective}"
    entry = _LIBRARY[collective][algorithm]
    cluster = Cluster(gpus, gpus_per_node or gpus, strides, folded)
    definition = _definition(collective, gpus, entry.chunks(cluster))
    tracer = language.FoldedProgram if folded else language.ChunkProgram
    try:
        with tracer(name, definition, instances, protocol) as program:
            for phase in entry.phases:
                phase(cluster, definition.layout.main_buffer)
    except NotApplicableError as error:
        raise NotApplicableError(f"{name}: {error}") from None
    return program.source()


@lru_cache(maxsize=32)
def build(
    collective: str, algorithm: str, gpus: int, *, fuse: bool = True, **options: Any
) -> Program:
    """An algorithm, compiled. `options` are those of `trace`."""
    source = trace(collective, algorithm, gpus, **options)
    return compiler.compile(source, [one for one in compiler.PASSES if fuse or one != "fusion"])


def for_plans(collective: str, algorithm: str, gpus: int, **options: Any) -> Program:
    """As `build`, but an algorithm that is alike on every rank is compiled for rank 0 alone."""
    folded = algorithm in _ALIKE and collective != ALL_TO_NEXT and gpus > 1
    return build(collective, algorithm, gpus, folded=folded, **options)


def _definition(collective: str, gpus: int, chunks: int) -> language.Collective:
    if collective == ALL_REDUCE:
        return language.AllReduce(gpus, chunks, inplace=True)
    if collective == REDUCE_SCATTER:
        return language.ReduceScatter(gpus, chunks // gpus, inplace=True)
    if collective == ALL_GATHER:
        return language.AllGather(gpus, chunks // gpus, inplace=True)
    if collective == ALL_TO_ALL:
        return language.AllToAll(gpus, chunks // gpus)
    return language.Custom(gpus, chunks, lambda rank, index: [(rank - 1, index)] if rank else None)
