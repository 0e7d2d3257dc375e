"""A small file that unpacks to a huge one is refused, by the name of its limit."""

import gzip
from pathlib import Path

import pytest

from archmodel import limits

CASES = [
    ("a.trace", b"0x0 READ 0\n", b"\n", limits.IDLE_CHARACTERS),
    ("a.trace", b"0x0 READ 0\n", b"# a comment\n", limits.IDLE_CHARACTERS),
    ("a.trace", b"", b"0", limits.LINE_CHARACTERS),
    ("a.traceg", b"-kernel name = a\n", b"-a = b\n", limits.HEADER_LINES),
    ("kernelslist.g", b"kernel-1.traceg\n", b"MemcpyHtoD,0x0,4\n", limits.TABLE_BYTES),
    ("a.csv", b"m,n,k\n", b"8,8,8\n", limits.TABLE_BYTES),
    ("a.toml", b"", b"\n", limits.CONFIG_BYTES),
    ("a.ini", b"", b"\n", limits.CONFIG_BYTES),
    ("a.xml", b"<algo>", b"<gpu/>", limits.TEXT_BYTES),
]


@pytest.mark.parametrize(("name", "head", "filler", "limit"), CASES)
def test_a_compressed_file_is_limited_by_what_it_unpacks_to(cli, name, head, filler, limit):
    mebibyte = gzip.compress(filler * ((1 << 20) // len(filler)))
    Path(f"{name}.gz").write_bytes(gzip.compress(head) + 300 * mebibyte)
    run = cli("info", f"{name}.gz")
    assert run.exit_code == 2
    assert run.stderr.startswith(f"error: {name}.gz")
    assert run.stderr.endswith(f"{limit.what}; the limit is {limit.most:,}\n")


def test_a_table_is_limited_by_its_lines(cli):
    Path("a.csv").write_text("m,n,k\n" + "8,8,8\n" * 100_001)
    assert "a.csv: 100,001 lines" in cli("info", "a.csv").stderr


def test_lines_keep_their_numbers_after_a_long_gap(cli):
    Path("a.trace").write_text("0x0 READ 0\n" + "\n" * 600_000 + "0x0 REED 1\n")
    assert "a.trace, line 600002: 'REED'" in cli("info", "a.trace").stderr
