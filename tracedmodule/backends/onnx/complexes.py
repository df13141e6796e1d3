"""Complex numbers as pairs of real tensors, and the Fourier transforms."""

from __future__ import annotations

import functools
import itertools
import math
from typing import Any

from tracedmodule.backends.onnx.dtype_emulation import Inexpressible
from tracedmodule.backends.onnx.graph import Value, branch, check, emit, tensor
from tracedmodule.backends.onnx.layout import Sizes
from tracedmodule.backends.onnx.reduction import move_axis
from tracedmodule.backends.onnx.translation import Pair, complex_kernel
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import BOOL, FLOAT64, INT64, DType
from tracedmodule.ops.sizes import compute, dim, product, shape_of
from tracedmodule.ops.table import OPS, Op

_PARTWISE = """
    negative add subtract detach where sum mean cumsum reshape transpose broadcast_to squeeze expand_dims concatenate
    stack flip roll tile repeat tril triu slice select set_slice take embedding take_along_axis index
"""


def _part(which: int, value: Any) -> Any:
    if type(value) is tuple:
        return tuple(_part(which, item) for item in value)
    return value.parts[which] if isinstance(value, Pair) else value


def _partwise(op: Op, *tensors: Any, **attributes: Any) -> Pair:
    if attributes.get("reduce") == "multiply":
        raise Inexpressible
    return Pair(*(op(*_part(which, tensors), **attributes) for which in (0, 1)))


def _bilinear(op: Op, x: Pair, y: Pair, bias: Pair | None = None, **attributes: Any) -> Pair:
    (a, b), (c, d) = x.parts, y.parts
    real, imag = ([part] for part in bias.parts) if bias is not None else ([], [])
    return Pair(
        op(a, c, *real, **attributes) - op(b, d, **attributes), op(a, d, *imag, **attributes) + op(b, c, **attributes)
    )


for _name in (*_PARTWISE.split(), "put_along_axis", "index_put"):
    complex_kernel(_name)(functools.partial(_partwise, OPS[_name]))
for _name in ("multiply", "matmul", "linear", "conv", "conv_transpose"):
    complex_kernel(_name)(functools.partial(_bilinear, OPS[_name]))

complex_kernel("real")(lambda x: x.parts[0])
complex_kernel("imag")(lambda x: x.parts[1])
complex_kernel("conj")(lambda x: Pair(F.real(x), -F.imag(x)))
complex_kernel("abs")(lambda x: F.hypot(*x.parts))
complex_kernel("isnan")(lambda x: F.isnan(F.real(x)) | F.isnan(F.imag(x)))
complex_kernel("isinf")(lambda x: F.isinf(F.real(x)) | F.isinf(F.imag(x)))
complex_kernel("equal")(lambda x, y: (F.real(x) == F.real(y)) & (F.imag(x) == F.imag(y)))
complex_kernel("not_equal")(lambda x, y: ~F.equal(x, y))
complex_kernel("nonzero")(lambda x: F.nonzero(x != 0))
complex_kernel("sign")(lambda x: Pair(*(F.where(x == 0, 0, part / abs(x)) for part in x.parts)))
complex_kernel("log")(lambda x: Pair(F.log(abs(x)), F.arctan2(F.imag(x), F.real(x))))
complex_kernel("log2")(lambda x: F.log(x) / math.log(2))
complex_kernel("log10")(lambda x: F.log(x) / math.log(10))
complex_kernel("rsqrt")(lambda x: 1 / F.sqrt(x))
complex_kernel("sin")(lambda x: Pair(F.sin(x.real) * F.cosh(x.imag), F.cos(x.real) * F.sinh(x.imag)))
complex_kernel("cos")(lambda x: Pair(F.cos(x.real) * F.cosh(x.imag), -F.sin(x.real) * F.sinh(x.imag)))
complex_kernel("sinh")(lambda x: Pair(F.sinh(x.real) * F.cos(x.imag), F.cosh(x.real) * F.sin(x.imag)))
complex_kernel("cosh")(lambda x: Pair(F.cosh(x.real) * F.cos(x.imag), F.sinh(x.real) * F.sin(x.imag)))


@complex_kernel("complex")
def complex_(real: Value, imag: Value) -> Pair:
    shape = shape_of(real + imag)
    return Pair(F.broadcast_to(real, shape), F.broadcast_to(imag, shape))


@complex_kernel("astype")
def astype(x: Value, dtype: DType) -> Value:
    if not isinstance(x, Pair):
        return F.complex(tensor(x, dtypes.real_part(dtype)), 0)
    return F.not_equal(x, 0) if dtype == BOOL else x if dtype.kind == "c" else F.real(x)


def _scalar_parts(value: Any) -> tuple[Any, Any]:
    return (value.real, value.imag) if type(value) is complex else (value, 0)


@complex_kernel("full")
def full(shape: Sizes, value: Any, dtype: DType) -> Pair:
    return Pair(*(F.full(shape, part, dtypes.real_part(dtype)) for part in _scalar_parts(value)))


@complex_kernel("pad")
def pad(x: Pair, value: Any, **settings: Any) -> Pair:
    return Pair(
        *(F.pad(part, value=fill, **settings) for part, fill in zip(x.parts, _scalar_parts(value), strict=True))
    )


@complex_kernel("einsum")
def einsum(tensors: tuple[Pair, ...], equation: str) -> Pair:
    """Multiplied out, a term with `n` imaginary parts has the factor `1j ** n`."""
    if len(tensors) > 4:
        raise Inexpressible
    terms: list[Any] = [0, 0, 0, 0]
    for choice in itertools.product((0, 1), repeat=len(tensors)):
        terms[sum(choice) % 4] += F.einsum(list(map(_part, choice, tensors)), equation)
    return Pair(terms[0] - terms[2], terms[1] - terms[3])


@complex_kernel("divide")
def divide(x: Pair, y: Pair) -> Pair:
    size = abs(y)
    turned = F.where(size == 0, x, x * F.conj(F.sign(y)))
    return Pair(F.real(turned) / size, F.imag(turned) / size)


@complex_kernel("exp")
def exp(x: Pair) -> Pair:
    size, angle = F.exp(F.real(x)), F.imag(x)
    return Pair(size * F.cos(angle), F.where(angle == 0, angle, size * F.sin(angle)))


@complex_kernel("sqrt")
def sqrt(x: Pair) -> Pair:
    real, imag = x.parts
    larger = F.sqrt(abs(x) / 2 + abs(real) / 2)
    smaller = F.where(larger == 0, 0, abs(imag) / (2 * larger))
    return Pair(F.where(real < 0, smaller, larger), F.copysign(F.where(real < 0, larger, smaller), imag))


@complex_kernel("power")
def power(x: Value, y: Value) -> Value:
    at_zero = F.where(F.real(y) > 0, x * 0, complex(math.nan, math.nan))
    return F.where(y == 0, 1, F.where(x == 0, at_zero, F.exp(y * F.log(x))))


def _last_axis(x: Value, axis: int, count: Any) -> Value:
    """`x` with an axis moved to the end, and cut or padded with zeros to `count` elements."""
    x = F.slice(move_axis(x, axis, -1), -1, 0, count)
    return F.pad(x, [0] * x.ndim, [*[0] * (x.ndim - 1), count - dim(x, -1)])


@complex_kernel("fft")
def fft(x: Pair, n: Any, axis: int, inverse: bool) -> Pair:
    """In float64, since DFT loses digits at lengths other than powers of two; its inverse loses more."""
    check(n > 0)
    # The inverse transform is the forward one, with the parts swapped before and after.
    order = slice(None, None, -1 if inverse else 1)
    signal = F.stack([tensor(_last_axis(part, axis, n), FLOAT64) for part in x.parts[order]], -1)
    rows = F.reshape(signal, (product(shape_of(signal)[:-2]), n, 2))
    (spectrum,) = branch(dim(rows, 0) > 0, lambda: [emit("DFT", rows)], lambda: [rows])
    spectrum = F.reshape(spectrum / n if inverse else spectrum, shape_of(signal))
    return Pair(*[move_axis(F.select(spectrum, -1, which), -1, axis) for which in (0, 1)][order])


@complex_kernel("rfft")
def rfft(x: Value, n: Any, axis: int) -> Value:
    return F.slice(F.fft(F.complex(x, 0), n, axis), axis, 0, n // 2 + 1)


@complex_kernel("irfft")
def irfft(x: Pair, n: Any, axis: int) -> Value:
    """Each term but the first and the middle one also stands for its conjugate, so it counts twice."""
    terms = F.arange(0, compute("min", dim(x, axis), n // 2 + 1), 1, INT64)
    doubled = 1 + tensor((terms > 0) & (2 * terms < n), dtypes.real_part(x.dtype))
    half = F.slice(x, axis, 0, n // 2 + 1) * F.expand_dims(doubled, range(1, x.ndim - axis % x.ndim))
    return F.real(F.fft(half, n, axis, inverse=True))
