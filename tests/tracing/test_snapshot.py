"""Randomness and writes that a graph cannot follow are refused at their line, and the model is left as it was."""

import random
from random import gauss

import numpy as np
import pytest

import tracedmodule as tm
from tests.against_numpy import assert_same, check, each

X = np.zeros((4, 6), "f4")  # with which no draw shows in the answer
GENERATOR, LEGACY, PYTHONS = np.random.default_rng(0), np.random.RandomState(0), random.Random(0)


def refused_at(function, offset, message):
    return pytest.raises(
        tm.TraceError, match=f"test_snapshot.py:{function.__code__.co_firstlineno + offset}: .*{message}"
    )


@each(
    lambda x: x * np.random.rand(),
    lambda x: x * np.random.default_rng().random(),
    lambda x: x * random.random(),
    lambda x: x * gauss(0, 1),
    lambda x: x * GENERATOR.standard_normal(x.shape),
    lambda x: x * LEGACY.rand(),
    lambda x: x * PYTHONS.random(),
)
def test_randomness_is_refused(function):
    before = GENERATOR.bit_generator.state
    with refused_at(function, 0, "draws random numbers"):
        tm.trace(function, (X,), check=False)
    assert GENERATOR.bit_generator.state == before


def test_a_generator_out_of_reach_is_found_by_the_replay():
    with pytest.raises(tm.TraceError, match="may be random"):
        tm.trace_module(lambda x: x + np.random.RandomState().rand(9, 1, 1), X)


def test_a_generator_seeded_inside_the_model_is_a_constant():
    check(lambda x: x * np.random.default_rng(3).random())


class Plain:
    def __init__(self):
        self.count, self.seen, self.weights = 0, [], [np.ones(6, "f4")]


class Stateful(Plain, tm.nn.Module):
    pass


def appends(self, x):
    self.seen.append(x)
    return x / len(self.seen)


def makes_objects(self, x):
    self.count = object()
    return x * (self.seen.append(self.count) or len(self.seen))


@pytest.mark.parametrize("base", [Plain, Stateful])
@pytest.mark.parametrize("method", [appends, makes_objects])
def test_state_that_cannot_be_followed_is_refused_and_undone(base, method):
    model = type("Model", (base,), {"run": method})()
    with pytest.raises(tm.TraceError, match=r"test_snapshot.py:\d+: the model writes to self\.(seen|count)"):
        tm.trace(model.run, (X,), check=False)
    assert_same(vars(model), vars(Plain()))


def test_a_write_to_a_container_among_the_arguments_is_refused():
    def function(x, cache):
        cache["x"] = x
        return x

    cache = {}
    with refused_at(function, 1, "writes to cache"):
        tm.trace_module(function, X, cache)
    assert not cache


def test_training_mode_is_refused():
    model = tm.nn.Sequential(tm.nn.ReLU())
    model.training = True
    with pytest.raises(tm.TraceError, match="training mode"):
        tm.trace_module(model, X)
