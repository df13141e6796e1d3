"""Shape arithmetic that the ops' rules share. A size of None is dynamic, and passes every check.

The dimension analysis runs the same rules with a `Dimension` for each dynamic size. That stands where an int does in
arithmetic, but has no order and no truth value. So a rule checks a size through `static` or `at_least`, asks
`is_surely` before it relies on a comparison, and gives None where it has no expression for a size.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from tracedmodule.errors import OpError
from tracedmodule.ops import dtypes
from tracedmodule.ops.dimensions import Dimension, choice
from tracedmodule.ops.types import MAX_RANK, Shape, TensorType

if TYPE_CHECKING:
    from tracedmodule.ops.dimension_facts import Facts

FACTS: ContextVar[Facts] = ContextVar("facts")  # set while a rule runs on Dimensions


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise OpError(otherwise)


def one_of(name: str, value: str, *choices: str) -> None:
    if value not in choices:
        raise OpError(f"{name} must be one of {', '.join(choices)}, not {value!r}")


def known(size: Any) -> Any:
    """A size argument's value or expression, or None if it is dynamic and has none."""
    return size if type(size) is int or type(size) is Dimension else None


def static(size: object) -> int | None:
    """A size's value, or None if it is dynamic."""
    return size if type(size) is int else None


def at_least(size: object, least: int) -> bool:
    """Whether a size passes the check `size >= least`, as every dynamic one does."""
    return type(size) is not int or size >= least


def is_multiple(size: object, divisor: int) -> bool:
    """Whether a size passes the check that `divisor` divides it, as every dynamic one does."""
    return type(size) is not int or size % divisor == 0


def is_surely(size: Any, comparison: str, number: int) -> bool:
    """Whether a size is known to be "ge", "lt" or "ne" a number."""
    if type(size) is Dimension:
        return FACTS.get().holds(comparison, size, number)
    return type(size) is int and {"ge": size >= number, "lt": size < number, "ne": size != number}[comparison]


def smallest(*sizes: Any) -> Any:
    return None if None in sizes else choice("min", sizes)


def largest(*sizes: Any) -> Any:
    return None if None in sizes else choice("max", sizes)


def step_count(span: Any, step: int) -> Any:
    """How many of 0, `step`, `2 * step` and so on lie below `span`, for a positive step."""
    return largest(0, (span + step - 1) // step)


def total(sizes: Iterable[Any]) -> Any:
    sizes = tuple(sizes)
    return None if None in sizes else sum(sizes)


def known_shape(sizes: Iterable[Any]) -> Shape:
    """The shape that size arguments give. None of them may be negative."""
    shape = tuple(map(known, sizes))
    require(all(at_least(size, 0) for size in shape), "a size is negative")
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
    """The value of two sizes that must be equal. The analysis takes them as equal from here on."""
    if a is None or b is None or a == b:
        return b if a is None else a
    if static(a) is not None and static(b) is not None:
        raise OpError(f"{what} must agree, but are {a} and {b}")
    FACTS.get().equate(a, b)
    return b if static(a) is None else a


def same_shape(a: Shape, b: Shape, what: str) -> Shape:
    require(len(a) == len(b), f"{what} must have one rank, but have {len(a)} and {len(b)}")
    return tuple(same_size(m, n, what) for m, n in zip(a, b, strict=True))


def _broadcast_sizes(m: Any, n: Any) -> Any:
    if m == 1 or n == 1 or m == n:
        return n if m == 1 else m
    stays = [size for size in (m, n) if is_surely(size, "ne", 1)]
    if len(stays) == 2:
        return same_size(m, n, "broadcast sizes")
    return stays[0] if stays else None if None in (m, n) else choice("broadcast", (m, n))


def broadcast(*shapes: Shape) -> Shape:
    """The shape that NumPy's broadcasting gives."""
    result: Shape = ()
    for shape in shapes:
        if not result or shape == result:
            result = shape
        elif shape:
            rank = max(len(result), len(shape))
            pairs = zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape, strict=True)
            result = tuple(_broadcast_sizes(m, n) for m, n in pairs)
    return result


def broadcasts_to(shape: Shape, target: Shape) -> Shape:
    """`target`, which `shape` must broadcast to."""
    require(len(shape) <= len(target), f"rank {len(shape)} does not broadcast to rank {len(target)}")
    pairs = zip((1,) * (len(target) - len(shape)) + shape, target, strict=True)
    return tuple(same_size(m, n, "broadcast sizes") if n == 1 or is_surely(m, "ne", 1) else n for m, n in pairs)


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
