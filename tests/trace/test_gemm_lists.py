"""Lists of GEMMs in CSV."""

import itertools
from pathlib import Path

import pytest

from archmodel import InputError, replay
from archmodel.errors import ArchmodelWarning
from archmodel.studies.inputs import open_trace

CONVOLUTION = (
    "Layer name, IFMAP Height, IFMAP Width, Filter Height, Filter Width, Channels, Num Filter, "
    "Strides,\n"
)


@pytest.fixture
def read(tmp_path, tiny_machine):
    def trace_of(text, **options):
        (tmp_path / "a.csv").write_text(text)
        return open_trace(tmp_path / "a.csv", tiny_machine, **options)

    return trace_of


def shapes(trace):
    return [(k.gemm.m, k.gemm.n, k.gemm.k) for k in trace.kernels if k.gemm]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Layer,M,N,K,\n1,256,128,64,\n1,8,1,1", [(256, 128, 64), (8, 1, 1)]),
        ("k,m,n\n64,256,128\n", [(256, 128, 64)]),
        ('M,N,K\n"1,024",128.0,64\n', [(1024, 128, 64)]),
        ("M;N;K\n1.024;128;64\n", [(1024, 128, 64)]),
        (CONVOLUTION + "fc,256,64,1,64,1,128,1,\n", [(256, 128, 64)]),
        (CONVOLUTION + "conv1,227,227,11,11,3,96,4,\n", [(55 * 55, 96, 11 * 11 * 3)]),
    ],
)
def test_shapes(read, text, expected):
    assert shapes(read(text)) == expected


def test_each_gemm_has_its_name_its_type_and_memory_of_its_own(read):
    trace = read("name,m,n,k,dtype,batch\nq,256,128,64,FP32,2\nv,256,128,64\n", dtype="fp8", gpus=2)
    found = [(kernel.name, kernel.dtype, kernel.gemm.batch) for kernel in trace.kernels]
    assert (found, trace.gpus) == ([("q", "fp32", 2), ("v", "fp8", 1)], 2)
    for first, second in itertools.pairwise(trace.kernels):
        assert second.accesses["address"].min() >= first.end_address


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Layer,M,N,K,\na,4,4,4,2:4,\n", "line 2: sparsity is not modelled"),
        ("Layer,M,N,K,time\na,4,4,4,9\n", "line 1: ignored columns: time"),
        ("count,M,N,K\n9,4,4,4\n", "line 1: the column 'count' is taken as names"),
        ("My layers\nM,N,K\n4,4,4\n", "line 1: skipped as a title"),
    ],
)
def test_nothing_is_left_out_in_silence(read, text, message):
    with pytest.warns(ArchmodelWarning, match=message):
        assert shapes(read(text)) == [(4, 4, 4)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("M,N,K\n", "line 1: the header has no rows"),
        ("M,N,K\n4,4,4\n4,4\n", "line 3: k is empty"),
        ("name,M,N,K\na,4,4,4\nTotal,4,4,4\n", "line 3: 'Total' looks like a row of totals"),
        ("M,N,K\n4,0,4\n", "line 2: n is 0"),
        ("M,N,K\n4,4.5,4\n", "line 2: n is '4.5', not a whole number"),
        ("M,N,K\n1,024,4,4\n", "line 2: cell 4, '4', has no heading"),
        ("M,N,K,M\n4,4,4,4\n", "line 1: two columns mean 'm'"),
        ("M,N,K,dtype\n4,4,4,int3\n", "line 2: dtype is 'int3'"),
        ("M,N,K\n4,4,99999999999\n", "line 2: the GEMM's K"),
        (CONVOLUTION + "c,1,B,1,1,H,H,1,\n", "line 2: ifmap_width is 'B'; put numbers in"),
        (CONVOLUTION + "c,2,2,3,3,1,1,1,\n", "line 2: the filter is larger"),
    ],
)
def test_a_fault_is_named_with_its_line(read, text, message):
    with pytest.raises(InputError, match=rf"a\.csv, {message}"):
        read(text)


def test_a_first_column_b_is_the_batch_and_types_may_be_spelled_as_in_pytorch(read):
    (kernel,) = read("B,M,N,K,dtype\n8,64,64,64,torch.bfloat16\n").kernels
    assert (kernel.gemm.batch, kernel.dtype) == (8, "bf16")


def test_a_list_on_several_gpus_says_that_it_has_one_collective(read, tiny_machine):
    trace = read("M,N,K\n128,128,32\n128,64,32\n", gpus=2)
    with pytest.warns(ArchmodelWarning, match="one all-reduce, after the last of the 2 GEMMs"):
        result = replay(trace, config=tiny_machine, schemes="serial")
    assert result.summary.link_bytes[0] == 128 * 64 * 2


@pytest.mark.parametrize(
    ("name", "expected", "warning"),
    [
        ("heading", [(128, 16, 36)], "taken in its order"),
        ("name-row", [(256, 16, 36)], "no sizes are skipped: 'MyNetwork'"),
        ("row-note", [(256, 16, 36), (196, 1, 144)], "'#depthwise', are ignored"),
    ],
)
def test_cases(read, name, expected, warning):
    path = Path(__file__).parents[1] / "support" / "cases" / f"scalesim-{name}-a.csv"
    with pytest.warns(ArchmodelWarning, match=warning):
        assert shapes(read(path.read_text())) == expected


@pytest.mark.filterwarnings("ignore::archmodel.errors.ArchmodelWarning")
@pytest.mark.parametrize(
    "text",
    [
        CONVOLUTION + "c,9,9,3,3,1,4,1,2,\n",
        CONVOLUTION.replace("Strides", "Stride height, Stride width") + "c,9,9,3,3,1,4,1,2,1,1,\n",
        "Layer,H,W,R,S,C,K,Stride,\nc,9,6,3,3,1,4,1,\n",
    ],
)
def test_a_second_stride_and_short_headings(read, text):
    assert shapes(read(text)) == [(7 * 4, 4, 9)]


PROFILED = (Path(__file__).parents[1] / "support" / "files" / "cutlass.gemm.csv").read_text()


@pytest.mark.filterwarnings("error")
def test_each_row_of_the_cutlass_profiler_is_its_own_kernel(read):
    first, second = (kernel.gemm for kernel in read(PROFILED).kernels if kernel.gemm)
    assert (
        first.describe()
        == "256x128x64 bf16, 2 products, C in fp32, tile 128x64x32, 3 stages, cluster 2x1"
    )
    assert (second.dtype, second.a_layout, second.b_layout) == ("fp8", "column", "row")
    assert (second.split_k, second.reads_c, second.batch) == (2, True, 1)
    assert read(PROFILED, tile=(32, 32, 32)).kernels[0].gemm.tile == (32, 32, 32)


@pytest.mark.parametrize(
    ("old", "new", "warning"),
    [
        ("second,passed,success", "second,not_supported,error_not_supported", "did not run"),
        ("fe4m3:column,fe5m2", "s8:column,s8", "s8 runs as fp8"),
        ("bf16:column", "s4:column", "B's type s4 runs as A's"),
        ("1,CUTLASS", "1,cuBLAS", "the library picks one"),
    ],
)
def test_what_a_profiled_row_loses_is_said(read, old, new, warning):
    with pytest.warns(ArchmodelWarning, match=warning):
        assert shapes(read(PROFILED.replace(old, new)))[0] == (256, 128, 64)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [("CUTLASS,gemm", "CUTLASS,spgemm", "not a dense GEMM"), ("bf16:row", "cf32:row", "'cf32'")],
)
def test_a_profiled_kernel_that_is_not_modelled_is_refused(read, old, new, cause):
    with pytest.raises(InputError, match=f"line 2: .*{cause}"):
        read(PROFILED.replace(old, new))
