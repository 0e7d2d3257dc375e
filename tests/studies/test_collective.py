"""`archmodel collective`, as a user runs it."""

import json

import pytest

import archmodel
from archmodel.collectives import library, msccl_xml
from archmodel.machine import load_machine, preset_names
from archmodel.machine.keys import flatten
from archmodel.studies.collective import parse_sizes


@pytest.fixture
def collective(cli, tiny_config):
    return lambda *args: cli("collective", *args, "--config", tiny_config)


def test_a_range_prints_what_nccl_tests_prints(collective):
    result = collective("AllReduce", "--bytes", "16KiB..64KiB", "--gpus", 4, "--json")
    rows = json.loads(result.stdout)["summary"]
    assert [row["buffer_bytes"] for row in rows] == [16384, 32768, 65536]
    for row in rows:
        assert row["algorithm_gb_per_s"] == pytest.approx(
            row["buffer_bytes"] / row["time_us"] / 1e3
        )
        assert row["bus_gb_per_s"] == pytest.approx(1.5 * row["algorithm_gb_per_s"])
        assert row["link_bytes"] == 1.5 * row["buffer_bytes"]
    assert "busbw" in collective("all-gather", "--bytes", "8K", "--audit").stdout


@pytest.mark.parametrize(
    ("text", "sizes"),
    [("1K:5K", [1024, 2048, 4096]), ("2MB, 1MiB", [1 << 20, 2_000_000]), ([64, "32"], [32, 64])],
)
def test_sizes(text, sizes):
    assert parse_sizes(text) == sizes


def test_all_algorithms_are_ranked_and_the_rest_explained(tiny_config):
    result = archmodel.collective("all-gather", "12K", gpus=3, algorithm="all", config=tiny_config)
    assert len(result.summary) == 2 * 3
    assert result.summary["time_us"].is_monotonic_increasing
    assert result.summary["place"][0] == 1
    assert list(result.tables["skipped"]["scheme"]) == ["halving-doubling", "rails", "in-switch"]


def test_the_protocol_follows_the_size_and_the_gpu_count(tiny_config):
    limits = {"collective.ll_up_to": [[2, 1024], [4, 2048]], "collective.ll128_up_to": "4KiB"}
    for gpus, second in ((3, "LL128"), (5, "LL")):
        result = archmodel.collective(
            "all-gather", "1K..8K", gpus=gpus, config=tiny_config, overrides=limits
        )
        assert list(result.summary["protocol"]) == ["LL", second, "LL128", "Simple"]


def test_a_file_runs_and_its_deadlock_is_a_failure(collective):
    program = library.build("all-reduce", "all-pairs", 4)
    msccl_xml.write(program, "pairs.xml")
    assert collective("pairs.xml", "--bytes", program.chunks * 1024, "--audit").exit_code == 0
    stuck = collective("pairs.xml", "--bytes", program.chunks * (4 << 20))
    assert stuck.exit_code == 1
    assert "deadlock" in stuck.stderr


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("all-reduse --bytes 1K", "did you mean all-reduce"),
        ("all-reduce --bytes 0", "sizes start at 1"),
        ("all-reduce --bytes 4K..1K", "runs upwards"),
        ("all-reduce --bytes 1,048,576", "thousands"),
        ("all-reduce --bytes 9TiB", "do not fit"),
        ("all-reduce --bytes 1K --gpus 1", "at least 2"),
        ("all-reduce --bytes 1K --gpus 999", "limit"),
        ("all-reduce --bytes 1K --algorithm in-switch", "switch.reduces"),
        ("all-to-all --bytes 1K --algorithm ring", "unknown all-to-all algorithm"),
        ("all-reduce --bytes 1K --engine copy --protocol LL", "no protocol"),
        ("all-reduce --bytes 1K --set collective.channels=[[4,1],[2,1]]", "rising GPU count"),
        ("missing.xml --bytes 1K", "missing.xml"),
        ("ring.xml --bytes 1001", "ring.xml"),
        ("ring.xml --bytes 1K --gpus 8", "ring.xml"),
    ],
)
def test_bad_input_gets_one_line(collective, arguments, cause):
    msccl_xml.write(library.build("all-reduce", "ring", 4), "ring.xml")
    result = collective(*arguments.split())
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert cause in result.stderr


def test_h200_takes_the_values_of_h100():
    h100, h200 = (load_machine(name) for name in ("h100", "h200"))
    for section in ("link", "switch", "dma", "collective"):
        assert getattr(h200, section) == getattr(h100, section)


@pytest.mark.parametrize("preset", preset_names())
def test_no_preset_holds_a_table_by_message_size(preset):
    settings = flatten(load_machine(preset).collective.model_dump())
    tables = {key for key, value in settings if isinstance(value, tuple | list | dict)}
    assert tables <= {"channels", "ll_up_to", "ll128_up_to"}
