"""Functions that read a tensor's shape, or give its elements another one."""

from __future__ import annotations

import operator
from functools import partial
from typing import Any

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes, shaping, sizes
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.numpy_api.indexing import flatnonzero, getitem, take, updated
from tracedmodule.ops.numpy_api.registry import only, spells
from tracedmodule.ops.numpy_api.values import tensor
from tracedmodule.ops.rules import require
from tracedmodule.ops.types import Symbolic

spells(np.shape)(lambda a: sizes.shape_of(tensor(a)))
spells(np.ndim)(lambda a: tensor(a).ndim)
spells(np.size)(lambda a, axis=None: values.count(tensor(a), axis))
spells(np.moveaxis)(lambda a, source, destination: values.moved(tensor(a), source, destination))
spells(np.expand_dims)(lambda a, axis: F.expand_dims(tensor(a), axis))
spells(np.flip)(lambda m, axis=None: F.flip(tensor(m), axis))
spells(np.flipud)(lambda m: F.flip(tensor(m), 0))
spells(np.fliplr)(lambda m: F.flip(tensor(m), 1))
spells(np.broadcast_to)(lambda array, shape: F.broadcast_to(tensor(array), values.shape(shape)))
spells(np.broadcast_arrays)(lambda *args: tuple(shaping.broadcast_together(*map(tensor, args))))


@spells(np.reshape)
def reshape(a: Any, shape: Any = None, order: str = "C", *, newshape: Any = None) -> Any:
    shape = newshape if shape is None else shape  # its name in NumPy 2.0
    only("order", order, "C", "F")  # the others depend on how an input lies in memory
    if order == "F":
        return F.transpose(F.reshape(F.transpose(tensor(a)), values.shape(shape)[::-1]))
    return F.reshape(tensor(a), values.shape(shape))


@spells(np.ravel)
def ravel(a: Any, order: str = "C") -> Any:
    return reshape(a, -1, order)


@spells(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    return F.transpose(tensor(a), None if axes is None else values.items(axes))


@spells(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    x = tensor(a)
    order = list(range(x.ndim))
    (first,), (second,) = values.axes(axis1, x.ndim), values.axes(axis2, x.ndim)
    order[first], order[second] = second, first
    return F.transpose(x, order)


@spells(np.matrix_transpose, np.linalg.matrix_transpose)
def matrix_transpose(x: Any) -> Any:
    return swapaxes(x, -1, -2)


@spells(np.rollaxis)
def _rollaxis(a: Any, axis: int, start: int = 0) -> Any:
    x = tensor(a)
    (axis,), start = values.axes(axis, x.ndim), start + x.ndim if start < 0 else start
    return values.moved(x, axis, start - (axis < start))


@spells(np.squeeze)
def _squeeze(a: Any, axis: Any = None) -> Any:
    x = tensor(a)
    if axis is None:  # the rank then depends on the sizes, so a trace guards which of them are 1
        axis = [index for index, length in enumerate(sizes.shape_of(x)) if length == 1]
    return F.squeeze(x, axis)


def at_least(rank: int, value: Any) -> Any:
    """`np.atleast_1d`, `_2d` or `_3d` of one value."""
    x = tensor(value)
    if rank == 3 and x.ndim in (1, 2):
        x = F.expand_dims(x, -1)
    return shaping.with_rank(x, max(rank, x.ndim))


def _each_at_least(rank: int, /, *arrays: Any) -> Any:
    found = tuple(at_least(rank, array) for array in arrays)
    return found[0] if len(found) == 1 else found


spells(np.atleast_1d)(partial(_each_at_least, 1))
spells(np.atleast_2d)(partial(_each_at_least, 2))
spells(np.atleast_3d)(partial(_each_at_least, 3))


@spells(np.rot90)
def _rot90(m: Any, k: int = 1, axes: Any = (0, 1)) -> Any:
    x, turns = tensor(m), operator.index(k) % 4
    if turns % 2:
        return swapaxes(F.flip(x, axes[1 if turns == 1 else 0]), *axes)
    return F.flip(x, axes) if turns else x


@spells(np.roll)
def _roll(a: Any, shift: Any, axis: Any = None) -> Any:
    x, shifts = tensor(a), values.shape(shift)
    if axis is None:
        return F.reshape(_roll(shaping.flatten(x), shift, 0), sizes.shape_of(x))
    axes = values.items(axis)
    for index, each in np.broadcast(np.arange(len(shifts)), axes):
        x = F.roll(x, shifts[index], each)
    return x


@spells(np.tile)
def _tile(A: Any, reps: Any) -> Any:
    x, counts = tensor(A), values.shape(reps)
    return F.tile(shaping.with_rank(x, max(x.ndim, len(counts))), (1,) * (x.ndim - len(counts)) + counts)


@spells(np.repeat)
def _repeat(a: Any, repeats: Any, axis: Any = None) -> Any:
    (x, axis), counts = values.with_axis(a, axis), values.operand(repeats)
    if not values.rank(counts):
        return F.repeat(x, values.size(counts), axis)
    counts = F.broadcast_to(tensor(counts, dtypes.INT64), (sizes.dim(x, axis),))
    sizes.assume_all(F.greater_equal(counts, 0), "the counts of np.repeat must not be negative")
    places = shaping.iota(F.item(F.sum(counts)))
    return F.take(x, F.searchsorted(F.cumsum(counts), places, "right"), axis)


@spells(np.resize)
def _resize(a: Any, new_shape: Any) -> Any:
    shape = values.shape(new_shape)
    return F.reshape(take(a, shaping.iota(sizes.product(shape)), mode="wrap"), shape)


def _pairs(value: Any, rank: int) -> list[list[Any]]:
    """A (before, after) pair for each axis, from any of `np.pad`'s short forms."""
    rows = [values.items(row) for row in values.items(value)]
    if not isinstance(values.items(value)[0], list | tuple) and not values.rank(values.items(value)[0]):
        rows = [values.items(value)]
    require(len(rows) in (1, rank) and all(len(row) in (1, 2) for row in rows), "np.pad needs a pair for each axis")
    return [row * (2 // len(row)) for row in rows * (rank if len(rows) == 1 else 1)]


@spells(np.pad)
def _pad(array: Any, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    only("mode", mode, "constant", "edge", "reflect", "symmetric", "wrap")
    x = tensor(array)
    if not x.ndim:
        return x
    before, after = (values.shape(side) for side in zip(*_pairs(pad_width, x.ndim), strict=True))

    def filler(value: Any) -> Any:
        return values.number(tensor(value, x.dtype))

    if not values.rank(values.operand(constant_values)):
        return F.pad(x, before, after, mode, filler(constant_values))
    nothing = [0] * x.ndim
    for axis, (first, last) in enumerate(_pairs(constant_values, x.ndim)):
        x = F.pad(x, [*nothing[:axis], before[axis], *nothing[axis + 1 :]], nothing, mode, filler(first))
        x = F.pad(x, nothing, [*nothing[:axis], after[axis], *nothing[axis + 1 :]], mode, filler(last))
    return x


@spells(np.lib.stride_tricks.sliding_window_view)
def windows(x: Any, window_shape: Any, axis: Any = None) -> Any:
    x, widths = tensor(x), values.shape(window_shape)
    axes = range(x.ndim) if axis is None else [values.axes(each, x.ndim)[0] for each in values.items(axis)]
    require(len(axes) == len(widths), "it needs one window size for each axis")
    for each, width in zip(axes, widths, strict=True):
        count = sizes.dim(x, each) - width + 1
        sizes.assume(count > 0, f"axis {each} must be at least as long as the sliding window")
        starts, offsets = shaping.iota(count), shaping.iota(width)
        x = values.moved(F.take(x, F.add(F.expand_dims(starts, 1), offsets), each), each + 1, -1)
    return x


def strides(x: Any) -> tuple[Any, ...]:
    """The strides that `x` has in C order, which is the layout that `as_strided` then reads."""
    return tuple(values.count(x, range(axis + 1, x.ndim)) * x.dtype.itemsize for axis in range(x.ndim))


@spells(np.lib.stride_tricks.as_strided)
def _as_strided(x: Any, shape: Any, strides: Any, *, writeable: bool = True) -> Any:
    x, lengths, places = tensor(x), values.shape(shape), tensor(0)
    for length, stride in zip(lengths, values.shape(strides), strict=True):
        whole = (stride >= 0) & (stride % x.dtype.itemsize == 0)
        sizes.assume(whole, "a stride must be a whole number of elements, and not negative")
        offsets = F.multiply(shaping.iota(length), stride // x.dtype.itemsize)
        places = F.add(F.expand_dims(places, -1), offsets)
    return F.take(shaping.flatten(x), places)


def _diagonal_places(length: Any, offset: Any) -> tuple[Any, Any]:
    steps = shaping.iota(length)
    if not isinstance(offset, Symbolic) and offset == 0:
        return steps, steps
    return F.add(steps, sizes.compute("max", -offset, 0)), F.add(steps, sizes.compute("max", offset, 0))


@spells(np.diagonal)
def diagonal(a: Any, offset: Any = 0, axis1: int = 0, axis2: int = 1) -> Any:
    x, offset = values.moved(tensor(a), (axis1, axis2), (-2, -1)), values.size(offset)
    rows = sizes.dim(x, -2) - sizes.compute("max", -offset, 0)
    columns = sizes.dim(x, -1) - sizes.compute("max", offset, 0)
    return getitem(x, (..., *_diagonal_places(sizes.compute("min", rows, columns), offset)))


@spells(np.diag)
def _diag(v: Any, k: Any = 0) -> Any:
    x, k = tensor(v), values.size(k)
    require(x.ndim in (1, 2), "np.diag takes a vector or a matrix")
    if x.ndim == 2:
        return diagonal(x, k)
    side = sizes.dim(x, 0) + abs(k)
    return updated(F.full((side, side), False, x.dtype), _diagonal_places(sizes.dim(x, 0), k), x)


def _triangle(op: Any, /, m: Any, k: Any = 0) -> Any:
    x = tensor(m)
    return op(F.broadcast_to(x, sizes.shape_of(x) * 2) if x.ndim == 1 else x, values.size(k))


@spells(np.trim_zeros)
def _trim_zeros(filt: Any) -> Any:
    x = tensor(filt)
    only("a tensor of rank", x.ndim, 1)
    seen = values.truth(x)
    return F.take(x, flatnonzero(F.cummax(seen) & F.flip(F.cummax(F.flip(seen)))))


spells(np.diagflat)(lambda v, k=0: _diag(ravel(v), k))
spells(np.linalg.diagonal)(lambda x, *, offset=0: diagonal(x, offset, -2, -1))
spells(np.tril)(partial(_triangle, F.tril))
spells(np.triu)(partial(_triangle, F.triu))
