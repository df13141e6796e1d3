"""Reductions and scans, with NumPy's widening of small integers, `where=`, `initial=` and the forms that skip NaN."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes, shaping, sizes
from tracedmodule.ops.dtypes import DType
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.numpy_api.registry import only, spells
from tracedmodule.ops.numpy_api.values import tensor
from tracedmodule.ops.rules import require

# For each ufunc: the op that reduces with it, the op that takes one more step, and its identity.
_REDUCTIONS: dict[str, tuple[Any, Any, Any]] = {
    "add": (F.sum, F.add, 0),
    "multiply": (F.prod, F.multiply, 1),
    "maximum": (F.max, F.maximum, None),
    "minimum": (F.min, F.minimum, None),
    "logical_or": (F.any, F.bitwise_or, False),
    "logical_and": (F.all, F.bitwise_and, True),
    "logaddexp": (F.logsumexp, F.logaddexp, -math.inf),
}
_SCANS = {"add": F.cumsum, "multiply": F.cumprod, "maximum": F.cummax, "minimum": F.cummin}
_SCANS |= {"logical_or": F.cummax, "logical_and": F.cummin}
_ON_BOOLS = {np.bitwise_or: np.logical_or, np.bitwise_and: np.logical_and}
_HALF_TERMS = 2048  # float16 cannot count further
UFUNCS = [*(getattr(np, name) for name in _REDUCTIONS), *_ON_BOOLS]  # all that can reduce


def _working_dtype(ufunc: Any, x: Any, dtype: Any) -> DType:
    found: DType = ufunc.reduce(np.ones(1, x.dtype), dtype=dtype).dtype
    return found


def _axis(axis: Any, x: Any) -> Any:
    """`axis` as the user wrote it, in a form that an op takes."""
    if not x.ndim and axis in (0, -1):
        return None
    return axis if axis is None or isinstance(axis, int | tuple) else values.axes(axis, x.ndim)


def _assume_countable(x: Any, axis: Any, *, is_scan: bool = False) -> None:
    """NumPy rounds a running total to half precision after each term, and stalls. The ops round only once."""
    if not dtypes.is_half(x.dtype):
        return
    axes = list(values.axes(axis, x.ndim))
    if x.dtype == np.float16 and not is_scan:  # it adds along the last axes in float32
        kept = [index for index in range(x.ndim) if index not in axes]
        axes = [index for index in axes if index < max(kept, default=0)]
    sizes.assume(
        sizes.compute("le", sizes.product(sizes.dim(x, index) for index in axes), _HALF_TERMS),
        f"NumPy's sum of more than {_HALF_TERMS} terms in {x.dtype} cannot be matched; pass dtype=np.float32",
    )


def reduce(
    ufunc: Any,
    /,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: Any = None,
    where: Any = True,
) -> Any:
    """`ufunc.reduce`, but over all axes by default, as `np.sum` is."""
    x = tensor(a)
    x = tensor(x, _working_dtype(ufunc, x, dtype))
    ufunc = _ON_BOOLS.get(ufunc, ufunc) if x.dtype == dtypes.BOOL else ufunc
    only("a reduction with the ufunc", ufunc.__name__, *_REDUCTIONS)
    op, step, identity = _REDUCTIONS[ufunc.__name__]
    if ufunc is np.add:
        _assume_countable(x, _axis(axis, x))
    start = None if initial is None else values.operand_of(initial, x.dtype)
    if where is not True:
        require(identity is not None or start is not None, "a maximum or minimum with where= needs initial=")
        x = F.where(tensor(where), x, start if identity is None else identity)
    if start is None:
        return op(x, _axis(axis, x), keepdims)
    if identity is None:  # joining `initial` to the elements keeps an empty reduction defined
        widths = [int(index in values.axes(axis, x.ndim)) for index in range(x.ndim)]
        x = F.pad(x, [0] * x.ndim, widths, value=values.number(start))
    return step(op(x, _axis(axis, x), keepdims), start)


def accumulate(ufunc: Any, /, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    """`ufunc.accumulate`, but over the flattened tensor by default, as `np.cumsum` is."""
    only("a scan with the ufunc", ufunc.__name__, *_SCANS)
    x, axis = values.with_axis(a, axis)
    x = tensor(x, _working_dtype(ufunc, x, dtype))
    if ufunc is np.add:
        _assume_countable(x, axis, is_scan=True)
    return _SCANS[ufunc.__name__](x, axis)


def _extreme(
    ufunc: Any, /, a: Any, axis: Any = None, *, keepdims: bool = False, initial: Any = None, where: Any = True
) -> Any:
    return reduce(ufunc, a, axis, keepdims=keepdims, initial=initial, where=where)


def _position(op: Any, /, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    x = tensor(a)
    return op(x, _axis(axis, x), keepdims)


sum_ = spells(np.sum)(partial(reduce, np.add))
spells(np.prod)(partial(reduce, np.multiply))
spells(np.max, np.amax)(partial(_extreme, np.maximum))
spells(np.min, np.amin)(partial(_extreme, np.minimum))
spells(np.any)(partial(_extreme, np.logical_or))
spells(np.all)(partial(_extreme, np.logical_and))
spells(np.cumsum)(partial(accumulate, np.add))
spells(np.cumprod)(partial(accumulate, np.multiply))
spells(np.argmax)(partial(_position, F.argmax))
spells(np.argmin)(partial(_position, F.argmin))


@spells(np.ptp)
def _ptp(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    x = tensor(a)
    return F.subtract(F.max(x, _axis(axis, x), keepdims), F.min(x, _axis(axis, x), keepdims))


@spells(np.count_nonzero)
def _count_nonzero(a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum_(values.truth(a), axis, keepdims=keepdims)


def _widened(x: Any) -> Any:
    return tensor(x, dtypes.FLOAT32) if dtypes.is_half(x.dtype) else x


def _chosen(x: Any, where: Any, axis: Any, keepdims: bool) -> Any:
    """How many elements `where` picks for each result."""
    mask = F.broadcast_to(tensor(where), sizes.shape_of(x))
    return tensor(sum_(mask, axis, keepdims=keepdims), dtypes.real_part(x.dtype))


def _averaged(a: Any, dtype: Any) -> Any:
    x = values.inexact(a) if dtype is None else tensor(a, dtype)
    if dtypes.kind(x.dtype) not in dtypes.INEXACT:
        only("dtype", dtype, None)
    return x


@spells(np.mean)
def mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False, where: Any = True) -> Any:
    x = _averaged(a, dtype)
    if where is True:
        return F.mean(x, _axis(axis, x), keepdims)
    wide = _widened(x)
    return tensor(sum_(wide, axis, keepdims=keepdims, where=where) / _chosen(wide, where, axis, keepdims), x.dtype)


@spells(np.var)
def var(
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
    where: Any = True,
    correction: Any = None,
) -> Any:
    x, ddof = _averaged(a, dtype), ddof if correction is None else correction
    if x.dtype.kind == "c":
        options = {"ddof": ddof, "keepdims": keepdims, "where": where}
        return F.add(var(F.real(x), axis, **options), var(F.imag(x), axis, **options))
    if where is True:
        _assume_countable(x, _axis(axis, x))
        return F.var(x, _axis(axis, x), keepdims, ddof)
    wide = _widened(x)
    deviation = wide - mean(wide, axis, keepdims=True, where=where)
    freedom = F.maximum(_chosen(wide, where, axis, keepdims) - float(ddof), 0)
    return tensor(sum_(deviation * deviation, axis, keepdims=keepdims, where=where) / freedom, x.dtype)


@spells(np.std)
@wraps(var)
def _std(*args: Any, **kwargs: Any) -> Any:
    return F.sqrt(var(*args, **kwargs))


@spells(np.average)
def _average(a: Any, axis: Any = None, weights: Any = None, *, keepdims: bool = False) -> Any:
    x = tensor(a)
    if weights is None:
        return mean(x, axis, keepdims=keepdims)
    w = tensor(weights)
    dtype = np.average(np.ones(1, x.dtype), weights=np.ones(1, w.dtype)).dtype
    x, w = tensor(x, dtype), tensor(w, dtype)
    if w.ndim != x.ndim:
        require(axis is not None, "weights of another rank need an axis")
        w = values.moved(shaping.with_rank(w, x.ndim), range(x.ndim - w.ndim, x.ndim), axis)
    total = sum_(F.broadcast_to(w, sizes.shape_of(x)), axis, keepdims=keepdims)
    sizes.assume_all(F.not_equal(total, 0), "the weights of np.average must not sum to zero")
    return F.divide(sum_(F.multiply(x, w), axis, keepdims=keepdims), total)


def _without_nan(a: Any, filler: Any) -> Any:
    x = tensor(a)
    return F.where(F.isnan(x), filler, x) if dtypes.kind(x.dtype) in dtypes.INEXACT else x


def _nan_total(ufunc: Any, /, a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return reduce(ufunc, _without_nan(a, ufunc.identity), axis, dtype, keepdims=keepdims)


def _nan_scan(ufunc: Any, /, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    return accumulate(ufunc, _without_nan(a, ufunc.identity), axis, dtype)


def _nan_extreme(op: Any, filler: float, /, a: Any, axis: Any = None, *, keepdims: bool = False) -> Any:
    x = tensor(a)
    found = op(_without_nan(x, filler), _axis(axis, x), keepdims)
    if dtypes.kind(x.dtype) != "f":
        return found
    empty = F.all(F.isnan(x), _axis(axis, x), keepdims)
    if op in (F.max, F.min):
        return F.where(empty, math.nan, found)
    sizes.assume_all(F.invert(empty), f"np.nan{op.name} needs an element that is not NaN in every slice")
    return found


@spells(np.nanmean)
def _nanmean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    x = _averaged(a, dtype)
    return mean(x, axis, keepdims=keepdims, where=F.invert(F.isnan(x)))


def _nan_spread(
    finish: Callable[[Any], Any],
    /,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    *,
    ddof: Any = 0,
    keepdims: bool = False,
) -> Any:
    x = _averaged(a, dtype)
    present = F.invert(F.isnan(x))
    enough = sum_(present, axis, keepdims=keepdims) > ddof
    return finish(F.where(enough, var(x, axis, ddof=ddof, keepdims=keepdims, where=present), math.nan))


spells(np.nansum)(partial(_nan_total, np.add))
spells(np.nanprod)(partial(_nan_total, np.multiply))
spells(np.nancumsum)(partial(_nan_scan, np.add))
spells(np.nancumprod)(partial(_nan_scan, np.multiply))
spells(np.nanmax)(partial(_nan_extreme, F.max, -math.inf))
spells(np.nanmin)(partial(_nan_extreme, F.min, math.inf))
spells(np.nanargmax)(partial(_nan_extreme, F.argmax, -math.inf))
spells(np.nanargmin)(partial(_nan_extreme, F.argmin, math.inf))
spells(np.nanvar)(partial(_nan_spread, lambda variance: variance))
spells(np.nanstd)(partial(_nan_spread, F.sqrt))
