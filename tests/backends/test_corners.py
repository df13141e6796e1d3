"""Infinities and huge values have one answer on every backend and processor. None is taken from a library's kernel."""

import math

import numpy as np
import pytest

from tests.backends.corners import LIMITS
from tracedmodule import functional as F
from tracedmodule.testing.op_suite import Case

pytestmark = pytest.mark.parametrize("backend", ["numpy", "torch", "onnxruntime"])
REPEATS = 23  # enough to reach both a vectorised loop and its tail


def assert_gives(backend, op, operands, expected, dtype="float32", **attributes):
    pytest.importorskip(backend)
    tensors = [np.tile(np.array(values, dtype), REPEATS) for values in operands]
    model = Case(op.name, op, op.bind(tuple(tensors), attributes)).module().with_backend(backend)
    np.testing.assert_allclose(model(*tensors)[0], np.tile(np.array(expected, dtype), REPEATS), rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", LIMITS)
def test_infinities_and_nan(backend, name, dtype):
    assert_gives(backend, getattr(F, name), [[-math.inf, math.inf, math.nan]], [*LIMITS[name], math.nan], dtype)


@pytest.mark.parametrize("approximate", ["none", "tanh"])
def test_gelu_far_from_zero(backend, approximate):
    large = [50, 1e19, 3e38]
    x, expected = [*large, math.inf, -math.inf, *np.negative(large)], [*large, math.inf, math.nan, 0, 0, 0]
    assert_gives(backend, F.gelu, [x], expected, approximate=approximate)


@pytest.mark.parametrize("op", [F.fmod, F.remainder])
def test_modulo_whose_quotient_overflows(backend, op):
    x, y = 2.0**120, 3 * 2.0**-20
    assert_gives(backend, op, [[x], [y]], [x % y])


@pytest.mark.parametrize(("size", "pixel"), [((1,), 1), ((41,), 1), ((41, 1), 0)])
def test_a_sample_between_two_pixels(backend, size, pixel):
    """These are torch's choices on a processor with fused multiply-add."""
    pytest.importorskip(backend)
    x = np.arange(2, dtype="float32").reshape(1, 1, 2, *size[1:])
    model = Case("resize", F.resize, F.resize.bind((x, size, "nearest_exact"), {})).module().with_backend(backend)
    assert model(x)[0].ravel()[size[0] // 2] == pixel
