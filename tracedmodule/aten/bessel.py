"""Bessel functions of orders 0 and 1, in float64: a power series near 0, and Hankel's expansion far from it."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

import numpy as np

from tracedmodule.aten.dtypes import cast, dtype_of, float_type, wide
from tracedmodule.aten.registry import adapter
from tracedmodule.aten.special import polynomial, series, special
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT64

# From here on, an asymptotic series of this many terms is exact in float64, and up to here a power series is.
_FAR, _ASYMPTOTIC_TERMS, _POWER_TERMS = 20.0, 20, 40
# The terms of the functions that oscillate cancel, so their power series ends sooner. Both series reach 1e-11 there.
_FAR_FOR_WAVES = 12.0
_NODES = 32  # of the integral for K


def _hankel_ratios(order: int) -> list[float]:
    return [((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) for k in range(1, _ASYMPTOTIC_TERMS)]


def _first_kind(order: int, sign: int, x: Any) -> Any:
    """The power series of I for a `sign` of 1, and of J for -1."""
    terms = series(F.multiply(x, x), [sign / (4 * k * (k + order)) for k in range(1, _POWER_TERMS)])
    return F.multiply(terms, F.divide(x, 2)) if order else terms


def _second_kind(order: int, sign: int, x: Any) -> Any:
    """The power series of `(-1) ** (order + 1) * K` for a `sign` of 1, and of `pi / 2 * Y` for -1."""
    digammas = list(itertools.accumulate((1 / k for k in range(1, _POWER_TERMS + 1)), initial=-np.euler_gamma))
    factors = [(sign / 4) ** k / math.factorial(k) / math.factorial(k + order) for k in range(_POWER_TERMS)]
    rest = polynomial(F.multiply(x, x), [f * (digammas[k] + digammas[k + order]) / 2 for k, f in enumerate(factors)])
    leading = F.multiply(F.log(F.divide(x, 2)), _first_kind(order, sign, x))
    if order == 0:
        return F.subtract(leading, rest)
    value = F.add(F.subtract(leading, F.multiply(rest, F.divide(x, 2))), F.divide(sign, x))
    return F.where(F.equal(x, 0), sign * math.inf, value)


def _scaled_i(order: int, x: Any) -> Any:
    """`exp(-abs(x))` times the modified Bessel function of the first kind."""
    size = F.abs(x)
    near = F.multiply(_first_kind(order, 1, size), F.exp(F.negative(size)))
    far = F.divide(series(F.divide(1, size), _hankel_ratios(order)), F.sqrt(F.multiply(size, 2 * math.pi)))
    value = F.where(F.greater(size, _FAR), far, near)
    return F.copysign(value, x) if order else value


def bessel_i(order: int, x: Any) -> Any:
    # torch's exponential overflows in the result's own dtype, a little before the function does.
    x = cast(x, float_type(x))
    growth = F.exp(F.abs(cast(x, wide(dtype_of(x)))))
    return cast(F.multiply(_scaled_i(order, cast(x, FLOAT64)), cast(growth, FLOAT64)), dtype_of(x))


def _wave(order: int, x: Any) -> Any:
    """`J + iY` far from 0."""
    amplitude = series(F.complex(F.multiply(x, 0), F.divide(-1, x)), _hankel_ratios(order))
    turned = F.multiply(F.multiply(F.complex(F.cos(x), F.sin(x)), amplitude), (1 - 1j) * (-1j) ** order)
    return F.divide(turned, F.sqrt(F.multiply(x, math.pi)))


def _bessel_j(order: int, x: Any) -> Any:
    far = F.real(_wave(order, F.abs(x)))
    far = F.multiply(far, F.sign(x)) if order else far
    return F.where(F.greater(F.abs(x), _FAR_FOR_WAVES), far, _first_kind(order, -1, x))


def _bessel_y(order: int, x: Any) -> Any:
    near = F.multiply(_second_kind(order, -1, x), 2 / math.pi)
    return F.where(F.greater(x, _FAR_FOR_WAVES), F.imag(_wave(order, x)), near)


def _scaled_k(order: int, x: Any) -> Any:
    """`exp(x) * K`. Past 1 it is the integral of `exp(-x * (cosh(t) - 1)) * cosh(order * t)`, by trapezoids."""
    step = F.multiply(F.arcsinh(F.sqrt(F.divide(20, x))), 2 / _NODES)  # up to where the integrand is exp(-40)
    total: Any = 0.5
    for node in range(1, _NODES):
        half = F.sinh(F.multiply(step, node / 2))
        rise = F.multiply(F.multiply(half, half), 2)
        height = F.exp(F.negative(F.multiply(x, rise)))
        total = F.add(total, F.multiply(height, F.add(rise, 1)) if order else height)
    near = F.multiply(F.multiply(_second_kind(order, 1, x), F.exp(x)), 1 if order else -1)
    return F.where(F.greater(x, 1), F.where(F.isinf(x), 0, F.multiply(total, step)), near)


def _bessel_k(order: int, x: Any) -> Any:
    return F.multiply(_scaled_k(order, x), F.exp(F.negative(x)))


adapter("i0")(functools.partial(bessel_i, 0))
for _order in (0, 1):
    _names = f"special_i{_order} special_modified_bessel_i{_order} prims::bessel_i{_order}"
    adapter(_names)(functools.partial(bessel_i, _order))
    special(f"special_i{_order}e prims::bessel_i{_order}e")(functools.partial(_scaled_i, _order))
    special(f"special_bessel_j{_order} prims::bessel_j{_order}")(functools.partial(_bessel_j, _order))
    special(f"special_bessel_y{_order}")(functools.partial(_bessel_y, _order))
    special(f"special_modified_bessel_k{_order}")(functools.partial(_bessel_k, _order))
    special(f"special_scaled_modified_bessel_k{_order}")(functools.partial(_scaled_k, _order))


@special("special_spherical_bessel_j0 prims::spherical_bessel_j0")
def spherical_bessel_j0(x: Any) -> Any:
    return F.where(F.equal(x, 0), 1, F.where(F.isinf(x), 0, F.divide(F.sin(x), x)))
