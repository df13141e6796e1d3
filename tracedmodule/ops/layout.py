"""Ops that make tensors, or rearrange their elements without reading them."""

from __future__ import annotations

import math
from typing import Any

from tracedmodule.ops import dtypes
from tracedmodule.ops.dtypes import DType
from tracedmodule.ops.kinds import NUMBERS, Ints, Scalar, Size, Sizes, Tensor, Tensors
from tracedmodule.ops.rules import (
    axis_index,
    axis_indices,
    broadcasts_to,
    is_multiple,
    is_surely,
    known,
    known_shape,
    one_of,
    product,
    replaced,
    require,
    same_shape,
    same_size,
    static,
    step_count,
    total,
)
from tracedmodule.ops.table import Rounding, declare, op


@op(moves=True)
def full(shape: Sizes, value: Scalar, dtype: DType) -> Tensor:
    """A tensor filled with `value`. An integer that does not fit an integer dtype is an error."""
    return Tensor(dtype, known_shape(shape))


def arange_length(start: float, stop: float, step: float) -> int:
    """How many numbers `arange` gives."""
    if float not in (type(start), type(stop), type(step)):
        return int(max(0, -((start - stop) // step)))
    count = (stop - start) / step
    require(math.isfinite(count), "the range has no finite length")
    return max(0, math.ceil(count))


@op(rounding=Rounding.STABLE)
def arange(start: Scalar, stop: Scalar, step: Scalar, dtype: DType) -> Tensor:
    """`start + i * step` for `i` below `ceil((stop - start) / step)`, computed in 64 bits and then cast."""
    require(dtypes.kind(dtype) in dtypes.REAL, f"it does not make {dtype}")
    require(step != 0, "the step is zero")
    given: list[Any] = [bound for bound in (start, stop, step) if type(bound) in NUMBERS]
    require(not any(type(bound) is complex for bound in given), "the bounds must be real")
    require(all(-(2**63) <= bound < 2**63 for bound in given if type(bound) is int), "a bound has over 64 bits")
    if len(given) == 3:
        return Tensor(dtype, (arange_length(*given),))
    first, last, stride = known(start), known(stop), static(step)
    if first is None or last is None or stride is None:
        return Tensor(dtype, (None,))
    return Tensor(dtype, (step_count(last - first if stride > 0 else first - last, abs(stride)),))


@op(view=True)
def reshape(x: Tensor, shape: Sizes) -> Tensor:
    """The same elements in C order, in another shape. One size may be -1, for whatever is left."""
    count = product(x.shape)
    sizes = [known(size) if static(size) is not None or is_surely(size, "ge", 0) else None for size in shape]
    require(sizes.count(-1) <= 1, "only one size can be -1")
    rest = product(known_shape(size for size in sizes if size != -1))
    if -1 not in sizes:
        same_size(count, rest, "the numbers of elements")
        return x.with_shape(sizes)
    require(rest != 0 and is_multiple(count, static(rest) or 1), f"{x} does not fit the shape {tuple(sizes)}")
    left = None if count is None or rest is None else count // rest
    same_size(count, product((left, rest)), "the numbers of elements")
    return x.with_shape(left if size == -1 else size for size in sizes)


@op(view=True)
def transpose(x: Tensor, axes: Ints | None = None) -> Tensor:
    """The axes in another order; reversed by default."""
    order = axis_indices(axes, x.rank)[:: -1 if axes is None else 1]
    require(len(order) == x.rank, f"{x} needs {x.rank} axes")
    return x.with_shape(x.shape[axis] for axis in order)


@op(view=True)
def broadcast_to(x: Tensor, shape: Sizes) -> Tensor:
    """`x` repeated along new leading axes, and along those of size 1."""
    return x.with_shape(broadcasts_to(x.shape, known_shape(shape)))


@op(view=True)
def squeeze(x: Tensor, axis: Ints) -> Tensor:
    """`x` without these axes, each of which must have size 1."""
    axes = axis_indices(axis, x.rank)
    require(all(static(x.shape[i]) in (1, None) for i in axes), f"only an axis of size 1 can be removed from {x}")
    same_shape(tuple(x.shape[i] for i in axes), (1,) * len(axes), "the removed sizes")
    return x.with_shape(size for i, size in enumerate(x.shape) if i not in axes)


@op(view=True)
def expand_dims(x: Tensor, axis: Ints) -> Tensor:
    """`x` with axes of size 1 at these places of the result."""
    rank, sizes = x.rank + len(axis), iter(x.shape)
    axes = set(axis_indices(axis, rank))
    return x.with_shape(1 if i in axes else next(sizes) for i in range(rank))


@op(moves=True)
def concatenate(tensors: Tensors, axis: int = 0) -> Tensor:
    """Tensors joined along an axis that they have."""
    require(len(tensors) > 0, "it needs a tensor")
    shape = replaced(tensors[0], axis, None).shape
    for tensor in tensors[1:]:
        shape = same_shape(shape, replaced(tensor, axis, None).shape, "the other axes")
    sizes = [tensor.shape[axis] for tensor in tensors]
    return replaced(tensors[0].with_shape(shape), axis, total(sizes))


@op(moves=True)
def stack(tensors: Tensors, axis: int = 0) -> Tensor:
    """Tensors of one shape, joined along a new axis."""
    require(len(tensors) > 0, "it needs a tensor")
    shape = tensors[0].shape
    for tensor in tensors[1:]:
        shape = same_shape(shape, tensor.shape, "the shapes")
    place = axis_index(axis, len(shape) + 1)
    return tensors[0].with_shape((*shape[:place], len(tensors), *shape[place:]))


@op(view=True)
def flip(x: Tensor, axis: Ints | None = None) -> Tensor:
    """`x` reversed along these axes; along all by default."""
    axis_indices(axis, x.rank)
    return x


@op(moves=True)
def roll(x: Tensor, shift: Size, axis: int) -> Tensor:
    """`x` moved `shift` places towards the end of an axis, wrapping round."""
    axis_index(axis, x.rank)
    return x


@op(moves=True)
def tile(x: Tensor, reps: Sizes) -> Tensor:
    """Copies of `x` side by side. `reps` has a count for every axis."""
    require(len(reps) == x.rank, f"{x} needs {x.rank} counts")
    return x.with_shape(map(product, zip(x.shape, known_shape(reps), strict=True)))


@op(moves=True)
def repeat(x: Tensor, repeats: Size, axis: int) -> Tensor:
    """Each element `repeats` times in a row, along an axis."""
    return replaced(x, axis, product((x.shape[axis_index(axis, x.rank)], *known_shape([repeats]))))


@op(moves=True)
def pad(x: Tensor, before: Sizes, after: Sizes, mode: str = "constant", value: Scalar = 0) -> Tensor:
    """`x` extended as by `np.pad`. `before` and `after` have a width, not negative, for every axis."""
    one_of("mode", mode, "constant", "edge", "reflect", "symmetric", "wrap")
    require(len(before) == len(after) == x.rank, f"{x} needs {x.rank} widths on each side")
    parts = zip(x.shape, known_shape(before), known_shape(after), strict=True)
    return x.with_shape(map(total, parts))


def _triangle(x: Tensor, k: Size = 0) -> Tensor:
    require(x.rank >= 2, "it needs two axes")
    return x


tril = declare("tril", _triangle, moves=True, doc="`x` with zeros above diagonal `k` of its last two axes.")
triu = declare("triu", _triangle, moves=True, doc="`x` with zeros below diagonal `k` of its last two axes.")
