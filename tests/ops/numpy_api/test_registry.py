"""The same adapters serve the Nodes of an edit, which have no values."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.against_numpy import assert_same, reloaded

X = np.arange(24, dtype="f4").reshape(4, 6)


def test_nodes_take_numpy_calls():
    def change(x):
        return np.median(np.pad(x[::-1, [0, 2]], 1), axis=1).reshape(x.shape[0] + 2, 1) / x.size

    traced = reloaded(tm.trace_module(np.tanh, X))
    (output,) = traced.graph.outputs
    with traced.graph.insert_exprs():
        new = change(output)
    traced.graph.reset_outputs(new)
    assert_same(traced(X[:3]), change(np.tanh(X[:3])))


def test_an_unsupported_call_in_an_edit_is_a_graph_error():
    graph = tm.trace_module(np.tanh, X).graph
    with pytest.raises(tm.GraphError, match=r"np\.unwrap.*tm\.wrap"), graph.insert_exprs():
        np.unwrap(graph.outputs[0])
