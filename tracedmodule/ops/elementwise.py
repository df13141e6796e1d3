"""Ops on each element, with NumPy's broadcasting and NumPy's results for infinities and NaN."""

from __future__ import annotations

from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import ANY, BITS, BOOL, FLOAT, INEXACT, INTEGER, NUMBER, ORDERED, REAL, DType
from tracedmodule.ops.kinds import Operand, OwnTensor, Tensor
from tracedmodule.ops.rules import broadcast, one_of, require
from tracedmodule.ops.table import Op, Rounding, Rule, declare, op


def _unary(x: Tensor) -> Tensor:
    return x


def _to_real(x: Tensor) -> Tensor:
    return x.with_dtype(dtypes.real_part(x.dtype))


def _test(x: Tensor) -> Tensor:
    return x.with_dtype(BOOL)


def _binary(x: Operand, y: Operand) -> Tensor:
    return x.with_shape(broadcast(x.shape, y.shape))


def _comparison(x: Operand, y: Operand) -> Tensor:
    return Tensor(BOOL, broadcast(x.shape, y.shape))


def _each(name: str, rule: Rule, accepts: str, doc: str, rounding: Rounding | None = None, **options: bool) -> Op:
    return declare(name, rule, accepts=accepts, doc=doc, elementwise=True, rounding=rounding, **options)


STABLE, CANCELS, JUMPS = Rounding.STABLE, Rounding.CANCELS, Rounding.JUMPS

abs_ = _each("abs", _to_real, ANY, "The magnitude.", STABLE)
negative = _each("negative", _unary, NUMBER, "`-x`.", STABLE)
sign = _each("sign", _unary, NUMBER, "-1, 0 or 1; NaN stays NaN, and a complex number is scaled to magnitude 1.", JUMPS)
floor = _each("floor", _unary, FLOAT, "Round down.", JUMPS)
ceil = _each("ceil", _unary, FLOAT, "Round up.", JUMPS)
trunc = _each("trunc", _unary, FLOAT, "Round towards zero.", JUMPS)
round_ = _each("round", _unary, FLOAT, "Round to the nearest whole number, halves to even.", JUMPS)
sqrt = _each("sqrt", _unary, INEXACT, "The square root.", STABLE)
rsqrt = _each("rsqrt", _unary, INEXACT, "`1 / sqrt(x)`.", STABLE)
exp = _each("exp", _unary, INEXACT, "`e ** x`.")
expm1 = _each("expm1", _unary, INEXACT, "`exp(x) - 1`, accurate near zero.")
log = _each("log", _unary, INEXACT, "The natural logarithm.")
log1p = _each("log1p", _unary, INEXACT, "`log(1 + x)`, accurate near zero.")
log2 = _each("log2", _unary, INEXACT, "The logarithm to base 2.")
log10 = _each("log10", _unary, INEXACT, "The logarithm to base 10.")
sin = _each("sin", _unary, INEXACT, "The sine.")
cos = _each("cos", _unary, INEXACT, "The cosine.")
tan = _each("tan", _unary, INEXACT, "The tangent.")
arcsin = _each("arcsin", _unary, INEXACT, "The inverse sine.")
arccos = _each("arccos", _unary, INEXACT, "The inverse cosine.")
arctan = _each("arctan", _unary, INEXACT, "The inverse tangent.", STABLE)
sinh = _each("sinh", _unary, INEXACT, "The hyperbolic sine.")
cosh = _each("cosh", _unary, INEXACT, "The hyperbolic cosine.")
tanh = _each("tanh", _unary, INEXACT, "The hyperbolic tangent.", STABLE)
arcsinh = _each("arcsinh", _unary, INEXACT, "The inverse hyperbolic sine.", STABLE)
arccosh = _each("arccosh", _unary, INEXACT, "The inverse hyperbolic cosine.")
arctanh = _each("arctanh", _unary, INEXACT, "The inverse hyperbolic tangent.")
erf = _each("erf", _unary, FLOAT, "The error function.", STABLE)
erfc = _each("erfc", _unary, FLOAT, "`1 - erf(x)`, accurate for large `x`.")
erfinv = _each("erfinv", _unary, FLOAT, "The inverse error function.")
lgamma = _each("lgamma", _unary, FLOAT, "The logarithm of the gamma function's magnitude.")
digamma = _each("digamma", _unary, FLOAT, "The derivative of `lgamma`.")
isnan = _each("isnan", _test, INEXACT, "Whether an element is NaN.", STABLE)
isinf = _each("isinf", _test, INEXACT, "Whether an element is infinite.", STABLE)
signbit = _each("signbit", _test, FLOAT, "Whether the sign bit is set, as it is for -0.0.", JUMPS)
invert = _each("invert", _unary, BITS, "`~x`: logical for bools, bitwise for integers.", STABLE)
real = _each("real", _to_real, "c", "The real part.", view=True)
imag = _each("imag", _to_real, "c", "The imaginary part.", view=True)
conj = _each("conj", _unary, "c", "The complex conjugate.", STABLE)
detach = _each("detach", _unary, ANY, "`x` itself; on torch, no gradient flows back through it.", view=True)

relu = _each("relu", _unary, REAL, "`max(x, 0)`; NaN stays NaN.", STABLE)
sigmoid = _each("sigmoid", _unary, FLOAT, "`1 / (1 + exp(-x))`.", STABLE)
silu = _each("silu", _unary, FLOAT, "`x * sigmoid(x)`.", STABLE)

add = _each("add", _binary, ANY, "`x + y`; for bools, or.", CANCELS)
subtract = _each("subtract", _binary, NUMBER, "`x - y`.", CANCELS)
multiply = _each("multiply", _binary, ANY, "`x * y`; for bools, and.", STABLE)
divide = _each("divide", _binary, INEXACT, "`x / y`.", STABLE)
floor_divide = _each("floor_divide", _binary, REAL, "`x // y`. An integer divided by zero gives 0.", JUMPS)
remainder = _each("remainder", _binary, REAL, "`x % y`, with the sign of `y`. An integer modulo zero gives 0.", JUMPS)
fmod = _each("fmod", _binary, REAL, "The remainder with the sign of `x`. An integer modulo zero gives 0.", JUMPS)
power = _each("power", _binary, NUMBER, "`x ** y`. An integer to a negative power is an error.")
maximum = _each("maximum", _binary, ORDERED, "The larger of two; NaN if either is.", STABLE)
minimum = _each("minimum", _binary, ORDERED, "The smaller of two; NaN if either is.", STABLE)
arctan2 = _each("arctan2", _binary, FLOAT, "The angle of the point whose height is `x` and whose width is `y`.", JUMPS)
hypot = _each("hypot", _binary, FLOAT, "`sqrt(x**2 + y**2)`, without overflow.", STABLE)
copysign = _each("copysign", _binary, FLOAT, "The magnitude of `x` with the sign of `y`.", JUMPS)
logaddexp = _each("logaddexp", _binary, FLOAT, "`log(exp(x) + exp(y))`, without overflow.", CANCELS)
nextafter = _each("nextafter", _binary, FLOAT, "The float next to `x` in the direction of `y`.", JUMPS, moves=True)
bitwise_and = _each("bitwise_and", _binary, BITS, "`x & y`.", STABLE)
bitwise_or = _each("bitwise_or", _binary, BITS, "`x | y`.", STABLE)
bitwise_xor = _each("bitwise_xor", _binary, BITS, "`x ^ y`.", STABLE)
left_shift = _each("left_shift", _binary, INTEGER, "`x << y`.", STABLE)
right_shift = _each("right_shift", _binary, INTEGER, "`x >> y`, which keeps the sign.", STABLE)
equal = _each("equal", _comparison, ANY, "`x == y`.", JUMPS)
not_equal = _each("not_equal", _comparison, ANY, "`x != y`.", JUMPS)
less = _each("less", _comparison, ORDERED, "`x < y`.", JUMPS)
less_equal = _each("less_equal", _comparison, ORDERED, "`x <= y`.", JUMPS)
greater = _each("greater", _comparison, ORDERED, "`x > y`.", JUMPS)
greater_equal = _each("greater_equal", _comparison, ORDERED, "`x >= y`.", JUMPS)


@op(accepts=FLOAT, elementwise=True, rounding=STABLE)
def complex_(real: Operand, imag: Operand) -> Tensor:
    """Complex numbers from float32 or float64 parts."""
    require(not dtypes.is_half(real.dtype), "there is no complex dtype of half precision")
    return Tensor(dtypes.complex_of(real.dtype), broadcast(real.shape, imag.shape))


@op(moves=True, elementwise=True)
def where(condition: OwnTensor, x: Operand, y: Operand) -> Tensor:
    """`x` where the bool `condition` holds, and `y` elsewhere."""
    require(condition.dtype == BOOL, f"the condition must be bool, not {condition.dtype}")
    return x.with_shape(broadcast(condition.shape, x.shape, y.shape))


@op(accepts=REAL, elementwise=True, rounding=STABLE)
def clip(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """`minimum(maximum(x, min), max)`, where a bound of None is left out. One bound is needed."""
    require(min is not None or max is not None, "one bound is needed")
    return x.with_shape(broadcast(*(tensor.shape for tensor in (x, min, max) if tensor is not None)))


@op(view=True, elementwise=True)
def astype(x: Tensor, dtype: DType) -> Tensor:
    """Cast as C does: floats truncate to integers, integers wrap, and complex numbers lose their imaginary part."""
    return x.with_dtype(dtype)


@op(view=True, elementwise=True, rounding=JUMPS)
def bitcast(x: Tensor, dtype: DType) -> Tensor:
    """The same bits, read as another dtype of the same size."""
    require(x.dtype.itemsize == dtype.itemsize, f"{x.dtype} and {dtype} differ in size")
    return x.with_dtype(dtype)


@op(accepts=FLOAT, elementwise=True, rounding=STABLE)
def gelu(x: Tensor, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution function of `x`, or its "tanh" approximation. inf stays, and -inf is NaN."""
    one_of("approximate", approximate, "none", "tanh")
    return x


@op(accepts=FLOAT, elementwise=True, rounding=STABLE)
def leaky_relu(x: Tensor, negative_slope: float = 0.01) -> Tensor:
    """`x` where it is positive, and `x * negative_slope` elsewhere."""
    return x


@op(accepts=FLOAT, elementwise=True, rounding=STABLE)
def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    """`x` where it is positive, and `alpha * expm1(x)` elsewhere."""
    return x


@op(accepts=FLOAT, elementwise=True, rounding=STABLE)
def softplus(x: Tensor) -> Tensor:
    """`log(1 + exp(x))`, without overflow."""
    return x
