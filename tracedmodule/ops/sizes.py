"""Sizes for adapters: each is an int where it is static, and symbolic where it is not."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from tracedmodule.errors import OpError
from tracedmodule.ops import catalog as F
from tracedmodule.ops import scalars
from tracedmodule.ops.rules import axis_index
from tracedmodule.ops.types import INT, Symbolic, type_of

_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "floordiv": 1}


def dim(x: Any, axis: int) -> Any:
    """The size of one axis."""
    shape = type_of(x).shape
    axis = axis_index(axis, len(shape))
    return scalars.size(x, axis) if shape[axis] is None else shape[axis]


def shape_of(x: Any) -> tuple[Any, ...]:
    """The size of every axis."""
    return tuple(dim(x, axis) for axis in range(type_of(x).rank))


def product(sizes: Iterable[Any]) -> Any:
    total = 1
    for size in sizes:
        total = compute("mul", total, size)
    return total


def ceil_divide(size: Any, divisor: Any) -> Any:
    return compute("floordiv", compute("add", size, compute("sub", divisor, 1)), divisor)


def compute(function: str, *operands: Any) -> Any:
    """`size_math`, worked out at once where the operands are known or one of them changes nothing."""
    if not any(isinstance(operand, Symbolic) for operand in operands):
        return scalars.SIZE_FUNCTIONS[function][0](*operands)
    if function in _NEUTRAL:
        left, right = operands
        if function in ("add", "mul") and not isinstance(left, Symbolic):
            left, right = right, left
        if type(right) is int and right == _NEUTRAL[function] and left.type == INT:
            return left
    return scalars.size_math(function, operands)


def assume(condition: Any, message: str) -> None:
    """Add a guard for a dynamic condition. One that is known to be false is an `OpError` at once."""
    if isinstance(condition, Symbolic):
        scalars.guard(condition, message)
    elif not condition:
        raise OpError(message)


def assume_all(mask: Any, message: str) -> None:
    """Add a guard that every element of a tensor of bools is true."""
    assume(F.item(F.all(mask)), message)
