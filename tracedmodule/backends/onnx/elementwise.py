"""Arithmetic, comparisons, bits, selection and casts."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tracedmodule.backends.onnx.dtype_emulation import Inexpressible
from tracedmodule.backends.onnx.graph import Value, check, emit, loop, tensor
from tracedmodule.backends.onnx.translation import kernel
from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import BOOL, Array, DType

UINT64: DType = np.dtype("uint64")

_DIRECT = {
    **{name: name.title() for name in ("abs", "sign", "floor", "ceil", "round")},
    "negative": "Neg",
    "add": "Add",
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "maximum": "Max",
    "minimum": "Min",
}
_TESTS = {
    "isnan": "IsNaN",
    "isinf": "IsInf",
    "equal": "Equal",
    "less": "Less",
    "less_equal": "LessOrEqual",
    "greater": "Greater",
    "greater_equal": "GreaterOrEqual",
}
for _name, _operator in _DIRECT.items():
    kernel(_name)(functools.partial(emit, _operator))
for _name, _operator in _TESTS.items():
    kernel(_name)(functools.partial(emit, _operator, dtype=BOOL))


def _bitwise(operator: str, *inputs: Value) -> Value:
    return emit(operator if inputs[0].dtype == BOOL else f"Bitwise{operator}", *inputs)


for _name, _operator in {"invert": "Not", "bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor"}.items():
    kernel(_name)(functools.partial(_bitwise, _operator))

kernel("detach")(lambda x: x)
kernel("astype")(tensor)
kernel("not_equal")(lambda x, y: ~F.equal(x, y))
kernel("trunc")(lambda x: F.copysign(F.floor(abs(x)), x))
kernel("signbit")(lambda x: (x < 0) | (1 / x < 0))
kernel("copysign")(lambda x, y: abs(x) * F.where(F.signbit(y), tensor(-1, x.dtype), 1))


def is_float(x: Value) -> bool:
    return dtypes.kind(x.dtype) == "f"


def is_finite(x: Value) -> Value:
    return x - x == 0


def known_to(x: Value, test: Callable[[Array], Any]) -> bool:
    """Whether `x` is a constant, all of whose elements pass the test."""
    return x.constant is not None and bool(np.all(test(x.constant)))


@kernel("bitcast")
def bitcast(x: Value, dtype: DType) -> Value:
    if x.dtype != dtype and not {x.dtype.kind, dtype.kind} <= set("biu"):
        raise Inexpressible
    return tensor(x, dtype)


@kernel("relu")
def relu(x: Value) -> Value:
    return emit("Relu", x) if is_float(x) else F.maximum(x, 0)


@kernel("clip")
def clip(x: Value, min: Value | None, max: Value | None) -> Value:
    # Clip itself would turn an infinity into the largest finite number where a bound is left out.
    x = x if min is None else F.maximum(x, min)
    return x if max is None else F.minimum(x, max)


@kernel("where")
def where(condition: Value, x: Value, y: Value) -> Value:
    # ONNX Runtime turns a -0.0 that it takes from `x` into 0.0, and leaves one from `y` alone.
    def unharmed(array: Array) -> Array:
        harmless: Array = (array != 0) | ~np.signbit(array.astype("float64"))
        return harmless

    if not is_float(x) or known_to(x, unharmed):
        return emit("Where", condition, x, y)
    opposite = condition ^ True  # its optimiser would undo a Not
    if known_to(y, unharmed):
        return emit("Where", opposite, y, x)
    one = tensor(1, x.dtype)
    return emit("Where", condition, one, y) * emit("Where", opposite, one, x)


def _truncating_division(x: Value, y: Value) -> tuple[Value, Value]:
    """C's quotient and remainder of integers, both 0 for a divisor of 0."""
    if known_to(y, lambda array: array > 0):
        quotient = emit("Div", x, y)
        return quotient, x - quotient * y
    # Dividing by -1 can overflow in the processor. For it and for 0, the product is the quotient.
    awkward = (y == 0) | (y == -1) if y.dtype.kind == "i" else y == 0
    quotient = F.where(awkward, x * y, emit("Div", x, F.where(awkward, 1, y)))
    return quotient, F.where(awkward, 0, x - quotient * y)


def _overshoots(rest: Value, y: Value) -> Value:
    """Whether a division that truncated, leaving `rest`, rounded up."""
    return rest < 0 if known_to(y, lambda array: array > 0) else (rest != 0) & ((rest < 0) ^ (y < 0))


@kernel("fmod")
def fmod(x: Value, y: Value) -> Value:
    # For integers, ONNX Runtime's Mod goes through a float64.
    return emit("Mod", x, y, fmod=1) if is_float(x) else _truncating_division(x, y)[1]


@kernel("remainder")
def remainder(x: Value, y: Value) -> Value:
    rest = F.fmod(x, y)
    result = F.where(_overshoots(rest, y), rest + y, rest)
    return F.copysign(result, y) if is_float(x) else result


@kernel("floor_divide")
def floor_divide(x: Value, y: Value) -> Value:
    rest = F.fmod(x, y)
    excess = tensor(_overshoots(rest, y), x.dtype)
    if not is_float(x):
        return _truncating_division(x, y)[0] - excess
    return F.where(y == 0, x / y, F.copysign(F.round((x - rest) / y - excess), x / y))


@kernel("power")
def power(x: Value, y: Value) -> Value:
    if is_float(x):
        return emit("Pow", x, y)
    check(y >= 0)

    # ONNX Runtime's Pow goes through a float64, so integers are squared and multiplied.
    def step(_: Value, result: Value, base: Value, exponent: Value) -> list[Value]:
        return [F.where(exponent & 1 == 1, result * base, result), base * base, exponent // 2]

    bits = 8 * y.dtype.itemsize if y.constant is None else int(y.constant.max(initial=0)).bit_length()
    return loop(bits, [x * y * 0 + 1, x, y], step)[0]


def _shift(x: Value, y: Value, direction: str) -> Value:
    """A logical shift, which gives 0 for a count that is negative or too large."""
    count = tensor(y, UINT64)
    shifted = emit("BitShift", tensor(x, UINT64), count & 63, direction=direction)
    return F.where(count < 64, tensor(shifted, x.dtype), 0)


@kernel("left_shift")
def left_shift(x: Value, y: Value) -> Value:
    return _shift(x, y, "LEFT")


@kernel("right_shift")
def right_shift(x: Value, y: Value) -> Value:
    sign_bits = -tensor(x < 0, x.dtype)
    return _shift(x ^ sign_bits, y, "RIGHT") ^ sign_bits
