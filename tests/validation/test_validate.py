import hashlib
import json
import math

import pandas as pd
import pytest

import archmodel
from archmodel.validation import dram, patterns
from archmodel.validation.scores import judge
from archmodel.validation.suite import Comparison, Figure, Point, Table

POINTS = [Point("a", 100, 102, 150), Point("b", 100, 92, 110), Point("c", 10, 90, fitted=True)]


def judged(points, **limits):
    return judge([("dram", Comparison("made up", "us", "nobody", points, **limits))])


def test_errors_are_summed_up_over_the_points_that_were_not_fitted():
    tables, failures = judged(POINTS)
    (row,) = tables["summary"].itertuples()
    assert (row.points, row.verdict, failures) == (2, "reported", [])
    errors = row.mean_error_percent, row.geomean_error_percent, row.max_error_percent
    assert errors == pytest.approx((5, 4, 8))
    assert row.baseline_mean_error_percent == pytest.approx(30)
    assert list(tables["points"]["error_percent"]) == pytest.approx([2, -8, 800])


def test_one_exact_point_does_not_make_the_geomean_zero():
    tables, _ = judged([Point("a", 100, 100), Point("b", 100, 140)])
    assert tables["summary"]["geomean_error_percent"][0] == pytest.approx(2)


@pytest.mark.parametrize(
    ("points", "limits", "cause"),
    [
        (POINTS, {"mean_error_limit": 0.049}, "the mean error is 5.0%"),
        (POINTS, {"max_error_limit": 0.079}, "the max error is 8.0%"),
        ([Point("a", 100, 111, band=(90, 110))], {}, "a is 111 us, outside 90 to 110"),
        ([Point("a", 100, 89, band=(90, 110))], {}, "outside"),
        ([Point("a", 100, math.nan)], {}, "a gave nan"),
        ([], {"mean_error_limit": 0.1}, "the mean error is nan"),
    ],
)
def test_out_of_tolerance_fails(points, limits, cause):
    tables, (failure,) = judged(points, **limits)
    assert cause in failure
    assert tables["summary"]["verdict"][0] == "fail"


def test_the_patterns_are_those_that_the_peers_ran():
    digest = hashlib.sha256()
    for name in patterns.PATTERNS:
        for field in ("address", "op"):
            digest.update(patterns.pattern(name)[field].astype("<i8").tobytes())
    assert digest.hexdigest().startswith("108c8dfc08a3ade9")


def test_the_controller_agrees_with_both_peers(cli):
    done = cli("validate", "dram", "--json")
    assert done.exit_code == 0, done.stderr
    points = {(p["comparison"], p["case"]): p for p in json.loads(done.stdout)["points"]}
    for name in patterns.PATTERNS:
        point = points["time for 100,000 requests", name]
        assert point["low"] <= point["ours"] <= point["high"]
    cases = "row hit", "closed bank", "row conflict"
    assert [points["unloaded read latency", case]["ours"] for case in cases] == [17, 31, 45]


def test_a_controller_with_a_wrong_timing_fails_validation(monkeypatch):
    right = dram.channel
    monkeypatch.setattr(dram, "channel", lambda keys=None: right({"dram.timing.rp": 18}))
    failures = " ".join(archmodel.validate("dram").failures)
    assert "bank_conflict" in failures
    assert "row conflict" in failures


@pytest.fixture
def made_up_suite(monkeypatch):
    curve = [Point(f"{x} B", x, 1.5 * x, x, x=x, series="$2") for x in (1, 100)]
    findings = [
        Comparison("scatter", "us", "nobody", POINTS, baseline="line"),
        Comparison("curve", "us", "nobody", curve, mean_error_limit=0.1),
        Table("ablation", pd.DataFrame({"switch": ["stagger"]})),
        Figure("extra", lambda figure: figure.add_subplot().plot([1, 2])),
    ]
    monkeypatch.setattr(dram, "run", lambda context: findings)


def test_the_command_prints_plots_and_exits_1_out_of_tolerance(cli, made_up_suite, tmp_path):
    pytest.importorskip("matplotlib")
    done = cli("validate", "DRAM", "--plot", "errors.svg", "--out", "errors.json")
    assert done.exit_code == 1
    assert "failed: dram: curve: the mean error is 50.0%" in done.stderr
    for text in ("mean 5.0%, geomean 4.0%, max 8.0%", "line: mean 30.0%", "fitted", "stagger"):
        assert text in done.stdout
    assert "scatter" in (tmp_path / "errors.svg").read_text()
    assert (tmp_path / "errors.extra.svg").exists()
    assert len(archmodel.load(tmp_path / "errors.json").points) == 5


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["drma"], "did you mean dram?"),
        (["dram", "--plot", "a.doc"], "must end in .pdf, .svg, .png"),
        (["dram", "--plot", "missing/a.png"], "missing"),
    ],
)
def test_bad_arguments_get_one_line(cli, arguments, cause):
    done = cli("validate", *arguments)
    assert (done.exit_code, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr
