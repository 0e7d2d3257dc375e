"""Print the headline run's time by kernel, on the preset that the argument names, if any.

It needs Linux's `perf` and binutils' `nm`.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from signal import SIGINT

import numpy as np

import archmodel
from archmodel.engine.jit import cache


def output(*command: object) -> list[list[str]]:
    printed = subprocess.check_output(list(map(str, command)), text=True)
    return [line.split() for line in printed.splitlines()]


def main(folder: Path, config: str = "t3-paper") -> None:
    os.environ["ARCHMODEL_CACHE_DIR"] = str(folder)  # a cached engine has dropped its object file
    archmodel.replay(gemm="64x64x64")
    library = cache._loaded["run_system"].library
    (folder / "engine.o").write_bytes(library._compiled_object)
    symbols = [line for line in output("nm", "-n", folder / "engine.o") if line[1] in "tT"]
    starts = np.array([int(address, 16) for address, _, _ in symbols])
    exported = [kind for _, kind, _ in symbols].index("T")
    base = library.get_pointer_to_function(symbols[exported][2]) - starts[exported]

    samples = folder / "perf.data"
    with subprocess.Popen(["perf", "record", "-qF500", "-o", samples, f"-p{os.getpid()}"]) as perf:
        archmodel.replay("fc2_8way.h5", config=config, jobs=1)
        perf.send_signal(SIGINT)
    shares: Counter[str] = Counter()
    for (address,) in output("perf", "script", "-i", samples, "-F", "ip"):
        offset, name = int(address, 16) - int(base), "Python"
        if 0 <= offset < starts[-1]:
            mangled = symbols[np.searchsorted(starts, offset, "right") - 1][2]
            name = ".".join(re.split(r"\d+", mangled.partition("B")[0])[3:])
        shares[name] += 1
    for name, count in shares.most_common(15):
        print(f"{count / shares.total():4.0%} {name}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary), *sys.argv[1:])
