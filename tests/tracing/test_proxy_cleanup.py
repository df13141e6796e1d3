"""A trace leaves the caches and variables round a model fit for the original's own use."""

import functools

import numpy as np
import pytest

import tracedmodule as tm
from tests.against_numpy import assert_same

X = np.ones((4, 6), "f4")


def test_caches_are_left_with_real_values():
    memoised, table, offset = functools.cache(lambda n: np.tri(n, 6)), {}, None

    def model(x):
        nonlocal offset
        if offset is None:
            offset = np.ones(6)
        if x.shape not in table:
            table[x.shape] = np.eye(*x.shape)
        return tm.functional.add(x * table[x.shape] + offset, memoised(len(x)))

    for _ in range(2):
        traced = tm.trace_module(model, X)
        assert_same((traced(X * 2), model(X * 2)), (np.eye(4, 6) * 2 + 1 + np.tri(4, 6),) * 2)
        with pytest.raises(tm.GuardError):
            traced(X[:1])
    assert [type(value) for value in (offset, memoised(4), table[4, 6], *next(iter(table)))] == [np.ndarray] * 3 + [
        int
    ] * 2


def test_a_mask_left_where_no_walk_finds_it_still_acts_as_an_array():
    kept = []
    tm.trace_module(lambda x: kept.append(np.tri(len(x))), X)
    assert_same(kept[0] * 2, np.tri(4) * 2)


def test_state_in_a_closure_is_refused_and_put_back():
    state, total = {"h": X}, X

    def model(x):
        nonlocal total
        state["h"], state["last"], total = state["h"] + x, x, total + x
        return total

    with pytest.raises(tm.TraceError, match="after its trace has ended"):
        tm.trace_module(model, X)
    assert_same((state, total), ({"h": X}, X))
