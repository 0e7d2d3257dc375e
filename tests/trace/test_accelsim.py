"""Accel-Sim's kernels, on small files whose accesses can be worked out by hand."""

import lzma
from pathlib import Path

import pytest

import archmodel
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
        ("00 00000001 0 UTMALDG.2D 0 0", "not simulated: UTMALDG without addresses"),
        ("00 00000001 0 UTMAPF.L2.2D 0 16 3 1 0x100", "not simulated: UTMAPF"),
        ("00 00000001 0 UTCHMMA 0 0", "not simulated: UTCHMMA without a shape"),
        ("00 00000001 0 DMMA.884 0 0", "each FLOP in fp64 is counted and timed as 8 in fp32"),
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


CASES = Path(__file__).parents[1] / "support" / "cases"
COPIED = {"instructions": 8, "sectors read": 8, "sectors written": 8, "warps": 2}


@pytest.mark.parametrize(
    ("name", "counts", "flops"),
    [
        ("cluster-lines", COPIED | {"blocks": 2}, 0),
        ("v4-immediate", COPIED | {"blocks": 1}, 0),
        ("v5-two-immediates", COPIED | {"blocks": 1}, 0),
        ("gmma-flag", {"warps": 4, "instructions": 12, "sectors read": 16}, 262_144),
        ("tma", {"sectors read": 4, "sectors written": 4}, 0),
    ],
)
def test_cases(name, counts, flops):
    found = archmodel.info(CASES / f"traceg-{name}-a.traceg")
    assert {key: int(found.summary[key][0]) for key in counts} == counts
    assert found.kernels["flops"].tolist() == [flops]


@pytest.mark.parametrize(
    ("line", "loaded", "stored"),
    [
        ("UTMALDG.2D 0 16 4 0x100 3 16 240", [8, 16], []),
        ("UTMALDG.2D 0 16 3 2 0x100 0x200", [8, 16], []),
        ("UTMALDG.2D 0 16 0x400 0 32 0 3 2 0x100 0x200", [8, 16], []),
        ("UTMALDG.3D.MULTICAST 0 16 0x400 1 0x0003 32 0 4 0x100 2 256", [8, 16], []),
        ("UTMALDG.2D 0 16 0x400 0 64 32 4 0x100 4 256", [8, 16], []),  # two are out of bounds
        ("UTMALDG.2D 0 16 0x400 0 64 32 4 0x100 2 256", [8, 16], []),
        ("UTMALDG.2D 0 1 0x400 0 5 3 3 5 0x100 0x200", [8, 16], []),
        ("UTMASTG.2D 0 64 0x0 0 128 0 4 0x100 2 256", [], [8, 9, 16, 17]),
        ("UBLKCP.S.G 0 16 0x400 0 32 0 4 0x100 2 16", [8], []),
        ("UBLKCP.G.S 0 16 0x0 0 32 0 4 0x100 2 16", [], [8]),
        ("UBLKCP.S.S 0 16 0x400 0 32 0 4 0x0 2", [], []),
        ("SYNCS.ARRIVE.TRANS64 1 R2 4 2 0x400", [], []),
    ],
)
@pytest.mark.parametrize(("version", "tail"), [(5, " 64 64"), (6, " 64 64 NoVal")])
@pytest.mark.filterwarnings("error")
def test_a_bulk_copy_touches_the_sectors_of_its_elements(read, line, loaded, stored, version, tail):
    idle = "10 00000000 0 UTMALDG.2D 0 0 0x0 0 0 0 4 0x0 0"
    kernel = read(traceg([f"00 00000001 0 {line}{tail}", idle + tail], version=version))
    assert (sectors(kernel), sectors(kernel, STORE)) == (loaded, stored)


def test_a_missing_delta_is_not_taken_from_the_immediates(read):
    lines = ["00 00000003 0 NOP 0 0 0 0", "10 00000003 0 STG.E 1 R2 4 2 0x100 0 0"]
    with pytest.raises(InputError, match="line 11: 1 words end the instruction"):
        read(traceg(lines, version=5))


WAIT = "00 00000001 0 SYNCS.PHASECHK.TRANS64.TRYWAIT 1 R2 4 2 0x400 0 0"
PRODUCT = "10 ffffffff 1 R24 HGMMA.64x64x16.F32 1 UR4 0 0 0 0"


def stage(number):
    return [
        f"20 00000001 0 UTMALDG.2D 0 16 0x400 0 32 0 4 {0x100 * number + 0x100:#x} 2 16 0 0"
    ] * 2


@pytest.mark.parametrize(("stages_each", "shares"), [(4, [1, 1, 1, 1]), (2, [0, 1, 0, 1])])
def test_a_consumers_products_lie_in_the_steps_of_the_producers_copies(read, stages_each, shares):
    barrier = "30 ffffffff 0 BAR.SYNC 0 0 0 0"
    producer = [barrier, *(line for number in range(4) for line in (WAIT, *stage(number)))]
    consumer = [barrier, *[WAIT, WAIT, PRODUCT, PRODUCT] * stages_each]
    kernel = read(traceg(producer, consumer, version=5))
    assert kernel.accesses["step"].tolist() == [0, 0, 1, 1, 2, 2, 3, 3]
    assert kernel.steps["flops"].tolist() == [share * 2 * (2 * 16 * 64 * 16) for share in shares]


@pytest.mark.filterwarnings("ignore:.*each FLOP in")
@pytest.mark.parametrize(
    ("opcode", "capability", "fp16_flops"),
    [
        ("HMMA.16816.F32.BF16", 80, 4096),
        ("HMMA.1688.F32.TF32", 80, 4096),
        ("HMMA.SP.16832.F32", 80, 4096),
        ("IMMA.16832.S8.S8", 80, 4096),
        ("IMMA.16864.U4.U4", 80, 4096),
        ("DMMA.884", 80, 8192),
        ("IGMMA.64x8x32.S8.S8", 90, 4096),
        ("QGMMA.64x8x32.F32.E4M3.E4M3", 90, 4096),
        ("HGMMA.64x8x8.F32.TF32", 90, 4096),
    ],
)
def test_an_mma_takes_the_time_of_its_type(read, opcode, capability, fp16_flops):
    header = f"-binary version = {capability}\n"
    kernel = read(traceg([f"00 ffffffff 1 R1 {opcode} 0 0"], header=header))
    compute = archmodel.load_machine({80: "a100", 90: "h100"}[capability]).compute
    assert kernel.steps["flops"][0] / compute.rate(kernel.dtype) == fp16_flops


@pytest.mark.parametrize(
    ("ranks", "clusters", "order"),
    [("0011", [0, 0, 1, 1], [0, 2, 1, 3]), ("0000", None, [0, 1, 2, 3])],
)
def test_the_blocks_of_a_cluster_are_launched_together(
    read, tmp_path, tiny_machine, ranks, clusters, order
):
    text = "-kernel name = k\n-accelsim tracer version = 3\n"
    for block, rank in enumerate(ranks):
        lines = [f"00 00000001 1 R1 LDG.E 1 R1 4 0 {block * 32:#x}"] * (block + 1)
        text += f"#BEGIN_TB\nthread block = {block % 2},{block // 2},0\n"
        text += f"cluster id = {block % 2},0,0\ncluster rank = {rank}\n"
        text += "\n".join(["warp = 0", f"insts = {len(lines)}", *lines, "#END_TB\n"])
    kernel = read(text)
    assert (None if kernel.clusters is None else kernel.clusters.tolist()) == clusters
    owners = kernel.steps["workgroup"][kernel.accesses["step"]].tolist()
    assert list(zip(owners, sectors(kernel), strict=True)) == [
        (workgroup, block) for workgroup, block in enumerate(order) for _ in range(block + 1)
    ]
    assert archmodel.replay(tmp_path / "k.traceg", config=tiny_machine).summary.time_us[0] > 0
