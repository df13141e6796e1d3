"""The special functions that NumPy lacks: the error function's family, with GELU, and the gamma function's."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.parts import blockwise
from tracedmodule.ops.dtypes import FLOAT32, FLOAT64, Array

# The normal distribution function is 1 / (1 + exp(x * P(x * x))). These are P's coefficients, from the constant up:
# a fit that is good to float32's rounding, and the usual "tanh" approximation, which has exactly this form.
_NORMAL = (-1.59576845, -0.0726685673, 6.62599705e-5, 1.10480323e-4, -7.93821982e-6, 2.66892869e-7, -3.61123398e-9)
_NORMAL_TANH = (-math.sqrt(8 / math.pi), -0.044715 * math.sqrt(8 / math.pi))
# The same fit, rescaled so that erf(x) is tanh(x * P(x * x)).
_ERF = tuple(-c * 2 ** (n - 0.5) for n, c in enumerate(_NORMAL))
# A least-squares fit of erfc(x) * exp(x * x) as t * P(t), for t = 2.5 / (2.5 + x) and x from 0 to 10.5.
_ERFC = (
    0.225644036,
    0.226271479,
    0.203142795,
    0.188376922,
    0.09176519,
    0.0702815803,
    0.0996741873,
    -0.148007708,
    0.0428515903,
)
# B(2n) / 2n for the Bernoulli numbers B, in the asymptotic series of digamma.
_DIGAMMA = (1 / 12, -1 / 120, 1 / 252, -1 / 240, 1 / 132, -691 / 32760, 1 / 12)


def _polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """`P(x)`, in a fresh array."""
    result: Array = np.multiply(x, coefficients[-1], out=np.empty_like(x))
    for coefficient in coefficients[-2:0:-1]:
        result += coefficient
        result *= x
    result += coefficients[0]
    return result


def _odd_polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """`x * P(x * x)`, in a fresh array."""
    result = _polynomial(x * x, coefficients)
    result *= x
    return result


def _each(function: Callable[[float], float], x: Array) -> Array:
    """A function of the `math` module on each element: slow, and good to float64."""
    return np.fromiter(map(function, x.ravel().data), x.dtype, x.size).reshape(x.shape)


@kernel("erf")
@blockwise
def erf(x: Array) -> Any:
    if x.dtype != FLOAT32:
        return _each(math.erf, x)
    result = _odd_polynomial(x, _ERF)
    return np.tanh(result, out=result)


@kernel("erfc")
@blockwise
def erfc(x: Array) -> Any:
    if x.dtype != FLOAT32:
        return _each(math.erfc, x)
    t = 2.5 / (2.5 + np.abs(x))
    tail = _polynomial(t, _ERFC) * t * np.exp(-np.square(x, dtype=FLOAT64)).astype(FLOAT32)
    return np.copysign(tail, x) + np.signbit(x) * np.float32(2)


@kernel("gelu")
@blockwise
def gelu(x: Array, approximate: str) -> Any:
    if approximate == "none" and x.dtype != FLOAT32:
        return x * 0.5 * erfc(x * -math.sqrt(0.5))
    divisor = _odd_polynomial(x, _NORMAL if approximate == "none" else _NORMAL_TANH)
    np.exp(divisor, out=divisor)
    divisor += 1
    return np.divide(x, divisor, out=divisor)


@kernel("erfinv")
@blockwise
def erfinv(x: Array) -> Any:
    target = np.abs(x).astype(FLOAT64)
    # Winitzki's closed form is good to three digits, and each of Halley's steps triples them.
    log = np.log1p(-target * target)
    middle = 2 / (math.pi * 0.147) + log / 2
    root = np.sqrt(np.sqrt(middle * middle - log / 0.147) - middle)
    for _ in range(3):
        miss = np.where(target < 0.5, erf(root) - target, (1 - target) - erfc(root))
        step = miss * np.exp(root * root) * (math.sqrt(math.pi) / 2)
        root = root - step / (1 + root * step)
    return np.copysign(np.where(target == 1, np.inf, root), x).astype(x.dtype)


def _lgamma(number: float) -> float:
    try:
        return math.lgamma(number)
    except (ValueError, OverflowError):  # a pole, or too large
        return math.inf


@kernel("lgamma")
def lgamma(x: Array) -> Array:
    return _each(_lgamma, x)


@kernel("digamma")
@blockwise
def digamma(x: Array) -> Any:
    wide = x.astype(FLOAT64)
    positive = np.where(wide < 0, 1 - wide, wide)
    far = positive + 10  # where the series has converged; the recurrence leads back
    result = np.log(far) - (0.5 + _odd_polynomial(1 / far, _DIGAMMA)) / far
    for offset in range(9, 0, -1):
        result -= 1 / (positive + offset)
    result -= 1 / positive  # apart, since adding 0 would lose the sign of -0.0
    fraction = wide - np.rint(wide)
    reflection = np.where(fraction == 0, np.nan, math.pi / np.tan(math.pi * fraction))
    return np.where(wide < 0, result - reflection, result).astype(x.dtype)
