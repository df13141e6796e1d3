"""Sorting, order statistics, searching and counting.

Among equal elements torch's `sort`, `topk`, `kthvalue` and `mode` may give any index; we give a stable sort's.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from tracedmodule.aten.axes import takes_rank_0
from tracedmodule.aten.creation import linspace
from tracedmodule.aten.dtypes import as_tensor, cast, dtype_of, kind_of, result_type
from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.indexing import coordinates
from tracedmodule.aten.registry import adapter, ordered
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, FLOAT32, FLOAT64, INT64, as_dtype
from tracedmodule.ops.shaping import along, count, flatten, head, iota, move_axes, positions, rank, reshape, static
from tracedmodule.ops.sizes import assume, assume_all, compute, dim, shape_of


@ordered("sort.default sort.stable")
@takes_rank_0
def sort(x: Any, dim: int = -1, descending: bool = False, stable: bool | None = None) -> Any:
    order = F.argsort(x, dim, descending)
    return F.take_along_axis(x, order, dim), order


@adapter("argsort")
@takes_rank_0
def argsort(x: Any, dim: int, descending: bool, stable: bool = False) -> Any:
    return F.argsort(x, dim, descending)


adapter("msort")(lambda x: sort(x, 0)[0])


@ordered("topk")
@takes_rank_0
def topk(x: Any, k: Any, axis: int, largest: bool, is_sorted: bool) -> Any:
    return F.topk(x, k, axis, largest)


def _picked(x: Any, indices: Any, axis: int, keepdim: bool) -> tuple[Any, ...]:
    """The values at one index in each row, and those indices."""
    results = F.take_along_axis(x, indices, axis), indices
    return results if keepdim else tuple(F.squeeze(one, axis) for one in results)


@adapter("kthvalue.default")
@takes_rank_0
def kthvalue(x: Any, k: Any, axis: int, keepdim: bool) -> Any:
    assume(compute("gt", k, 0), "kthvalue() counts from 1")
    return _picked(x, F.take(F.argsort(x, axis), F.full((1,), compute("sub", k, 1), INT64), axis), axis, keepdim)


def _register_median(name: str, skips_nan: bool) -> None:
    @adapter(f"{name}.dim")
    @takes_rank_0
    def along_axis(x: Any, axis: int, keepdim: bool) -> Any:
        numbers = F.sum(cast(F.equal(x, x), INT64), axis, keepdims=True)
        place = F.floor_divide(F.subtract(F.where(F.equal(numbers, 0), dim(x, axis), numbers), 1), 2)
        if not skips_nan:  # NaN sorts last, so the first one follows the numbers
            place = F.where(F.less(numbers, dim(x, axis)), numbers, place)
        return _picked(x, F.take_along_axis(F.argsort(x, axis), place, axis), axis, keepdim)

    @adapter(f"{name}.default")
    def overall(x: Any) -> Any:
        if 0 in static(x) and kind_of(x) == "f":
            return F.full((), math.nan, dtype_of(x))
        return along_axis(flatten(x), 0, False)[0]


_register_median("median", skips_nan=False)
_register_median("nanmedian", skips_nan=True)


def _starts_run(x: Any, axis: int) -> Any:
    """Whether each element differs from the one before it."""
    return F.bitwise_or(F.not_equal(x, F.roll(x, 1, axis)), F.equal(positions(x, axis), 0))


def _starts_run_of_parts(x: Any, axis: int) -> Any:
    """For each index along an axis, whether the part of `x` there differs from the one before it."""
    return F.any(_starts_run(x, axis), [other for other in range(rank(x)) if other != axis % rank(x)])


@adapter("mode.default")
@takes_rank_0
def mode(x: Any, axis: int, keepdim: bool) -> Any:
    values, order = sort(x, axis)
    place = positions(x, axis)
    repeats = F.subtract(place, F.cummax(F.where(_starts_run(values, axis), place, 0), axis))
    return _picked(x, F.take_along_axis(order, F.argmax(repeats, axis, keepdims=True), axis), axis, keepdim)


def _runs(x: Any, starts_run: Any, axis: int) -> tuple[Any, Any, Any]:
    """The first part of each run along an axis, the run of each part, and the runs' lengths."""
    (starts,) = coordinates(starts_run)
    stops = F.slice(F.pad(starts, [0], [1], value=dim(x, axis)), 0, 1)
    return F.take(x, starts, axis), F.subtract(F.cumsum(cast(starts_run, INT64)), 1), F.subtract(stops, starts)


def _asked_for(values: Any, inverse: Any, counts: Any, with_inverse: bool, with_counts: bool) -> tuple[Any, ...]:
    left_out = Unsupported("this result was not asked for")
    return values, inverse if with_inverse else left_out, counts if with_counts else left_out


@adapter("unique_consecutive")
def unique_consecutive(x: Any, with_inverse: bool, with_counts: bool, axis: int | None) -> Any:
    if axis is None:
        values, inverse, counts = _runs(flatten(x), _starts_run(flatten(x), 0), 0)
        inverse = reshape(inverse, shape_of(x))
    else:
        values, inverse, counts = _runs(x, _starts_run_of_parts(x, axis), axis)
    return _asked_for(values, inverse, counts, with_inverse, with_counts)


@adapter("_unique2")
def unique(x: Any, is_sorted: bool, with_inverse: bool, with_counts: bool) -> Any:
    values, inverse, counts = _distinct_parts(flatten(x), 0, F.argsort(flatten(x)))
    return _asked_for(values, reshape(inverse, shape_of(x)), counts, with_inverse, with_counts)


adapter("_unique")(lambda x, is_sorted, with_inverse: unique(x, is_sorted, with_inverse, False)[:2])
adapter("unique_dim_consecutive")(lambda x, axis, inverse, counts: unique_consecutive(x, inverse, counts, axis))


@adapter("unique_dim")
def unique_along(x: Any, axis: int, is_sorted: bool, with_inverse: bool, with_counts: bool) -> Any:
    parts = move_axes(x, [axis], [0])
    if None in static(parts)[1:]:
        raise Unsupported("the parts that it compares must have static sizes")
    width = count(parts, range(1, rank(x)))
    rows, order = F.reshape(parts, (dim(x, axis), width)), iota(dim(x, axis))
    for column in reversed(range(width)):
        order = F.take(order, F.argsort(F.take(F.select(rows, 1, column), order)))
    return _asked_for(*_distinct_parts(x, axis, order), with_inverse, with_counts)


def _distinct_parts(x: Any, axis: int, order: Any) -> tuple[Any, Any, Any]:
    """As `_runs`, once the parts are put in this order."""
    ordered = F.take(x, order, axis)
    values, runs, counts = _runs(ordered, _starts_run_of_parts(ordered, axis), axis)
    return values, F.index_put(runs, [order], runs), counts


@adapter("searchsorted.Tensor searchsorted.Scalar")
def searchsorted(
    ordered: Any, values: Any, *, out_int32: bool, right: bool, side: str | None = None, sorter: Any = None
) -> Any:
    dtype, right = result_type(ordered, values), right or side == "right"
    ordered, values = cast(ordered, dtype), as_tensor(values, dtype)
    if sorter is not None:
        ordered = F.take_along_axis(ordered, sorter, -1)
    if rank(ordered) == 1:
        places = F.searchsorted(ordered, values, "right" if right else "left")
    else:
        places = _search_rows(ordered, values, right)
    return cast(places, as_dtype("int32") if out_int32 else INT64)


def _search_rows(ordered: Any, values: Any, right: bool) -> Any:
    """Sort each row with its values, so that a value's place is the number of the row's own elements before it."""
    length, extra = dim(ordered, -1), dim(values, -1)
    order = F.argsort(F.concatenate([ordered, values] if right else [values, ordered], -1))
    is_own = F.less(order, length) if right else F.greater_equal(order, extra)
    before = F.cumsum(cast(is_own, INT64))
    places = F.put_along_axis(before, order, before)
    return F.slice(places, -1, length) if right else head(places, -1, extra)


@adapter("bucketize.Tensor bucketize.Scalar")
def bucketize(values: Any, boundaries: Any, *, out_int32: bool, right: bool) -> Any:
    return searchsorted(boundaries, values, out_int32=out_int32, right=right)


@adapter("isin")
def isin(x: Any, members: Any, *, assume_unique: bool, invert: bool) -> Any:
    dtype = result_type(x, members)
    x, members = as_tensor(x, dtype), flatten(as_tensor(members, dtype))
    ordered = F.take(members, F.argsort(members))
    found = F.less(F.searchsorted(ordered, x, "left"), F.searchsorted(ordered, x, "right"))
    found = F.bitwise_and(found, F.equal(x, x))
    return F.invert(found) if invert else found


@adapter("bincount")
def bincount(x: Any, weights: Any, least: Any) -> Any:
    x = cast(x, INT64)
    assume_all(F.greater_equal(x, 0), "bincount() needs values that are not negative")
    if weights is not None:  # torch counts an empty one in integers
        assume(compute("gt", dim(x, 0), 0), "bincount() with weights needs at least one element")
    length = compute("max", compute("add", F.item(F.max(F.pad(x, [1], [0], value=-1))), 1), least)
    dtype = INT64 if weights is None else FLOAT32 if dtype_of(weights) == FLOAT32 else FLOAT64
    return F.index_put(F.full([length], 0, dtype), [x], 1 if weights is None else cast(weights, dtype), "add")


@adapter("histc")
def histc(x: Any, bins: int, low: float, high: float) -> Any:
    x, dtype = flatten(x), dtype_of(x)
    first, last = as_tensor(low, dtype), as_tensor(high, dtype)
    if low == high and static(x) != (0,):
        first, last = F.min(x), F.max(x)
    margin = cast(F.equal(first, last), dtype)
    first, last = F.subtract(first, margin), F.add(last, margin)
    inside = F.bitwise_and(F.greater_equal(x, first), F.less_equal(x, last))
    place = F.divide(F.multiply(F.subtract(F.where(inside, x, first), first), bins), F.subtract(last, first))
    return F.index_put(F.full([bins], 0, dtype), [F.minimum(cast(place, INT64), bins - 1)], cast(inside, dtype), "add")


@adapter("histogram.bins_tensor")
def histogram(x: Any, edges: Any, *, weight: Any, density: bool) -> Any:
    x, bins = flatten(x), compute("sub", dim(edges, 0), 1)
    assume(compute("gt", bins, 0), "histogram() needs at least two edges")
    widths = F.subtract(F.slice(edges, 0, 1), F.slice(edges, 0, None, -1))
    assume_all(F.greater_equal(widths, 0), "the edges of histogram() must rise")
    inside = F.bitwise_and(F.greater_equal(x, F.select(edges, 0, 0)), F.less_equal(x, F.select(edges, 0, -1)))
    places = F.clip(F.subtract(F.searchsorted(edges, x, "right"), 1), 0, compute("sub", bins, 1))
    weights = cast(inside, dtype_of(x)) if weight is None else F.where(inside, flatten(weight), 0)
    counts = F.index_put(F.full([bins], 0, dtype_of(x)), [places], weights, "add")
    if density:
        counts = F.divide(F.divide(counts, F.sum(counts)), widths)
    return counts, edges


@adapter("histogram.bin_ct")
def even_histogram(x: Any, bins: Any, *, range: Sequence[Any] | None, weight: Any, density: bool) -> Any:
    dtype = dtype_of(x)
    range = range or ((0, 1) if 0 in static(x) else None)
    first, last = (as_tensor(end, dtype) for end in range) if range else (F.min(x), F.max(x))
    margin = F.multiply(cast(F.equal(first, last), dtype), 0.5)
    edges = linspace(F.item(F.subtract(first, margin)), F.item(F.add(last, margin)), bins + 1, dtype=dtype)
    return histogram(x, edges, weight=weight, density=density)


@adapter("combinations")
def combinations(x: Any, size: int, with_replacement: bool) -> Any:
    if size == 0:
        return F.full([0], 0, dtype_of(x))
    places = [along(iota(dim(x, 0)), axis, size) for axis in range(size)]
    is_in_order = F.full([dim(x, 0)] * size, True, BOOL)
    for pair in pairwise(places):
        is_in_order = F.bitwise_and(is_in_order, (F.less_equal if with_replacement else F.less)(*pair))
    return F.take(x, F.transpose(F.nonzero(is_in_order)))
