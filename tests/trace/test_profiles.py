"""Reading PyTorch's profiles."""

import gzip
import json
import tracemalloc

import pandas as pd
import pytest
from support.profiles import BF16, NCCL, NVJET, Recorder

from archmodel import InputError
from archmodel.errors import ArchmodelWarning
from archmodel.trace.profile import read_profile
from archmodel.trace.profile.kernel_names import layouts_of, tiling_of
from archmodel.trace.profile.operators import Call, call_of


def launches_of(path):
    """A row for each launch: its call, and the sum of its kernels' times."""
    profile = read_profile(path)
    own = profile.work[profile.work["launch"] >= 0].groupby("launch", sort=False)
    return [(profile.calls[rows["call"].iloc[0]], rows["length_us"].sum()) for _, rows in own]


@pytest.mark.parametrize(
    "name", ["b200_tp8_vllm", "mi300x_ddp8_resnet", "a100_ddp8_recsys", "a100_16gpu_sharded"]
)
def test_real_profiles_give_every_call_of_their_index(samples, name):
    listed = pd.read_csv(samples / "profiles" / "calls.csv").query(f"file == '{name}.json.gz'")
    listed["kind"] = listed["op"].where(listed["kind"] != "gemm", "gemm")
    expected = listed[["kind", "m", "n", "k", "batch", "in_bytes", "dur_us"]].fillna(0)
    found = [
        (call.kind, call.m, call.n, call.k, call.batch, call.input_bytes, round(length_us, 3))
        for call, length_us in launches_of(samples / "profiles" / f"{name}.json.gz")
    ]
    assert sorted(found) == sorted(expected.round(3).itertuples(index=False, name=None))


def test_a_kernel_belongs_to_the_innermost_gemm_on_its_own_thread(tmp_path):
    run = Recorder()
    outer = {"Input Dims": [[64, 64], [64, 64]], "Input type": ["float"] * 2}
    run.operator("aten::mm", outer, margin_us=3)  # as autocast or DTensor calls it
    run.gemm(32, 16, 8, 5)
    run.gemm(8, 8, 8, 7, thread=2)
    ((call, length_us),) = launches_of(run.save(tmp_path / "p.json"))
    assert (call.m, call.n, call.k, call.dtype, length_us) == (32, 16, 8, "bf16", 5)


def test_collectives_are_read_in_each_of_their_forms(tmp_path):
    run = Recorder().collective("_allgather_base", 100, 1, ranks=(0, 8, 16))
    shard = {"Input Dims": [[10, 20]], "Input type": ["float"]}
    run.operator("nccl:_reduce_scatter_base", shard, "user_annotation")
    run.kernel("ncclKernel_SendRecv_RING_SIMPLE_Sum_int8_t", 2)
    run.operator("symm_mem::multimem_all_reduce_", {"Input Dims": [[50]], "Input type": [BF16]})
    run.kernel("void multimem_all_reduce_kernel<c10::BFloat16, 16>", 3).kernel(NCCL, 4)
    found = [(c.kind, c.input_bytes, c.gpus) for c, _ in launches_of(run.save(tmp_path / "p.json"))]
    assert found == [
        ("all-gather", 200, 3),
        ("reduce-scatter", 800, 0),
        ("all-reduce", 100, 0),
        ("unknown", 0, 0),
    ]


def test_an_addend_is_read_and_a_bias_is_not():
    def call(addend, beta="1"):
        dims = {"Input Dims": [addend, [4, 8], [8, 2], [], []], "Input type": ["float"] * 5}
        more = {"Input Strides": [[], [1, 4], [2, 1]], "Concrete Inputs": ["", "", "", beta, "1"]}
        return call_of("aten::addmm", dims | more)

    assert [call([4, 2]).reads_c, call([2]).reads_c, call([4, 2], "0").reads_c] == [1, 0, 0]
    assert call([2])[:8] == ("gemm", "fp32", 4, 2, 8, 1, "column", "row")


@pytest.mark.parametrize(
    ("name", "grid", "tiling", "layouts"),
    [
        (NVJET, (128,), {"tile": (64, 128, 64), "stages": 4, "cluster": (1, 2)}, "row column"),
        (
            "cutlass::Kernel<cutlass_80_tensorop_s1688gemm_256x128_32x3_nt_align1>",
            (32, 1, 2),
            {"tile": (128, 256, 32), "stages": 3, "split_k": 2},
            "column row",
        ),
        (
            "ampere_bf16_s16816gemm_bf16_256x128_ldg8_f2f_stages_64x3_tn",
            (4, 8, 1),
            {"tile": (128, 256, 64), "stages": 3},
            "row column",
        ),
        ("ampere_sgemm_128x64_nn", (), {"tile": (64, 128, 32)}, "row row"),
        (
            "sm90_xmma_gemm_bf16bf16_bf16f32_f32_tn_n_tilesize128x64x64_warpgroupsize1x1x1",
            (30, 4, 1),
            {"tile": (64, 128, 64), "schedule": "persistent"},
            "row column",
        ),
        (
            "cutlass3x_sm90_tensorop_bf16_128x256x64_2x1x1_0_tnn_align8_stream_k_warpspecialized",
            (),
            {"tile": (256, 128, 64), "cluster": (1, 2), "schedule": "stream-k"},
            "row column",
        ),
        (
            "Cijk_Ailk_Bjlk_BBS_BH_MT256x128x64_MI16x16x1_SN_GSU4_PGR2",
            (),
            {"tile": (128, 256, 64), "split_k": 4},
            "column row",
        ),
        ("triton_mm", (), {}, "None None"),
    ],
)
def test_a_kernels_name_gives_its_tile_with_n_first(name, grid, tiling, layouts):
    call = Call("gemm", "bf16", 1024, 1024, 1024, 1, kernel=name, grid=grid)
    assert {key: value for key, value in tiling_of(call).items() if value} == tiling
    assert " ".join(map(str, layouts_of(call).values())) == layouts


def test_memory_does_not_grow_with_the_events_that_are_passed_over(tmp_path):
    text = Recorder().gemm(8, 8, 8, 1).save(tmp_path / "p.json").read_text()
    filler = json.dumps({"ph": "X", "cat": "python_function", "name": "f" * 1000}) + ","
    text = text.replace('"traceEvents": [', '"traceEvents": [' + filler * 40_000)
    (tmp_path / "p.json.gz").write_bytes(gzip.compress(text.encode(), 1))
    tracemalloc.start()
    profile = read_profile(tmp_path / "p.json.gz")
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(profile.calls) == 1
    assert peak_bytes < len(text) / 8


def without(key):
    return lambda text: text.replace(f'"{key}"', '"other"')


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (without("Input Dims"), "holds no shapes; record it with .*record_shapes=True"),
        (without("cpu_op"), "holds no shapes"),
        (without("kernel"), "no work of a GPU; .*ProfilerActivity.CUDA"),
        (without("traceEvents"), "not a PyTorch profile"),
        (without("ts"), r"event 1 \('aten::mm'\): it has no 'ts'"),
        (lambda text: text.replace('"dur": 5', '"dur": -5'), "event 3 .*-5, is not a time"),
        (lambda text: text.replace(" 16,", " 17,"), "cannot be multiplied"),
        (lambda text: text[:-30], r"line \d\d: not valid JSON"),
        (lambda text: '{"model_type": "llama"}', "give it to `archmodel model`"),
    ],
)
def test_a_profile_that_cannot_be_used_says_why(tmp_path, change, message):
    path = Recorder().gemm(8, 8, 16, 5).save(tmp_path / "p.json")
    path.write_text(change(path.read_text()))
    with pytest.raises(InputError, match=message):
        read_profile(path)


def test_a_cut_archive_is_named_as_such(tmp_path):
    path = Recorder().gemm(8, 8, 16, 5).save(tmp_path / "p.json")
    path.write_bytes(gzip.compress(path.read_bytes())[:-20])
    with pytest.raises(InputError, match="damaged compressed file"):
        read_profile(path)


def test_only_the_busiest_of_several_gpus_is_read(tmp_path):
    run = Recorder().gemm(8, 8, 8, 1, device=0).gemm(16, 8, 8, 2, device=1)
    with pytest.warns(ArchmodelWarning, match="only the busiest, 1"):
        assert [call.m for call in read_profile(run.save(tmp_path / "p.json")).calls] == [16]
