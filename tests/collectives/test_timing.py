"""Programs on the engine."""

import csv
import itertools

import pytest
from support.chunk_programs import random_program
from support.overlapping import audited, traffic

import archmodel
from archmodel.collectives import compiler, library, msccl_xml
from archmodel.collectives.language import AllReduce, Buffer, ChunkProgram, ReduceScatter, chunk

KIB = 1 << 10
ROOMY = {"compute.units": 64}  # all of a program's blocks must be resident


def run(program, size_bytes, config="a100", **options):
    result = archmodel.collective(program, size_bytes, config=config, jobs=1, **options)
    assert result.failures == []
    return result


def time_us(*arguments, **options):
    return run(*arguments, **options).summary["time_us"].item()


def test_real_files_pass_the_audit_and_send_what_they_say(samples):
    chunk_bytes = 256
    for row in csv.DictReader((samples / "msccl" / "index.csv").read_text().splitlines()):
        size_bytes = int(row["nchunksperloop"]) * chunk_bytes
        result = run(samples / "msccl" / row["file"], size_bytes, audit=True, all_gpus=True)
        assert result.audit["data_bytes"].item() > 0
        assert result.links["payload_bytes"].sum() == int(row["chunks_sent_total"]) * chunk_bytes


@pytest.mark.parametrize(
    ("algorithm", "file"),
    [
        ("ring", "allreduce_ring_4r_simple.xml"),
        ("all-pairs", "allreduce_allpairs_8r_ll.xml"),
        ("halving-doubling", "allreduce_halving_doubling_8r_ll.xml"),
    ],
)
def test_our_compiler_matches_the_upstream_one(samples, algorithm, file):
    theirs = msccl_xml.read(samples / "msccl" / file)
    ours = library.build("all-reduce", algorithm, theirs.gpus, protocol=theirs.protocol.name)
    assert time_us(ours, 64 * KIB) <= 1.05 * time_us(theirs, 64 * KIB)


def ring_with_a_channel_for_each_chunk():
    with ChunkProgram("ring", ReduceScatter(8, 1, inplace=True)) as traced:
        for owner in range(8):
            total = chunk((owner + 1) % 8, Buffer.input, owner)
            for hop in range(2, 9):
                total = chunk((owner + hop) % 8, Buffer.input, owner).reduce(total, ch=owner)
    return traced


def halving_doubling_with_a_block_for_each_peer():
    with ChunkProgram("halves", AllReduce(8, 8, inplace=True), protocol="LL") as traced:
        for size, rank in itertools.product((4, 2, 1), range(8)):
            kept, sent = (
                chunk(one, Buffer.input, rank - rank % size, size) for one in (rank, rank ^ size)
            )
            kept.reduce(sent, sendtb=size, recvtb=size)
        for size, rank in itertools.product((1, 2, 4), range(8)):
            kept = chunk(rank, Buffer.input, rank - rank % size, size)
            kept.copy(rank ^ size, sendtb=size, recvtb=size)
    return traced


@pytest.mark.parametrize(
    ("write", "file"),
    [
        (ring_with_a_channel_for_each_chunk, "reducescatter_ring_8r_simple.xml"),
        (halving_doubling_with_a_block_for_each_peer, "allreduce_halving_doubling_8r_ll.xml"),
    ],
)
def test_our_compiler_matches_the_upstream_one_block_for_block(samples, write, file):
    ours, theirs = compiler.compile(write().source()), msccl_xml.read(samples / "msccl" / file)
    assert len(ours.ranks[0].blocks) == len(theirs.ranks[0].blocks)
    assert time_us(ours, 1024 * KIB) <= 1.05 * time_us(theirs, 1024 * KIB)


@pytest.mark.parametrize("scheme", ["serial", "t3-mca"])
def test_the_audit_checks_the_output_of_a_custom_program_after_a_gemm(scheme, tiny_config):
    options = {"gemm": "128x64x32", "gpus": 4, "config": tiny_config, "audit": True}
    program = library.build("all-to-next", "direct", 4)
    result = archmodel.replay(collective=program, schemes=[scheme], jobs=1, **options)
    assert result.failures == []
    assert result.audit["data_bytes"].sum() == 3 * 128 * 64 * 2  # rank 0 receives nothing


def test_fusion_saves_the_reads_and_writes_of_what_is_forwarded(tiny_config):
    gpus, chunk_bytes = 4, 16 * KIB
    fused, unfused = (
        archmodel.collective(
            library.build("all-reduce", "ring", gpus, fuse=fuse),
            gpus * chunk_bytes,
            config=tiny_config,
        ).summary.iloc[0]
        for fuse in (True, False)
    )
    # Every fused step saves a read, and each of the N - 2 `rrs` a write as well.
    assert unfused.dram_read_bytes - fused.dram_read_bytes == (2 * gpus - 3) * chunk_bytes
    assert unfused.dram_write_bytes - fused.dram_write_bytes == (gpus - 2) * chunk_bytes


def test_all_pairs_beats_the_ring_on_a_small_buffer():
    pairs, ring = (
        time_us("all-reduce", 64 * KIB, algorithm=name, protocol="LL")
        for name in ("all-pairs", "ring")
    )
    assert pairs < ring


@pytest.mark.parametrize("collective", ["reduce-scatter", "all-reduce"])
def test_t3_from_a_ring_file_moves_what_the_built_in_t3_moves(collective, tmp_path):
    msccl_xml.write(library.build(collective, "ring", 4, instances=2), tmp_path / "ring.xml")
    driven = audited("t3-mca", collective=msccl_xml.read(tmp_path / "ring.xml"))
    assert traffic(driven) == traffic(audited("t3-mca", collective=collective))


@pytest.mark.parametrize("algorithm", ["ring", "rails", "all-pairs", "hierarchical"])
def test_two_nodes_pass_the_audit_where_fifos_are_both_pulled_and_pushed(algorithm, tiny_config):
    keys = ROOMY | {"nodes.gpus_per_node": 2, "collective.pull": True}
    program = library.build("all-reduce", algorithm, 4, gpus_per_node=2)
    run(program, 16 * KIB, tiny_config, overrides=keys, audit=True, protocol="all")


def test_rails_spread_a_rings_bytes_over_every_network_card(tiny_config):
    def sent_between_nodes(algorithm):
        program = library.build("all-gather", algorithm, 8, gpus_per_node=4)
        links = run(program, 32 * KIB, tiny_config, overrides={"nodes.gpus_per_node": 4}).links
        crossing = links[(links["gpu"] // 4 != links["peer"] // 4) & (links["payload_bytes"] > 0)]
        return crossing.groupby("gpu")["payload_bytes"].sum().tolist()

    assert sent_between_nodes("ring") == [28 * KIB] * 2
    assert sent_between_nodes("rails") == [7 * KIB] * 8


@pytest.mark.parametrize(("algorithm", "messages"), [("direct", 4), ("two-step", 1)])
def test_messages_between_nodes_are_posted_one_at_a_time(algorithm, messages, tiny_config):
    program = library.build("all-to-all", algorithm, 8, gpus_per_node=4, protocol="LL")
    slow, slower = (
        time_us(
            program,
            KIB,
            tiny_config,
            overrides=ROOMY | {"nodes.gpus_per_node": 4, "nodes.post_ns": post_us * 1000},
        )
        for post_us in (20, 30)
    )
    assert slower - slow == pytest.approx(10 * messages, rel=0.05)


@pytest.mark.parametrize(
    ("collective", "layered", "flat"),
    [("all-reduce", "hierarchical", "rails"), ("all-to-all", "two-step", "direct")],
)
def test_on_two_nodes_a_small_buffer_goes_faster_in_layers(collective, layered, flat):
    options = {"gpus": 16, "overrides": {"nodes.gpus_per_node": 8}, "protocol": "LL"}
    fast, slow = (
        time_us(collective, 16 * KIB, algorithm=one, **options) for one in (layered, flat)
    )
    assert fast < slow


def test_random_programs_run_as_they_were_verified(tiny_config):
    for seed in range(8):
        program = compiler.compile(random_program(seed)[0].source())
        keys = ROOMY | {"collective.pull": seed % 2 == 1}
        result = run(program, program.chunks * 100, tiny_config, overrides=keys, audit=True)
        assert result.links["payload_bytes"].sum() == program.chunks_sent * 100
