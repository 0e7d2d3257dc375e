"""Config sections for what is on the GPU's die. Defaults are the `t3-paper` machine's."""

import math
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from archmodel.errors import InputError
from archmodel.machine import usage
from archmodel.machine.section import Section, Size, is_power_of_two

MAX_SECTORS_PER_LINE = 8


class Compute(Section):
    units: int = Field(80, ge=1, le=4096)
    """Compute units."""
    clock_mhz: float = Field(1400, ge=10, le=100_000)
    """Clock of the compute units and the cache."""
    fp16_flops_per_cycle: float = Field(1024, ge=1)
    """Matrix rate of one unit, for fp16 and bf16."""
    fp32_rate: float = Field(0.5, ge=1e-6)
    """Matrix rate for fp32, as a multiple of the fp16 rate."""
    fp8_rate: float = Field(1, ge=1e-6)
    """Matrix rate for fp8, as a multiple of the fp16 rate."""
    fp4_rate: float | None = Field(None, ge=1e-6)
    """Matrix rate for fp4, as a multiple of the fp16 rate; not set if the machine has no fp4."""
    vector_ops_per_cycle: float | None = Field(None, ge=0.01)
    """Vector rate of one unit: its fp32 lanes. A unit does vector and matrix work by turns. If not
    set, vector arithmetic takes no time."""
    sustained_clock_mhz: float | None = Field(None, ge=10)
    """Clock that the matrix pipes hold under a long GEMM; `clock_mhz` if not set."""
    workgroups: int = Field(2, ge=1, le=64)
    """The most workgroups on one unit. A GEMM has fewer if its tiles leave no room."""
    shared_memory: Size | None = None
    """What one unit has for the stages of its GEMM workgroups; no limit if not set."""
    accumulator_memory: Size | None = None
    """Registers that one unit has for its workgroups' tiles of C; no limit if not set."""
    deals_to_partitions: bool = False
    """Whether a kernel's workgroups are dealt to the cache's partitions in turn, as to AMD's dies.
    If not, each goes to the emptiest unit."""
    prefetch_depth: int = Field(2, ge=1, le=16)
    """Steps of a workgroup in flight at once, if its kernel states none; 2 is double buffering."""
    loads_in_flight: int = Field(256, ge=1, le=16384)
    """Line loads that one unit may have outstanding."""
    stores_in_flight: int = Field(256, ge=1, le=16384)
    """Line stores that one unit may have outstanding."""
    bytes_per_cycle: float = Field(128, ge=1)
    """Rate at which one unit issues loads. It issues stores at the same rate."""
    batch_lines: int = Field(16, ge=1, le=64)
    """Lines that issue together and return together, as a wavefront's vector accesses do."""
    launch_ns: float = Field(0, ge=0, le=1e9)
    """From a kernel's release to the start of its first workgroup."""
    tile_start_ns: float = Field(0, ge=0, le=1e9)
    """From the start of a GEMM's workgroup to its first load. A persistent one pays it once."""
    epilogue_bytes_per_cycle: float | None = Field(None, ge=0.01)
    """Rate at which a GEMM's workgroup turns its sums into output, before it stores them; no
    cost if not set."""

    @property
    def matrix_clock_mhz(self) -> float:
        return self.sustained_clock_mhz or self.clock_mhz

    def rate(self, dtype: str) -> float:
        """The matrix rate for a data type, as a multiple of the fp16 rate."""
        usage.note(dtype)
        rate = {"fp32": self.fp32_rate, "fp8": self.fp8_rate, "fp4": self.fp4_rate}.get(dtype, 1)
        if rate is None:
            raise InputError(
                f"this machine has no {dtype} arithmetic; use another type, "
                f"or set compute.{dtype}_rate"
            )
        return rate

    @property
    def flops_per_vector_op(self) -> float:
        """The fp16 matrix work that takes as long as one vector operation."""
        usage.note("vector")
        matrix_rate = self.fp16_flops_per_cycle * self.matrix_clock_mhz
        return matrix_rate / ((self.vector_ops_per_cycle or math.inf) * self.clock_mhz)

    def epilogue_ns(self, size_bytes: Any) -> Any:
        """The time to make this much output, or each of an array of sizes."""
        return size_bytes * 1000 / (self.epilogue_bytes_per_cycle or math.inf) / self.clock_mhz


class Cache(Section):
    size: Size = Field(16 << 20, le=4 << 30)
    """Capacity of the last-level cache."""
    ways: int = Field(16, ge=1, le=256)
    """Associativity."""
    line_bytes: int = Field(128, ge=16, le=1024)
    """Bytes that share a tag."""
    sector_bytes: int = Field(32, ge=8)
    """Bytes that are valid and dirty together."""
    fetch_bytes: int | None = Field(None, ge=8)
    """The least that a miss fetches from DRAM, up to a line; a sector if not set."""
    slices: int = Field(64, ge=1, le=4096)
    """Independent banks of the cache."""
    slice_bytes_per_cycle: float = Field(32, ge=1)
    """Bandwidth of one slice."""
    hit_cycles: int = Field(160, ge=2, le=100_000)
    """Round trip from a compute unit to the cache, or to its own partition."""
    miss_cycles: int = Field(100, ge=2, le=100_000)
    """Round trip from the cache to a memory controller, without the time in DRAM."""
    flush_after_kernel: bool = True
    """Write dirty lines back when a kernel ends."""
    partitions: int = Field(1, ge=1, le=64)
    """Groups of compute units, each with a part of the cache. Each part is the home of its share
    of the lines, and also holds copies of the others that its units use."""
    interleave_units: int = Field(1, ge=1, le=4096)
    """Compute units in a row that belong to one partition."""
    private_size: Size | None = Field(None, le=1 << 30)
    """If set, each partition has a cache of this size for its copies, and the last-level cache
    lies undivided behind them."""
    private_slices: int = Field(16, ge=1, le=4096)
    """Independent banks of one private cache."""
    private_slice_bytes_per_cycle: float = Field(128, ge=1)
    """Bandwidth of one of them."""
    fabric_cycles: int = Field(100, ge=0, le=100_000)
    """Round trip from a partition to a home outside it."""
    fabric_bytes_per_cycle: float = Field(1024, ge=1)
    """Rate at which one partition reads from other homes. It stores to them at the same rate."""
    policy: str = "lru"
    """Which line makes room: `lru`, `srrip`, `stores-first` or FILE.py."""
    compiled: bool = True
    """Whether your own policy is compiled; if not, it runs as plain Python, for a debugger."""

    @property
    def sets(self) -> int:
        return self.size // (self.line_bytes * self.ways)

    @property
    def private_sets(self) -> int:
        return (self.private_size or 0) // (self.line_bytes * self.ways)

    @property
    def homes(self) -> int:
        """The parts into which `size` is divided."""
        return 1 if self.private_size else self.partitions

    @property
    def round_trip_cycles(self) -> float:
        """From a compute unit to a memory controller and back, on average over the homes."""
        far_share = 1 if self.private_size else 1 - 1 / self.partitions
        return self.hit_cycles + far_share * self.fabric_cycles + self.miss_cycles

    def partitions_of(self, units: int) -> list[int]:
        """Each compute unit's. Units that fill no whole round of runs alternate one by one."""
        in_runs = units - units % (self.interleave_units * self.partitions)
        return [
            (unit // self.interleave_units if unit < in_runs else unit) % self.partitions
            for unit in range(units)
        ]

    @model_validator(mode="after")
    def _check_geometry(self) -> Self:
        if not (is_power_of_two(self.line_bytes) and is_power_of_two(self.sector_bytes)):
            raise ValueError("line_bytes and sector_bytes must be powers of two")
        if not 1 <= self.line_bytes // self.sector_bytes <= MAX_SECTORS_PER_LINE:
            raise ValueError(f"a line must hold 1 to {MAX_SECTORS_PER_LINE} sectors")
        fetch_bytes = self.fetch_bytes or self.sector_bytes
        if not is_power_of_two(fetch_bytes) or fetch_bytes > self.line_bytes:
            raise ValueError("fetch_bytes must be a power of two, and at most line_bytes")
        for key, size in {"size": self.size, "private_size": self.private_size or 0}.items():
            if size % (self.line_bytes * self.ways):
                raise ValueError(
                    f"{key} {size} is not a whole number of sets "
                    f"({self.ways} ways of {self.line_bytes} bytes)"
                )
        if self.sets < self.homes:
            raise ValueError(f"size {self.size} has no set for each of {self.homes} partitions")
        return self


class Arbiter(Section):
    policy: str = "auto"
    """`auto` (the scheme's own), `round-robin`, `priority`, `threshold`, `adaptive` or FILE.py."""
    threshold: Literal["auto", "none"] | Annotated[int, Field(ge=1)] = "auto"
    """Queue occupancy, in bursts, from which communication is held back: a number, `none`, or
    `auto` to pick it from the first wave and let go once the links are the critical path."""
    auto_thresholds: tuple[tuple[NonNegativeFloat, NonNegativeInt], ...] = (
        (0.2, 30),
        (0.6, 10),
        (0.8, 5),
    )
    """For `auto`: from each share of DRAM bandwidth that the first wave uses, the threshold."""
    starvation_ns: float = Field(64, gt=0, le=1e9)
    """Communication that has not been served for this long goes next."""
    count_writes: bool = True
    """Whether occupancy includes the writes and updates that wait for their batch."""
    adaptive_interval_cycles: int = Field(512, ge=1, le=1 << 30)
    """For `adaptive` or your own `steer`: the least time between two looks at a kernel's pace."""
    adaptive_link_share: float = Field(0.6, ge=0)
    """For `adaptive`: late communication gets every other turn only if busy links would take at
    most this share of DRAM's bandwidth."""
    compiled: bool = True
    """Whether your own policy is compiled; if not, it runs as plain Python, for a debugger."""


class Tracker(Section):
    sets: int = Field(256, ge=1, le=1 << 20)
    """Sets, indexed by the low bits of the workgroup's id."""
    ways: int = Field(8, ge=1, le=256)
    """Entries in a set."""
    tag_bits: int = Field(8, ge=1, le=64)
    """The rest of the workgroup's id."""
    wavefront_bits: int = Field(3, ge=1, le=16)
    """The wavefront's id."""
    address_bits: int = Field(48, ge=1, le=64)
    """The tile's first address."""
    count_bits: int = Field(16, ge=1, le=64)
    """Updates counted so far."""

    @property
    def size_bytes(self) -> int:
        valid_bits = 1
        fields = self.tag_bits + self.wavefront_bits + self.address_bits + self.count_bits
        return -(-self.sets * self.ways * (valid_bits + fields) // 8)


class Dma(Section):
    engines: int = Field(1, ge=1, le=64)
    """Copy engines."""
    descriptors: int = Field(64, ge=1, le=1024)
    """Descriptors that one engine works on at once."""
    block: Size = 128 << 10
    """Bytes that one entry of T3's DMA table covers, rounded to whole tiles."""
    window: Size = Field(256 << 10, le=64 << 20)
    """Bytes that an engine may have read, or asked for, and not yet sent."""
    gb_per_s: float = Field(1024, ge=0.01)
    """Rate at which one engine issues reads. It issues writes at the same rate."""
    start_ns: float = Field(0, ge=0, le=1e9)
    """Start-up of a copy that the host has queued."""
    adds: bool = False
    """Whether a copy engine can add while it copies."""
