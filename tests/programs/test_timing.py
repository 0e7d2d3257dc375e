"""Programs on the engine."""

import csv

import pytest
from overlapping import audited, traffic

import archmodel
from archmodel.collectives import library, msccl_xml

KIB = 1 << 10


def run(program, size_bytes, **options):
    result = archmodel.collective(program, size_bytes, config="a100", jobs=1, **options)
    assert result.failures == []
    return result.summary


def time_us(program, size_bytes, **options):
    return run(program, size_bytes, **options)["time_us"].item()


def test_real_files_pass_the_audit_and_send_what_they_say(samples):
    chunk_bytes = 256
    for row in csv.DictReader((samples / "msccl" / "index.csv").read_text().splitlines()):
        size_bytes = int(row["nchunksperloop"]) * chunk_bytes
        result = archmodel.collective(
            samples / "msccl" / row["file"], size_bytes, config="a100", audit=True, all_gpus=True
        )
        assert result.failures == []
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
