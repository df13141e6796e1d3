"""The interface that other layers use. Users' edits are tested in `edit/`."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import Net, X, assert_same, traced_net
from tracedmodule.graph import verifier


def squared():
    def model(x):
        y = np.exp(x)
        return y * y, y

    traced = tm.trace_module(model, X)
    return traced, traced.graph, *traced.graph.body


def test_replacing_all_uses_reaches_every_slot_and_the_outputs():
    traced, graph, exp, _ = squared()
    assert len(exp.outputs[0].uses) == 3
    graph.replace_all_uses(exp.outputs[0], graph.inputs[1])
    graph.erase(exp)
    verifier.verify(traced)
    assert_same(traced(X), (X * X, X))


def test_replacing_some_uses_leaves_the_others():
    traced, graph, exp, product = squared()
    graph.replace_all_uses(exp.outputs[0], graph.inputs[1], among=[(product, 1)])
    assert_same(traced(X), (np.exp(X) * X, np.exp(X)))


def test_an_expr_that_is_used_cannot_be_erased():
    traced, graph, exp, _ = squared()
    with pytest.raises(tm.GraphError, match="still used"):
        graph.erase(exp)
    verifier.verify(traced)


def test_a_clone_can_take_the_place_of_a_called_graph():
    traced = traced_net()
    old = traced.blocks[0].graph
    calls, clone = old.callers(), old.clone()
    clone.attach(old.owner)
    assert str(clone) == str(old) and len(calls) == 2
    clone.take_place_of(old)
    assert clone.callers() == calls and [call.subgraphs for call in calls] == [[clone], [clone]]
    assert_same(traced(X), Net()(X))


@pytest.mark.parametrize("name", ["uses", "example"])
def test_the_interface_hides_no_member_of_a_module_node(name):
    model = tm.nn.Sequential(tm.nn.ReLU())
    traced = tm.trace_module(model, X)
    setattr(traced, name, np.full(6, 2, "f4"))
    graph = traced.graph
    with graph.insert_exprs():
        scaled = graph.outputs[0] * getattr(graph.inputs[0], name)
    graph.reset_outputs(scaled)
    assert_same(traced(X), np.maximum(X, 0) * 2)
