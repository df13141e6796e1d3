import numpy as np
import pytest

import tracedmodule as tm
from tests.models import X, traced_net
from tracedmodule.graph import verifier
from tracedmodule.graph.module_base import graphs_of


def swap_the_first_two(graph):
    first, second = graph.body.snapshot()[:2]
    graph.move(second, first)


def forget_a_use(graph):
    graph.inputs[1]._uses.clear()


def invent_a_use(graph):
    graph.inputs[1]._uses[graph.body.snapshot()[1], 5] = None


def repeat_a_name(graph):
    graph.outputs[0]._name = "x"


def change_a_dtype(graph):
    graph.outputs[0].type = graph.outputs[0].type.with_dtype(np.dtype("int8"))


def take_a_node_of_another_graph(graph):
    graph.body.snapshot()[0].set_input(0, tm.trace_module(np.exp, X).graph.inputs[1])


@pytest.mark.parametrize(
    "damage",
    [swap_the_first_two, forget_a_use, invent_a_use, repeat_a_name, change_a_dtype, take_a_node_of_another_graph],
)
def test_each_broken_promise_is_found(damage):
    traced = tm.trace_module(lambda x: np.tanh(np.exp(x)), X)
    verifier.verify(traced)
    damage(traced.graph)
    with pytest.raises(tm.GraphError):
        verifier.verify(traced)


def test_a_shared_module_has_one_graph_and_ids_are_unique_in_the_model():
    traced = tm.trace_module(tm.nn.Sequential(*[tm.nn.Sequential(tm.nn.Tanh())] * 3), X)
    assert len(graphs_of(traced[0])) == 1
    assert len(graphs_of(traced_net().blocks[0])) == 1  # its second call has a static size that its first lacks
    for found in (traced_net().graph.exprs().as_list(), traced_net().graph.nodes().as_list()):
        assert len({item.id for item in found}) == len(found)
