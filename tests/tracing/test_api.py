"""Signatures, `dynamic_shapes`, `add_trace` and the checkers."""

import collections
import dataclasses
import functools
import itertools

import numpy as np
import pytest

import tracedmodule as tm
from tests.against_numpy import assert_same, reloaded
from tracedmodule.ops import numpy_api

X = np.arange(24, dtype="f4").reshape(4, 6)
Pair = collections.namedtuple("Pair", "first second")


@dataclasses.dataclass(frozen=True)
class Batch:
    pair: Pair
    scale: float

    def total(self):
        return (self.pair.first + self.pair.second) * self.scale


def test_arguments_keep_their_classes_and_plain_ones_are_guarded():
    def model(batch, *more, axis=0):
        return {"sum": batch.total().sum(axis), "more": Pair(*more), "rows": len(batch.pair.first)}

    loaded = reloaded(tm.trace_module(model, Batch(Pair(X, X), 2.0), X, np.float32(1)))
    args = Batch(Pair(X[:2], -X[:1]), 2.0), X[1:], np.float32(5)
    assert_same(loaded(*args), model(*args))
    with pytest.raises(tm.GuardError, match="axis is 1"):
        loaded(*args, axis=1)
    with pytest.raises(tm.GuardError, match=r"batch.scale is 3.0"):
        loaded(Batch(Pair(X, X), 3.0), *args[1:])


@tm.register_supported_type(name="tests.Box")
class Box:
    def __init__(self, content):
        self.content = content


def test_a_registered_type_goes_in_and_comes_back():
    got = reloaded(tm.trace_module(lambda box: Box(box.content * 2), Box(X)))(Box(X[:1]))
    assert type(got) is Box
    assert_same(got.content, X[:1] * 2)


def test_the_order_of_keys_is_guarded_only_if_the_model_could_see_it():
    example, swapped = {"a": X, "b": X}, {"b": X, "a": -X}
    assert_same(tm.trace_module(lambda d: d["a"] - d["b"], example)(swapped), X * -2)
    with pytest.raises(tm.GuardError):
        tm.trace_module(lambda d: np.stack(list(d.values())), example)(swapped)
    with pytest.raises(tm.GuardError):
        tm.trace_module(lambda **d: np.stack(list(d.values())), **example)(**swapped)


@pytest.mark.parametrize("model", [np.tanh, np.cumsum, functools.partial(np.sum, axis=0), tm.functional.relu])
def test_any_callable_is_a_model(model):
    assert_same(reloaded(tm.trace_module(model, X.astype(">f4")))(X[:2]), model(X[:2]))


@pytest.mark.parametrize("spec", [{"x": {0: "n"}, "rest": {"y": {-2: "n"}}}, (["n", None], {"y": ("n", 6)})])
def test_dynamic_shapes_fixes_the_other_sizes_and_ties_names(spec):
    traced = tm.trace(lambda x, rest: x + rest["y"] * int(x.shape[1]), (X, {"y": X}), dynamic_shapes=spec)
    assert [node.shape for node in traced.graph.inputs[1:]] == [(None, 6), (None, 6)]
    assert_same(traced(X[:2], {"y": X[:2]}), X[:2] * 7)
    with pytest.raises(tm.GuardError, match=r"rest\['y'\].shape\[0\] == x.shape\[0\]"):
        traced(X[:2], {"y": X[:1]})


@pytest.mark.parametrize("spec", [{"z": {0: "n"}}, {"x": {2: "n"}}, {"x": {0: "n", 1: "n"}}, {"x": "n"}])
def test_a_wrong_dynamic_shapes_is_refused(spec):
    with pytest.raises(tm.TraceError, match="dynamic_shapes"):
        tm.trace(lambda x: x, (X,), dynamic_shapes=spec)


class Codec(tm.nn.Module):
    def __init__(self):
        self.parts, self.shift = [tm.nn.Sequential(tm.nn.Linear(6, 2))], np.ones(2, "f4")

    def encode(self, x):
        return self.parts[0](x) + self.shift

    def forward(self, x):
        return self.encode(x) if len(x) > 1 else x


def test_add_trace_shares_the_weights_and_adds_branches():
    model = Codec()
    traced = tm.trace_module(model, X)
    tm.add_trace(traced, model.encode, X)
    tm.add_trace(traced, model, X[:1])
    loaded = reloaded(traced)
    model.shift = model.shift * 5
    loaded.load_state_dict(model.state_dict())
    assert_same([loaded(X), loaded(X[:1]), loaded.encode(X[:1])], [model(X), X[:1], model.encode(X[:1])])


def test_a_failed_add_trace_changes_nothing():
    traced = tm.trace_module(Codec(), X)
    before, other = tm.dumps(traced), Codec()
    other.shift = other.shift * 9
    with pytest.raises(tm.TraceError):
        tm.add_trace(traced, other.encode, X)
    assert tm.dumps(traced) == before


def test_a_trace_that_an_earlier_one_would_hide_is_refused():
    with pytest.raises(tm.TraceError, match="earlier trace"):
        tm.add_trace(tm.trace_module(np.sin, X), np.cos, X)


def test_the_replay_can_be_switched_off():
    calls = itertools.count()
    with pytest.raises(tm.TraceError, match="does not give the original model's answer"):
        tm.trace_module(lambda x: x + next(calls), X)
    with tm.disable_default_checker():
        assert_same(tm.trace_module(lambda x: x + next(calls), X)(X), X + 2)


def test_the_expr_checker_names_the_first_wrong_step(monkeypatch):
    monkeypatch.setitem(numpy_api.FUNCTIONS, np.cumsum, lambda a, axis: tm.functional.sin(a))
    with tm.enable_expr_checker():
        tm.trace_module(lambda x: np.median(x.T[::2] * len(x)), X)
        with pytest.raises(tm.TraceError, match=r"sin\(.*for cumsum, is off by"):
            tm.trace_module(lambda x: np.cumsum(x + 1, 0) * 0, X)


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        y = x + 0
        view = y
        for _ in range(1500):
            view = view.T
            view += 1
        return x + 1

    assert_same(tm.trace_module(chain, X)(X), X + 1)


def test_add_trace_keeps_the_dynamic_scalars():
    def model(x, gain=None):
        return x if gain is None else x * gain

    traced = tm.trace(model, (np.ones(2), 2.0), dynamic_scalars=["gain"])
    tm.add_trace(traced, model, np.ones((2, 2)), gain=3.0)
    tm.add_trace(traced, model, np.ones(2))
    assert (traced(np.ones((1, 1)), 5.0).tolist(), traced(np.ones(1)).tolist()) == ([[5]], [1])
