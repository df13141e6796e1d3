"""What only looks like a pattern of ONNX Runtime's optimiser keeps its own answer."""

import numpy as np
import pytest

import tracedmodule as tm
from tests.backends.onnx.running import each_way
from tests.models import weights

F = tm.functional
X, GAIN, BIAS = weights(2, 6, 6), weights(6, seed=1), weights(6, seed=2)
IMAGE, KERNEL = weights(1, 16, 6, 6), weights(16, 16, 3, 3, seed=1)
EXTREMES = np.array([[np.nan, np.inf, -np.inf, 0, 1, -6], [1e-40, 3e38, -3e38, -20, 20, 2]], "f4")
UNBOUNDED = np.where(np.arange(16) % 2, np.inf, 1).astype("f4").reshape(16, 1, 1)


def mean(x, axis=-1):
    return x.mean(axis, keepdims=True)


def scaled(x, power=2, axis=-1, eps=1e-5):
    return x / np.sqrt(mean(x**power, axis) + eps) * GAIN


def padded(x):
    return F.pad(x, (0, 0, 1, 1), (0, 0, 1, 1))


LOOK_ALIKES = {
    "LayerNorm of mean - x": (lambda x: scaled(mean(x) - x) + BIAS, X),
    "LayerNorm with a fourth power": (lambda x: scaled(x - mean(x), 4) + BIAS, X),
    "LayerNorm along two different axes": (lambda x: scaled(x - mean(x, 1)) + BIAS, X),
    "LayerNorm with a vector for epsilon": (lambda x: scaled(x - mean(x), eps=abs(BIAS)) + BIAS, X),
    "RMS norm with a fourth power": (lambda x: scaled(x, 4), X),
    "a residual before a LayerNorm of two axes": (lambda x: F.layer_norm(x + x * x, X[0], X[1], axis=1), X),
    "GELU that overflows": (lambda x: x * (1 + F.erf(x / 2**0.5)) * 0.5, EXTREMES),
    "GELU of two inputs": (lambda x: 0.5 * (x + 1) * (1 + np.tanh(0.7978846 * (x + 0.044715 * x**3))), X),
    "scales that keep a product finite": (lambda x: (x / 1e20) @ (x / 1e20).mT, X * 1e20),
    "scales whose product underflows": (lambda x: (x * 1e-30) @ (x * 1e-20).mT * 1e30, X * 1e25),
    "a product of infinities": (lambda x: (x / 0) @ X[0], X),
    "a convolution times infinity": (lambda x: F.conv(x, KERNEL) * np.inf, IMAGE),
    "some channels times infinity": (lambda x: F.conv(x, KERNEL) * UNBOUNDED, IMAGE),
    "a reciprocal that overflows": (lambda x: (1 / x) * (x * 2), EXTREMES),
    "a reciprocal that adds an axis": (lambda x: (np.ones((1, 1, 1, 1), "f4") / x) * (x + 1), X),
    "zeros before max_pool": (lambda x: F.max_pool(padded(-abs(x)), 2), IMAGE),
    "zeros before avg_pool": (lambda x: F.avg_pool(padded(x), 3, 1, 1, count_include_pad=False), IMAGE),
    "relu before a negative bound": (lambda x: F.clip(F.relu(x), None, -1), EXTREMES),
}


@each_way
@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_look_alike(run, name):
    model, x = LOOK_ALIKES[name]
    with np.errstate(all="ignore"):
        traced, want = tm.trace(model, (x,), dynamic_shapes=({0: "batch"},), check=False), model(x)
    np.testing.assert_allclose(run(traced, x), want, 1e-4, 1e-4, strict=True)


@each_way
def test_a_linear_layer_after_a_recurrent_cell_in_a_loop(run):
    gates, hidden = weights(18, 6) / 9, weights(2, 6)

    def step(state, row):
        _, state = F.gru(row[None], state, gates, gates)
        return state, F.linear(state, gates, gates[:, 0].copy())

    def model(steps):
        return tm.scan(step, hidden, steps)[1]

    steps = weights(5, 2, 6)
    np.testing.assert_allclose(run(tm.trace_module(model, steps), steps), model(steps), 1e-4, 1e-4)
