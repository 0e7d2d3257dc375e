"""Request traces in text."""

import bz2
import gzip
import lzma
import random
import re
import tracemalloc

import pytest

from archmodel import InputError, load_machine
from archmodel.errors import ArchmodelWarning
from archmodel.studies.inputs import open_trace, save_trace

pytestmark = pytest.mark.filterwarnings("ignore::archmodel.errors.ArchmodelWarning")


@pytest.fixture
def read(tmp_path, tiny_machine):
    """The (address, op, cycle) of each burst of a file."""

    def bursts(content, name="a.trace", machine=tiny_machine, **options):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        trace = open_trace(path, machine, **options)
        return [row for batch in trace.batches(machine.dram) for row in batch.tolist()]

    return bursts


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("0x100 READ 3\n200 Write 7\n0x40 UPDATE 2\n", [(256, 0, 3), (512, 1, 7), (64, 2, 2)]),
        ("0x100 P_MEM_WR 3\n0x100 BOFF 4\n0x100 W 5\n", [(256, 1, 3), (256, 1, 4), (256, 1, 5)]),
        ("0x100 R\n200 W\n0x300", [(256, 0, 0), (512, 1, 0), (768, 0, 0)]),
        ("3 256\n0 0x200 1024\n", [(256, 0, 0), (512, 0, 0), (1024, 1, 0)]),
        ("LD 256\nST 0x200\n", [(256, 0, 0), (512, 1, 0)]),
        ("5:\tread\t0x100\n2: (64) write 0x200 0xff\n", [(256, 0, 5), (512, 1, 2), (544, 1, 2)]),
        ("0: (32) read 0x110\n", [(256, 0, 0), (288, 0, 0)]),
        ("0x100000000 READ 1000000000000\n", [(1 << 32, 0, 10**12)]),
    ],
)
def test_each_format_is_recognised_by_content(read, text, expected):
    assert read(text) == expected


@pytest.mark.parametrize("form", ["{:#x} {} {}", "{:#X}\t{}", "{1} {0}", "{1} {0:#x}"])
def test_the_fast_scan_agrees_with_the_grammar(read, form):
    """A comment after each line keeps a file off the fast path."""
    generator = random.Random(form)

    def outcome(lines, end):
        try:
            return read("".join(line + end for line in lines))
        except InputError as error:
            return re.search(r"line \d+", str(error))[0]

    for _ in range(60):
        lines = [
            form.format(generator.getrandbits(bits), generator.choice(["R", "WRITE", "st"]), bits)
            for bits in generator.choices(range(62), k=4)
        ]
        at = generator.randrange(len(lines[2]))
        lines[2] = lines[2][:at] + generator.choice("0xfg9 -é") + lines[2][at + 1 :]
        assert outcome(lines, "\n") == outcome(lines, " # slow\n")


def test_rstl_times_are_gaps_even_across_blocks(read):
    bursts = read(gzip.compress(b"3: read 0x0\n" * 50_000), "a.rstl.gz")
    assert [cycle for _, _, cycle in bursts] == list(range(3, 150_001, 3))


def test_the_dramsys_player_has_a_clock_and_a_length_of_its_own(read):
    assert read("10: read 0x0\n", player_mhz=200, request_bytes=64) == [(0, 0, 50), (32, 0, 50)]
    with pytest.warns(ArchmodelWarning) as caught:
        read("10: read 0x0\n")
    assert "--player-mhz" in str(caught[0].message)
    assert "--request-bytes" in str(caught[1].message)


def test_coordinates_become_the_address_that_the_map_sends_there(read, tiny_config):
    plain = {"dram.address_hash": "none", "dram.address_map": "row:bank:group:column:channel"}
    burst = (((7 * 4 + 3) * 4 + 2) * 64 + 5) * 4 + (1 * 2 + 1)
    machine = load_machine(tiny_config, plain)
    assert read("W 1,1,0,2,3,7,5\n", machine=machine) == [(burst * 32, 1, 0)]
    with pytest.raises(InputError, match="line 2: this machine has no such bank"):
        read("W 1,1,0,2,3,7,5\nR 0,0,0,0,4,0,0\n", machine=machine)
    with pytest.raises(InputError, match="coordinates, not addresses"):
        read("W 1,1,0,2,3,7,5\n")


def test_columns_may_count_beats_and_banks_may_be_hbm4s(read, tiny_config):
    def bursts(text, groups, banks):
        keys = {"dram.address_hash": "none", "dram.address_map": "row:channel:group:bank:column"}
        keys |= {"dram.bank_groups": groups, "dram.banks_per_group": banks, "dram.row_bytes": 1024}
        return [
            address // 32 for address, *_ in read(text, machine=load_machine(tiny_config, keys))
        ]

    assert bursts("R 0,0,0,0,0,0,8\nR 0,0,0,0,0,0,255\n", 4, 4) == [1, 31]
    assert bursts("R 0,0,0,0,0,8\nR 0,0,0,0,0,127\n", 4, 4) == [2, 31]
    for groups, banks in ((8, 4), (4, 8)):  # the last bank of the second stack id
        assert bursts("R 0,0,1,1,7,0,0\n", groups, banks) == [31 * 32]


def test_addresses_that_look_decimal_get_a_warning(read):
    with pytest.warns(ArchmodelWarning, match="hexadecimal"):
        assert read("4000 READ 0\n") == [(0x4000, 0, 0)]


@pytest.mark.parametrize("module", [gzip, lzma, bz2])
def test_compressed_files_are_recognised_by_content(read, module):
    packed = module.compress(b"0x100 READ 3\n" * 1000)
    assert read(packed) == [(256, 0, 3)] * 1000
    with pytest.raises(InputError, match="damaged compressed file"):
        read(packed[:-12])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("# nothing\n\n", "only comments"),
        ("hello world\n", "line 1: 'hello world' starts no known trace"),
        ("0x100 REED 3\n0x100 READ 4\n", "line 1: 'REED' is not READ or WRITE"),
        ("xyz READ 3\n0x100 READ 4\n", "line 1: 'xyz' is not a hexadecimal address"),
        ("0x100 READ 3\n\n# c\n0x100 READ\n", "line 4: the line ends without a cycle"),
        ("0x100 READ 3\n0x100 READ -4\n", "line 2: '-4' is not a cycle"),
        ("0x100 READ 3\n0x100 READ 1,000\n", "line 2: '000' follows the request"),
        ("0x100 READ 3\nLD 0x100\n", "line 2: 'LD' is not a hexadecimal"),
        ("0x100 READ 3\nend of trace\n", "line 2: 'end' is not"),
        ("0x100 READ 3\n0x100 READ 999999999999999999\n", "line 2: .* the limit is"),
        ("0x100 R\n0xffffffffffffffff R\n", "line 2: the address is too large"),
        ("1 256\n1 0400\n", "line 2: '0400' is not an address"),
        ("LD 256\nLD ff00\n", "line 2: 'ff00' is not an address"),
        ("cycle,op,address\n10,READ,256\n", "line 1: the columns must be"),
        ("256,128,64\n", "line 1: bare numbers may be GEMMs"),
        ("0: read 0x0\n1: (999999999) read 0x0\n", "line 2: .* the limit is"),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
        ("0x100 READ 3\n" * 30_000 + "oops\n", "line 30001: 'oops'"),
    ],
    ids=lambda text: text[:30],
)
def test_a_fault_is_named_with_its_line(read, text, message):
    with pytest.raises(InputError, match=rf"a\.trace.*{message}"):
        read(text)


def test_an_option_that_cannot_apply_is_refused(read):
    for option in ({"player_mhz": 200}, {"gpus": 8}, {"dtype": "fp8"}):
        with pytest.raises(InputError, match="--"):
            read("0x100 READ 3\n", **option)


def test_memory_does_not_grow_with_the_file(tmp_path, tiny_machine):
    peaks = []
    for lines in (10_000, 50_000):
        (path := tmp_path / "a.trace").write_text(f"0x100 READ 3{' ' * 80}\n" * lines)
        tracemalloc.start()
        assert open_trace(path, tiny_machine).counts().requests == lines
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.2 * peaks[0]


def test_a_request_trace_survives_hdf5(tmp_path, tiny_machine):
    (tmp_path / "a.stl").write_text("5: read 0x100\n2: (64) write 0x200\n")
    trace = open_trace(tmp_path / "a.stl", tiny_machine, player_mhz=500)
    save_trace(trace, tmp_path / "a.h5")
    stored = open_trace(tmp_path / "a.h5", tiny_machine)
    (batch,) = stored.batches(tiny_machine.dram)
    assert batch.tolist() == [(256, 0, 10), (512, 1, 4), (544, 1, 4)]
    assert stored.content_hash() == trace.content_hash()
