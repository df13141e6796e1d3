"""Reading and replacing parts of a tensor. ONNX Runtime itself refuses an index that is out of range."""

from __future__ import annotations

import math
from typing import Any

from tracedmodule.backends.onnx.elementwise import UINT64, is_float
from tracedmodule.backends.onnx.graph import Value, check, emit, tensor, vector
from tracedmodule.backends.onnx.layout import Sizes
from tracedmodule.backends.onnx.translation import kernel
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, INT64
from tracedmodule.ops.kinds import Ints
from tracedmodule.ops.sizes import compute, dim, product, shape_of

_FAR = 2**62  # past the end of every axis
_REDUCTIONS = {"replace": "none", "add": "add", "multiply": "mul", "max": "max", "min": "min"}


def _as_int64(indices: Value) -> Value:
    return tensor(F.minimum(indices, _FAR) if indices.dtype == UINT64 else indices, INT64)


def _sliced_places(length: Any, start: Any, stop: Any, step: Any) -> Value:
    """The indices that Python's `start:stop:step` selects."""
    backwards = step < 0
    lowest, highest = compute("where", backwards, -1, 0), compute("where", backwards, length - 1, length)

    def bound(given: Any, if_backwards: Any, if_forwards: Any) -> Any:
        if given is None:
            return compute("where", backwards, if_backwards, if_forwards)
        return compute("min", compute("max", compute("where", given < 0, given + length, given), lowest), highest)

    return F.arange(bound(start, highest, lowest), bound(stop, lowest, highest), step, INT64)


@kernel("slice")
def slice_(x: Value, axis: int, start: Any, stop: Any, step: Any) -> Value:
    if type(step) is not int or step < 0:  # going backwards, Slice clamps its bounds unlike Python
        return F.take(x, _sliced_places(dim(x, axis), start, stop, step), axis)
    bounds = (0 if start is None else start, _FAR if stop is None else stop, axis % x.ndim, min(step, _FAR))
    return emit("Slice", x, *(vector([bound]) for bound in bounds))


@kernel("select")
def select(x: Value, axis: int, index: Any) -> Value:
    return F.take(x, tensor(index, INT64), axis)


@kernel("set_slice")
def set_slice(x: Value, values: Value, axes: Ints, starts: Sizes, stops: Sizes, steps: Sizes) -> Value:
    if not axes:
        return F.broadcast_to(values, shape_of(x))
    axis, bounds = axes[0] % x.ndim, (starts[0], stops[0], steps[0])
    part = set_slice(F.slice(x, axis, *bounds), values, axes[1:], starts[1:], stops[1:], steps[1:])
    places = F.expand_dims(_sliced_places(dim(x, axis), *bounds), range(1, x.ndim - axis))
    return _scatter(x, F.broadcast_to(places, shape_of(part)), part, axis, "replace")


@kernel("take")
def take(x: Value, indices: Value, axis: int) -> Value:
    return emit("Gather", x, _as_int64(indices), axis=axis % x.ndim, rank=x.ndim - 1 + indices.ndim)


@kernel("embedding")
def embedding(indices: Value, weight: Value) -> Value:
    indices = _as_int64(indices)
    return F.take(weight, F.where(indices < 0, _FAR, indices))


def _along_axis(x: Value, indices: Value, axis: int) -> Value:
    for other in range(x.ndim):
        if other != axis % x.ndim:  # ONNX would let the indices cover only a part of `x`
            check(dim(x, other) == dim(indices, other))
    return _as_int64(indices)


@kernel("take_along_axis")
def take_along_axis(x: Value, indices: Value, axis: int) -> Value:
    return emit("GatherElements", x, _along_axis(x, indices, axis), axis=axis)


def _scatter(x: Value, places: Value, values: Value, axis: int, reduce: str) -> Value:
    if x.dtype == BOOL:
        reduce = {"max": "add", "min": "multiply"}.get(reduce, reduce)
    result = emit("ScatterElements", x, places, values, axis=axis, reduction=_REDUCTIONS[reduce])
    if is_float(x) and reduce in ("max", "min"):
        return F.where(_scatter(F.isnan(x), places, F.isnan(values), axis, "add"), math.nan, result)
    return result


@kernel("put_along_axis")
def put_along_axis(x: Value, indices: Value, values: Value, axis: int, reduce: str) -> Value:
    return _scatter(x, _along_axis(x, indices, axis), F.broadcast_to(values, shape_of(indices)), axis, reduce)


def _as_rows(x: Value, indices: tuple[Value, ...]) -> tuple[Value, Value]:
    """`x` with its indexed axes as one, and the indices into that."""
    if len(indices) == 1:
        return x, _as_int64(indices[0])
    shape, rows = shape_of(x), tensor(0)
    common = shape_of(sum(map(_as_int64, indices)))  # where this has no elements, no index is read
    for length, index in zip(shape, indices, strict=False):
        along = F.broadcast_to(index, common)
        # Looking an index up among the axis's own checks its range, and counts it from the front.
        rows = rows * length + F.take(F.arange(0, length, 1, INT64), along)
    return F.reshape(x, (product(shape[: len(indices)]), *shape[len(indices) :])), rows


@kernel("index")
def index(x: Value, indices: tuple[Value, ...]) -> Value:
    return F.take(*_as_rows(x, indices))


@kernel("index_put")
def index_put(x: Value, indices: tuple[Value, ...], values: Value, reduce: str) -> Value:
    table, rows = _as_rows(x, indices)
    count, rest = product(shape_of(rows)), shape_of(table)[1:]
    values = F.reshape(F.broadcast_to(values, (*shape_of(rows), *rest)), (count, *rest))
    places = F.broadcast_to(F.reshape(rows, (count, *[1] * len(rest))), (count, *rest))
    return F.reshape(_scatter(table, places, values, 0, reduce), shape_of(x))
