"""Special functions that follow from our ops. Each is computed in float64 and rounded once."""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracedmodule.aten.dtypes import cast, dtype_of, float_type, wide
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT64, INT64, as_dtype

Function = Callable[..., Any]

# From here on, an asymptotic series of this many terms is exact in float64, and up to here a power series is.
_FAR, _ASYMPTOTIC_TERMS, _POWER_TERMS = 20.0, 20, 40


def _special(names: str) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        adapter(names)(lambda x: cast(function(cast(x, FLOAT64)), float_type(x)))
        return function

    return register


def _series(x: Any, ratios: Sequence[float]) -> Any:
    """The polynomial that starts with 1, and in which each coefficient is the one before times its ratio."""
    *coefficients, total = itertools.accumulate(ratios, operator.mul, initial=1.0)
    for coefficient in reversed(coefficients):
        total = F.add(F.multiply(total, x), coefficient)
    return total


@_special("special_erfcx prims::erfcx")
def erfcx(x: Any) -> Any:
    square = F.multiply(x, x)
    tail = _series(F.divide(1, square), [0.5 - k for k in range(1, _ASYMPTOTIC_TERMS)])
    far = F.divide(tail, F.multiply(x, math.sqrt(math.pi)))
    return F.where(F.greater(x, _FAR), far, F.multiply(F.exp(square), F.erfc(x)))


@_special("special_ndtr")
def ndtr(x: Any) -> Any:
    return F.multiply(F.erfc(F.multiply(x, -math.sqrt(0.5))), 0.5)


@_special("special_log_ndtr")
def log_ndtr(x: Any) -> Any:
    scaled = F.multiply(x, -math.sqrt(0.5))
    tail = F.subtract(F.log(F.multiply(erfcx(scaled), 0.5)), F.multiply(scaled, scaled))
    return F.where(F.less(x, -1), tail, F.log1p(F.negative(ndtr(F.negative(x)))))


@adapter("mvlgamma special_multigammaln")
def multivariate_lgamma(x: Any, order: int) -> Any:
    terms = F.lgamma(F.subtract(F.expand_dims(cast(x, FLOAT64), -1), F.arange(0, order / 2, 0.5, FLOAT64)))
    return cast(F.add(F.sum(terms, -1), order * (order - 1) * math.log(math.pi) / 4), float_type(x))


@_special("special_ndtri prims::ndtri")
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


def _scaled_bessel_i(order: int, x: Any) -> Any:
    """`exp(-abs(x))` times the modified Bessel function of order 0 or 1."""
    size = F.abs(x)
    near = _series(F.multiply(x, x), [1 / (4 * k * (k + order)) for k in range(1, _POWER_TERMS)])
    near = F.multiply(F.multiply(near, F.power(F.divide(size, 2), order)), F.exp(F.negative(size)))
    ratios = [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, _ASYMPTOTIC_TERMS)]
    far = F.divide(_series(F.divide(1, size), ratios), F.sqrt(F.multiply(size, 2 * math.pi)))
    value = F.where(F.greater(size, _FAR), far, near)
    return F.copysign(value, x) if order else value


def bessel_i(order: int, x: Any) -> Any:
    # torch's exponential overflows in the result's own dtype, a little before the function does.
    x = cast(x, float_type(x))
    growth = F.exp(F.abs(cast(x, wide(dtype_of(x)))))
    return cast(F.multiply(_scaled_bessel_i(order, cast(x, FLOAT64)), cast(growth, FLOAT64)), dtype_of(x))


adapter("i0 special_i0 special_modified_bessel_i0 prims::bessel_i0")(functools.partial(bessel_i, 0))
adapter("special_i1 special_modified_bessel_i1 prims::bessel_i1")(functools.partial(bessel_i, 1))
_special("special_i0e prims::bessel_i0e")(functools.partial(_scaled_bessel_i, 0))
_special("special_i1e prims::bessel_i1e")(functools.partial(_scaled_bessel_i, 1))


@_special("special_spherical_bessel_j0 prims::spherical_bessel_j0")
def spherical_bessel_j0(x: Any) -> Any:
    return F.where(F.equal(x, 0), 1, F.where(F.isinf(x), 0, F.divide(F.sin(x), x)))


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
