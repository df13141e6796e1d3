"""From the two results of a call, NumPy's and its adapter's, to the proxies that the model gets."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tracedmodule.ops import types
from tracedmodule.ops.numpy_api import values
from tracedmodule.ops.types import Symbolic, type_of
from tracedmodule.ops.views import Family, View
from tracedmodule.runtime.comparison import array_difference
from tracedmodule.tracing import views
from tracedmodule.tracing.module_copy import is_tensor
from tracedmodule.tracing.proxy import Proxy, real
from tracedmodule.tracing.views import BARE_ARRAY, ArrayMemory

if TYPE_CHECKING:
    from tracedmodule.tracing.tracer import Tracer


class NumpyCall(NamedTuple):
    """A call as the model made it. `arrays` are the proxies and arrays among its arguments."""

    name: str
    spell: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    arrays: list[Any]


def outcome(tracer: Tracer, call: NumpyCall, result: Any, spelled: Any, path: tuple[int, ...] = ()) -> Any:
    """`result` with a proxy for each part that `spelled` has a proxy for, and a constant for each other array."""
    if isinstance(result, tuple | list):
        parts = [outcome(tracer, call, part, spelled and spelled[i], (*path, i)) for i, part in enumerate(result)]
        return type(result)(*parts) if hasattr(result, "_fields") else type(result)(parts)
    may_copy, is_traced = views.may_copy(call.name, call.args, call.kwargs), isinstance(spelled, Symbolic)
    if isinstance(result, np.ndarray) and not may_copy:
        for array in call.arrays:
            if isinstance(array, Proxy) and array._value is result and (spelled is array or not is_traced):
                return array
    if is_traced:
        proxy = _traced(tracer, call, result, spelled)
    elif type(result) is np.ndarray and is_tensor(result):
        proxy = tracer.proxy(None, result, type_=type_of(result))
    else:
        return result
    return _housed(tracer, call, proxy, path, may_copy) if isinstance(result, np.ndarray) else proxy


def _traced(tracer: Tracer, call: NumpyCall, result: Any, spelled: Any) -> Proxy:
    spelled = tracer.current(values.tensor(spelled) if types.is_value(result) else values.number(spelled))
    plain = type(result) is np.ndarray or not isinstance(result, np.ndarray)
    if not (plain and types.compatible(spelled.type, type_of(result))):
        found = type_of(result) if plain else f"a {type(result).__name__}"
        tracer.refuse(f"{call.name} gives {found} here, but {spelled.type} in a graph. Move it into a tm.wrap function")
    checked = tracer.expr_check and spelled._value is not None
    if checked and (phrase := array_difference(spelled._value, result, tracer.tolerance)):
        tracer.refuse(f"the result of `{spelled._ref.expr}`, for {call.name}, {phrase}")
    proxy = tracer.proxy(spelled._ref, result, spelled._origin, spelled.type)
    proxy._text = spelled._text
    return proxy


def _housed(tracer: Tracer, call: NumpyCall, proxy: Proxy, path: tuple[int, ...], may_copy: bool) -> Proxy:
    """Tie a new array to the argument whose memory it shares, or might share for other inputs."""
    constant, owner = proxy._ref is None, views.owner(proxy._value)
    candidates = [array for array in call.arrays if isinstance(real(array), np.ndarray)]
    base = next((array for array in candidates if views.owner(real(array)) is owner), None)
    is_view = isinstance(base, Proxy) and _is_always_a_view(call, base, candidates)
    if base is None and may_copy and candidates and not constant:
        base = candidates[0]
    if isinstance(base, Proxy) and base._memory:
        if not constant:
            tracer.settle(base._memory)
        if is_view:
            return proxy._lives_in(base._memory, _view(call, base, path))
        return tracer.housed(proxy, base._memory.family)
    c_order = proxy._value.flags.c_contiguous if constant else views.makes_c_order(call.name, call.args, call.kwargs)
    family = Family(constant=constant, frozen=None if base is None else BARE_ARRAY)
    return tracer.housed(proxy, family, c_order=c_order)


def _is_always_a_view(call: NumpyCall, base: Proxy, arrays: list[Any]) -> bool:
    if len(arrays) > 1 or not call.args or call.args[0] is not base:
        return False
    if call.name in views.RESHAPES:
        whole = base._view is None and isinstance(base._memory, ArrayMemory) and base._memory.c_order
        return whole and views.leaves_order_alone(call.args, call.kwargs)
    return call.name in views.ALWAYS_VIEWS


def _view(call: NumpyCall, base: Proxy, path: tuple[int, ...]) -> View:
    spell, rest, kwargs = call.spell, call.args[1:], call.kwargs

    def get(array: Any) -> Any:
        found = spell(array, *rest, **kwargs)
        for index in path:
            found = found[index]
        return found

    return View(base._view, get, views.UpdateAt(rest[0]) if call.name == "__getitem__" else None)
