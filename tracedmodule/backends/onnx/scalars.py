"""Sizes, Python's arithmetic on them, and guards. A scalar is a bool, an int64 or a float64 of rank 0."""

from __future__ import annotations

from typing import Any

from tracedmodule.backends.onnx.elementwise import is_finite
from tracedmodule.backends.onnx.graph import Value, check, current, tensor
from tracedmodule.backends.onnx.known_sizes import measured
from tracedmodule.backends.onnx.translation import complex_kernel, kernel
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, FLOAT64, INT64
from tracedmodule.ops.scalars import SIZE_FUNCTIONS
from tracedmodule.ops.table import OPS
from tracedmodule.ops.types import type_of

_OP_OF = {
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
    "pow": "power",
    "min": "minimum",
    "max": "maximum",
    "neg": "negative",
    "asin": "arcsin",
    "acos": "arccos",
    "atan": "arctan",
    "float": "detach",
    "and": "bitwise_and",
    "or": "bitwise_or",
    "xor": "bitwise_xor",
}


@kernel("size")
def size(x: Value, axis: int) -> Value:
    known = current().known_sizes
    return known.size(x, axis) if known else measured(x, axis)


complex_kernel("size")(lambda x, axis: size(x.parts[0], axis))
kernel("guard")(lambda condition, message: check(tensor(condition, BOOL)))


@kernel("item")
def item(x: Value) -> Value:
    if x.dtype.name == "uint64":
        check(x < 2**63)
    return F.reshape(x, ()) if x.ndim else x


@kernel("size_math")
def size_math(function: str, operands: tuple[Any, ...]) -> Value:
    kinds, result = {type_of(operand).kind for operand in operands}, SIZE_FUNCTIONS[function][2]
    if function == "eq" and kinds == {int} and tensor(operands[0]).name == tensor(operands[1]).name:
        return tensor(True)
    if function == "not":
        return ~tensor(operands[0], BOOL)
    dtype = FLOAT64 if float in kinds or result == "float" else BOOL if (kinds, result) == ({bool}, "bits") else INT64
    values = [tensor(operand, dtype) for operand in operands]
    if function == "where":
        return F.where(tensor(operands[0]), *values[1:])
    if result == "int" and dtype == INT64:
        return values[0]
    found = OPS[_OP_OF.get(function, function)](*values)
    # Where Python raises, the op would give 0, an infinity or NaN.
    if function in ("truediv", "floordiv", "mod"):
        check(operands[1] != 0)
    elif result == "int":
        check(abs(found) < 2.0**63)
    elif dtype == FLOAT64 and (result == "float" or function == "pow"):
        check(is_finite(found) | ~is_finite(values[0]))
    return found
