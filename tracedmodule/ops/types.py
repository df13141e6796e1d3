"""What is known of a value before a run, and the base of every proxy for one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from tracedmodule.errors import OpError
from tracedmodule.ops.dtypes import Array, DType, as_dtype, name_of

Shape: TypeAlias = tuple[int | None, ...]
MAX_RANK = 64  # NumPy's own limit
MAX_INT_BITS = 4096  # of a Python int in a graph; a far larger one could fill memory, and cannot be printed


@dataclass(frozen=True, slots=True)
class TensorType:
    """A dtype and a rank, with None for each size that is dynamic."""

    dtype: DType
    shape: Shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def with_shape(self, shape: Any) -> TensorType:
        return TensorType(self.dtype, tuple(shape))

    def with_dtype(self, dtype: DType) -> TensorType:
        return TensorType(dtype, self.shape)

    def __str__(self) -> str:
        return f"{name_of(self.dtype)}[{', '.join('?' if size is None else str(size) for size in self.shape)}]"


@dataclass(frozen=True, slots=True)
class ScalarType:
    """A Python bool, int or float known only during a run: a size, or something computed from sizes."""

    kind: type

    def __str__(self) -> str:
        return self.kind.__name__


class ModuleType:
    """A module. Which one is always known before a run."""

    __slots__ = ("module",)

    def __init__(self, module: Any) -> None:
        self.module = module

    def __str__(self) -> str:
        return "module"


Type: TypeAlias = TensorType | ScalarType | ModuleType
INT, FLOAT, BOOL = ScalarType(int), ScalarType(float), ScalarType(bool)
SCALAR_TYPES = {int: INT, float: FLOAT, bool: BOOL}


class Symbolic:
    """What stands for a value that is not known yet: a Node, a tracer's proxy, or a variable of a program.

    A proxy passes `isinstance` as the value that it stands for, so test for `Symbolic` first.
    """

    __slots__ = ()
    type: Any


# What flows along a graph's edges, under any interpreter.
Value: TypeAlias = Symbolic | Array | np.generic | bool | int | float
_VALUES = (Symbolic, np.ndarray, np.number, np.bool_)


def type_of(value: Any) -> Any:
    """The type of a proxy, an array, a NumPy scalar, or a Python bool, int or float."""
    if isinstance(value, Symbolic):
        return value.type
    if isinstance(value, (np.ndarray, np.generic)):
        return TensorType(as_dtype(value.dtype), value.shape)
    if type(value) in SCALAR_TYPES:
        return SCALAR_TYPES[type(value)]
    raise OpError(f"a {type(value).__name__} is neither a tensor nor a real number")


def is_value(value: Any) -> bool:
    """Whether this flows along a graph's edges: a proxy, an array or a NumPy scalar."""
    return isinstance(value, _VALUES) or (isinstance(value, np.generic) and name_of(value.dtype) == "bfloat16")


def compatible(a: Type, b: Type) -> bool:
    """Whether one value could have both types."""
    if a is b:
        return True
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        if a.dtype != b.dtype or len(a.shape) != len(b.shape):
            return False
        return a.shape == b.shape or all(
            m is None or n is None or m == n for m, n in zip(a.shape, b.shape, strict=True)
        )
    return a == b or (isinstance(a, ModuleType) and isinstance(b, ModuleType))


def admits(declared: Type, actual: Type) -> bool:
    """Whether every value of type `actual` is one of type `declared`."""
    return compatible(declared, actual) and (not isinstance(actual, TensorType) or narrowed(declared, actual) == actual)


def narrowed(a: Any, b: Any) -> Any:
    """All that two compatible types say of one value."""
    if not isinstance(a, TensorType):
        return a
    return a.with_shape(n if m is None else m for m, n in zip(a.shape, b.shape, strict=True))


def widened(a: Any, b: Any) -> Any:
    """The type of a value that has either of two types, of one dtype and rank."""
    if not isinstance(a, TensorType):
        return a
    return a.with_shape(m if m == n else None for m, n in zip(a.shape, b.shape, strict=True))
