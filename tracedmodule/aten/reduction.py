"""Reductions, norms and scans."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tracedmodule.aten.axes import axes_of, takes_rank_0
from tracedmodule.aten.dtypes import (
    cast,
    dtype_of,
    float_type,
    given_or,
    kind_of,
    promoted,
    rounds_once,
    sum_type,
    wide,
)
from tracedmodule.aten.registry import adapter, ordered
from tracedmodule.ops import accumulation, dtypes
from tracedmodule.ops import catalog as F
from tracedmodule.ops.dtypes import BOOL, DType
from tracedmodule.ops.shaping import count, positions, static
from tracedmodule.ops.sizes import assume, compute, dim

Dims = int | Sequence[int] | None
Function = Callable[..., Any]

_LONGEST_SCAN = 2**31


def _in_result_dtype(function: Function, on_bools: Function | None = None) -> Function:
    """A reduction that casts to its result's dtype first."""

    def reduce(x: Any, dims: Dims = None, keepdim: bool = False, *, dtype: DType | None) -> Any:
        dtype = sum_type(x, dtype)
        chosen = on_bools if on_bools and dtype == BOOL else function
        return chosen(cast(x, dtype), axes_of(x, dims), keepdim)

    return reduce


ordered("sum.default sum.dim_IntList")(_in_result_dtype(accumulation.sum, F.any))
adapter("prod.default prod.dim_int")(_in_result_dtype(F.prod, F.all))


@ordered("mean.default mean.dim")
def mean(x: Any, dims: Dims = None, keepdim: bool = False, *, dtype: DType | None) -> Any:
    dtype = given_or(dtype, dtype_of(x))
    inner = dtype if dtype_of(x) == dtype else wide(dtype)
    return cast(accumulation.mean(cast(x, inner), axes_of(x, dims), keepdim), dtype)


def _primitive(function: Function) -> Function:
    """A prim's reduction, for which an empty list is no axes."""
    return lambda x, dims, *, output_dtype: function(cast(x, output_dtype or dtype_of(x)), dims)


_PRIMITIVES: dict[str, Function] = {"sum": accumulation.sum, "prod": F.prod, "amax": F.max, "amin": F.min}
for _name, _function in _PRIMITIVES.items():
    adapter(f"prims::{_name}")(_primitive(_function))


def _truth(function: Function) -> Function:
    def reduce(x: Any, dims: Dims = None, keepdim: bool = False) -> Any:
        truth = function(cast(x, BOOL), () if dims in ([], ()) else axes_of(x, dims), keepdim)
        return cast(truth, dtype_of(x)) if dtype_of(x) == "uint8" else truth

    return reduce


adapter("any.default any.dim any.dims")(_truth(F.any))
adapter("all.default all.dim all.dims")(_truth(F.all))


def _register_extreme(name: str, extreme: Function, position: Function, running: Function) -> None:
    @adapter(f"a{name} {name}.default")
    def values(x: Any, dims: Dims = None, keepdim: bool = False) -> Any:
        return extreme(x, axes_of(x, dims), keepdim)

    @adapter(f"arg{name}")
    @takes_rank_0
    def indices(x: Any, axis: int | None, keepdim: bool) -> Any:
        return position(x, axis, keepdim)

    @adapter(f"{name}.dim")
    def both(x: Any, axis: int, keepdim: bool) -> Any:
        return values(x, axis, keepdim), indices(x, axis, keepdim)

    @adapter(f"cum{name}.default")
    @takes_rank_0
    def scan(x: Any, axis: int) -> Any:
        best = running(x, axis)
        leads = F.bitwise_or(F.equal(x, best), F.not_equal(x, x))
        return best, F.cummax(F.where(leads, positions(x, axis), 0), axis)


_register_extreme("max", F.max, F.argmax, F.cummax)
_register_extreme("min", F.min, F.argmin, F.cummin)


@adapter("logsumexp.default special_logsumexp")
def logsumexp(x: Any, dims: Dims, keepdim: bool) -> Any:
    return F.logsumexp(cast(x, float_type(x)), axes_of(x, dims), keepdim)


@adapter("var.correction")
def var(x: Any, dims: Dims, *, correction: float | None, keepdim: bool) -> Any:
    if kind_of(x) == "c":
        return F.add(*(var(part(x), dims, correction=correction, keepdim=keepdim) for part in (F.real, F.imag)))
    if correction is not None and correction < 0:  # torch still gives NaN for no elements
        assume(compute("gt", count(x, axes_of(x, dims)), 0), "a negative correction needs at least one element")
    return accumulation.var(x, axes_of(x, dims), keepdim, 1 if correction is None else correction)


@adapter("prims::var")
def prims_var(x: Any, dims: Dims, correction: float | None, *, output_dtype: DType | None) -> Any:
    return var(x, dims, correction=correction, keepdim=False)


@adapter("std.correction")
@rounds_once
def std(x: Any, dims: Dims, *, correction: float | None, keepdim: bool) -> Any:
    return F.sqrt(var(x, dims, correction=correction, keepdim=keepdim))


@adapter("linalg_vector_norm")
def vector_norm(x: Any, order: float, dims: Dims, keepdim: bool, *, dtype: DType | None) -> Any:
    axes, dtype = axes_of(x, dims), dtypes.real_part(given_or(dtype, dtype_of(x)))
    if kind_of(x) == "c":
        x = F.abs(x)
    return cast(norm(cast(x, wide(dtype)), order, axes, keepdim), dtype)


def norm(x: Any, order: float, axes: Sequence[int], keepdim: bool = False) -> Any:
    """A vector norm of real numbers. Unlike its sums, torch's norms add one term at a time, as our `sum` does."""
    if order == 0:
        return F.sum(cast(F.not_equal(x, 0), dtype_of(x)), axes, keepdim)
    if order == 1:
        return F.sum(F.abs(x), axes, keepdim)
    if order == 2:
        return F.sqrt(F.sum(F.multiply(x, x), axes, keepdim))
    if math.isinf(order):
        return (F.max if order > 0 else F.min)(F.abs(x), axes, keepdim)
    return F.power(F.sum(F.power(F.abs(x), order), axes, keepdim), 1 / order)


@ordered("cumsum.default")
@takes_rank_0
def cumsum(x: Any, axis: int, *, dtype: DType | None) -> Any:
    return accumulation.cumsum(cast(x, sum_type(x, dtype)), axis)


@adapter("cumprod.default")
@takes_rank_0
def cumprod(x: Any, axis: int, *, dtype: DType | None) -> Any:
    return accumulation.cumprod(cast(x, sum_type(x, dtype)), axis)


@adapter("logcumsumexp.default _logcumsumexp")
@rounds_once
@takes_rank_0
def logcumsumexp(x: Any, axis: int) -> Any:
    """A scan by doubling, since taking out one maximum for a whole row would underflow its early sums."""
    length = dim(x, axis)
    assume(compute("le", length, _LONGEST_SCAN), f"logcumsumexp() takes at most {_LONGEST_SCAN} elements in a row")
    place, reach = positions(x, axis), 1
    while reach < (static(x)[axis] or _LONGEST_SCAN):
        x = F.where(F.less(place, reach), x, F.logaddexp(x, F.roll(x, reach, axis)))
        reach *= 2
    return x


@adapter("diff")
def diff(x: Any, times: int, axis: int, before: Any, after: Any) -> Any:
    if times and (before is not None or after is not None):
        x = F.concatenate(promoted(*(part for part in (before, x, after) if part is not None)), axis)
    for _ in range(times):
        x = (F.not_equal if kind_of(x) == "b" else F.subtract)(F.slice(x, axis, 1), F.slice(x, axis, None, -1))
    return x
