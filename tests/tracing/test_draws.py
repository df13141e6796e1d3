"""Tracing NumPy models with `random=True`."""

import pickle

import numpy as np
import pytest
from numpy.random import standard_normal

import tracedmodule as tm
from tracedmodule.testing.golden import GoldenModel

F = tm.functional
X, LARGE = np.zeros((4, 3)), np.zeros((20_000, 3))
SHARED = np.random.default_rng(1)


class Noisy(tm.nn.Module):
    def __init__(self, rng):
        super().__init__()
        self.rng = rng

    def forward(self, x):
        return x + self.rng.normal(0, 1, x.shape)


def shuffled(x):
    rows = np.arange(len(x) * 3.0).reshape(-1, 3)
    SHARED.shuffle(rows)
    return (rows / rows.size - 0.5) * 12**0.5


# Each gives numbers of mean 0 and variance 1.
MODELS = {
    "a global function": lambda x: x + np.random.randn(*x.shape),
    "an imported function": lambda x: x + standard_normal(x.shape),
    "a global generator": lambda x: SHARED.normal(x),
    "a new generator": lambda x: np.random.default_rng().choice([-1.0, 1.0], x.shape),
    "an attribute": Noisy(np.random.default_rng(2)),
    "a RandomState": Noisy(np.random.RandomState(2)),
    "in a child": tm.nn.Sequential(Noisy(np.random.default_rng(2))),
    "an op": lambda x: F.random_normal(0.0, 1.0, x.shape),
    "in place": shuffled,
}


@pytest.mark.parametrize("name", MODELS)
def test_draws_need_the_option_and_follow_their_distribution(name):
    with pytest.raises(tm.TraceError, match="random=True"):
        tm.trace(MODELS[name], (X,))
    before = pickle.dumps((np.random.get_state(), SHARED))
    traced = tm.loads(tm.dumps(tm.trace(MODELS[name], (X,), random=True)))
    assert pickle.dumps((np.random.get_state(), SHARED)) == before and type(SHARED) is np.random.Generator
    tm.seed(traced, 0)
    first, second = traced(LARGE), traced(LARGE)
    assert abs(first.mean()) < 0.03 and abs(first.std() - 1) < 0.03 and not np.array_equal(first, second)


@pytest.mark.parametrize("draw", [lambda: np.random.rand(3), np.random.rand, lambda: F.random_uniform(0.0, 1.0, [3])])
def test_a_draw_that_reads_no_input_is_not_frozen(draw):
    traced = tm.trace(lambda x: x + draw(), (X,), random=True)
    assert not np.array_equal(traced(X), traced(X))


def test_a_generator_that_the_model_seeds_gives_constants():
    def model(x):
        return x + np.random.default_rng(5).random(3)

    np.testing.assert_array_equal(tm.trace(model, (X,), random=True)(X), model(X))


def test_a_python_branch_on_a_draw_is_a_guard():
    traced = tm.trace(lambda x: x + 1 if np.random.rand() < 0.5 else x - 1, (X,), random=True)
    tm.seed(traced, 0)
    with pytest.raises(tm.GuardError):
        [traced(X) for _ in range(40)]


def test_a_loop_draws_in_each_pass():
    def walk(steps):
        return tm.scan(lambda place, step: (place + SHARED.normal(step),) * 2, steps[0], steps)[1]

    traced = tm.trace(walk, (X,), random=True)
    tm.seed(traced, 0)
    assert abs(np.diff(traced(LARGE[:2000]), axis=0).std() - 1) < 0.1


def test_a_trace_can_be_added_to_a_model_that_draws():
    model = Noisy(np.random.default_rng(0))
    traced = tm.add_trace(tm.trace(model, (X,), random=True), model, X[0])
    assert not np.array_equal(traced(X[0]), traced(X[0]))


@pytest.mark.parametrize(
    "model", [lambda x: x + SHARED.poisson(), lambda x: x + np.random.gamma(1), lambda x: np.random.seed(0) or x]
)
def test_other_uses_of_a_generator_are_refused(model):
    with pytest.raises(tm.TraceError):
        tm.trace(model, (X,), random=True)


def test_the_testing_kit_takes_a_traced_model_that_draws(tmp_path):
    traced = tm.trace(MODELS["an attribute"], (X,), random=True)
    tm.testing.assert_round_trip(traced, X, further_inputs=[(X[:2],)])
    for update in (True, False):
        GoldenModel(tmp_path / "noisy", update)(traced, X)
