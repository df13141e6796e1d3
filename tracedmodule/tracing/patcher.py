"""Catching the calls that no protocol reaches, such as `np.zeros(size)`, `math.sqrt(size)` and `len(x)`.

While any trace runs, the names of those functions are bound to a `_Patch`, which is the function itself for all but
a model's code under a tracer. Each name goes back to what it was when the last trace that needs it ends.
"""

from __future__ import annotations

import math
import random
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FrameType
from typing import Any

import attrs
import numpy as np

from tracedmodule.ops import dispatch, sizes, spelling
from tracedmodule.ops.host import SIZE_FUNCTIONS
from tracedmodule.ops.spelling import values
from tracedmodule.tracing.proxy import Proxy, TensorProxy, arrays_in, call_numpy, mapped, real
from tracedmodule.tracing.reach import Name
from tracedmodule.tracing.state import randomness_refusal
from tracedmodule.tracing.tracer import Tracer, watching

Handler = Callable[[Tracer, Any, tuple[Any, ...], dict[str, Any], FrameType], Any]


def _has_proxies(args: Any) -> bool:
    return any(isinstance(array, Proxy) for array in arrays_in(args))


def _numpy(tracer: Tracer, function: Any, args: Any, kwargs: Any, caller: FrameType) -> Any:
    """Even with no proxy among the arguments, the model gets one back, so that it can write traced values to it."""
    if id(caller.f_globals) in tracer.reach.namespaces or _has_proxies((args, kwargs)):
        return call_numpy(tracer, _WITHOUT_GARBAGE.get(function, function), args, kwargs)
    return function(*args, **kwargs)


def _math(tracer: Tracer, function: Any, args: Any, kwargs: Any, caller: FrameType) -> Any:
    if not _has_proxies(args):
        return function(*args, **kwargs)
    spell = _MATH.get(function) or partial(sizes.compute, function.__name__)
    return tracer.call(function.__name__, function, lambda *args: spell(*map(values.number, args)), args, kwargs)


def _len(tracer: Tracer, function: Any, args: Any, kwargs: Any, caller: FrameType) -> Any:
    return args[0]._length() if len(args) == 1 and isinstance(args[0], TensorProxy) else function(*args, **kwargs)


def _print(tracer: Tracer, function: Any, args: Any, kwargs: Any, caller: FrameType) -> Any:
    """Printing a value does not depend on it, so it needs no guard."""
    with dispatch.interpreting(dispatch.EAGER):
        return function(*(mapped(arg, real) if _has_proxies(arg) else arg for arg in args), **kwargs)


def _draw(tracer: Tracer, function: Any, args: Any, kwargs: Any, caller: FrameType) -> Any:
    tracer.refuse(randomness_refusal(f"a global generator, with {function.__name__}()"))


def _default_rng(tracer: Tracer, function: Any, args: Any, kwargs: Any, caller: FrameType) -> Any:
    if all(seed is None for seed in (*args, *kwargs.values())):
        tracer.refuse(randomness_refusal("a generator with no seed"))
    return function(*args, **kwargs)


def _plain(tracer: Tracer, function: Any, args: Any, kwargs: Any, caller: FrameType) -> Any:
    return function(*args, **kwargs)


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
_DRAWING = [
    function
    for module, names in ((np.random, np.random.mtrand.__all__), (random, random.__all__))  # type: ignore[attr-defined]
    for name in names
    if not isinstance(function := getattr(module, name, type), type) and not name.startswith("get")
]
_HANDLERS: dict[int, Handler] = {
    **dict.fromkeys(map(id, spelling.FUNCTIONS), _numpy),
    **dict.fromkeys(map(id, [*_MATH, *(vars(math)[name] for name in SIZE_FUNCTIONS if name in vars(math))]), _math),
    **dict.fromkeys(map(id, [*_DRAWING, random.getrandbits]), _draw),
    id(np.random.default_rng): _default_rng,
    id(len): _len,
    id(print): _print,
}
_LIBRARY_NAMES = [
    Name(vars(module), name)
    for module in (np, np.linalg, np.fft, np.lib.stride_tricks, np.random, math, random)
    for name, value in vars(module).items()
    if id(value) in _HANDLERS
]
_BUILTINS = {"len": len, "print": print}  # shadowed in the model's own globals, which leaves all other code fast


class _Patch:
    """Stands for a function, and equals it."""

    __slots__ = ("__wrapped__",)

    def __init__(self, function: Any) -> None:
        self.__wrapped__ = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, tracer = self.__wrapped__, watching()
        if tracer is None:
            return function(*args, **kwargs)
        caller = sys._getframe(1)
        if tracer.reach.is_users(caller.f_globals) and (wrapped := tracer.wrapped(function)):
            return wrapped(*args, **kwargs)
        return _HANDLERS.get(id(function), _plain)(tracer, function, args, kwargs, caller)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return bool(
            self.__wrapped__ == getattr(other, "__wrapped__", None)
            if type(other) is _Patch
            else self.__wrapped__ == other
        )

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


@attrs.define
class _Binding:
    """A patched name, and how many traces need it."""

    name: Name
    patch: _Patch
    shadows_builtin: bool
    users: int = 0

    def undo(self) -> None:
        if self.name.get() is not self.patch:  # the program has bound it to something else meanwhile
            return
        if self.shadows_builtin:
            del self.name.holder[self.name.key]
        else:
            self.name.set(self.patch.__wrapped__)


_lock = threading.Lock()
_bindings: dict[tuple[int, str | None], _Binding] = {}


def _bind(name: Name, tracer: Tracer) -> _Binding | None:
    key = id(name.holder), name.key
    if key not in _bindings:
        shadows_builtin = name.key in _BUILTINS and name.key not in name.holder
        function = _BUILTINS[str(name.key)] if shadows_builtin else name.get()
        if id(function) not in _HANDLERS and not tracer.is_wrapped(function):
            return None
        _bindings[key] = _Binding(name, _Patch(function), shadows_builtin)
        name.set(_bindings[key].patch)
    _bindings[key].users += 1
    return _bindings[key]


@contextmanager
def patched(tracer: Tracer) -> Iterator[None]:
    """Patch the libraries' own names, and those under which the model's code has imported the same functions."""
    builtins = [Name(namespace, name) for namespace in tracer.reach.namespaces.values() for name in _BUILTINS]
    held: list[_Binding] = []
    try:
        with _lock:
            for name in (*_LIBRARY_NAMES, *tracer.reach.names, *builtins):
                held += filter(None, [_bind(name, tracer)])
        yield
    finally:
        with _lock:
            for binding in held:
                binding.users -= 1
                if not binding.users:
                    binding.undo()
                    del _bindings[id(binding.name.holder), binding.name.key]
