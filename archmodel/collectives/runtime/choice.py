"""What the library runs for one call: the algorithm, the protocol and the channels."""

from math import gcd
from typing import NamedTuple

from archmodel.collectives import library
from archmodel.collectives.library import RAIL_TREES, RINGS, SEND_RECEIVE
from archmodel.collectives.program import Program
from archmodel.collectives.runtime.in_switch import IN_SWITCH, check_switch
from archmodel.collectives.tuner import Tuner
from archmodel.errors import NotApplicableError
from archmodel.machine import Machine, usage
from archmodel.machine.collective import MULTIMEM, for_gpus
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER

# NCCL's defaults.
LL_CHANNEL_BYTES = 4 << 10  # a channel for each so many: of a ring's chunk, or of a tree's buffer
PEER_CHANNEL_BYTES = 64 << 10  # likewise, of what goes to one peer
PEER_LL_BYTES = 16 << 10  # up to which a message to one peer takes LL

_GATHERS_OR_SUMS = ALL_REDUCE, REDUCE_SCATTER, ALL_GATHER


class Choice(NamedTuple):
    algorithm: str
    protocol: str | None  # only kernels with FIFOs have one
    channels: int  # the most thread blocks


def choose(
    machine: Machine,
    collective: str,
    gpus: int,
    size_bytes: int,
    *,
    engine: str = "sm",
    algorithm: str | None = None,
    protocol: str | None = None,
    group: bool = False,
) -> Choice:
    """Fill in what neither the caller nor the config names. A `group` is only some of the GPUs."""
    settings, channels = machine.collective, for_gpus(machine.collective.channels, gpus)
    algorithms = [algorithm or algorithm_for(machine, collective, engine, 0 if group else gpus)]
    if engine != "sm" or gpus == 1:
        return Choice(algorithms[0], None, channels)
    usage.note("library kernel")
    nodes = 1 if group else -(-gpus // (machine.nodes.gpus_per_node or gpus))
    tuner = None
    if settings.tuner.ring_gb_per_s:
        tuner = Tuner(machine, collective, gpus, nodes, size_bytes)
        channels = min(channels, tuner.network_channels or channels)
    if algorithms == [SEND_RECEIVE]:
        return _between_peers(gpus, size_bytes, protocol, channels)

    protocols = [protocol] if protocol else settings.protocols_for(gpus, size_bytes)
    is_free = not (algorithm or group) and settings.algorithm == "auto"
    if tuner and is_free and collective == ALL_REDUCE and algorithms[0] in RINGS:
        if nodes > 1 and gpus % (machine.nodes.gpus_per_node or gpus) == 0:
            algorithms.append(RAIL_TREES)
        elif nodes == 1 and machine.switch.reduces and not protocol and "Simple" in protocols:
            algorithms.append(IN_SWITCH)
    options = [(one, other) for one in algorithms for other in protocols]
    algorithm, protocol = min(options, key=lambda o: _estimate_us(tuner, *o) if tuner else 0)
    if algorithm == IN_SWITCH:
        most = channels if settings.library == MULTIMEM else settings.in_switch.channels
        return Choice(algorithm, None, min(channels, most))
    if tuner and protocol == "LL":
        share_bytes = size_bytes if algorithm == RAIL_TREES else size_bytes // gpus
        channels = max(min(channels, share_bytes // LL_CHANNEL_BYTES), 1)
    return Choice(algorithm, protocol, channels)


def _estimate_us(tuner: Tuner, algorithm: str, protocol: str) -> float:
    """An algorithm that NCCL lacks takes the protocol that a ring would."""
    if algorithm == IN_SWITCH:
        return tuner.switch_us()
    return tuner.tree_us(protocol) if algorithm == RAIL_TREES else tuner.ring_us(protocol)


def _between_peers(gpus: int, size_bytes: int, protocol: str | None, channels: int) -> Choice:
    """Sends and receives have a power of two of channels, which the peers share equally."""
    channels, peer_bytes = _power_of_two(channels), -(-size_bytes // gpus)
    parts = min(max(channels // _power_of_two(gpus), 1), -(-peer_bytes // PEER_CHANNEL_BYTES))
    protocol = protocol or ("LL" if peer_bytes <= PEER_LL_BYTES else "Simple")
    return Choice(SEND_RECEIVE, protocol, max(min(channels, parts * gpus), 1))


def _power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def algorithm_for(machine: Machine, collective: str, engine: str = "sm", gpus: int = 0) -> str:
    """`collective.algorithm` where the collective has it, and else the one that fills the links.

    At some sizes `choose` finds a better one. `gpus` is the size of the whole machine, if all of it
    takes part.
    """
    usage.note("algorithm")
    settings, topology = machine.collective, machine.link.topology
    chosen, gathers_or_sums = settings.algorithm, collective in _GATHERS_OR_SUMS
    if chosen != "auto" and (gathers_or_sums or chosen not in (*RINGS, IN_SWITCH)):
        return chosen
    if not gathers_or_sums:
        return settings.all_to_all if (collective, engine) == (ALL_TO_ALL, "sm") else "direct"
    if engine == "sm" and settings.library == MULTIMEM:
        return IN_SWITCH
    per_node = machine.nodes.gpus_per_node or gpus
    if engine == "sm" and 1 < per_node < gpus and gpus % per_node == 0:
        return "rails"  # as NCCL: one ring would use one network card of each node
    one_hop = topology == "mesh" or (topology == "switch" and engine != "sm")
    return "direct" if one_hop else "ring"


def programs_for(
    machine: Machine,
    collective: str | Program,
    gpus: int,
    algorithm: str,
    engine: str = "sm",
    adds: bool = False,
) -> list[Program]:
    """What runs, one after the other."""
    if isinstance(collective, Program):
        collective.require_gpus(gpus)
        if engine != "sm":
            raise NotApplicableError(f"{collective.name} is a program for compute units")
        return [collective]
    if gpus == 1:
        return []
    if algorithm == IN_SWITCH:
        check_switch(machine, collective, gpus)
        return []
    fused = algorithm in RINGS and engine == "sm" and machine.collective.fuse_all_reduce
    if collective == ALL_REDUCE and algorithm in (*RINGS, "direct") and not fused:
        halves = REDUCE_SCATTER, ALL_GATHER
        return [programs_for(machine, half, gpus, algorithm, engine, adds)[0] for half in halves]
    if (collective, algorithm) == (REDUCE_SCATTER, "direct") and not adds:
        algorithm = "all-pairs"  # one pass sums all that has arrived
    strides: tuple[int, ...] = (1,)
    if algorithm == "ring" and machine.link.topology == "mesh":
        strides = tuple(stride for stride in range(1, gpus) if gcd(stride, gpus) == 1)
    per_node = machine.nodes.gpus_per_node
    return [library.for_plans(collective, algorithm, gpus, gpus_per_node=per_node, strides=strides)]


def is_symmetric(
    machine: Machine,
    collective: str | Program,
    gpus: int,
    size_bytes: int,
    chunk_bytes: int,
    algorithm: str | None = None,
) -> bool:
    """Whether one GPU can stand for all. So it can for any part of the buffer, too."""
    name = collective if isinstance(collective, str) else collective.collective
    algorithm = choose(machine, name, gpus, size_bytes, algorithm=algorithm).algorithm
    programs = programs_for(machine, collective, gpus, algorithm)
    return size_bytes == gpus * chunk_bytes and all(program.is_symmetric for program in programs)
