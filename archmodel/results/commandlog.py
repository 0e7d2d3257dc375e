"""DRAM commands as CSV, streamed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from archmodel.io.output import atomic_text
from archmodel.io.paths import PathLike
from archmodel.plan.events import COMMAND_NAMES

COLUMNS = ["cycle", "gpu", "channel", "command", "group", "bank", "row", "column"]


@contextmanager
def command_log(path: PathLike) -> Iterator[Callable[[NDArray[np.void]], None]]:
    """A function that takes the engine's batches. The file appears when the block ends well."""
    with atomic_text(path) as file:
        file.write(",".join(COLUMNS) + "\n")

        def write(commands: NDArray[np.void]) -> None:
            frame = pd.DataFrame(commands)[COLUMNS].sort_values("cycle", kind="stable")
            frame["command"] = np.array(COMMAND_NAMES)[frame["command"]]
            frame.to_csv(file, header=False, index=False, lineterminator="\n")

        yield write
