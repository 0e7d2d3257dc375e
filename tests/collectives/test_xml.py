import csv
import gzip
import json
import random
import re
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from support.chunk_programs import is_right, random_program

import archmodel
from archmodel.collectives import compiler, library, msccl_xml, verifier
from archmodel.collectives.execution import Execution
from archmodel.collectives.program import Block, Buffer, Dependency, Kind, Place, Rank, Step
from archmodel.errors import InputError

# Each rank's second step names a place that exists only on its peer, as real files do.
SWAP = """\
<!-- a comment comes first -->
<algo name="x" proto="LL" nchannels="1" nchunksperloop="2" ngpus="2" coll="allgather" inplace="1">
{}</algo>
""".format(
    "".join(
        f"""\
<gpu id="{rank}" i_chunks="0" o_chunks="2" s_chunks="0">
<tb id="0" send="{1 - rank}" recv="{1 - rank}" chan="0">
<step s="0" type="s" srcbuf="o" srcoff="{rank}" dstbuf="o" dstoff="{rank}" cnt="1" {tail}/>
<step s="1" type="r" srcbuf="s" srcoff="9" dstbuf="o" dstoff="{1 - rank}" cnt="1" {tail}/>
</tb>
</gpu>
"""
        for rank in range(2)
        for tail in ['depid="-1" deps="-1" hasdep="0"']
    )
)
BOMB = '<!DOCTYPE algo [<!ENTITY a0 "ha">{}]>\n'.format(
    "".join(f'<!ENTITY a{n} "{f"&a{n - 1};" * 10}">' for n in range(1, 10))
)
SCRIPT = """\
import sys
from archmodel.collectives.language import *
gpus = int(sys.argv[1])
print("chatter")
for name in sys.argv[2:]:
    with ChunkProgram(name, AllGather(gpus, 1, inplace=True), protocol="LL"):
        for rank in range(gpus):
            for peer in range(gpus):
                chunk(rank, Buffer.output, rank).copy(peer)
"""


def smallest_fifo(program, chunks_per_message):
    for capacity in range(1, 9):
        execution = Execution(program, chunks_per_message, capacity)
        list(execution.events())
        if not execution.unfinished:
            return capacity


def test_real_files_load_verify_and_survive_being_written(samples, tmp_path):
    rows = list(csv.DictReader((samples / "msccl" / "index.csv").read_text().splitlines()))
    assert len(rows) == 15
    for row in rows:
        program = msccl_xml.read(samples / "msccl" / row["file"])
        assert verifier.verify(program) == []
        assert is_right(program)
        found = {
            "ranks": program.gpus,
            "total_steps": len(list(program.steps())),
            "chunks_sent_total": program.chunks_sent,
            "min_fifo_msgs_whole_steps": smallest_fifo(program, 71),
            "min_fifo_msgs_split_steps": smallest_fifo(program, 1),
        }
        assert all(row[key] in ("", str(value)) for key, value in found.items()), row["file"]
        msccl_xml.write(program, tmp_path / "again.xml")
        assert msccl_xml.read(tmp_path / "again.xml") == program


@pytest.mark.parametrize("seed", range(5))
def test_a_compiled_program_reads_back_the_same(seed, tmp_path):
    program = compiler.compile(random_program(seed)[0].source())
    program = replace(program, name='a <"&"> b', min_bytes=5, max_bytes=99, threads=64)
    msccl_xml.write(program, tmp_path / "a.xml")
    assert msccl_xml.read(tmp_path / "a.xml") == program


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: ('<?xml version="1.0" encoding="UTF-16"?>\n' + text).encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
    ],
)
def test_files_as_people_save_them(save, tmp_path):
    (tmp_path / "swap.xml").write_bytes(save(SWAP))
    assert is_right(msccl_xml.read(tmp_path / "swap.xml"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("</tb>", "", "line 8: malformed XML: mismatched tag"),
        (SWAP, "", "line 1: malformed XML: no element found"),
        ('<algo name="x"', BOMB + '<algo name="&a9;"', "line 2: a DOCTYPE is refused"),
        ("<tb ", "<block ", "line 4: <block> is out of place in algo > gpu > tb > step"),
        ('ngpus="2"', 'ngpus="1"', "line 2: ngpus is 1, but the file describes 2 ranks"),
        ('ngpus="2"', 'ngpus="9999999999"', "line 2: ngpus is 9999999999, but must be at most"),
        ('loop="2"', 'loop="3"', "line 2: 2 ranks (ngpus) cannot share 3 chunks evenly"),
        ('gpu id="1"', 'gpu id="0"', 'line 9: <gpu id="0"> appears twice'),
        (' s="1"', ' s="0"', 'line 6: rank 0, block 0: s="0" is out of order'),
        ('send="1"', 'send="0"', "line 4: rank 0, block 0 names its own rank"),
        ('type="r"', 'type="ra"', "line 6: unknown type 'ra'"),
        ('cnt="1"', 'cnt="one"', "line 5: cnt='one' is not an integer"),
        (' hasdep="0"', "", "line 5: <step> lacks the attribute hasdep"),
        ('"allgather"', '"broadcast"', 'line 2: coll="broadcast" is not modelled'),
    ],
)
def test_a_bad_file_gets_one_line_with_the_place(cli, tmp_path, old, new, message):
    (tmp_path / "bad.xml").write_text(SWAP.replace(old, new, 1))
    run = cli("info", "bad.xml")
    assert (run.exit_code, run.stderr.count("\n")) == (2, 1)
    assert run.stderr.startswith(f"error: bad.xml, {message}")


def test_files_with_random_values_never_crash(tmp_path):
    path, rng = tmp_path / "a.xml", random.Random(0)
    msccl_xml.write(library.build("all-reduce", "all-pairs", 3), path)
    parts = re.split(r'"([^"]*)"', path.read_text())
    words = ["-1", "0", "1", "2", "3", "9", "65536", "9" * 19, "", "s", "o", "re", "rrs", "nop"]
    outcomes = set()
    for _ in range(150):
        changed = list(parts)
        changed[rng.randrange(1, len(parts), 2)] = rng.choice(words)
        path.write_text('"'.join(changed))
        try:
            outcomes.add(bool(archmodel.info(path, size_bytes=9 * 64).failures))
        except InputError:
            outcomes.add("refused")
    assert outcomes == {True, False, "refused"}


def test_info_exits_1_and_names_the_step_of_a_wrong_program(cli, tmp_path):
    (tmp_path / "swap.xml").write_text(SWAP)
    assert cli("info", "swap.xml").exit_code == 0
    (tmp_path / "swap.xml").write_text(SWAP.replace('srcoff="0"', 'srcoff="1"'))
    run = cli("info", "swap.xml")
    assert run.exit_code == 1
    assert "uninitialised: rank 0, block 0, step 0" in run.stderr


def test_a_file_with_any_step_deleted_fails_the_verifier(cli, tmp_path):
    cli("compile", "all-reduce", "--algorithm", "all-pairs", "--gpus", 3, "-o", "whole.xml")
    lines = (tmp_path / "whole.xml").read_text().splitlines()
    for index in (index for index, line in enumerate(lines) if "<step" in line):
        (tmp_path / "cut.xml").write_text("\n".join(lines[:index] + lines[index + 1 :]))
        run = cli("info", "cut.xml")
        assert run.exit_code == 1
        assert re.match(r"failed: \w+: rank \d, block \d, step \d", run.stderr)


def test_compile_runs_a_script_with_its_arguments(cli, tmp_path):
    (tmp_path / "mine.py").write_text(SCRIPT)
    run = cli("compile", "mine.py", "-o", "a.xml", "--instances", 2, "--json", "--", 3, "one")
    assert json.loads(run.stdout)["summary"][0]["chunks"] == 6
    assert is_right(msccl_xml.read("a.xml"))
    assert "runs no" in cli("compile", "mine.py", "-o", "a.xml", 3).stderr
    assert "defines a, b" in cli("compile", "mine.py", "-o", "a.xml", 3, "a", "b").stderr
    cli("compile", "mine.py", "-o", "a.xml", "--algorithm", "b", 3, "a", "b")
    assert msccl_xml.read("a.xml").name == "b"


def test_each_dialect_has_its_spelling_and_its_limits(cli, tmp_path):
    cli("compile", "reduce-scatter", "--gpus", 2, "-o", "m.xml")
    cli("compile", "m.xml", "--dialect", "rccl", "-o", "r.xml")
    assert 'coll="reduce_scatter"' in (tmp_path / "m.xml").read_text()
    head = 'coll="reducescatter" inplace="1" outofplace="0" minBytes="0" maxBytes="0"'
    assert head in (tmp_path / "r.xml").read_text()
    for arguments, cause in [
        (["all-reduce", "--gpus", 33, "--dialect", "rccl"], "65 steps in rank 0, block 0"),
        (["all-reduce", "--instances", 33], "33 channels, and MSCCL allows 32"),
        (["all-to-next", "--dialect", "rccl"], "RCCL has no custom collective"),
    ]:
        run = cli("compile", *arguments, "-o", "refused.xml")
        assert (run.exit_code, cause in run.stderr) == (2, True)
    assert not (tmp_path / "refused.xml").exists()


def test_compile_keeps_a_runtime_from_sizes_that_deadlock(cli):
    arguments = "compile", "all-reduce", "--algorithm", "all-pairs", "--gpus", 4, "-o", "a.xml"
    assert "deadlock under Simple above 16 MiB" in cli(*arguments).stderr
    assert msccl_xml.read("a.xml").max_bytes == 16 << 20
    assert cli("info", "a.xml", "--bytes", "16MiB").exit_code == 0
    assert "deadlock: rank 0" in cli("info", "a.xml", "--bytes", "32MiB").stderr
    assert cli(*arguments, "--max-bytes", "1GiB").exit_code == 1


@pytest.mark.parametrize(
    "command",
    ["info", "collective --bytes 1KiB", "replay --gemm 64x64x64 --gpus 2 --collective"],
)
def test_every_command_tells_a_wrong_program_from_an_uncompiled_one(cli, tmp_path, command):
    (tmp_path / "wrong.xml").write_text(SWAP.replace('srcoff="0"', 'srcoff="1"'))
    wrong = cli(*command.split(), "wrong.xml")
    assert (wrong.exit_code, "rank 0, block 0, step 0" in wrong.stderr) == (1, True)
    (tmp_path / "mine.py").write_text("from archmodel.collectives.language import *")
    source = cli(*command.split(), "mine.py")
    assert (source.exit_code, "archmodel compile mine.py" in source.stderr) == (2, True)


def attributes(path):
    return ElementTree.parse(path).getroot().attrib


def test_the_greatest_size_is_chosen_by_both_runtimes_after_any_conversion(cli):
    run = cli("compile", "all-reduce", "--gpus", 2, "--max-bytes", "1MiB", "-o", "m.xml")
    assert "from 0 to 1,048,576 bytes, where 2 divides" in run.stdout
    cli("compile", "m.xml", "--dialect", "rccl", "-o", "r.xml")
    cli("compile", "r.xml", "-o", "again.xml")
    bounds = [int(attributes(name)["maxBytes"]) for name in ("m.xml", "r.xml", "again.xml")]
    assert bounds == [2**20 + 1, 2**20, 2**20 + 1]
    assert "warning" not in cli("info", "m.xml", "--bytes", "1MiB").stderr
    assert "would not choose it for 2 MiB" in cli("info", "m.xml", "--bytes", "2MiB").stderr


def test_msccl_is_never_asked_for_more_scratch_than_a_gpu_has(cli):
    pairs = "compile", "all-reduce", "--algorithm", "all-pairs", "--protocol", "LL", "--gpus", 2
    cli(*pairs, "--dialect", "rccl", "-o", "r.xml")
    assert "it gets 128 MiB" in cli("compile", "r.xml", "-o", "m.xml").stderr
    assert attributes("m.xml")["maxBytes"] == str(2**27 + 1)
    assert "will allocate 8 GiB" in cli(*pairs, "--max-bytes", "16GiB", "-o", "m.xml").stderr
    assert cli(*pairs, "--max-bytes", "1024GiB", "-o", "m.xml").exit_code == 2
    assert "give --max-bytes" in cli(*pairs, "--min-bytes", "1GiB", "-o", "m.xml").stderr


def with_blocks(*blocks):
    """Rank 0 of a program that only has to be written, not run."""
    ranks = (Rank(tuple(Block(-1, -1, 0, tuple(steps)) for steps in blocks), 0), Rank((), 0))
    return replace(library.build("all-reduce", "ring", 2), ranks=ranks)


def copy(offset=0, after=None):
    return Step(Kind.COPY, Place(Buffer.input, 0), Place(Buffer.output, offset), 1, after, False)


NOP = Step(Kind.NOP, None, None, 0, Dependency(0, 0), False)


@pytest.mark.parametrize(
    ("fits", "too_much", "cause"),
    [
        ([[copy()] * 65] * 62, [[copy()] * 65] * 62 + [[]], "4096 XML elements"),
        ([[copy(32767)]], [[copy(32768)]], "the offset 32768"),
        ([[copy(0, Dependency(127, 0))]], [[copy(0, Dependency(128, 0))]], "block 128"),
        ([[NOP, copy(0, NOP.after)]], [[NOP, copy()]], "follows a nop"),
    ],
)
def test_what_a_runtimes_parser_cannot_hold_is_not_written(tmp_path, fits, too_much, cause):
    msccl_xml.write(with_blocks(*fits), tmp_path / "a.xml")
    with pytest.raises(InputError, match=cause):
        msccl_xml.write(with_blocks(*too_much), tmp_path / "a.xml")


def test_an_mscclang_script_is_named_and_pointed_to_the_porting_notes(cli):
    script = Path(__file__).parents[1] / "support" / "cases" / "mscclang-as-written-a.py"
    run = cli("compile", script, "-o", "o.xml")
    assert run.exit_code == 2
    assert "line 1: this is MSCCLang" in run.stderr and "programs.md" in run.stderr
