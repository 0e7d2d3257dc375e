"""Formats that we recognise and do not read: what each is, and what to do instead."""

import re

from archmodel.errors import InputError
from archmodel.io.paths import PathLike, plain_suffix

_LIST_THE_GEMMS = "list its GEMMs under the header `M,N,K`"
_NO_ADDRESSES = f"which holds no addresses; {_LIST_THE_GEMMS}, or trace the kernels with Accel-Sim"
_CHAKRA = f"a Chakra execution trace, which is not read; {_LIST_THE_GEMMS}"
TRACEZ = (
    "in Accel-Sim's .tracez format, which is not read; run post-traces-processing with --text "
    "to get .traceg files"
)
PROFILE = r'"(traceEvents|deviceProperties)"\s*:'

# Each pattern matches at a file's start.
_BINARY = {
    rb"PK\x03\x04.*?(xl/|\[Content_Types\]|opendocument\.spreadsheet)|\xd0\xcf\x11\xe0": (
        "a spreadsheet; save the sheet as CSV"
    ),
    rb"PK\x03\x04": "a zip archive; unpack it, and name the file in it",
    rb".{257}ustar[\0 ]": "a tar archive; unpack it, and name the file in it",
    rb"\x28\xb5\x2f\xfd": "compressed with zstd; unpack it with `zstd -d`, or use gzip or xz",
    rb"PAR1\x15": "a Parquet table; save it as CSV",
    rb"\x89HDF\r\n": "an HDF5 file, where text is expected",
    rb"NVR\0": f"an Nsight Compute report, {_NO_ADDRESSES}",
    rb"NVIDIA Tegra Profiler Report ": f"an Nsight Systems report, {_NO_ADDRESSES}",
    rb"SQLite format 3\0": f"an SQLite database, such as a profiler's export, {_NO_ADDRESSES}",
    rb"-kernel name =[^\0]*tracer version[^\0]*\n\0(?!\0{64})": TRACEZ,
    rb".\x0a[\x05-\x1f]\d\.\d\.\d[-\w.]*[^\n]?\x12|\x07\x0a\x05\d\.\d\.\d": _CHAKRA,
    rb"gem5.\x0a.*\x18": "a gem5 packet trace; write it as lines of `ADDRESS READ|WRITE CYCLE`",
}
_BY_SUFFIX = {
    ".tracez": TRACEZ,
    ".et": _CHAKRA,
    ".onnx": f"an ONNX model, which is not read; {_LIST_THE_GEMMS}",
}

# Each is searched for in a text's first lines. A comment that names a tool matches none.
_TEXT = {
    r'^==PROF== |^"?ID"?\W+Process ID\W.*Kernel Name': f"from Nsight Compute, {_NO_ADDRESSES}",
    r'^"?(Time \(%\)|Start \(\w+\)|Time\(%\))\W+(Total Time|Duration)': (
        f"a table from Nsight Systems, {_NO_ADDRESSES}"
    ),
    r"^==\d+== (NVPROF|Profiling)": f"from nvprof, {_NO_ADDRESSES}",
    r'^"?(Index\W+KernelName\W+gpu-id|[\w",]*Dispatch_Id[\w",]*Kernel_Name)': (
        f"a table from rocprof, {_NO_ADDRESSES}"
    ),
    r'"schema"\s*:\s*"[^"]*chakra|\A\s*\{\s*"schema"[^\[]*"nodes"|"(ctrl_deps|ctrlDeps)"': _CHAKRA,
    PROFILE: ("a profiler's timeline; give one from PyTorch to `archmodel profile`"),
    r'"(architectures|model_type)"\s*:': "a model's config; give it to `archmodel model`",
    r"#\s*(nThread \d+ nGpus \d|Collective test starting)": (
        "a log of nccl-tests or rccl-tests; give it to `archmodel calibrate`"
    ),
    r"^\s*<algo\s": "an MSCCL program; name it FILE.xml, and give it to `archmodel collective`",
    r"^\[architecture_presets\]": "a SCALE-Sim config; give its topology, a CSV file",
    r"^LayerID\W+(Total Cycles|SRAM IFMAP|Avg IFMAP)": "a report of SCALE-Sim; give its topology",
    r"^\s*Problem ID: \d|Problem,Provider,OperationKind": (
        "from the CUTLASS profiler, but not its table of GEMMs; run it with --operation=gemm "
        "--output=NAME, and give NAME.gemm.csv"
    ),
    r"\A(DATA|MODEL|HYBRID_\w+|MICRO)\b.*\n\d+\s*\n": (
        f"an ASTRA-sim workload, which has times and no shapes; {_LIST_THE_GEMMS}"
    ),
}
_HEAD_SIZE = 1 << 14


def refuse_binary(path: PathLike, start: bytes) -> None:
    """Raise an error that names the format, if a file that should be text is one of these."""
    found = (
        what for pattern, what in _BINARY.items() if re.match(pattern, start[:_HEAD_SIZE], re.S)
    )
    if what := next(found, _BY_SUFFIX.get(plain_suffix(path))):
        raise InputError(f"{path}: this is {what}")


def refuse_text(path: PathLike, start: str) -> None:
    """Likewise for a text that no reader at hand has claimed."""
    for pattern, what in _TEXT.items():
        if re.search(pattern, start[:_HEAD_SIZE], re.MULTILINE):
            raise InputError(f"{path}: this is {what}")
