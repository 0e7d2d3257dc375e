"""`validate links`, on its smallest sizes."""

import pytest

from archmodel.machine import load_machine
from archmodel.validation import links
from archmodel.validation.scores import judge
from archmodel.validation.suite import Context


@pytest.fixture
def judged(monkeypatch):
    monkeypatch.setattr(links, "QUICK_MAX_BYTES", 128 << 10)
    monkeypatch.setattr(links, "QUICK_COPY_BYTES", 16 << 20)
    monkeypatch.setattr(links, "JUDGED_MACHINES", ("a100",))

    def run(overrides):
        def changed(name, keys=None):
            return load_machine(name, (keys or {}) | overrides)

        monkeypatch.setattr(links, "load_machine", changed)
        return judge([("links", found) for found in links.run(Context(quick=True))])

    return run


def test_a_point_that_set_a_value_is_shown_and_not_judged(judged):
    tables, failures = judged({})
    points = tables["points"]
    fitted = {"2 GPUs, 64 KiB", "4 GPUs, 64 KiB", "8 GPUs, 64 KiB", "mi300x"}
    assert set(points["case"][points["fitted"]]) == fitted
    assert tables["summary"]["points"].tolist() == [3, 2]
    assert not failures


def test_a_machine_with_a_wrong_start_up_and_header_fails(judged):
    _, failures = judged({"collective.ll.start_ns": 20_000, "link.header_bytes": 128})
    assert [failure.split(": ")[1] for failure in failures] == [
        "a100 reduce-scatter, all sizes",
        "one copy to a peer",
    ]
