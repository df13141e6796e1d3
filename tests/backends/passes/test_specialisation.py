"""A repeated shape does no arithmetic on sizes, and loses no check."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.models import weights
from tracedmodule.backends.passes.specialisation import specialise
from tracedmodule.runtime.lowering import lower

REPEATS = 30


def halves(x):
    y = x[:, None] * np.ones(2, "f4")
    return (y.reshape(len(y) // 2, -1) / len(y), len(y) + 1) if len(y) % 2 == 0 else None


def test_only_a_size_that_is_a_result_is_left():
    program = specialise(lower(tm.trace_module(halves, weights(4)).graph), [(6,)])
    assert [step.op.name for step in program.steps if step.op.host] == ["size_math"]


def test_shapes_that_come_and_go_keep_their_answers_and_guards():
    traced = tm.trace_module(halves, weights(4))
    for length in (6, 8, 6):
        for seed in range(REPEATS):
            np.testing.assert_equal(traced(weights(length, seed=seed)), halves(weights(length, seed=seed)))
    for _ in range(2 * REPEATS):
        with pytest.raises(tm.GuardError):
            traced(weights(5))


def test_sizes_and_guards_that_depend_on_values_stay():
    def model(x):
        chosen = x[x > 0]
        return chosen / len(chosen) if len(chosen) > 1 and x[0] < 5 else None

    traced = tm.trace_module(model, np.arange(4.0))
    for seed in range(REPEATS):
        x = weights(40, seed=seed).astype("f8")
        np.testing.assert_array_equal(traced(x), model(x))
    for x in (np.zeros(40), np.full(40, 9.0)):
        with pytest.raises(tm.GuardError):
            traced(x)


def test_a_size_passes_into_a_loop_and_a_branch():
    def model(x):
        _, total = tm.while_loop(lambda i, y: i < len(x), lambda i, y: (i + 1, y + x), (0, x))
        return tm.cond(len(x) > 3, lambda y: y * len(x), lambda y: -y, (total,))

    traced = tm.trace_module(model, weights(4))
    for length in [5] * REPEATS + [2] * REPEATS:
        np.testing.assert_array_equal(traced(weights(length)), model(weights(length)))
