"""What a collective means: the input chunks whose sum each chunk holds, before and after."""

from archmodel.collectives.program import CUSTOM, Buffer, BufferLayout, Place
from archmodel.trace.model import ALL_GATHER, ALL_REDUCE, ALL_TO_ALL

Contents = tuple[tuple[int, int], ...]  # (rank, input index) of each term of the sum, sorted

MAX_TERMS = 4096  # far more than a right answer has; a chunk added to itself doubles each time
_TERMS_SHOWN = 3


def add(first: Contents, second: Contents) -> Contents:
    return tuple(sorted(first + second)[:MAX_TERMS])


def places(layout: BufferLayout, rank: int, buffer: Buffer) -> list[Place]:
    """Where each chunk of the input or the output really is."""
    return layout.resolve(rank, Place(buffer, 0)).span(layout.buffer_chunks(buffer))


def initial(layout: BufferLayout, rank: int) -> dict[Place, Contents]:
    inputs = places(layout, rank, Buffer.input)
    return {place: ((rank, index),) for index, place in enumerate(inputs)}


def expected(layout: BufferLayout, rank: int) -> dict[Place, Contents]:
    """The postcondition. A custom collective has none."""
    if layout.collective == CUSTOM:
        return {}
    outputs = places(layout, rank, Buffer.output)
    return {place: _result(layout, rank, index) for index, place in enumerate(outputs)}


def _result(layout: BufferLayout, rank: int, index: int) -> Contents:
    if layout.collective == ALL_REDUCE:
        return tuple((peer, index) for peer in range(layout.gpus))
    share = layout.chunks_per_rank
    peer, within = divmod(index, share)
    if layout.collective == ALL_GATHER:
        return ((peer, within),)
    if layout.collective == ALL_TO_ALL:
        return ((peer, rank * share + within),)
    return tuple((peer, rank * share + index) for peer in range(layout.gpus))


def results(layout: BufferLayout, rank: int) -> list[Place]:
    """The chunks that the caller may read afterwards."""
    outputs = places(layout, rank, Buffer.output)
    return outputs + places(layout, rank, Buffer.input) if layout.collective == CUSTOM else outputs


def difference(found: Contents | None, wanted: Contents) -> str:
    """How a chunk differs from its postcondition, as the end of a sentence."""
    if not found:
        return f"holds nothing, but should hold {_list(list(wanted))}"
    extra, missing = list(found), []
    for term in wanted:
        if term in extra:
            extra.remove(term)
        else:
            missing.append(term)
    faults = [f"lacks {_list(missing)}"] if missing else []
    return " and ".join(faults + ([f"wrongly includes {_list(extra)}"] if extra else []))


def _list(terms: list[tuple[int, int]]) -> str:
    shown = [f"rank {rank}'s input[{index}]" for rank, index in terms[:_TERMS_SHOWN]]
    more = len(terms) - len(shown)
    return " + ".join(shown + ([f"{more} more"] if more else []))
