"""Whatever leaves the graph is guarded, or refused."""

import copy
import enum
import math
import pickle
import warnings

import numpy as np
import pytest

import tracedmodule as tm
from tests.against_numpy import assert_same, check, each, reloaded

X = np.arange(1, 25, dtype="f4").reshape(4, 6)
TABLE = np.arange(100.0)


@each(
    lambda x: x * 2 if x.shape[0] > 3 else x,
    lambda x: x * int(x.shape[0]),
    lambda x: x * float(len(x)),
    lambda x: [row * 2 for row in x],
    lambda x: x * sum(range(len(x))),
    lambda x: x * {4: 1, 2: 5}[len(x)],
    lambda x: (x, f"{x.shape[0]:03d}"),
    lambda x: (x, str(x.shape)),
    lambda x: (x, [0] * len(x)),
    lambda x: x * len(x).bit_length(),
    lambda x: x * np.float32(len(x)),
    lambda x: x * pickle.loads(pickle.dumps(len(x))),
    lambda x: TABLE[: len(x)],
    lambda x: x.tolist(),
    lambda x: x if x.shape == (4, 6) else -x,
)
def test_an_assumed_size_is_guarded(function):
    loaded = reloaded(tm.trace_module(function, X))
    assert_same(loaded(-X), function(-X))
    with pytest.raises(tm.GuardError, match=r"assumed .*x.shape\[0\].* at test_guards.py:\d+\. Trace again"):
        loaded(X[:2])


@each(
    lambda x: x if x[0, 0] > 0 else -x,
    lambda x: x * float(x[0, 0]),
    lambda x: x * TABLE[x.argmax()],
    lambda x: (x, f"{x.max():.1f}"),
    lambda x: x * (24 in x),
    lambda x: x * len({x[0, 0], np.float32(1)}),
    lambda x: x * max(x[0, 0], x[0, 1]),
    lambda x: x if np.allclose(x, abs(x)) else -x,
    lambda x: x * math.gamma(abs(x[0, 1] + 0.5)),
)
def test_an_assumed_value_is_guarded(function):
    loaded = reloaded(tm.trace_module(function, X))
    assert_same(loaded(X), function(X))
    with pytest.raises(tm.GuardError, match=r"computed from x.* at test_guards.py:\d+"):
        loaded(-X)


def test_a_branch_assumes_only_its_direction():
    traced = tm.trace_module(lambda x: x * 2 if x.sum() and len(x) > 1 else x, X)
    assert_same(traced(X[:2] - 99), (X[:2] - 99) * 2)


@each(
    lambda x: x / math.sqrt(x.shape[0]) + math.log(len(x), 2) + math.pow(len(x), 2) + math.ceil(len(x) / 3),
    lambda x: x * math.exp(x[0, 0]) + math.floor(x.max()) + math.prod(x.shape) + math.isnan(x.min()),
    lambda x: x - x.max().item() + (x.shape[0] > 2) * 3 + (len(x) << 2) + round(len(x) / 3) + 2 ** -len(x),
    lambda x: x[: min(len(x), 3)] * max(2, len(x), 3) * max([1, 2]) * min(-1, 2, key=abs),
    lambda x: (copy.copy(x), copy.deepcopy({"x": x}), print(x, x.shape)),
    lambda x: [isinstance(v, c) for v in (x, x.sum(), len(x), len(x) / 2) for c in (np.ndarray, np.floating, int)],
    lambda x: (x[x > 0].shape, np.isscalar(x.sum()), hasattr(x, "numpy"), x.dtype == np.float32, x is None),
)
def test_these_need_no_guard(function):
    check(function)


@each(
    lambda x: TABLE[x.astype(int)],
    lambda x: np.float64(x),
    lambda x: x * len(str(x)),
    lambda x: np.frombuffer(x, "f4"),
    lambda x: np.frombuffer(x.tobytes(), "f4"),
    lambda x: x == None,  # noqa: E711
    lambda x: np.vectorize(abs)(x),
    lambda x: np.unwrap(x),
    lambda x: np.sort(x.astype("U3")),
    lambda x: x + np.ma.masked_array(X, X > 3),
)
def test_an_escape_is_refused_at_its_line(function):
    with pytest.raises(tm.TraceError, match=f"test_guards.py:{function.__code__.co_firstlineno}: "):
        tm.trace_module(function, X)


@pytest.mark.parametrize(
    ("function", "named"),
    [
        (lambda x: np.unwrap(x), "np.unwrap"),
        (lambda x: np.spacing(x), "np.spacing"),
        (lambda x: np.add.reduceat(x, [0]), "np.add.reduceat"),
        (lambda x: np.pad(x, 1, "median"), "np.pad: mode='median'"),
        (lambda x: np.unique(x, axis=0), "np.unique: axis=0"),
        (lambda x: np.gradient(x, edge_order=2), "np.gradient.*edge_order"),
        (lambda x: x.ravel("K"), "ndarray.ravel: order='K'"),
        (lambda x: x.flags, "ndarray.flags"),
    ],
)
def test_an_unsupported_call_names_itself(function, named):
    with pytest.raises(tm.TraceError, match=f"{named}.*tm.wrap"):
        tm.trace_module(function, X)


@pytest.mark.parametrize("attempt", [lambda x: TABLE[x.astype(int)], lambda x: np.linalg.cholesky(-x[:, :4])])
def test_an_error_that_the_model_catches_is_refused(attempt):
    def function(x):
        try:
            attempt(x)
        except BaseException:
            return x
        return x

    with pytest.raises(tm.TraceError):
        tm.trace(function, (X,), check=False)


def test_an_unused_step_still_raises():
    def is_positive_definite(x):
        try:
            np.linalg.cholesky(x)
        except np.linalg.LinAlgError:
            return False
        return True

    traced = reloaded(tm.trace_module(is_positive_definite, np.eye(2)))
    with pytest.raises(tm.TracedModuleError):
        traced(-np.eye(2))


@pytest.mark.filterwarnings("default")
@pytest.mark.parametrize(
    "raising", [lambda: np.errstate(divide="raise"), lambda: warnings.catch_warnings(action="error")]
)
def test_raising_on_floating_point_errors_is_refused(raising):
    def function(x):
        with raising():
            return 1 / x

    with pytest.raises(tm.TraceError, match="errstate"):
        tm.trace_module(function, X)


@each(
    lambda x: x[3],
    lambda x: x.reshape(4, -1),
    lambda x: 1 / (len(x) - 1),
    lambda x: np.linalg.cholesky(np.eye(2) * (len(x) - 2)).diagonal(),
)
def test_a_step_that_is_only_tried_is_kept_like_a_guard(function):
    def model(x):
        try:
            function(x)
        except (IndexError, ValueError, ZeroDivisionError):
            return x
        return -x

    optimised = tm.extract(tm.optimize(reloaded(tm.trace_module(model, X))), "")
    assert_same(optimised(X), {"": -X})
    with pytest.raises((tm.TracedModuleError, ZeroDivisionError)):
        optimised(X[:1])


def test_other_unused_steps_are_dead_code():
    optimised = tm.optimize(tm.trace_module(lambda x: (x[3], -x)[1], X))
    assert_same(optimised(X[:1]), -X[:1])


def test_the_models_own_error_passes_through():
    with pytest.raises(ZeroDivisionError):
        tm.trace_module(lambda x: x * (1 / 0), X)


@pytest.mark.parametrize("zero", [0.0, -0.0])
def test_an_assumed_zero_has_a_sign(zero):
    def model(x):
        return x + (str(float(x[0])) == "0.0")

    x = np.full(2, zero)
    traced = reloaded(tm.trace_module(model, x))
    assert_same(traced(x), model(x))
    with pytest.raises(tm.GuardError):
        traced(-x)


def test_an_enum_member_is_not_given_back_as_something_else():
    class Choose(tm.nn.Module):
        def forward(self, x):
            return x + 1, enum.Enum("Mode", "FAST").FAST

    with pytest.raises(tm.TraceError, match=r"Mode\.FAST"):
        tm.trace_module(Choose(), np.ones(2))
    traced = reloaded(tm.trace_module(tm.nn.Sequential(Choose(), lambda pair: pair[0]), np.ones(2)))
    assert traced(np.ones(3)).tolist() == [2, 2, 2]
    with pytest.raises(tm.GuardError, match="on its own"):
        traced[0](np.ones(2))
