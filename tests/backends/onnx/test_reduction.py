"""Long sums on ONNX Runtime, whose own operators add one term at a time in float32."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.backends.onnx.running import each_way, on_backend

F = tm.functional
LONG = 1 << 20
ROW = np.tile(np.array([0.1, 0.7], "f4"), LONG // 2)


def standardised(x):
    return (x - x.mean()) / np.sqrt(x.var() + 1e-5)


# Each has its shape, and its answer for the row in float64.
EXACT = {
    "sum": (lambda x: F.sum(x, 1), (1, LONG), np.sum),
    "sum of a column": (lambda x: F.sum(x, 0), (LONG, 1), np.sum),
    "mean": (F.mean, (1024, 1024), np.mean),
    "var": (lambda x: F.var(x + 3) * 100, (LONG,), lambda x: x.var() * 100),
    "logsumexp": (lambda x: F.logsumexp(x, 0) - 14, (LONG, 1), lambda x: np.log(np.exp(x).sum()) - 14),
    "softmax": (lambda x: F.softmax(x, 0), (LONG, 1), lambda x: np.exp(x) / np.exp(x).sum()),
    "log_softmax": (lambda x: F.exp(F.log_softmax(x)), (LONG,), lambda x: np.exp(x) / np.exp(x).sum()),
    "layer_norm": (lambda x: F.layer_norm(x, x * 0 + 1), (LONG,), standardised),
    "group_norm": (F.group_norm, (1, 2, LONG // 2), standardised),
    "rms_norm": (F.rms_norm, (LONG,), lambda x: x / np.sqrt((x * x).mean() + 1e-6)),
    "global pool": (lambda x: F.adaptive_avg_pool(x, 1), (1, 1, 1024, 1024), np.mean),
    "adaptive pool": (lambda x: F.adaptive_avg_pool(x, (2, 1)), (1, 1, LONG // 2, 2), np.mean),
    "avg_pool": (lambda x: F.avg_pool(x, 1024), (1, 1, 1024, 1024), np.mean),
}


@each_way
@pytest.mark.parametrize("name", EXACT)
def test_a_long_sum_does_not_drift(run, name):
    model, shape, exact = EXACT[name]
    x = ROW.reshape(shape)
    traced = tm.trace(model, (x,), dynamic_shapes=(every_axis(x),), check=False)
    np.testing.assert_allclose(run(traced, x).ravel(), exact(ROW.astype("f8")), rtol=2e-5)


def every_axis(x):
    return {axis: f"size{axis}" for axis in range(x.ndim)}


@pytest.mark.parametrize(
    ("shape", "axis"), [((-1, 2), 0), ((2, -1, 2), 1), ((-1, 2, 4), (0, 2)), ((512, -1, 2), (0, 1))]
)
def test_a_sum_along_outer_axes_rounds_as_numpys(shape, axis):
    x = ROW.reshape(shape)
    traced = tm.trace_module(lambda x: x.sum(axis), x[:4, :2])
    np.testing.assert_allclose(on_backend(traced, x), x.sum(axis), rtol=2e-5)


@pytest.mark.parametrize("length", [1, 2, 3, 64, 65, 100_000])
def test_a_running_maximum_of_any_length(length):
    x = np.random.default_rng(length).standard_normal((2, length), "f4")
    x[1, length // 2] = np.nan
    traced = tm.trace_module(F.cummax, np.ones((2, 3), "f4"))
    np.testing.assert_array_equal(on_backend(traced, x), np.maximum.accumulate(x, 1))
