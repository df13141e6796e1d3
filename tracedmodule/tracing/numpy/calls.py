"""What a trace does for the calls that no protocol reaches, such as `np.zeros(size)`, `math.sqrt(size)` and `len(x)`.

The patcher brings those calls here. A torch model may make them too.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from tracedmodule.ops import dispatch, numpy_api, sizes
from tracedmodule.ops.numpy_api import creation, joining, reductions, values
from tracedmodule.ops.scalars import SIZE_FUNCTIONS
from tracedmodule.tracing.patcher import Handler
from tracedmodule.tracing.proxy import Proxy, arrays_in, call_numpy, mapped, real
from tracedmodule.tracing.reachable_state import Name
from tracedmodule.tracing.snapshot import randomness_refusal, state_refusal
from tracedmodule.tracing.tracer import Tracer


def _has_proxies(args: Any) -> bool:
    return any(isinstance(array, Proxy) for array in arrays_in(args))


def _numpy(tracer: Tracer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Even with no proxy among the arguments, the model gets one back, so that it can write traced values to it."""
    args, kwargs = tracer.as_arrays((args, kwargs))
    return call_numpy(tracer, _WITHOUT_GARBAGE.get(function, function), args, kwargs)


def _math(tracer: Tracer, function: Any, /, *args: Any) -> Any:
    if not _has_proxies(args):
        return function(*args)
    spell = _MATH.get(function) or partial(sizes.compute, function.__name__)
    return tracer.call(function.__name__, function, lambda *args: spell(*map(values.number, args)), args)


def _len(tracer: Tracer, function: Any, value: Any, /) -> Any:
    return tracer.length(value) if tracer.is_leaf(value) else function(value)


def _print(tracer: Tracer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Printing a value does not depend on it, so it needs no guard."""
    with dispatch.interpreting(dispatch.EAGER):
        return function(*(mapped(arg, real) if _has_proxies(arg) else arg for arg in args), **kwargs)


def _next(tracer: Tracer, function: Any, iterator: Any, /, *default: Any) -> Any:
    if path := tracer.reach.iterators.get(id(iterator)):
        tracer.refuse(state_refusal(path, "it is an iterator"))
    return function(iterator, *default)


def _indexed(spell: Callable[[Any], Any], tracer: Tracer, indexer: Any, key: Any) -> Any:
    return tracer.call(type(indexer).__name__, indexer.__getitem__, spell, (key,))


def _extreme(tracer: Tracer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """`min` and `max` of sizes stay dynamic. Of anything else they return one argument, by a guarded comparison."""
    numbers = args[0] if len(args) == 1 and type(args[0]) in (tuple, list) else args
    if kwargs or len(numbers) < 2 or any(type(real(number)) is not int for number in numbers):
        return function(*args, **kwargs)
    return reduce(partial(sizes.compute, function.__name__), numbers)


def _stacking(tracer: Tracer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A ufunc or its `reduce`, which would not look for proxies inside a list, as in `np.maximum.reduce([a, b])`."""
    args = tracer.as_arrays(args)
    if args and type(args[0]) in (list, tuple) and _has_proxies(args[0]):
        args = _numpy(tracer, np.asarray, args[0]), *args[1:]
    return function(*args, **kwargs)


def _apply_along_axis(
    tracer: Tracer, function: Any, /, func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any
) -> Any:
    """The loop that it is, so that `func1d` is traced like the rest of the model."""
    if not _has_proxies(arr):
        return function(func1d, axis, arr, *args, **kwargs)
    rows: Any = np.moveaxis(arr, axis, -1)
    results = [_numpy(tracer, np.asarray, func1d(row, *args, **kwargs)) for row in rows.reshape(-1, rows.shape[-1])]
    first, place = results[0], axis % rows.ndim
    stacked = _numpy(tracer, np.array, results, first.dtype).reshape(*rows.shape[:-1], *first.shape)
    return np.moveaxis(stacked, range(rows.ndim - 1, stacked.ndim), range(place, place + first.ndim))


def _draw(tracer: Tracer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    tracer.refuse(randomness_refusal(f"a global generator, with {function.__name__}()"))


def _default_rng(tracer: Tracer, function: Any, /, seed: Any = None) -> Any:
    if seed is None:
        tracer.refuse(randomness_refusal("a generator with no seed"))
    return function(seed)


def _float(number: Any) -> Any:
    return sizes.compute("float", number)


def _log(x: Any, base: Any = None) -> Any:
    return sizes.compute("log", x) if base is None else _log(x) / _log(base)


_MATH: dict[Any, Callable[..., Any]] = {
    math.log: _log,
    math.pow: lambda x, y: _float(x) ** _float(y),
    math.fabs: lambda x: abs(_float(x)),
    math.isnan: lambda x: x != x,
    math.isinf: lambda x: abs(x) == math.inf,
    math.isfinite: lambda x: abs(x) < math.inf,
}
_WITHOUT_GARBAGE = {np.empty: np.zeros, np.empty_like: np.zeros_like}  # the same model must give the same file
DRAWS = [
    Name(vars(module), name)
    for module in (np.random, random)
    for name in module.__all__
    if not isinstance(vars(module)[name], type) and name not in ("get_state", "getstate")
]
HANDLERS: dict[int, Handler] = {
    **dict.fromkeys(map(id, numpy_api.FUNCTIONS), _numpy),
    **dict.fromkeys(map(id, [*_MATH, *(vars(math)[name] for name in SIZE_FUNCTIONS if name in vars(math))]), _math),
    **dict.fromkeys((id(name.get()) for name in DRAWS), _draw),
    **dict.fromkeys(map(id, reductions.UFUNCS), _stacking),
    id(np.random.default_rng): _default_rng,
    id(np.apply_along_axis): _apply_along_axis,
    id(np.r_): partial(_indexed, partial(joining.joined, columns=False)),
    id(np.c_): partial(_indexed, partial(joining.joined, columns=True)),
    id(np.mgrid): partial(_indexed, partial(creation.grid, sparse=False)),
    id(np.ogrid): partial(_indexed, partial(creation.grid, sparse=True)),
    id(min): _extreme,
    id(max): _extreme,
    id(len): _len,
    id(next): _next,
    id(print): _print,
}
