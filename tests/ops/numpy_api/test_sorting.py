"""The adapters of `numpy_api/sorting.py`, against NumPy."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.against_numpy import after, assert_same, check, each


@each(
    lambda holes, i: (np.sort(holes), np.sort(i, None), i.argsort(0, kind="stable"), np.lexsort((i[0], i[-1] // 2))),
    lambda x: (after(x, lambda a: a.sort(0)), np.partition(x, 2)[:, 2], np.sort(np.argpartition(x, -2)[:, -2:])),
    lambda x, v: (np.searchsorted(np.sort(v), x), np.searchsorted([0, 1], x, "right")),
    lambda v: v.searchsorted(0, sorter=v.argsort()),
    lambda x: (np.digitize(x, [-1, 0, 1]), np.digitize(x.round(), [1, 0, -1], right=True)),
    lambda x: np.digitize(x.round(), [1, 0]),
    lambda i, holes: (np.isin(i, [1, 3]), np.isin(i, i[0, :2], invert=True), np.isin(holes, holes[0])),
    lambda i, v: (np.bincount(i[0]), np.bincount(i[0], v, minlength=20), np.bincount(i[i > 99])),
    lambda x: (np.histogram(x, 4), np.histogram(x, [-1, 0, 2], weights=x), np.histogram(x, 3, (-1, 1), density=True)),
    lambda i: (np.unique(i), np.unique(i, True, True, True)),
    lambda i, holes: (np.unique(holes, return_counts=True), np.unique(i[i > 99])),
    lambda t, i: (np.median(t), np.median(t, 0), np.median(t, (0, 2), keepdims=True), np.median(i, 1)),
    lambda holes: (np.median(holes, 0), np.nanmedian(holes, 0)),
    lambda holes: (np.quantile(holes, 0.5, 0), np.nanpercentile(holes, [10, 60])),
    lambda x: (np.quantile(x, 0.3), np.percentile(x, [5, 100], 1, keepdims=True)),
    lambda i: np.quantile(i, 0.4, 0, method="lower"),
    lambda x: (np.quantile(x, 0.3, method="midpoint"), np.quantile(x, 0.77, 1, method="nearest")),
    lambda x: np.percentile(x, 50, 0),
)
def test_gives_numpys_answer_at_other_sizes(function):
    check(function)


@each(
    lambda v: np.quantile(v, [0, 0.1, 0.2, 0.5, 0.8, 0.9, 1]),
    lambda v: np.quantile(v, [0.1, 0.25, 0.75, 0.9], method="midpoint"),
    lambda v: np.interp(np.arange(-1, 5, 0.5), np.arange(len(v)), v),
    lambda v: np.interp(np.arange(-1, 5, 0.5), np.sort(v), np.arange(len(v))),
)
def test_gives_numpys_answer_among_infinities(function):
    traced, v = tm.trace_module(function, np.arange(4.0)), np.array([-np.inf, 1, 2, np.inf, 3])
    with np.errstate(invalid="ignore"):
        assert_same(traced(v), function(v))


@each(
    lambda v: np.digitize([1.0], v),
    lambda v: np.histogram(v, 3),
    lambda v: np.histogram(np.arange(len(v)), [0, 1, 9], weights=v),
    lambda v: np.convolve([1.0], v),
)
def test_a_nan_that_would_give_another_answer_is_refused(function):
    traced = tm.trace_module(function, np.arange(4.0))
    with pytest.raises(tm.GuardError):
        traced(np.array([0, np.nan, 2]))


@pytest.mark.parametrize(("count", "weights"), [(0, 0), (3, 1)])
def test_bincount_refuses_weights_for_nothing_or_of_another_length(count, weights):
    traced = tm.trace_module(lambda i, w: np.bincount(i, w), np.arange(2), np.ones(2))
    with pytest.raises(tm.GuardError, match="bincount"):
        traced(np.arange(count), np.ones(weights))
