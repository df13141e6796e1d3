"""Making tensors, and rearranging their elements."""

from __future__ import annotations

import functools
from typing import Any

from tracedmodule.backends.onnx.graph import Value, check, emit, tensor, vector
from tracedmodule.backends.onnx.translation import kernel
from tracedmodule.backends.program import Var
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import FLOAT64, INT64, DType
from tracedmodule.ops.kinds import Ints
from tracedmodule.ops.rules import axis_indices
from tracedmodule.ops.sizes import compute, dim, shape_of
from tracedmodule.ops.table import scalar_array
from tracedmodule.ops.types import FLOAT, type_of

Sizes = tuple[Any, ...]


def _filler(value: Any, dtype: DType) -> Value:
    """A scalar as a tensor of rank 0. An integer must fit an integer dtype."""
    if not isinstance(value, Var):
        return tensor(scalar_array(value, dtype))
    result = tensor(value, dtype)
    if dtype.kind in "iu":
        whole = tensor(compute("trunc", value))
        check(tensor(result, INT64) == whole)
        check(dtype.kind == "i" or whole >= 0)
    return result


@kernel("full")
def full(shape: Sizes, value: Any, dtype: DType) -> Value:
    return F.broadcast_to(_filler(value, dtype), shape)


@kernel("arange")
def arange(start: Any, stop: Any, step: Any, dtype: DType) -> Value:
    if FLOAT not in map(type_of, (start, stop, step)):
        # Negated, or ONNX Runtime would make a Gather by it into a Slice, to which negative bounds mean more.
        return -emit("Range", *(-tensor(bound, INT64) for bound in (start, stop, step)), rank=1)
    # Range would add the step over and over, and so gather rounding errors.
    return start + F.arange(0, compute("ceil", (stop - start) / step), 1, FLOAT64) * step


@kernel("reshape")
def reshape(x: Value, shape: Sizes) -> Value:
    return emit("Reshape", x, vector(shape), allowzero=1, rank=len(shape))


@kernel("transpose")
def transpose(x: Value, axes: Ints | None) -> Value:
    order = list(axis_indices(axes, x.ndim))[:: -1 if axes is None else 1]
    return x if order == sorted(order) else emit("Transpose", x, perm=order)


@kernel("broadcast_to")
def broadcast_to(x: Value, shape: Sizes) -> Value:
    for size, wanted in zip(shape_of(x)[::-1], shape[::-1], strict=False):
        if size is not wanted and not (type(size) is int and size == 1):  # Expand also broadcasts the other way
            check((size == 1) | (size == wanted))
    if any(type(size) is int and size == 0 for size in shape):  # ONNX Runtime would drop an Expand from 1 to 0
        return F.reshape(tensor([], x.dtype), shape)
    return emit("Expand", x, vector(shape), rank=len(shape)) if shape else x


@kernel("squeeze")
def squeeze(x: Value, axis: Ints) -> Value:
    return emit("Squeeze", x, vector(axis_indices(axis, x.ndim)), rank=x.ndim - len(axis)) if axis else x


@kernel("expand_dims")
def expand_dims(x: Value, axis: Ints) -> Value:
    rank = x.ndim + len(axis)
    return emit("Unsqueeze", x, vector(sorted(axis_indices(axis, rank))), rank=rank) if axis else x


@kernel("concatenate")
def concatenate(tensors: tuple[Value, ...], axis: int) -> Value:
    first, *others = map(shape_of, tensors)
    for shape in others:  # ONNX Runtime does not look at the shape of an empty tensor
        for i, (size, wanted) in enumerate(zip(shape, first, strict=True)):
            check(i == axis % len(shape) or size == wanted)
    return emit("Concat", *tensors, axis=axis)


@kernel("stack")
def stack(tensors: tuple[Value, ...], axis: int) -> Value:
    return F.concatenate([F.expand_dims(x, axis) for x in tensors], axis)


@kernel("flip")
def flip(x: Value, axis: Ints | None) -> Value:
    for i in axis_indices(axis, x.ndim):
        x = F.slice(x, i, step=-1)
    return x


@kernel("roll")
def roll(x: Value, shift: Any, axis: int) -> Value:
    cut = -shift % compute("max", dim(x, axis), 1)
    return F.concatenate([F.slice(x, axis, cut), F.slice(x, axis, 0, cut)], axis)


@kernel("tile")
def tile(x: Value, reps: Sizes) -> Value:
    return emit("Tile", x, vector(reps)) if reps else x


@kernel("repeat")
def repeat(x: Value, repeats: Any, axis: int) -> Value:
    axis %= x.ndim
    shape = shape_of(x)
    before, after = shape[:axis], shape[axis + 1 :]
    copies = F.broadcast_to(F.expand_dims(x, axis + 1), (*before, shape[axis], repeats, *after))
    return F.reshape(copies, (*before, compute("mul", shape[axis], repeats), *after))


def _sources(places: Value, length: Any, mode: str) -> Value:
    """The element that `np.pad` copies to each place, where place 0 is the first element."""
    if mode == "edge":
        return F.clip(places, 0, length - 1)
    if mode == "wrap":
        return places % length
    period = 2 * length if mode == "symmetric" else compute("max", 2 * length - 2, 1)
    return F.minimum(places % period, period - (mode == "symmetric") - places % period)


@kernel("pad")
def pad(x: Value, before: Sizes, after: Sizes, mode: str, value: Any) -> Value:
    for width in (*before, *after):
        check(width >= 0)
    if mode == "constant":
        return emit("Pad", x, vector((*before, *after)), _filler(value, x.dtype)) if x.ndim else x
    # Pad's own modes cannot go further than the axis is long.
    for axis, (left, right) in enumerate(zip(before, after, strict=True)):
        if isinstance(left, Var) or isinstance(right, Var) or left or right:
            length = dim(x, axis)
            x = F.take(x, _sources(F.arange(-left, length + right, 1, INT64), length, mode), axis)
    return x


def _triangle(upper: int, x: Value, k: Any) -> Value:
    return emit("Trilu", x, tensor(k, INT64), upper=upper)


kernel("tril")(functools.partial(_triangle, 0))
kernel("triu")(functools.partial(_triangle, 1))
