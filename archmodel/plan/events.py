"""What the engine streams on request, in bounded batches, for audits and exports."""

import numpy as np

COMMAND_NAMES = ("ACT", "PRE", "RD", "WR", "UPD", "REF", "REFB")

# In cycle order for each channel. `command` indexes COMMAND_NAMES and `bank` counts within its
# group. A field that a command does not have is -1. An all-bank refresh closes the open banks in
# one cycle, with a PRE row for each. `address` is the burst's, for column commands.
COMMAND = np.dtype(
    [
        (name, np.int64)
        for name in (
            "cycle",
            "gpu",
            "channel",
            "command",
            "group",
            "bank",
            "row",
            "column",
            "address",
        )
    ]
)

# Bytes of a watched buffer, at the moment they are read or changed: at the last DRAM command if
# uncached, else at the cache. The stream is in causal order. The bytes lie within one line and
# belong to repeat `repeat` of row `access` in the plan of rank `sender`, from byte `offset` of
# that repeat's rows laid end to end. When mirrored, `gpu` is 0, `sender` is the rank that the
# packet appears to come from, and `address` is already turned.
DATA = np.dtype(
    [
        (name, np.int64)
        for name in ("gpu", "address", "size_bytes", "sender", "access", "repeat", "offset")
    ]
)
