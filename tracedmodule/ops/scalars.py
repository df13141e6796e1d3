"""Ops that run in Python on every backend: sizes, arithmetic on them, and guards."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

from tracedmodule.errors import GuardError
from tracedmodule.ops import dtypes, types
from tracedmodule.ops.kinds import Scalar, Scalars, Size, Tensor
from tracedmodule.ops.rules import axis_index, one_of, product, require, static
from tracedmodule.ops.table import Rounding, op
from tracedmodule.ops.types import ScalarType


def _int_power(base: int, exponent: int) -> int:
    if exponent < 0:
        raise ValueError("an integer to a negative power is a float; the trace saw an integer")
    if abs(base) > 1 and base.bit_length() * exponent > types.MAX_INT_BITS:
        raise OverflowError("the power of a size is too large")
    return int(base**exponent)


def _power(base: Any, exponent: Any) -> Any:
    return math.pow(base, exponent) if float in (type(base), type(exponent)) else _int_power(base, exponent)


def _extreme(choose: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: (float if float in (type(a), type(b)) else int)(choose(a, b))


_FLOAT_FUNCTIONS = "sqrt exp log log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh erf"

# For each function: what computes it, its number of operands, and its result. "number" is a float if any operand
# is and otherwise an int; "bits" is a bool if all operands are and otherwise an int.
SIZE_FUNCTIONS: dict[str, tuple[Callable[..., Any], int, str]] = {
    **{name: (getattr(operator, name), 2, "number") for name in ("add", "sub", "mul", "floordiv", "mod")},
    **{name: (getattr(operator, name), 2, "bool") for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: (getattr(math, name), 1, "float") for name in _FLOAT_FUNCTIONS.split()},
    **{name: (getattr(math, name), 1, "int") for name in ("floor", "ceil", "trunc")},
    "truediv": (operator.truediv, 2, "float"),
    "pow": (_power, 2, "number"),
    "min": (_extreme(min), 2, "number"),
    "max": (_extreme(max), 2, "number"),
    "neg": (operator.neg, 1, "number"),
    "abs": (abs, 1, "number"),
    "round": (round, 1, "int"),
    "float": (float, 1, "float"),
    "and": (operator.and_, 2, "bits"),
    "or": (operator.or_, 2, "bits"),
    "xor": (operator.xor, 2, "bits"),
    "not": (operator.not_, 1, "bool"),
    "where": (lambda test, a, b: (float if float in (type(a), type(b)) else int)(a if test else b), 3, "number"),
}


def _kind(scalar: Scalar) -> type:
    return scalar.kind if isinstance(scalar, ScalarType) else type(scalar)


@op(rounding=Rounding.STABLE, host=lambda x, axis: int(x.shape[axis]))
def size(x: Tensor, axis: int) -> Size:
    """The length of one axis, as a Python int."""
    axis_index(axis, x.rank)
    return types.INT


@op(host=lambda function, operands: SIZE_FUNCTIONS[function][0](*operands))
def size_math(function: str, operands: Scalars) -> Scalar:
    """Python's own arithmetic on sizes and other scalars; `function` is a name such as "add", "lt" or "sqrt"."""
    one_of("function", function, *SIZE_FUNCTIONS)
    _, count, result = SIZE_FUNCTIONS[function]
    require(len(operands) == count, f"{function} takes {count} operands")
    kinds = {_kind(operand) for operand in operands}
    require(complex not in kinds, "operands must be real")
    require(function != "where" or _kind(operands[0]) is bool, "where needs a bool first")
    if result == "number":
        return types.FLOAT if float in kinds else types.INT
    if result == "bits":
        require(float not in kinds, f"{function} does not take floats")
        return types.BOOL if kinds == {bool} else types.INT
    return {"int": types.INT, "float": types.FLOAT, "bool": types.BOOL}[result]


@op(accepts=dtypes.ORDERED, rounding=Rounding.JUMPS, host=lambda x: x.item())
def item(x: Tensor) -> Scalar:
    """The one element of `x`, as a Python bool, int or float."""
    require(product(map(static, x.shape)) in (1, None), f"{x} does not have exactly one element")
    return {"b": types.BOOL, "f": types.FLOAT}.get(dtypes.kind(x.dtype), types.INT)


def _check(condition: Any, message: str) -> None:
    if not condition:
        raise GuardError(message)


@op(host=_check, kept=True)
def guard(condition: Scalar, message: str) -> None:
    """Raise `GuardError(message)` unless `condition` is true. No pass or edit removes a guard."""


ON_SIZES = frozenset({size, size_math, guard})  # the ops that read no element of a tensor
