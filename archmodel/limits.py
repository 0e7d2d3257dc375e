"""How large an input may be. Each limit is far above real use; past it, the refusal is quick."""

from typing import NamedTuple

from archmodel.errors import InputError


class Limit(NamedTuple):
    what: str  # a plural noun, as in "300 GPUs"
    most: int

    def check(self, count: int, where: object = None) -> None:
        if count > self.most:
            place = f"{where}: " if where else ""
            raise InputError(f"{place}{count:,} {self.what}; the limit is {self.most:,}")


GPUS = Limit("GPUs", 256)
CONFIG_BYTES = Limit("bytes in a config or study file, decompressed", 1 << 20)
RESULT_BYTES = Limit("bytes in a saved result, decompressed", 4 << 30)
RUN_LINES = Limit(
    "cache lines loaded and stored in one run, or its steps, over all simulated GPUs", 10**12
)
RUN_CYCLES = Limit("cycles of simulated time that one run's work and delays need", 1 << 44)
RUN_WORKGROUPS = Limit("workgroups beside collectives in one run, over all simulated GPUs", 1 << 21)
COLLECTIVE_BYTES = Limit("bytes in the buffer of one collective", 512 << 30)
REQUEST_BYTES = Limit("bytes in one request of a trace", 1 << 16)
REQUEST_CYCLES = Limit("cycles before a request of a trace", 1 << 44)
MATMUL_OPERATIONS = Limit("local products in a sliced matmul (larger tiles make fewer)", 100_000)
VERIFY_BYTES = Limit("bytes of NumPy arrays for matmul --verify", 8 << 30)
SWEEP_POINTS = Limit("points in a sweep", 100_000)
PROGRAM_CHUNKS = Limit("chunks in a buffer of a collective program", 1 << 16)
PROGRAM_STEPS = Limit("steps in a collective program, or chunks that they move", 1 << 21)
MATMUL_CANDIDATES = Limit("candidates in a matmul search (fix a layout to have fewer)", 100_000)
TRACE_KERNELS = Limit("kernels in a trace", 100_000)
TRACE_ROWS = Limit("steps in a trace, or accesses", 1 << 24)
DIMENSION = Limit("rows or columns of a GEMM's matrix, or tokens of a model", 1 << 26)
TEXT_BYTES = Limit("bytes in a text file that is read whole, decompressed", 256 << 20)
TABLE_BYTES = Limit("bytes in a table, log, kernel list or config.json, decompressed", 16 << 20)
TABLE_LINES = Limit("lines under the header of a CSV table", 100_000)
STREAM_BYTES = Limit("bytes in a text trace, decompressed", 256 << 30)
IDLE_CHARACTERS = Limit("characters of blank lines and comments in a row in a text trace", 1 << 22)
HEADER_LINES = Limit("lines in the header of an Accel-Sim kernel", 1000)
LINE_CHARACTERS = Limit("characters in a line of a text trace", 1 << 20)
AUDIT_BYTES = Limit("bytes of memory that --audit needs to follow the data", 8 << 30)
CHOICES = Limit("experts that one token visits", 60)
VISITS = Limit("visits of tokens to experts, over all GPUs", 1 << 24)
SCATTERED_STORES = Limit("accesses in T3's combine, on all GPUs (use fewer tokens)", 1 << 25)
ROUTING_BYTES = Limit("bytes in a recorded routing, decompressed", 64 << 20)
ROUTING_LINES = Limit("lines in a recorded routing", 1 << 21)
TILE_SIDE = Limit("elements along one side of a workgroup's tile", 4096)
KERNEL_BYTES = Limit("bytes that one kernel of a trace loads and stores", 1 << 48)
