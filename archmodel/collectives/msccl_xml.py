"""Read and write MSCCL's XML, with the meaning that its runtime gives it."""

from collections.abc import Iterator
from xml.etree import ElementTree

from archmodel import limits
from archmodel.collectives.dialects import DIALECTS, Dialect, find_dialect
from archmodel.collectives.program import (
    CUSTOM,
    NO_PEER,
    PROTOCOLS,
    Block,
    Buffer,
    BufferLayout,
    Dependency,
    Kind,
    Place,
    Position,
    Program,
    Rank,
    Step,
)
from archmodel.collectives.xml_tree import Element, read_tree
from archmodel.errors import InputError
from archmodel.io.output import atomic_text
from archmodel.io.paths import PathLike, plain_suffix
from archmodel.trace.model import ALL_REDUCE

MAX_NAME_CHARACTERS = 63  # what the runtime keeps

_COLLECTIVES = {
    word: name for dialect in DIALECTS.values() for name, word in dialect.collectives.items()
}
_NOT_MODELLED = ("reduce", "broadcast", "gather", "scatter", "send", "recv", "alltoallv")
_KINDS = {kind.value: kind for kind in Kind}
_BUFFERS = {buffer.value: buffer for buffer in Buffer}
_NOWHERE = Place(Buffer.input, -1)


def read(path: PathLike) -> Program:
    """A file of either dialect. Whether the program is right is for the verifier to say."""
    if plain_suffix(path) == ".py":
        raise InputError(f"{path}: compile it first, with: archmodel compile {path} -o FILE.xml")
    algo = read_tree(path, ("algo", "gpu", "tb", "step"))
    layout = _read_layout(algo)
    gpus = _numbered(algo, "id")
    if len(gpus) != layout.gpus:
        raise algo.error(f"ngpus is {layout.gpus}, but the file describes {len(gpus)} ranks")
    channels = algo.integer("nchannels", 1, limits.PROGRAM_CHUNKS.most)
    name = algo.attributes.get("name", "")
    program = Program(
        printable_name(name) or "unnamed",
        layout,
        algo.choice("proto", PROTOCOLS),
        tuple(_read_rank(gpu, rank, layout, channels) for rank, gpu in enumerate(gpus)),
        min_bytes=algo.optional_integer("minBytes"),
        max_bytes=_greatest_bytes(algo),
        threads=algo.optional_integer("nthreads", 1),
        also_out_of_place=bool(algo.optional_integer("outofplace", 0, 1)) and layout.in_place,
        gaps=tuple(_gaps(gpus)),
    )
    work = sum(max(1, step.count) for _, step in program.steps())
    limits.PROGRAM_STEPS.check(max(work, layout.gpus * layout.chunks), path)
    return program


def _greatest_bytes(algo: Element) -> int | None:
    """Only our own files say which runtime they are for. Any other may be used at its bound."""
    most = algo.optional_integer("maxBytes")
    runtime = DIALECTS.get(algo.attributes.get("runtime", "").lower())
    return most - 1 if most and most > 1 and runtime and runtime.needs_bound else most


def printable_name(name: str) -> str:
    return "".join(c if c.isprintable() else " " for c in name[:MAX_NAME_CHARACTERS]).strip()


def _read_layout(algo: Element) -> BufferLayout:
    if (word := algo.text("coll").lower()) in _NOT_MODELLED:
        raise algo.error(f'coll="{word}" is not modelled; call it "custom" to check and time it')
    layout = BufferLayout(
        algo.choice("coll", _COLLECTIVES),
        algo.integer("ngpus", 1, limits.GPUS.most),
        algo.integer("nchunksperloop", 1, limits.PROGRAM_CHUNKS.most),
        bool(algo.integer("inplace", 0, 1)),
    )
    if layout.collective not in (ALL_REDUCE, CUSTOM) and layout.chunks % layout.gpus:
        raise algo.error(f"{layout.gpus} ranks (ngpus) cannot share {layout.chunks} chunks evenly")
    return layout


def _numbered(parent: Element, attribute: str) -> list[Element]:
    """The children by their numbers, which must count from 0 without a gap."""
    children = sorted(parent.children, key=lambda child: child.integer(attribute))
    for number, child in enumerate(children):
        if (found := child.integer(attribute)) != number:
            fault = f'"{found}"> appears twice' if found < number else f'"{number}"> is missing'
            raise child.error(f"<{child.tag} {attribute}={fault}")
    return children


def _gaps(gpus: list[Element]) -> Iterator[Position]:
    """A file that lacks a step is well formed, but wrong: that is for the verifier to report."""
    for rank, gpu in enumerate(gpus):
        for number, tb in enumerate(_numbered(gpu, "id")):
            expected = 0
            for step in tb.children:
                if (found := step.integer("s")) < expected:
                    raise step.error(f'rank {rank}, block {number}: s="{found}" is out of order')
                if found > expected:
                    yield Position(rank, number, expected)
                expected = found + 1


def _read_rank(gpu: Element, rank: int, layout: BufferLayout, channels: int) -> Rank:
    for buffer in (Buffer.input, Buffer.output):  # 0 stands for aliased or unused
        gpu.integer(f"{buffer}_chunks", 0, layout.buffer_chunks(buffer))
    blocks = []
    for number, tb in enumerate(_numbered(gpu, "id")):
        send, receive = (tb.integer(name, NO_PEER, layout.gpus - 1) for name in ("send", "recv"))
        if rank in (send, receive):
            raise tb.error(f"rank {rank}, block {number} names its own rank as a peer")
        steps = tuple(map(_read_step, tb.children))
        blocks.append(Block(send, receive, tb.integer("chan", 0, channels - 1), steps))
    return Rank(tuple(blocks), gpu.integer("s_chunks", 0, limits.PROGRAM_CHUNKS.most))


def _read_step(step: Element) -> Step:
    """The fields that a kind ignores usually hold the peer's place, and are dropped."""
    kind = step.choice("type", _KINDS)
    most = limits.PROGRAM_CHUNKS.most
    source, destination = (
        Place(step.choice(f"{side}buf", _BUFFERS), step.integer(f"{side}off", -most))
        for side in ("src", "dst")
    )
    block = step.integer("depid", -1)
    return Step(
        kind,
        source if kind.reads_source else None,
        destination if kind.writes_destination else None,
        0 if kind is Kind.NOP else step.integer("cnt", 1, most),
        None if block < 0 else Dependency(block, step.integer("deps")),
        bool(step.integer("hasdep", 0, 1)),
    )


def write(program: Program, path: PathLike, dialect: str = "msccl") -> None:
    runtime = find_dialect(dialect)
    if misfit := next(runtime.misfits(program), None):
        raise InputError(f"{program.name} does not fit its runtime: {misfit}")
    algo = _element(None, "algo", **_algo_attributes(program, runtime))
    for rank, share in enumerate(program.ranks):
        gpu = _element(algo, "gpu", id=rank, **_buffer_sizes(program.layout, share))
        for number, (send, receive, channel, steps) in enumerate(share.blocks):
            tb = _element(gpu, "tb", id=number, send=send, recv=receive, chan=channel)
            for index, step in enumerate(steps):
                _element(tb, "step", s=index, **_step_attributes(step))
    ElementTree.indent(algo)
    with atomic_text(path) as file:
        # The runtimes' own parser wants no declaration, and no space before "/>".
        file.write(ElementTree.tostring(algo, "unicode").replace(" />", "/>") + "\n")


def _element(
    parent: ElementTree.Element | None, tag: str, /, **attributes: object
) -> ElementTree.Element:
    texts = {name: str(value) for name, value in attributes.items() if value is not None}
    element = ElementTree.Element(tag, texts)
    if parent is not None:
        parent.append(element)
    return element


def _algo_attributes(program: Program, runtime: Dialect) -> dict[str, object]:
    least, most = runtime.window(program)
    return {
        "name": printable_name(program.name),
        "proto": program.protocol.name,
        "nchannels": program.channels,
        "nchunksperloop": program.chunks,
        "ngpus": program.gpus,
        "coll": runtime.collectives[program.collective],
        "inplace": int(program.layout.in_place),
        "outofplace": int(program.also_out_of_place or not program.layout.in_place),
        "minBytes": least,
        "maxBytes": most,
        "nthreads": program.threads,
        "runtime": runtime.name,  # the runtimes pass over it
    }


def _buffer_sizes(layout: BufferLayout, share: Rank) -> dict[str, int]:
    steps = (step for block in share.blocks for step in block.steps)
    used = {place.buffer for step in steps for place in (step.source, step.destination) if place}
    sizes = {
        f"{buffer}_chunks": layout.buffer_chunks(buffer) if buffer in used else 0
        for buffer in (Buffer.input, Buffer.output)
    }
    return sizes | {"s_chunks": share.scratch_chunks}


def _step_attributes(step: Step) -> dict[str, object]:
    source = step.source or step.destination or _NOWHERE
    destination = step.destination or source
    block, index = step.after or (-1, -1)
    return {
        "type": step.kind,
        "srcbuf": source.buffer,
        "srcoff": source.offset,
        "dstbuf": destination.buffer,
        "dstoff": destination.offset,
        "cnt": step.count,
        "depid": block,
        "deps": index,
        "hasdep": int(step.signals),
    }
