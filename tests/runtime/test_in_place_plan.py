"""Writing over dead inputs saves memory, and changes no result."""

import tracemalloc

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import chain, weights
from tracedmodule.ops.table import OPS
from tracedmodule.testing.op_suite import cases

X, WEIGHT = weights(200, 200), weights(200, 200, seed=1)
same = tm.wrap(lambda x: x, name="tests.in_place.same")

MODELS = {
    "an input or a weight": lambda x: (x + 1, np.negative(WEIGHT) + x, x.T + 1),
    "a value that is read again": lambda x: (y := x + 1) * 2 + y,
    "a value that is also a result": lambda x: (y := x + 1, y * 2),
    "a value with a view": lambda x: (y := x + 1).T + y * 2,
    "a value that user code returned": lambda x: same(y := x + 1) + y * 2,
    "a smaller operand": lambda x: (x + 1) * np.stack([x, x]),
    "another dtype": lambda x: (x + 1) > 0,
    "both operands": lambda x: (y := x + 1) * y,
    "the second operand": lambda x: x - (x + 1),
}


@pytest.mark.parametrize("name", MODELS)
def test_result_is_numpys(name):
    x, traced = X.copy(), tm.trace_module(MODELS[name], X)
    for _ in range(2):
        np.testing.assert_equal(traced(x), MODELS[name](X))
    np.testing.assert_array_equal(x, X)


def test_chain_needs_one_array():
    traced = tm.trace_module(chain(10), X)
    traced(X)
    tracemalloc.start()
    try:
        traced(X)
        assert tracemalloc.get_traced_memory()[1] < 1.5 * X.nbytes
    finally:
        tracemalloc.stop()


def test_observers_and_watch_points_keep_their_values():
    traced, seen = tm.trace_module(chain(2), X), []
    with tm.observe(seen.append, scopes={"op"}, needs_outputs=True):
        traced(X)
    (node,) = traced.graph.get_method_by_type("__add__").as_list()[0].outputs
    traced.set_watch_points(node)
    traced(X)
    np.testing.assert_equal([seen[0].outputs[0], traced.watch_node_value[node]], [X + 1] * 2)


def test_numpy_kernels_keep_their_promise_of_fresh_memory():
    for case in (case for op in OPS.values() if not (op.host or op.view) for case in cases(op)):
        assert not any(np.shares_memory(y, x) for y in case.expected() for x in case.inputs()), case
