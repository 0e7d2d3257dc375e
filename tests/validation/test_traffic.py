"""`validate traffic` and `validate cache`, on a few small cases."""

from archmodel.machine import load_machine
from archmodel.validation import cache, traffic
from archmodel.validation.scores import judge
from archmodel.validation.suite import Context


def judged(suite, monkeypatch, overrides):
    def changed(name, keys=None):
        return load_machine(name, (keys or {}) | overrides)

    monkeypatch.setattr(suite, "load_machine", changed)
    return judge([("suite", found) for found in suite.run(Context(quick=True))])


def test_the_counters_are_met_where_reading_each_operand_once_is_not(monkeypatch):
    tables, failures = judged(traffic, monkeypatch, {})
    layers = tables["summary"].set_index("comparison").loc["layers, reads and writes"]
    assert not failures
    assert layers["baseline_mean_error_percent"] > 5 * layers["mean_error_percent"]
    assert tables["points"]["fitted"].any()


def test_an_undivided_cache_misses_the_counters(monkeypatch):
    _, failures = judged(traffic, monkeypatch, {"cache.partitions": 1})
    assert [failure.split(": ")[1] for failure in failures] == ["layers, reads and writes"]


def test_the_read_rate_follows_the_slices(monkeypatch):
    monkeypatch.setattr(cache, "QUICK_SETS_KIB", (8192,))
    tables, _ = judged(cache, monkeypatch, {"cache.slice_bytes_per_cycle": 16})
    (ours,) = tables["points"]["ours"]
    assert 0.97 < ours / (80 * 16 * 1.41) < 1.03
