"""The methods of NumPy's `Generator` and `RandomState`. The functions of `np.random` are those of a `RandomState`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tracedmodule.ops import catalog as F
from tracedmodule.ops import dispatch, dtypes
from tracedmodule.ops.dtypes import BOOL, FLOAT64, INT64
from tracedmodule.ops.numpy_api import registry, values
from tracedmodule.ops.numpy_api.values import tensor
from tracedmodule.ops.rules import require
from tracedmodule.ops.shaping import broadcast_shapes, flatten
from tracedmodule.ops.sizes import assume, assume_all, compute, dim, product, shape_of
from tracedmodule.ops.table import Op, is_scalar
from tracedmodule.ops.types import Symbolic

Method = Callable[..., Any]

METHODS: dict[type, dict[str, Method]] = {np.random.Generator: {}, np.random.RandomState: {}}
_NEW, _OLD = METHODS.values()


def _method(names: str, *tables: dict[str, Method]) -> Callable[[Method], Method]:
    def register(adapter: Method) -> Method:
        for table in tables or (_NEW, _OLD):
            table.update(dict.fromkeys(names.split(), adapter))
        return adapter

    return register


def draw(owner: np.random.Generator | np.random.RandomState, name: str, args: Any, kwargs: Mapping[str, Any]) -> Any:
    """`owner.name(*args, **kwargs)`, as our ops. Only the owner's class counts, and its state is left alone."""
    cls = np.random.Generator if isinstance(owner, np.random.Generator) else np.random.RandomState
    label = f"np.random.{cls.__name__}.{name}"
    if name not in METHODS[cls]:
        raise registry.unsupported(label)
    result = registry.call(label, METHODS[cls][name], tuple(args), kwargs)
    return result[()] if isinstance(result, np.ndarray) and not result.ndim else result


def _drawn(op: Op, size: Any, dtype: Any, *parameters: Any) -> Any:
    tensors = [tensor(parameter, dtype) for parameter in parameters]
    return op(*tensors, broadcast_shapes(*map(shape_of, tensors)) if size is None else values.shape(size))


def _result(x: Any, size: Any) -> Any:
    """Without a size, one draw is a Python number."""
    return F.item(x) if size is None and not x.ndim else x


def _floats(op: Op, size: Any, *parameters: Any, dtype: Any = FLOAT64) -> Any:
    return _result(_drawn(op, size, dtype, *parameters), size)


def _require_all(mask: Any, message: str) -> None:
    if isinstance(mask, Symbolic):
        assume_all(mask, message)
    else:
        require(bool(np.all(mask)), message)


_method("random", _NEW)(lambda size=None, dtype=FLOAT64: _floats(F.random_uniform, size, 0, 1, dtype=dtype))
_method("random random_sample ranf sample", _OLD)(lambda size=None: _floats(F.random_uniform, size, 0, 1))
_method("rand", _OLD)(lambda *shape: _floats(F.random_uniform, shape or None, 0, 1))
_method("uniform", _OLD)(lambda low=0.0, high=1.0, size=None: _floats(F.random_uniform, size, low, high))
_method("standard_normal")(lambda size=None, dtype=FLOAT64: _floats(F.random_normal, size, 0, 1, dtype=dtype))
_method("randn", _OLD)(lambda *shape: _floats(F.random_normal, shape or None, 0, 1))
_method("normal")(lambda loc=0.0, scale=1.0, size=None: _floats(F.random_normal, size, loc, scale))
_method("exponential")(lambda scale=1.0, size=None: _floats(F.random_exponential, size, scale))


@_method("uniform", _NEW)
def uniform(low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Any:
    low, high = tensor(low, FLOAT64), tensor(high, FLOAT64)
    _require_all(low <= high, "low must not be above high")
    return _floats(F.random_uniform, size, low, high)


@_method("standard_exponential")
def standard_exponential(size: Any = None, dtype: Any = FLOAT64, method: str = "zig") -> Any:
    return _floats(F.random_exponential, size, 1, dtype=dtype)


@_method("lognormal")
def lognormal(mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Any:
    return _result(F.exp(_drawn(F.random_normal, size, FLOAT64, mean, sigma)), size)


def _located(name: str, standard: Callable[[Any], Any]) -> None:
    """Register a distribution whose standard form is a function of an exponential draw."""

    @_method(name)
    def located(loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Any:
        loc, scale = tensor(loc, FLOAT64), tensor(scale, FLOAT64)
        _require_all(~(scale < 0), "scale must not be negative")
        shape = broadcast_shapes(shape_of(loc), shape_of(scale)) if size is None else size
        return _result(F.add(loc, F.multiply(scale, standard(_drawn(F.random_exponential, shape, FLOAT64, 1)))), size)


_located("gumbel", lambda e: -F.log(e))
_located("logistic", lambda e: F.log(F.expm1(e)))
_located("laplace", lambda e: F.where(e > math.log(2), e - math.log(2), F.log(-2 * F.expm1(-e))))


def _integers(low: Any, high: Any, size: Any, dtype: Any, endpoint: bool) -> Any:
    dtype = dtypes.as_dtype(dtype)
    wide = dtype if dtype == np.uint64 else INT64
    low, high = (0, low) if high is None else (low, high)
    if not endpoint:  # a Python integer may be one past the last of its dtype
        high = high - 1 if is_scalar(high) else tensor(high, wide) - 1
    low, high = tensor(low, wide), tensor(high, wide)
    if dtype != wide:
        first, last = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        _require_all((low >= first) & (high <= last), f"the bounds must fit {dtype}")
    return tensor(_drawn(F.random_integers, size, wide, low, high), dtype)


@_method("integers", _NEW)
def integers(low: Any, high: Any = None, size: Any = None, dtype: Any = INT64, endpoint: bool = False) -> Any:
    found = _integers(low, high, size, dtype, endpoint)
    return _result(found, size) if dtype is int or dtype is bool else found


@_method("randint", _OLD)
def randint(low: Any, high: Any = None, size: Any = None, dtype: Any = int) -> Any:
    return integers(low, high, size, dtype)


@_method("binomial")
def binomial(n: Any, p: Any, size: Any = None) -> Any:
    """The sum of `n` Bernoulli draws."""
    if values.rank(values.operand(n)):
        raise registry.unsupported("an array of numbers of trials")
    p = tensor(p, FLOAT64)
    shape = shape_of(p) if size is None else values.shape(size)
    return _result(F.sum(F.astype(F.random_bernoulli(p, (values.size(n), *shape)), INT64), 0), size)


def _population(a: Any, axis: int) -> tuple[Any, Any]:
    """The tensor to draw from, or None for the numbers below `a`, and how many there are."""
    if not values.rank(a := values.operand(a)):
        return None, values.size(a)
    return a, dim(a, axis)


def _probabilities(p: Any, length: Any) -> Any:
    p = values.inexact(p)
    tolerance = math.sqrt(float(np.finfo(p.dtype).eps))
    p = tensor(p, FLOAT64)
    require(p.ndim == 1, "p must be a vector")
    assume(compute("eq", dim(p, 0), length), "a and p must have the same size")
    _require_all(abs(F.sum(p) - 1) <= tolerance, "the probabilities must sum to 1")
    return p


@_method("choice")
def choice(a: Any, size: Any = None, replace: bool = True, p: Any = None, axis: int = 0, shuffle: bool = True) -> Any:
    population, length = _population(a, axis)
    shape = () if size is None else values.shape(size)
    count = product(shape)
    if p is not None:
        p = _probabilities(p, length)
        if not replace:
            _require_all(F.sum(F.astype(p > 0, INT64)) >= count, "p has fewer entries above zero than size")
        places = F.reshape(F.random_categorical(p, count, replace), shape)
    elif replace:
        places = _integers(length, None, shape, INT64, endpoint=False)
    else:
        assume(compute("le", count, length), "without replacement, size must not exceed the population")
        places = F.reshape(F.slice(F.random_permutation(length), 0, 0, count), shape)
    return _result(places, size) if population is None else F.take(population, places, axis)


@_method("permutation")
def permutation(x: Any, axis: int = 0) -> Any:
    population, length = _population(x, axis)
    order = F.random_permutation(length)
    return order if population is None else F.take(population, order, axis)


@_method("permuted", _NEW)
def permuted(x: Any, *, axis: int | None = None) -> Any:
    x = tensor(x)
    if axis is None:
        return F.reshape(permutation(flatten(x)), shape_of(x))
    return F.take_along_axis(x, F.argsort(_drawn(F.random_uniform, shape_of(x), FLOAT64, 0, 1), axis), axis)


@_method("shuffle")
def shuffle(x: Any, axis: int = 0) -> None:
    if isinstance(x, np.ndarray) and dispatch.current() is dispatch.EAGER:
        x[...] = permutation(x, axis)
    elif isinstance(x, Symbolic | np.ndarray):
        dispatch.current().assign(x, permutation(x, axis))
    else:
        raise registry.unsupported(f"shuffling a {type(x).__name__}")
