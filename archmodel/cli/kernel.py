"""The options that go wherever `--gemm` does. `trace/options.py` reads and checks their values."""

from collections.abc import Callable
from typing import Any, TypeVar

import click

Function = TypeVar("Function", bound=Callable[..., Any])

_DTYPES = "fp32|fp16|bf16|fp8|fp4"
_LIBRARY = "the library's"
_OPTIONS = (  # flag, value, help, default
    ("--dtype", _DTYPES, "The matrices' data type.", "fp16"),
    ("--out-dtype", "TYPE", "C's type.", "--dtype"),
    ("--a-layout", "row|column", "A's contiguous lines.", "row"),
    ("--b-layout", "row|column", "B's.", "column; row in a backward pass"),
    ("--batch", "N", "Independent products of the GEMM's shape.", "1"),
    ("--tile", "MxNxK", "The workgroup tile.", _LIBRARY),
    ("--wavefront-tile", "MxN", "The part that one wavefront stores.", "a quarter of the tile"),
    (
        "--order",
        "ORDER",
        "row-major, column-major, grouped[:G] or serpentine[:G], with G tile rows in a group.",
        _LIBRARY,
    ),
    ("--stages", "N", "Steps along K in flight.", _LIBRARY),
    ("--cluster", "MxN", "Workgroups that multicast their operands; 1x1 for none.", _LIBRARY),
    ("--resident", "N", "Workgroups on a compute unit.", "as many as fit"),
    ("--schedule", "dynamic|persistent|stream-k", "How tiles reach workgroups.", _LIBRARY),
    ("--split-k", "N", "Workgroups that share a tile.", _LIBRARY),
)


def kernel_options(function: Function) -> Function:
    """Adds a keyword for each field of `KernelOptions`; None where it is not given."""
    reads_c = click.option("--reads-c", is_flag=True, default=None, help="Read C and add to it.")
    function = reads_c(function)
    for flag, metavar, text, default in reversed(_OPTIONS):
        kind = int if metavar == "N" else str
        option = click.option(
            flag, type=kind, metavar=metavar, help=f"{text}  [default: {default}]"
        )
        function = option(function)
    return function
