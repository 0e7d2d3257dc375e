"""Each scheme moves what its closed form says, and leaves the right data on every GPU."""

import numpy as np
import pytest
from support.audited import run_audited
from support.overlapping import BALANCED, audited, plan_of, traffic, without_zeros

from archmodel import engine
from archmodel.plan import Op
from archmodel.results.bounds import bounds_of
from archmodel.schemes import SCHEMES
from archmodel.workloads.gemm.kernel import gemm_trace

RS, AG, A2A = "reduce-scatter", "all-gather", "all-to-all"
SHAPE = (512, 128, 64)
OUTPUT_BYTES, INPUT_BYTES = 512 * 128 * 2, 512 * 64 * 2
ROOM_FOR_BLOCKS = {"compute.units": 20}  # cu-split's fifth holds a thread block for each of 8 ranks


def reduce_scatter_chunks(scheme, n):
    """DRAM and link traffic of one GPU, in chunks."""
    plain = {"gemm write": n, "sent": n - 1}
    if scheme.startswith("t3"):
        return {"gemm update": n - 1, f"{RS} read": n - 2, f"{RS} update": n - 1, "sent": n - 1}
    return plain | {
        # Each hop is a copy into staging, then a kernel that reads two chunks and writes one.
        "copy-engine": {f"{RS} read": 3 * (n - 1), f"{RS} write": 2 * (n - 1)},
        "mc2": {f"{RS} read": n - 1, f"{RS} update": n - 1},
        # Only the owner's tiles stay. It sums n copies of them.
        "fused": {"gemm write": 1, f"{RS} read": n, f"{RS} write": n},
        "in-switch": {f"{RS} read": n, f"{RS} write": 1, "sent": n},
    }.get(scheme, {f"{RS} read": 2 * n - 1, f"{RS} write": n})


def all_gather_chunks(scheme, n):
    if scheme == "in-switch":
        return {f"{AG} read": 1, f"{AG} write": n, "sent": 1}
    copies = n if scheme == "async-tp" else n - 1  # it first copies its own shard for the peers
    return {f"{AG} read": copies, f"{AG} write": copies, "sent": n - 1}


def all_reduce_chunks(scheme, n):
    if scheme == "in-switch":  # one pass: the sum is multicast without being stored first
        return {"gemm write": n, "all-reduce read": n, "all-reduce write": n, "sent": n + 1}
    first, second = reduce_scatter_chunks(scheme, n), all_gather_chunks("serial", n)
    return first | second | {"sent": first["sent"] + second["sent"]}


def in_bytes(chunks, chunk_bytes):
    return without_zeros({key: count * chunk_bytes for key, count in chunks.items()})


@pytest.mark.parametrize("gpus", [2, 4, 8, 16])
@pytest.mark.parametrize("scheme", SCHEMES)
def test_all_reduce_equals_its_closed_form_and_beats_no_bound(scheme, gpus):
    plan = plan_of(scheme, SHAPE, gpus)
    outcome = run_audited(plan)
    assert plan.mirrored
    assert traffic(outcome) == in_bytes(all_reduce_chunks(scheme, gpus), OUTPUT_BYTES // gpus)
    assert outcome.time_us >= bounds_of(plan.machine, plan, outcome)["bound_us"] > 0


@pytest.mark.parametrize("scheme", SCHEMES)
def test_reduce_scatter_equals_its_closed_form(scheme):
    expected = in_bytes(reduce_scatter_chunks(scheme, 4), OUTPUT_BYTES // 4)
    assert traffic(audited(scheme, SHAPE, 4, RS)) == expected


@pytest.mark.parametrize("scheme", SCHEMES)
def test_all_gather_before_the_gemm_equals_its_closed_form(scheme):
    expected = in_bytes(all_gather_chunks(scheme, 4), INPUT_BYTES // 4)
    assert traffic(audited(scheme, SHAPE, 4, AG)) == expected | {"gemm write": OUTPUT_BYTES}


@pytest.mark.parametrize("scheme", [name for name in SCHEMES if name != "in-switch"])
def test_all_to_all_equals_its_closed_form(scheme):
    chunks = {"gemm write": 4, f"{A2A} read": 4, f"{A2A} write": 4, "sent": 3}
    if scheme.startswith(("t3", "fused")):  # the GEMM's stores are the whole collective
        chunks = {"gemm write": 1, f"{A2A} write": 3, "sent": 3}
    assert traffic(audited(scheme, SHAPE, 4, A2A, ROOM_FOR_BLOCKS)) == in_bytes(
        chunks, OUTPUT_BYTES // 4
    )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_all_gpus_agree_with_the_mirrored_one(scheme):
    case = {"keys": {"cache.size": "512KiB", "dram.channels": 16}, **BALANCED}
    mirrored, every = (engine.run(plan_of(scheme, all_gpus=all_, **case)) for all_ in (False, True))
    assert len(every.gpus) == 4
    assert all(traffic(every, gpu) == traffic(mirrored) for gpu in range(4))
    assert every.time_us == pytest.approx(mirrored.time_us, rel=0.03)


@pytest.mark.parametrize("topology", ["ring", "mesh", "switch"])
@pytest.mark.parametrize("scheme", ["t3", "fused"])
def test_each_rank_walks_its_tiles_as_the_mirrored_one_does(scheme, topology):
    m, _, k = BALANCED["shape"]
    plan = plan_of(scheme, keys={"link.topology": topology}, all_gpus=True, **BALANCED)
    a = gemm_trace(*BALANCED["shape"], gpus=4, tile=BALANCED["tile"]).kernels[0].input

    def walk(part):
        """The GEMM's loads in order, with A's counted from the rank's own rows."""
        own = part.tasks["source"][part.steps["task"]] == plan.sources.index("gemm")
        loads = part.accesses[own[part.accesses["step"]] & (part.accesses["op"] == Op.READ)]
        offsets = loads["address"] - a.address
        turned = (offsets - part.rank * m * k * 2 // 4) % a.size_bytes
        return np.where((offsets >= 0) & (offsets < a.size_bytes), turned, offsets).tolist()

    first, *others = map(walk, plan.parts)
    assert first
    assert others == [first] * 3


@pytest.mark.parametrize("topology", ["mesh", "switch"])
def test_direct_t3_needs_no_dma(topology):
    keys = {"link.topology": topology, "collective.algorithm": "direct"}
    chunks = {"gemm update": 1, f"{RS} update": 3, "sent": 3}
    assert traffic(audited("t3", SHAPE, 4, RS, keys)) == in_bytes(chunks, OUTPUT_BYTES // 4)


@pytest.mark.parametrize("topology", ["mesh", "switch"])
@pytest.mark.parametrize("scheme", [name for name in SCHEMES if name != "in-switch"])
def test_direct_reduce_scatter_sends_each_chunk_to_its_owner(scheme, topology):
    keys = {"link.topology": topology, "collective.algorithm": "direct"}
    links = audited(scheme, SHAPE, 4, RS, keys | ROOM_FOR_BLOCKS).gpus[0].links
    sent = without_zeros(dict(zip(links["peer"], links["payload_bytes"], strict=True)))
    assert sent == dict.fromkeys((1, 2, 3), OUTPUT_BYTES // 4)


def test_without_op_and_store_the_dma_engine_reads_both_addends():
    chunks = {"gemm write": 3, f"{RS} read": 6, f"{RS} write": 4, "sent": 3}
    outcome = audited("t3", SHAPE, 4, RS, {"t3.op_and_store": False})
    assert traffic(outcome) == in_bytes(chunks, OUTPUT_BYTES // 4)


def test_cache_atomics_replace_the_updates_in_dram():
    moved = traffic(audited("t3", keys={"t3.bypass_cache": False}))
    assert not [key for key in moved if key.endswith("update")]
    assert moved["sent"] == 6 * OUTPUT_BYTES // 4


def test_clearing_the_output_writes_it_once_more():
    plain, cleared = (audited("t3", keys={"t3.clear_output": on}) for on in (False, True))
    assert traffic(cleared) == traffic(plain) | {"clear write": OUTPUT_BYTES}
    assert cleared.time_us > plain.time_us


@pytest.mark.parametrize("collective", ["all-reduce", AG, A2A])
@pytest.mark.parametrize(("shape", "gpus"), [((1, 133, 50), 8), ((203, 77, 45), 3)])
@pytest.mark.parametrize("scheme", ["serial", "t3", "chunked", "cu-split", "fused", "mc2"])
def test_ragged_shapes_end_with_the_right_data(scheme, shape, gpus, collective):
    outcome = audited(scheme, shape, gpus, collective, ROOM_FOR_BLOCKS)
    size_bytes = 2 * shape[0] * (shape[2] if collective == AG else shape[1])
    sent = sum(traffic(outcome, gpu).get("sent", 0) for gpu in range(len(outcome.gpus)))
    assert sent == size_bytes * (gpus - 1) * (2 if collective == "all-reduce" else 1)


@pytest.mark.parametrize("collective", ["all-reduce", RS, AG])
@pytest.mark.parametrize("scheme", ["t3", "fused"])
def test_several_rings_keep_a_ragged_share_with_its_owner(scheme, collective):
    outcome = audited(scheme, (203, 77, 45), 6, collective, {"nodes.gpus_per_node": 3})
    size_bytes = 2 * 203 * (45 if collective == AG else 77)
    sent = sum(traffic(outcome, gpu)["sent"] for gpu in range(6))
    assert sent == size_bytes * 5 * (2 if collective == "all-reduce" else 1)


def test_an_owner_sums_more_copies_than_one_step_can_name():
    assert traffic(audited("fused", (34 * 8, 16, 16), 34, RS, tile=(8, 16, 16)))["sent"] == 33 * 256
