"""Functions that make tensors. Most reach no protocol, so a trace meets them through its patcher.

A graph has no memory layout, so `order=` and `copy=` change nothing in it.
"""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import dtypes, shaping, sizes
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.numpy_api.indexing import positions
from tracedmodule.ops.numpy_api.registry import only, spells
from tracedmodule.ops.numpy_api.shapes import at_least
from tracedmodule.ops.numpy_api.values import tensor
from tracedmodule.ops.table import is_scalar


@spells(np.array)
def _array(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: int = 0) -> Any:
    x = tensor(object, dtype)
    return shaping.with_rank(x, max(x.ndim, ndmin))


spells(np.asarray, np.asanyarray)(lambda a, dtype=None, order=None, *, copy=None: tensor(a, dtype))
spells(np.ascontiguousarray, np.asfortranarray)(lambda a, dtype=None: at_least(1, tensor(a, dtype)))
spells(np.copy)(lambda a, order="K": tensor(a))
spells(np.astype)(lambda x, dtype, *, copy=True: tensor(x, dtype))


@spells(np.full)
def _full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    if is_scalar(fill_value):
        kind = values.scalar_kind(fill_value)
        if dtype is None or dtypes.holds(dtypes.as_dtype(dtype), kind):
            return F.full(values.shape(shape), fill_value, kind if dtype is None else dtype)
    return F.broadcast_to(tensor(fill_value, dtype), values.shape(shape))


@spells(np.full_like)
def _full_like(a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    x = tensor(a)
    return _full(sizes.shape_of(x) if shape is None else shape, fill_value, x.dtype if dtype is None else dtype)


def _filled(value: bool, /, shape: Any, dtype: Any = None, order: Any = "C") -> Any:
    dtype = dtypes.as_dtype(dtype)
    return F.full(values.shape(shape), value if dtype == dtypes.BOOL else int(value), dtype)


def _filled_like(value: bool, /, a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    x = tensor(a)
    return _filled(value, sizes.shape_of(x) if shape is None else shape, x.dtype if dtype is None else dtype)


spells(np.zeros, np.empty)(partial(_filled, False))
spells(np.ones)(partial(_filled, True))
spells(np.zeros_like, np.empty_like)(partial(_filled_like, False))
spells(np.ones_like)(partial(_filled_like, True))


@spells(np.arange)
def _arange(start: Any = None, stop: Any = None, step: Any = None, dtype: Any = None) -> Any:
    if stop is None or start is None:
        start, stop = 0, start if stop is None else stop
    bounds = [values.number(value) for value in (start, stop, 1 if step is None else step)]
    kinds = [values.scalar_kind(bound) for bound in bounds]
    if dtype is None:
        given = (values.sample(values.operand(value)) for value in (start, stop, step) if value is not None)
        dtype = np.result_type(dtypes.INT64, *given)
    if float in kinds and dtypes.kind(dtypes.as_dtype(dtype)) != "f":
        only("float bounds with dtype", dtype, None)  # NumPy truncates the step, and `arange` each element
    return F.arange(*bounds, dtype)


@spells(np.linspace)
def _linspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, *, dtype: Any = None) -> Any:
    start, stop, num = values.operand(start), values.operand(stop), values.size(num)
    sizes.assume(num >= 0, "the number of points of np.linspace must not be negative")
    working = np.linspace(values.sample(start), values.sample(stop), 2).dtype
    start, stop = tensor(start, working), tensor(stop, working)
    span = F.subtract(stop, start)
    index = shaping.expanded(shaping.iota(values.size(num)), range(1, 1 + span.ndim))
    step = F.divide(span, sizes.compute("max", num - 1 if endpoint else num, 1))
    points = F.add(F.multiply(tensor(index, working), step), start)
    if endpoint:
        points = F.where(F.equal(index, sizes.compute("max", num - 1, 1)), stop, points)
    if dtype is not None and dtypes.kind(dtypes.as_dtype(dtype)) in dtypes.INTEGER:
        points = F.floor(points)
    return tensor(points, dtype)


@spells(np.logspace)
def _logspace(start: Any, stop: Any, num: Any = 50, endpoint: bool = True, base: Any = 10.0, dtype: Any = None) -> Any:
    only("a base of rank", values.rank(values.operand(base)), 0)
    return tensor(F.power(base, _linspace(start, stop, num, endpoint)), dtype)


def _grid(compare: Any, /, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    rows, columns = F.expand_dims(shaping.iota(values.size(N)), 1), shaping.iota(values.size(N if M is None else M))
    return tensor(compare(F.subtract(columns, rows), values.size(k)), dtypes.as_dtype(dtype))


def _triangle_indices(compare: Any, /, n: Any, k: Any = 0, m: Any = None) -> Any:
    return positions(_grid(compare, n, m, k, bool))


eye = spells(np.eye)(partial(_grid, F.equal))
spells(np.tri)(partial(_grid, F.less_equal))
spells(np.identity)(lambda n, dtype=None: eye(n, dtype=dtype))
_lower = spells(np.tril_indices)(partial(_triangle_indices, F.less_equal))
_upper = spells(np.triu_indices)(partial(_triangle_indices, F.greater_equal))
spells(np.diag_indices)(lambda n, ndim=2: (shaping.iota(values.size(n)),) * ndim)
spells(np.tril_indices_from)(lambda arr, k=0: _lower(sizes.dim(arr, 0), k, sizes.dim(arr, 1)))
spells(np.triu_indices_from)(lambda arr, k=0: _upper(sizes.dim(arr, 0), k, sizes.dim(arr, 1)))


@spells(np.diag_indices_from)
def _diag_indices_from(arr: Any) -> Any:
    side, *others = sizes.shape_of(arr)
    for other in others:
        sizes.assume(other == side, "np.diag_indices_from needs sides of one length")
    return (shaping.iota(side),) * arr.ndim


@spells(np.meshgrid)
def _meshgrid(*xi: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy") -> Any:
    only("indexing", indexing, "xy", "ij")
    places = list(range(len(xi)))
    if indexing == "xy":
        places[:2] = places[1::-1]
    vectors = [shaping.flatten(tensor(x)) for x in xi]
    grids = [shaping.expanded(x, set(places) - {place}) for x, place in zip(vectors, places, strict=True)]
    return tuple(grids if sparse else shaping.broadcast_together(*grids))


@spells(np.indices)
def _indices(dimensions: Any, dtype: Any = int, sparse: bool = False) -> Any:
    grids = _meshgrid(
        *(shaping.iota(length, dtype) for length in values.shape(dimensions)), sparse=sparse, indexing="ij"
    )
    return grids if sparse else F.stack(grids)


def ranged(part: slice) -> Any:
    """A slice in `np.r_` or `np.mgrid`, where an imaginary step is a number of points."""
    if isinstance(part.step, complex):
        return _linspace(0 if part.start is None else part.start, part.stop, int(abs(part.step)))
    return _arange(part.start, part.stop, part.step)


def grid(key: Any, *, sparse: bool) -> Any:
    """`np.ogrid[key]`, or without `sparse` `np.mgrid[key]`."""
    if type(key) is slice:
        return ranged(key)
    vectors = [ranged(part) for part in key]
    dtype = dtypes.promote(vector.dtype for vector in vectors)
    grids = _meshgrid(*(tensor(vector, dtype) for vector in vectors), sparse=sparse, indexing="ij")
    return grids if sparse else F.stack(grids)


def _cosine_window(weights: tuple[float, ...], /, M: Any) -> Any:
    count = values.size(M)
    angle = F.multiply(F.arange(1 - count, count, 2, dtypes.FLOAT64), np.pi / sizes.compute("max", count - 1, 1))
    return sum((F.cos(angle * order) * weight for order, weight in enumerate(weights[1:], 1)), start=weights[0])


spells(np.hanning)(partial(_cosine_window, (0.5, 0.5)))
spells(np.hamming)(partial(_cosine_window, (0.54, 0.46)))
spells(np.blackman)(partial(_cosine_window, (0.42, 0.5, 0.08)))


@spells(np.vander)
def _vander(x: Any, N: Any = None, increasing: bool = False) -> Any:
    x = tensor(x)
    x = tensor(x, np.promote_types(x.dtype, int))
    powers = shaping.iota(values.size(sizes.dim(x, 0) if N is None else N), x.dtype)
    return F.power(F.expand_dims(x, 1), powers if increasing else F.flip(powers))
