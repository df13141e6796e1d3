"""Spreads, quantiles, sums that skip NaN, and the integrals and slopes of samples."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

from tracedmodule.aten.axes import assume_shape, axes_of
from tracedmodule.aten.dtypes import as_tensor, cast, dtype_of, float_type, is_tensor, kind_of, sum_type
from tracedmodule.aten.errors import Unsupported
from tracedmodule.aten.formulas import lerp
from tracedmodule.aten.indexing import diagonal
from tracedmodule.aten.reduction import Dims, mean, std, var
from tracedmodule.aten.registry import adapter
from tracedmodule.ops import accumulation, dtypes, sizes
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, INT64, DType
from tracedmodule.ops.rules import axis_index, one_of
from tracedmodule.ops.shaping import along, flatten, move_axes, rank, swap_axes, with_rank
from tracedmodule.ops.sizes import assume, assume_all, compute, dim


def _register_spread(name: str, spread: Callable[..., Any]) -> None:
    def with_mean(x: Any, dims: Dims, *, correction: Any, keepdim: bool) -> Any:
        return spread(x, dims, correction=correction, keepdim=keepdim), mean(x, dims, keepdim, dtype=None)

    adapter(f"{name}_mean.correction")(with_mean)
    _register_unbiased(name, spread)
    _register_unbiased(f"{name}_mean", with_mean)


def _register_unbiased(name: str, function: Callable[..., Any]) -> None:
    adapter(f"{name}.default")(lambda x, unbiased: function(x, None, correction=int(unbiased), keepdim=False))
    adapter(f"{name}.dim")(lambda x, dims, unbiased, keep: function(x, dims, correction=int(unbiased), keepdim=keep))


_register_spread("var", var)
_register_spread("std", std)


@adapter("aminmax _aminmax")
def aminmax(x: Any, dim: int | None = None, keepdim: bool = False) -> Any:
    return F.min(x, axes_of(x, dim), keepdim), F.max(x, axes_of(x, dim), keepdim)


@adapter("count_nonzero")
def count_nonzero(x: Any, dims: Dims) -> Any:
    return F.sum(cast(cast(x, BOOL), INT64), axes_of(x, dims))


@adapter("nansum")
def nansum(x: Any, dims: Dims, keepdim: bool, *, dtype: DType | None) -> Any:
    numbers = F.where(F.isnan(x), 0, x) if kind_of(x) in dtypes.INEXACT else x
    return accumulation.sum(cast(numbers, sum_type(x, dtype)), axes_of(x, dims), keepdim)


@adapter("nanmean")
def nanmean(x: Any, dims: Dims, keepdim: bool, *, dtype: DType | None) -> Any:
    total = nansum(x, dims, keepdim, dtype=dtype)
    return F.divide(total, cast(F.sum(cast(F.equal(x, x), INT64), axes_of(x, dims), keepdim), dtype_of(total)))


def _register_quantile(name: str, skips_nan: bool) -> None:
    @adapter(name)
    def quantile(x: Any, shares: Any, axis: int | None, keepdim: bool, *, interpolation: str) -> Any:
        one_of("interpolation", interpolation, "linear", "lower", "higher", "nearest", "midpoint")
        shares = as_tensor(shares, dtype_of(x))
        assume_all(F.equal(shares, F.clip(shares, 0, 1)), "a quantile must be from 0 to 1")
        rows = flatten(x) if axis is None or not rank(x) else move_axes(x, [axis], [-1])
        found = move_axes(_quantiles(rows, flatten(shares), interpolation, skips_nan), [-1], [0])
        if keepdim and rank(x):
            found = F.expand_dims(found, [1 + reduced for reduced in axes_of(x, axis)])
        return found if rank(shares) else F.squeeze(found, 0)


def _quantiles(rows: Any, shares: Any, interpolation: str, skips_nan: bool) -> Any:
    assume(compute("gt", dim(rows, -1), 0), "a quantile needs at least one element")
    ordered = F.take_along_axis(rows, F.argsort(rows))
    numbers = F.sum(cast(F.equal(rows, rows), INT64), -1, keepdims=True)
    places = F.multiply(shares, cast(F.maximum(F.subtract(numbers, 1), 0), dtype_of(rows)))
    rounding = {"lower": F.floor, "higher": F.ceil, "nearest": F.round}.get(interpolation)
    found = F.take_along_axis(ordered, cast((rounding or F.floor)(places), INT64))
    if rounding is None:
        above = F.take_along_axis(ordered, cast(F.ceil(places), INT64))
        found = lerp(found, above, 0.5 if interpolation == "midpoint" else F.subtract(places, F.floor(places)))
    return found if skips_nan else F.where(F.less(numbers, dim(rows, -1)), math.nan, found)


_register_quantile("quantile", skips_nan=False)
_register_quantile("nanquantile", skips_nan=True)


def _trapezoids(y: Any, x: Any, dx: Any, axis: int) -> tuple[Any, int]:
    """The area between each two neighbours, and their axis counted from the end."""
    axis = axis_index(axis, rank(y)) - rank(y)
    dtype = float_type(y, x)
    y = cast(y, dtype)
    if x is not None:
        x = cast(along(x, axis, rank(y)) if rank(x) == 1 else with_rank(x, max(rank(x), rank(y))), dtype)
        dx = F.subtract(F.slice(x, axis, 1), F.slice(x, axis, None, -1))
    return F.divide(F.multiply(F.add(F.slice(y, axis, 1), F.slice(y, axis, None, -1)), dx), 2), axis


@adapter("trapezoid trapz")
def trapezoid(y: Any, x: Any = None, *, dx: Any = 1, dim: int) -> Any:
    if dtype_of(y) != float_type(y, x):  # torch leaves the dtype of an empty one as it is
        assume(compute("gt", sizes.dim(y, dim), 0), "trapezoid() needs floats, or at least one element")
    return accumulation.sum(*_trapezoids(y, x, dx, dim))


adapter("cumulative_trapezoid")(lambda y, x=None, *, dx=1, dim: accumulation.cumsum(*_trapezoids(y, x, dx, dim)))


def _slopes(x: Any, axis: int, spacing: Any, edge_order: int) -> Any:
    """The derivative along an axis, of the parabola through each element and its neighbours."""
    assume(compute("gt", dim(x, axis), edge_order), "gradient() needs more elements than its edge_order on each axis")
    if is_tensor(spacing):
        assume_shape(spacing, [dim(x, axis)], "gradient() needs one coordinate for each element")
        steps = along(F.subtract(F.slice(spacing, 0, 1), F.slice(spacing, 0, None, -1)), axis, rank(x))
    else:
        steps = along(F.full([compute("sub", dim(x, axis), 1)], spacing, dtype_of(x)), axis, rank(x))
    axis = axis_index(axis, rank(x)) - rank(x)

    def part(tensor: Any, start: int | None, stop: int | None) -> Any:
        return F.slice(tensor, axis, start, stop)

    chords = F.divide(F.subtract(part(x, 1, None), part(x, None, -1)), steps)
    spans = F.add(part(steps, 1, None), part(steps, None, -1))
    assume_all(F.not_equal(F.concatenate([steps, spans], axis), 0), "gradient() needs coordinates that differ")
    bends = F.divide(F.subtract(part(chords, 1, None), part(chords, None, -1)), spans)
    inner = F.add(part(chords, None, -1), F.multiply(bends, part(steps, None, -1)))
    first, last = part(chords, None, 1), part(chords, -1, None)
    if edge_order == 2:
        first = F.subtract(first, F.multiply(part(bends, None, 1), part(steps, None, 1)))
        last = F.add(last, F.multiply(part(bends, -1, None), part(steps, -1, None)))
    return F.concatenate([first, inner, last], axis)


@adapter("gradient")
def gradient(x: Any, *, spacing: Any = None, dim: Dims, edge_order: int) -> list[Any]:
    axes = axes_of(x, dim)
    spacings = spacing if isinstance(spacing, list) else [1 if spacing is None else spacing] * len(axes)
    dtype = float_type(x, *spacings)
    x = cast(x, dtype)
    return [_slopes(x, axis, cast(step, dtype), edge_order) for axis, step in zip(axes, spacings, strict=True)]


@adapter("cov")
def covariance(x: Any, *, correction: int = 1, fweights: Any = None, aweights: Any = None) -> Any:
    given = [weight for weight in (fweights, aweights) if weight is not None]
    dtype = float_type(x, *given)
    rows = cast(with_rank(x, 2), dtype)
    weights = F.full([dim(rows, 1)], 1, dtypes.real_part(dtype))
    for weight in given:
        assume_shape(with_rank(weight, 1), [dim(rows, 1)], "cov() needs one weight for each observation")
        assume_all(F.greater_equal(weight, 0), "the weights of cov() must not be negative")
        weights = F.multiply(weights, cast(weight, dtype_of(weights)))
    total = accumulation.sum(weights)
    lost = correction
    if aweights is not None:
        squares = accumulation.sum(F.multiply(weights, cast(aweights, dtype_of(total))))
        lost = F.divide(F.multiply(squares, correction), total)
    freedom = F.subtract(total, lost)
    weights, total, freedom = (cast(each, dtype) for each in (weights, total, F.maximum(freedom, 0)))
    centred = F.subtract(rows, F.divide(accumulation.sum(F.multiply(rows, weights), 1, True), total))
    if len(given) == 1:  # torch then takes care that a single observation is its own mean
        centred = F.where(F.full((), compute("eq", dim(rows, 1), 1), BOOL), 0, centred)
    weighted = swap_axes(F.multiply(centred, weights))
    result = F.divide(F.matmul(centred, F.conj(weighted) if kind_of(x) == "c" else weighted), freedom)
    return F.reshape(result, ()) if compute("eq", dim(rows, 0), 1) else result


@adapter("corrcoef")
def correlation(x: Any) -> Any:
    if kind_of(x) == "c":
        raise Unsupported("it takes only real numbers")
    matrix = covariance(x)
    if not rank(matrix):
        return F.divide(matrix, matrix)
    spreads = F.sqrt(diagonal(matrix))
    return F.clip(F.divide(F.divide(matrix, F.expand_dims(spreads, 1)), spreads), -1, 1)
