"""Reading what nccl-tests and rccl-tests write, and tables of times."""

import json
import warnings
from pathlib import Path

import pytest

from archmodel import InputError
from archmodel.errors import ArchmodelWarning
from archmodel.studies.calibrate.measurements import read_measurements

CASES = Path(__file__).parents[1] / "support" / "cases"
RANKS = "".join(
    f"#  Rank {rank} Group 0 Pid 7 on box{rank // 2} device {rank % 2} [0x1b] NVIDIA H800\n"
    for rank in range(4)
)
OLD = "#  size count type time algbw busbw error time algbw busbw error\n"
NEW = "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong\n"


def saved(tmp_path, text, name="run.log", encoding="utf-8"):
    (tmp_path / name).write_text(text, encoding=encoding)
    return tmp_path / name


@pytest.mark.parametrize(
    ("heading", "row", "collective"),
    [
        (OLD, "4000000 250000 float 100.0 40.00 30.00 0e+00 90.0 44.44 33.33 0e+00", "all-gather"),
        (NEW, "4000000 250000 float 100.0 40.00 30.00 N/A 90.0 44.44 33.33 N/A", "all-to-all"),
        (NEW, "4000000 250000 half none -1 100.0 40.00 30.00 0 90.0 44.44 33.33 N/A", "all-to-all"),
        (NEW, "4000000 250000 float sum 100 40.00 30.00 0 90.0 44.44 33.33 0", "reduce-scatter"),
        (NEW, "4000000 1000000 float sum -1 100.0 40.00 60.00 0 90.0 44.4 66.7 0", "all-reduce"),
        (NEW, "4000000 1000000 float sum -1 100 40.00 60.00 0 90 44.4 66.7 0", "all-reduce"),
        (NEW, "4000000 1000000 float sum -1 100.0 40.00 60.00 0box:1 NCCL INFO x", "all-reduce"),
    ],
)
def test_an_unnamed_log_is_known_by_its_columns(tmp_path, heading, row, collective):
    empty = "0 0 float 1.50 0.00 0.00 N/A 1.40 0.00 0.00 N/A\n"
    text = f"NCCL version 2.7\n{RANKS}{heading}box0:1 [0] NCCL INFO Launch\n{empty}{row}\n"
    (point,) = read_measurements(saved(tmp_path, text))
    assert point[:6] == (collective, 4, 4_000_000, 100.0, 2, "NVIDIA H800")


def test_a_log_of_several_tests_keeps_those_that_are_modelled_and_ran(tmp_path):
    row = "1024 256 float sum -1 10.0 0.10 0.15 0 9.0 0.11 0.17 0\n"
    text = "".join(
        f"# Collective test starting: {name}_perf\n{RANKS}{NEW}{rows}"
        for name, rows in (("all_reduce", row), ("sendrecv", row), ("all_gather", ""))
    )
    with pytest.warns(ArchmodelWarning) as warnings:
        points = read_measurements(saved(tmp_path, text.replace("\n", "\r\n"), encoding="utf-16"))
    assert [point.collective for point in points] == ["all-reduce"]
    assert len(warnings) == 2


def test_a_table_as_a_spreadsheet_saves_it(tmp_path):
    text = "\ufeffCollective;GPUs;Size (B);Time (µs)\nAllGather;8;1 MiB;12,5\n"
    (point,) = read_measurements(saved(tmp_path, text, "times.csv"))
    assert point[:4] == ("all-gather", 8, 1 << 20, 12.5)


@pytest.mark.filterwarnings("ignore::archmodel.errors.ArchmodelWarning")
def test_real_logs(samples):
    def summary(name):
        points = read_measurements(samples / "nccl-tests" / name)
        return {(point.collective, point.gpus, point.nodes) for point in points}

    assert summary("a100x8_all_gather_old_no_redop_column.log") == {("all-gather", 8, 1)}
    assert summary("a100x8_alltoall_old_blank_redop.log") == {("all-to-all", 8, 1)}
    assert summary("a100x8_reduce_scatter_old.log") == {("reduce-scatter", 8, 1)}
    assert summary("h100_two_nodes_interrupted.log") == {("all-to-all", 2, 2)}
    assert len(summary("h100x4_five_tests_v2.17.8.log")) == 4


def read(path, **options):
    """Each point's collective, GPUs, nodes and time, and all warnings as one text."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        points = read_measurements(path, **options)
    said = "\n".join(str(warning.message) for warning in caught)
    return [(p.collective, p.gpus, p.nodes, p.time_us) for p in points], said


PLAIN = (CASES / "nccl-note-as-header-a.log").read_text()
TIMES = [12.41, 12.82, 13.64, 15.28]
ON_TWO = [("all-reduce", 2, 1, time_us) for time_us in TIMES]


@pytest.mark.parametrize(
    ("name", "series", "times_us", "warning"),
    [
        ("nccl-failed-check-a.log", ("all-reduce", 2, 1), TIMES, "wrong results"),
        ("nccl-note-as-header-a.log", ("all-reduce", 2, 1), TIMES, ""),
        ("nccl-rank-prefix-a.log", ("all-reduce", 2, 1), TIMES, ""),
        ("nccl-split-row-a.log", ("all-reduce", 2, 1), TIMES, ""),
        ("nccl-time-prefix-a.log", ("all-reduce", 2, 1), TIMES, ""),
        ("nccl-split-groups-a.log", ("all-reduce", 2, 2), [20.82, 21.64, 23.28, 26.55], "2 groups"),
        ("nccl-unnamed-gather-a.log", ("all-gather", 4, 1), [13.64, 15.28, 18.55, 25.11], ""),
        ("rccl-csv-a.csv", ("all-reduce", 4, 2), [31, 32, 34, 38], ""),
        ("tests-json-a.json", ("all-reduce", 2, 1), [15, 16, 18, 22], ""),
    ],
)
def test_cases_that_are_read(name, series, times_us, warning):
    points, said = read(CASES / name)
    assert points == [(*series, time_us) for time_us in times_us]
    assert warning in said and bool(warning) == bool(said)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("nccl-cputime-a.log", "cputime"),
        ("nccl-other-collective-a.log", "give --collective"),
        ("nccl-other-collective-c.log", "it has a root"),
    ],
)
def test_cases_that_are_refused(cli, name, cause):
    run = cli("calibrate", CASES / name, "-o", "fit.toml")
    assert (run.exit_code, cause in run.stderr, Path("fit.toml").exists()) == (2, True, False)


@pytest.mark.parametrize("name", ["nccl-note-as-header-a.log", "nccl-split-row-a.log"])
@pytest.mark.parametrize(
    "prefix",
    [
        " 0: ",
        "[0] ",
        "node-a: ",
        "[prterun-node-a-71@1,0]<stdout>: ",
        "Mon Mar  2 10:15:00 2026[1,0]<stdout>:",
        "[2026-03-02 10:15:00,120] [INFO] ",
        "Mar 02 10:15:00 ",
        "1772446500.12 ",
        "[pod/nccl-0/main] ",
        "\x1b[36mbench-1  |\x1b[0m ",
        "(head, rank=0, pid=71) ",
        "#12 3.210 ",
    ],
)
def test_a_launchers_prefix_changes_nothing(tmp_path, name, prefix):
    text = "".join(prefix + line for line in (CASES / name).read_text().splitlines(True))
    assert read(saved(tmp_path, text)) == (ON_TWO, "")


@pytest.mark.parametrize("host", ["node-a", "7e1f03", "elm"])
@pytest.mark.parametrize(
    "message",
    [
        "{}:5:5 [0] NCCL INFO 16384 Bytes -> Algo 1 proto 0 time 6.6 0.50 1.00 0\n",
        "{0}:5:5 [0] NCCL INFO one\n{0}:6:9 [1] NCCL INFO two\n",
        "\n[2026-03-02 10:15:00] {}:5:5 [0] net.cc:71 NCCL WARN slow\n",
        "NCCL version 2.27.3+cuda12.8\n",
    ],
)
@pytest.mark.parametrize("after", ["sum      -1", "1.32      0"])
def test_a_message_may_break_a_row_after_any_part(tmp_path, host, message, after):
    text = PLAIN.replace("node-a", host).replace(after, after + message.format(host), 1)
    assert read(saved(tmp_path, text)) == (ON_TWO, "")


def test_columns_for_each_iteration_and_a_timestamp_are_passed_over(tmp_path):
    more, row = "i_min i_max i_p99 i_cv%", "100.0 40.00 30.00 {} 99.00 101.00 101.00 1.20"
    heading = NEW.replace("#wrong", f"#wrong {more}").replace("\n", " timestamp\n")
    text = f"{RANKS}{heading}4000000 1 half none -1 {row.format(0)} {row.format('N/A')} 2026-03-02"
    assert read(saved(tmp_path, text)) == ([("all-to-all", 4, 2, 100)], "")


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("agg iters: 1", "agg iters: 8", "8 collectives shared each launch"),
        ("# Using", "# Blocking Enabled: wait\n# Using", "a wait on the host"),
        ("0 OK", "2 FAILED", "wrong results"),
        ("1.32      0\n", "1.32  1e+06\n", "wrong results"),
        ("# Out", "node-a: Test NCCL failure common.cu:9\n# Out", "broke off"),
        ("# Out", "  262144 65536 float sum -1\n# Out", "line 15: a row that is cut short"),
        ("8.58", "2.00", "algbw is not the size over the time"),
    ],
)
def test_a_doubtful_run_is_read_with_a_warning(tmp_path, old, new, warning):
    points, said = read(saved(tmp_path, PLAIN.replace(old, new)))
    assert (points, warning in said) == (ON_TWO, True)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("all_reduce_perf", "alltoallv_perf", "alltoallv_perf is not modelled"),
        ("all_reduce_perf", "all_reduce_bias_perf", "is not modelled"),
        ("all_reduce_perf", "all_gather_perf", "busbw is not that of all-gather on 2 GPUs"),
        ("Rank  1", "Rank  2", "some ranks are missing"),
        ("1 Group  0", "1 Group  1", "at least 2 GPUs"),
        ("#wrong", "res", "early nccl-tests"),
    ],
)
def test_what_measured_something_else_is_refused(tmp_path, old, new, cause):
    with pytest.raises(InputError, match=cause):
        read(saved(tmp_path, PLAIN.replace(old, new)))


def test_without_checks_the_columns_cannot_tell_some_programs_apart(tmp_path):
    text = f"{RANKS}{NEW}4000000 1 half none -1 100.0 40.00 30.00 N/A 90.0 44.44 33.33 N/A"
    with pytest.raises(InputError, match="all-gather or all-to-all; give --collective"):
        read(saved(tmp_path, text))
    assert read(saved(tmp_path, text, "alltoall.log"))[0][0][0] == "all-to-all"
    unchecked = PLAIN.partition("\n")[2].replace("      0", "    N/A")
    assert "sendrecv looks the same" in read(saved(tmp_path, unchecked))[1]
    with pytest.raises(InputError, match="none of"):
        read(saved(tmp_path, unchecked, "sendrecv.log"))


def test_an_option_that_the_file_overrules_is_named():
    assert "--gpus 8 is not used" in read(CASES / "tests-json-a.json", gpus=8)[1]


def nccl_json(time="time", wrong=0.0, groups=(0, 0)):
    figures = {time: 100.0, "alg_bw": 40.0, "bus_bw": 70.0 if len(set(groups)) == 1 else 60.0}
    devices = [
        {"rank": 4 * at, "group": group, "hostname": f"box{at}", "device_info": "NVIDIA H200"}
        for at, group in enumerate(groups)
    ]
    result = {"size": 4000000, "redop": "sum", "root": "    -1"}
    result |= dict.fromkeys(("out_of_place", "in_place"), figures | {"nwrong": wrong})
    config = {"nthreads": 2, "ngpus": 2, "blocking_collectives": "false", "devices": devices}
    document = {"args": ["/opt/gather/all_reduce_perf"], "config": config, "results": [result]}
    return json.dumps(document | {"out_of_bounds": {"count": 0, "okay": "true"}})


def test_the_json_of_nccl_tests_lists_one_rank_of_each_process(tmp_path):
    assert read(saved(tmp_path, nccl_json(), "a.json.0")) == ([("all-reduce", 8, 2, 100)], "")
    assert read(saved(tmp_path, nccl_json(groups=(0, 1))))[0] == [("all-reduce", 4, 1, 100)]
    assert "wrong results" in read(saved(tmp_path, nccl_json(wrong=3.0)))[1]
    with pytest.raises(InputError, match="cputime"):
        read(saved(tmp_path, nccl_json(time="cpu_time")))
    with pytest.raises(InputError, match=r"run\.log: results\.0\.size: "):
        read(saved(tmp_path, nccl_json().replace("4000000", "-4")))


def test_the_csv_of_rccl_tests_has_no_heading_for_its_nodes(tmp_path):
    text = (CASES / "rccl-csv-a.csv").read_text()
    assert read(saved(tmp_path, text.replace("nodes,", ""))) == read(CASES / "rccl-csv-a.csv")


def test_rccl_tests_may_write_split_groups_as_nodes(tmp_path):
    heading = "collective,nodes,ranks,rankspernode,gpusperrank,size,inplace,time,algbw,busbw\n"
    points, said = read(saved(tmp_path, heading + "AllReduce,2,8,4,1,4000000,0,100,40,60"))
    assert (points, "2 groups of 4" in said) == ([("all-reduce", 4, 1, 100)], True)


def test_json_records_may_stand_one_on_each_line(tmp_path):
    records = json.loads((CASES / "tests-json-a.json").read_text())
    path = saved(tmp_path, "\n".join(map(json.dumps, records)))
    assert read(path) == read(CASES / "tests-json-a.json")
