"""The controller issues the same commands as its plain twin, on seeded random traffic."""

import random
from dataclasses import replace

import numpy as np
import pytest
from support.audited import commands_for, requests
from support.random_cases import dram_keys
from support.twin import Request, Twin, run_twins

from archmodel import engine
from archmodel.engine.arbiter.state import Policy
from archmodel.engine.core.logs import empty_logs, make_logs
from archmodel.engine.dram.admission import new_request, submit
from archmodel.engine.dram.feed import Feed, feed_requests
from archmodel.engine.dram.state import Controllers, make_controllers
from archmodel.engine.jit import Arena, entry
from archmodel.engine.plug_ins.chosen import Policies
from archmodel.machine import load_machine
from archmodel.plan.events import COMMAND_NAMES

OPS = ("RD", "WR", "UPD")
ROWS = 3  # few, so that hits, conflicts and hazards are all common
POLICIES = {
    "round-robin": Policy.ROUND_ROBIN,
    "priority": Policy.PRIORITY,
    "threshold": Policy.THRESHOLD,
}
OTHER_POLICIES = [("fcfs", "open"), ("fr-fcfs", "closed"), ("fcfs", "closed")]


def random_machine(rng, **policies):
    plain_map = {"address_map": "row:bank:group:channel:column", "address_hash": "none"}
    arbiter = {
        "policy": rng.choice(list(POLICIES)),
        "starvation_ns": rng.choice([5, 64, 300]),
        "count_writes": rng.random() < 0.5,
    }
    dram = dram_keys(rng) | plain_map | {"channels": rng.choice([1, 2])} | policies
    dram["shared_buses"] = dram["channels"] == 2 and dram["burst_cycles"] > 1
    return load_machine(overrides={"dram": dram, "arbiter": arbiter})


def random_traffic(rng, dram, line_bursts=1, classes=1):
    """Each request with its channel: bursts of load, with pauses between them."""
    traffic, cycle = [], 0
    weights = rng.choice([(1, 0, 0), (4, 1, 1), (1, 1, 1), (1, 4, 4)])
    lines, pace = rng.choice([1, 8 // line_bursts]), rng.choice([0, 3, 12])
    for _ in range(400 // line_bursts):
        cycle += rng.randint(0, pace) if rng.random() < 0.995 else 3 * dram.timing.refi
        request = Request(
            cycle,
            rng.choices(OPS, weights)[0],
            (rng.randrange(dram.bank_groups), rng.randrange(dram.banks_per_group)),
            rng.choices(range(ROWS), (6, 1, 1))[0],
            rng.randrange(lines) * line_bursts,
            sorted(rng.sample(range(line_bursts), rng.randint(1, line_bursts))),
            rng.randrange(classes),
        )
        traffic.append((rng.randrange(dram.channels), request))
    return traffic


def address_of(dram, channel, request):
    columns = dram.row_bytes // dram.burst_bytes
    return dram.burst_bytes * np.ravel_multi_index(
        (request.row, request.bank[1], request.bank[0], channel, request.column),
        (ROWS, dram.banks_per_group, dram.bank_groups, dram.channels, columns),
    )


def twins_for(machine, traffic, **options):
    twins = []
    for channel in range(machine.dram.channels):
        own = [replace(r, bursts=list(r.bursts)) for at, r in traffic if at == channel]
        twins.append(Twin(machine, channel, own, **options))
    run_twins(twins)
    return twins


def assert_same_commands(log, twins):
    for twin in twins:
        own = log[log["channel"] == twin.channel]
        fields = own[["cycle", "command", "group", "bank", "row", "column"]].tolist()
        assert [(cycle, COMMAND_NAMES[kind], *rest) for cycle, kind, *rest in fields] == twin.log


def built_in_policies(seed):
    """The defaults for even seeds, and each other pair in turn for the odd ones."""
    scheduler, page_policy = OTHER_POLICIES[seed // 2 % 3] if seed % 2 else ("fr-fcfs", "open")
    return {"scheduler": scheduler, "page_policy": page_policy}


@pytest.mark.parametrize("seed", range(24))
def test_a_request_trace_gets_the_twins_commands_and_counts(seed):
    rng = random.Random(seed)
    machine = random_machine(rng, **built_in_policies(seed))
    traffic = random_traffic(rng, machine.dram)
    table = requests(
        [address_of(machine.dram, *item) for item in traffic],
        [OPS.index(request.command) for _, request in traffic],
        [request.arrival_cycle for _, request in traffic],
    )
    twins = twins_for(machine, traffic)
    assert_same_commands(commands_for(machine, table)[1], twins)

    # With no log the engine skips idle refreshes, and batches must leave no seam.
    counted = engine.run_requests(machine, np.array_split(table, 7)).gpus[0].channels
    assert list(counted["cycles"]) == [twin.last_data_cycle for twin in twins]
    assert list(counted["refreshes"]) == [twin.refreshes for twin in twins]
    activates = [sum(command[1] == "ACT" for command in twin.log) for twin in twins]
    assert list(counted["activates"]) == activates
    latencies = [np.mean(twin.read_latencies) for twin in twins]
    assert list(counted["mean_read_latency_cycles"]) == pytest.approx(latencies)


@entry
def submit_line(
    dram: Controllers, address: int, op: int, mask: int, traffic_class: int, cycle: int
) -> None:
    submit(dram, new_request(dram, address, op, mask, 0), traffic_class, cycle)


def assert_lines_pass_as_in_the_twin(rng, machine, **twin_policies):
    threshold = rng.choice([1, 5, 10])
    traffic = random_traffic(rng, machine.dram, line_bursts=4, classes=2)

    arena, batches = Arena(), []
    logs = make_logs(arena, batches.append, None)
    dram = make_controllers(arena, machine, sources=1, request_bursts=4, logs=logs)
    policies = Policies(machine)
    policies.install(arena, dram)
    dram.arbiter.kind, dram.arbiter.threshold = POLICIES[machine.arbiter.policy], threshold
    for channel, request in traffic:
        address, op = address_of(machine.dram, channel, request), OPS.index(request.command)
        mask = sum(1 << burst for burst in request.bursts)
        submit_line(dram, int(address), op, mask, request.traffic_class, request.arrival_cycle)
    feed_requests(dram, Feed(ended=True))
    empty_logs(dram.logs, batches.append, None)

    twins = twins_for(machine, traffic, request_bursts=4, threshold=threshold, **twin_policies)
    assert_same_commands(np.concatenate(batches), twins)


@pytest.mark.parametrize("seed", range(100, 124))
def test_lines_of_two_classes_pass_the_arbiter_as_in_the_twin(seed):
    rng = random.Random(seed)
    assert_lines_pass_as_in_the_twin(rng, random_machine(rng, **built_in_policies(seed)))


@pytest.mark.parametrize("seed", range(200, 208))
def test_a_users_scheduler_and_page_policy_act_as_in_the_twin(seed, tmp_path):
    rng, path, cycles = random.Random(seed), tmp_path / "mine.py", [0, 7, 40][seed % 3]
    path.write_text(
        "def rank(view):\n    return 2 * (not view.row_hit) + view.bank % 2\n"
        f"def close_after(view):\n    return {cycles} + view.waiting_hits // 2\n"
    )
    machine = random_machine(rng, scheduler=str(path), page_policy=str(path), compiled=seed == 200)
    groups = machine.dram.bank_groups
    assert_lines_pass_as_in_the_twin(
        rng,
        machine,
        rank=lambda request, hits: (
            2 * (not hits) + (request.bank[1] * groups + request.bank[0]) % 2
        ),
        close_after=lambda hits: cycles + hits // 2,
    )
