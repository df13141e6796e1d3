"""Exponentials, logarithms, trigonometry and activations.

ONNX Runtime has many of them for float32 only, so the float64 ones are built from those that it does have.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable

from tracedmodule.backends.onnx.graph import Value, emit, tensor
from tracedmodule.backends.onnx.translation import kernel
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT32, FLOAT64

for _name in ("sqrt", "exp", "log", "sin", "cos", "tanh"):
    kernel(_name)(functools.partial(emit, _name.title()))

kernel("rsqrt")(lambda x: 1 / F.sqrt(x))
# ONNX Runtime's Sigmoid is exactly 0 below about -17, where a logarithm of it would become infinite.
kernel("sigmoid")(lambda x: 1 / (1 + F.exp(-x)))
kernel("silu")(lambda x: x / (1 + F.exp(-x)))
kernel("elu")(lambda x, alpha: F.where(x > 0, x, alpha * F.expm1(x)))


def in_float64(name: str, operator: str) -> Callable[[Callable[[Value], Value]], None]:
    """Register a function as the float64 translation of an op whose float32 one is `operator`."""

    def register(function: Callable[[Value], Value]) -> None:
        kernel(name)(lambda x: emit(operator, x) if x.dtype == FLOAT32 else function(x))

    return register


in_float64("tan", "Tan")(lambda x: F.sin(x) / F.cos(x))
in_float64("arcsin", "Asin")(lambda x: F.arctan(x / F.sqrt((1 - x) * (1 + x))))
in_float64("arccos", "Acos")(lambda x: 2 * F.arctan(F.sqrt((1 - x) / (1 + x))))
in_float64("arctanh", "Atanh")(lambda x: (F.log1p(x) - F.log1p(-x)) / 2)
in_float64("softplus", "Softplus")(lambda x: F.logaddexp(x, 0))


@in_float64("arctan", "Atan")
def _arctan(x: Value) -> Value:
    """The float32 answer, plus the tangent of its error, which is so small that it is the error itself."""
    rough = tensor(F.arctan(tensor(x, FLOAT32)), FLOAT64)
    sine, cosine, x = F.sin(rough), F.cos(rough), F.clip(x, -1e100, 1e100)
    return F.copysign(rough + (x * cosine - sine) / (cosine + x * sine), x)


@in_float64("cosh", "Cosh")
def _cosh(x: Value) -> Value:
    root = F.exp(abs(x) / 2)  # its square may overflow where half of that does not
    return root / 2 * root + 0.5 / root / root


in_float64("sinh", "Sinh")(lambda x: F.tanh(x) * F.cosh(x))


@in_float64("arcsinh", "Asinh")
def _arcsinh(x: Value) -> Value:
    size = abs(x)
    moderate = F.log1p(size + x * x / (1 + F.sqrt(1 + x * x)))
    return F.copysign(F.where(size > 1e8, F.log(size) + math.log(2), moderate), x)


@in_float64("arccosh", "Acosh")
def _arccosh(x: Value) -> Value:
    return F.where(x > 1e8, F.log(x) + math.log(2), F.log1p(x - 1 + F.sqrt(x - 1) * F.sqrt(x + 1)))


@kernel("expm1")
def expm1(x: Value) -> Value:
    half = F.tanh(x / 2)
    return F.where(abs(x) < 0.5, 2 * half / (1 - half), F.exp(x) - 1)


@kernel("log1p")
def log1p(x: Value) -> Value:
    total = 1 + x  # the ratio below undoes this sum's rounding
    return F.where((total == 1) | (x == math.inf), x, F.log(total) * (x / (total - 1)))


def _logarithm(base: float, x: Value) -> Value:
    """Exact at the powers of the base, since a `floor` often follows."""
    x = tensor(x, FLOAT64)
    result = F.log(x) / math.log(base)
    return F.where(F.power(base, F.round(result)) == x, F.round(result), result)


kernel("log2")(functools.partial(_logarithm, 2.0))
kernel("log10")(functools.partial(_logarithm, 10.0))


@kernel("logaddexp")
def logaddexp(x: Value, y: Value) -> Value:
    return F.maximum(x, y) + F.log1p(F.exp(F.where(x == y, 0, -abs(x - y))))


@kernel("hypot")
def hypot(x: Value, y: Value) -> Value:
    longer, shorter = F.maximum(abs(x), abs(y)), F.minimum(abs(x), abs(y))
    ratio = F.where(longer == 0, 0, shorter / longer)
    return F.where(F.isinf(x) | F.isinf(y), math.inf, longer * F.sqrt(1 + ratio * ratio))


@kernel("arctan2")
def arctan2(x: Value, y: Value) -> Value:
    slope = F.where(abs(x) == abs(y), tensor(x != 0, x.dtype), abs(x / y))
    angle = F.arctan(slope)
    return F.copysign(F.where(F.signbit(y), math.pi - angle, angle), x)


@kernel("leaky_relu")
def leaky_relu(x: Value, negative_slope: float) -> Value:
    if x.dtype == FLOAT32:
        return emit("LeakyRelu", x, alpha=negative_slope)
    return F.where(x > 0, x, x * negative_slope)


@kernel("gelu")
def gelu(x: Value, approximate: str) -> Value:
    if x.dtype == FLOAT32:
        return emit("Gelu", x, approximate=approximate)
    if approximate == "tanh":
        return x * F.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x))
    return x / 2 * F.erfc(x / -math.sqrt(2))
