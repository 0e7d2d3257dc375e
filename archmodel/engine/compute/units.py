"""Compute units, copy engines and the host: what holds tasks, and where their time goes."""

from enum import IntEnum
from typing import Annotated

from archmodel.engine.core.lists import NEVER, Queue
from archmodel.engine.core.wheel import TICK_BITS
from archmodel.engine.jit import Arena, Rows, Struct, inline
from archmodel.engine.network.topology import ticks_per_byte
from archmodel.machine.model import Machine
from archmodel.plan.tables import NONE, UnitKind

LOADS, STORES = 0, 1
GRAINS = 1 << 20  # in a slot, and in a unit's memory, so that tasks of any size can share them


class Activity(IntEnum):
    COMPUTING = 0
    MEMORY = 1
    COMMUNICATION = 2
    IDLE = 3


class Port(Struct):
    """Issues a unit's loads, or its stores, a batch at a time and oldest task first."""

    waiting: Queue
    credit_lines: int
    batch_lines: int
    free_tick: int
    ticks_per_byte: float
    scheduled: bool


class Unit(Struct):
    ports: Annotated[Rows[Port], 2]
    kind: int
    partition: int  # of the cache; NONE unless it is a compute unit
    slots: int  # these three in GRAINS
    used_slots: int
    used_memory: int  # shared memory and registers
    reserved_in_pass: int
    reserved_priority: int
    packet_bytes: int
    matrix_free_tick: int
    ticks_per_flop: float

    # A copy engine's bytes that are asked for and not yet sent.
    window_bytes: int
    unsent_bytes: int
    window_waiters: Queue

    tasks: int
    compute_tasks: int  # of the compute traffic class
    communication_waits: int  # tasks that wait for a counter, and batches out on links
    accounted_tick: int
    ticks: Annotated[Rows[int], 4]  # by Activity


def first_unit(machine: Machine, kind: int) -> int:
    """Units are numbered compute units first, then copy engines, the host and its proxy."""
    return sum((machine.compute.units, machine.dma.engines, 1)[:kind])


def make_units(arena: Arena, machine: Machine, rank: int) -> Rows[Unit]:
    compute, dma, link = machine.compute, machine.dma, machine.link
    speed = machine.uneven.gpu_speed(rank)
    matrix_speed = speed * compute.matrix_clock_mhz / compute.clock_mhz

    def port(lines: int, ticks: float) -> Port:
        batch_lines = min(compute.batch_lines, lines)
        return Port(credit_lines=lines, batch_lines=batch_lines, ticks_per_byte=ticks)

    def unit(kind: UnitKind, slots: int, loads: int, stores: int, ticks: float) -> Unit:
        return Unit(
            ports=(port(loads, ticks), port(stores, ticks)),
            kind=kind,
            partition=NONE,
            slots=min(slots * GRAINS, NEVER),
            packet_bytes=link.dma_packet_bytes if kind == UnitKind.COPY else link.packet_bytes,
            ticks_per_flop=(1 << TICK_BITS) / (compute.fp16_flops_per_cycle * matrix_speed),
            window_bytes=dma.window,
        )

    loads, stores = compute.loads_in_flight, compute.stores_in_flight
    issue_ticks = (1 << TICK_BITS) / compute.bytes_per_cycle
    window_lines = max(dma.window // machine.cache.line_bytes, 1)
    # A copy engine's stores are held back by its window and by the links' credits.
    engine = unit(
        UnitKind.COPY, dma.descriptors, window_lines, NEVER, ticks_per_byte(machine, dma.gb_per_s)
    )
    units = arena.records(
        Unit,
        [unit(UnitKind.COMPUTE, compute.workgroups, loads, stores, issue_ticks)] * compute.units
        + [engine] * dma.engines
        + [unit(UnitKind.HOST, NEVER, loads * compute.units, stores * compute.units, 0)]
        + [unit(UnitKind.PROXY, 1, loads, stores, 0)],
    )
    units.array["partition"][: compute.units] = machine.cache.partitions_of(compute.units)
    return units


@inline
def account(unit: Unit, now: int) -> None:
    """Put the time since the last call down to its cause. Call before the cause changes."""
    elapsed = (now << TICK_BITS) - unit.accounted_tick
    computing = min(max(unit.matrix_free_tick - unit.accounted_tick, 0), elapsed)
    if not (unit.tasks or unit.used_slots):
        cause = Activity.IDLE
    elif unit.communication_waits or not unit.compute_tasks:
        cause = Activity.COMMUNICATION
    else:
        cause = Activity.MEMORY
    unit.ticks[Activity.COMPUTING] += computing
    unit.ticks[cause] += elapsed - computing
    unit.accounted_tick += elapsed


@inline
def count_communication_wait(unit: Unit, change: int, now: int) -> None:
    account(unit, now)
    unit.communication_waits += change
