"""GEMM traces against a plain model: which bytes each workgroup must touch."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from support.footprints import addresses, flops, moved_bytes, once, touched

from archmodel.errors import InputError
from archmodel.trace.checks import check_kernel
from archmodel.trace.gemm import ORDERS, Gemm, Operands
from archmodel.trace.model import DTYPE_BYTES, LOAD, STORE, Extent
from archmodel.workloads.gemm import order
from archmodel.workloads.gemm.kernel import gemm_trace, grouped_gemm
from archmodel.workloads.gemm.tiles import bands_in, runs_of, with_tile
from archmodel.workloads.gemm.workgroups import gemm_kernel
from archmodel.workloads.streaming import streaming_kernel
from archmodel.workloads.transformer.attention import Mask, fused_attention
from archmodel.workloads.transformer.blocks import Heads

AT = Operands(0, 1 << 20, 2 << 20)


def tile_order(gemm, chunks=1):
    launch = order.tile_order(gemm, bands_in(runs_of(gemm), gemm.tile[0], gemm.m, chunks).section)
    return launch.band, launch.column


@pytest.mark.parametrize("seed", range(16))
def test_a_workgroup_loads_its_rows_and_columns_and_stores_its_tile(seed):
    random = np.random.default_rng(seed)
    m, n, k = map(int, random.integers(1, 30, 3))
    tile = tuple(map(int, random.integers(2, 14, 3)))
    a_layout, b_layout = ("row", "column")[seed % 2], ("row", "column")[seed // 2 % 2]
    dtype = list(DTYPE_BYTES)[seed // 4]
    gemm = with_tile(Gemm(m, n, k, dtype, a_layout=a_layout, b_layout=b_layout), tile)
    kernel = gemm_kernel(gemm, AT)
    check_kernel(kernel)
    a = addresses(AT.a, m, k, a_layout, DTYPE_BYTES[dtype])
    b = addresses(AT.b, k, n, b_layout, DTYPE_BYTES[dtype])
    c = addresses(AT.c, m, n, "row", DTYPE_BYTES[dtype])
    for workgroup, (row, column) in enumerate(zip(*tile_order(gemm), strict=True)):
        rows = slice(row * tile[0], (row + 1) * tile[0])
        columns = slice(column * tile[1], (column + 1) * tile[1])
        assert touched(kernel, LOAD, workgroup) == once(a[rows], b[:, columns])
        assert touched(kernel, STORE, workgroup) == once(c[rows, columns])
    assert touched(kernel, STORE) == once(c)


def test_a_view_into_a_wider_matrix_skips_the_gaps():
    gemm = with_tile(Gemm(5, 6, 7, "fp8"), (8, 8, 4))
    kernel = gemm_kernel(gemm, AT._replace(a_pitch=10, b_pitch=9, c_pitch=11))
    a, b = addresses(AT.a, 5, 10, "row", 1), addresses(AT.b, 9, 6, "column", 1)
    assert touched(kernel, LOAD) == once(a[:, :7], b[:7])
    assert touched(kernel, STORE) == once(addresses(AT.c, 5, 11, "row", 1)[:, :6])


@pytest.mark.parametrize("shape", [(1, 4256, 266), (8192, 4256, 266), (129, 1, 1)])
def test_ragged_shapes_store_exactly_their_output(shape):
    (kernel,) = gemm_trace(*shape, gpus=8).kernels
    assert moved_bytes(kernel, STORE) == shape[0] * shape[1] * 2
    assert flops(kernel) >= kernel.gemm.flops


def test_split_k_shares_the_work_and_a_second_kernel_sums_the_parts():
    (whole,) = gemm_trace(16, 16, 80, tile=(8, 8, 8)).kernels
    split, total = gemm_trace(16, 16, 80, tile=(8, 8, 8), split_k=3).kernels
    assert split.workgroups == 3 * whole.workgroups
    assert (touched(split, LOAD), flops(split)) == (touched(whole, LOAD), flops(whole))
    assert touched(total, LOAD) == touched(split, STORE)
    assert moved_bytes(split, STORE) == 3 * 16 * 16 * 4
    assert touched(total, STORE) == touched(whole, STORE)


def test_a_batch_is_its_products_end_to_end():
    (kernel,) = gemm_trace(6, 5, 4, dtype="fp8", tile=(8, 8, 8), batch=3).kernels
    assert sorted(touched(kernel, LOAD).values()) == [1] * (3 * (6 * 4 + 4 * 5))
    assert touched(kernel, STORE) == once(kernel.output.address + np.arange(3 * 6 * 5))


def test_a_cluster_loads_its_shared_operand_once():
    gemm = with_tile(Gemm(24, 8, 8, "fp8", cluster=2), (8, 8, 8))
    counts = touched(gemm_kernel(gemm, AT), LOAD)
    # Three tile rows: a pair, and one that is left alone.
    assert {counts[AT.b + i] for i in range(64)} == {2}
    assert {counts[AT.a + i] for i in range(24 * 8)} == {1}


@pytest.mark.parametrize("seed", range(12))
def test_a_cluster_loads_each_byte_of_its_rows_and_columns_once(seed):
    random = np.random.default_rng(seed)
    m, n, k = map(int, random.integers(9, 30, 3))
    down, across = map(int, random.integers(2, 5, 2))
    layouts = ("row", "column")[seed % 2], ("row", "column")[seed // 2 % 2]
    gemm = Gemm(m, n, k, "fp8", (4, 3, 8), (4, 3), *layouts, order=ORDERS[seed % 4])
    gemm = replace(gemm, cluster=down, cluster_columns=across, group_rows=3)
    kernel = gemm_kernel(gemm, AT)
    check_kernel(kernel)
    a, b = addresses(AT.a, m, k, layouts[0], 1), addresses(AT.b, k, n, layouts[1], 1)
    assert kernel.clusters[-1] + 1 == -(-m // (4 * down)) * -(-n // (3 * across))
    for cluster in np.unique(kernel.clusters):
        members = np.flatnonzero(kernel.clusters == cluster)
        loads, stores = (sum((touched(kernel, op, w) for w in members), Counter()) for op in (0, 1))
        rows, columns = map(np.unique, np.divmod(np.array(list(stores)) - AT.c, n))
        assert loads == once(a[rows], b[:, columns])
    assert touched(kernel, STORE) == once(AT.c + np.arange(m * n))


@pytest.mark.parametrize(
    ("rows", "columns", "group"), [(7, 5, 3), (16, 4, 16), (3, 9, 8), (5, 5, 1)]
)
def test_a_grouped_order_is_triton_s(rows, columns, group):
    program = np.arange(rows * columns)
    first = group * (program // (group * columns))
    height, rest = np.minimum(group, rows - first), program % (group * columns)
    gemm = with_tile(Gemm(rows, columns, 1, group_rows=group), (1, 1, 1))
    assert np.array_equal(tile_order(gemm), (first + rest % height, rest // height))


def test_a_serpentine_turns_round_with_each_group():
    gemm = with_tile(Gemm(5, 3, 1, order="serpentine", group_rows=2), (1, 1, 1))
    rows, columns = tile_order(gemm)
    assert rows.tolist() == [0, 1] * 3 + [2, 3] * 3 + [4] * 3
    assert columns.tolist() == [0, 0, 1, 1, 2, 2, 2, 2, 1, 1, 0, 0, 0, 1, 2]


@pytest.mark.parametrize("split_k", [1, 2])
def test_c_has_its_own_type_and_is_read_once_if_it_is_added_to(split_k):
    options = {"dtype": "fp8", "out_dtype": "fp32", "tile": (8, 8, 8), "split_k": split_k}
    plain, adding = (gemm_trace(9, 10, 16, reads_c=r, **options).kernels[-1] for r in (False, True))
    c = once(plain.output.address + np.arange(9 * 10 * 4))
    assert touched(plain, STORE) == touched(adding, STORE) == c
    assert touched(adding, LOAD) - touched(plain, LOAD) == c


@pytest.mark.parametrize("layout", ["row", "column"])
@pytest.mark.parametrize("shape", [(8, 12, 20), (7, 9, 11)])
def test_fp4_packs_two_elements_into_a_byte(shape, layout):
    m, n, k = shape
    gemm = Gemm(m, n, k, "fp4", (16, 16, 6), (3, 5), layout, layout)
    kernel = gemm_kernel(gemm, AT)
    check_kernel(kernel)
    lines = [(m, k), (k, n)] if layout == "row" else [(k, m), (n, k)]
    a, b = (count * -(-length // 2) for count, length in lines)
    assert touched(kernel, LOAD) == once(AT.a + np.arange(a), AT.b + np.arange(b))
    assert touched(kernel, STORE) == once(AT.c + np.arange(m * -(-n // 2)))


def test_each_group_of_a_grouped_gemm_multiplies_its_rows_by_its_own_b():
    groups = [5, 0, 17, 1]
    gemm = with_tile(grouped_gemm(groups, 6, 7, dtype="fp8", out_dtype="bf16"), (8, 8, 4))
    kernel = gemm_kernel(gemm, AT)
    check_kernel(kernel)
    a, c = addresses(AT.a, 23, 7, "row", 1), addresses(AT.c, 23, 6, "row", 2)
    tiles = [(0, 0, 5), (2, 5, 13), (2, 13, 21), (2, 21, 22), (3, 22, 23)]
    assert kernel.workgroups == len(tiles)
    for workgroup, (group, first, end) in enumerate(tiles):
        b = AT.b + group * 42 + np.arange(42)
        assert touched(kernel, LOAD, workgroup) == once(a[first:end], b)
        assert touched(kernel, STORE, workgroup) == once(c[first:end])


def test_tiles_go_chunk_by_chunk_and_down_groups_of_rows():
    gemm = with_tile(Gemm(20, 2, 1), (1, 1, 1))
    rows, columns = tile_order(gemm, chunks=2)
    in_a_chunk = [*range(8), *range(8), 8, 9, 8, 9]
    assert rows.tolist() == in_a_chunk + [row + 10 for row in in_a_chunk]
    assert columns.tolist() == ([0] * 8 + [1] * 8 + [0, 0, 1, 1]) * 2


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"m": 0}, "M is 0"),
        ({"dtype": "int4"}, "dtype is 'int4'"),
        ({"tile": (128, 0, 64)}, "N must be at least 1"),
        ({"wavefront_tile": (1, 1)}, "wavefronts"),
        ({"split_k": 5}, "split_k is 5"),
        ({"dtype": "fp4"}, "no fp4 arithmetic"),
        ({"order": "row-major:4"}, "only grouped and serpentine"),
        ({"order": "grouped:0"}, "1 or more tile rows"),
        ({"order": "zigzag"}, "order is 'zigzag'"),
        ({"cluster": "2"}, "write it like 2x1"),
        ({"cluster": "8x4"}, "cluster is 32"),
        ({"stages": 17}, "stages is 17"),
        ({"resident": 1.5}, "whole number"),
        ({"reads_c": "yes"}, "true or false"),
        ({"k": 256, "schedule": "stream-k", "split_k": 2}, "takes no split_k"),
        ({"gpus": 0}, "gpus is 0"),
        ({"m": 1 << 26, "n": 1 << 26}, "the limit"),
    ],
)
def test_an_impossible_gemm_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        gemm_trace(**{"m": 64, "n": 64, "k": 64, **options})


def test_a_streaming_kernel_touches_each_byte_once():
    kernel = streaming_kernel("cast", 9001, [Extent(0, 4 * 9001)], [Extent(1 << 20, 9001)])
    assert touched(kernel, LOAD) == once(np.arange(4 * 9001))
    assert touched(kernel, STORE) == once((1 << 20) + np.arange(9001))


def test_fused_attention_has_the_textbook_flops_and_never_stores_scores():
    heads, batch, length = Heads(4, 2, 64, 64), 3, 1024
    full, causal, backward = (
        fused_attention(heads, batch, length, "fp16", mask=Mask(mask), backward=back)
        for mask, back in ((False, False), (True, False), (False, True))
    )
    assert flops(full) == 4 * batch * 4 * length**2 * 64
    assert flops(causal) == flops(full) * 9 / 16  # 36 of 64 blocks reach the diagonal
    assert flops(backward) == 2.5 * flops(full)
    assert moved_bytes(full, STORE) == batch * 4 * length * 64 * 2


def test_fused_attention_reads_shared_keys_and_values_for_each_of_their_heads():
    kernel = fused_attention(Heads(4, 2, 3, 2), 1, 70, "fp8", mask=Mask(True))
    assert Counter(touched(kernel, LOAD).values()) == {1: 4 * 70 * 3, 2: 2 * 70 * (3 + 2)}
