"""What a profile's operators say: a GEMM's shape, or a collective's kind and size."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from archmodel.errors import InputError
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL, REDUCE_SCATTER

GEMM, UNKNOWN = "gemm", "unknown"

# Where A stands among each one's inputs; B follows it. `linear` and `matmul` call these.
_POSITION_OF_A = {
    **dict.fromkeys(("mm", "bmm", "_scaled_mm", "_scaled_mm_v2", "_int_mm"), 0),
    **dict.fromkeys(("addmm", "addmm_", "_addmm_activation", "baddbmm", "baddbmm_"), 1),
}
_COLLECTIVE_OPERATOR = re.compile(
    r"nccl:\w+|(symm_mem|vllm|_C_custom_ar)::(?!\w*(fused|matmul))\w*"
    r"(all_reduce|all_gather|reduce_scatter)\w*"
)
# The first that a name holds, without its underscores.
_KINDS = {
    "allreduce": ALL_REDUCE,
    "reducescatter": REDUCE_SCATTER,
    "allgather": ALL_GATHER,
    "alltoall": ALL_TO_ALL,
    **{name: name for name in ("broadcast", "reduce", "gather", "scatter", "send", "recv")},
    "barrier": "barrier",
}
_FLOATS = {"float": "fp32", "half": "fp16", "bfloat16": "bf16", "float8": "fp8", "float4": "fp4"}
_ELEMENT_BYTES = {
    **dict.fromkeys(("fp8", "fp4", "bool", "byte", "char", "signed char", "unsigned char"), 1),
    **dict.fromkeys(("fp16", "bf16", "short", "short int"), 2),
    **dict.fromkeys(("fp32", "int"), 4),
    **dict.fromkeys(("double", "long", "long int", "long long", "complexfloat"), 8),
}
_LARGEST = 1 << 48


class Call(NamedTuple):
    """What was asked of a library. A size that the profile does not state is 0."""

    kind: str  # GEMM, a collective, or UNKNOWN
    dtype: str = ""
    m: int = 0
    n: int = 0
    k: int = 0
    batch: int = 0
    a_layout: str | None = None
    b_layout: str | None = None
    reads_c: bool = False
    input_bytes: int = 0  # of a collective, on this GPU
    gpus: int = 0
    ranks: tuple[int, ...] = ()
    kernel: str = ""  # the name of its longest kernel
    grid: tuple[int, ...] = ()  # that kernel's

    @property
    def out_dtype(self) -> str:
        """PyTorch's GEMMs in 8 bits or fewer write 16, unless told otherwise."""
        return "bf16" if self.dtype in ("fp8", "fp4") else self.dtype

    @property
    def buffer_bytes(self) -> int:
        """A collective's full buffer, as in nccl-tests. An all-gather's input is one shard."""
        return self.input_bytes * (self.gpus if self.kind == ALL_GATHER else 1)


def call_of(name: str, arguments: Mapping[str, Any]) -> Call | None:
    """None for an operator that is neither a GEMM nor a collective."""
    if name.startswith("aten::"):
        at = _POSITION_OF_A.get(name.removeprefix("aten::"))
        return None if at is None else _gemm(arguments, at)
    if _COLLECTIVE_OPERATOR.fullmatch(name):
        return _annotated_collective(name, arguments)
    return recorded_collective(arguments) if name == "record_param_comms" else None


def recorded_collective(arguments: Mapping[str, Any]) -> Call | None:
    """From the fields that newer files give to the operator, and copy to its kernel."""
    if (kind := _kind(str(arguments.get("Collective name", "")))) == UNKNOWN:
        return None
    dtype = _dtype(arguments.get("dtype", ""))
    elements, gpus = _counts([arguments.get(key, 0) for key in ("In msg nelems", "Group size")])
    ranks = tuple(map(int, re.findall(r"\d{1,9}", str(arguments.get("Process Group Ranks", "")))))
    return Call(
        kind,
        dtype,
        input_bytes=elements * _ELEMENT_BYTES.get(dtype, 0),
        gpus=gpus,
        ranks=ranks if len(ranks) == gpus else (),  # a long list is cut short
    )


def _annotated_collective(name: str, arguments: Mapping[str, Any]) -> Call:
    """Its first tensor is its input. It names no group."""
    for sides, spelling in zip(_dims(arguments), arguments.get("Input type", ()), strict=False):
        if (dtype := _dtype(spelling)) in _ELEMENT_BYTES:
            size_bytes = math.prod(_counts(sides)) * _ELEMENT_BYTES[dtype]
            return Call(_kind(name), dtype, input_bytes=_counts([size_bytes])[0])
    return Call(_kind(name))


def _gemm(arguments: Mapping[str, Any], at: int) -> Call:
    if not (dims := _dims(arguments)):
        return Call(GEMM)
    a, b = _counts(dims[at]), _counts(dims[at + 1])
    if not (2 <= len(a) == len(b) <= 3 and a[-1] == b[-2] and a[:-2] == b[:-2]):
        raise InputError(f"its Input Dims {a} and {b} cannot be multiplied")
    dtype = _dtype(arguments["Input type"][at])
    strides = arguments.get("Input Strides") or [[]] * len(dims)
    beta = (arguments.get("Concrete Inputs") or [])[at + 2 : at + 3]
    return Call(
        GEMM,
        dtype,
        m=a[-2],
        n=b[-1],
        k=a[-1] * (2 if dtype == "fp4" else 1),  # PyTorch packs two into an element
        batch=math.prod(a[:-2]),
        a_layout=_layout(strides[at]),
        b_layout=_layout(strides[at + 1]),
        # A bias is one row, and too small to count.
        reads_c=bool(at) and dims[0] == [*a[:-1], b[-1]] and beta not in (["0"], ["0."]),
    )


def _dims(arguments: Mapping[str, Any]) -> Sequence[Any]:
    return arguments.get("Input Dims") or arguments.get("Input dims") or ()


def _layout(strides: Sequence[int]) -> str | None:
    return None if len(strides) < 2 else "row" if _counts(strides)[-1] == 1 else "column"


def _kind(name: str) -> str:
    letters = name.replace("_", "").lower()
    return next((kind for word, kind in _KINDS.items() if word in letters), UNKNOWN)


def _dtype(spelling: str) -> str:
    """`c10::BFloat16` and `BFloat16` are `bf16`. A type that we lack keeps PyTorch's name."""
    word = spelling.strip().lower().removeprefix("c10::")
    return _FLOATS.get(word.partition("_")[0], word)


def _counts(values: Sequence[Any]) -> list[int]:
    for value in values:
        if isinstance(value, bool) or not (0 <= float(value) < _LARGEST and float(value) % 1 == 0):
            raise InputError(f"{repr(value)[:40]} is not a size")
    return [int(float(value)) for value in values]
