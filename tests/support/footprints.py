"""A plain model of what a kernel touches, byte by byte."""

import itertools
from collections import Counter

import numpy as np


def touched(kernel, op, workgroup=None):
    """How often each byte is touched."""
    counts = Counter()
    for a in kernel.accesses[kernel.accesses["op"] == op]:
        step = kernel.steps[a["step"]]
        if workgroup in (None, step["workgroup"]):
            for repeat, row in itertools.product(range(step["repeat"]), range(a["rows"])):
                start = int(a["address"] + repeat * a["repeat_stride"] + row * a["row_stride"])
                counts.update(range(start, start + int(a["row_bytes"])))
    return counts


def addresses(base, rows, columns, layout, element):
    """[row, column, byte] of a matrix."""
    flat = base + np.arange(rows * columns * element)
    if layout == "row":
        return flat.reshape(rows, columns, element)
    return flat.reshape(columns, rows, element).transpose(1, 0, 2)


def once(*arrays):
    return Counter(np.concatenate([array.ravel() for array in arrays]).tolist())


def moved_bytes(kernel, op):
    a = kernel.accesses[kernel.accesses["op"] == op]
    return int((a["row_bytes"] * a["rows"] * kernel.steps["repeat"][a["step"]]).sum())


def flops(kernel):
    return int((kernel.steps["flops"] * kernel.steps["repeat"]).sum())
