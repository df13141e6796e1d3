"""The ops that draw: their distributions, and what they refuse."""

import numpy as np
import pytest

import tracedmodule as tm
from tests import random_models
from tracedmodule.errors import OpError
from tracedmodule.ops.generator import known_draws

F = tm.functional


def test_draws_follow_their_distributions():
    with known_draws():
        random_models.check_distributions(random_models.every_draw(np.zeros(20_000, "f4")))


@pytest.mark.parametrize("dtype", ["int64", "uint64"])
def test_integers_span_a_whole_dtype(dtype):
    limits = np.iinfo(dtype)
    with known_draws():
        found = F.random_integers(np.array(limits.min, dtype), np.array(limits.max, dtype), [1000])
        bounded = F.random_integers(np.array([0, 10], dtype), np.array([1, 10], dtype), [100, 2])
    assert found.dtype == dtype and 400 < (found > limits.max // 2 + limits.min // 2).sum() < 600
    assert [set(column) for column in bounded.T] == [{0, 1}, {10}]


@pytest.mark.parametrize("count", range(1, 10))
def test_a_certain_category_is_found_at_every_place(count):
    assert (F.random_categorical(np.eye(count) * 1e308, 3) == np.arange(count)[:, None]).all()


def test_no_draws_and_one_draw():
    assert {len(each) for each in random_models.every_draw(np.zeros(0, "f4")).values()} == {0}
    assert F.random_uniform(2.0, 2.0, []).tolist() == 2


@pytest.mark.parametrize(
    "draw",
    [
        lambda x: F.random_uniform(x, x + np.inf, [2]),
        lambda x: F.random_normal(x, x - 1, [2]),
        lambda x: F.random_normal(x, x, [F.size(x, 0) - 1]),
        lambda x: F.random_exponential(x - 1, [2]),
        lambda x: F.random_integers(F.astype(x, "int64"), -1, [2]),
        lambda x: F.random_bernoulli(x + 1.5, [2]),
        lambda x: F.random_bernoulli(x * np.nan, [2]),
        lambda x: F.random_categorical(x),
        lambda x: F.random_categorical(x + np.float32([2, -1])),
        lambda x: F.random_categorical(x + np.inf),
        lambda x: F.random_categorical(x + 1, 3, replace=False),
        lambda x: F.random_permutation(F.size(x, 0) - 3),
    ],
)
def test_arguments_that_have_no_distribution_are_refused(draw):
    with pytest.raises(tm.GuardError, match="random_"):
        random_models.recorded(draw)(np.zeros(2, "f4"))


def test_parameters_must_fit_the_shape():
    with pytest.raises(OpError, match="random_normal"):
        F.random_normal(np.zeros(3), 1.0, [2])
