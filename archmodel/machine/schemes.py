"""Config sections for the knobs of the overlap schemes."""

from pydantic import Field, PositiveInt

from archmodel.machine.section import Section, Size


class T3(Section):
    stagger: bool = True
    """Whether each GPU produces the chunks in the order in which it must send them."""
    op_and_store: bool = True
    """Whether stores add into memory. If not, they are staged and the DMA engine sums them."""
    bypass_cache: bool = True
    """Whether the output bypasses the cache. If not, cache atomics replace the near-bank adders."""
    clear_output: bool = False
    """Charge for zeroing the output, which adding into memory needs."""
    shrink_blocks: bool = True
    """Whether DMA blocks are smaller than `dma.block` where a chunk has fewer than two for each
    GPU, so that a ring's hops overlap."""


class Chunked(Section):
    chunks: int = Field(4, ge=1, le=1024)
    """Launches that the GEMM is cut into; at most one for every 128 rows, or for each row of a
    stated tile."""


class CuSplit(Section):
    units: int | None = Field(None, ge=1)
    """Compute units reserved for the collective; if not set, a fifth of them, but no more than
    `collective.channels`, or under `multimem` twice the fewest that fill the switch."""
    chunks: int | None = Field(None, ge=1, le=1024)
    """Pieces in which the collective follows the GEMM; if not set, one for each wave, or fewer
    where such small messages are slow."""


class CopyEngine(Section):
    chunks: int = Field(4, ge=1, le=1024)
    """As `chunked.chunks`."""


class Fused(Section):
    block: Size = 128 << 10
    """Bytes behind one flag, rounded to whole tiles: what the owner sums at once."""
    sum_kernel: bool = False
    """The owner sums its parts in a second kernel after the GEMM, as Flux does by default. If not,
    it sums each block as soon as the block is complete."""


class Mc2(Section):
    tiles: tuple[PositiveInt, ...] | None = Field(None, min_length=1, max_length=1024)
    """Rows of each tile, in order; chosen by MC2's rule if not set. They add up to M for an
    all-reduce, and to one GPU's share of M for the other collectives."""
    short_tile: int | None = Field(None, ge=1)
    """Rows of the short tile from which the rule starts; searched for if not set."""
    contention: float = Field(1.15, ge=1, le=10)
    """The rule's allowance for the two parts slowing each other. It only chooses the tiles."""


class AsyncTp(Section):
    dispatch_ns: float = Field(0, ge=0, le=1e9)
    """PyTorch's time on the host for each operation, beyond `host.call_ns`."""


class SchemeSections(Section):
    """One section a scheme. `Machine` inherits them."""

    t3: T3 = T3()
    chunked: Chunked = Chunked()
    cu_split: CuSplit = CuSplit()
    copy_engine: CopyEngine = CopyEngine()
    fused: Fused = Fused()
    mc2: Mc2 = Mc2()
    async_tp: AsyncTp = AsyncTp()
