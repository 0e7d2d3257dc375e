import csv
import json
import pickle

import h5py
import numpy as np
import pandas as pd
import pytest

from archmodel import InputError, Result, load
from archmodel.results import provenance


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


def test_an_empty_table_keeps_its_columns(result, tmp_path):
    Result({"links": result.summary[:0]}).save(tmp_path / "run.h5")
    assert list(load(tmp_path / "run.h5").links) == list(result.summary)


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
