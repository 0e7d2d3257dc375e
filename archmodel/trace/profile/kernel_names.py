"""What a GEMM kernel's name and grid give away.

BLAS is column-major, so PyTorch hands it B first: a name's first extent lies along our N, and its
first layout letter is B's.
"""

import math
import re
from typing import Any

from archmodel.trace.gemm import PERSISTENT, STREAM_K
from archmodel.trace.profile.operators import Call

ASSUMED_STEP = 32  # along K, where a name has only the tile's two sides

_TILE = r"(?P<n>\d{1,4})x(?P<m>\d{1,4})"
_STEP = r"(?P<k>\d{1,4})"
_STAGES = r"(?P<stages>\d{1,2})"
_CLUSTER = r"(?P<cluster_n>\d{1,2})x(?P<cluster_m>\d{1,2})"
_FAMILIES = {
    "nvjet": rf"nvjet_(sm\d+_)?[a-z]+_{_TILE}_{_STEP}x{_STAGES}_{_CLUSTER}_",
    "cutlass 3": rf"cutlass3x_\w*?_{_TILE}x{_STEP}_{_CLUSTER}x1_{_STAGES}_",
    "cutlass 2": rf"cutlass_\d+_\w*?gemm\w*?_{_TILE}_{_STEP}x{_STAGES}_",
    "xmma": rf"xmma_gemm\w*?_tilesize{_TILE}x{_STEP}(_stage{_STAGES})?",
    "cublas": rf"^[a-z]+_\w*?gemm\w*?_{_TILE}_(\w*?stages_{_STEP}x{_STAGES})?",
    "tensile": rf"Cijk_\w*?_MT{_TILE}x{_STEP}_",
}
_GRID_COUNTS_PARTS = ("cutlass 2", "cublas")  # along z, the parts of K or else the batch
_MAY_PERSIST = ("nvjet", "cutlass 3", "xmma")
_LETTERS = re.compile(r"_([nt])([nt])[nt]?(?![a-z0-9])", re.IGNORECASE)
_TENSILE_LETTERS = re.compile(r"Cijk_A(lik|ilk)_B(jlk|ljk)")
_WITHOUT_MATRIX_UNITS = re.compile(r"_sgemm_|_simt_|_ffma_|gemv|gemmk1")


def layouts_of(call: Call) -> dict[str, Any]:
    """As keywords of a kernel. The strides say it best; older files have only the name."""
    a_layout = b_layout = None
    if letters := _TENSILE_LETTERS.search(call.kernel) or _LETTERS.search(call.kernel):
        b_layout, a_layout = (
            "column" if letter.lower() in ("t", "lik", "jlk") else "row"
            for letter in letters.groups()
        )
    return {"a_layout": call.a_layout or a_layout, "b_layout": call.b_layout or b_layout}


def tiling_of(call: Call) -> dict[str, Any]:
    """As keywords of a kernel; empty if the name does not tell."""
    matches = ((family, re.search(pattern, call.kernel)) for family, pattern in _FAMILIES.items())
    family, match = next((pair for pair in matches if pair[1]), ("", None))
    told = {key: int(text) for key, text in match.groupdict().items() if text} if match else {}
    if not (told.get("m") and told.get("n")):
        return {}
    if family == "cutlass 3" and "_2sm" in call.kernel:  # the instruction's tile spans two units
        told["n"] = -(-told["n"] // 2)
    tile = told["m"], told["n"], told.get("k") or ASSUMED_STEP
    tiling: dict[str, Any] = {"tile": tile, "stages": told.get("stages") or None}
    if told.get("cluster_m") and told.get("cluster_n"):
        tiling["cluster"] = told["cluster_m"], told["cluster_n"]

    tiles = call.batch * -(-call.m // tile[0]) * -(-call.n // tile[1])
    parts = 1
    if re.search(r"stream_?k|_SK[1-9]_", call.kernel):
        tiling["schedule"] = STREAM_K
    elif split := re.search(r"_GSU(\d{1,3})_", call.kernel):
        parts = int(split[1])
    elif family in _GRID_COUNTS_PARTS and call.batch == 1 and len(call.grid) == 3:
        parts = call.grid[2]
    elif family in _MAY_PERSIST and call.grid and math.prod(call.grid) < tiles:
        tiling["schedule"] = PERSISTENT
    if parts > 1:
        tiling["split_k"] = min(parts, -(-call.k // tile[2]))
    return tiling


def ran_without_matrix_units(call: Call) -> bool:
    return call.dtype == "fp32" and bool(_WITHOUT_MATRIX_UNITS.search(call.kernel))
