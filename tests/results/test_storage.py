import csv
import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

from archmodel import InputError, Result, load
from archmodel.errors import ArchmodelWarning
from archmodel.results import provenance

CASES = Path(__file__).parents[1] / "support" / "cases"


@pytest.fixture
def result(tiny_machine):
    summary = pd.DataFrame(
        {
            "scheme": ["=1+1", "café\n<b>"],
            "time_us": [0.1 + 0.2, np.nan],
            "bytes/op": [2**62 + 1, -3],
            "ok": [True, False],
            "error": [None, "stalled"],
        }
    )
    grid = pd.DataFrame({"arbiter.threshold": [5, "none"]})
    return Result({"summary": summary, "grid": grid}, provenance("test", tiny_machine), ["a fault"])


@pytest.mark.parametrize("name", ["run.h5", "run.json", "RUN.H5"])
def test_a_saved_result_loads_as_it_was(result, tmp_path, name):
    result.save(tmp_path / name)
    loaded = load(tmp_path / name)
    assert list(loaded.tables) == ["summary", "grid"]
    for table, frame in result.tables.items():
        pd.testing.assert_frame_equal(loaded.tables[table], frame, check_exact=True)
    assert (loaded.provenance, loaded.failures) == (result.provenance, result.failures)


@pytest.mark.parametrize("name", ["run.h5", "run.json"])
def test_an_empty_table_keeps_its_columns(result, tmp_path, name):
    Result({"links": result.summary[:0]}).save(tmp_path / name)
    loaded = load(tmp_path / name)
    assert (list(loaded.links), len(loaded.links)) == (list(result.summary), 0)
    assert loaded.provenance == {}


def test_json_is_strict(result):
    document = json.loads(result.to_json(), parse_constant=pytest.fail)
    assert document["summary"][1]["time_us"] is None


def test_csv_has_a_file_for_each_table_and_keeps_text_inert(result, tmp_path):
    names = [path.name for path in result.save(tmp_path / "run.csv")]
    assert names == ["run.summary.csv", "run.grid.csv", "run.provenance.json"]
    with (tmp_path / names[0]).open(newline="", encoding="utf-8") as file:
        first, second = csv.DictReader(file)
    assert (first["scheme"], second["scheme"], second["bytes/op"]) == ("'=1+1", "café\n<b>", "-3")


def test_parquet_keeps_numbers_exact(result, tmp_path):
    result.save(tmp_path / "run.parquet")
    saved = pd.read_parquet(tmp_path / "run.summary.parquet")
    pd.testing.assert_frame_equal(saved, result.summary, check_exact=True)
    assert pd.read_parquet(tmp_path / "run.grid.parquet").iloc[:, 0].tolist() == ["5", "none"]


def test_no_table_is_replaced_unless_all_can_be(result, tmp_path):
    (tmp_path / "run.summary.csv").write_text("old")
    (tmp_path / "run.grid.csv").mkdir()
    with pytest.raises(InputError, match="a folder"):
        result.save(tmp_path / "run.csv")
    assert (tmp_path / "run.summary.csv").read_text() == "old"
    assert len(list(tmp_path.iterdir())) == 2


def names_in(folder):
    return {path.name for path in folder.iterdir()}


def test_a_heading_from_a_file_stays_text(cli):
    assert cli("info", CASES / "formula.h5", "--out", "f.csv").exit_code == 0
    with Path("f.summary.csv").open(newline="", encoding="utf-8") as file:
        headings = next(csv.reader(file))
    assert any(heading.startswith("'=") for heading in headings)
    assert not any(heading.startswith("=") for heading in headings)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_smaller_set_removes_the_rest_of_the_earlier_one_and_nothing_else(
    result, tmp_path, suffix
):
    (tmp_path / f"run.notes.{suffix}").write_text("mine")
    result.save(tmp_path / f"run.{suffix}")
    Result({"summary": result.summary}).save(tmp_path / f"run.{suffix}")
    assert names_in(tmp_path) == {f"run.{suffix}", f"run.notes.{suffix}", "run.provenance.json"}


def test_a_set_in_the_other_format_stays_and_is_still_known(result, tmp_path):
    result.save(tmp_path / "run.csv")
    lone = Result({"summary": result.summary})
    lone.save(tmp_path / "run.parquet")
    assert "run.grid.csv" in names_in(tmp_path)
    lone.save(tmp_path / "run.csv")
    assert names_in(tmp_path) == {"run.csv", "run.parquet", "run.provenance.json"}


@pytest.mark.parametrize("changed", ["run.grid.csv", "run.provenance.json"])
def test_a_table_that_may_not_be_ours_is_named_and_kept(result, tmp_path, changed):
    result.save(tmp_path / "run.csv")
    (tmp_path / changed).write_text("{}")
    with pytest.warns(ArchmodelWarning, match=r"run\.grid\.csv: not part of the result"):
        Result({"summary": result.summary, "other": result.grid}).save(tmp_path / "run.csv")
    assert "run.grid.csv" in names_in(tmp_path)


def test_a_newer_result_is_refused(result, tmp_path):
    result.save(tmp_path / "run.h5")
    with h5py.File(tmp_path / "run.h5", "r+") as file:
        file.attrs["version"] = 99
    with pytest.raises(InputError, match="version 99 is newer"):
        load(tmp_path / "run.h5")


def test_a_small_file_that_unpacks_to_terabytes_is_refused(result, tmp_path):
    result.save(tmp_path / "run.h5")
    with h5py.File(tmp_path / "run.h5", "r+") as file:
        file.create_dataset("tables/grid/huge", (1 << 40,), np.int64, chunks=(1024,))
    with pytest.raises(InputError, match="the limit is"):
        load(tmp_path / "run.h5")


def test_a_result_pickles_and_shows_as_text_in_a_notebook(result):
    assert pickle.loads(pickle.dumps(result)).summary.equals(result.summary)
    assert "&lt;b&gt;" in result._repr_html_()
    with pytest.raises(AttributeError, match="did you mean summary"):
        _ = result.sumary
