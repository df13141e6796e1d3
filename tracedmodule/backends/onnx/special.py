"""The error and gamma functions, which ONNX lacks, as series in float64."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tracedmodule.backends.onnx.graph import Value, tensor
from tracedmodule.backends.onnx.transcendental import in_float64
from tracedmodule.backends.onnx.translation import kernel
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT64

_BERNOULLI = {2: 1 / 6, 4: -1 / 30, 6: 1 / 42, 8: -1 / 30, 10: 5 / 66, 12: -691 / 2730, 14: 7 / 6}
_SHIFT = 10  # from here on, Stirling's series is exact in float64
_ERFC_END = 26.0  # a little further, erfc underflows


def _polynomial(coefficients: Sequence[Any], x: Value) -> Value:
    """The coefficients run from the constant up."""
    return functools.reduce(lambda total, coefficient: total * x + coefficient, reversed(coefficients))


@functools.cache
def _erfc_fit() -> np.polynomial.Polynomial:
    """`erfc(x) * exp(x**2) / t` for `t = 2 / (2 + x)`, in which it is smooth enough to interpolate."""

    def scaled(t: float) -> float:
        x = 2 / t - 2
        return math.erfc(x) * math.exp(x * x) / t

    fit = np.polynomial.Chebyshev.interpolate(np.vectorize(scaled), 24, [2 / (2 + _ERFC_END), 1])
    return fit.convert(fit.domain, np.polynomial.Polynomial)


def _scaled_erfc(x: Value) -> Value:
    """`erfc(x) * exp(x**2)`, for `x >= 0`."""
    t = 2 / (2 + x)
    offset, scale = map(float, _erfc_fit().mapparms())
    return t * _polynomial(_erfc_fit().coef.tolist(), offset + scale * t)


@kernel("erfc")
def erfc(x: Value) -> Value:
    x = tensor(x, FLOAT64)
    tail = _scaled_erfc(abs(x)) * F.exp(-x * x)
    return F.where(x < 0, 2 - tail, tail)


@in_float64("erf", "Erf")
def _erf(x: Value) -> Value:
    taylor = [2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1) for n in range(18)]
    return F.where(abs(x) < 1, x * _polynomial(taylor, x * x), 1 - F.erfc(x))


@kernel("erfinv")
def erfinv(x: Value) -> Value:
    """Newton's method on `log(erfc(y))`, from `erf(y)**2 ~ 1 - exp(-y**2 * 4 / pi)`."""
    x = tensor(x, FLOAT64)
    size, slope = abs(x), math.sqrt(math.pi) / 2
    y = slope * F.sqrt(-F.log1p(-size * size))
    for _ in range(4):
        scaled = _scaled_erfc(y)
        y = y + (F.log(scaled) - y * y - F.log1p(-size)) * scaled * slope
    near_zero = slope * size * _polynomial([1, math.pi / 12, 7 * math.pi**2 / 480], x * x)
    return F.copysign(F.where(size == 1, math.inf, F.where(size < 5e-3, near_zero, y)), x)


@kernel("lgamma")
def lgamma(x: Value) -> Value:
    x = tensor(x, FLOAT64)
    z = F.where(x < 0, 1 - x, x)
    far = z + _SHIFT
    series = _polynomial([b / (n * (n - 1)) for n, b in _BERNOULLI.items()], 1 / (far * far)) / far
    result = (far - 0.5) * F.log(far) - far + math.log(2 * math.pi) / 2 + series
    for step in range(_SHIFT):
        result = result - F.log(z + step)
    reflected = F.log(math.pi / abs(F.sin(math.pi * (x - F.round(x))))) - result
    return F.where(F.isinf(x), math.inf, F.where(x < 0, reflected, result))


@kernel("digamma")
def digamma(x: Value) -> Value:
    x = tensor(x, FLOAT64)
    z = F.where(x < 0, 1 - x, x)
    far = z + _SHIFT
    result = F.log(far) - 0.5 / far - _polynomial([0, *(b / n for n, b in _BERNOULLI.items())], 1 / (far * far))
    for step in range(_SHIFT):
        result = result - 1 / (z + step)
    fraction = x - F.round(x)
    return F.where(x < 0, F.where(fraction == 0, math.nan, result - math.pi / F.tan(math.pi * fraction)), result)
