"""Run a plan, or a list of requests, from Python."""

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from archmodel.engine.arbiter.demand import Demand, demands
from archmodel.engine.arbiter.state import follows_progress
from archmodel.engine.core.logs import Listener, empty_logs, make_logs
from archmodel.engine.dram.feed import Feed, feed_requests
from archmodel.engine.dram.state import make_controllers, make_room_for_requests
from archmodel.engine.gpu import make_room_in, make_system
from archmodel.engine.jit import Arena
from archmodel.engine.loop import ALL_WORK, EXCHANGE, run_system
from archmodel.engine.outcome import outcome_of, outcome_of_requests
from archmodel.engine.plug_ins.chosen import Policies, UserPolicy
from archmodel.engine.stages import count_stages
from archmodel.engine.stalls import raise_if_stalled
from archmodel.engine.untimed.surveyor import surveyors_of
from archmodel.machine.model import Machine
from archmodel.plan.checks import check_plan
from archmodel.plan.model import Plan
from archmodel.plan.outcome import Outcome
from archmodel.trace.requests import REQUEST

FEED_REQUESTS = 1 << 18


def _stop_if(cancel: threading.Event | None) -> None:
    if cancel and cancel.is_set():
        raise KeyboardInterrupt


class _Run:
    def __init__(
        self,
        plan: Plan,
        policy: UserPolicy | None,
        listeners: tuple[Listener | None, Listener | None],
        progress: Callable[[float], None] | None,
        cancel: threading.Event | None,
    ) -> None:
        self.arena, self.listeners, self.progress, self.cancel = (
            Arena(),
            listeners,
            progress,
            cancel,
        )
        self.policies = Policies(plan.machine, plan.policy, policy)
        self.system = make_system(self.arena, plan, make_logs(self.arena, *listeners))
        self.gpus = [self.system.gpus[index] for index in range(len(plan.parts))]
        self.surveyors = surveyors_of(plan, [gpu.dram.recorder for gpu in self.gpus])
        self.repeats = sum(int(part.steps["repeat"].sum()) for part in plan.parts)
        for gpu in self.gpus:
            self.policies.install(self.arena, gpu.dram, gpu.cache)
        if follows_progress(self.gpus[0].dram.arbiter):
            for gpu, rows in zip(self.gpus, demands(plan, count_stages(plan)), strict=True):
                gpu.stages.demands = self.arena.records(Demand, rows)

    def attend(self, gpus: Iterable[int]) -> None:
        """Do what a kernel cannot: allocate, call listeners, raise."""
        for rank in gpus:
            gpu = self.gpus[rank]
            gpu.work = 0
            make_room_in(self.arena, gpu)
            empty_logs(gpu.dram.logs, *self.listeners)
            if self.surveyors:
                self.surveyors[rank].take()
            self.policies.raise_if_failed(gpu.dram, gpu.cache)
        _stop_if(self.cancel)

    def report(self) -> None:
        if self.progress:
            self.progress(sum(gpu.compute.repeats_done for gpu in self.gpus) / max(self.repeats, 1))

    def finish_part(self, share: int) -> None:
        ranks = range(len(self.gpus))
        while not run_system(self.system, share):
            self.attend(ranks if share == EXCHANGE else ranks[share :: self.system.shares])

    def alone(self) -> None:
        run_system(self.system, ALL_WORK)
        self.attend(range(len(self.gpus)))
        self.report()

    def on_threads(self, threads: int) -> None:
        self.system.shares = shares = min(threads, len(self.gpus))
        with ThreadPoolExecutor(shares - 1) as pool:
            while not self.system.idle:
                others = pool.map(self.finish_part, range(1, shares))
                self.finish_part(0)
                list(others)
                self.finish_part(EXCHANGE)
                self.report()
                _stop_if(self.cancel)


def run(
    plan: Plan,
    *,
    progress: Callable[[float], None] | None = None,
    cancel: threading.Event | None = None,
    on_commands: Listener | None = None,
    on_data: Listener | None = None,
    threads: int = 1,
    policy: UserPolicy | None = None,
) -> Outcome:
    """Simulate a plan. The outcome does not depend on `threads` or on who listens."""
    check_plan(plan)
    state = _Run(plan, policy, (on_commands, on_data), progress, cancel)
    system = state.system
    state.finish_part(EXCHANGE)  # compiles, if need be, before the clock starts
    began = time.perf_counter()
    if min(threads, len(plan.parts)) > 1 and not (on_commands or on_data):
        state.on_threads(threads)
    while not system.idle:
        state.alone()
    state.attend(range(len(plan.parts)))
    raise_if_stalled(plan, state.gpus, state.policies.arbiter.name)
    while not system.ended:
        state.alone()
    outcome = outcome_of(plan, system, time.perf_counter() - began)
    return replace(outcome, surveys=tuple(each.survey() for each in state.surveyors))


def run_requests(
    machine: Machine,
    batches: Iterable[NDArray[np.void]],
    *,
    on_commands: Listener | None = None,
    cancel: threading.Event | None = None,
) -> Outcome:
    """Feed requests of one burst (`address`, `op`, `cycle`) straight to the controllers."""
    arena = Arena()
    logs = make_logs(arena, on_commands, None)
    dram = make_controllers(arena, machine, sources=1, request_bursts=1, logs=logs)
    policies = Policies(machine)
    policies.install(arena, dram)
    feed_requests(dram, Feed())  # compiles, if need be, before the clock starts

    def play(requests: NDArray[np.void], *, ended: bool = False) -> float:
        began = time.perf_counter()
        feed = Feed(ended=ended)
        requests = np.ascontiguousarray(requests, REQUEST)
        feed.requests.address, feed.requests.length = requests.ctypes.data, len(requests)
        while True:
            feed_requests(dram, feed)
            done = feed.position == len(requests) and not dram.logs.full
            make_room_for_requests(arena, dram)
            empty_logs(dram.logs, on_commands, None)
            policies.raise_if_failed(dram)
            _stop_if(cancel)
            if done:
                return time.perf_counter() - began

    seconds = sum(
        play(batch[first : first + FEED_REQUESTS])
        for batch in batches
        for first in range(0, len(batch), FEED_REQUESTS)
    )
    return outcome_of_requests(machine, dram, seconds + play(np.zeros(0, REQUEST), ended=True))
