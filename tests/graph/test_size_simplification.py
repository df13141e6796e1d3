"""`simplify_sizes`, by the graphs that it leaves and against NumPy on other shapes."""

import itertools
import random

import numpy as np
import pytest

import tracedmodule as tm
from tests.editing.checks import module
from tests.graph.analysing import analyse
from tests.graph.test_dimension_analysis import value_in


def ones(*shape):
    return np.arange(np.prod(shape), dtype="float32").reshape(shape)


def ops(graph):
    return [expr.op.name for expr in graph.exprs(recursive=False) if getattr(expr, "op", None)]


def test_equal_sizes_share_one_expr():
    def forward(x):
        y = np.tanh(x).T
        return y / y.shape[1] + x.shape[0] * x.shape[1] - y.shape[0] * y.shape[1]

    traced = tm.trace_module(forward, ones(2, 3))
    assert (ops(traced.graph).count("size"), ops(traced.graph).count("size_math")) == (2, 1)
    np.testing.assert_allclose(traced(ones(4, 5)), forward(ones(4, 5)))


def test_only_the_guards_that_say_something_new_stay():
    def forward(x):
        a, b = x.shape
        assert a >= 0 and a * b == b * (a * b // b)
        assert a > 2
        assert a != 1 and np.tanh(x).shape[0] // 2 > 0
        return x + 1

    traced = tm.trace_module(forward, ones(4, 3))
    assert ops(traced.graph) == ["size", "size_math", "guard", "tanh", "add"]
    with pytest.raises(tm.GuardError):
        traced(ones(2, 3))


def test_a_guard_before_the_op_that_needs_it_stays():
    traced = tm.trace_module(lambda x, y: np.stack([x, y]) if len(x) == len(y) else x, ones(2), ones(2))
    with pytest.raises(tm.GuardError, match="assumed"):
        traced(ones(2), ones(3))


def test_views_that_change_nothing_go_and_those_that_check_a_size_stay():
    def forward(x, y):
        same = np.broadcast_to(x.reshape(x.shape), x.shape)[: len(x)]
        return same + 1, y.reshape(len(x)) + 1

    traced = tm.trace_module(forward, ones(2, 3), ones(2))
    assert ops(traced.graph) == ["size", "add", "reshape", "add"]
    with pytest.raises(tm.GuardError):
        traced(ones(2, 3), ones(3))


def test_a_child_keeps_a_guard_that_only_its_parent_proves():
    child = module(lambda self, x: x * (2 if len(x) > 1 else 3))
    traced = tm.trace_module(module(lambda self, x: self.child(x) if len(x) > 2 else x, child=child), ones(4))
    with pytest.raises(tm.GuardError):
        traced.child(ones(1))


def test_a_size_is_read_from_the_child_that_may_be_replaced():
    def forward(self, x):
        y = self.child(x / x.shape[2])
        return y / y.shape[2]

    model = module(forward, child=tm.nn.ReLU())
    traced = tm.trace_module(model, ones(1, 1, 4, 4))
    traced.child = model.child = tm.nn.MaxPool2d(2)
    np.testing.assert_allclose(traced(ones(1, 1, 6, 4)), model(ones(1, 1, 6, 4)))


STEPS = [
    lambda x, y, k: x + y,
    lambda x, y, k: x.T,
    lambda x, y, k: x @ y.T,
    lambda x, y, k: x[k:],
    lambda x, y, k: x[:, : -k - 1],
    lambda x, y, k: x[:: k - 3],
    lambda x, y, k: x[: len(y) - k],
    lambda x, y, k: x[-len(y) :],
    lambda x, y, k: x.reshape(-1, k + 1),
    lambda x, y, k: x.reshape(len(y), -1),
    lambda x, y, k: x.reshape(len(y) - k, x.shape[1]),
    lambda x, y, k: np.concatenate([x, y], k % 2),
    lambda x, y, k: np.broadcast_to(x, y.shape),
    lambda x, y, k: np.pad(x, ((0, -len(x) % (k + 1)), (k, 0))),
    lambda x, y, k: x.sum(k % 2, keepdims=True),
    lambda x, y, k: x[x.sum(1) > k],
    lambda x, y, k: x * len(y) + y.shape[1] // (k + 1),
    lambda x, y, k: x * 2 if len(x) > k else x - 1,
    lambda x, y, k: x * 2 if len(x) == len(y) else x - 1,
    lambda x, y, k: x * 2 if x.size % (k + 1) else x - 1,
    lambda x, y, k: x * 2 if x.shape[1] <= len(y) else x - 1,
]


def random_program(rng, example):
    """A function of two matrices, of steps that the example gets through."""
    steps = []

    def program(x, y):
        values = [x, y]
        for step, first, second, k in steps:
            values.append(step(values[first], values[second], k))
        return values[2:]

    while len(steps) < 7:
        steps.append(
            (rng.choice(STEPS), rng.randrange(len(steps) + 2), rng.randrange(len(steps) + 2), rng.randrange(3))
        )
        try:
            program(*example)
        except ValueError:
            steps.pop()
    return program


@pytest.mark.parametrize("seed", range(20))
def test_random_programs_keep_their_answers_and_have_the_sizes_that_the_analysis_says(seed):
    rng = random.Random(seed)
    example = ones(rng.choice([2, 4]), 4), ones(rng.choice([1, 4]), 4)
    program = random_program(rng, example)
    traced = tm.trace_module(program, *example)
    analysis = analyse(traced.graph)
    for rows, columns, other in itertools.product(range(6), (0, 1, 4, 6), (0, 1, 4, 5)):
        x, y = ones(rows, columns), ones(other, rng.choice([1, columns, columns]))
        try:
            results = traced(x, y)
        except tm.GuardError:
            continue
        for node, result, expected in zip(traced.graph.outputs, results, program(x, y), strict=True):
            np.testing.assert_array_equal(result, expected, strict=True)
            for axis, size in enumerate(expected.shape):
                assert value_in(analysis, analysis.size(node, axis), {"x": x, "y": y}) in (None, size)
