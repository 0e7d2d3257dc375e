"""What an MMA instruction asks of the matrix pipe."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

_WARPS_PER_WARPGROUP = 4
_VOLTA_STEP_FLOPS = 2 * 8 * 8 * 4  # one step of the four that make an fp32 HMMA.884
_SHAPE = re.compile(r"(\d{1,3})x(\d{1,3})x(\d{1,3})|(16|8)(8)(\d{1,3})")
_FAMILIES = {"h": "fp16", "q": "fp8", "i": "int8", "o": "fp4", "d": "fp64", "b": "int1"}


class Rate(NamedTuple):
    dtype: str  # the nearest of those that a machine has a rate for
    of_fp16: float  # nominal, as NVIDIA's data sheets give it for the GPUs that have the type


RATES = {
    "fp64": Rate("fp32", 1 / 16),
    "fp32": Rate("fp32", 1 / 2),  # TF32
    "fp16": Rate("fp16", 1),  # and bf16
    "fp8": Rate("fp8", 2),
    "int8": Rate("fp8", 2),
    "fp4": Rate("fp8", 4),
    "int4": Rate("fp8", 4),
    "int1": Rate("fp8", 16),
}


class MatrixWork(NamedTuple):
    type: str  # of RATES
    flops: int  # of this warp; 0 if the opcode does not show them


def matrix_work(name: str, modifiers: Sequence[str]) -> MatrixWork | None:
    if not name.endswith("mma"):
        return None
    type = _FAMILIES.get(name[0], "fp16")
    if "tf32" in modifiers:
        type = "fp32"
    elif {"s4", "u4"} & set(modifiers):
        type = "int4"
    if name == "hmma" and "884" in modifiers:
        return MatrixWork(type, _VOLTA_STEP_FLOPS * (1 if "f32" in modifiers else 2))
    shape = next(filter(None, map(_SHAPE.fullmatch, modifiers)), None)
    flops = 2 * math.prod(int(side) for side in shape.groups() if side) if shape else 0
    flops //= _WARPS_PER_WARPGROUP if name.endswith("gmma") else 1
    return MatrixWork(type, flops // 2 if "sp" in modifiers else flops)  # sparse: half are zeros
