"""Shape arithmetic that the ops' rules share. A size of None is dynamic, and passes every check."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from tracedmodule.errors import OpError
from tracedmodule.ops import dtypes
from tracedmodule.ops.types import MAX_RANK, Shape, TensorType


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise OpError(otherwise)


def one_of(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise OpError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def known(size: Any) -> int | None:
    """A size argument's value, or None if it is dynamic."""
    return size if type(size) is int else None


def known_shape(sizes: Iterable[Any]) -> Shape:
    """The shape that size arguments give. None of them may be negative."""
    shape = tuple(map(known, sizes))
    require(all(size is None or size >= 0 for size in shape), "a size is negative")
    return shape


def axis_index(axis: int, rank: int) -> int:
    """`axis` counted from the front."""
    if not -rank <= axis < rank:
        raise OpError(f"axis {axis} is out of range for rank {rank}")
    return axis % rank


def axis_indices(axes: Iterable[int] | None, rank: int) -> tuple[int, ...]:
    """Distinct axes counted from the front; None stands for all."""
    found = tuple(range(rank)) if axes is None else tuple(axis_index(axis, rank) for axis in axes)
    require(len(set(found)) == len(found), "an axis is repeated")
    return found


def same_size(a: int | None, b: int | None, what: str) -> int | None:
    """The value of two sizes that must be equal."""
    if a is not None and b is not None and a != b:
        raise OpError(f"{what} must agree, but are {a} and {b}")
    return b if a is None else a


def same_shape(a: Shape, b: Shape, what: str) -> Shape:
    require(len(a) == len(b), f"{what} must have one rank, but have {len(a)} and {len(b)}")
    return tuple(same_size(m, n, what) for m, n in zip(a, b, strict=True))


def broadcast(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    result: Shape = ()
    for shape in shapes:
        if not result or shape == result:
            result = shape
        elif shape:
            rank = max(len(result), len(shape))
            pairs = zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape, strict=True)
            result = tuple(n if m == 1 else m if n == 1 else same_size(m, n, "broadcast sizes") for m, n in pairs)
    return result


def broadcasts_to(shape: Shape, target: Shape) -> Shape:
    """`target`, which `shape` must broadcast to."""
    require(len(shape) <= len(target), f"rank {len(shape)} does not broadcast to rank {len(target)}")
    pairs = zip((1,) * (len(target) - len(shape)) + shape, target, strict=True)
    return tuple(n if m == 1 else same_size(m, n, "broadcast sizes") for m, n in pairs)


def product(sizes: Iterable[int | None]) -> int | None:
    sizes = tuple(sizes)
    require(len(sizes) <= MAX_RANK, f"a tensor has at most {MAX_RANK} axes")
    return 0 if 0 in sizes else None if None in sizes else math.prod(size for size in sizes if size is not None)


def replaced(x: TensorType, axis: int, *sizes: int | None) -> TensorType:
    """`x` with one axis replaced by any number of others."""
    axis = axis_index(axis, x.rank)
    return x.with_shape((*x.shape[:axis], *sizes, *x.shape[axis + 1 :]))


def per_axis(values: tuple[Any, ...], count: int) -> tuple[Any, ...]:
    """One value for each of `count` axes, where a single value stands for all."""
    require(len(values) in (1, count), f"expected 1 or {count} values, got {len(values)}")
    return values * count if len(values) == 1 else values


def require_indices(indices: TensorType) -> None:
    require(dtypes.kind(indices.dtype) in dtypes.INTEGER, f"indices must be integers, not {indices.dtype}")
