"""The stand-ins of an intervention. They act as arrays do, also in place and through views, and are recorded."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from tracedmodule.errors import GraphError
from tracedmodule.graph.nodes import Node
from tracedmodule.ops import numpy_api
from tracedmodule.ops.numpy_api import attributes
from tracedmodule.ops.numpy_api.ufuncs import IN_PLACE
from tracedmodule.ops.operators import Operable, ScalarLike, TensorLike
from tracedmodule.ops.views import View
from tracedmodule.tracing.views import is_indexing, method_label

if TYPE_CHECKING:
    from tracedmodule.editing.interventions.recording import Recording


class Proxy(Operable):
    """A value of the run to come."""

    __slots__ = ("_node", "_recording", "_saved")

    def __init__(self, recording: Recording, node: Node) -> None:
        self._recording, self._node = recording, node
        self._saved: Node | None = None

    @property
    def type(self) -> Any:
        return self._node.type

    def _current(self) -> Node:
        return self._node

    def save(self) -> Any:
        """Keep the value as it is now, for `.value`. Returns a copy, which writes to this one do not change."""
        recording = self._recording
        if recording.saved is None:
            raise GraphError("tm.edit runs nothing, so there is no value to save; use tm.intervene or tm.extract")
        copy = recording.proxy(recording.node(self))
        self._saved = copy._saved = copy._node
        recording.saved[copy._node] = None
        return copy

    @property
    def value(self) -> Any:
        """The saved value, once the `with` block has ended."""
        recording = self._recording
        if self._saved is None or recording.saved is None:
            raise GraphError("this value was not kept; call .save() on it inside the block of tm.intervene")
        if not recording.ran:
            raise GraphError("the model has not run, so .value is not known; read it after the `with` block ends")
        return recording.saved[self._saved]

    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **kwargs: Any) -> Any:
        return self._recording.call(ufunc.__name__, numpy_api.ufunc, ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._recording.call(
            function.__name__, lambda *a, **k: numpy_api.function(function, a, k), *args, **kwargs
        )

    def __repr__(self) -> str:
        return f"<proxy {self.type}>"


class ScalarProxy(Proxy, ScalarLike):
    __slots__ = ()

    def _operate(self, method: str, *others: Any) -> Any:
        return self._recording.call(method, super()._operate, method, *others)


class TensorProxy(Proxy, TensorLike):
    """A view has a `_base`, and is taken from it again whenever that has been written. See `sharing`."""

    __slots__ = ("_base", "_base_node", "_contiguous", "_is_scalar", "_overlaps", "_view")

    def __init__(self, recording: Recording, node: Node) -> None:
        super().__init__(recording, node)
        self._base: TensorProxy | None = None
        self._overlaps: list[tuple[TensorProxy, Node]] = []  # what it may share memory with, and what that held
        self._contiguous = True  # surely in C order, so that a reshape is a view
        self._is_scalar = False  # a NumPy scalar, which `+=` replaces

    def _whole(self) -> TensorProxy:
        return self if self._base is None else self._base._whole()

    def _look_into(self, base: TensorProxy, view: View) -> None:
        self._base, self._base_node, self._view = base, base._current(), view

    def _current(self) -> Node:
        if any(other._current() is not held for other, held in self._overlaps):
            raise GraphError(f"{self!r} may share memory with a value that was written since; take a .copy() of it")
        base = self._base
        if base is not None and base._current() is not self._base_node:
            self._node = self._recording.call("get", self._view.get, base)._current()
            self._base_node = base._current()
        return self._node

    def _write(self, new: Any) -> None:
        if self._overlaps:
            raise GraphError(f"{self!r} is read-only, or may be a view; write to a .copy() of it, or to the original")
        if self._base is not None:
            self._base._write(self._view.put(self._base, new))
        else:
            self._node = self._recording.node(new)

    def _operate(self, method: str, *others: Any) -> Any:
        return self._recording.call(method, numpy_api.operator, method, self, *others)

    def __getitem__(self, key: Any) -> Any:
        return self._recording.call("__getitem__", numpy_api.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, TensorProxy) and value._base is self and is_indexing(value._view, key):
            return  # the second half of `x[key] += y`, whose first half has written through the view
        self._recording.call("__setitem__", numpy_api.setitem, self, key, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if attributes.is_method(name):
            return partial(self._recording.call, method_label(name), partial(attributes.method, name), self)
        return self._recording.call(name, lambda x: numpy_api.attribute(x, name), self)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()


def _in_place(method: str) -> Callable[[TensorProxy, Any], Any]:
    return lambda self, other: NotImplemented if self._is_scalar else self._operate(method, other)


for _method in IN_PLACE:
    setattr(TensorProxy, _method, _in_place(_method))
