"""Catching the calls that no protocol reaches, such as `np.zeros(size)`, `math.sqrt(size)` and `len(x)`.

While a trace runs, the names that the model's own code has for those functions, and for their modules, are bound to
stand-ins, which are the real thing to any other thread. Each name goes back when the last trace that needs it ends.

NumPy's own namespace is left alone: compiled code looks `np.empty` up there, and would crash on a proxy.
"""

from __future__ import annotations

import builtins
import math
import random
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from types import ModuleType
from typing import Any

import attrs
import numpy as np

from tracedmodule.ops import dispatch, numpy_api, sizes
from tracedmodule.ops.numpy_api import creation, joining, reductions, values
from tracedmodule.ops.scalars import SIZE_FUNCTIONS
from tracedmodule.tracing.proxy import Proxy, TensorProxy, arrays_in, call_numpy, mapped, real
from tracedmodule.tracing.reachable_state import Name, package_of
from tracedmodule.tracing.state import randomness_refusal
from tracedmodule.tracing.tracer import Tracer, watching


def _has_proxies(args: Any) -> bool:
    return any(isinstance(array, Proxy) for array in arrays_in(args))


def _numpy(tracer: Tracer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Even with no proxy among the arguments, the model gets one back, so that it can write traced values to it."""
    return call_numpy(tracer, _WITHOUT_GARBAGE.get(function, function), args, kwargs)


def _math(tracer: Tracer, function: Any, /, *args: Any) -> Any:
    if not _has_proxies(args):
        return function(*args)
    spell = _MATH.get(function) or partial(sizes.compute, function.__name__)
    return tracer.call(function.__name__, function, lambda *args: spell(*map(values.number, args)), args)


def _len(tracer: Tracer, function: Any, value: Any, /) -> Any:
    return value._length() if isinstance(value, TensorProxy) else function(value)


def _print(tracer: Tracer, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Printing a value does not depend on it, so it needs no guard."""
    with dispatch.interpreting(dispatch.EAGER):
        return function(*(mapped(arg, real) if _has_proxies(arg) else arg for arg in args), **kwargs)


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


def _import(tracer: Tracer, function: Any, name: str, globals: Any = None, *args: Any, **kwargs: Any) -> Any:
    """An `import` inside one of the model's functions. Whatever a new module runs is not part of the model."""
    with dispatch.interpreting(dispatch.EAGER):
        module = function(name, globals, *args, **kwargs)
    return _stand_in(module, tracer) if id(globals) in tracer.reach.namespaces else module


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
_DRAWS = [
    Name(vars(module), name)
    for module in (np.random, random)
    for name in module.__all__
    if not isinstance(vars(module)[name], type) and name not in ("get_state", "getstate")
]
_HANDLERS: dict[int, Callable[..., Any]] = {
    **dict.fromkeys(map(id, numpy_api.FUNCTIONS), _numpy),
    **dict.fromkeys(map(id, [*_MATH, *(vars(math)[name] for name in SIZE_FUNCTIONS if name in vars(math))]), _math),
    **dict.fromkeys((id(name.get()) for name in _DRAWS), _draw),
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
    id(print): _print,
}
_SHADOWED = ("len", "min", "max", "print")  # only in the model's own globals, which leaves all other code fast
_IMPORT = Name(vars(builtins), "__import__")


class _Function:
    """Stands for a function, or for an indexed object such as `np.r_`, and equals it."""

    __slots__ = ("__wrapped__", "_handler")

    def __init__(self, function: Any, handler: Callable[..., Any] | None) -> None:
        self.__wrapped__, self._handler = function, handler

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, tracer = self.__wrapped__, watching()
        if tracer and (wrapped := tracer.wrapped(function)):
            return wrapped(*args, **kwargs)
        if tracer and self._handler:
            return self._handler(tracer, function, *args, **kwargs)
        return function(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        tracer = watching()
        return self._handler(tracer, self.__wrapped__, key) if tracer and self._handler else self.__wrapped__[key]

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__wrapped__, name)
        return (
            _Function(member, _stacking) if self._handler is _stacking and name in ("reduce", "accumulate") else member
        )

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == (other.__wrapped__ if isinstance(other, _Function) else other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class _Module(ModuleType):
    """Stands for a module, and gives a model under a tracer the stand-ins of its members."""

    def __init__(self, module: ModuleType) -> None:
        super().__setattr__("__wrapped__", module)

    def __getattribute__(self, name: str) -> Any:
        module = super().__getattribute__("__wrapped__")
        if name == "__wrapped__":
            return module
        member, tracer = getattr(module, name), watching()
        return _stand_in(member, tracer) if tracer else member

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)


def _stand_in(value: Any, tracer: Tracer) -> Any:
    """What the model gets in place of a function or a module; `value` itself if there is nothing to catch."""
    if id(value) in _HANDLERS or tracer.is_wrapped(value):
        return _Function(value, _HANDLERS.get(id(value)))
    if type(value) is ModuleType and package_of(value.__name__) in {"numpy", "math", *tracer.wrapped_packages}:
        return _Module(value)
    return value


@attrs.define
class _Binding:
    """A patched name, and how many traces need it."""

    name: Name
    stand_in: Any
    shadows_builtin: bool
    users: int = 0

    def undo(self) -> None:
        if self.name.get() is not self.stand_in:  # the program has bound it to something else meanwhile
            return
        if self.shadows_builtin:
            del self.name.holder[self.name.key]
        else:
            self.name.set(self.stand_in.__wrapped__)


_lock = threading.Lock()
_bindings: dict[tuple[int, str | None], _Binding] = {}


def _bind(name: Name, tracer: Tracer) -> _Binding | None:
    key = id(name.holder), name.key
    if key not in _bindings:
        shadows_builtin = name.key in _SHADOWED and name.key not in name.holder
        value = getattr(builtins, str(name.key)) if shadows_builtin else name.get()
        stand_in = _Function(value, _import) if name is _IMPORT else _stand_in(value, tracer)
        if stand_in is value:
            return None
        _bindings[key] = _Binding(name, stand_in, shadows_builtin)
        name.set(stand_in)
    _bindings[key].users += 1
    return _bindings[key]


@contextmanager
def patched(tracer: Tracer) -> Iterator[None]:
    """Patch the names in the model's reach, and the global generators' functions for all code."""
    shadowed = [Name(namespace, name) for namespace in tracer.reach.namespaces.values() for name in _SHADOWED]
    held: list[_Binding] = []
    try:
        with _lock:
            for name in (*tracer.reach.names, *shadowed, *_DRAWS, _IMPORT):
                held += filter(None, [_bind(name, tracer)])
        yield
    finally:
        with _lock:
            for binding in held:
                binding.users -= 1
                if not binding.users:
                    binding.undo()
                    del _bindings[id(binding.name.holder), binding.name.key]
