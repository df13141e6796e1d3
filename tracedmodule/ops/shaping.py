"""Rearranging tensors, for the adapters of NumPy, ATen and MegEngine. Each helper adds no op where it can."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import INT64, DType
from tracedmodule.ops.rules import axis_index, axis_indices, known, require
from tracedmodule.ops.sizes import compute, dim, product, shape_of
from tracedmodule.ops.types import Shape, Symbolic, type_of


def rank(x: Any) -> int:
    return len(static(x))


def static(x: Any) -> Shape:
    """The shape, with None for each dynamic size."""
    shape: Shape = type_of(x).shape
    return shape


def has_shape(x: Any, shape: Sequence[Any]) -> bool:
    """Whether `x` has this shape on every run."""
    return None not in static(x) and static(x) == tuple(map(known, shape))


def count(x: Any, axes: Sequence[int]) -> Any:
    """The product of these axes' sizes."""
    return product(dim(x, axis) for axis in axes)


def reshape(x: Any, shape: Sequence[Any]) -> Any:
    return x if has_shape(x, shape) else F.reshape(x, shape)


def flatten(x: Any) -> Any:
    return x if rank(x) == 1 else F.reshape(x, (-1,))


def broadcast_to(x: Any, shape: Sequence[Any]) -> Any:
    return x if has_shape(x, shape) else F.broadcast_to(x, shape)


def with_rank(x: Any, wanted: int) -> Any:
    """`x` with leading axes of size 1 added or removed."""
    extra = wanted - rank(x)
    return x if extra == 0 else F.expand_dims(x, range(extra)) if extra > 0 else F.squeeze(x, range(-extra))


def along(vector: Any, axis: int, total: int) -> Any:
    """A vector that broadcasts along one axis of a tensor of rank `total`."""
    after = total - 1 - axis_index(axis, total)
    return F.expand_dims(vector, range(1, 1 + after)) if after else vector


def expanded(x: Any, axes: Iterable[int]) -> Any:
    """`x` with axes of size 1 at these places, which may be none."""
    axes = tuple(axes)
    return F.expand_dims(x, axes) if axes else x


def broadcast_shapes(*shapes: tuple[Any, ...]) -> tuple[Any, ...]:
    """The shape that these broadcast to. The op that uses it checks that they agree."""
    result: list[Any] = [1] * max(map(len, shapes), default=0)
    for given in shapes:
        for axis, length in enumerate(given, len(result) - len(given)):
            so_far = result[axis]
            if isinstance(so_far, Symbolic) and isinstance(length, Symbolic):
                result[axis] = compute("where", compute("eq", so_far, 1), length, so_far)
            elif _is_one(so_far) or (isinstance(so_far, Symbolic) and not _is_one(length)):
                result[axis] = length
    return tuple(result)


def _is_one(length: Any) -> bool:
    return type(length) is int and length == 1


def broadcast_together(*tensors: Any) -> list[Any]:
    shape = broadcast_shapes(*map(shape_of, tensors))
    return [broadcast_to(x, shape) for x in tensors]


def iota(length: Any, dtype: DType = INT64) -> Any:
    """0, 1, ... up to `length`."""
    return F.arange(0, length, 1, dtype)


def positions(x: Any, axis: int) -> Any:
    """Each element's index along an axis, in a shape that broadcasts to that of `x`."""
    return along(iota(dim(x, axis)), axis, rank(x))


def permute(x: Any, order: Iterable[int]) -> Any:
    axes = [axis_index(axis, rank(x)) for axis in order]
    return x if axes == list(range(rank(x))) else F.transpose(x, axes)


def order_after_moving(total: int, source: Sequence[int], destination: Sequence[int]) -> list[int]:
    """The order of `total` axes once some of them have moved."""
    require(len(source) == len(destination), "source and destination must have the same number of axes")
    moved = dict(zip(axis_indices(destination, total), axis_indices(source, total), strict=True))
    others = (axis for axis in range(total) if axis not in moved.values())
    return [moved[place] if place in moved else next(others) for place in range(total)]


def move_axes(x: Any, source: Sequence[int], destination: Sequence[int]) -> Any:
    """`np.moveaxis`."""
    return permute(x, order_after_moving(rank(x), source, destination))


def swap_axes(x: Any, first: int = -2, second: int = -1) -> Any:
    order = list(range(rank(x)))
    order[first], order[second] = order[second], order[first]
    return permute(x, order)


def head(x: Any, axis: int, length: Any) -> Any:
    """The first `length` parts of `x` along an axis."""
    return x if known(length) is not None and static(x)[axis] == length else F.slice(x, axis, None, length)
