"""The two facts that a file holds in its ports, as release 1.0.0 reads them."""

import copy
import pickle

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import X, assert_same
from tracedmodule.graph.module_base import all_modules, graphs_of


class Doubles(tm.nn.Module):
    def forward(self, x):
        x *= 2
        return x


class ReadsBoth(tm.nn.Module):
    """What `inner` returns is the array that it was given, and a later write reaches both."""

    def __init__(self):
        super().__init__()
        self.inner = Doubles()

    def forward(self, x):
        y = x + 1
        z = self.inner(y)
        z += 3
        return y + z


class Leaks(tm.nn.Module):
    def forward(self, x):
        x *= 2
        return x + 1


class Experts(tm.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Leaks()

    def forward(self, x):
        y = x + 1
        return self.inner(y) + y


def two_blocks():
    return tm.nn.Sequential(*(tm.nn.Sequential(tm.nn.ReLU(), tm.nn.Tanh()) for _ in range(2)))


def routed():
    with tm.edit(tm.trace_module(two_blocks(), X)) as edit:
        edit["1.0"].output += edit["0.0"].output
    return edit.module


def added_names(model):
    graphs = (graph for module in all_modules(model) for graph in graphs_of(module))
    return sorted(port.name for graph in graphs for port in graph.added_ports)


def saved_names(graph):
    return graph.__getstate__()["node_names"]


COPIES = [lambda m: tm.loads(tm.dumps(m)), lambda m: pickle.loads(pickle.dumps(m)), copy.deepcopy, tm.optimize]


@pytest.mark.parametrize("again", COPIES)
def test_a_bypassed_call_stays_so_and_gains_no_ports(again):
    traced = tm.trace_module(ReadsBoth(), X)
    other = again(traced)
    assert other.inner.graph.bypassed and len(other.inner.graph.outputs) == len(traced.inner.graph.outputs)
    assert_same(other(X), ReadsBoth()(X))
    with pytest.raises(tm.GraphError, match="bypasses"), tm.edit(other) as edit:
        edit["inner"].output = 0


def test_a_file_lists_the_outputs_of_a_bypassed_graph_twice():
    traced = tm.trace_module(ReadsBoth(), X)
    places = traced.inner.graph.__getstate__()["outputs"]
    assert places[-1] == places[0] and len(places) == len(traced.inner.graph.outputs) + 1
    (call,) = [state for state in traced.graph.__getstate__()["exprs"] if state.get("graph") is not None]
    assert len(call["outputs"]) == len(places)
    assert tm.dumps(tm.loads(tm.dumps(traced))) == tm.dumps(traced)


@pytest.mark.parametrize("child", [tm.nn.ReLU(), tm.trace_module(tm.nn.Sequential(tm.nn.ReLU()), X)])
def test_a_bypassed_child_cannot_be_replaced(child):
    traced = tm.trace_module(ReadsBoth(), X)
    traced.inner = child
    with pytest.raises(tm.GraphError, match="cannot be replaced"):
        traced(X)


@pytest.mark.parametrize("again", COPIES[:3])
@pytest.mark.parametrize("name", ["routed", "mine", "routed: x", "traced: x"])
def test_an_added_port_keeps_that_fact_under_any_name(again, name):
    model = routed()
    (port,) = model[1].graph.added_ports
    port.name = name
    assert saved_names(model[1].graph)[2].startswith("routed")
    other = again(model)
    assert added_names(other) == added_names(model) == sorted(["routed", name])
    assert_same(other(X), np.tanh(np.tanh(np.maximum(X, 0)) + np.maximum(X, 0)))


@pytest.mark.parametrize("name", ["routed", "routed_experts"])
def test_a_port_of_the_original_is_not_taken_for_an_added_one_by_its_name(name):
    traced = tm.trace_module(Experts(), X)
    call = traced.graph.get_method_by_type("__call__", recursive=False).as_unique()
    call.outputs[-1].name = name
    assert not any(saved.startswith("routed") for saved in saved_names(traced.graph))
    for model in (traced, tm.loads(tm.dumps(traced))):
        assert model.graph.get_node_by_name(name).as_count() == 1
        with pytest.raises(tm.GraphError, match="bypasses"), tm.edit(model) as edit:
            edit["inner"].input = 0
