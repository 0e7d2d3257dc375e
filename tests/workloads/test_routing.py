"""Seeded and recorded routings."""

import numpy as np
import pytest

from archmodel import load_machine
from archmodel.errors import InputError
from archmodel.workloads.experts.layout import Layout
from archmodel.workloads.experts.routing import Router, balanced_routing, zipf_routing
from archmodel.workloads.experts.routing_file import read_routing
from archmodel.workloads.experts.source import routing_source

ROUTER, RECORDED = Router(experts=8, active=2), [[[0, 5], [2, 7]], [[3, 4], [-1, 6]]]


def test_zipf_gives_the_nth_expert_its_share():
    routing = zipf_routing(Router(8, 1), gpus=2, tokens=20_000, seed=3, exponent=1.5)
    weights = np.arange(1, 9) ** -1.5
    shares = np.sort(np.bincount(routing.choices.ravel()))[::-1] / 40_000
    assert shares == pytest.approx(weights / weights.sum(), abs=0.01)


def test_a_tokens_experts_are_distinct_and_keep_to_its_groups():
    choices = zipf_routing(Router(32, 6, groups=8, active_groups=3), 2, 500, 0, 0.7).choices
    tokens = choices.reshape(-1, 6).tolist()
    assert {len(set(experts)) for experts in tokens} == {6}
    assert max(len({expert // 4 for expert in experts}) for experts in tokens) == 3


def test_a_balanced_routing_loads_gpus_alike_but_not_experts():
    groups = Layout(balanced_routing(Router(12, 3), gpus=4, tokens=50, seed=0)).groups
    assert groups.sum(axis=1).tolist() == [150] * 4
    assert len(set(groups[0])) > 1


def test_only_the_seed_changes_a_draw():
    first, again, other = (
        routing_source("zipf:1", 2, seed).routing(ROUTER, 16, load_machine()).choices
        for seed in (4, 4, 5)
    )
    assert (first == again).all()
    assert (first != other).any()


def read(tmp_path, text):
    (path := tmp_path / "routing.csv").write_text(text)
    return read_routing(path, ROUTER, gpus=2)


@pytest.mark.parametrize(
    "text",
    [
        "gpu,token,expert_0,expert_1\n1,1,6,-1\n0,0,0,5\n0,1,7,2\n1,0,3,4\n",
        "Rank;Expert 1;Expert 2;Weight 1\n0;0;5;0,5\n1;3;4;0,5\n0;7;2;0,1\n1;6;-1;1\n",
        "token,expert\n0,0\n0,5\n1,7\n1,2\n2,3\n2,4\n3,6\n3,-1\n",
        'token,topk_ids\n0,"[0, 5]"\n1,"[7, 2]"\n2,"[3, 4]"\n3,"[6, -1]"\n',
        "experts\n0 5\n7 2\n3 4\n6 -1\n",
        "# by numpy.savetxt\n0.0e+00 5.0e+00\n7.0e+00 2.0e+00\n3 4\n6 -1\n",
    ],
    ids=["wide", "spreadsheet", "long", "lists", "one column", "no header"],
)
def test_every_form_of_file_gives_the_same_routing(tmp_path, text):
    assert read(tmp_path, text).choices.tolist() == RECORDED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no routing in it"),
        ("m,n,k\n1,2,3\n", "no header line names columns of experts"),
        ("e0,e1\n0,1\n2,8\n", "line 3: expert 8, but the model has 0 to 7"),
        ("e0,e1\n0,1\n2,2\n", "line 3: this token has expert 2 twice"),
        ("e0,e1\n0,1\n2\n", "line 3: expert_1 is empty"),
        ("e0,e1\n0,1\n2,1.5\n", "line 3: expert_1 is '1.5', not a whole number"),
        (
            "token,expert\n0,1\n0,2\n1,3\n",
            "line 4: this token has 1 experts, and the model picks 2",
        ),
        ("e0,e1\n0,1\n2,3\n4,5\n", "3 tokens do not divide among 2 GPUs"),
        ("gpu,e0,e1\n0,0,1\n2,2,3\n", "line 3: gpu is 2"),
        ("gpu,e0,e1\n0,0,1\n0,2,3\n", "GPU 0 has 2 tokens and GPU 1 has 0"),
        ("layer,e0,e1\n3,0,1\n4,2,3\n", "line 3: a second layer"),
        ("e0,e1\n-1,-1\n-1,-1\n", "no token visits an expert"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, text, cause):
    with pytest.raises(InputError, match=rf"routing\.csv.*{cause}"):
        read(tmp_path, text)


@pytest.mark.parametrize("text", ["zipf", "zipf:-1", "zipf:nan", "zipf:x", "even", "uniform:2", ""])
def test_a_bad_routing_option_is_refused(text):
    with pytest.raises(InputError, match="--routing"):
        routing_source(text, 2)
