"""`explain`: its counts against `traffic` and the command log, and its estimates against runs."""

import json
from pathlib import Path

import pandas as pd
import pytest

import archmodel
from archmodel.errors import ArchmodelWarning, InputError
from archmodel.results.figures import draw_all

FILES = Path(__file__).parents[1] / "support" / "files"
SMALL = {"gemm": "512x512x128", "gpus": 2}
ROW_MAJOR = {"gemm": "2048x2048x512", "tile": "128x128x64", "order": "row-major"}
MIDDLING = {"compute.units": 8, "cache.size": "1MiB", "dram.channels": 8}


pytestmark = pytest.mark.filterwarnings("ignore:.*the cache starts cold")


@pytest.fixture(scope="module")
def small(tiny_config):
    return archmodel.explain(**SMALL, config=tiny_config, schemes=["serial", "t3"])


@pytest.fixture(scope="module")
def sampled():
    return archmodel.explain(**ROW_MAJOR, overrides=MIDDLING)


@pytest.mark.parametrize(
    "job",
    [
        SMALL | {"gemm": "512x256x64", "schemes": ["t3", "chunked", "fused", "copy-engine"]},
        SMALL | {"schemes": "t3", "overrides": {"tracker.sets": 1, "tracker.ways": 1}},
        {"gemm": "300x200x100", "gpus": 3, "collective": "all-gather", "all_gpus": True},
        {"gemm": "128x128x1024", "split_k": 4, "reads_c": True, "overrides": {"cache.size": 2048}},
        {"gemm": "384x384x256", "schedule": "stream-k"},
        {"trace": FILES / "gemms.csv"},
        {"trace": FILES / "kernelslist.g"},
        {"trace": FILES / "dramsim3.trace"},
    ],
)
def test_operands_waves_and_reads_add_up_to_the_traffic(tiny_config, job):
    result = archmodel.explain(**job, config=tiny_config)
    keys = ["scheme", "gpu"]
    traffic = result.traffic.pivot_table("bytes", keys, "op", "sum")
    for op in ("read", "write", "update"):
        for table in ("operands", "waves", "reads")[: 3 if op == "read" else 2]:
            totals = result.tables[table].groupby(keys)[f"{op}_bytes"].sum()
            assert totals.to_dict() == traffic[op].to_dict()
    assert ("other" in set(result.operands["operand"])) == ("tracker" in set(result.traffic.source))
    assert result.findings.groupby("scheme").size().between(2, 3).all()
    assert (result.capacity["optimal_read_bytes"] <= result.capacity["lru_read_bytes"]).all()


def test_the_survey_changes_nothing(small, tiny_config):
    plain = archmodel.replay(**SMALL, config=tiny_config, schemes=["serial", "t3"])
    assert all(small.tables[name].equals(table) for name, table in plain.tables.items())


def test_operands_and_first_touches_are_those_of_the_exported_requests(tiny_config, tmp_path):
    result = archmodel.explain(**SMALL, config=tiny_config, export=tmp_path / "run.trace")
    log = pd.read_csv(tmp_path / "run.trace", sep=r"\s+", names=["address", "op", "cycle"])
    log["page"] = log["address"].map(lambda text: int(text, 16) >> 21)  # a matrix has its own
    reads = log[log["op"] == "READ"].groupby("page")["address"]
    operands = result.operands.set_index("operand")
    assert list(operands["read_bytes"][:3]) == list(32 * reads.size()[:3])
    assert list(operands.eval("read_bytes - reread_bytes")[:3]) == [*32 * reads.nunique()[:2], 0]


def test_a_wave_is_as_many_workgroups_as_fit(sampled):
    waves = sampled.waves.query("wave >= 0")
    assert list(waves.groupby("wave")["workgroups"].first()) == [16] * 16
    # A wave is one row of tiles: 128 rows of A, and all of a B that is twice the cache.
    reads = waves.pivot_table("read_bytes", "wave", "operand")
    assert list(reads["A"]) == pytest.approx([128 * 512 * 2] * 16, rel=0.05)
    assert list(reads["B"]) == pytest.approx([2048 * 512 * 2] * 16, rel=0.05)
    assert "B is read 16.0 times and A once" in sampled.findings["sentence"][0]


@pytest.mark.parametrize(
    "places",
    [{}, {"cache.partitions": 2}, {"cache.partitions": 4, "cache.private_size": "256KiB"}],
)
def test_the_sampled_curve_is_near_full_simulations(places):
    job, machine = ROW_MAJOR | {"gemm": "1024x2048x512"}, MIDDLING | places
    result = archmodel.explain(**job, overrides=machine)
    assert result.provenance["line_strides"]["serial"] > 1
    for size, lru, optimal in result.capacity.iloc[[1, 3, 6, 8], 1:].itertuples(index=False):
        run = archmodel.replay(**job, overrides=machine | {"cache.size": size})
        assert lru == pytest.approx(run.summary["dram_read_bytes"][0], rel=0.1)
        assert optimal <= run.summary["dram_read_bytes"][0]


def test_orders_read_what_they_promise_on_a_shape_and_on_a_stored_trace(cli, sampled):
    best, other = sampled.orders[~sampled.orders["is_current"]].iloc[:2].itertuples()
    assert (best.Index, best.basis, other.basis) == (0, "simulated", "untimed")
    assert best.read_bytes == sampled.orders["read_bytes"].min()
    assert best.read_bytes < sampled.summary["dram_read_bytes"][0] / 2
    assert f"--order {best.order}," in sampled.findings["sentence"][2]
    run = archmodel.replay(**ROW_MAJOR | {"order": best.order}, overrides=MIDDLING)
    assert run.summary["dram_read_bytes"][0] == best.read_bytes

    cli("trace", *(f"--{key}={value}" for key, value in ROW_MAJOR.items()), "-o", "t.h5")
    run = archmodel.replay("t.h5", order=other.order, overrides=MIDDLING)
    assert run.summary["dram_read_bytes"][0] == pytest.approx(other.read_bytes, rel=0.1)


def test_a_kernel_that_is_no_plain_gemm_keeps_its_order():
    with pytest.raises(InputError, match="--order does not apply"):
        archmodel.replay(FILES / "kernelslist.g", order="row-major")


def test_rereads_are_charged_to_what_evicts_the_operands(tiny_config):
    """A and B take half the cache, and a row of tiles writes as much as it holds."""
    job = {"gemm": "256x1024x16", "tile": "64x64x16", "order": "row-major", "config": tiny_config}
    causes = archmodel.explain(**job).reads.groupby("cause")["read_bytes"].sum()
    assert causes["output"] > causes["capacity"] == causes["collective"] == 0

    job |= {"gemm": "2048x256x64", "tile": "64x64x64", "out_dtype": "fp4", "gpus": 2}
    beside = archmodel.explain(
        **job,
        independent=True,
        schemes=["serial", "cu-split"],
        overrides={"collective.cached": True},
    )
    evicted = beside.reads.query("reader == 'kernel' and cause == 'collective'")["read_bytes"]
    assert evicted.iloc[1] > evicted.iloc[0] == 0


def test_the_command_ends_with_its_sentences_and_its_result_is_drawn(cli, small, tiny_config):
    job = ("--gemm", SMALL["gemm"], "--gpus", 2, "--config", tiny_config)
    screen = " ".join(cli("explain", *job, "--out", "why.h5").stdout.split())
    sentences = " ".join(small.findings.query("scheme == 'serial'")["sentence"])
    assert screen.endswith(sentences)
    assert len(json.loads(cli("explain", *job, "--json").stdout)["capacity"]) > 4
    assert archmodel.load("why.h5").waves.equals(small.waves.query("scheme == 'serial'"))
    assert archmodel.compare("why.h5", small).metrics["change"].abs().max() == 0
    assert cli("report", "why.h5", "--figure", "capacity").exit_code == 0
    assert sentences in Path("why.html").read_text()


def test_the_bars_are_the_tables(sampled):
    drawn = ("operands", "waves", "reads", "capacity", "orders")
    figures = draw_all(archmodel.Result({name: sampled.tables[name] for name in drawn}))
    total_mib = sampled.summary["dram_read_bytes"][0] / 2**20
    for name in ("operands", "reads"):
        assert sum(bar.get_width() for bar in figures[name].axes[0].patches) == pytest.approx(
            total_mib
        )
    assert sum(bar.get_height() for bar in figures["waves"].axes[0].patches) == pytest.approx(
        total_mib
    )
    lru, _ = figures["capacity"].axes[0].lines
    assert list(lru.get_ydata()) == list(sampled.capacity["lru_read_bytes"] / 2**20)
    assert len(figures["orders"].axes[0].patches) == len(sampled.orders)


def test_a_scale_model_is_not_explained(tiny_config):
    with pytest.warns(ArchmodelWarning, match="runs whole"):
        assert archmodel.explain(**SMALL, config=tiny_config, scale=2).provenance["scale"] == 1
