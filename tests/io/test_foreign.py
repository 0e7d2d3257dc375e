"""A format that we do not read is named, with what to do."""

import gzip
import io
import tarfile
import zipfile
from pathlib import Path

import pytest


def zipped(member):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr(member, "x")
    return content.getvalue()


def tarred():
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("traces/kernelslist.g"))
    return content.getvalue()


FILES = [
    ("a.xlsx", zipped("xl/workbook.xml"), "save the sheet as CSV"),
    ("a.zip", zipped("kernel-1.traceg"), "a zip archive"),
    ("a.tgz", tarred(), "a tar archive"),
    ("a.trace.zst", b"\x28\xb5\x2f\xfd\x04", "zstd -d"),
    ("kernel-1.tracez", b"-kernel name = k\n", "with --text"),
    ("kernel-1", b"-kernel name = k\n-accelsim tracer version = 6\n\0\0\0\0\0\0\x08", "--text"),
    ("kernelslist.g", b"kernel-1.tracez\n", "with --text"),
    ("run.0.et", b"\x00", "Chakra"),
    ("rank0", b"\x07\x0a\x050.0.4\x10\x08\x01", "Chakra"),
    ("host.json", b'{"schema": "1.1.0-chakra.0.0.4", "nodes": []}', "Chakra"),
    ("a.ncu-rep", b"NVR\0\x02\0", "Nsight Compute"),
    ("a.csv", b'"ID","Process ID","Host Name","Kernel Name"\n"0","7","a","k"\n', "Nsight Compute"),
    ("a.csv", b"Time (%),Total Time (ns),Instances,Name\n9.5,100,1,k\n", "Nsight Systems"),
    ("a.csv", b"Start (ns),Duration (ns),CorrId\n1000,20,3\n", "Nsight Systems"),
    ("a.csv", b'"Index","KernelName","gpu-id"\n0,"k",0\n', "rocprof"),
    ("a.csv", b"Problem,Provider,OperationKind,Operation,n,h,w,c,k\n1,CUTLASS,conv2d", "CUTLASS"),
    ("a.csv", b"LayerID, Total Cycles, Stall Cycles,\n0, 100, 0,\n", "report of SCALE-Sim"),
    ("a.trace.gz", gzip.compress(b'{"traceEvents": [' + b"{}," * 500_000), "archmodel profile"),
    ("a.log", b"# nThread 1 nGpus 8\n 1024 256 float sum\n", "archmodel calibrate"),
]


@pytest.mark.parametrize(("name", "content", "advice"), FILES, ids=[file[2] for file in FILES])
@pytest.mark.parametrize("command", ["info", "replay --trace"])
def test_it_is_named_in_one_line(cli, command, name, content, advice):
    Path(name).write_bytes(content)
    run = cli(*command.split(), name)
    assert (run.exit_code, run.stderr.count("\n")) == (2, 1)
    assert name in run.stderr and advice in run.stderr
