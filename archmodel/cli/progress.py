"""Progress bars, on a terminal only."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """A function of a label and a fraction. Each label has a bar until it is done."""
    if not sys.stderr.isatty():
        yield lambda label, fraction: None
        return

    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TextColumn
    from rich.progress import TimeElapsedColumn as Elapsed

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, Elapsed(), console=Console(stderr=True), transient=True, redirect_stdout=False
    ) as display:
        bars: dict[str, TaskID] = {}

        def update(label: str, fraction: float) -> None:
            if label not in bars:
                bars[label] = display.add_task(label, total=None)  # which pulses
            if not math.isnan(fraction):
                display.update(bars[label], total=1, completed=fraction, visible=fraction < 1)

        yield update
