"""Files are replaced whole, alone or as a set."""

import itertools
import os
import signal
from pathlib import Path

import pytest

from archmodel import InputError
from archmodel.io.output import atomic_outputs, atomic_text


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o755])
def test_overwriting_keeps_the_mode_and_never_widens_it(tmp_path, mode):
    path = tmp_path / "a.txt"
    path.write_text("old")
    path.chmod(mode)
    with atomic_text(path) as file:
        file.write("new")
        assert all(other.stat().st_mode & 0o777 & ~mode == 0 for other in tmp_path.iterdir())
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


@pytest.mark.parametrize("failing_move", range(6))
def test_a_set_is_put_back_wherever_its_replacement_fails(tmp_path, monkeypatch, failing_move):
    before = {tmp_path / name: "old" for name in ("a", "c", "stale")}
    for path, text in before.items():
        path.write_text(text)
    moves = itertools.count()

    def move(source, target):
        if next(moves) == failing_move:
            raise OSError("no luck")
        os.replace(source, target)  # noqa: PTH105

    monkeypatch.setattr(Path, "rename", move)
    monkeypatch.setattr(Path, "replace", move)
    with (
        pytest.raises(InputError, match="cannot write: no luck"),
        atomic_outputs([tmp_path / name for name in "abc"], [tmp_path / "stale"]) as temporaries,
    ):
        for temporary in temporaries:
            temporary.write_text("new")
    assert {path: path.read_text() for path in tmp_path.iterdir()} == before


@pytest.mark.parametrize(("handler", "left"), [(signal.SIG_DFL, []), (signal.SIG_IGN, ["a.txt"])])
def test_a_hang_up_in_a_python_call_leaves_no_hidden_file(tmp_path, handler, left):
    before = signal.signal(signal.SIGHUP, handler)
    try:
        with atomic_text(tmp_path / "a.txt"):
            assert signal.getsignal(signal.SIGHUP) != signal.SIG_DFL
            signal.raise_signal(signal.SIGHUP)
    except KeyboardInterrupt:
        pass
    finally:
        restored = signal.signal(signal.SIGHUP, before)
    assert ([path.name for path in tmp_path.iterdir()], restored) == (left, handler)
