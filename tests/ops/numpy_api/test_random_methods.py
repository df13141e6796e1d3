"""The methods of NumPy's generators give NumPy's types, shapes and distributions."""

import numpy as np
import pytest

import tracedmodule as tm
from tracedmodule.ops.generator import known_draws
from tracedmodule.ops.numpy_api import random

N = 4000
TABLE, ODDS = np.arange(12.0).reshape(3, 4), [0.1, 0, 0.9]


def call(name, *args, **kwargs):
    return name, args, kwargs


BOTH = [
    *(call(name) for name in ("random", "uniform", "normal", "standard_normal", "exponential", "gumbel")),
    *(call(name, N) for name in ("random", "standard_normal", "standard_exponential", "permutation")),
    *(call(name, 1, 2, N) for name in ("uniform", "normal", "laplace", "logistic", "gumbel")),
    call("lognormal", 0, 0.5, (2, N)),
    call("normal", np.zeros((N, 1), "f4"), [1, 2]),
    call("exponential", np.full(N, 3)),
    call("binomial", 5, 0.3, N),
    call("binomial", 1, np.full(N, 0.8)),
    call("binomial", 2, 0.5),
    call("choice", 7),
    call("choice", [2.5, 3.5]),
    call("choice", 7, (2, N)),
    call("choice", [4, 5, 6], N, p=ODDS),
    call("choice", 3, p=np.float32(ODDS)),
    call("choice", 3, 2, False, ODDS),
    call("choice", 2 * N, N, replace=False),
    call("permutation", TABLE),
]
NEW = [
    call("random", N, np.float32),
    call("standard_normal", dtype=np.float32),
    call("integers", 5),
    call("integers", -3, 3, N),
    call("integers", 256, size=N, dtype="uint8"),
    call("integers", 1, size=N, dtype=bool, endpoint=True),
    call("integers", 2**64, size=N, dtype="uint64"),
    call("integers", np.zeros(N, int), 4),
    call("choice", TABLE, N, axis=1),
    call("permutation", TABLE, axis=1),
    call("permuted", TABLE, axis=1),
    call("permuted", TABLE),
]
OLD = [call("rand"), call("rand", N, 2), call("randn", N), call("randint", 5), call("randint", 2, 9, N, "int16")]
CASES = [(np.random.default_rng, each) for each in BOTH + NEW] + [(np.random.RandomState, each) for each in BOTH + OLD]


@pytest.mark.parametrize(("make", "case"), CASES, ids=lambda each: each[0] if type(each) is tuple else each.__name__)
def test_a_method_draws_as_numpys_does(make, case):
    name, args, kwargs = case
    want = getattr(make(0), name)(*args, **kwargs)
    with known_draws():
        got = random.draw(make(0), name, args, kwargs)
    assert (np.shape(got), np.asarray(got).dtype) == (np.shape(want), np.asarray(want).dtype)
    assert (type(got) in (int, float)) == (type(want) in (int, float))
    if np.size(want) >= N:
        cuts = np.quantile(np.float64(want), np.linspace(0, 1, 21))
        shares = [np.mean(np.float64(each).reshape(-1, 1) <= cuts, 0) for each in (got, want)]
        np.testing.assert_allclose(*shares, atol=0.05)


def test_shuffle_works_in_place():
    x = np.arange(50)
    with known_draws():
        assert random.draw(np.random.default_rng(0), "shuffle", (x,), {}) is None
    assert sorted(x) == list(range(50)) != list(x)


@pytest.mark.parametrize(
    "case",
    [
        call("uniform", 2, 1),
        call("laplace", 0, -1),
        call("integers", 300, dtype="uint8"),
        call("choice", 3, 4, replace=False),
        call("choice", 3, 3, False, ODDS),
        call("choice", 2, p=[0.5, 0.6]),
        call("choice", 2, p=ODDS),
    ],
)
def test_what_numpy_refuses_is_refused(case):
    name, args, kwargs = case
    with pytest.raises(ValueError):
        getattr(np.random.default_rng(0), name)(*args, **kwargs)
    with pytest.raises(tm.TracedModuleError):
        random.draw(np.random.default_rng(0), name, args, kwargs)


def test_another_distribution_is_refused_by_name():
    with pytest.raises(tm.TraceError, match=r"Generator\.poisson"):
        random.draw(np.random.default_rng(0), "poisson", (), {})
