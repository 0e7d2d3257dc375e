"""What each kind of event sets off."""

from archmodel.engine.cache.access import access_memory, log_cached_data
from archmodel.engine.cache.lookup import look_up
from archmodel.engine.compute.counters import raise_counter
from archmodel.engine.compute.dispatch import dispatch
from archmodel.engine.compute.pipeline import advance, complete, free_window
from archmodel.engine.compute.ports import issue_batch
from archmodel.engine.compute.units import count_communication_wait
from archmodel.engine.core.batches import Role
from archmodel.engine.core.lists import give_back
from archmodel.engine.core.recorder import blame
from archmodel.engine.core.wheel import Happening
from archmodel.engine.gpu import Gpu
from archmodel.engine.jit import inline, kernel
from archmodel.engine.network.links import arrive, launch, reply, return_credits
from archmodel.engine.tracker import count_bytes, finish_refill
from archmodel.plan.tables import NONE, Op


@inline
def _trigger(gpu: Gpu, counter: int) -> None:
    if counter != NONE:
        raise_counter(gpu.compute, counter, 1)


@inline
def _memory_done(gpu: Gpu, item: int) -> None:
    batch = gpu.batches.rows[item]
    if batch.role == Role.REFILL:
        _trigger(gpu, finish_refill(gpu.tracker, batch.tile))
        give_back(gpu.batches.lists, item)
        return
    if batch.watched and batch.cached:
        log_cached_data(gpu.cache, batch)
    if batch.op != Op.READ:
        if batch.tile != NONE:
            _trigger(gpu, count_bytes(gpu.tracker, batch.tile, batch.size_bytes))
        if batch.counter != NONE:
            raise_counter(gpu.compute, batch.counter, batch.size_bytes)
    if batch.role == Role.REQUEST:
        reply(gpu.network, item)
        return
    if batch.op != Op.READ and batch.copied:
        free_window(gpu.compute, batch)
    complete(gpu.compute, batch)
    give_back(gpu.batches.lists, item)


@kernel
def _deliver(gpu: Gpu, item: int) -> None:
    batch = gpu.batches.rows[item]
    if batch.role == Role.REQUEST:
        access_memory(gpu.cache, item, NONE)
        return
    if batch.role == Role.SIGNAL:
        raise_counter(gpu.compute, batch.counter, batch.amount)
    else:
        own = gpu.batches.rows[batch.parent]
        own.pending -= 1
        if not own.pending:
            return_credits(gpu.network, own)
            unit = gpu.compute.units[gpu.compute.contexts[own.context].unit]
            count_communication_wait(unit, -1, gpu.wheel.now)
            complete(gpu.compute, own)
            give_back(gpu.batches.lists, batch.parent)
    give_back(gpu.batches.lists, item)


@inline
def handle(gpu: Gpu, happening: int, subject: int) -> None:
    if happening == Happening.ISSUE:
        finished = issue_batch(gpu.compute, subject >> 1, subject & 1)
        if finished:
            advance(gpu.compute, finished)
    elif happening == Happening.MEMORY_DONE:
        _memory_done(gpu, subject)
    elif happening == Happening.WAKE:
        advance(gpu.compute, subject)
    elif happening == Happening.RETRY:
        blame(gpu.dram.recorder, gpu.batches.rows[subject])
        look_up(gpu.cache, subject)
    elif happening == Happening.DISPATCH:
        dispatch(gpu.compute)
    elif happening == Happening.LAUNCH:
        launch(gpu.network, subject)
    elif happening == Happening.SENT:
        free_window(gpu.compute, gpu.batches.rows[subject])
    elif happening == Happening.DELIVER or arrive(gpu.network, subject):
        _deliver(gpu, subject)
