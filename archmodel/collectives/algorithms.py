"""The library's algorithms, in the chunk language.

Rank r owns share r of the buffer, and sends to lower ranks first. A block that serves one peer is
numbered by its distance from that peer, so that every rank's program has the same shape.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

from archmodel.collectives.language import Buffer, chunk
from archmodel.errors import NotApplicableError

MAX_SUMMING_BLOCKS = 8  # of all-pairs; the program's size grows with this times the ranks squared
MAX_CHANNELS = 32  # that every runtime allows


class Cluster(NamedTuple):
    gpus: int
    gpus_per_node: int
    strides: tuple[int, ...]  # a ring for each: rank r sends to r - stride
    folded: bool = False  # write only what concerns rank 0's share

    @property
    def owners(self) -> range:
        return range(1 if self.folded else self.gpus)

    @property
    def nodes(self) -> int:
        if self.gpus % self.gpus_per_node or not 1 < self.gpus_per_node < self.gpus:
            raise NotApplicableError(
                f"it needs two or more full nodes of several GPUs, not {self.gpus} GPUs in "
                f"nodes of {self.gpus_per_node}"
            )
        return self.gpus // self.gpus_per_node

    def pairs(self) -> Iterator[tuple[int, int, int]]:
        """(distance, sender, receiver) for every two ranks."""
        for distance in range(1, self.gpus):
            for sender in [distance] if self.folded else range(self.gpus):
                yield distance, sender, (sender - distance) % self.gpus


def _reduce_along(path: Sequence[int], buffer: Buffer, index: int, **hints: int) -> None:
    total = chunk(path[0], buffer, index)
    for rank in path[1:]:
        total = chunk(rank, buffer, index).reduce(total, **hints)


def _copy_along(path: Sequence[int], buffer: Buffer, index: int, **hints: int) -> None:
    result = chunk(path[0], buffer, index)
    for rank in path[1:]:
        result = result.copy(rank, buffer, index, **hints)


def _lap(ranks: Sequence[int], first: int) -> list[int]:
    """Once round a ring, downwards from `ranks[first]`."""
    return [ranks[(first - hop) % len(ranks)] for hop in range(len(ranks))]


def _strided_rings(cluster: Cluster) -> list[list[int]]:
    for stride in cluster.strides:
        if math.gcd(stride, cluster.gpus) != 1:
            raise NotApplicableError(f"a ring of stride {stride} misses some of the GPUs")
    hops = range(cluster.gpus)
    return [[hop * stride % cluster.gpus for hop in hops] for stride in cluster.strides]


def _rail_rings(cluster: Cluster) -> list[list[int]]:
    """Each ring leaves a node from another of its GPUs, so every network card carries one."""
    width, nodes = cluster.gpus_per_node, range(cluster.nodes)
    return [
        [node * width + (rail + hop) % width for node in nodes for hop in range(width)]
        for rail in range(width)
    ]


def _round_rings(cluster: Cluster, rings: list[list[int]], buffer: Buffer, reduces: bool) -> None:
    """A ring is one block on each rank, and has one chunk of each share. Sums end at the owner."""
    along = _reduce_along if reduces else _copy_along
    for number, ring in enumerate(rings):
        for owner in cluster.owners:
            path = _lap(ring, ring.index(owner) - reduces)
            index = owner * len(rings) + number
            along(path, buffer, index, sendtb=number, recvtb=number, ch=number)


def ring_reduce(cluster: Cluster, buffer: Buffer) -> None:
    _round_rings(cluster, _strided_rings(cluster), buffer, reduces=True)


def ring_gather(cluster: Cluster, buffer: Buffer) -> None:
    _round_rings(cluster, _strided_rings(cluster), buffer, reduces=False)


def rails_reduce(cluster: Cluster, buffer: Buffer) -> None:
    _round_rings(cluster, _rail_rings(cluster), buffer, reduces=True)


def rails_gather(cluster: Cluster, buffer: Buffer) -> None:
    _round_rings(cluster, _rail_rings(cluster), buffer, reduces=False)


def direct_reduce(cluster: Cluster, buffer: Buffer) -> None:
    """The owner adds each peer's chunk as it receives it, one peer after another."""
    for distance, sender, owner in cluster.pairs():
        partial = chunk(sender, buffer, owner)
        chunk(owner, buffer, owner).reduce(partial, sendtb=distance, recvtb=distance)


def direct_gather(cluster: Cluster, buffer: Buffer, share: int = 1) -> None:
    for distance, owner, receiver in cluster.pairs():
        chunk(owner, buffer, owner * share, share).copy(receiver, sendtb=distance, recvtb=distance)


def all_pairs_share(cluster: Cluster) -> int:
    return min(cluster.gpus, MAX_SUMMING_BLOCKS)


def all_pairs_reduce(cluster: Cluster, buffer: Buffer) -> None:
    """The owner receives every peer's share into scratch, then each block sums one chunk."""
    share = all_pairs_share(cluster)
    for distance, sender, owner in cluster.pairs():
        partial = chunk(sender, buffer, owner * share, share)
        partial.copy(owner, "received", sendtb=distance, recvtb=distance)
    for owner in cluster.owners:
        for block in range(share):
            total = chunk(owner, buffer, owner * share + block)
            for index in range(block, (cluster.gpus - 1) * share, share):
                total.reduce(chunk(owner, "received", index), sendtb=block)


def all_pairs_gather(cluster: Cluster, buffer: Buffer) -> None:
    direct_gather(cluster, buffer, all_pairs_share(cluster))


def _powers_of_two(cluster: Cluster) -> list[int]:
    if cluster.gpus & (cluster.gpus - 1):
        raise NotApplicableError(f"it needs a power of two of GPUs, not {cluster.gpus}")
    return [1 << power for power in range(cluster.gpus.bit_length() - 1)]


def halving_reduce(cluster: Cluster, buffer: Buffer) -> None:
    """Each round, a rank keeps the half that holds its own chunk and sends away the other."""
    for size in reversed(_powers_of_two(cluster)):
        for rank in range(cluster.gpus):
            kept = rank - rank % size
            chunk(rank, buffer, kept, size).reduce(chunk(rank ^ size, buffer, kept, size))


def doubling_gather(cluster: Cluster, buffer: Buffer) -> None:
    for size in _powers_of_two(cluster):
        for rank in range(cluster.gpus):
            chunk(rank, buffer, rank - rank % size, size).copy(rank ^ size)


def double_tree(cluster: Cluster, buffer: Buffer) -> None:
    """Two binary trees, each with half the data. The leaves of one are inside the other."""
    for half, ranks in enumerate((range(cluster.gpus), range(cluster.gpus)[::-1])):
        edges = [(ranks[child], ranks[(child - 1) // 2]) for child in range(1, cluster.gpus)]
        for child, parent in reversed(edges):
            _reduce_along((child, parent), buffer, half, ch=half)
        for child, parent in edges:
            _copy_along((parent, child), buffer, half, ch=half)


def _binary_tree(count: int) -> list[tuple[int, int]]:
    """(child, parent), the lowest level first. Odd numbers are leaves, and 0 has one child."""
    edges = []
    for child in sorted(range(1, count), key=lambda number: number & -number):
        bit = child & -child
        above = child ^ bit | bit << 1
        edges.append((child, above if above < count else child ^ bit))
    return edges


def rail_trees(cluster: Cluster, buffer: Buffer) -> None:
    """NCCL's trees: a chain in each node, and a binary tree over the nodes.

    Each network card carries two, and a node that is inside the one is a leaf of the other. A
    node's first GPU sends to the parent node, and its second receives from the children.
    """
    width = cluster.gpus_per_node
    count = cluster.gpus // width if width == 1 else cluster.nodes
    nodes = list(range(count))
    second = nodes[1:] + nodes[:1] if count % 2 else nodes[::-1]
    for tree, (rail, order) in enumerate(product(range(width), (nodes, second))):
        chains = [[node * width + (rail + hop) % width for hop in range(width)] for node in order]
        joint = min(1, width - 1)
        edges = [edge for chain in chains for edge in pairwise(chain[joint:][::-1])]
        for child, parent in _binary_tree(count):
            edges += pairwise([*chains[child][joint::-1], chains[parent][joint]])
        edges += pairwise(chains[0][joint::-1])
        for child, parent in edges:
            _reduce_along((child, parent), buffer, tree, ch=tree)
        for child, parent in reversed(edges):
            _copy_along((parent, child), buffer, tree, ch=tree)


def hierarchical(cluster: Cluster, buffer: Buffer) -> None:
    """Reduce-scatter in each node, all-reduce across nodes, and all-gather in each node.

    Each phase has its own channels, so the tiles of a large chunk flow through as a pipeline.
    """
    width = cluster.gpus_per_node
    nodes = [range(node * width, (node + 1) * width) for node in range(cluster.nodes)]
    lanes = 2  # rings in a node, for each of the two phases there
    for owner in range(cluster.gpus):
        home, local = divmod(owner, width)
        lane = home % lanes
        rail = [node[local] for node in nodes]
        for node in nodes:
            _reduce_along(_lap(node, local - 1), buffer, owner, ch=lane)
        _reduce_along(_lap(rail, home - 1), buffer, owner, ch=2 * lanes)
        _copy_along(_lap(rail, home), buffer, owner, ch=2 * lanes)
        for node in nodes:
            _copy_along(_lap(node, local), buffer, owner, ch=lanes + lane)


def _keep_own(cluster: Cluster) -> None:
    for rank in cluster.owners:
        chunk(rank, Buffer.input, rank).copy(rank, Buffer.output, rank)


def direct_exchange(cluster: Cluster, buffer: Buffer) -> None:
    _keep_own(cluster)
    for distance, sender, receiver in cluster.pairs():
        message = chunk(sender, buffer, receiver)
        message.copy(receiver, Buffer.output, sender, sendtb=distance, recvtb=distance)


def paired_exchange(cluster: Cluster, buffer: Buffer) -> None:
    """NCCL's sends and receives: as `direct_exchange`, but the two go on side by side."""
    _keep_own(cluster)
    for distance, sender, receiver in cluster.pairs():
        hints = {"sendtb": 2 * distance, "recvtb": 2 * distance + 1, "ch": distance % MAX_CHANNELS}
        chunk(sender, buffer, receiver).copy(receiver, Buffer.output, sender, **hints)


def two_step_exchange(cluster: Cluster, buffer: Buffer) -> None:
    """One GPU collects all that its node has for a remote GPU, and sends it as one message."""
    width = cluster.gpus_per_node
    _keep_own(cluster)
    for node in range(cluster.nodes):
        senders = range(node * width, (node + 1) * width)
        for receiver in range(cluster.gpus):
            if receiver not in senders:
                relay, parcel = senders[receiver % width], f"for {receiver}"
                for sender in senders:
                    chunk(sender, buffer, receiver).copy(relay, parcel)
                chunk(relay, parcel, 0, width).copy(receiver, Buffer.output, senders[0])
        for sender in senders:
            for receiver in senders:
                if sender != receiver:
                    chunk(sender, buffer, receiver).copy(receiver, Buffer.output, sender)


def direct_next(cluster: Cluster, buffer: Buffer) -> None:
    for rank in range(cluster.gpus - 1):
        chunk(rank, buffer, 0).copy(rank + 1, Buffer.output)


def striped_next(cluster: Cluster, buffer: Buffer) -> None:
    """Between nodes, spread the buffer over all of a node's GPUs, and so over all its NICs."""
    width = cluster.gpus_per_node
    for rank in range(cluster.nodes * width - 1):
        following = rank + 1
        if following % width:
            chunk(rank, buffer, 0, width).copy(following, Buffer.output, ch=1)
            continue
        for index in range(width):
            stripe = chunk(rank, buffer, index)
            for relay in (following - width + index, following + index):
                if relay not in (rank, following):
                    stripe = stripe.copy(relay, "stripes")
            stripe.copy(following, Buffer.output, index)
