"""Counters, and the tasks and steps that wait for them."""

from typing import TYPE_CHECKING

from archmodel.engine.jit import I32, Struct, inline, kernel
from archmodel.engine.lists import NEVER, Queue, pop, push
from archmodel.engine.wheel import Happening, schedule

if TYPE_CHECKING:
    from archmodel.engine.state import Gpu


class Counter(Struct):
    value: int
    next_release: I32  # its tasks in `gpu.releases`, by rising level
    end_release: I32
    waiters: Queue  # running tasks
    lowest_level: int  # that any of them waits for


@inline
def ask_for_dispatch(gpu: "Gpu") -> None:
    if not gpu.dispatch_scheduled:
        gpu.dispatch_scheduled = True
        schedule(gpu.wheel, gpu.wheel.now, Happening.DISPATCH, 0)


@kernel
def wait_for_counter(gpu: "Gpu", number: int, level: int, item: int) -> None:
    counter, context = gpu.counters[number], gpu.contexts[item]
    counter.lowest_level = min(counter.lowest_level, level) if counter.waiters.head else level
    context.wait_counter = number
    context.wait_level = level
    push(gpu.context_lists, counter.waiters, item)


@kernel
def raise_counter(gpu: "Gpu", number: int, amount: int) -> None:
    counter = gpu.counters[number]
    counter.value += amount
    while counter.next_release < counter.end_release:
        index = gpu.releases[counter.next_release]
        task = gpu.tasks[index]
        if task.after_level > counter.value:
            break
        counter.next_release += 1
        task.released_cycle = gpu.wheel.now
        push(gpu.task_lists, gpu.pools[task.pool].ready, index + 1)
        ask_for_dispatch(gpu)

    if counter.waiters.head and counter.value >= counter.lowest_level:
        last, item = counter.waiters.tail, 0
        counter.lowest_level = NEVER
        while item != last:
            item = pop(gpu.context_lists, counter.waiters)
            level = gpu.contexts[item].wait_level
            if level <= counter.value:
                gpu.contexts[item].parked = False
                schedule(gpu.wheel, gpu.wheel.now, Happening.WAKE, item)
            else:
                counter.lowest_level = min(counter.lowest_level, level)
                push(gpu.context_lists, counter.waiters, item)
