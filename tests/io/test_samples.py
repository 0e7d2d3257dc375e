"""Other tools' real files give the parse that their index states."""

import csv
import math
import re

import pytest

from archmodel import InputError, load_machine
from archmodel.studies.inputs import open_trace
from archmodel.trace import accelsim
from archmodel.trace.gemm_list import read_gemm_list
from archmodel.trace.model import LOAD, STORE

pytestmark = pytest.mark.filterwarnings("ignore::archmodel.errors.ArchmodelWarning")


@pytest.fixture
def listed(samples):
    """The index's rows of some formats, each with the numbers of its stated parse."""

    def rows(*formats):
        with (samples / "index.csv").open() as file:
            found = [row for row in csv.DictReader(file) if row["format"].startswith(formats)]
        assert found
        for row in found:
            words = re.findall(r"(?<![\w.])(?:0x\w+|\d+(?:\.\d+)?)\b", row["right_parse"])
            yield samples / row["file"], row, [int(w, 16) if "x" in w else float(w) for w in words]

    return rows


def test_request_traces(listed, tiny_machine):
    for path, row, _ in listed("dramsim3-trace", "ramulator", "dramsys"):
        trace = open_trace(path, tiny_machine)
        counts = trace.counts()
        assert counts[:3] == tuple(int(row[key]) for key in ("requests", "reads", "writes"))
        assert sum(map(len, trace.batches(tiny_machine.dram))) == counts.requests
        for words, value in re.findall(r"(\w+ cycle|max addr) (\w+)", row["right_parse"]):
            field = words.replace(" ", "_").replace("addr", "address")
            assert getattr(counts, field) == int(value, 0)


def test_a_git_lfs_pointer_is_named(listed, tiny_machine):
    for path, _, _ in listed("git-lfs"):
        with pytest.raises(InputError, match="Git LFS pointer"):
            open_trace(path, tiny_machine)


def test_dramsim3_configs(listed):
    for path, _, stated in listed("dramsim3-ini"):
        d = load_machine(path).dram
        ours = [d.channels, d.burst_bytes, d.row_bytes, 1000 / d.clock_mhz, d.peak_gb_per_s]
        assert [*ours, d.capacity_bytes >> 20] == stated


def test_accelsim_kernels(listed, tiny_machine):
    for path, row, stated in listed("accelsim-traceg"):
        trace = open_trace(path, tiny_machine)
        (kernel,) = trace.kernels
        sectors = {LOAD: [], STORE: []}
        for _, _, op, address, row_bytes, rows, stride, _ in kernel.accesses.tolist():
            for start in (address + index * stride for index in range(rows)):
                sectors[op] += range(start, start + row_bytes, 32)
        totals = [len(sectors[LOAD]), len(sectors[STORE]), len({*sectors[LOAD], *sectors[STORE]})]
        sizes = [kernel.workgroups, int(trace.notes["warps"]), int(trace.notes["instructions"])]
        assert sizes + totals == stated[:6]
        assert (trace.notes["loads"], trace.notes["stores"]) == (row["reads"], row["writes"])


def test_accelsim_kernel_lists(listed, samples, tiny_machine):
    for path, _, stated in listed("accelsim-kernelslist"):
        files, copies = accelsim.parse_kernel_list(path)
        assert [len(files), len(copies), sum(copies)] == stated
    with pytest.raises(InputError, match=r"13 of its 16 .* kernel-4.traceg, .* kernel-16.traceg$"):
        open_trace(samples / "accelsim/bfs_v3/kernelslist.g", tiny_machine)


def test_scalesim_topologies(listed):
    for path, _, stated in listed("scalesim"):
        shapes = [gemm.shape for gemm in read_gemm_list(path)]
        assert [len(shapes), *shapes[0], *shapes[-1], sum(map(math.prod, shapes))] == stated
