"""Special functions that follow from our ops. Each is computed in float64 and rounded once."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracedmodule.aten.dtypes import as_tensor, cast, dtype_of, float_type, wide
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT64, INT64, as_dtype
from tracedmodule.ops.rules import require

Function = Callable[..., Any]

# From here on, an asymptotic series of this many terms is exact in float64.
_FAR, _ASYMPTOTIC_TERMS = 20.0, 20
_ZETA_TERMS = 12
_BERNOULLI = (1 / 6, -1 / 30, 1 / 42, -1 / 30, 5 / 66, -691 / 2730, 7 / 6, -3617 / 510)  # the even ones, from B2


def special(names: str) -> Callable[[Function], Function]:
    """Register a function of one tensor of float64."""

    def register(function: Function) -> Function:
        adapter(names)(lambda x: cast(function(cast(x, FLOAT64)), float_type(x)))
        return function

    return register


def series(x: Any, ratios: Sequence[float]) -> Any:
    """The polynomial that starts with 1, and in which each coefficient is the one before times its ratio."""
    return polynomial(x, list(itertools.accumulate(ratios, operator.mul, initial=1.0)))


def polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The coefficients start with the constant."""
    *lower, total = map(float, coefficients)
    for coefficient in reversed(lower):
        total = F.add(F.multiply(total, x), coefficient)
    return total


@special("special_erfcx prims::erfcx")
def erfcx(x: Any) -> Any:
    square = F.multiply(x, x)
    tail = series(F.divide(1, square), [0.5 - k for k in range(1, _ASYMPTOTIC_TERMS)])
    far = F.divide(tail, F.multiply(x, math.sqrt(math.pi)))
    return F.where(F.greater(x, _FAR), far, F.multiply(F.exp(square), F.erfc(x)))


@special("special_ndtr")
def ndtr(x: Any) -> Any:
    return F.multiply(F.erfc(F.multiply(x, -math.sqrt(0.5))), 0.5)


@special("special_log_ndtr")
def log_ndtr(x: Any) -> Any:
    scaled = F.multiply(x, -math.sqrt(0.5))
    tail = F.subtract(F.log(F.multiply(erfcx(scaled), 0.5)), F.multiply(scaled, scaled))
    return F.where(F.less(x, -1), tail, F.log1p(F.negative(ndtr(F.negative(x)))))


@adapter("mvlgamma special_multigammaln")
def multivariate_lgamma(x: Any, order: int) -> Any:
    terms = F.lgamma(F.subtract(F.expand_dims(cast(x, FLOAT64), -1), F.arange(0, order / 2, 0.5, FLOAT64)))
    return cast(F.add(F.sum(terms, -1), order * (order - 1) * math.log(math.pi) / 4), float_type(x))


@special("special_ndtri prims::ndtri")
def ndtri(p: Any) -> Any:
    # `2 * p - 1` loses a small p, so its quantile comes from Newton's method on the logarithm of erfc.
    log_p = F.log(F.multiply(p, 2))
    root = F.sqrt(F.negative(log_p))
    for _ in range(4):
        scaled = erfcx(root)
        excess = F.subtract(F.subtract(F.log(scaled), F.multiply(root, root)), log_p)
        root = F.add(root, F.multiply(F.multiply(excess, scaled), math.sqrt(math.pi) / 2))
    is_small = F.bitwise_and(F.not_equal(p, 0), F.less(p, 1e-3))
    return F.multiply(F.where(is_small, F.negative(root), F.erfinv(F.subtract(F.multiply(p, 2), 1))), math.sqrt(2))


def _zeta(power: Any, start: Any) -> Any:
    """The sum of `(start + k) ** -power`: its first terms, and Euler and Maclaurin's formula for the rest."""
    total, minus = 0, F.negative(power)
    for k in range(_ZETA_TERMS):
        total = F.add(total, F.power(F.add(start, k), minus))
    edge = F.add(start, _ZETA_TERMS)
    rest, slope = F.add(F.divide(edge, F.subtract(power, 1)), 0.5), F.divide(power, edge)
    for k, bernoulli in enumerate(_BERNOULLI, 1):
        rest = F.add(rest, F.multiply(slope, bernoulli / math.factorial(2 * k)))
        slope = F.multiply(slope, F.divide(F.add(power, 2 * k - 1), edge))
        slope = F.multiply(slope, F.divide(F.add(power, 2 * k), edge))
    return F.add(total, F.multiply(rest, F.power(edge, minus)))


@adapter("special_zeta prims::zeta")
def zeta(power: Any, start: Any) -> Any:
    dtype = float_type(power, start)
    power, start = (as_tensor(cast(operand, dtype), FLOAT64) for operand in (power, start))
    # Terms of a negative start, which only a whole power allows, are a difference of two sums from positive starts.
    fraction, is_whole = F.remainder(start, 1), F.equal(power, F.floor(power))
    mirrored = F.subtract(_zeta(power, F.subtract(1, fraction)), _zeta(power, F.subtract(1, start)))
    reflected = F.add(_zeta(power, fraction), F.multiply(F.power(-1, power), mirrored))
    reflected = F.where(F.equal(fraction, 0), math.inf, F.where(is_whole, reflected, math.nan))
    value = F.where(F.less_equal(start, 0), reflected, _zeta(power, start))
    return cast(F.where(F.equal(power, 1), math.inf, F.where(F.less(power, 1), math.nan, value)), dtype)


@adapter("polygamma special_polygamma")
def polygamma(order: int, x: Any) -> Any:
    require(order >= 0, "the order must not be negative")
    x = cast(x, float_type(x))
    if order == 0:
        return F.digamma(x)
    if order == 1:
        return _trigamma(x)
    factor = (-1) ** (order + 1) * float(math.factorial(order))
    return cast(F.multiply(zeta(order + 1, cast(x, FLOAT64)), factor), dtype_of(x))


def _trigamma(x: Any) -> Any:
    """torch reflects with a sine in the dtype of `x`, so it is large, and not infinite, at negative integers."""
    inner = cast(x, wide(dtype_of(x)))
    sine, is_reflected = cast(F.sin(F.multiply(inner, math.pi)), FLOAT64), F.less(x, 0.5)
    exact = cast(x, FLOAT64)
    value = _zeta(as_tensor(2, FLOAT64), F.where(is_reflected, F.subtract(1, exact), exact))
    reflected = F.subtract(F.divide(math.pi**2, F.multiply(sine, sine)), value)
    return cast(F.where(is_reflected, reflected, value), dtype_of(x))


@adapter("frexp.Tensor prims::frexp")
def frexp(x: Any) -> Any:
    exact, info = cast(x, FLOAT64), np.finfo(FLOAT64)
    # A subnormal number has no exponent to read until it is scaled up.
    shift = F.multiply(cast(F.less(F.abs(exact), float(info.tiny)), INT64), info.nmant)
    bits = F.bitcast(F.multiply(exact, F.power(2, cast(shift, FLOAT64))), INT64)
    field, bias = (2**info.nexp - 1) << info.nmant, -info.minexp
    exponent = F.subtract(F.right_shift(F.bitwise_and(bits, field), info.nmant), F.add(shift, bias))
    mantissa = F.bitcast(F.bitwise_or(F.bitwise_and(bits, ~field), bias << info.nmant), FLOAT64)
    has_exponent = F.bitwise_and(F.not_equal(exact, 0), F.less(F.abs(exact), math.inf))
    exponent = cast(F.where(has_exponent, exponent, 0), as_dtype("int32"))
    return F.where(has_exponent, cast(mantissa, dtype_of(x)), x), exponent
