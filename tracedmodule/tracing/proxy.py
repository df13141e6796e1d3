"""The proxies that a model's code gets. Each has its place in the graph, and the example's real value."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tracedmodule.ops import numpy_api
from tracedmodule.ops.numpy_api import attributes
from tracedmodule.ops.numpy_api.ufuncs import IN_PLACE, is_operand
from tracedmodule.ops.operators import Operable, ScalarLike, TensorLike
from tracedmodule.ops.views import Memory, View
from tracedmodule.tracing.views import is_indexing, method_label

if TYPE_CHECKING:
    from tracedmodule.tracing.tracer import Tracer

# The bits of a proxy's `_origin`, which say what it was computed from. The higher ones are one for each input.
FROM_VALUES = 1  # the elements of an input or of the state, or a random draw
FROM_WEIGHTS = 2
SIZED_BY_VALUES = 4  # its sizes are FROM_VALUES too


AS_COUNT, AS_LENGTH = "use as an index or a count", "a loop or len()"  # the uses that a Python loop makes of a size


def input_bit(number: int) -> int:
    return 8 << number


def _python_operator(method: str) -> Callable[..., Any]:
    """The function for `x.method(...)` that, like Python, also gives the other operand its turn."""
    if method in ("__divmod__", "__rdivmod__"):
        return divmod if method == "__divmod__" else lambda x, y: divmod(y, x)
    if hasattr(operator, method):
        return getattr(operator, method)  # type: ignore[no-any-return]
    return lambda x, y: getattr(operator, f"__{method[3:]}")(y, x)


class Proxy(Operable):
    """`_ref` is a Node, or the array of a weight or a constant. `_value` is None only for a step inside an adapter.

    An array has a `_memory`, and its `_ref` holds while that has had `_writes` writes. Other values never change.
    """

    __slots__ = ("_memory", "_origin", "_ref", "_text", "_tracer", "_type", "_value", "_view", "_writes")

    def __init__(self, tracer: Tracer, type_: Any, ref: Any, value: Any, origin: int = 0) -> None:
        self._tracer, self._type, self._ref, self._value, self._origin = tracer, type_, ref, value, origin
        self._text: str | None = None  # how a message writes it, such as `x.shape[0] // 2`
        self._memory: Memory | None = None
        self._view: View | None = None
        self._writes = 0

    @property
    def type(self) -> Any:
        self._tracer.require_usable(self)
        return self._type

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        return type(self) if self._value is None or self._tracer.in_adapter else type(self._value)

    @property
    def _is_constant(self) -> bool:
        return self._memory is not None and self._memory.family.constant

    def _lives_in(self, memory: Memory, view: View | None = None) -> Proxy:
        self._memory, self._view, self._writes = memory, view, memory.writes
        return self

    def _real(self, use: str) -> Any:
        return self._tracer.concretize(self, use)

    def _operate(self, method: str, *others: Any) -> Any:
        if not all(map(is_operand, others)):
            if method in ("__eq__", "__ne__") and self._memory is not None:
                return getattr(self._real(f"comparing with a {type(others[0]).__name__}"), method)(*others)
            return NotImplemented
        return self._tracer.call(method, _python_operator(method), partial(_spell_operator, method), (self, *others))

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        if method == "__call__" and (wrapped := self._tracer.wrapped(ufunc)):
            return wrapped(*inputs, **kwargs)

        def spell(*inputs: Any, **kwargs: Any) -> Any:
            return numpy_api.ufunc(ufunc, method, inputs, kwargs)

        return self._tracer.call(ufunc.__name__, getattr(ufunc, method), spell, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call_numpy(self._tracer, function, args, kwargs)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Any:
        return np.array(self._real("conversion to a real array"), dtype, copy=copy or None)

    def __bool__(self) -> bool:
        return self._tracer.truth(self)

    def __int__(self) -> int:
        is_traced_float = type(self._value) is float and math.isfinite(self._value) and self._tracer.is_watching()
        whole = math.trunc(cast(Any, self)) if is_traced_float else self  # which assumes less than the float
        return int(whole._real("int()"))

    def __float__(self) -> float:
        return float(self._real("float()"))

    def __complex__(self) -> complex:
        return complex(self._real("complex()"))

    def __index__(self) -> int:
        if self._value is not None:
            operator.index(self._value)  # NumPy tries this on any index, and goes on after a TypeError
        return operator.index(self._real(AS_COUNT))

    def __hash__(self) -> int:
        hash(self._value)
        return hash(self._real("hash()"))

    def __format__(self, spec: str) -> str:
        return format(self._tracer.shown(self, "formatting"), spec) if self._tracer.shows_values() else repr(self)

    def __str__(self) -> str:
        return str(self._tracer.shown(self, "str()")) if self._tracer.shows_values() else repr(self)

    def __repr__(self) -> str:
        return repr(self._tracer.shown(self, "repr()")) if self._tracer.shows_values() else f"<traced {self._type}>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _same, (self._real("pickling"),)

    def __copy__(self) -> Any:
        return self if self._memory is None else np.copy(self)

    def __deepcopy__(self, memo: Any) -> Any:
        return self.__copy__()


def _same(value: Any) -> Any:
    return value


def _spell_operator(method: str, x: Any, *others: Any) -> Any:
    return (
        x._spell(method, *others)
        if isinstance(x, TensorProxy | ScalarProxy)
        else numpy_api.operator(method, x, *others)
    )


def call_numpy(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """A call of a NumPy function that a protocol or the patcher has caught."""
    if wrapped := tracer.wrapped(function):
        return wrapped(*args, **kwargs)
    return tracer.call(function.__name__, function, lambda *a, **k: numpy_api.function(function, a, k), args, kwargs)


class TensorProxy(Proxy, TensorLike):
    """An ndarray, or a NumPy scalar."""

    __slots__ = ()

    def _spell(self, method: str, *others: Any) -> Any:
        return numpy_api.operator(method, self, *others)

    @property
    def dtype(self) -> Any:
        return self._type.dtype

    @property
    def ndim(self) -> int:
        return len(self._type.shape)

    @property
    def shape(self) -> Any:
        return self._attribute("shape", lambda x: numpy_api.function(np.shape, (x,), {}))

    def _attribute(self, name: str, spell: Callable[[Any], Any]) -> Any:
        return self._tracer.call(name, operator.attrgetter(name), spell, (self,))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray if self._value is None else type(self._value), name):
            raise AttributeError(f"a tensor has no attribute {name!r}")
        if attributes.is_method(name):
            return partial(self._method, name)
        if name == "flat":
            return _Flat(self)
        if self._is_constant and not attributes.is_property(name):
            return getattr(self._real(name), name)
        return self._attribute(name, lambda x: numpy_api.attribute(x, name))

    def _method(self, name: str, /, *args: Any, **kwargs: Any) -> Any:
        def compute(x: Any, /, *args: Any, **kwargs: Any) -> Any:
            return getattr(x, name)(*args, **kwargs)

        return self._tracer.call(method_label(name), compute, partial(attributes.method, name), (self, *args), kwargs)

    def __getitem__(self, key: Any) -> Any:
        return self._tracer.call("__getitem__", operator.getitem, numpy_api.getitem, (self, key))

    def __setitem__(self, key: Any, value: Any) -> None:
        view = value._view if isinstance(value, Proxy) and value._memory is self._memory else None
        if view and view.parent is self._view and is_indexing(view, key):
            return  # the second half of `x[key] += y`, whose first half has written through the view
        self._tracer.call("__setitem__", operator.setitem, numpy_api.setitem, (self, key, value))

    def _length(self) -> Any:
        if not self.ndim:
            raise TypeError("len() of unsized object")
        return self._tracer.call("len", len, lambda x: numpy_api.function(np.size, (x, 0), {}), (self,))

    def __len__(self) -> int:
        length = self._length()
        return int(length._real(AS_LENGTH) if isinstance(length, Proxy) else length)

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(self.__len__()))

    def __contains__(self, item: Any) -> bool:
        return bool((self == item).any())

    def __round__(self, digits: int | None = None) -> Any:
        round(self._value, digits)
        return round(self.item()) if digits is None else self.round(digits)

    def __array_namespace__(self, *, api_version: Any = None) -> Any:
        return np


class _Flat:
    """`x.flat`, for reading and writing by index."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def __getitem__(self, key: Any) -> Any:
        return self._array.flatten()[key]

    def __setitem__(self, key: Any, value: Any) -> None:
        self._array.put(call_numpy(self._array._tracer, np.arange, (self._array.size,), {})[key], value)

    def __iter__(self) -> Iterator[Any]:
        yield from self._array.flatten()


def _in_place(method: str) -> Callable[[Proxy, Any], Any]:
    return lambda self, other: NotImplemented if self._memory is None else self._operate(method, other)


for _method in IN_PLACE:
    setattr(TensorProxy, _method, _in_place(_method))


class ScalarProxy(Proxy, ScalarLike):
    """A size, or another Python bool, int or float that differs from run to run."""

    __slots__ = ()

    def _spell(self, method: str, *others: Any) -> Any:
        return ScalarLike._operate(self, method, *others)

    def _operate(self, method: str, *others: Any) -> Any:
        if any(isinstance(other, list | tuple) for other in others):
            return NotImplemented  # `[0] * size` repeats the list
        if method in ("__pow__", "__rpow__"):
            operands: Any = (self, others[0])
            base, exponent = operands if method == "__pow__" else operands[::-1]
            if type(real(exponent)) is int and real(exponent) < 0 and exponent < 0:
                return base ** (exponent * 1.0)  # a float, for as long as the guard from that comparison holds
        return super()._operate(method, *others)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(self._type.kind, name):
            raise AttributeError(f"{self._type.kind.__name__!r} object has no attribute {name!r}")
        return getattr(self._real(f".{name}"), name)


def mapped(value: Any, function: Callable[[Any], Any]) -> Any:
    """The arguments of a NumPy call, with `function` applied to every proxy and array in them."""
    cls = type(value)
    if issubclass(cls, Proxy | np.ndarray):
        return function(value)
    if issubclass(cls, tuple):
        return tuple([mapped(item, function) for item in value])
    if issubclass(cls, list):
        return [mapped(item, function) for item in value]
    if cls is dict:
        return {key: mapped(item, function) for key, item in value.items()}
    if cls is slice:
        return slice(*mapped((value.start, value.stop, value.step), function))
    return value


def arrays_in(value: Any) -> list[Any]:
    """The proxies and arrays among the arguments of a NumPy call."""
    found: list[Any] = []
    mapped(value, found.append)
    return found


def real(value: Any) -> Any:
    """The example's value for a proxy, and anything else as it is."""
    return value._value if isinstance(value, Proxy) else value
