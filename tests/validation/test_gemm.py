"""`validate gemm`, on its few smallest shapes."""

import pytest

from archmodel.machine import load_machine
from archmodel.validation import gemm
from archmodel.validation.scores import judge
from archmodel.validation.suite import Context


@pytest.fixture
def judged(monkeypatch):
    monkeypatch.setattr(gemm, "QUICK_FLOPS", 4.4e9)
    monkeypatch.setattr(gemm, "QUICK_STREAM_BYTES", 8 << 20)
    monkeypatch.setattr(gemm, "JUDGED_GEMMS", ("a100",))
    monkeypatch.setattr(gemm, "JUDGED_READS", ("v100",))

    def run(overrides):
        def changed(name, keys=None):
            return load_machine(name, (keys or {}) | overrides)

        monkeypatch.setattr(gemm, "load_machine", changed)
        return judge([("gemm", found) for found in gemm.run(Context(quick=True))])

    return run


def test_a_fitted_shape_is_shown_and_not_judged(judged):
    tables, _ = judged({})
    points = tables["points"].set_index("case")
    assert points["fitted"]["256x2048x4096"]
    assert tables["summary"]["points"].sum() == (~points["fitted"]).sum()
    read = points.loc["v100 read"]
    assert 0.9 * read["reference"] < read["ours"] < read["baseline"]  # which is the peak


def test_a_machine_with_wrong_clocks_fails(judged):
    _, failures = judged({"compute.sustained_clock_mhz": 700, "dram.clock_mhz": 600})
    assert [failure.split(": ")[1] for failure in failures] == ["a100 GEMMs", "streaming reads"]
