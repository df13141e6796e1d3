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


def peak_bytes(traced, x):
    traced(x)
    tracemalloc.start()
    try:
        traced(x)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_chain_needs_one_array():
    assert peak_bytes(tm.trace_module(chain(10), X), X) < 1.5 * X.nbytes


def test_small_inputs_that_pick_from_a_large_weight_need_one_array_too():
    ids = np.arange(200)
    assert peak_bytes(tm.trace_module(lambda ids: chain(10)(np.take(WEIGHT, ids, 0)), ids), ids) < 1.5 * X.nbytes


def test_an_activation_writes_over_its_dead_input_and_no_other():
    def model(x):
        return tm.functional.gelu(x + 1), tm.functional.gelu(x, "tanh")

    x = weights(2000, 1000)
    traced, want = tm.trace_module(model, X), model(x)
    np.testing.assert_equal(traced(x), want)
    assert peak_bytes(tm.trace_module(lambda x: tm.functional.gelu(x + 1), X), x) < 1.5 * x.nbytes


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


def smooth(v):
    y = np.zeros_like(v)
    for i in range(1, len(v)):
        y[i] = y[i - 1] * 0.5 + v[i]
    return y


def scattered(v):
    y = np.zeros_like(v)
    for i in range(len(v)):
        y = tm.functional.index_put(y, [np.array([i, 0])], v[i], "add" if i % 2 else "replace")
        y = tm.functional.put_along_axis(y, np.full((1, v.shape[1]), i), y[:1], 0)
    return y


@pytest.mark.parametrize("backend", ["numpy", "torch"])
@pytest.mark.parametrize("fill", [smooth, scattered])
def test_writes_go_into_one_array(fill, backend):
    x = weights(40, 4000)
    traced = tm.trace_module(fill, x).with_backend(backend)
    np.testing.assert_allclose(traced(x), fill(x), rtol=1e-6)
    assert peak_bytes(traced, x) < 1.5 * x.nbytes


def test_the_profiler_times_the_plan_that_reuses_memory():
    traced = tm.trace_module(chain(10), X)
    with tm.profile():
        assert peak_bytes(traced, X) < 1.5 * X.nbytes


def random_writes(seed):
    """A model of views, sums and writes, whose values live for random lengths of time."""

    def model(x):
        rng, values = np.random.default_rng(seed), [x, x + 1]
        for _ in range(12):
            a, b = (values[i] for i in rng.integers(max(len(values) - 3, 0), len(values), 2))
            rows = rng.permutation(len(WEIGHT))[:5]
            choices = [
                lambda a=a: a.T,
                lambda a=a: tm.functional.sum(a, ()),
                lambda a=a: tm.functional.broadcast_to(a[0], X.shape),
                lambda a=a, b=b: a - b,
                lambda a=a, b=b: tm.functional.set_slice(a, b[:-1], [0], [1], [None], [1]),
                lambda a=a, b=b, rows=rows: tm.functional.index_put(a, [rows], b[:5], "add"),
            ]
            values.append(choices[rng.integers(len(choices))]())
        return values[-1], values[rng.integers(len(values))]

    return model


@pytest.mark.parametrize("backend", ["numpy", "torch"])
def test_random_writes_change_no_live_value(backend):
    for seed in range(25):
        x, model = X.copy(), random_writes(seed)
        first, second = tm.trace_module(model, X).with_backend(backend)(x)
        np.testing.assert_equal((first, second, x), (*model(X), X))
        assert first.flags.writeable and not (np.shares_memory(first, second) or np.shares_memory(first, x))
