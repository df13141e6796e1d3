"""Catching the calls that no protocol reaches, by rebinding the names under which a model finds those functions.

While a trace runs, each such name is bound to an interceptor, which is the real thing to any other thread. It goes
back when the last trace that needs it ends. A front end says which functions it wants, in `Tracer.handlers`.

NumPy's own namespace is left alone: compiled code looks `np.empty` up there, and would crash on a proxy.
"""

from __future__ import annotations

import builtins
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from types import MappingProxyType, MethodType, ModuleType
from typing import Any, TypeAlias

import attrs
import numpy as np

from tracedmodule.ops import dispatch
from tracedmodule.tracing.reachable_state import Name, package_of
from tracedmodule.tracing.source_code import is_reading_a_callee
from tracedmodule.tracing.tracer import Tracer, watching
from tracedmodule.utils.threads import fork_safe_lock

Handler: TypeAlias = Callable[..., Any]  # takes the tracer, the real function, and the call's arguments

_SHADOWED = ("len", "min", "max", "print", "next")  # only in the model's own globals, which leaves all other code fast
_substitutes: ContextVar[Mapping[int, Callable[..., Any]]] = ContextVar("substitutes", default=MappingProxyType({}))
_IMPORT = Name(vars(builtins), "__import__")


class _Function:
    """Stands for a function, or for an indexed object such as `np.r_`, and equals it.

    `handled_as` is the function whose handler it uses: itself, or the ufunc whose method it is.
    """

    __slots__ = ("__wrapped__", "_handled_as")

    def __init__(self, function: Any, handled_as: Any = None) -> None:
        self.__wrapped__, self._handled_as = function, id(function if handled_as is None else handled_as)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        function, tracer = self.__wrapped__, watching()
        if substitute := _substitutes.get().get(self._handled_as):
            return substitute(*args, **kwargs)
        if tracer and (wrapped := tracer.wrapped(function)):
            return wrapped(*args, **kwargs)
        if tracer and (handler := tracer.handlers.get(self._handled_as)):
            return handler(tracer, function, *args, **kwargs)
        return function(*args, **kwargs)

    def __getitem__(self, key: Any) -> Any:
        tracer = watching()
        if tracer and (handler := tracer.handlers.get(self._handled_as)):
            return handler(tracer, self.__wrapped__, key)
        return self.__wrapped__[key]

    def __getattr__(self, name: str) -> Any:
        member = getattr(self.__wrapped__, name)
        is_reduction = isinstance(self.__wrapped__, np.ufunc) and name in ("reduce", "accumulate")
        return _Function(member, self.__wrapped__) if is_reduction else member

    def __eq__(self, other: object) -> bool:
        return bool(self.__wrapped__ == (other.__wrapped__ if isinstance(other, _Function) else other))

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __repr__(self) -> str:
        return repr(self.__wrapped__)


class _Method(_Function):
    """Stands for a function in a class, and so binds to instances."""

    __slots__ = ()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)


class _Import(_Function):
    """Stands for `__import__`, for an `import` inside one of the model's functions."""

    __slots__ = ()

    def __call__(self, /, name: str, globals: Any = None, *args: Any, **kwargs: Any) -> Any:
        tracer = watching()
        if tracer is None:
            return self.__wrapped__(name, globals, *args, **kwargs)
        with dispatch.interpreting(dispatch.EAGER):  # whatever a new module runs is not part of the model
            module = self.__wrapped__(name, globals, *args, **kwargs)
        return _interceptor(module, tracer) if id(globals) in tracer.reach.namespaces else module


class _Module(ModuleType):
    """Stands for a module, and gives a model under a tracer the interceptors of its members."""

    def __init__(self, module: ModuleType) -> None:
        super().__setattr__("__wrapped__", module)

    def __getattribute__(self, name: str) -> Any:
        module = super().__getattribute__("__wrapped__")
        if name == "__wrapped__":
            return module
        member, tracer = getattr(module, name), watching()
        if tracer and id(member) in tracer.constructors and is_reading_a_callee(sys._getframe(1)):
            return functools.partial(tracer.constructors[id(member)], tracer, member)  # any other use needs the class
        return _interceptor(member, tracer) if tracer else member

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self.__wrapped__, name, value)


def _interceptor(value: Any, tracer: Tracer) -> Any:
    """What the model gets in place of a function or a module; `value` itself if there is nothing to catch."""
    if id(value) in tracer.handlers or id(value) in _substitutes.get() or tracer.is_wrapped(value):
        return _Function(value)
    if type(value) is not ModuleType:
        return value
    has_constructors = value.__name__ == "torch" and tracer.constructors
    if has_constructors or package_of(value.__name__) in {"numpy", "math", *tracer.wrapped_packages}:
        return _Module(value)
    return value


def unpatched(value: Any) -> Any:
    """The real function, also while a trace has an interceptor in its place."""
    return value.__wrapped__ if isinstance(value, _Function) else value


@attrs.define
class _Binding:
    """A patched name, and how many traces need it."""

    name: Name
    interceptor: Any
    shadows_builtin: bool
    users: int = 0

    def undo(self) -> None:
        if self.name.get() is not self.interceptor:  # the program has bound it to something else meanwhile
            return
        if self.shadows_builtin:
            del self.name.holder[self.name.key]
        else:
            self.name.set(self.interceptor.__wrapped__)


_lock = fork_safe_lock()
_bindings: dict[tuple[int, str | None], _Binding] = {}


def _bind(name: Name, tracer: Tracer) -> _Binding | None:
    key = id(name.holder), name.key
    if key not in _bindings:
        shadows_builtin = name.key in _SHADOWED and name.key not in name.holder
        value = getattr(builtins, str(name.key)) if shadows_builtin else name.get()
        if name is _IMPORT:
            interceptor: Any = _Import(value)
        else:
            interceptor = _Method(value) if isinstance(name.holder, type) else _interceptor(value, tracer)
        if interceptor is value:
            return None
        _bindings[key] = _Binding(name, interceptor, shadows_builtin)
        name.set(interceptor)
    _bindings[key].users += 1
    return _bindings[key]


@contextmanager
def substituting(substitutes: Mapping[int, Callable[..., Any]]) -> Iterator[None]:
    """A context in which the patched functions with these ids are replaced, also while the model runs for real."""
    token = _substitutes.set({**_substitutes.get(), **substitutes})
    try:
        yield
    finally:
        _substitutes.reset(token)


@contextmanager
def patched(tracer: Tracer, everywhere: Iterable[Name]) -> Iterator[None]:
    """Patch the names in the model's reach, and for all code those of `everywhere`."""
    shadowed = [Name(namespace, name) for namespace in tracer.reach.namespaces.values() for name in _SHADOWED]
    held: list[_Binding] = []
    try:
        with _lock:
            for name in (*tracer.reach.names, *shadowed, *everywhere, _IMPORT):
                if binding := _bind(name, tracer):
                    held.append(binding)
        yield
    finally:
        with _lock:
            for binding in held:
                binding.users -= 1
                if not binding.users:
                    binding.undo()
                    del _bindings[id(binding.name.holder), binding.name.key]
