"""The report, its figures, the timeline and the export, against the run's own tables."""

import itertools
import json
import os
import shutil
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.colors import to_rgb

import archmodel
from archmodel.errors import ArchmodelWarning
from archmodel.results import perfetto
from archmodel.results.figures import FIGURES, draw_all
from archmodel.results.figures.style import styled

HOSTILE = "<script>alert(1)</script> <img src=x onerror=alert(2)> $^$"
JOB = {"gemm": "512x512x256", "gpus": 4, "tile": "64x64x64"}

EXPLAINING = ("operands", "waves", "reads", "capacity", "orders")
OF_A_RUN = [name for name in FIGURES if name not in ("payoff", "sweep", *EXPLAINING)]


@pytest.fixture(scope="module")
def result(tiny_config):
    return archmodel.replay(**JOB, config=tiny_config, overrides={"arbiter.threshold": 10})


@pytest.fixture(scope="module")
def figures(result):
    return draw_all(result)


def test_the_area_under_the_bandwidth_is_the_traffic(result, figures):
    assert list(figures) == OF_A_RUN
    for axes in figures["bandwidth"].axes:
        steps = [patch.get_data() for patch in axes.patches if patch.get_fill()]
        areas = [1000 * (top - base) @ np.diff(edges_us) for top, edges_us, base in steps]
        traffic = result.traffic[result.traffic.scheme == axes.get_title("left")]
        assert sorted(areas) == pytest.approx(sorted(traffic.groupby("source").bytes.sum()))


def test_the_heat_maps_hold_each_channels_counts(result, figures):
    load, hits = (axes.images[0].get_array()[1].tolist() for axes in figures["channels"].axes[:2])
    dram = result.dram[result.dram.scheme == "t3"]
    requests = dram.reads + dram.writes + dram.updates
    assert load == pytest.approx(list(100 * requests / requests.mean()))
    assert hits == pytest.approx(list(100 * dram.row_hits / requests))


def test_a_label_has_one_fill_which_no_other_has_even_in_grey(figures):
    fills = defaultdict(set)
    for figure in figures.values():
        for legend in figure.legends:
            looks = []
            for text, patch in zip(legend.get_texts(), legend.get_patches(), strict=False):
                fills[text.get_text()].add((patch.get_facecolor(), patch.get_hatch()))
                grey = np.dot(to_rgb(patch.get_facecolor()), (0.3, 0.59, 0.11))
                looks.append((grey, patch.get_hatch() or ""))
            for (grey, hatch), (other, other_hatch) in itertools.combinations(looks, 2):
                assert hatch != other_hatch or abs(grey - other) > 0.12
    assert {"gemm", "reduce-scatter", "all-gather"} <= set(fills)
    assert all(len(found) == 1 for found in fills.values())


@pytest.mark.parametrize("name", OF_A_RUN)
def test_no_labels_overlap_or_leave_the_figure(figures, name):
    figure = figures[name]
    with styled():
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        texts = [*figure.texts, *(text for legend in figure.legends for text in legend.texts)]
        for axes in figure.axes:
            texts += [*axes.texts, axes.xaxis.label, axes.yaxis.label]
            for axis in (axes.xaxis, axes.yaxis):
                low, high = sorted(axis.get_view_interval())
                ticks = [tick for tick in axis.get_major_ticks() if low <= tick.get_loc() <= high]
                texts += [label for tick in ticks for label in (tick.label1, tick.label2)]
        boxes = [t.get_window_extent() for t in texts if t.get_visible() and t.get_text()]
    assert len(boxes) > 5
    assert all(figure.bbox.contains(*corner) for box in boxes for corner in box.corners())
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def test_figures_save_in_every_format(cli, result):
    result.save("run.json")
    for name, start in {"a.pdf": b"%PDF", "a.svg": b"<?xml", "a.png": b"\x89PNG"}.items():
        assert cli("report", "run.json", "-o", name, "--figure", "stalls").exit_code == 0
        assert Path(name).read_bytes().startswith(start)
    assert b"/Type3" not in Path("a.pdf").read_bytes()
    run = cli("report", "run.json", "-o", "b.svg", "--figure", "stalls", "--figure", "phases")
    assert run.stdout == "wrote b.stalls.svg\nwrote b.phases.svg\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o a.docx", "must end in"),
        ("--figure stall", "did you mean stalls"),
        ("--scheme t3mca", "did you mean t3-mca"),
        ("--gpu 3", "--all-gpus"),
        ("--figure tracker --scheme serial", "nothing to show"),
        ("-o run.h5", "would replace an input"),
    ],
)
def test_a_report_that_cannot_be_made_says_why(cli, result, arguments, message):
    result.save("run.h5")
    run = cli("report", "run.h5", *arguments.split())
    assert (run.exit_code, list(Path().iterdir())) == (2, [Path("run.h5")])
    assert message in run.stderr


def test_the_report_opens_in_chromium_and_keeps_names_as_text(result, tmp_path):
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not (chromium or os.environ.get("CI")):
        pytest.skip("Chromium is not on the PATH")
    from playwright.sync_api import sync_playwright

    names = {"t3": HOSTILE, "all-gather": "</svg><script>alert(3)"}
    tables = {name: table.replace(names) for name, table in result.tables.items()}
    origin = result.provenance | {"trace": {"name": HOSTILE}}
    (path,) = archmodel.report(archmodel.Result(tables, origin, [HOSTILE]), tmp_path / "é 1.html")

    requests, complaints = [], []
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda complaint: complaints.append(str(complaint)))
        page.goto(path.as_uri())
        assert page.inner_text("h1").startswith(HOSTILE)
        assert page.locator("script, img").count() == 0
        drawings = [svg.bounding_box() for svg in page.locator("figure svg").all()]
        assert len(drawings) == len(OF_A_RUN)
        assert all(box["width"] > 600 and box["height"] > 100 for box in drawings)
        assert "</svg><script>alert(3)" in page.text_content("#bandwidth")
        assert result.provenance["version"] in page.inner_text("body")
    assert (requests, complaints) == ([path.as_uri()], [])


def test_a_trace_named_like_a_formula_stays_text_in_csv(cli):
    Path("=1+1").write_text("name,m,n,k\n@SUM(A1),64,64,64\n")
    assert cli("info", "=1+1", "--out", "a.csv").exit_code == 0
    assert "\n'=1+1," in Path("a.summary.csv").read_text()
    assert ",'@SUM(A1)," in Path("a.kernels.csv").read_text()


def events_of(result, path, scheme):
    perfetto.write_timeline(result, path)
    events = json.loads(path.read_text())["traceEvents"]
    (pid,) = (e["pid"] for e in events if e.get("args", {}).get("name") == f"{scheme} (GPU 0)")
    return [event for event in events if event["pid"] == pid]


@pytest.mark.parametrize("most", [perfetto.MAX_EVENTS, 150])
def test_the_timeline_accounts_for_the_whole_run(result, tmp_path, monkeypatch, recwarn, most):
    monkeypatch.setattr(perfetto, "MAX_EVENTS", most)
    events = events_of(result, tmp_path / "t.json", "t3-mca")
    assert bool(recwarn) == (most == 150)
    own = {name: table[table.scheme == "t3-mca"] for name, table in result.tables.items()}

    def count(category, key="count"):
        return sum(e.get("args", {}).get(key, 1) for e in events if e.get("cat") == category)

    def area(name):
        points = defaultdict(list)
        for event in (e for e in events if e["name"] == name):
            ((key, level),) = event["args"].items()
            points[key].append((event["ts"], level))
        steps = (step for series in points.values() for step in itertools.pairwise(series))
        return sum(1000 * level * (end - start) for (start, level), (end, _) in steps)

    assert count("wave") == 8 * 8
    assert count("dma") == (own["tasks"].kind == "copy").sum() > 0
    assert count("tracker", "tiles") == own["tracker"].triggers.sum() > 0
    assert area("DRAM bandwidth (GB/s)") == pytest.approx(own["traffic"].bytes.sum(), rel=0.01)
    assert area("links (GB/s)") == pytest.approx(own["links"].wire_bytes.sum(), rel=0.01)
    spans = sorted((e["tid"], e["ts"], e["dur"]) for e in events if e["ph"] == "X")
    for (tid, start, length), (next_tid, next_start, _) in itertools.pairwise(spans):
        assert tid != next_tid or start + length <= next_start + 1e-6


def test_a_wave_is_as_many_workgroups_as_are_resident(result, tmp_path):
    events = events_of(result, tmp_path / "t.json", "serial")
    assert [e["args"]["count"] for e in events if e.get("cat") == "wave"] == [4 * 2] * 8


@pytest.mark.parametrize("format", ["dramsim3", "ramulator", "ramulator2"])
def test_an_exported_run_reads_back_with_the_same_counts(tiny_config, tmp_path, format):
    path = tmp_path / "t3.trace.gz"
    with pytest.warns(ArchmodelWarning, match="updates are written as writes"):
        first = archmodel.replay(
            **JOB, config=tiny_config, schemes="t3", export=path, export_format=format
        )
    if format == "dramsim3":
        cycles = np.loadtxt(path, int, usecols=2)
        assert (np.diff(cycles) >= 0).all()
    again = archmodel.replay(path, config=tiny_config)
    assert again.provenance["trace"]["format"] == format
    assert again.summary.dram_requests[0] == first.summary.dram_requests[0]
    assert again.dram.reads.tolist() == first.dram.reads.tolist()
    assert again.dram.writes.tolist() == (first.dram.writes + first.dram.updates).tolist()


def test_a_run_whose_tiles_do_not_all_fire_can_be_drawn(tiny_config, tmp_path):
    run = archmodel.replay(**JOB, config=tiny_config, schemes="t3", collective="all-gather")
    assert run.tiles.ready_us.isna().any()
    run.save(tmp_path / "run.json")
    events = events_of(archmodel.load(tmp_path / "run.json"), tmp_path / "t.json", "t3")
    fired = sum(event["args"]["tiles"] for event in events if event.get("cat") == "tracker")
    assert fired == run.tracker.triggers.sum() > 0


def test_each_size_of_a_collective_is_drawn_by_itself(cli, tiny_config):
    sizes = ("--bytes", "4KiB", "--bytes", "16KiB", "--protocol", "LL", "--gpus", "2")
    files = ("--config", str(tiny_config), "--out", "c.h5", "--timeline", "c.json")
    assert cli("collective", "all-reduce", *sizes, *files).exit_code == 0
    assert "ring/LL 16 KiB (GPU 0)" in Path("c.json").read_text()
    run = archmodel.load("c.h5")
    (axes,) = run.figure("stalls").axes
    assert [label.get_text() for label in axes.get_yticklabels()] == [
        "ring/LL 4 KiB",
        "ring/LL 16 KiB",
    ]
    for row, time_us in enumerate(run.summary.time_us):
        bars = [bar for bar in axes.patches if round(bar.get_center()[1]) == row]
        assert sum(bar.get_width() for bar in bars) == pytest.approx(time_us)


def test_a_request_trace_has_its_bandwidth_over_time(cli, tiny_config, tiny_machine):
    lines = [f"{32 * i:#x} READ 0" for i in range(300)]
    lines += [f"{32 * i:#x} WRITE 500000" for i in range(200)]
    Path("a.trace").write_text("\n".join(lines))
    options = ("--config", str(tiny_config), "--out", "a.json", "--timeline", "t.json")
    assert cli("replay", "--trace", "a.trace", *options).exit_code == 0
    assert "DRAM bandwidth" in Path("t.json").read_text()
    run = archmodel.load("a.json")
    late = run.timeline.time_us * tiny_machine.dram.clock_mhz > 500_000
    moved = run.timeline.groupby(late)[["read_bytes", "write_bytes"]].sum()
    assert moved.to_numpy().tolist() == [[300 * 32, 0], [0, 200 * 32]]
    assert run.samples.time_us.iloc[-1] == run.summary.time_us[0]
    assert run.dram.equals(archmodel.replay("a.trace", config=tiny_config).dram)
    assert list(draw_all(run)) == ["bandwidth", "traffic", "channels", "energy"]


def test_a_kernel_that_is_no_gemm_is_not_called_one(tiny_config, tmp_path):
    run = archmodel.replay(
        Path(__file__).parents[1] / "support" / "files/kernel-1.traceg", config=tiny_config
    )
    assert set(run.traffic.source) == {"kernel"}
    assert 0 < run.summary.gemm_us[0] <= run.summary.time_us[0]
    assert any(e.get("cat") == "wave" for e in events_of(run, tmp_path / "t.json", "serial"))
