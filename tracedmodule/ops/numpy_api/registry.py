"""Which adapter spells each NumPy function, and how a call reaches it without losing an argument."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import numpy as np

from tracedmodule.errors import GraphError, TraceError
from tracedmodule.ops import dispatch
from tracedmodule.ops.numpy_api.values import fitted

Adapter = TypeVar("Adapter", bound=Callable[..., Any])

FUNCTIONS: dict[Any, Callable[..., Any]] = {}
_ABSENT = np._NoValue
_IDLE = {"out": None, "like": None, "device": None, "subok": False, "overwrite_input": False}  # these ask for nothing
_signature = cache(inspect.signature)


class UnsupportedError(TraceError, GraphError):
    """A NumPy call that no ops spell. It is met in traces and in edits alike."""


def unsupported(what: str) -> UnsupportedError:
    return UnsupportedError(
        f"{what} is not supported on traced values. Write it with other NumPy calls, "
        "or move it into a function decorated with tm.wrap, which is kept as one step"
    )


def only(name: str, value: Any, *choices: Any) -> None:
    """Refuse an argument unless it is one of `choices`."""
    if value not in choices:
        raise unsupported(f"{name}={value!r}")


def name_of(function: Any) -> str:
    """A NumPy function's name as users write it."""
    module = getattr(function, "__module__", None) or ("numpy" if hasattr(np, function.__name__) else None)
    return f"{module.replace('numpy', 'np', 1)}.{function.__name__}" if module else str(function.__name__)


def spells(*functions: Any) -> Callable[[Adapter], Adapter]:
    """Register the decorated adapter for NumPy functions that share its signature.

    An adapter lists only the parameters that it honours. Those that follow one it leaves out are
    keyword-only, so that no argument can land in the wrong place. `out=` is handled for all.
    """

    def register(adapter: Adapter) -> Adapter:
        FUNCTIONS.update(dict.fromkeys(functions, adapter))
        return adapter

    return register


def call(name: str, adapter: Callable[..., Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """Run an adapter on the arguments of the NumPy call `name`."""
    given = {key: value for key, value in kwargs.items() if value is not _IDLE.get(key, _ABSENT)}
    out = given.pop("out", None)
    try:
        _signature(adapter).bind(*args, **given)
    except TypeError as error:
        raise unsupported(f"this call of {name} ({error})") from None
    try:
        result = adapter(*args, **given)
    except UnsupportedError as error:
        raise UnsupportedError(f"{name}: {error}") from None
    if out is None:
        return result
    dispatch.current().assign(out, fitted(result, out))
    return out


def function(target: Any, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
    """A call of a NumPy function, as `__array_function__` receives it."""
    if target not in FUNCTIONS:
        raise unsupported(name_of(target))
    return call(name_of(target), FUNCTIONS[target], args, kwargs)
