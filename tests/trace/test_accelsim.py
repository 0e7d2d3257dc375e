"""Accel-Sim's kernels, on small files whose accesses can be worked out by hand."""

import lzma

import pytest

from archmodel import InputError
from archmodel.errors import ArchmodelWarning
from archmodel.studies.inputs import open_trace
from archmodel.trace.checks import check_kernel
from archmodel.trace.model import LOAD, STORE

SHARED_BASE, LOCAL_BASE = 0x7F0100000000, 0x7F0200000000


def traceg(*warps, version=3, header=""):
    text = (
        f"-kernel name = k\n-grid dim = (1,1,1)\n-shmem base_addr = {SHARED_BASE:#x}\n"
        f"-local mem base_addr = {LOCAL_BASE:#x}\n-accelsim tracer version = {version}\n"
        f"{header}#BEGIN_TB\nthread block = 0,0,0\n"
    )
    for number, lines in enumerate(warps):
        text += "\n".join([f"warp = {number}", f"insts = {len(lines)}", *lines, ""])
    return text + "#END_TB\n"


@pytest.fixture
def read(tmp_path, tiny_machine):
    def kernel_of(text):
        (tmp_path / "k.traceg").write_text(text)
        (kernel,) = open_trace(tmp_path / "k.traceg", tiny_machine).kernels
        check_kernel(kernel)
        return kernel

    return kernel_of


def sectors(kernel, op=LOAD):
    rows = kernel.accesses[kernel.accesses["op"] == op].tolist()
    return [
        (address + row * stride + offset) // 32
        for *_, address, row_bytes, count, stride, _ in rows
        for row in range(count)
        for offset in range(0, row_bytes, 32)
    ]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("00 ffffffff 1 R1 LDG.E 1 R2 4 1 0x100 4", [8, 9, 10, 11]),
        ("00 ffffffff 1 R1 LDG.E 1 R2 4 1 0x100 0", [8]),
        ("00 00000007 1 R1 LDG.E 1 R2 4 1 0x400 -256", [16, 24, 32]),
        ("00 00000105 1 R1 LDG.E 1 R2 4 0 0x40 0x400 0x44", [2, 32]),
        ("00 00000007 1 R1 LDG.E 1 R2 4 2 0x100 64 -128", [6, 8, 10]),
        ("00 00000010 1 R1 LDG.E 1 R2 4 2 0x100", [8]),
        ("00 00000000 1 R1 LDG.E 1 R2 4 1 0x0 0", []),
        ("00 00000001 1 R1 LDG.E.LTC128B.128 1 R2 4 1 0x118 16", [8, 9]),
        ("00 00000001 1 R1 LDG.E.U8 1 R2 4 1 0x11f 1", [8]),
        ("00 00000001 0 LDGSTS.E.128 1 R2 16 1 0x100 16", [8]),
        ("00 00000001 1 R1 LDS 1 R2 4 1 0x100 4", []),
        ("00 00000001 1 R1 LD.E 1 R2 4 1 0x100 4", [8]),
        (f"00 00000001 1 R1 LD.E 1 R2 4 1 {SHARED_BASE + 64:#x} 4", []),
    ],
)
def test_lanes_coalesce_into_sectors(read, line, expected):
    assert sectors(read(traceg([line]))) == expected


@pytest.mark.parametrize(
    ("version", "header", "form"),
    [
        ("1.2", "", "0 0 0 0 {}"),
        (4, "-enable lineinfo = 1\n", "57 {}"),
        (5, "-enable lineinfo = 0\n", "{} -64"),
        (6, "", "{} 0 0 Val 1 2 3"),
    ],
)
def test_every_tracer_version_reads_alike(read, version, header, form):
    line = form.format("00 00000003 0 STG.E 1 R2 4 2 0x100 64")
    assert sectors(read(traceg([line], version=version, header=header)), STORE) == [8, 10]


def test_a_load_after_the_use_of_another_starts_a_step_that_all_warps_share(read):
    warp = [
        "00 ffffffff 1 R1 LDG.E 1 R9 4 1 0x100 4",
        "10 ffffffff 1 R2 LDG.E 1 R9 4 1 0x200 4",
        "20 ffffffff 1 R3 HMMA.16816.F32 2 R1 R2 0",
        "30 ffffffff 1 R1 LDG.E 1 R9 4 1 0x300 4",
    ]
    kernel = read(traceg(warp, warp))
    assert kernel.steps["flops"].tolist() == [2 * (2 * 16 * 8 * 16), 0]
    assert kernel.accesses["step"].tolist() == [0, 0, 0, 0, 1, 1]
    assert kernel.accesses["wavefront"].tolist() == [0, 0, 1, 1, 0, 1]


def test_pages_far_apart_stay_apart_and_fit_the_memory(read):
    line = f"00 00000003 1 R1 LDG.E 1 R2 4 1 0x7f0000000040 {1 << 32}"
    assert sectors(read(traceg([line]))) == [2, (2 << 20) // 32 + 2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("00 00000001 0 STL 1 R2 4 1 0x100 4", r"not simulated: local memory \(1\)"),
        (f"00 00000001 0 ST.E 1 R2 4 1 {LOCAL_BASE:#x} 4", "not simulated: local memory"),
        ("00 00000001 0 RED.E.ADD 1 R2 4 1 0x100 4", "1 atomics run as a load and a store"),
    ],
)
def test_what_is_not_simulated_as_it_is_gets_a_warning(read, line, message):
    with pytest.warns(ArchmodelWarning, match=message):
        read(traceg([line]))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("insts = 1", "insts = 2", "line 11: the warp ends after 1 of its 2"),
        ("insts = 1", "insts = 0", "line 10: expected `warp = N`"),
        ("#END_TB", "", "line 10: .* the end of the file"),
        (" 64", "", "line 10: the line ends without one of 1 address deltas"),
        (" 64", " 64 64", "line 10: 1 words end the instruction"),
        ("0x100", "0xz", "line 10: '0xz' is not a hexadecimal address"),
        ("#BEGIN_TB\n", "", "line 6: .*post-traces-processing"),
    ],
)
def test_a_fault_is_named_with_its_line(read, old, new, message):
    with pytest.raises(InputError, match=rf"k\.traceg, {message}"):
        read(traceg(["00 00000003 0 STG.E 1 R2 4 2 0x100 64"]).replace(old, new))


def test_a_list_runs_its_kernels_in_order_on_the_same_pages(tmp_path, tiny_machine):
    store = traceg(["00 00000003 0 STG.E 1 R2 4 0 0x7f0000000000 0x7f0080000000"])
    load = traceg(["00 00000001 1 R1 LDG.E 1 R2 4 0 0x7f0080000000"])
    (tmp_path / "kernel-1.traceg").write_text(store)
    (tmp_path / "kernel-2.traceg.xz").write_bytes(lzma.compress(load.encode()))
    listing = tmp_path / "kernelslist.g"
    listing.write_text("MemcpyHtoD,0x7f0000000000,64\nkernel-1.traceg\nkernel-2.traceg\n")
    with pytest.warns(ArchmodelWarning, match="1 host copies of 64 bytes are not simulated"):
        first, second = open_trace(listing, tiny_machine).kernels
    assert sectors(second) == sectors(first, STORE)[1:]

    listing.write_text("kernel-1.traceg\nkernel-3.traceg\nkernel-4.traceg\n")
    with pytest.raises(InputError, match=r"line 2: .* kernel-3.traceg, kernel-4.traceg"):
        open_trace(listing, tiny_machine)
