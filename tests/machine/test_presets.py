"""Every value of a preset says where it comes from."""

import re

import pytest

from archmodel.io.paths import shipped

CONFIGS = shipped("configs")
ORIGINS = (
    "DRAMSys|"
    "assumed|fitted|from the|paper|V100|deviceQuery|gpu-benches|ml-engineering|ROCm|Ramulator|"
    "NCCL|RCCL|[nr]ccl-tests|tuner|NVLink|NVIDIA|Ayna|third-party notes"
    "|Accel-Sim|AMD's guide|tritonBLAS|aiconfigurator|FlashGPU-Sim|TileSight|Flux"
)


@pytest.mark.parametrize(
    "name", sorted(str(path.relative_to(CONFIGS)) for path in CONFIGS.rglob("*.toml"))
)
def test_each_value_has_a_source_or_is_marked_assumed_or_fitted(name):
    unmarked = []
    for block in (CONFIGS / name).read_text().split("\n\n"):
        if block.startswith("[costs]"):  # it states origins itself
            continue
        if re.match(r"# Ramulator.*\n\[dram\.timing\]", block):  # one source for the whole table
            continue
        for key, rest in re.findall(r"^(\w+) = (.*)", block, re.MULTILINE):
            if key not in ("version", "base") and not re.search(f"# ({ORIGINS})", rest):
                unmarked.append(key)
    assert not unmarked
