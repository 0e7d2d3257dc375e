"""JSON as editors allow it, and tables with any separator."""

import json

import pytest

from archmodel import InputError
from archmodel.io.csv_table import find_header
from archmodel.io.json_file import parse_json


def test_what_python_writes_reads_back_exactly():
    value = {"a#//": [0.1 + 0.2, 5e-324, 10**30, float("inf")], "b": '"#\\udcff \U0001f4a1 /*'}
    assert parse_json(json.dumps(value), "a.json") == value


def test_comments_and_trailing_commas_change_nothing():
    text = '# one\n{"a": "#", // "two\n"b": [1,], /* # three */ "c": 2, # four\n}'
    assert parse_json(text, "a.json") == {"a": "#", "b": [1], "c": 2}


def test_a_file_name_that_is_not_utf8_does_not_make_a_file_unreadable():
    assert parse_json(json.dumps(["a\udcff\udce9"]), "a.json") == ["a\ufffd\ufffd"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"ééééé": 1,\n"b" 2}\n\n', ", line 2: not valid"),
        ('{"a": 1, "a": 2}', ": a is given twice"),
    ],
)
def test_a_fault_in_json_is_named(text, cause):
    with pytest.raises(InputError, match=f"a.json{cause}"):
        parse_json(text, "a.json")


@pytest.mark.parametrize(
    ("line", "separator"),
    [
        ("Layer name,\tM,\tN,\tK, \t", ","),
        ("Layer name\t M\t N\t K\tTime, us", "\t"),
        ("M;N;K;Time, us;Size, B;a, b", ";"),
        ('"a;b","M","N","K"', ","),
        ('M,N,K,the "best" one (a; b)', ","),
        ("| M | N | K |", "|"),
        ('"M" "N"   "K"', " "),
    ],
)
def test_punctuation_within_a_heading_is_not_taken_for_the_separator(line, separator):
    assert find_header(["A title, first", line], "mnk").separator == separator
