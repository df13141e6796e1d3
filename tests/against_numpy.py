"""Trace NumPy code at one shape, and compare the loaded file with NumPy itself at others."""

import inspect
import warnings

import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule.runtime.comparison import difference

SIZES = ((4, 6), (4, 6), (1, 6), (7, 6), (3, 12))


def examples(function, sizes=SIZES):
    """For each size, arguments by their names: x and y are float32 matrices, v a vector, i integers and so on."""
    rng = np.random.default_rng(0)
    makers = {
        "x": lambda r, c: rng.standard_normal((r, c), dtype="f4"),
        "y": lambda r, c: rng.standard_normal((r, c), dtype="f4"),
        "v": lambda r, c: rng.standard_normal(c, dtype="f4"),
        "t": lambda r, c: rng.standard_normal((r, 3, c)),
        "i": lambda r, c: rng.integers(0, c, (r, c), dtype="i4"),
        "z": lambda r, c: (rng.standard_normal((r, c)) + 1j * rng.standard_normal((r, c))).astype("c8"),
        "s": lambda r, c: rng.standard_normal((c, c)) + 5 * np.eye(c),
        "holes": lambda r, c: np.where(rng.random((r, c)) < 0.3, np.nan, rng.standard_normal((r, c))).astype("f4"),
    }
    return [[makers[name](*size) for name in inspect.signature(function).parameters] for size in sizes]


def reloaded(traced):
    return tm.loads(tm.dumps(traced))


def assert_same(got, want):
    assert difference(got, want) is None


def check(function, sizes=SIZES):
    """The file traced at the first size gives NumPy's answer at all of them."""
    first, *others = examples(function, sizes)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        loaded = reloaded(tm.trace_module(function, *first))
        for args in others:
            assert_same(loaded(*args), function(*args))


def each(*functions):
    """Run a test on each of these one-line functions, named by its source."""
    texts = [inspect.getsource(function).strip().removeprefix("lambda ").rstrip(",")[:90] for function in functions]
    return pytest.mark.parametrize("function", functions, ids=texts)


def written(array, key, value):
    """A copy of the array after an assignment, which a lambda cannot hold."""
    array = array.copy()
    array[key] = value
    return array


def after(array, change):
    """A copy of the array after `change` has written to it."""
    array = array.copy()
    change(array)
    return array
