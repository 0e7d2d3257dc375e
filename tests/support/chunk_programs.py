"""Random chunk programs, and a plain interpreter that runs compiled ones on NumPy arrays.

The interpreter shares nothing with the verifier. It follows the XML's table of step types.
"""

import random
from collections import defaultdict, deque
from dataclasses import replace

import numpy as np

from archmodel.collectives.language import Buffer, ChunkProgram, Custom, chunk

ELEMENTS = 12  # in a chunk; every instance count in the tests divides it


class DeadlockError(Exception):
    pass


def random_inputs(gpus, chunks, seed=0):
    """Integers, whose sums do not depend on the order."""
    return np.random.default_rng(seed).integers(0, 1 << 60, (gpus, chunks * ELEMENTS), np.uint64)


def random_program(seed):
    """A traced program, its inputs, and its buffers as NumPy computes them line by line."""
    rng = random.Random(seed)
    gpus, chunks = rng.randint(2, 5), rng.randint(1, 5)
    inputs = random_inputs(gpus, chunks, seed)
    names = [Buffer.input, Buffer.output, "a", "b"]
    data = {(rank, name): np.zeros_like(inputs[0]) for rank in range(gpus) for name in names}
    data |= {(rank, Buffer.input): inputs[rank].copy() for rank in range(gpus)}
    written = {(rank, Buffer.input, index) for rank in range(gpus) for index in range(chunks)}

    def view(rank, name, index, size):
        return data[rank, name][index * ELEMENTS : (index + size) * ELEMENTS]

    def anywhere(size):
        return rng.randrange(gpus), rng.choice(names), rng.randint(0, chunks - size), size

    def slots(rank, name, index, size):
        return {(rank, name, index + offset) for offset in range(size)}

    protocol = rng.choice(["Simple", "Simple", "LL"])
    moves, last = rng.randint(1, 45), None
    with ChunkProgram("random", Custom(gpus, chunks), rng.randint(1, 3), protocol) as program:
        while moves:
            forwards = last and rng.random() < 0.6  # chains give fusion something to do
            source = last if forwards else anywhere(rng.choice([1, rng.randint(1, chunks)]))
            target = anywhere(source[3])
            overlap = source != target and slots(*source) & slots(*target)
            if overlap or not slots(*source) <= written:
                continue
            channel = rng.choice([None, None, None, 0, 1])
            if slots(*target) <= written and rng.random() < 0.6:
                chunk(*target).reduce(chunk(*source), ch=channel)
                view(*target)[:] += view(*source)
            else:
                chunk(*source).copy(*target[:3], ch=channel)
                view(*target)[:] = view(*source)
            written |= slots(*target)
            moves, last = moves - 1, target
    results = [(data[rank, Buffer.input], data[rank, Buffer.output]) for rank in range(gpus)]
    return program, inputs, results


def interpret(program, inputs, seed=0, capacity=None):
    """Each rank's (input, output) after blocks have taken turns at random, a step at a time."""
    rng, layout = random.Random(seed), program.layout
    shard_input = layout.collective == "all-gather"
    size = len(inputs[0]) * (program.gpus if shard_input else 1)
    width = size // program.chunks
    memories = []
    for rank, share in enumerate(program.ranks):
        own = slice(rank * size // program.gpus, (rank + 1) * size // program.gpus)
        source, output = inputs[rank].copy(), np.zeros(size, np.uint64)
        if layout.in_place and shard_input:
            output[own] = source
            source = output[own]
        elif layout.in_place and layout.collective != "custom":
            output = source
        if layout.collective == "reduce-scatter":
            output = output[own]
        scratch = np.zeros(share.scratch_chunks * width, np.uint64)
        memories.append({"i": source, "o": output, "s": scratch})
    fifos, published = defaultdict(deque), defaultdict(lambda: -1)

    def run_block(rank, number, block):
        def view(place, count):
            return memories[rank][place.buffer][place.offset * width :][: count * width]

        inbox = fifos[block.receive_peer, rank, block.channel]
        outbox = fifos[rank, block.send_peer, block.channel]
        for index, (kind, source, destination, count, after, signals) in enumerate(block.steps):
            receives = kind in ("r", "rcs", "rrc", "rrs", "rrcs")
            sends = kind in ("s", "rcs", "rrs", "rrcs")
            while (
                (after and published[rank, after.block] < after.step)
                or (receives and not inbox)
                or (sends and len(outbox) == (capacity or program.protocol.messages_in_flight))
            ):
                yield False
            value = inbox.popleft() if receives else np.uint64(0)
            if kind in ("s", "rrc", "rrs", "rrcs", "cpy", "re"):
                value = value + view(source, count)
            if kind == "re":
                value = value + view(destination, count)
            if kind in ("r", "rcs", "rrc", "rrcs", "cpy", "re"):
                view(destination, count)[:] = value
            if sends:
                outbox.append(value)
            if signals:
                published[rank, number] = index
            yield True

    blocks = [
        run_block(rank, number, block)
        for rank, share in enumerate(program.ranks)
        for number, block in enumerate(share.blocks)
    ]
    rng.shuffle(blocks)
    while blocks:
        for block in blocks:  # the first that can move does, so some run far ahead of others
            moved = next(block, None)
            if moved is not False:
                blocks.remove(block)
                if moved:
                    blocks.insert(rng.choice([0, rng.randint(0, len(blocks))]), block)
                break
        else:
            raise DeadlockError
    return [(memory["i"], memory["o"]) for memory in memories]


def numpy_result(collective, inputs):
    """Each rank's output."""
    gpus = len(inputs)
    if collective == "all-reduce":
        return [inputs.sum(axis=0)] * gpus
    if collective == "reduce-scatter":
        return np.split(inputs.sum(axis=0), gpus)
    if collective == "all-gather":
        return [inputs.ravel()] * gpus
    if collective == "all-to-all":
        return inputs.reshape(gpus, gpus, -1).swapaxes(0, 1).reshape(gpus, -1)
    return [np.zeros_like(inputs[0]), *inputs[:-1]]  # all-to-next


def is_right(program, seed=0):
    inputs = random_inputs(program.gpus, program.layout.buffer_chunks(Buffer.input))
    outputs = [output for _, output in interpret(program, inputs, seed)]
    return np.array_equal(outputs, numpy_result(program.collective, inputs))


def with_steps(program, rank, number, steps):
    """The program with one block's steps replaced."""
    ranks, blocks = list(program.ranks), list(program.ranks[rank].blocks)
    blocks[number] = blocks[number]._replace(steps=tuple(steps))
    ranks[rank] = ranks[rank]._replace(blocks=tuple(blocks))
    return replace(program, ranks=tuple(ranks))


def with_step(program, position, **changes):
    steps = list(program.block_at(position).steps)
    steps[position.step] = steps[position.step]._replace(**changes)
    return with_steps(program, position.rank, position.block, steps)
