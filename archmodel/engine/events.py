"""What each kind of event sets off."""

from archmodel.engine.batches import Role
from archmodel.engine.counters import raise_counter
from archmodel.engine.dispatch import dispatch
from archmodel.engine.jit import inline, kernel
from archmodel.engine.links import arrive, launch, reply, return_credits
from archmodel.engine.lists import give_back
from archmodel.engine.lookup import look_up
from archmodel.engine.memory import access_memory, log_cached_data
from archmodel.engine.pipeline import advance, complete, free_window
from archmodel.engine.ports import issue_batch
from archmodel.engine.state import Gpu
from archmodel.engine.tracker import count_bytes, finish_refill
from archmodel.engine.units import count_communication_wait
from archmodel.engine.wheel import Happening
from archmodel.plan.tables import NONE, Op, UnitKind


@inline
def _memory_done(gpu: Gpu, item: int) -> None:
    batch = gpu.batches[item]
    if batch.role == Role.REFILL:
        finish_refill(gpu, batch.tile)
        give_back(gpu.batch_lists, item)
        return
    if batch.watched and batch.cached:
        log_cached_data(gpu, batch)
    if batch.op != Op.READ:
        if batch.tile != NONE:
            count_bytes(gpu, batch.tile, batch.size_bytes)
        if batch.counter != NONE:
            raise_counter(gpu, batch.counter, batch.size_bytes)
    if batch.role == Role.REQUEST:
        reply(gpu, item)
        return
    if batch.op != Op.READ and gpu.units[gpu.contexts[batch.context].unit].kind == UnitKind.COPY:
        free_window(gpu, batch)
    complete(gpu, batch)
    give_back(gpu.batch_lists, item)


@kernel
def _deliver(gpu: Gpu, item: int) -> None:
    batch = gpu.batches[item]
    if batch.role == Role.REQUEST:
        access_memory(gpu, item)
        return
    if batch.role == Role.SIGNAL:
        raise_counter(gpu, batch.counter, batch.amount)
    else:
        own = gpu.batches[batch.parent]
        own.pending -= 1
        if not own.pending:
            return_credits(gpu, own)
            count_communication_wait(gpu.units[gpu.contexts[own.context].unit], -1, gpu.wheel.now)
            complete(gpu, own)
            give_back(gpu.batch_lists, batch.parent)
    give_back(gpu.batch_lists, item)


@inline
def handle(gpu: Gpu, happening: int, subject: int) -> None:
    if happening == Happening.ISSUE:
        finished = issue_batch(gpu, subject >> 1, subject & 1)
        if finished:
            advance(gpu, finished)
    elif happening == Happening.MEMORY_DONE:
        _memory_done(gpu, subject)
    elif happening == Happening.WAKE:
        advance(gpu, subject)
    elif happening == Happening.RETRY:
        look_up(gpu, subject)
    elif happening == Happening.DISPATCH:
        dispatch(gpu)
    elif happening == Happening.LAUNCH:
        launch(gpu, subject)
    elif happening == Happening.SENT:
        free_window(gpu, gpu.batches[subject])
    elif happening == Happening.DELIVER or arrive(gpu, subject):
        _deliver(gpu, subject)
