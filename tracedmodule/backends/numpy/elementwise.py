"""Kernels on each element. Most are NumPy's own ufuncs, and the rest work in place on one fresh array."""

from __future__ import annotations

from typing import Any

import numpy as np

from tracedmodule.backends.numpy.backend import kernel
from tracedmodule.backends.numpy.parts import blockwise
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import FLOAT32, Array, DType

_SAME_IN_NUMPY = """
    abs negative sign floor ceil trunc sqrt exp expm1 log log1p log2 log10 sin cos tan arcsin arccos arctan sinh cosh
    tanh arcsinh arccosh arctanh isnan isinf signbit invert real imag conj add subtract multiply divide floor_divide
    remainder fmod maximum minimum arctan2 hypot copysign logaddexp nextafter bitwise_and bitwise_or bitwise_xor
    left_shift right_shift equal not_equal less less_equal greater greater_equal where
"""
for _name in _SAME_IN_NUMPY.split():
    kernel(_name)(getattr(np, _name))
kernel("round")(np.rint)

_ONE = np.ones((), FLOAT32)  # on a small array, converting a Python 1 costs more than the arithmetic
_LARGE = 4096  # the number of elements from which a faster loop repays a slower call


@kernel("detach")
def detach(x: Array) -> Array:
    return x


@kernel("rsqrt")
def rsqrt(x: Array) -> Any:
    return np.reciprocal(np.sqrt(x)) if x.dtype.kind == "f" else 1 / np.sqrt(x)


@kernel("power")
def power(x: Array, y: Array) -> Any:
    if y.ndim == 0 and x.dtype == FLOAT32 and (exponent := float(y)) in (2, 3, 4):
        result = x * x  # many times faster than `pow`, and within two roundings of it
        if exponent > 2:
            result *= x if exponent == 3 else result
        return result
    return np.power(x, y)


@kernel("complex")
def complex_(real: Array, imag: Array) -> Array:
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), dtypes.complex_of(real.dtype))
    result.real, result.imag = real, imag
    return result


@kernel("clip")
def clip(x: Array, low: Any, high: Any, out: Array | None = None) -> Any:
    return x.clip(low, high, out)


@kernel("astype")
def astype(x: Array, dtype: DType) -> Array:
    if x.dtype == dtype:
        return x
    if x.dtype.kind == "c" and dtype.kind not in "bc":
        x = x.real
    if "V" in (x.dtype.kind, dtype.kind):  # bfloat16 lacks some direct casts
        x = x.astype(FLOAT32, copy=False)
    return x.astype(dtype)


@kernel("bitcast")
def bitcast(x: Array, dtype: DType) -> Array:
    return np.asarray(x).view(dtype)


@kernel("relu")
def relu(x: Array, out: Array | None = None) -> Any:
    return x.clip(0, np.inf, out) if x.size > _LARGE and x.dtype.kind == "f" else np.maximum(x, 0, out=out)


def _one_plus_exp_of_minus(x: Array) -> Array:
    result: Array = np.negative(x) if x.ndim else np.array(-x)
    np.exp(result, out=result)
    result += _ONE
    return result


@kernel("sigmoid")
def sigmoid(x: Array) -> Any:
    divisor = _one_plus_exp_of_minus(x)
    return np.divide(_ONE, divisor, out=divisor)


@kernel("silu")
def silu(x: Array) -> Any:
    divisor = _one_plus_exp_of_minus(x)
    return np.divide(x, divisor, out=divisor)


@kernel("leaky_relu")
def leaky_relu(x: Array, negative_slope: float) -> Any:
    scaled = np.multiply(x, negative_slope, out=np.empty_like(x))
    if 1e-30 < negative_slope <= 1:  # a slope that rounds to zero would turn inf into NaN
        return np.maximum(x, scaled, out=scaled)
    return np.where(x > 0, x, scaled)


@kernel("elu")
@blockwise
def elu(x: Array, alpha: float) -> Any:
    result = np.expm1(np.minimum(x, 0))
    result *= alpha
    result += relu(x)
    return result


@kernel("softplus")
@blockwise
def softplus(x: Array) -> Any:
    result = np.log1p(np.exp(-np.abs(x)))
    result += relu(x)
    return result
