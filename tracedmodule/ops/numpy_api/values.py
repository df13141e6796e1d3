"""Reading NumPy's loosely typed arguments as tensors, sizes and axes."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes, shaping
from tracedmodule.ops.dtypes import DType
from tracedmodule.ops.kinds import as_tensor
from tracedmodule.ops.rules import axis_indices
from tracedmodule.ops.table import is_scalar
from tracedmodule.ops.types import BOOL, Symbolic, TensorType, type_of


def has_symbolic(value: Any) -> bool:
    """Whether this is a proxy, or nested lists and tuples that hold one."""
    return isinstance(value, Symbolic) or (isinstance(value, list | tuple) and any(map(has_symbolic, value)))


def scalar_kind(value: Any) -> type:
    """bool, int, float or complex, for a Python number or a proxy for one."""
    kind: type = value.type.kind if isinstance(value, Symbolic) else type(value)
    return kind


def tensor(value: Any, dtype: Any = None) -> Any:
    """`np.asarray`, for values that may be or hold proxies."""
    if dtype is not None:
        dtype = dtypes.as_dtype(dtype)
    if not has_symbolic(value):
        if dtype is not None and not isinstance(value, np.ndarray):
            value = np.asarray(value, dtype)
        value = as_tensor(value)
    elif is_scalar(value):
        kind = scalar_kind(value)
        value = F.full((), value, dtype if dtype is not None and dtypes.holds(dtype, kind) else kind)
    elif not isinstance(value, Symbolic):
        value = F.stack([tensor(item, dtype) for item in value])
    return value if dtype is None or value.dtype == dtype else F.astype(value, dtype)


def operand(value: Any) -> Any:
    """A tensor, except that a Python number or a size stays weak."""
    return value if is_scalar(value) else tensor(value)


def operand_of(value: Any, dtype: DType) -> Any:
    """What an op takes for `value` beside tensors of `dtype`."""
    return value if is_scalar(value) and dtypes.holds(dtype, scalar_kind(value)) else tensor(value, dtype)


def inexact(value: Any) -> Any:
    """A tensor, with bools and integers as float64."""
    x = tensor(value)
    return x if dtypes.kind(x.dtype) in dtypes.INEXACT else F.astype(x, dtypes.FLOAT64)


def truth(value: Any) -> Any:
    """A tensor of bools: whether each element is not zero."""
    return tensor(value, dtypes.BOOL)


def rank(value: Any) -> int:
    """The number of axes of an operand."""
    return 0 if is_scalar(value) else int(type_of(value).rank)


def number(value: Any) -> Any:
    """A Python number or a proxy for one, also from a tensor of one element."""
    if isinstance(value, Symbolic):
        return F.item(value) if isinstance(value.type, TensorType) else value
    return value.item() if isinstance(value, np.ndarray | np.generic) else value


def size(value: Any) -> Any:
    """An int or a proxy for one, also from an integer tensor of rank 0."""
    if not isinstance(value, Symbolic):
        return operator.index(value)
    value = number(value)
    return value + 0 if value.type == BOOL else value


def items(value: Any) -> list[Any]:
    """The parts of a sequence, or of a tensor along its first axis; a lone number is its own only part."""
    if isinstance(value, list | tuple | range) or (not is_scalar(value) and rank(value)):
        return list(value)
    return [value]


def shape(value: Any) -> tuple[Any, ...]:
    """A shape, from one size or a sequence of them."""
    return tuple(map(size, items(value)))


def axes(value: Any, count: int) -> tuple[int, ...]:
    """Axes counted from the front, from None (all), one axis or a sequence."""
    return axis_indices(None if value is None else map(operator.index, items(value)), count)


def count(x: Any, axis: Any = None) -> Any:
    """The number of elements along some axes."""
    return shaping.count(x, axes(axis, x.ndim))


def with_axis(value: Any, axis: Any) -> tuple[Any, int]:
    """A tensor and one of its axes, where an axis of None flattens it and a rank of 0 counts as 1."""
    x = tensor(value)
    return (shaping.flatten(x), 0) if axis is None or not x.ndim else (x, axes(axis, x.ndim)[0])


def moved(x: Any, source: Any, destination: Any) -> Any:
    """`np.moveaxis`."""
    return shaping.move_axes(x, axes(source, x.ndim), axes(destination, x.ndim))


def fitted(value: Any, target: Any) -> Any:
    """`value` with the dtype and shape of `target`, as a write to all of it leaves it."""
    x, wanted = tensor(value, target.dtype), type_of(target).shape
    if type_of(x).shape == wanted and None not in wanted:
        return x
    return F.set_slice(target, shaping.with_rank(x, min(x.ndim, target.ndim)), (), (), (), ())


def neighbours(x: Any, axis: int = 0) -> tuple[Any, Any]:
    """All but the first element along an axis, and all but the last."""
    return F.slice(x, axis, 1), F.slice(x, axis, None, -1)


def sample(value: Any) -> Any:
    """A real value that promotes as this operand does, for asking NumPy which dtype a call gives."""
    if is_scalar(value):
        return scalar_kind(value)(1)
    return np.ones((1,) * value.ndim, value.dtype)
