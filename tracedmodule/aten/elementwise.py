"""Arithmetic, comparisons, logic and rounding."""

from __future__ import annotations

import math
from collections.abc import Callable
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
from tracedmodule.aten.registry import ordered
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import BOOL, INEXACT, INT64, DType
from tracedmodule.ops.sizes import shape_of
from tracedmodule.ops.types import is_value

Function = Callable[..., Any]


def is_number(value: Any, number: float) -> bool:
    """Whether an argument is this number on every run."""
    return not is_value(value) and value == number


def scaled(x: Any, factor: Any) -> Any:
    return x if is_number(factor, 1) else F.multiply(x, cast(factor, dtype_of(x)))


def _on_floats(function: Function) -> Function:
    return lambda *operands: function(*operands_as(float_type(*operands), *operands))


def _on_promoted(function: Function) -> Function:
    return lambda *operands: function(*promoted(*operands))


def _on_bools(function: Function) -> Function:
    return lambda *operands: function(*operands_as(BOOL, *operands))


def _only_for(kinds: str, function: Function) -> Function:
    """An op that leaves other kinds of dtype as they are."""
    return lambda x: function(x) if kind_of(x) in kinds else x


def _false_unless(kinds: str, function: Function) -> Function:
    """A test that no element of another kind of dtype passes."""
    return lambda x: function(x) if kind_of(x) in kinds else F.full(shape_of(x), False, BOOL)


def _reciprocal(x: Any) -> Any:
    return F.divide(1, x)


def _exp2(x: Any) -> Any:
    return F.power(2, x)


# Each name is that of both an ATen op and a prim, where torch has both.
_DIRECT: dict[str, Function] = {
    **{
        name: _on_floats(getattr(F, name))
        for name in (
            *("sqrt", "rsqrt", "exp", "expm1", "log", "log1p", "log2", "log10", "sin", "cos", "tan", "sinh", "cosh"),
            *("tanh", "erf", "erfc", "lgamma", "digamma", "hypot", "nextafter"),
        )
    },
    **{f"a{name}": _on_floats(getattr(F, f"arc{name}")) for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    **{name: _on_promoted(getattr(F, name)) for name in ("maximum", "minimum", "fmod", "remainder")},
    **{name: _only_for("f", getattr(F, name)) for name in ("floor", "ceil", "trunc")},
    "atan2": _on_floats(F.arctan2),
    "reciprocal": _on_floats(_reciprocal),
    "exp2": _on_floats(_exp2),
    "eq": _on_promoted(F.equal),
    "ne": _on_promoted(F.not_equal),
    "lt": _on_promoted(F.less),
    "le": _on_promoted(F.less_equal),
    "gt": _on_promoted(F.greater),
    "ge": _on_promoted(F.greater_equal),
    "abs": F.abs,
    "neg": F.negative,
    "bitwise_not": F.invert,
}
_OTHER_NAMES = {
    **{f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "tan2")},
    **{name: f"special_{name}" for name in ("erf", "erfc", "exp2", "expm1", "log1p")},
    "lgamma": "special_gammaln",
    "digamma": "special_digamma special_psi",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "abs": "absolute",
    "neg": "negative",
    "trunc": "fix",
}
for _name, _function in _DIRECT.items():
    ordered(f"{_name} prims::{_name} {_OTHER_NAMES.get(_name, '')}")(_function)

ordered("erfinv special_erfinv prims::erf_inv")(_on_floats(F.erfinv))
ordered("copysign")(_on_floats(F.copysign))
ordered("logaddexp")(_on_floats(F.logaddexp))
ordered("max.other")(_DIRECT["maximum"])
ordered("min.other")(_DIRECT["minimum"])
ordered("round.default prims::round")(_only_for("f", F.round))
ordered("bitwise_and __and__ prims::bitwise_and")(_on_promoted(F.bitwise_and))
ordered("bitwise_or __or__ prims::bitwise_or")(_on_promoted(F.bitwise_or))
ordered("bitwise_xor __xor__ prims::bitwise_xor")(_on_promoted(F.bitwise_xor))
ordered("bitwise_left_shift __lshift__ prims::shift_left")(_on_promoted(F.left_shift))
ordered("bitwise_right_shift __rshift__ prims::shift_right_arithmetic")(_on_promoted(F.right_shift))
ordered("logical_and")(_on_bools(F.bitwise_and))
ordered("logical_or")(_on_bools(F.bitwise_or))
ordered("logical_xor")(_on_bools(F.bitwise_xor))
ordered("logical_not")(_on_bools(F.invert))
ordered("isnan")(_false_unless(INEXACT, F.isnan))
ordered("isinf")(_false_unless(INEXACT, F.isinf))
ordered("_conj_physical prims::conj_physical")(_only_for("c", F.conj))
ordered("complex")(F.complex)


def _sum_or_difference(function: Function, x: Any, y: Any, alpha: Any) -> Any:
    dtype = result_type(x, y)
    if is_number(alpha, 1):
        return function(*operands_as(dtype, x, y))
    return cast(function(cast(x, wide(dtype)), scaled(as_tensor(y, wide(dtype)), alpha)), dtype)


@ordered("add prims::add")
def add(x: Any, y: Any, alpha: Any = 1) -> Any:
    return _sum_or_difference(F.add, x, y, alpha)


@ordered("sub subtract prims::sub")
def sub(x: Any, y: Any, alpha: Any = 1) -> Any:
    return _sum_or_difference(F.subtract, x, y, alpha)


@ordered("rsub")
def rsub(x: Any, y: Any, alpha: Any = 1) -> Any:
    return sub(y, x, alpha)


@ordered("mul multiply prims::mul")
def mul(x: Any, y: Any) -> Any:
    return arithmetic(F.multiply, result_type(x, y), x, y)


@ordered("div divide true_divide")
def div(x: Any, y: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return arithmetic(F.divide, float_type(x, y), x, y)
    return arithmetic(F.floor_divide if rounding_mode == "floor" else _truncated_quotient, result_type(x, y), x, y)


def _truncated_quotient(x: Any, y: Any) -> Any:
    if dtypes.kind(result_type(x, y)) == "f":
        return F.trunc(F.divide(x, y))
    return F.floor_divide(F.subtract(x, F.fmod(x, y)), y)


@ordered("prims::div")
def c_div(x: Any, y: Any) -> Any:
    return div(x, y, None if dtypes.kind(result_type(x, y)) in INEXACT else "trunc")


@ordered("floor_divide")
def floor_divide(x: Any, y: Any) -> Any:
    return div(x, y, "floor")


@ordered("pow prims::pow")
def power(x: Any, exponent: Any) -> Any:
    dtype = result_type(x, exponent)
    if dtypes.kind(dtype) in INEXACT:
        # torch takes these roots with sqrt, which differs from pow at -inf.
        if is_number(exponent, 0.5) or is_number(exponent, -0.5):
            return (F.sqrt if exponent == 0.5 else F.rsqrt)(cast(x, dtype))
        return F.power(*operands_as(dtype, x, exponent))
    x, exponent = operands_as(dtype, x, exponent)
    if dtypes.kind(dtype) != "i" or not is_value(exponent):
        return F.power(x, exponent)
    # A negative power of an integer truncates to 0, unless the integer is 1 or -1.
    x, exponent = as_tensor(x, dtype), as_tensor(exponent, dtype)
    negative = F.less(exponent, 0)
    powers = F.power(x, F.where(negative, F.bitwise_and(exponent, 1), exponent))
    return F.where(F.bitwise_and(negative, F.not_equal(F.abs(x), 1)), 0, powers)


@ordered("sign sgn prims::sign")
def sign(x: Any) -> Any:
    if kind_of(x) == "f":
        return F.where(F.isnan(x), 0, F.sign(x))
    return x if kind_of(x) == "b" else F.sign(x)


@ordered("signbit prims::signbit")
def signbit(x: Any) -> Any:
    return F.signbit(x) if kind_of(x) == "f" else F.less(x, cast(0, dtype_of(x)))


@ordered("isfinite prims::isfinite")
def isfinite(x: Any) -> Any:
    if kind_of(x) not in INEXACT:
        return F.full(shape_of(x), True, BOOL)
    return F.invert(F.bitwise_or(F.isnan(x), F.isinf(x)))


@ordered("round.decimals special_round")
@rounds_once
def round_to_decimals(x: Any, *, decimals: int) -> Any:
    factor = 10.0 ** abs(decimals)
    scale, unscale = (F.multiply, F.divide) if decimals >= 0 else (F.divide, F.multiply)
    return unscale(F.round(scale(x, factor)), factor)


@ordered("where.self where.ScalarSelf where.ScalarOther where.Scalar prims::where")
def where(condition: Any, x: Any, y: Any) -> Any:
    return F.where(cast(condition, BOOL), *promoted(x, y))


@ordered("masked_fill")
def masked_fill(x: Any, mask: Any, value: Any) -> Any:
    return F.where(mask, cast(value, dtype_of(x)), x)


@ordered("clamp clip clamp_min")
def clamp(x: Any, low: Any = None, high: Any = None) -> Any:
    dtype = result_type(x, low, high)
    inner = INT64 if dtype == BOOL else dtype
    return cast(F.clip(cast(x, inner), cast(low, inner), cast(high, inner)), dtype)


@ordered("clamp_max")
def clamp_max(x: Any, high: Any) -> Any:
    return clamp(x, None, high)


def _ignoring_nan(extreme: Function) -> Function:
    def choose(x: Any, y: Any) -> Any:
        if kind_of(x) != "f":
            return extreme(x, y)
        return extreme(F.where(F.isnan(x), y, x), F.where(F.isnan(y), x, y))

    return _on_promoted(choose)


ordered("fmax prims::fmax")(_ignoring_nan(F.maximum))
ordered("fmin prims::fmin")(_ignoring_nan(F.minimum))


@ordered("angle")
def angle(x: Any) -> Any:
    if kind_of(x) == "c":
        return F.arctan2(F.imag(x), F.real(x))
    x = cast(x, float_type(x))
    return F.where(F.less(x, 0), math.pi, F.where(F.isnan(x), x, 0))


@ordered("polar")
def polar(magnitude: Any, phase: Any) -> Any:
    return F.complex(F.multiply(magnitude, F.cos(phase)), F.multiply(magnitude, F.sin(phase)))


@ordered("gcd prims::gcd")
def gcd(x: Any, y: Any) -> Any:
    x, y = map(F.abs, promoted(x, y))
    for _ in range(_euclid_steps(dtype_of(x))):
        x, y = F.where(F.equal(y, 0), x, y), F.remainder(x, y)
    return x


def _euclid_steps(dtype: DType) -> int:
    """The most steps that Euclid's algorithm takes, which it does on neighbouring Fibonacci numbers."""
    return 2 + int(math.log(np.iinfo(dtype).max, (1 + math.sqrt(5)) / 2))
