"""The CUTLASS profiler's table: a row for each kernel that it tried on each problem."""

from collections.abc import Sequence
from typing import Any

from archmodel.errors import InputError, warn
from archmodel.io.csv_table import Row, column_name
from archmodel.trace.checks import MAX_STAGES
from archmodel.trace.gemm import STREAM_K

COLUMNS = ("provider", "operation")

_DENSE = ("gemm", "block_scaled_gemm", "blockwise_gemm")
_DTYPES = {
    **{"f16": "fp16", "bf16": "bf16", "f32": "fp32", "tf32": "fp32"},
    **dict.fromkeys(("f8", "fe4m3", "fe5m2"), "fp8"),
    **dict.fromkeys(("f4", "fe2m1"), "fp4"),
}
_SAME_SIZE = {"s32": "fp32", "s8": "fp8", "u8": "fp8", "s4": "fp4", "u4": "fp4"}


def profiled(rows: Sequence[Row]) -> list[Row]:
    """Without the kernels that could not run."""
    for row in rows:
        kind = column_name(
            row.cells.get("operationkind") or row.cells.get("operation_kind") or "gemm"
        )
        if kind not in _DENSE or row.cells.get("gemm_kind", "").lower() in ("spgemm", "grouped"):
            raise InputError(f"{row.place}: {kind[:40]!r} is not a dense GEMM; profile those alone")
    failed = [row for row in rows if row.cells.get("status", "").lower() not in ("success", "")]
    if len(failed) == len(rows):
        raise InputError(f"{rows[0].place}: no kernel has the status `success`")
    if failed:
        warn(f"{failed[0].place}: {len(failed)} kernels that did not run are left out")
    return [row for row in rows if row.cells.get("status", "").lower() in ("success", "")]


def kernel_of(row: Row, remarks: set[str]) -> dict[str, Any]:
    """As keywords of `make_trace`. What is not kept as the row has it goes into `remarks`."""
    operands = {name: row.cells.get(name, "").lower().partition(":")[::2] for name in "abcd"}
    (a, a_layout), (b, b_layout), (c, _), (d, _) = operands.values()
    if a != b and _dtype(row, a, remarks) != _DTYPES.get(b):
        remarks.add(f"B's type {b[:20]} runs as A's, {a}")
    reads_c = c != "void" and bool(row.cells.get("beta")) and row.number("beta") != 0
    dtype, out_dtype = _dtype(row, a, remarks), _dtype(row, c if d in ("", "void") else d, remarks)
    options: dict[str, Any] = {
        "dtype": dtype,
        "out_dtype": out_dtype if out_dtype != dtype else None,
        "a_layout": _layout(row, a_layout),
        "b_layout": _layout(row, b_layout),
        "reads_c": reads_c or None,
        "split_k": _sizes(row, "split_k_slices"),
    }
    if (provider := column_name(row.cells["provider"])) != "cutlass":
        remarks.add(
            f"a row of {provider[:20]!r} does not show its kernel, so the library picks one"
        )
    else:
        options |= {
            "tile": _sizes(row, "cta_m", "cta_n", "cta_k"),
            "stages": _sizes(row, "stages"),
            "cluster": _sizes(row, "cluster_m", "cluster_n"),
        }
        if (options["stages"] or 0) > MAX_STAGES:
            remarks.add(f"a kernel with more than {MAX_STAGES} stages runs with {MAX_STAGES}")
            options["stages"] = MAX_STAGES
        if "stream_k" in row.cells["operation"] and options["split_k"] in (None, 1):
            options["schedule"] = STREAM_K
    return {name: value for name, value in options.items() if value is not None}


def _dtype(row: Row, name: str, remarks: set[str]) -> str | None:
    if name in _SAME_SIZE:
        remarks.add(f"{name} runs as {_SAME_SIZE[name]}, which has its size")
    elif name and name not in _DTYPES:
        raise InputError(f"{row.place}: the type {name[:40]!r} is not modelled")
    return _DTYPES.get(name) or _SAME_SIZE.get(name)


def _layout(row: Row, name: str) -> str | None:
    if name not in ("", "row", "column"):
        raise InputError(f"{row.place}: the layout {name[:40]!r} is not modelled")
    return name or None


def _sizes(row: Row, *columns: str) -> Any:
    """None where the kernel leaves one to be chosen, which the profiler writes as 0."""
    sizes = tuple(row.integer(column) if row.cells.get(column) else 0 for column in columns)
    return (sizes if len(sizes) > 1 else sizes[0]) if all(sizes) else None
