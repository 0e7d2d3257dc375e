"""The place of one function of a user's policy."""

from archmodel.engine.jit import Struct, inline

FAILED = -(1 << 63)  # the answer of a function that has raised an error


class PlugIn(Struct):
    address: int  # of a C function from a view to an integer; 0 leaves it to the built-in one
    refused: bool
    answer: int  # the one that was refused


@inline
def accept(plug_in: PlugIn, answer: int, is_valid: bool) -> bool:
    """After a wrong answer the built-in function stands in, until Python looks and raises."""
    if not is_valid:
        plug_in.address, plug_in.refused, plug_in.answer = 0, True, answer
    return is_valid
