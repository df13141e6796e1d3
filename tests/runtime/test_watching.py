import numpy as np
import pytest

import tracedmodule as tm
from tests.editing.checks import calls_of, reloaded
from tests.models import Net, X, assert_same, traced_net

F = tm.functional


def test_a_watch_point_in_a_child_keeps_its_own_copy_of_the_latest_value():
    traced, source = traced_net(), Net()
    inner, result = traced.blocks[1].graph.outputs[0], traced.graph.outputs[0]
    traced(X)
    traced.set_watch_points([inner, result])
    traced(X[:2])
    traced(X)["logits"][...] = 0
    assert_same(list(traced.watch_node_value.values()), [source.blocks[1](source.blocks[0](X)), source(X)["logits"]])
    traced.clear_watch_points()
    assert_same(traced(X), source(X))
    assert not traced.watch_node_value


def test_end_points_stop_the_run_after_the_guards_before_them_and_are_not_saved():
    def model(x):
        y = F.relu(x * int(x.shape[1]))
        return y + int(y.shape[0])

    traced = tm.trace_module(model, X)
    traced.set_end_points([calls_of(traced, F.relu)[0].outputs[0], traced.graph.inputs[1]])
    assert_same(traced(X[:2]), [np.maximum(X[:2] * 6, 0), X[:2]])
    with pytest.raises(tm.GuardError):
        traced(X[:, :2])
    assert_same(reloaded(traced)(X), model(X))
    traced.clear_end_points()
    assert_same(traced(X), model(X))


def test_a_node_that_the_model_does_not_compute_is_refused():
    traced = tm.trace_module(lambda x: F.tanh(F.relu(x)), X)
    for node in (traced_net().graph.outputs[0], traced.graph.inputs[0], "x"):
        with pytest.raises(tm.GraphError):
            traced.set_watch_points([node])
    (relu,) = calls_of(traced, F.relu)
    traced.set_end_points(relu.outputs[0])
    traced.graph.replace_node({relu.outputs[0]: relu.inputs[0]})
    traced.graph.compile()
    with pytest.raises(tm.GraphError, match="end point"):
        traced(X)
