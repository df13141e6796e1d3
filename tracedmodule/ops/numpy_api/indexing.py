"""Indexing and assignment with NumPy's rules, and the functions that are made of them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch, dtypes, shaping, sizes
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.numpy_api.registry import only, spells
from tracedmodule.ops.numpy_api.values import tensor
from tracedmodule.ops.rules import require
from tracedmodule.ops.table import is_scalar
from tracedmodule.ops.types import Symbolic, type_of


def _read(item: Any) -> Any:
    """One part of a key as None, Ellipsis, a slice, an integer or a tensor."""
    if item is None or item is Ellipsis:
        return item
    if type(item) is slice:
        return slice(*(None if end is None else values.size(end) for end in (item.start, item.stop, item.step)))
    if is_scalar(item):
        return tensor(item) if values.scalar_kind(item) is bool else values.size(item)
    if not isinstance(item, Symbolic) and isinstance(item, np.integer):
        return int(item)
    return tensor(item, dtypes.INT64 if isinstance(item, list | tuple | range) and not item else None)


def _is_tensor(item: Any) -> bool:
    return isinstance(item, Symbolic | np.ndarray) and not is_scalar(item)


def _is_mask(item: Any) -> bool:
    return _is_tensor(item) and item.dtype == dtypes.BOOL


def _parts(key: Any) -> list[Any]:
    return [_read(item) for item in (key if isinstance(key, tuple) else (key,))]


def _step(part: slice) -> Any:
    return 1 if part.step is None else part.step


def _require_mask_fits(x: Any, axis: int, mask: Any) -> None:
    for offset in range(mask.ndim):
        fits = sizes.compute("eq", sizes.dim(x, axis + offset), sizes.dim(mask, offset))
        sizes.assume(fits, "a boolean index must have the sizes of the axes that it indexes")


def positions(mask: Any) -> tuple[Any, ...]:
    """`np.nonzero`."""
    found = F.nonzero(mask)
    return tuple(F.select(found, 0, axis) for axis in range(mask.ndim))


class _Selection:
    """A key, sorted by kind and by the axis of `x` that each part indexes. `x` has the key's new axes already."""

    def __init__(self, x: Any, parts: list[Any]) -> None:
        self.slices: dict[int, slice] = {}
        self.integers: dict[int, Any] = {}
        self.arrays: dict[int, Any] = {}
        placed = list(self._place(parts, x.ndim))
        self.new_axes = [axis for axis, part in placed if part is None or (_is_mask(part) and not part.ndim)]
        self.x = shaping.expanded(x, self.new_axes)
        for axis, part in placed:
            if _is_mask(part):
                _require_mask_fits(self.x, axis, part)
                self.arrays.update(enumerate(positions(shaping.with_rank(part, max(part.ndim, 1))), axis))
            elif _is_tensor(part):
                self.arrays[axis] = part
            elif is_scalar(part):
                self.integers[axis] = part
            elif part is not None and any(end is not None for end in (part.start, part.stop, part.step)):
                self.slices[axis] = part
        # The arrays' axes stay in place only if no other kind of part stands between the arrays and integers.
        advanced = [index for index, part in enumerate(parts) if _is_tensor(part) or is_scalar(part)]
        adjacent = bool(self.arrays) and advanced[-1] - advanced[0] == len(advanced) - 1
        self.place = min(self.arrays | self.integers) if adjacent else 0

    @staticmethod
    def _place(parts: list[Any], rank: int) -> Iterator[tuple[int, Any]]:
        widths = [0 if p is None or p is Ellipsis else p.ndim if _is_mask(p) else 1 for p in parts]
        require(sum(widths) <= rank, f"too many indices for a tensor of rank {rank}")
        require(sum(part is Ellipsis for part in parts) <= 1, "an index can have only one ellipsis")
        axis = 0
        for part, width in zip(parts, widths, strict=True):
            if part is Ellipsis:
                axis += rank - sum(widths)
            else:
                yield axis, part
                axis += max(width, 1)

    def sliced(self) -> Any:
        x = self.x
        for axis, part in self.slices.items():
            x = F.slice(x, axis, part.start, part.stop, _step(part))
        return x

    def with_slices_set(self, slices: dict[int, slice], new: Any) -> Any:
        parts = slices.values()
        starts, stops = [part.start for part in parts], [part.stop for part in parts]
        return F.set_slice(self.x, new, list(slices), starts, stops, [_step(part) for part in parts])


def getitem(x: Any, key: Any) -> Any:
    """`x[key]`."""
    selection = _Selection(x, _parts(key))
    x = selection.sliced()
    for axis, index in reversed(selection.integers.items()):
        x = F.select(x, axis, index)
    if not selection.arrays:
        return x
    indexed = [axis - sum(other < axis for other in selection.integers) for axis in selection.arrays]
    indices = list(selection.arrays.values())
    if indexed == [selection.place]:
        return F.take(x, indices[0], selection.place)
    found = F.index(values.moved(x, indexed, range(len(indexed))), indices)
    count = max(index.ndim for index in indices)
    return values.moved(found, range(count), range(selection.place, selection.place + count))


def updated(x: Any, key: Any, value: Any, reduce: str = "replace") -> Any:
    """What `x` holds after `x[key] = value`, or after `ufunc.at` with one of `index_put`'s reductions."""
    parts, value = _parts(key), values.operand_of(value, x.dtype)
    if reduce == "replace" and len(parts) == 1 and _is_mask(parts[0]) and not values.rank(value):
        (mask,) = parts
        require(mask.ndim <= x.ndim, f"too many indices for a tensor of rank {x.ndim}")
        _require_mask_fits(x, 0, mask)
        return F.where(shaping.expanded(mask, range(mask.ndim, x.ndim)), value, x)
    selection = _Selection(x, parts)
    if selection.arrays or (reduce != "replace" and selection.integers):
        new = _scattered(selection, value, reduce)
    else:
        only("a key of slices with reduce", reduce, "replace")
        new = _overwritten(selection, value)
    return F.squeeze(new, selection.new_axes) if selection.new_axes else new


def _overwritten(selection: _Selection, value: Any) -> Any:
    slices = dict(selection.slices)
    for axis, index in selection.integers.items():
        length = sizes.dim(selection.x, axis)
        if isinstance(index, Symbolic):
            sizes.assume((index >= -length) & (index < length), f"the index written on axis {axis} must be in range")
            index = index % length
            slices[axis] = slice(index, index + 1)
        else:
            sizes.assume(length > max(index, ~index), f"axis {axis} must be long enough to write at index {index}")
            slices[axis] = slice(index, index + 1 or None)
    if values.rank(value):
        value = shaping.expanded(
            shaping.with_rank(value, selection.x.ndim - len(selection.integers)), selection.integers
        )
    return selection.with_slices_set(slices, value)


def _scattered(selection: _Selection, value: Any, reduce: str) -> Any:
    indices = selection.arrays | {axis: tensor(index) for axis, index in selection.integers.items()}
    front, count = range(len(indices)), max(index.ndim for index in indices.values())
    part = values.moved(selection.sliced(), list(indices), front)
    if values.rank(value):
        value = shaping.with_rank(value, part.ndim - len(indices) + count)
        value = values.moved(value, range(selection.place, selection.place + count), range(count))
    part = values.moved(F.index_put(part, list(indices.values()), value, reduce), front, list(indices))
    return selection.with_slices_set(selection.slices, part) if selection.slices else part


def setitem(x: Any, key: Any, value: Any) -> None:
    """`x[key] = value`."""
    dispatch.current().assign(x, updated(x, key, value))


def _bounded(indices: Any, length: Any, mode: str) -> Any:
    only("mode", mode, "raise", "wrap", "clip")
    indices = tensor(indices, dtypes.INT64)
    if mode == "raise":
        return indices
    return F.remainder(indices, length) if mode == "wrap" else F.clip(indices, 0, length - 1)


@spells(np.take)
def take(a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Any:
    x, axis = values.with_axis(a, axis)
    return F.take(x, _bounded(indices, sizes.dim(x, axis), mode), axis)


def _stretched(x: Any, other: Any, axis: int) -> Any:
    """`x`, broadcast against `other` on every axis but one."""
    pairs = list(zip(type_of(x).shape, type_of(other).shape, strict=True))
    if all(ours not in (1, None) or theirs == 1 for index, (ours, theirs) in enumerate(pairs) if index != axis):
        return x
    others = [1 if index == axis else sizes.dim(other, index) for index in range(other.ndim)]
    return F.broadcast_to(x, shaping.broadcast_shapes(sizes.shape_of(x), tuple(others)))


@spells(np.take_along_axis)
def take_along_axis(arr: Any, indices: Any, axis: Any = -1) -> Any:
    (x, axis), indices = values.with_axis(arr, axis), tensor(indices)
    require(x.ndim == indices.ndim, "the tensor and its indices must have one rank")
    return F.take_along_axis(_stretched(x, indices, axis), _stretched(indices, x, axis), axis)


@spells(np.put_along_axis)
def _put_along_axis(arr: Any, indices: Any, values: Any, axis: int) -> None:
    indices = _stretched(tensor(indices), arr, axis % arr.ndim)
    dispatch.current().assign(arr, F.put_along_axis(arr, indices, tensor(values, arr.dtype), axis))


@spells(np.put)
def _put(a: Any, ind: Any, v: Any, mode: str = "raise") -> None:
    places, new = shaping.flatten(_bounded(ind, values.count(a), mode)), shaping.flatten(tensor(v, a.dtype))
    cycled = F.take(new, F.remainder(shaping.iota(sizes.dim(places, 0)), sizes.dim(new, 0)))
    dispatch.current().assign(a, F.reshape(F.index_put(shaping.flatten(a), [places], cycled), sizes.shape_of(a)))


@spells(np.putmask)
def _putmask(a: Any, mask: Any, values: Any) -> None:
    places = flatnonzero(mask)
    _put(a, places, take(values, places, mode="wrap"))


@spells(np.copyto)
def _copyto(dst: Any, src: Any, *, where: Any = True) -> None:
    new = src if where is True else F.where(tensor(where), values.operand_of(src, dst.dtype), dst)
    dispatch.current().assign(dst, values.fitted(new, dst))


@spells(np.fill_diagonal)
def _fill_diagonal(a: Any, val: Any) -> None:
    only("a tensor of rank", a.ndim, 2)
    places = shaping.iota(sizes.compute("min", *sizes.shape_of(a)))
    setitem(a, (places, places), take(val, places, mode="wrap") if values.rank(values.operand(val)) else val)


@spells(np.nonzero)
def _nonzero(a: Any) -> Any:
    return positions(tensor(a))


@spells(np.flatnonzero)
def flatnonzero(a: Any) -> Any:
    return positions(shaping.flatten(tensor(a)))[0]


@spells(np.argwhere)
def _argwhere(a: Any) -> Any:
    return F.transpose(F.nonzero(tensor(a)))


@spells(np.compress)
def compress(condition: Any, a: Any, axis: Any = None) -> Any:
    return take(a, flatnonzero(condition), axis)


@spells(np.extract)
def _extract(condition: Any, arr: Any) -> Any:
    return compress(condition, arr)


@spells(np.delete)
def _delete(arr: Any, obj: Any, axis: Any = None) -> Any:
    x, axis = values.with_axis(arr, axis)
    return compress(updated(F.full(sizes.dim(x, axis), True, dtypes.BOOL), (obj,), False), x, axis)


@spells(np.ix_)
def _ix(*args: Any) -> Any:
    vectors = [flatnonzero(x) if _is_mask(x) else x for x in map(tensor, args)]
    return tuple(shaping.expanded(x, (i for i in range(len(args)) if i != axis)) for axis, x in enumerate(vectors))


@spells(np.ravel_multi_index)
def _ravel_multi_index(multi_index: Any, dims: Any) -> Any:
    places = tensor(0)
    for index, length in zip(map(tensor, multi_index), values.shape(dims), strict=True):
        _require_below(index, length)
        places = F.add(F.multiply(places, length), index)
    return places


def _require_below(indices: Any, limit: Any) -> None:
    inside = F.bitwise_and(F.greater_equal(indices, 0), F.less(indices, limit))
    sizes.assume_all(inside, "the indices must lie inside the shape")


@spells(np.unravel_index)
def _unravel_index(indices: Any, shape: Any) -> Any:
    rest, lengths = tensor(indices, dtypes.INT64), values.shape(shape)
    _require_below(rest, sizes.product(lengths))
    found = []
    for length in reversed(lengths):
        found.append(F.remainder(rest, length))
        rest = F.floor_divide(rest, length)
    return tuple(reversed(found))
