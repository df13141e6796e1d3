"""Joining tensors and cutting them apart."""

from __future__ import annotations

import operator
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import shaping, sizes
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.numpy_api.creation import ranged
from tracedmodule.ops.numpy_api.registry import only, spells
from tracedmodule.ops.numpy_api.shapes import at_least
from tracedmodule.ops.numpy_api.values import tensor


@spells(np.concatenate)
def concatenate(arrays: Any, axis: Any = 0, *, dtype: Any = None) -> Any:
    parts = [values.with_axis(tensor(array, dtype), axis)[0] for array in arrays]
    return F.concatenate(parts, 0 if axis is None else axis)


@spells(np.stack)
def _stack(arrays: Any, axis: int = 0, *, dtype: Any = None) -> Any:
    return F.stack([tensor(array, dtype) for array in arrays], axis)


@spells(np.hstack)
def _hstack(tup: Any, *, dtype: Any = None) -> Any:
    parts = [at_least(1, array) for array in tup]
    return concatenate(parts, min(parts[0].ndim - 1, 1), dtype=dtype)


@spells(np.column_stack)
def _column_stack(tup: Any) -> Any:
    parts = [at_least(1, array) for array in tup]
    return F.concatenate([F.expand_dims(x, 1) if x.ndim == 1 else x for x in parts], 1)


def _depth(arrays: Any) -> int:
    return 1 + _depth(arrays[0]) if isinstance(arrays, list) else 0


@spells(np.block)
def _block(arrays: Any) -> Any:
    if not isinstance(arrays, list):
        return tensor(arrays)
    parts, depth = [_block(item) for item in arrays], _depth(arrays)
    rank = max(depth, *(x.ndim for x in parts))
    return F.concatenate([shaping.with_rank(x, rank) for x in parts], -depth)


@spells(np.insert)
def _insert(arr: Any, obj: Any, values: Any, axis: Any = None) -> Any:
    return _inserted(arr, obj, values, axis)  # NumPy's name for the argument hides our module


def _inserted(arr: Any, place: Any, new: Any, axis: Any) -> Any:
    only("places of rank", values.rank(values.operand(place)), 0)
    (x, axis), place = values.with_axis(arr, axis), values.size(place)
    sizes.assume(abs(place) <= sizes.dim(x, axis), "the place of np.insert must be in range")
    new = values.moved(shaping.with_rank(tensor(new, x.dtype), x.ndim), 0, axis)
    shape = [sizes.dim(new if index == axis else x, index) for index in range(x.ndim)]
    return F.concatenate([F.slice(x, axis, None, place), F.broadcast_to(new, shape), F.slice(x, axis, place)], axis)


def joined(key: Any, *, columns: bool) -> Any:
    """`np.c_[key]`, or without `columns` `np.r_[key]`."""
    parts = []
    for item in key if isinstance(key, tuple) else (key,):
        only("a directive", item if isinstance(item, str) else None, None)
        parts.append(ranged(item) if type(item) is slice else values.operand(item))
    dtype = np.result_type(*map(values.sample, parts))
    tensors = [at_least(1, tensor(part, dtype)) for part in parts]
    return F.concatenate([F.expand_dims(x, 1) if columns and x.ndim == 1 else x for x in tensors], -columns)


spells(np.vstack)(lambda tup, *, dtype=None: concatenate([at_least(2, array) for array in tup], dtype=dtype))
spells(np.dstack)(lambda tup: concatenate([at_least(3, array) for array in tup], 2))
spells(np.append)(lambda arr, values, axis=None: concatenate((arr, values), axis))


def _split(evenly: bool, /, ary: Any, indices_or_sections: Any, axis: int = 0) -> Any:
    x = tensor(ary)
    if values.rank(values.operand(indices_or_sections)):
        cuts = [None, *values.shape(indices_or_sections), None]
    else:
        count, length = operator.index(indices_or_sections), sizes.dim(x, axis)
        width, spare = length // count, length % count
        if evenly:
            sizes.assume(spare == 0, f"the size of axis {axis} must be a multiple of {count}, for np.split")
        inner = [width * part + (0 if evenly else sizes.compute("min", part, spare)) for part in range(1, count)]
        cuts = [None, *inner, None]
    return [F.slice(x, axis, start, stop) for start, stop in pairwise(cuts)]


spells(np.split)(partial(_split, True))
spells(np.array_split)(partial(_split, False))
spells(np.vsplit)(lambda ary, indices_or_sections: _split(True, ary, indices_or_sections))
spells(np.hsplit)(lambda ary, indices_or_sections: _split(True, ary, indices_or_sections, min(ary.ndim - 1, 1)))
spells(np.dsplit)(lambda ary, indices_or_sections: _split(True, ary, indices_or_sections, 2))
if hasattr(np, "unstack"):  # from NumPy 2.1 on
    spells(np.unstack)(lambda x, *, axis=0: tuple(values.moved(tensor(x), axis, 0)))
