"""Elementwise ops that are a short formula in the basic ones."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from tracedmodule.aten.dtypes import (
    arithmetic,
    as_tensor,
    cast,
    dtype_of,
    float_type,
    kind_of,
    operands_as,
    promoted,
    result_type,
    rounds_once,
    wide,
)
from tracedmodule.aten.elementwise import gcd, isfinite, mul, power, scaled
from tracedmodule.aten.errors import FOR_GRADIENTS, Unsupported
from tracedmodule.aten.registry import adapter, aliasing, ordered
from tracedmodule.aten.tensor import Tensor
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import BOOL, FLOAT32, FLOAT64, DType
from tracedmodule.ops.shaping import along, rank
from tracedmodule.ops.sizes import compute, shape_of

ordered("square")(lambda x: power(x, 2))
ordered("frac")(lambda x: F.subtract(x, F.trunc(x)))
ordered("deg2rad")(lambda x: arithmetic(F.multiply, float_type(x), x, math.pi / 180))
ordered("rad2deg")(lambda x: arithmetic(F.multiply, float_type(x), x, 180 / math.pi))
ordered("isposinf")(lambda x: F.equal(*promoted(x, math.inf)))
ordered("isneginf")(lambda x: F.equal(*promoted(x, -math.inf)))
ordered("isreal")(lambda x: F.equal(F.imag(x), 0) if kind_of(x) == "c" else F.full(shape_of(x), True, BOOL))


@ordered("addcmul")
def addcmul(base: Any, x: Any, y: Any, *, value: Any) -> Any:
    dtype = result_type(base, x, y)
    base, x, y = (as_tensor(operand, wide(dtype)) for operand in (base, x, y))
    return cast(F.add(base, F.multiply(scaled(x, value), y)), dtype)


@ordered("addcdiv")
@rounds_once
def addcdiv(base: Any, x: Any, y: Any, *, value: Any) -> Any:
    return F.add(base, F.divide(scaled(x, value), y))


@ordered("lerp")
@rounds_once
def lerp(start: Any, end: Any, weight: Any) -> Any:
    """torch works from the nearer end, so that both are exact."""
    weight, span = as_tensor(weight, dtype_of(start)), F.subtract(end, start)
    is_near_start = F.less(F.abs(weight), 0.5)
    steps = F.where(is_near_start, weight, F.subtract(weight, 1))
    return F.add(F.where(is_near_start, start, end), F.multiply(steps, span))


@ordered("logit special_logit")
@rounds_once
def logit(x: Any, eps: float | None) -> Any:
    if eps is not None and eps >= 0:
        x = F.where(F.less(x, eps), eps, F.minimum(x, 1 - eps))
    return F.log(F.divide(x, F.subtract(1, x)))


def _largest_finite(dtype: DType) -> float:
    return (2 - 2**-7) * 2.0**127 if dtypes.name_of(dtype) == "bfloat16" else float(np.finfo(dtype).max)


@ordered("nan_to_num")
def nan_to_num(x: Any, nan: Any, high: Any, low: Any) -> Any:
    if kind_of(x) == "c":
        return F.complex(nan_to_num(F.real(x), nan, high, low), nan_to_num(F.imag(x), nan, high, low))
    if kind_of(x) != "f":
        return x
    largest = _largest_finite(dtype_of(x))
    finite = F.where(F.equal(x, math.inf), largest if high is None else high, x)
    finite = F.where(F.equal(x, -math.inf), -largest if low is None else low, finite)
    return F.where(F.isnan(x), 0 if nan is None else nan, finite)


def _times_logarithm(logarithm: Any, x: Any, y: Any) -> Any:
    dtype = float_type(x, y)
    x, y = (as_tensor(cast(operand, dtype), wide(dtype)) for operand in (x, y))
    vanishes = F.bitwise_and(F.equal(x, 0), F.equal(y, y))
    return cast(F.where(vanishes, 0, F.multiply(x, logarithm(y))), dtype)


xlogy = ordered("xlogy special_xlogy")(functools.partial(_times_logarithm, F.log))
ordered("special_xlog1py")(functools.partial(_times_logarithm, F.log1p))


@ordered("special_entr")
@rounds_once
def entropy(x: Any) -> Any:
    return F.where(F.less(x, 0), -math.inf, F.negative(xlogy(x, x)))


@ordered("sinc special_sinc")
@rounds_once
def sinc(x: Any) -> Any:
    angle = F.multiply(x, math.pi)
    return F.where(F.equal(x, 0), 1, F.divide(F.sin(angle), angle))


@ordered("heaviside")
def heaviside(x: Any, at_zero: Any) -> Any:
    zero = cast(0, dtype_of(x))
    return F.where(F.equal(x, zero), at_zero, cast(F.greater(x, zero), dtype_of(x)))


@ordered("ldexp")
def ldexp(x: Any, exponent: Any) -> Any:
    dtype = float_type(x, exponent)
    return mul(cast(x, dtype), F.power(2, as_tensor(exponent, dtype)))


@ordered("float_power")
def float_power(x: Any, exponent: Any) -> Any:
    dtype = dtypes.complex_of(FLOAT64) if "c" in (kind_of(x), kind_of(exponent)) else FLOAT64
    return power(*operands_as(dtype, x, exponent))


@ordered("logaddexp2")
@rounds_once
def logaddexp2(x: Any, y: Any) -> Any:
    larger = F.maximum(x, y)
    gap = F.where(F.equal(x, y), 0, F.subtract(F.minimum(x, y), larger))  # equal infinities have no difference
    return F.add(larger, F.divide(F.log1p(F.power(2, gap)), math.log(2)))


@ordered("lcm")
def lcm(x: Any, y: Any) -> Any:
    x, y = promoted(x, y)
    return F.abs(F.multiply(F.floor_divide(x, F.maximum(gcd(x, y), 1)), y))


@ordered("isclose")
def isclose(x: Any, y: Any, rtol: Any, atol: Any, equal_nan: bool) -> Any:
    close = F.equal(x, y)
    if equal_nan and kind_of(x) in dtypes.INEXACT:
        close = F.bitwise_or(close, F.bitwise_and(F.isnan(x), F.isnan(y)))
    x, y = operands_as(float_type(x, y), x, y)
    error, allowed = F.abs(F.subtract(x, y)), F.add(F.abs(F.multiply(y, rtol)), atol)
    return F.bitwise_or(close, F.bitwise_and(isfinite(error), F.less_equal(error, allowed)))


adapter("allclose")(lambda *arguments: F.item(F.all(isclose(*arguments))))


@adapter("equal")
def equal(x: Any, y: Any) -> Any:
    if rank(x) != rank(y):
        return False
    if not all(compute("eq", *sizes) for sizes in zip(shape_of(x), shape_of(y), strict=True)):
        return False
    return F.item(F.all(F.equal(*promoted(x, y))))


@ordered("fake_quantize_per_tensor_affine")
def fake_quantize(x: Any, scale: Any, zero_point: Any, low: int, high: int) -> Any:
    """torch multiplies by the scale's reciprocal, which it takes in float32."""
    scale, inner = as_tensor(scale, FLOAT32), wide(dtype_of(x))
    zero_point = cast(zero_point, inner)
    steps = F.add(F.round(F.multiply(cast(x, inner), cast(F.divide(1, scale), inner))), zero_point)
    steps = F.where(F.isnan(steps), low, F.clip(steps, low, high))
    return cast(F.multiply(cast(F.subtract(steps, zero_point), FLOAT32), scale), dtype_of(x))


@ordered("fake_quantize_per_channel_affine")
def fake_quantize_channels(x: Any, scale: Any, zero_point: Any, axis: int, low: int, high: int) -> Any:
    if kind_of(zero_point) == "f":
        raise Unsupported("its zero points must be integers")
    return fake_quantize(x, along(scale, axis, rank(x)), along(zero_point, axis, rank(x)), low, high)


@aliasing("fused_moving_avg_obs_fake_quant")
def observe_and_fake_quantize(
    x: Tensor, observes: Tensor, quantizes: Tensor, lowest: Tensor, highest: Tensor, scale: Tensor, zero_point: Tensor,
    averaging: float, low: int, high: int, axis: int, per_channel: bool, symmetric: bool,
) -> Tensor:  # fmt: skip
    """With its observer off, it still works out `scale` and `zero_point` from the range, and writes the same again.

    A calibrated model holds those values already, so they are read here, and the write is left out.
    """
    if bool(F.item(observes.value) != 0):
        raise Unsupported("its observer is on; call model.apply(torch.ao.quantization.disable_observer)")
    if not bool(F.item(quantizes.value) != 0):
        return Tensor(x.value)
    if per_channel:
        return Tensor(fake_quantize_channels(x.value, scale.value, zero_point.value, axis, low, high))
    return Tensor(fake_quantize(x.value, F.reshape(scale.value, ()), F.reshape(zero_point.value, ()), low, high))


# These also give the mask of their gradient.
adapter("fake_quantize_per_tensor_affine_cachemask")(lambda *arguments: (fake_quantize(*arguments), FOR_GRADIENTS))
adapter("fake_quantize_per_channel_affine_cachemask")(lambda *given: (fake_quantize_channels(*given), FOR_GRADIENTS))
