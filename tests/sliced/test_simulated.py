"""Sliced matmuls and their baseline on the engine."""

import json
import random

import pytest
from support.matmuls import random_problem

import archmodel
from archmodel.machine import load_machine
from archmodel.sliced.plans.bound import bound_us
from archmodel.sliced.plans.local import LocalGemms
from archmodel.sliced.schedule import make_schedule

M, N, K, GPUS = 256, 384, 512, 4
SHORT_M = 64  # B is then much the largest, as a layer's weights are
ELEMENT_BYTES = 2
REMOTE = (GPUS - 1) / GPUS


@pytest.fixture(scope="module")
def switch(tiny_machine):
    return load_machine(tiny_machine, {"link.topology": "switch", "blas.tiles": [[64, 64, 64]]})


@pytest.fixture(scope="module")
def run(switch):
    def run(layouts, stationary="auto", overrides=None, gemm=(M, N, K), **options):
        options = {"schemes": "sliced", "config": switch, "overrides": overrides} | options
        return archmodel.matmul(gemm, GPUS, *layouts.split(), stationary=stationary, **options)

    return run


def time_us(result):
    return result.summary["time_us"].item()


@pytest.mark.parametrize("topology", ["switch", "ring"])
@pytest.mark.parametrize(
    ("layouts", "stationary", "elements"),
    [
        ("row row row", "c", REMOTE * K * N),
        ("column column column", "c", REMOTE * M * K),
        ("row column column", "c", REMOTE * M * K),
        ("column row row", "b", REMOTE * M * N),
    ],
)
def test_link_payload_is_the_closed_form(run, topology, layouts, stationary, elements):
    result = run(layouts, stationary, {"link.topology": topology})
    assert result.summary["link_bytes"].item() == elements * ELEMENT_BYTES
    for column in ("sent_bytes", "received_bytes"):
        assert list(result.gpus[column]) == [elements * ELEMENT_BYTES] * GPUS


def test_replicas_of_c_are_summed_into_the_first(run):
    result = run("column row replicated", "c")
    size_bytes = M * N * ELEMENT_BYTES
    assert list(result.gpus["sent_bytes"]) == [0, *[size_bytes] * 3]
    assert list(result.gpus["received_bytes"]) == [3 * size_bytes, 0, 0, 0]
    phases = result.phases.groupby("phase")
    assert phases["start_us"].min()["replica-sum"] >= phases["end_us"].max()["gemm"]


def test_the_offset_removes_the_hot_spot(run):
    slow = {"link.gb_per_s": 5}
    rotated, in_step = (
        run("row row row", "c", slow | {"matmul.offset": on}) for on in (True, False)
    )
    # Rotated, every port sends one tile at a time. In step, the owner of the first sends three.
    tile_us = K * N * ELEMENT_BYTES / GPUS / 5000
    first_get_us = [
        result.tasks.query("source == 'get'").groupby("gpu")["end_us"].min().max()
        for result in (rotated, in_step)
    ]
    assert first_get_us[0] == pytest.approx(tile_us, rel=0.15)
    assert first_get_us[1] == pytest.approx(3 * tile_us, rel=0.15)
    assert time_us(in_step) > 1.3 * time_us(rotated)


def test_prefetch_hides_gets(run):
    overrides = {"link.gb_per_s": 25, "compute.fp16_flops_per_cycle": 128}  # GEMMs outlast gets
    ahead, on_demand = (run("row row row", "c", overrides | {"matmul.prefetch": n}) for n in (2, 0))
    no_wait = run("row row row", "c", overrides | {"link.gb_per_s": 1000})
    gets_us = REMOTE * K * N * ELEMENT_BYTES / 25_000
    assert time_us(on_demand) - time_us(ahead) > 0.9 * gets_us
    assert time_us(ahead) < time_us(no_wait) + 0.1 * gets_us


def test_adders_take_the_place_of_accumulate_kernels(run):
    kernels, adders = (
        run("column row row", "b", {"dram.adders": on}, audit=True) for on in (False, True)
    )
    assert not kernels.failures and not adders.failures
    for result, unit, updated_bytes in ((kernels, "compute", 0), (adders, "copy", M * N * 2)):
        assert set(result.tasks.query("source == 'accumulate'")["kind"]) == {unit}
        assert result.summary["dram_update_bytes"].item() == updated_bytes
    assert time_us(adders) < time_us(kernels)


@pytest.mark.parametrize("limit", [1, 2])
def test_no_more_gets_run_at_once_than_the_limit(run, limit):
    result = run("row row row", "c", {"matmul.gets_in_flight": limit, "matmul.prefetch": 3})
    gets = result.tasks.query("source == 'get' and gpu == 0")
    running = [((gets["start_us"] <= t) & (t < gets["end_us"])).sum() for t in gets["start_us"]]
    assert max(running) == limit


def test_a_small_pool_costs_time_and_caps_the_peak(run):
    tile_bytes = K * N * ELEMENT_BYTES // GPUS
    free, capped = (run("row row row", "c", {"matmul.pool": n * tile_bytes}) for n in (8, 1))
    assert free.summary["pool_peak_bytes"].item() >= 2 * tile_bytes
    assert capped.summary["pool_peak_bytes"].item() == tile_bytes
    own_bytes = (M * K + K * N + M * N) * ELEMENT_BYTES // GPUS
    assert capped.summary["memory_bytes"].item() == own_bytes + tile_bytes
    assert time_us(capped) > time_us(free)


@pytest.mark.parametrize(
    ("layouts", "elements"),
    [
        ("row column column", REMOTE * SHORT_M * K),  # all-gather A
        ("column row row", REMOTE * SHORT_M * N),  # reduce-scatter C
        ("column row replicated", 2 * REMOTE * SHORT_M * N),  # all-reduce C
        (
            "row row row",
            REMOTE * (SHORT_M * K / GPUS + SHORT_M * N),
        ),  # all-to-all A, reduce-scatter C
        ("R,S1@2x2 S1,S0@2x2 S1,S0@2x2", SHORT_M * N / 4),  # reduce-scatter half of C, in pairs
    ],
)
def test_dtensor_sends_what_its_collectives_must(run, layouts, elements):
    result = run(layouts, schemes="dtensor", gemm=(SHORT_M, N, K))
    assert list(result.gpus["sent_bytes"]) == [elements * ELEMENT_BYTES] * GPUS
    assert result.gpus["flops"].sum() == 2 * SHORT_M * N * K


@pytest.mark.filterwarnings("ignore:dtensor is skipped")
@pytest.mark.parametrize("gpus", [1, 3, 4, 6])
def test_any_layouts_run_and_none_beats_its_bound(tiny_machine, gpus):
    choose = random.Random(gpus)
    for _ in range(5):
        problem, stationary = random_problem(choose, gpus, largest=150), choose.choice("abc")
        overrides = {
            "link.topology": choose.choice(["ring", "mesh", "switch"]),
            "link.gb_per_s": choose.choice([2, 75]),
            "link.header_bytes": choose.choice([0, 32]),
            "nodes.gpus_per_node": choose.choice([None, 2]) if gpus % 2 == 0 else None,
            "compute.launch_ns": choose.choice([0, 500]),
            "dram.adders": choose.random() < 0.5,
            "matmul.gemms_in_flight": choose.randint(1, 2),
            "matmul.gets_in_flight": choose.randint(1, 2),
        }
        machine = load_machine(tiny_machine, overrides)
        layouts = (each.name for each in (problem.a, problem.b, problem.c))
        shape = problem.m, problem.n, problem.k
        result = archmodel.matmul(shape, gpus, *layouts, stationary=stationary, config=machine)
        schedule = make_schedule(problem, stationary, machine.matmul, 1 << 30)
        bound = bound_us(schedule, LocalGemms(machine, "fp16", None))
        assert 0 < bound <= result.summary["time_us"][0], (problem, stationary, overrides)
        assert (result.gpus["pool_peak_bytes"] <= result.gpus["memory_bytes"]).all()


def test_the_search_finds_what_simulating_everything_finds(switch):
    shape, memory = (64, 256, 128), "96KiB"  # too little to replicate B and get anything
    machine = load_machine(switch, {"compute.fp16_flops_per_cycle": 128})
    options = {"search": True, "memory": memory, "schemes": "sliced", "config": machine}
    pruned, everything = (archmodel.matmul(shape, 2, top=n, **options).search for n in (3, 1000))
    assert set(everything["status"]) == {"simulated"}
    assert (everything["bound_us"] <= everything["time_us"]).all()
    assert (pruned["status"] == "pruned").sum() > len(pruned) / 3
    assert pruned.head(3).equals(everything.head(3))
    assert pruned["memory_bytes"].max() <= 96 << 10


@pytest.fixture
def command(cli, tiny_config):
    return lambda line: cli("matmul", "--config", tiny_config, *line.split())


def test_the_command_prints_every_gpu_and_verifies(command):
    result = command("--gemm 100x90x80 --gpus 3 --a row --b Shard(1) --c column --verify")
    assert result.exit_code == 0
    assert result.stdout.count("\nsliced") == result.stdout.count("\ndtensor") == 1 + 3
    assert "all 9,000 elements equal A @ B" in result.stdout


def test_a_mesh_serves_the_placements_among_named_layouts(run):
    spelt = run("row Replicate(),Shard(1) row", mesh="2x2", gemm=(64, 64, 64))
    assert time_us(spelt) == time_us(run("row column:r=2 row", gemm=(64, 64, 64)))


def test_a_search_keeps_the_layouts_that_are_given(command):
    result = command("--gemm 64x64x64 --gpus 2 --a row --b cyclic:32x16 --search --json")
    tables = json.loads(result.stdout)
    assert {row["a"] for row in tables["search"]} == {"row"}
    assert {row["c"] for row in tables["search"]} == {"row", "column", "replicated"}
    assert [row["time_us"] for row in tables["summary"]] == [tables["search"][0]["time_us"]]
    assert "dtensor is skipped: DTensor has no block-cyclic placement" in result.stderr


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (
            "--a row:r=3 --b row --c row",
            "--a 'row:r=3': the replication factor 3 does not divide 4",
        ),
        ("--a row --b replicated --c row --memory 4MiB", "do not fit in memory: GPU 0 needs 9 MiB"),
        ("--a row --b row --c row --set matmul.pool=1KiB", "matmul.pool = 1 KiB is too small"),
        ("--search --memory 1MiB", "no layout fits in 1 MiB"),
        ("--a row --b row", "give a layout for --c"),
        ("--a row --b row --c row --top 3", "--top goes only with --search"),
        ("--a block --b row --c S0,R@2x2 --mesh 1x4", "--mesh goes only with placements"),
        ("--a row --b row --c row --scheme t3", "choose from sliced, dtensor"),
        ("--a row --b row --c cyclic:512x512 --scheme dtensor", "no block-cyclic placement"),
        ("--a row --b row --c row --set matmul.accumulate=op-and-store", "dram.adders=true"),
    ],
)
def test_bad_input_gets_one_line(command, line, message):
    result = command(f"--gemm 512x2048x2048 --gpus 4 {line}")
    assert result.exit_code == 2
    assert message in result.stderr
    assert result.stderr.count("\n") == 1
