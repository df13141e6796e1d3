import numpy as np

import tracedmodule as tm
from tests.editing.checks import calls_of, reloaded
from tests.models import Net, X, assert_same, traced_net
from tracedmodule.editing.model_diff import module_outputs

F = tm.functional


def test_module_outputs_come_in_the_order_that_calls_end():
    outputs = module_outputs(traced_net(), (X,), {})
    assert [output[:2] for output in outputs[-3:]] == [("blocks.0.project", 1), ("blocks.0", 1), ("", 0)]
    assert_same([outputs[1].value, outputs[-1].value], [Net().blocks[0](X), Net()(X)])


def test_equal_models_do_not_differ():
    found = tm.diff(traced_net(), reloaded(traced_net()), X)
    assert not found and found.first_difference is None
    assert str(found) == "structure: the same\nweights: the same\noutputs: the same"


def test_a_changed_weight_is_found_within_the_tolerance_or_not():
    a, b = traced_net(), traced_net()
    b.load_state_dict({"blocks.1.scale": a.blocks[1].scale + np.float32([0.01, 0, 0, 0, 0, 0])}, strict=False)
    found = tm.diff(a, b, x=X)
    assert (found.structure, found.first_difference) == ({}, "blocks.1")
    assert found.weights == {"blocks.1.scale": "1 of 6 values differ, by up to 0.01"}
    assert tm.diff(a, b, X, tolerance=0.1).first_difference is None
    assert "not compared" in str(tm.diff(a, b))


def test_changed_graphs_and_children_are_found():
    a, b = traced_net(), traced_net()
    tanh = calls_of(b, F.tanh)[1]
    with tanh.top_graph.insert_exprs():
        tanh.top_graph.replace_node({tanh.outputs[0]: tm.nn.PReLU()(tanh.inputs[0])})
    found = tm.diff(a, b, X)
    assert list(found.structure) == ["blocks.1", "blocks.1.prelu"] and "tanh" in found.structure["blocks.1"]
    assert (found.weights, found.first_difference) == ({"blocks.1.prelu.weight": "added"}, "blocks.1")


def test_a_changed_constant_is_a_change_of_the_model_itself():
    a, b = (tm.trace_module(lambda x, n=n: x + np.full(6, n, "f4"), X) for n in (1, 2))
    found = tm.diff(a, b, X)
    assert list(found.structure) == [""] and found.first_difference == ""


def test_a_flat_model_is_compared_where_both_make_calls():
    assert tm.diff(traced_net(), traced_net().flatten(), X).first_difference is None
