"""An algorithm compiled for rank 0 alone, against the same one checked and compiled whole."""

from math import gcd

import pytest

from archmodel.collectives import library
from archmodel.collectives.offload import derive

FOLDED = [
    (collective, algorithm)
    for collective in library.COLLECTIVES
    for algorithm in library.algorithms(collective)
    if library.for_plans(collective, algorithm, 4, gpus_per_node=2).is_folded
]


@pytest.mark.parametrize(("collective", "algorithm"), FOLDED)
@pytest.mark.parametrize("gpus", [2, 5, 8])
def test_turns_of_rank_0_are_the_whole_program_and_its_address_map(collective, algorithm, gpus):
    mesh = tuple(stride for stride in range(1, gpus) if gcd(stride, gpus) == 1)
    for strides in ((1,), mesh) if algorithm == "ring" else ((1,),):
        folded = library.for_plans(collective, algorithm, gpus, strides=strides)
        whole = library.build(collective, algorithm, gpus, strides=strides)
        assert tuple(folded.ranks) == whole.ranks
        assert tuple(derive(folded).ranks) == derive(whole).ranks
        assert derive(folded)[2:] == derive(whole)[2:]
