"""The one pool of threads. The engine releases the GIL, so threads fill the cores."""

import os
import sys
import threading
from collections.abc import Callable, Sequence
from contextvars import copy_context
from functools import partial
from multiprocessing.pool import ThreadPool
from typing import TypeVar

from archmodel.trace.checks import check_range

Item = TypeVar("Item")
Answer = TypeVar("Answer")
WAKE_SECONDS = 0.2  # an endless wait cannot be interrupted on every system


def available_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def cores_for(jobs: int | None) -> int:
    if jobs is not None:
        check_range("jobs", jobs, 1, 1 << 20)
    return min(jobs or sys.maxsize, available_cores())


def map_on_threads(
    work: Callable[[Item, threading.Event], Answer], items: Sequence[Item], workers: int
) -> list[Answer]:
    """`work` for each item. It raises KeyboardInterrupt once its event is set.

    The caller's thread only waits, so Ctrl-C works at once, even while Numba compiles.
    """
    cancel, answers = threading.Event(), {}

    def one(index: int) -> None:
        try:
            if not cancel.is_set():
                answers[index] = work(items[index], cancel)
        except KeyboardInterrupt:
            cancel.set()

    with ThreadPool(max(min(workers, len(items)), 1)) as pool:  # of daemons: leaving waits for none
        errors: list[BaseException] = []
        start = partial(pool.apply_async, error_callback=errors.append)
        try:
            # In the caller's context, so that the files that the work reads count as its inputs.
            for task in [start(copy_context().run, (one, index)) for index in range(len(items))]:
                while not (task.ready() or errors or cancel.is_set()):
                    task.wait(WAKE_SECONDS)
                if errors:
                    raise errors[0]
                if cancel.is_set():
                    raise KeyboardInterrupt
        finally:
            cancel.set()
    return [answers[index] for index in range(len(items))]
