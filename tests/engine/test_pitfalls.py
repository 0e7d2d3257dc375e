"""Kinds of fault that users have reported against other memory and GPU simulators."""

import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from support.audited import commands_for, requests

import archmodel
from archmodel import engine
from archmodel.collectives import library, msccl_xml
from archmodel.errors import ArchmodelWarning
from archmodel.machine import load_machine, preset_names
from archmodel.plan import Access, Op, PlanBuilder, UnitKind
from archmodel.plan.events import COMMAND_NAMES
from archmodel.validation.dram import channel

MIB, GIB = 1 << 20, 1 << 30
# GiB, and GB/s at the pins, as the makers state them. The paper gives its machine no capacity.
STATED = {
    "b200": (180, 7672),
    "gb200": (186, 7928),
    "mi355x": (288, 8192),
    "t3-paper": (32, 1024),
    "v100": (16, 898),
    "a100": (80, 2039),
    "h100": (80, 3352),
    "h200": (141, 4814),
    "mi210": (64, 1638),
    "mi300x": (192, 5300),
    "ascend-910b": (64, 1600),
}


def counts(machine, table):
    return pd.DataFrame(engine.run_requests(machine, [table]).gpus[0].channels)


def sweep(machine, bursts):
    return requests(np.arange(bursts) * machine.dram.burst_bytes)


def column_commands(log):
    own = log[log["column"] >= 0]
    return [
        (COMMAND_NAMES[kind], address) for kind, address in own[["command", "address"]].tolist()
    ]


@pytest.mark.parametrize("preset", preset_names())
def test_streaming_reads_reach_the_pin_rate_and_never_pass_it(preset):
    machine = load_machine(preset, {"dram.refresh": "none"})
    table = sweep(machine, 4096 * machine.dram.channels)
    time_us = engine.run_requests(machine, [table]).time_us
    gb_per_s = len(table) * machine.dram.burst_bytes / time_us / 1000
    assert 0.95 <= gb_per_s / machine.dram.peak_gb_per_s <= 1


@pytest.mark.parametrize("preset", preset_names())
def test_a_presets_geometry_multiplies_out_to_its_stated_size_and_rate(preset):
    dram = load_machine(preset).dram
    assert (dram.capacity_bytes / GIB, dram.peak_gb_per_s) == pytest.approx(STATED[preset], 0.002)


@pytest.mark.parametrize("mode", ["all-bank", "per-bank"])
@pytest.mark.parametrize("preset", preset_names())
def test_refreshes_number_time_over_trefi_on_busy_and_idle_channels(preset, mode):
    machine = load_machine(preset, {"dram.refresh": mode})
    dram = machine.dram
    table = requests([0] * 1000, cycle=np.arange(1000) * dram.timing.refi // 10)
    counted = counts(machine, table)
    each = dram.banks if mode == "per-bank" else 1
    expected = each * counted["cycles"].max() / dram.timing.refi
    assert (abs(counted["refreshes"] - expected) <= 2).all()


def test_every_request_is_retired_at_the_end(tiny_machine):
    rng = np.random.default_rng(1)
    table = requests(rng.integers(0, 4096, 10_007) * 32, rng.integers(0, 3, 10_007))
    counted = counts(tiny_machine, table)
    assert list(counted[["reads", "writes", "updates"]].sum()) == list(np.bincount(table["op"]))


def test_a_few_last_writes_are_drained():
    _, log = commands_for(channel(), requests([0, 64, 4096], Op.WRITE))
    assert sorted(column_commands(log)) == [("WR", 0), ("WR", 64), ("WR", 4096)]


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(("op", "store"), [(Op.WRITE, "WR"), (Op.UPDATE, "UPD")])
def test_a_hazard_across_a_full_write_queue_ends_in_order(op, store, order):
    """Reads of other rows hold A's bank, so that both of A's requests are queued together."""
    row_stride, a = 16 << 10, 0
    first, second = [(Op.READ, "RD"), (op, store)][::order]
    addresses = [*(row_stride * np.arange(1, 9)), a, *(1024 + 32 * np.arange(40)), a]
    ops = [Op.READ] * 8 + [first[0]] + [op] * 40 + [second[0]]
    commands = column_commands(commands_for(channel(), requests(addresses, ops))[1])
    assert len(commands) == len(addresses)
    assert [name for name, address in commands if address == a] == [first[1], second[1]]


@pytest.mark.parametrize("preset", preset_names())
def test_decoding_is_one_to_one_and_a_row_costs_one_activate(preset):
    machine = load_machine(preset, {"dram.refresh": "none", "dram.rows": 2, "dram.channels": 3})
    dram = machine.dram
    _, log = commands_for(machine, sweep(machine, dram.capacity_bytes // dram.burst_bytes))
    reads = pd.DataFrame(log[log["column"] >= 0])
    assert not reads.duplicated(["channel", "group", "bank", "row", "column"]).any()
    rows = reads.groupby(["channel", "group", "bank", "row"])["address"]
    assert set(rows.size()) == {dram.row_bytes // dram.burst_bytes}
    _, one_row = next(iter(rows))
    assert counts(machine, requests(one_row))["activates"].sum() == 1


@pytest.mark.parametrize("channels", [1, 7, 40, 80, 94, 144])
def test_a_linear_sweep_loads_any_number_of_channels_evenly(channels):
    machine = load_machine(overrides={"dram.channels": channels})
    assert list(counts(machine, sweep(machine, 256 * channels))["reads"]) == [256] * channels


def test_a_power_of_two_stride_is_spread_over_the_channels():
    reads = counts(load_machine(), requests(np.arange(8192) * 65536))["reads"]
    assert reads.max() <= 1.25 * reads.mean()


def one_task(machine, steps):
    plan = PlanBuilder(machine, 1)
    task = plan.parts[0].task(plan.pool(UnitKind.COMPUTE), "kernel", depth=1)
    for step in steps:
        task.step(**step)
    return engine.run(plan.build()).gpus[0]


def test_addresses_four_gib_apart_are_different_lines():
    gpu = one_task(load_machine(), [{"loads": [Access(at, 128)]} for at in (0, 1 << 32, 0)])
    assert (gpu.cache["hits"], gpu.dram_bytes.sum(), gpu.folded_requests) == (1, 256, 0)
    _, log = commands_for(load_machine(), requests([0, 1 << 32]))
    assert len(set(log["row"][log["column"] >= 0])) == 2


def test_folding_into_the_capacity_is_reported(tmp_path):
    (tmp_path / "far.trace").write_text("0x0 READ 0\n0x100000000 READ 1\n")
    with pytest.warns(ArchmodelWarning, match="1 request.* folded"):
        archmodel.replay(tmp_path / "far.trace", config=channel())


def test_a_gemm_under_a_large_cold_cache_moves_each_matrix_once():
    (row,) = archmodel.replay(gemm="1024x1024x1024").summary.itertuples()
    assert (row.dram_read_bytes, row.dram_write_bytes) == (4 * MIB, 2 * MIB)


def test_a_large_gemm_ends_with_exact_totals():
    result = archmodel.replay(gemm="4096x4096x4096", overrides={"cache.size": "512MiB"})
    (row,) = result.summary.itertuples()
    assert (row.dram_read_bytes, row.dram_write_bytes) == (64 * MIB, 32 * MIB)


def test_more_than_four_gib_of_traffic_is_counted_exactly():
    wide = {"cache.line_bytes": 1024, "cache.sector_bytes": 1024, "dram.burst_bytes": 1024}
    stream = Access(0, MIB, repeat_stride=MIB, cached=False)
    gpu = one_task(load_machine(overrides=wide), [{"loads": [stream], "repeat": 4097}])
    assert gpu.dram_bytes.sum() == 1024 * gpu.channels["reads"].sum() == 4097 * MIB


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak in Linux's unit")
def test_llama_70bs_fc2_runs_in_under_one_gib():
    arguments = ["replay", "--gemm", "8192x8192x3584", "--gpus", "8", "--scheme", "serial"]
    # A child's peak starts from its parent's, so a small process stands between it and pytest.
    between = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", between, sys.executable, "-m", "archmodel", *arguments]
    peak_kib = subprocess.run(command, check=True, capture_output=True).stdout.split()[-1]
    assert int(peak_kib) * 1024 < GIB


def test_no_statistic_is_always_zero(tiny_config):
    """That runs repeat, over processes, threads and the JIT, is in test_properties.py."""
    keys = {
        **{"dram.refresh": "all-bank", "tracker.sets": 1, "tracker.ways": 1, "cache.ways": 2},
        **{"arbiter.threshold": 10, "link.header_bytes": 16, "cache.partitions": 2},
    }
    result = archmodel.replay(
        gemm="512x256x128",
        gpus=4,
        tile="32x64x32",
        config=tiny_config,
        overrides=keys,
        schemes="all",
        all_gpus=True,
    )
    always_zero = [
        f"{name}.{column}"
        for name, frame in result.tables.items()
        for column, values in frame.select_dtypes("number").items()
        if not values.fillna(0).any()
    ]
    assert set(always_zero) <= {"tasks.stage"}  # a label, and this workload has one stage


def test_a_time_comes_with_its_rate_its_bound_and_its_causes(cli, tiny_config):
    arguments = "replay", "--gemm", "256x256x128", "--gpus", 4, "--config", tiny_config
    screen = cli(*arguments).stdout
    assert all(word in screen for word in ("GB/s", "peak", "bound"))
    for row in json.loads(cli(*arguments, "--json").stdout)["stalls"]:
        causes = ("computing_us", "memory_us", "communication_us", "idle_us")
        assert sum(row[cause] for cause in causes) == pytest.approx(row["total_us"])


def test_a_capitalised_write_is_a_write(tmp_path):
    (tmp_path / "a.trace").write_text("0x40 Write 0\n")
    assert archmodel.replay(tmp_path / "a.trace").dram["writes"].sum() == 1


@pytest.mark.parametrize("comma", [",", ""])
def test_a_gemm_list_needs_no_trailing_comma(cli, tmp_path, comma):
    (tmp_path / "a.csv").write_text(f"Layer,M,N,K{comma}\nfirst,64,32,16{comma}\n")
    (gemm,) = json.loads(cli("info", "a.csv", "--json").stdout)["gemms"]
    assert (gemm["m"], gemm["n"], gemm["k"]) == (64, 32, 16)


def test_a_program_needs_no_min_bytes(cli, tmp_path):
    path = tmp_path / "a.xml"
    msccl_xml.write(library.build("all-reduce", "ring", 2), path)
    path.write_text(re.sub(r' m(in|ax)Bytes="\d+"', "", path.read_text()))
    assert "Bytes" not in path.read_text()
    assert cli("info", path).exit_code == 0


def test_a_git_lfs_pointer_is_named_as_one(cli, tmp_path):
    pointer = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n"
    for name in ("a.stl", "a.h5"):
        (tmp_path / name).write_text(pointer)
        done = cli("replay", "--trace", name)
        assert (done.exit_code, "Git LFS pointer" in done.stderr) == (2, True)
