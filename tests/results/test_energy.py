"""Energy, against command logs that are priced by hand from the published currents."""

import tomllib
from pathlib import Path

import pandas as pd
import pytest

import archmodel
from archmodel.io.paths import shipped
from archmodel.machine import Machine, load_machine

# Ayna's volts, and mA of one pseudo-channel; then tRAS, tRP, a burst and tRFC in ns.
CURRENTS = {
    "hbm2": (1.2, 28.544, 11.756, 12.394, 14.281, 202.769, 137.406, 66.331, 33.33, 15, 10 / 3, 350),
    "hbm3e": (1.1, 106.1, 70.5, 71.2, 73.3, 560.7, 389.5, 164.7, 28.125, 16.25, 1.25, 350),
    "hbm4": (1.05, 128.9, 88.1, 88.9, 91.0, 700.9, 486.9, 192.5, 28.5, 16.5, 1, 450),
}
RANDOM_DATA = 1.619
JOB = {"gemm": "256x256x128", "gpus": 4, "tile": "64x64x64"}


def picojoules(memory):
    """Of each command, and of a nanosecond of standby."""
    volts, idd0, idd2n, idd3n, idd3n16, idd4r, idd4w, idd5b, ras, rp, burst, rfc = CURRENTS[memory]
    read_volts = 0.9 * volts + 0.1 * 0.9 if memory == "hbm4" else volts  # its pins have a rail
    return {
        "ACT": volts * (idd0 * (ras + rp) - idd2n * rp - idd3n * ras),
        "PRE": 0,
        "RD": read_volts * (idd4r - idd3n) * burst * RANDOM_DATA,
        "WR": volts * (idd4w - idd3n) * burst * RANDOM_DATA,
        "UPD": volts * (idd4w - idd3n) * burst * RANDOM_DATA * 1.13,
        "REF": volts * (idd5b - idd3n16) * rfc,
        "standby": volts * idd3n,
    }


def by_component(result, scheme="serial"):
    own = result.energy[(result.energy["scheme"] == scheme) & (result.energy["gpu"] == 0)]
    return dict(zip(own["component"], own["energy_uj"], strict=True))


@pytest.mark.parametrize("memory", CURRENTS)
def test_a_small_command_log_priced_by_hand(cli, memory):
    Path("one.toml").write_text(
        f'base = ["h200", "{memory}"]\n[dram]\nchannels = 1\nrefresh = "all-bank"\n'
        f"clock_mhz = {2000 / CURRENTS[memory][-2]}\naddress_hash = 'none'\n"
        "timing.refi = 6240\n"
    )
    Path("a.trace").write_text("0x0 READ 0\n0x20 READ 0\n0x8000 READ 0\n0x40 WRITE 9000\n")
    result = archmodel.replay("a.trace", config="one.toml", commands="log.csv")
    commands = pd.read_csv("log.csv")["command"]
    assert " ".join(commands) == "ACT RD RD PRE ACT RD PRE REF ACT WR"
    pj = picojoules(memory)
    by_hand = {
        "dram_activate": 3 * pj["ACT"],
        "dram_read": 3 * pj["RD"],
        "dram_write": pj["WR"],
        "dram_update": 0,
        "dram_refresh": pj["REF"],
        "dram_background": pj["standby"] * result.summary["time_us"][0] * 1000,
    }
    expected = {name: value / 1e6 for name, value in by_hand.items()}
    assert by_component(result) == pytest.approx(expected, rel=2e-3)  # the keys have three digits
    assert result.summary["energy_uj"][0] == pytest.approx(sum(expected.values()), rel=2e-3)


def test_the_log_of_a_whole_gpu_with_op_and_store_and_per_bank_refresh(tmp_path):
    small = {"dram.channels": 4, "compute.units": 4}
    log = tmp_path / "log.csv"
    result = archmodel.replay(**JOB, config="h200", overrides=small, schemes="t3", commands=log)
    counts, pj = pd.read_csv(log)["command"].value_counts(), picojoules("hbm3e")
    ours = by_component(result, "t3")
    assert ours["dram_update"] * 1e6 == pytest.approx(counts["UPD"] * pj["UPD"], rel=2e-3)
    assert ours["dram_refresh"] * 1e6 == pytest.approx(counts["REFB"] * pj["REF"] / 32, rel=2e-3)
    assert ours["dram_activate"] * 1e6 == pytest.approx(counts["ACT"] * pj["ACT"], rel=2e-3)


def test_the_cache_is_charged_for_bytes_and_not_for_lines(tiny_config):
    """Rows of 80 bytes straddle lines. All fits the cache, and is read from DRAM once."""
    result = archmodel.replay(gemm="128x128x40", tile="64x64x40", config=tiny_config)
    operands, output = 2 * 128 * 40 * 2, 128 * 128 * 2
    assert result.summary["dram_read_bytes"][0] == operands
    moved = 2 * operands + operands + output + output  # loads, fills, stores and write-backs
    assert by_component(result)["cache"] == pytest.approx(moved * 8 * 0.3 / 1e6)


@pytest.mark.parametrize("all_gpus", [False, True])
@pytest.mark.parametrize(
    ("topology", "algorithm", "chunks"),
    [("mesh", "direct", 3), ("switch", "direct", 3 + 3), ("switch", "in-switch", 1 + 4)],
)
def test_every_link_that_a_byte_crosses_is_charged(
    tiny_config, topology, algorithm, chunks, all_gpus
):
    """A multicast goes up once, and comes down to all four GPUs."""
    overrides = {"link.topology": topology, "switch.reduces": topology == "switch"}
    result = archmodel.collective(
        "all-gather",
        4 * 8192,
        gpus=4,
        config=tiny_config,
        overrides=overrides,
        algorithm=algorithm,
        all_gpus=all_gpus,
    )
    links = result.energy.query("component == 'links'")["energy_uj"]
    assert list(links) == pytest.approx([chunks * 8192 * 8 * 5.5 / 1e6] * (4 if all_gpus else 1))


def test_a_price_changes_the_energy_alone(tiny_config):
    schemes = ["t3", "t3[energy.dram_update_ratio=2.26]"]
    result = archmodel.replay(**JOB, config=tiny_config, schemes=schemes)
    usual, dearer = (by_component(result, scheme) for scheme in schemes)
    assert dearer == pytest.approx(usual | {"dram_update": 2 * usual["dram_update"]})
    assert usual["dram_update"] > 0


def test_the_defaults_are_those_of_hbm2():
    stated = tomllib.loads((shipped("configs") / "memories" / "hbm2.toml").read_text())["energy"]
    assert stated.items() <= Machine().energy.model_dump().items()


def test_a_later_base_wins_and_the_file_wins_over_all(tmp_path):
    (path := tmp_path / "a.toml").write_text(
        'base = ["h100", "HBM4"]\n[energy]\ndram_refresh_nj = 1\n'
    )
    machine = load_machine(path)
    assert (machine.energy.dram_read_pj_per_bit, machine.energy.dram_refresh_nj) == (4.01, 1)
    assert machine.compute == load_machine("h100").compute
    path.write_text('base = ["h100", "hbm5"]\n')
    with pytest.raises(archmodel.InputError, match=r"line 1: base: .*'hbm5'; did you mean hbm4"):
        load_machine(path)


@pytest.mark.parametrize(
    "command",
    [
        "replay --gemm 256x128x64 --gpus 2",
        "collective all-reduce --bytes 4KiB --gpus 2",
        "matmul --gemm 128x128x128 --gpus 2 --a row --b col --c row",
    ],
)
def test_every_simulation_shows_it_and_says_what_is_left_out(cli, tiny_config, command):
    run = cli(*command.split(), "--config", tiny_config, "--out", "run.h5")
    assert "compute units left out" in run.stdout
    result = archmodel.load("run.h5")
    totals = result.energy.groupby(["scheme", "gpu"])["energy_uj"].sum().groupby("scheme").mean()
    assert dict(totals) == pytest.approx(dict(result.summary.set_index("scheme")["energy_uj"]))
    (axes,) = result.figure("energy").axes
    first = result.energy.query("gpu == 0")["energy_uj"].sum()
    scale = {"(µJ)": 1, "(nJ)": 1000}[axes.get_xlabel().split()[-1]]
    assert sum(bar.get_width() for bar in axes.patches) == pytest.approx(scale * first)
