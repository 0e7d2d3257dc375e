"""The process behind `archmodel` and `python -m archmodel`."""

import gc
import os
import sys

# Importing Numba and pandas makes 200,000 objects and no garbage. At the usual threshold of 700,
# looking through them is a third of a small run.
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def run() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from archmodel.cli import EXIT_INTERRUPTED, main

    try:
        main(prog_name="archmodel")
    except SystemExit as end:
        if end.code == EXIT_INTERRUPTED:
            # Unfinished outputs are gone by now. A thread may still be deep in LLVM, and a
            # regular exit would wait for it, or free what it uses.
            sys.stderr.flush()
            os._exit(EXIT_INTERRUPTED)
        raise
    finally:
        gc.freeze()  # nor need the interpreter look through them as it ends


if __name__ == "__main__":
    run()
