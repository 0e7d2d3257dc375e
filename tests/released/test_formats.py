"""Files of every format version keep opening. Never rewrite one under formats/: add a folder."""

from pathlib import Path

import pytest

import archmodel
from archmodel.machine.loading import CONFIG_VERSION
from archmodel.results import baseline, storage
from archmodel.studies.sweep.study import STUDY_VERSION
from archmodel.trace import hdf5, request_hdf5

FORMATS = Path(__file__).parent / "formats"
NEWEST = {
    "trace.h5": hdf5.VERSION,
    "requests.h5": request_hdf5.VERSION,
    "result.h5": storage.VERSION,
    "result.json": storage.VERSION,
    "baseline.json": baseline.VERSION,
    "config.toml": CONFIG_VERSION,
    "study.toml": STUDY_VERSION,
}
# All hold one case: 256x128x64 with C in fp16, on two GPUs.
CHUNK_BYTES = 256 * 128 * 2 // 2
GEMMS = {
    "v1": "256x128x64 fp16, tile 128x128x64",
    "v2": "256x128x64 fp8, 2 groups, C in fp16, reads C, tile 64x64x32, 3 stages, cluster 2x2, "
    "1 resident, serpentine:2, persistent",
}


def versions_of(*names):
    paths = [FORMATS / f"v{n + 1}" / name for name in names for n in range(NEWEST[name])]
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.name}")


@versions_of("trace.h5")
def test_a_trace(path):
    result = archmodel.replay(path, schemes="serial")
    assert result.provenance["trace"]["gemms"] == [GEMMS[path.parent.name]]
    assert result.summary["link_bytes"][0] == 2 * CHUNK_BYTES


def test_a_first_version_trace_runs_where_its_tile_does_not_fit():
    small = {"compute.shared_memory": "1KiB", "compute.accumulator_memory": "1KiB"}
    assert archmodel.replay(FORMATS / "v1" / "trace.h5", overrides=small).summary.time_us[0] > 0
    with pytest.raises(archmodel.InputError, match="does not fit"):
        archmodel.replay(FORMATS / "v2" / "trace.h5", overrides=small)


@versions_of("requests.h5")
def test_a_request_trace(path):
    counts = archmodel.info(path).summary.iloc[0]
    assert list(counts[["reads", "writes", "last_cycle", "max_address"]]) == [2, 1, 9, 0x40]


@versions_of("result.h5", "result.json")
def test_a_result(path):
    result = archmodel.load(path)
    assert list(result.summary["scheme"]) == ["serial", "t3"]
    assert list(result.summary["time_us"]) == pytest.approx([11.224286, 7.561429])
    assert result.traffic.query("op == 'update'")["bytes"].sum() == 2 * CHUNK_BYTES
    assert result.provenance["config"]["dram"]["timing"]["ccd_wl"] == 6


@versions_of("baseline.json")
def test_a_baseline(path):
    """Its times may differ from today's model, but its trace and its link bytes may not."""
    result = archmodel.check(path)
    sent = result.metrics.set_index("metric").loc["link_bytes"]
    assert (sent["old"], sent["ok"]) == (2 * CHUNK_BYTES, True)
    assert not result.metrics.query("kind == 'energy'")["old"].isna().any()
    trace = archmodel.info(FORMATS / "v1" / "trace.h5")
    assert baseline.read(path).trace_hash == trace.summary.hash[0]


@versions_of("config.toml")
def test_a_config(path):
    machine = archmodel.load_machine(path)
    assert (machine.name, machine.cache.size, machine.dram.timing.ccd_wl) == ("kept", 32 << 10, 6)


@versions_of("study.toml")
def test_a_study(path):
    summary = archmodel.sweep(path, jobs=1).summary
    assert list(summary["link.gb_per_s"]) == [50, 100]
