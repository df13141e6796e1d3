"""Functions on elements that are not ufuncs, differences, interpolation, and questions about dtypes."""

from __future__ import annotations

import math
import operator
from functools import partial
from typing import Any

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes, shaping, sizes
from tracedmodule.ops.dtypes import FLOAT64
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.numpy_api.indexing import positions, take_along_axis
from tracedmodule.ops.numpy_api.reductions import sum_
from tracedmodule.ops.numpy_api.registry import only, spells
from tracedmodule.ops.numpy_api.ufuncs import isinf, isnan
from tracedmodule.ops.numpy_api.values import inexact, neighbours, operand, tensor, truth
from tracedmodule.ops.rules import require
from tracedmodule.ops.types import Symbolic


def _is_complex(x: Any) -> bool:
    return bool(x.dtype.kind == "c")


@spells(np.real)
def _real(val: Any) -> Any:
    x = tensor(val)
    return F.real(x) if _is_complex(x) else x


@spells(np.imag)
def _imag(val: Any) -> Any:
    x = tensor(val)
    return F.imag(x) if _is_complex(x) else F.full(sizes.shape_of(x), False, x.dtype)


@spells(np.angle)
def _angle(z: Any, deg: bool = False) -> Any:
    radians = np.arctan2(_imag(z), _real(z))
    return radians * (180 / math.pi) if deg else radians


@spells(np.where)
def _where(condition: Any, *choices: Any) -> Any:
    return F.where(truth(condition), *map(operand, choices)) if choices else positions(tensor(condition))


@spells(np.select)
def _select(condlist: Any, choicelist: Any, default: Any = 0) -> Any:
    choices = [operand(choice) for choice in (*choicelist, default)]
    result = tensor(choices.pop(), np.result_type(*map(values.sample, choices), values.sample(operand(default))))
    for condition, choice in reversed(list(zip(condlist, choices, strict=True))):
        result = F.where(tensor(condition), choice, result)
    return result


@spells(np.choose)
def _choose(a: Any, choices: Any) -> Any:
    choices = [operand(choice) for choice in choices]
    dtype = np.result_type(*map(values.sample, choices))
    index, *options = shaping.broadcast_together(tensor(a, dtypes.INT64), *(tensor(x, dtype) for x in choices))
    sizes.assume_all(F.greater_equal(index, 0), "the indices of np.choose must not be negative")
    return F.squeeze(take_along_axis(F.stack(options), F.expand_dims(index, 0), 0), 0)


@spells(np.clip)
def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    x = tensor(a)
    low, high = a_min if min is None else min, a_max if max is None else max
    if x.dtype.kind in dtypes.INTEGER:  # a Python int beyond the dtype's range limits nothing
        low = None if type(low) is int and low <= np.iinfo(x.dtype).min else low
        high = None if type(high) is int and high >= np.iinfo(x.dtype).max else high
    if low is None and high is None:
        return x
    return F.clip(x, *(None if bound is None else operand(bound) for bound in (low, high)))


@spells(np.round, np.around)
def _round(a: Any, decimals: int = 0) -> Any:
    x, decimals = tensor(a), operator.index(decimals)
    if _is_complex(x):
        return F.complex(_round(F.real(x), decimals), _round(F.imag(x), decimals))
    if dtypes.kind(x.dtype) != "f" and decimals >= 0:
        return x
    if decimals == 0:
        return F.round(x)
    scale = 10.0 ** abs(decimals)
    return tensor(F.round(x * scale) / scale if decimals > 0 else F.round(x / scale) * scale, x.dtype)


@spells(np.nan_to_num)
def _nan_to_num(x: Any, copy: bool = True, nan: Any = 0.0, posinf: Any = None, neginf: Any = None) -> Any:
    only("copy", copy, True)
    x = tensor(x)
    if _is_complex(x):
        return F.complex(*(_nan_to_num(part(x), True, nan, posinf, neginf) for part in (F.real, F.imag)))
    if x.dtype.kind != "f":
        return x
    largest = float(np.finfo(x.dtype).max)
    fillers = nan, largest if posinf is None else posinf, -largest if neginf is None else neginf
    for found, filler in zip((F.isnan(x), F.equal(x, math.inf), F.equal(x, -math.inf)), fillers, strict=True):
        x = F.where(found, values.operand_of(filler, x.dtype), x)
    return x


@spells(np.isclose)
def _isclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    x, y = operand(a), operand(b) * 1.0
    close = (np.less_equal(abs(x - y), atol + rtol * abs(y)) & np.isfinite(y)) | np.equal(x, y)
    return close | (np.isnan(x) & np.isnan(y)) if equal_nan else close


@spells(np.allclose)
def _allclose(a: Any, b: Any, rtol: Any = 1e-5, atol: Any = 1e-8, equal_nan: bool = False) -> Any:
    return F.item(F.all(_isclose(a, b, rtol, atol, equal_nan)))


@spells(np.array_equal)
def _array_equal(a1: Any, a2: Any, equal_nan: bool = False) -> Any:
    x, y = tensor(a1), tensor(a2)
    if sizes.shape_of(x) != sizes.shape_of(y):
        return False
    return F.item(F.all(F.equal(x, y) | (isnan(x) & isnan(y)) if equal_nan else F.equal(x, y)))


@spells(np.sinc)
def _sinc(x: Any) -> Any:
    angle = inexact(x) * math.pi
    return F.where(F.equal(angle, 0), 1, F.sin(angle) / F.where(F.equal(angle, 0), 1, angle))


@spells(np.polyval)
def _polyval(p: Any, x: Any) -> Any:
    x = tensor(x)
    result = F.full(sizes.shape_of(x), False, x.dtype)
    for coefficient in tensor(p):
        result = result * x + coefficient
    return result


spells(np.fix)(lambda x: np.trunc(x))
spells(np.isposinf)(lambda x: isinf(tensor(x)) & (tensor(x) > 0))
spells(np.isneginf)(lambda x: isinf(tensor(x)) & (tensor(x) < 0))


@spells(np.diff)
def _diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Any:
    x, axis = values.with_axis(a, axis)
    require(n >= 0, "the order of np.diff must not be negative")
    if n and (prepend is not None or append is not None):
        edge = [1 if index == axis else length for index, length in enumerate(sizes.shape_of(x))]
        parts = [tensor(part) for part in (prepend, x, append) if part is not None]
        x = F.concatenate([part if part.ndim else F.broadcast_to(part, edge) for part in parts], axis)
    for _ in range(n):
        x = (F.not_equal if x.dtype == dtypes.BOOL else F.subtract)(*neighbours(x, axis))
    return x


spells(np.ediff1d)(lambda ary: _diff(shaping.flatten(tensor(ary))))


@spells(np.gradient)
def _gradient(f: Any, *varargs: Any, axis: Any = None) -> Any:
    x = inexact(f)
    axes = values.axes(axis, x.ndim)
    only("spacings of rank", max((values.rank(operand(step)) for step in varargs), default=0), 0)
    results = []
    for each, step in zip(axes, varargs if len(varargs) > 1 else (varargs or (1.0,)) * len(axes), strict=True):
        sizes.assume(sizes.dim(x, each) > 1, f"axis {each} must have two elements for np.gradient")
        slopes = F.subtract(*neighbours(x, each)) / step
        inner = (F.slice(x, each, 2) - F.slice(x, each, None, -2)) / (2.0 * step)
        results.append(
            tensor(F.concatenate([F.slice(slopes, each, 0, 1), inner, F.slice(slopes, each, -1)], each), x.dtype)
        )
    return results[0] if len(results) == 1 else tuple(results)


@spells(np.trapezoid)
def _trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Any:
    y, axis = values.with_axis(y, axis)
    if x is not None:
        x = tensor(x)
        dx = shaping.expanded(_diff(x), range(1, y.ndim - axis)) if x.ndim == 1 else _diff(x, axis=axis - y.ndim)
    return sum_(dx * F.add(*neighbours(y, axis)) / 2.0, axis - y.ndim)


@spells(np.interp)
def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    x, xp, fp = tensor(x, FLOAT64), tensor(xp, FLOAT64), tensor(fp)
    fp, last = tensor(fp, dtypes.promote([fp.dtype, FLOAT64])), sizes.dim(xp, 0) - 1
    sizes.assume_all(F.greater_equal(*neighbours(xp, 0)), "the points of np.interp must be in order")
    low = F.maximum(F.searchsorted(xp, x, "right") - 1, 0)
    high = F.minimum(low + 1, last)
    x0, x1, y0, y1 = F.take(xp, low), F.take(xp, high), F.take(fp, low), F.take(fp, high)
    exact = F.equal(low, high) | F.less_equal(x, x0)
    slope = (y1 - y0) / F.where(exact, 1, x1 - x0)
    between = slope * (x - x0) + y0
    for instead in (slope * (x - x1) + y1, F.where(F.equal(y0, y1), y0, math.nan)):  # NumPy's way round infinities
        between = F.where(F.isnan(between), instead, between)
    result = F.where(F.isnan(x) & (last > 0), x, F.where(exact, y0, between))
    if left is not None:
        result = F.where(x < F.select(xp, 0, 0), left, result)
    return result if right is None else F.where(x > F.select(xp, 0, -1), right, result)


def _about_dtypes(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    return function(*(values.sample(value) if isinstance(value, Symbolic) else value for value in args), **kwargs)


for _function in (np.result_type, np.can_cast, np.iscomplexobj, np.isrealobj):
    spells(_function)(partial(_about_dtypes, _function))
