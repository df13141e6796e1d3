"""Sorting, and what is built on it: quantiles, unique values, counts and look-ups.

Every sort is stable and every partition is a whole sort. Both are among the orders that NumPy allows.
"""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes, shaping, sizes
from tracedmodule.ops.dtypes import FLOAT64, INT64
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.numpy_api.indexing import flatnonzero, take_along_axis
from tracedmodule.ops.numpy_api.reductions import sum_
from tracedmodule.ops.numpy_api.registry import only, spells
from tracedmodule.ops.numpy_api.ufuncs import isfinite, isnan
from tracedmodule.ops.numpy_api.values import neighbours, tensor


@spells(np.argsort)
def _argsort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    return F.argsort(*values.with_axis(a, axis))


@spells(np.sort)
def sort(a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None) -> Any:
    x, axis = values.with_axis(a, axis)
    return F.take_along_axis(x, F.argsort(x, axis), axis)


def _partition(order: Any, /, a: Any, kth: Any, axis: Any = -1) -> Any:
    x, axis = values.with_axis(a, axis)
    for place in values.shape(kth):
        length = sizes.dim(x, axis)
        sizes.assume((place >= -length) & (place < length), f"axis {axis} must be longer than the partition's kth")
    return order(x, axis)


spells(np.partition)(partial(_partition, sort))
spells(np.argpartition)(partial(_partition, _argsort))


@spells(np.lexsort)
def _lexsort(keys: Any, axis: int = -1) -> Any:
    first, *rest = map(tensor, keys)
    order = F.argsort(first, axis)
    for key in rest:
        order = F.take_along_axis(order, F.argsort(F.take_along_axis(key, order, axis), axis), axis)
    return order


@spells(np.searchsorted)
def _searchsorted(a: Any, v: Any, side: str = "left", sorter: Any = None) -> Any:
    return F.searchsorted(tensor(a) if sorter is None else F.take(tensor(a), tensor(sorter)), tensor(v), side)


@spells(np.digitize)
def _digitize(x: Any, bins: Any, right: bool = False) -> Any:
    bins, side = tensor(bins), "left" if right else "right"
    rising = F.less_equal(F.select(bins, 0, 0), F.select(bins, 0, -1))
    in_order = F.where(rising, F.greater_equal(*neighbours(bins)), F.less_equal(*neighbours(bins)))
    sizes.assume_all(in_order, "the bins of np.digitize must be in order")
    from_the_end = F.subtract(sizes.dim(bins, 0), _searchsorted(F.flip(bins), x, side))
    return F.where(rising, _searchsorted(bins, x, side), from_the_end)


@spells(np.isin)
def _isin(
    element: Any, test_elements: Any, assume_unique: bool = False, invert: bool = False, *, kind: Any = None
) -> Any:
    x, known = tensor(element), sort(test_elements, None)
    found = F.less(_searchsorted(known, x), _searchsorted(known, x, "right")) & ~isnan(x)
    return F.invert(found) if invert else found


def _counted(places: Any, length: Any, weights: Any = None) -> Any:
    start = F.full(length, 0, INT64 if weights is None else weights.dtype)
    return F.index_put(start, [places], 1 if weights is None else weights, "add")


@spells(np.bincount)
def _bincount(x: Any, weights: Any = None, minlength: Any = 0) -> Any:
    places = tensor(x, INT64)
    sizes.assume_all(F.greater_equal(places, 0), "the input of np.bincount must not be negative")
    needed = F.item(F.max(F.pad(places, 0, 1, value=-1))) + 1
    length = sizes.compute("max", needed, values.size(minlength))
    if weights is None:
        return _counted(places, length)
    weights, count = tensor(weights, FLOAT64), sizes.dim(places, 0)
    sizes.assume(sizes.dim(weights, 0) == count, "np.bincount needs one weight for each element")
    sizes.assume(count > 0, "np.bincount with weights gives another dtype for an empty input, which a graph cannot")
    return _counted(places, length, weights)


@spells(np.histogram)
def _histogram(a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None) -> Any:
    x = shaping.flatten(tensor(a))
    only("bins of type", type(bins).__name__ if isinstance(bins, str) else None, None)
    if values.rank(values.operand(bins)):
        edges = tensor(bins)
        if weights is not None:  # NumPy subtracts running totals here, so one infinity spoils the later bins
            sizes.assume_all(isfinite(tensor(weights)), "the weights of np.histogram must be finite")
    else:
        first, last = (F.min(x), F.max(x)) if range is None else map(values.operand, range)
        if range is None:
            first, last = (F.where(first == last, end + shift, end) for end, shift in ((first, -0.5), (last, 0.5)))
        edges = np.linspace(first, last, bins + 1)
        edges = tensor(edges, values.inexact(F.add(F.add(x, first), last)).dtype)
    sizes.assume_all(F.greater_equal(*neighbours(edges)), "the edges of np.histogram must be in order, and not NaN")
    count = sizes.dim(edges, 0) - 1
    places = F.where(x == F.select(edges, 0, -1), count, _searchsorted(edges, x, "right"))
    totals = F.slice(
        _counted(places, count + 2, None if weights is None else shaping.flatten(tensor(weights))), 0, 1, -1
    )
    if density:
        totals = totals / tensor(F.subtract(*neighbours(edges)), FLOAT64) / F.sum(totals)
    return totals, edges


@spells(np.unique)
def _unique(
    ar: Any,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: Any = None,
    *,
    equal_nan: bool = True,
) -> Any:
    only("axis", axis, None)
    x = tensor(ar)
    order = F.argsort(shaping.flatten(x))
    ordered, length = F.take(shaping.flatten(x), order), values.count(x)
    previous = F.roll(ordered, 1, 0)
    changes = F.not_equal(ordered, previous) & ~isnan(previous) if equal_nan else F.not_equal(ordered, previous)
    is_first = changes | F.equal(shaping.iota(length), 0)
    starts = flatnonzero(is_first)
    results = [F.take(ordered, starts)]
    if return_index:
        results.append(F.take(order, starts))
    if return_inverse:
        groups = F.cumsum(tensor(is_first, INT64)) - 1
        results.append(F.reshape(F.index_put(order, [order], groups), sizes.shape_of(x)))
    if return_counts:
        results.append(F.slice(F.pad(starts, 0, 1, value=length), 0, 1) - starts)
    return results[0] if len(results) == 1 else tuple(results)


def _unique_among(ar1: Any, ar2: Any, *, invert: bool) -> Any:
    found = _unique(ar1)
    return F.take(found, flatnonzero(_isin(found, ar2, invert=invert)))


@spells(np.intersect1d)
def _intersect1d(ar1: Any, ar2: Any) -> Any:
    return tensor(_unique_among(ar1, ar2, invert=False), dtypes.promote([tensor(ar1).dtype, tensor(ar2).dtype]))


spells(np.setdiff1d)(lambda ar1, ar2: _unique_among(ar1, ar2, invert=True))
spells(np.union1d)(lambda ar1, ar2: _unique(F.concatenate([shaping.flatten(tensor(x)) for x in (ar1, ar2)])))


class _Ranked:
    """The elements along some axes in order, on one last axis. `last` is the place of the last that counts."""

    def __init__(self, a: Any, axis: Any, skip_nan: bool) -> None:
        x = tensor(a)
        self.axes, self.rank, self.dtype = values.axes(axis, x.ndim), x.ndim, x.dtype
        kept = x.ndim - len(self.axes)
        x = values.moved(x, self.axes, range(kept, x.ndim))
        if len(self.axes) != 1:
            x = F.reshape(x, (*sizes.shape_of(x)[:kept], values.count(x, range(kept, x.ndim))))
        self.ordered, missing = sort(x), sum_(isnan(x), -1, keepdims=True)
        self.last = F.maximum(F.subtract(sizes.dim(x, -1) - 1, missing), 0)
        self.spoilt = None if skip_nan or dtypes.kind(x.dtype) != "f" else F.greater(missing, 0)

    def at(self, places: Any) -> Any:
        found = take_along_axis(self.ordered, tensor(places, INT64), -1)
        return found if self.spoilt is None else F.where(self.spoilt, math.nan, found)

    def finish(self, found: Any, rank: int, keepdims: bool) -> Any:
        """Move the last axis, which has one result for each quantile, to the front, or drop it."""
        found = values.moved(found, -1, 0) if rank else F.squeeze(found, -1)
        return shaping.expanded(found, (axis + rank for axis in self.axes)) if keepdims else found


def _median(skip_nan: bool, /, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    ranked = _Ranked(values.inexact(a), axis, skip_nan)
    middle = F.concatenate([ranked.last // 2, (ranked.last + 1) // 2], -1)
    return ranked.finish(F.mean(ranked.at(middle), -1, keepdims=True), 0, keepdims)


def _quantile(
    function: Any, /, a: Any, q: Any, axis: Any = None, *, method: str = "linear", keepdims: bool = False
) -> Any:
    rounding = {"lower": F.floor, "higher": F.ceil, "nearest": F.round}
    only("method", method, "linear", "midpoint", *rounding)
    ranked, q = _Ranked(a, axis, function.__name__.startswith("nan")), values.operand(q)
    only("quantiles of rank", values.rank(q), 0, 1)
    dtype = function(np.ones(2, ranked.dtype), values.sample(q), method=method).dtype
    fractions = shaping.flatten(tensor(q, FLOAT64)) / (100 if "percent" in function.__name__ else 1)
    sizes.assume_all((fractions >= 0) & (fractions <= 1), "quantiles must be in range")
    places = ranked.last * fractions
    if method in rounding:
        found = ranked.at(rounding[method](places))
    else:
        below = F.floor(places)
        low, high = (tensor(ranked.at(place), dtype) for place in (below, F.minimum(below + 1, ranked.last)))
        weight = places - below if method == "linear" else F.ceil(places - below) / 2
        # Starting from the nearer end, as NumPy does, decides what an infinity gives.
        found = F.where(weight < 0.5, low + (high - low) * weight, high - (high - low) * (1 - weight))
    return ranked.finish(tensor(found, dtype), values.rank(q), keepdims)


spells(np.median)(partial(_median, False))
spells(np.nanmedian)(partial(_median, True))
for _function in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile):
    spells(_function)(partial(_quantile, _function))
