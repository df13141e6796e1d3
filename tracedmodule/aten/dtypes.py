"""torch's promotion and rounding, spelled as explicit casts."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from tracedmodule.ops.table import is_scalar, scalar_array
from tracedmodule.ops.types import Symbolic, is_value, type_of

_CATEGORY = {"b": 0, "i": 1, "u": 1, "f": 2, "c": 3}


def is_tensor(value: Any) -> bool:
    return is_value(value) and not is_scalar(value)


_default: ContextVar[DType] = ContextVar("default_dtype", default=FLOAT32)
default_float = _default.get


@contextmanager
def default_dtype(dtype: Any) -> Iterator[None]:
    """A context in which this float dtype is the default, as after `torch.set_default_dtype`."""
    token = _default.set(dtypes.as_dtype(dtype))
    try:
        yield
    finally:
        _default.reset(token)


def _category(dtype: DType) -> int:
    return _CATEGORY[dtypes.kind(dtype)]


def can_cast(source: DType, target: DType) -> bool:
    """Whether torch writes a result of one dtype to a tensor of another."""
    return _category(source) <= _category(target)


def given_or(dtype: DType | None, default: DType) -> DType:
    return default if dtype is None else dtype


def dtype_of(value: Any) -> DType:
    """A tensor's dtype, or the one that torch gives a Python number or a size."""
    if not is_scalar(value):
        dtype: DType = type_of(value).dtype
        return dtype
    number = value.type.kind if isinstance(value, Symbolic) else type(value)
    if number is complex:
        return dtypes.complex_of(default_float())
    return {bool: BOOL, int: INT64}.get(number) or default_float()


def kind_of(value: Any) -> str:
    """NumPy's letter for the kind of a tensor or number."""
    return dtypes.kind(dtype_of(value))


def promote_types(*given: DType) -> DType:
    """The smallest dtype that torch lets all of these become."""
    if len(set(given)) == 1:
        return given[0]
    inexact = [dtype for dtype in given if dtypes.kind(dtype) in dtypes.INEXACT]
    return dtypes.promote(inexact or given)


def result_type(*operands: Any) -> DType:
    """`torch.result_type`, for any number of operands. None is skipped.

    Numbers are weaker than tensors of rank 0, and those weaker than other tensors. The weaker count only if they
    are of a higher category: bool, integer, float or complex.
    """
    tiers: tuple[list[DType], ...] = ([], [], [])
    for value in operands:
        if value is not None:
            tiers[0 if is_scalar(value) else 2 if type_of(value).rank else 1].append(dtype_of(value))
    return functools.reduce(_overrule, (promote_types(*tier) for tier in tiers if tier))


def _overrule(weak: DType, strong: DType) -> DType:
    if can_cast(weak, strong):
        return strong
    return dtypes.complex_of(strong) if dtypes.kind(strong) == "f" else weak


def float_type(*operands: Any) -> DType:
    """The result dtype of an op, such as `sin` or `div`, that turns integers into floats."""
    dtype = result_type(*operands)
    return dtype if dtypes.kind(dtype) in dtypes.INEXACT else default_float()


def sum_type(x: Any, dtype: DType | None = None) -> DType:
    """The result dtype of a sum or a product, which widens bools and integers."""
    return given_or(dtype, dtype_of(x) if kind_of(x) in dtypes.INEXACT else INT64)


def wide(dtype: DType) -> DType:
    """The dtype in which torch computes a result of this one."""
    return FLOAT32 if dtypes.is_half(dtype) else dtype


def cast(value: Any, dtype: DType) -> Any:
    """An operand of `dtype`, by torch's conversion. A number stays a number where it can, and None stays None."""
    if value is None:
        return None
    if not is_scalar(value):
        return value if dtype_of(value) == dtype else F.astype(value, dtype)
    if not isinstance(value, Symbolic):
        return _convert_number(value, dtype)
    if dtypes.holds(dtype, value.type.kind) and (dtypes.kind(dtype) not in dtypes.INTEGER or dtype == INT64):
        return value
    return F.astype(F.full((), value, FLOAT64 if value.type.kind is float else INT64), dtype)


def _convert_number(number: Any, dtype: DType) -> Any:
    kind = dtypes.kind(dtype)
    if kind == "b":
        return bool(number)
    if kind in dtypes.INTEGER:
        limits = np.iinfo(dtype)
        return (int(number.real) - limits.min) % 2**limits.bits + limits.min
    return number if kind == "c" else number.real


def as_tensor(value: Any, dtype: DType) -> Any:
    """As `cast`, but a number becomes a tensor of rank 0."""
    value = cast(value, dtype)
    return F.full((), value, dtype) if is_scalar(value) else value


def operands_as(dtype: DType, *operands: Any) -> list[Any]:
    """The operands cast to `dtype`, of which at least one is a tensor."""
    first, *rest = (cast(value, dtype) for value in operands)
    return [first if any(map(is_tensor, rest)) else as_tensor(first, dtype), *rest]


def promoted(*operands: Any) -> list[Any]:
    """The operands cast to their common dtype."""
    return operands_as(result_type(*operands), *operands)


def arithmetic(function: Callable[..., Any], dtype: DType, *operands: Any) -> Any:
    """One op with a result of `dtype`. As in torch, a scalar operand is not rounded to half precision first."""
    inner = wide(dtype) if dtypes.is_half(dtype) and any(_loses_precision(x, dtype) for x in operands) else dtype
    return cast(function(*operands_as(inner, *operands)), dtype)


def _loses_precision(value: Any, half: DType) -> bool:
    if is_scalar(value):
        return isinstance(value, Symbolic) or float(scalar_array(value, half)) != value
    return type_of(value).rank == 0 and dtype_of(value) != half


def rounds_once(function: Callable[..., Any]) -> Callable[..., Any]:
    """Make an adapter of several steps compute in at least float32, and round only its result.

    Its tensor arguments are promoted together, and integers become floats.
    """

    @functools.wraps(function)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        dtype = float_type(*filter(is_tensor, args))
        results = function(*(cast(arg, wide(dtype)) if is_tensor(arg) else arg for arg in args), **kwargs)
        if not dtypes.is_half(dtype):
            return results
        return tuple(cast(one, dtype) for one in results) if isinstance(results, tuple) else cast(results, dtype)

    return adapted
