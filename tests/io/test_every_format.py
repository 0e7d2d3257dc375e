"""Every format that we read: as people save it, and damaged at random."""

import gzip
import lzma
import random
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest
from support.profiles import Recorder

import archmodel
from archmodel.collectives import msccl_xml
from archmodel.errors import ArchmodelWarning
from archmodel.machine.loading import read_toml
from archmodel.results import baseline
from archmodel.results.perfetto import write_timeline
from archmodel.studies.calibrate.measurements import read_measurements
from archmodel.studies.inputs import open_trace, save_trace
from archmodel.studies.profile.timeline import Timeline
from archmodel.studies.sweep.study import parse_study
from archmodel.trace.checks import check_kernel
from archmodel.trace.profile import read_profile
from archmodel.workloads.transformer.huggingface import load_transformer

pytestmark = pytest.mark.filterwarnings("ignore::archmodel.errors.ArchmodelWarning")

FILES = Path(__file__).parents[1] / "support" / "files"
MACHINE = archmodel.load_machine()


def read_trace(path):
    trace = open_trace(path, MACHINE)
    for kernel in getattr(trace, "kernels", ()):
        check_kernel(kernel)
    return trace.content_hash()


def read_machine(path):
    return archmodel.load_machine(path).model_dump(exclude={"name"})


def read_result(path):
    result = archmodel.load(path)
    write_timeline(result, path.with_name("timeline.json"))  # it reads what the figures read
    return result.to_json()


def read_calls(path):
    profile = read_profile(path)
    return profile.calls, Timeline(profile.work, profile.calls).modelled_us().to_dict()


REQUESTS = ["dramsim3.trace", "ramulator.trace", "ramulator-cpu.trace", "ramulator2.trace"]
TRACES = [*REQUESTS, "dramsys.stl", "kernel-1.traceg", "kernelslist.g"]
TABLES = ["gemms.csv", "convolutions.csv", "times.csv"]
TIMED_CASES = ["nccl-split-row-a.log", "rccl-csv-a.csv", "tests-json-a.json"]
HOPPER_CASES = ["traceg-tma-a.traceg", "traceg-cluster-lines-a.traceg"]
TEXT_READERS = {
    **dict.fromkeys([*TRACES, "gemms.csv", "convolutions.csv", "cutlass.gemm.csv"], read_trace),
    **dict.fromkeys(["times.csv", "all_reduce.log", *TIMED_CASES], read_measurements),
    **dict.fromkeys(HOPPER_CASES, read_trace),
    **dict.fromkeys(["machine.toml", "hbm.ini"], read_machine),
    "study.toml": lambda path: parse_study(read_toml(path), Path()),
    "config.json": lambda path: replace(load_transformer(path), name=""),
    "profile.json": read_calls,
    "exchange.xml": msccl_xml.read,
    "baseline.json": baseline.read,
    "result.json": read_result,
}
BINARY_READERS = {"trace.h5": read_trace, "requests.h5": read_trace, "result.h5": read_result}
READERS = TEXT_READERS | BINARY_READERS


@pytest.fixture(scope="module")
def originals(tmp_path_factory, tiny_config):
    """The folder of small files, and those that archmodel itself writes."""
    folder = Path(shutil.copytree(FILES, tmp_path_factory.mktemp("formats") / "files"))
    for name in (*TIMED_CASES, *HOPPER_CASES):
        shutil.copy(FILES.with_name("cases") / name, folder)
    Recorder().gemm(8, 8, 8, 1.5).collective("allreduce", 64, 2).save(folder / "profile.json")
    save_trace(open_trace(folder / "gemms.csv", MACHINE), folder / "trace.h5")
    save_trace(open_trace(folder / "dramsys.stl", MACHINE), folder / "requests.h5")
    run = archmodel.replay(gemm="128x128x32", gpus=2, config=tiny_config, schemes="t3")
    short = archmodel.Result({name: table[:2] for name, table in run.tables.items()})
    for name in ("result.h5", "result.json"):
        short.save(folder / name)
    baseline.write(
        baseline.record(run, baseline.Options(), baseline.DEFAULT_TOLERANCES),
        folder / "baseline.json",
    )
    return folder


@pytest.fixture
def read(originals, tmp_path):
    """Read some bytes as the named file, in a folder whose name has a space and accents."""
    folder = Path(shutil.copytree(originals, tmp_path / "mes données"))

    def read_as(name, content):
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return READERS[name](folder / name)

    return read_as


ANY_TEXT = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "Windows shell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "no final newline": lambda text: text.rstrip("\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \n\n"),
    "trailing blanks": lambda text: text.replace("\n", " \t\n"),
    "tabs": lambda text: re.sub(r"(?m)(?<=[\d=:,]) +(?=[\w\"\[-])(?![^\"\n]*\",?$)", "\t", text),
    "gzip": lambda text: gzip.compress(text.encode()),
    "xz": lambda text: lzma.compress(text.encode()),
}
COMMENTS = {".xml": "<!-- é -->", ".json": "// é"}
SOME_TEXT = {
    "upper case": (
        str.upper,
        set(TEXT_READERS) - {"study.toml", "baseline.json", "result.json", "profile.json"},
    ),
    "lower case": (str.lower, set(TEXT_READERS) - {"baseline.json", "profile.json"}),
    "title": (lambda text: "Run of March\n\n" + text, {*TRACES, *TABLES, "hbm.ini"}),
    "semicolons": (lambda text: text.replace(",", ";").replace(".", ","), TABLES),
    "tabs for commas": (lambda text: text.replace(",", "\t"), TABLES),
    "columns": (lambda text: text.replace(" ", ";"), set(REQUESTS) - {"ramulator-cpu.trace"}),
}


@pytest.mark.parametrize("name", TEXT_READERS)
def test_a_file_reads_the_same_however_it_was_saved(originals, read, name):
    text = (originals / name).read_text()
    comment = COMMENTS.get(Path(name).suffix, "# é")
    ways = ANY_TEXT | {way: change for way, (change, names) in SOME_TEXT.items() if name in names}
    ways["comments"] = lambda text: f"{comment}\n" + text.replace("\n", f"\n{comment}\n", 2)
    expected, differ = repr(read(name, text)).lower(), []
    for way, change in ways.items():
        try:
            if repr(read(name, change(text))).lower() != expected:
                differ.append(way)
        except archmodel.InputError as error:
            differ.append(f"{way}: {error}")
    assert differ == []


ODD_WORDS = [
    *(b"", b"0", b"-1", b"1.5", b"1e999", b"nan", b"inf", b"true", b"null", b"[]", b"{}", b'"'),
    *(b"0x", b"9" * 19, b"9" * 5000, b"4294967296", b"\0", b"\xff", b"#", b"=", b"<", b",", b"%"),
    *("é".encode(), "²".encode(), "٣".encode(), "İ".encode(), b"\x0c", b"\n", b"[" * 2000),
]


def mutated(content, is_text, generator):
    """With one change, so that most of the file stays valid and the reader gets far into it."""
    at = generator.randrange(len(content))
    kind = generator.choice(["word"] * 5 + ["line"] * 2 + ["byte", "cut"] if is_text else ["byte"])
    if kind == "word":
        word = generator.choice(list(re.finditer(rb'"[^"\n]*"|[\w.]+', content)))
        odd = generator.choice(ODD_WORDS)
        odd = b'"%s"' % odd if word[0][:1] == b'"' and generator.random() < 0.7 else odd
        return content[: word.start()] + odd + content[word.end() :]
    if kind == "line":
        lines = content.split(b"\n")
        line = lines[generator.randrange(len(lines))]
        lines[generator.randrange(len(lines))] = generator.choice([b"", line])
        return b"\n".join(lines)
    if kind == "cut":
        return content[:at]
    if not is_text:  # most of a small HDF5 file is padding
        at = generator.choice([index for index, byte in enumerate(content) if byte])
    return content[:at] + bytes([content[at] ^ 1 << generator.randrange(8)]) + content[at + 1 :]


@pytest.mark.parametrize("name", READERS)
def test_a_damaged_file_gives_a_result_or_one_line_of_error(originals, read, name):
    content, generator, refused = (originals / name).read_bytes(), random.Random(name), 0
    for _ in range(20 if name.startswith("result") else 60):
        try:
            read(name, mutated(content, name in TEXT_READERS, generator))
        except archmodel.InputError as error:
            refused += 1
            assert "\n" not in str(error)
    assert refused


@pytest.mark.parametrize("name", ["trace.h5", "requests.h5"])
def test_a_flipped_bit_never_changes_a_stored_trace_silently(originals, read, name):
    content, generator = (originals / name).read_bytes(), random.Random(0)
    expected = read(name, content)
    for _ in range(150):
        with suppress(archmodel.InputError):
            assert read(name, mutated(content, False, generator)) == expected


def test_a_damaged_row_of_a_log_is_not_dropped_silently(originals, read):
    text = (originals / "all_reduce.log").read_text().replace("262144", "26x144")
    with pytest.warns(ArchmodelWarning, match="line 8: a row that is cut short or damaged"):
        assert len(read("all_reduce.log", text)) == 1


def test_an_empty_config_is_not_taken_for_the_defaults(read):
    with pytest.raises(archmodel.InputError, match="is empty"):
        read("machine.toml", "")


@pytest.mark.parametrize("text", ["{0} = 1", '"{1}" = 1', 'base = "{0}"', 'dram.refresh = "{0}"'])
def test_an_error_does_not_repeat_an_endless_word(read, text):
    with pytest.raises(archmodel.InputError, match=r"machine\.toml") as caught:
        read("machine.toml", text.format("x" * 5000, "x " * 5000))
    assert len(str(caught.value)) < 500
