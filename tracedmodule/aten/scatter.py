"""Replacing parts of a tensor, which is also what in-place writes through views become."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tracedmodule.aten import indexing
from tracedmodule.aten.axes import assume_shape, takes_rank_0
from tracedmodule.aten.dtypes import cast, dtype_of, kind_of
from tracedmodule.aten.elementwise import scaled
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, INT64, DType
from tracedmodule.ops.rules import axis_index, known
from tracedmodule.ops.shaping import (
    expanded,
    flatten,
    head,
    iota,
    move_axes,
    positions,
    rank,
    reshape,
    static,
    with_rank,
)
from tracedmodule.ops.sizes import assume, compute, dim, shape_of
from tracedmodule.ops.table import is_scalar

Put = Callable[[Any, Any, str], Any]  # (target, values, reduce), at places that it knows

_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "multiply", "amax": "max", "amin": "min"}


def slice_scatter(x: Any, values: Any, axis: int, start: Any, stop: Any, step: Any) -> Any:
    start, stop = indexing.slice_bounds(start, stop)
    values = cast(values, dtype_of(x))
    if start is None and stop is None and known(step) == 1:
        return values
    return F.set_slice(x, values, [axis], [start], [stop], [step])


def select_scatter(x: Any, values: Any, axis: int, index: Any) -> Any:
    length = dim(x, axis)
    inside = compute("lt", compute("max", index, compute("sub", -1, index)), length)
    assume(inside, f"an index that is written to must lie within axis {axis}")
    if known(index) is None:
        index = compute("mod", index, length)
    stop = None if known(index) == -1 else compute("add", index, 1)
    return F.set_slice(x, F.expand_dims(cast(values, dtype_of(x)), axis), [axis], [index], [stop], [1])


def diagonal_scatter(x: Any, values: Any, offset: int, first: int, second: int) -> Any:
    places = indexing.diagonal_indices(x, offset, first, second)
    values = move_axes(cast(values, dtype_of(x)), [-1], [0])
    return move_axes(F.index_put(move_axes(x, (first, second), (0, 1)), places, values), (0, 1), (first, second))


def _register_inverse(name: str, get: Callable[..., Any], put: Callable[..., Any]) -> None:
    @adapter(f"{name}_scatter")
    def replace_part(x: Any, values: Any, *part: Any) -> Any:
        assume_shape(values, shape_of(get(x, *part)), f"{name}_scatter() needs values of the shape that they replace")
        return put(x, values, *part)


_register_inverse("slice", indexing.slice_, slice_scatter)
_register_inverse("select", F.select, select_scatter)
_register_inverse("diagonal", indexing.diagonal, diagonal_scatter)


@adapter("diag_embed")
def diag_embed(x: Any, offset: int = 0, first: int = -2, second: int = -1) -> Any:
    side = compute("add", dim(x, -1), abs(offset))
    matrices = diagonal_scatter(
        F.full((*shape_of(x)[:-1], side, side), cast(0, dtype_of(x)), dtype_of(x)), x, offset, -2, -1
    )
    return move_axes(matrices, (-2, -1), (first, second))


adapter("diag")(lambda x, offset: diag_embed(x, offset) if rank(x) == 1 else indexing.diagonal(x, offset))
adapter("diagflat")(lambda x, offset: diag_embed(flatten(x), offset))


@adapter("index_put.default _unsafe_index_put")
def index_put(x: Any, items: Sequence[Any], values: Any, accumulate: bool) -> Any:
    return _put_at(x, items, cast(values, dtype_of(x)), "add" if accumulate else "replace")


def _put_at(x: Any, items: Sequence[Any], values: Any, reduce: str) -> Any:
    given = [(axis, item) for axis, item in enumerate(items) if item is not None]
    is_one_value = is_scalar(values) or set(static(values)) <= {1}
    if reduce == "replace" and is_one_value and len(given) == 1 and indexing.is_mask(given[0][1]):
        return _fill_masked(x, *given[0], values)
    found = indexing.advanced(x, items)
    leading = range(len(found.axes))
    if not is_scalar(values) and rank(values):
        values = with_rank(values, rank(x) - len(found.axes) + len(found.result_axes))
        values = move_axes(values, found.result_axes, range(len(found.result_axes)))
    return move_axes(F.index_put(move_axes(x, found.axes, leading), found.indices, values, reduce), leading, found.axes)


def _fill_masked(x: Any, axis: int, mask: Any, value: Any) -> Any:
    """`x[mask] = value`, without a size that depends on the mask's values."""
    indexing.assume_mask_fits(x, axis, mask)
    mask = expanded(cast(mask, BOOL), range(rank(mask), rank(x) - axis))
    return F.where(mask, value if is_scalar(value) else reshape(value, ()), x)


@adapter("masked_scatter")
def masked_scatter(x: Any, mask: Any, source: Any) -> Any:
    x, mask = indexing.broadcast_mask(x, mask)
    places = indexing.coordinates(flatten(mask))
    values = F.take(flatten(source), iota(dim(places[0], 0)))
    return reshape(F.index_put(flatten(x), places, values), shape_of(x))


@adapter("put")
def put(x: Any, indices: Any, source: Any, accumulate: bool) -> Any:
    assume_shape(flatten(source), shape_of(flatten(indices)), "put() needs one index for each value")
    return reshape(index_put(flatten(x), [flatten(indices)], flatten(source), accumulate), shape_of(x))


@adapter("scatter.src scatter.value scatter.reduce scatter.value_reduce")
def scatter(x: Any, axis: int, indices: Any, source: Any, *, reduce: str = "replace") -> Any:
    return _scatter(x, axis, indexing.from_front(indices, "the indices of scatter()"), source, reduce)


@takes_rank_0
def _scatter(x: Any, axis: int, indices: Any, source: Any, reduce: str) -> Any:
    if 0 in static(indices):
        return x
    axis, indices = axis_index(axis, rank(x)), with_rank(indices, rank(x))
    source = cast(source, dtype_of(x))
    if not is_scalar(source):
        source = with_rank(source, rank(x))
        for other in range(rank(x)):
            length = dim(indices, other)
            assume(compute("ge", dim(source, other), length), "the source of scatter() is smaller than its indices")
            source = head(source, other, length)
    others = [other for other in range(rank(x)) if other != axis]
    if all(static(x)[other] is not None and static(x)[other] == static(indices)[other] for other in others):
        return F.put_along_axis(x, indices, source, axis, reduce)
    # The indices may cover only a corner of the other axes.
    places = [indices if other == axis else positions(indices, other) for other in range(rank(x))]
    return F.index_put(x, places, source, reduce)


@adapter("scatter_add.default")
def scatter_add(x: Any, axis: int, indices: Any, source: Any) -> Any:
    return scatter(x, axis, indices, source, reduce="add")


@adapter("scatter_reduce.two")
def scatter_reduce(x: Any, axis: int, indices: Any, source: Any, reduce: str, *, include_self: bool) -> Any:
    indices = indexing.from_front(indices, "the indices of scatter_reduce()")

    def put_values(target: Any, values: Any, how: str) -> Any:
        return _scatter(target, axis, indices, values, how)

    return reduce_into(x, source, put_values, reduce, include_self)


@adapter("index_fill.int_Scalar index_fill.int_Tensor")
@takes_rank_0
def _put_parts(x: Any, axis: int, indices: Any, source: Any, reduce: str = "replace") -> Any:
    items = [None] * axis_index(axis, rank(x)) + [flatten(indices)]
    return _put_at(x, items, cast(source, dtype_of(x)), reduce)


@adapter("index_copy.default")
def index_copy(x: Any, axis: int, indices: Any, source: Any) -> Any:
    return _put_parts(x, axis, _one_for_each_part(x, indices, source, axis, "index_copy()"), source)


def _one_for_each_part(x: Any, indices: Any, source: Any, axis: int, op: str) -> Any:
    count, message = dim(flatten(indices), 0), f"{op} needs one index for each part, and parts of the tensor's shape"
    if rank(x) and rank(source):
        axis = axis_index(axis, rank(x))
        assume_shape(source, [count if other == axis else dim(x, other) for other in range(rank(x))], message)
    else:
        assume_shape(flatten(source), [count], message)
    return indexing.from_front(indices, f"the indices of {op}")


@adapter("index_add.default")
def index_add(x: Any, axis: int, indices: Any, source: Any, *, alpha: Any) -> Any:
    return _put_parts(
        x, axis, _one_for_each_part(x, indices, source, axis, "index_add()"), scaled(source, alpha), "add"
    )


@adapter("index_reduce")
def index_reduce(x: Any, axis: int, indices: Any, source: Any, reduce: str, *, include_self: bool) -> Any:
    indices = _one_for_each_part(x, indices, source, axis, "index_reduce()")

    def put_values(target: Any, values: Any, how: str) -> Any:
        return _put_parts(target, axis, indices, values, how)

    return reduce_into(x, source, put_values, reduce, include_self)


def reduce_into(x: Any, source: Any, put_values: Put, reduce: str, include_self: bool) -> Any:
    """Combine `source` with `x` by one of torch's reductions. A place that gets no value keeps that of `x`."""
    how = _REDUCTIONS[reduce]
    combined = put_values(x if include_self else put_values(x, _identity(how, dtype_of(x)), "replace"), source, how)
    if reduce != "mean":
        return combined
    counts = F.maximum(put_values(F.full(shape_of(x), int(include_self), INT64), 1, "add"), 1)
    return (F.divide if kind_of(x) in "fc" else F.floor_divide)(combined, cast(counts, dtype_of(x)))


def _identity(reduce: str, dtype: DType) -> Any:
    if reduce in ("add", "multiply"):
        return int(reduce == "multiply")
    if dtype == BOOL:
        return reduce == "min"
    low, high = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-math.inf, math.inf)
    return low if reduce == "max" else high
