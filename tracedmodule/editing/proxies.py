"""The stand-ins of an intervention. They act as arrays do, also in place and through views, and are recorded."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tracedmodule.errors import GraphError
from tracedmodule.graph import trees
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.nodes import Node, TensorNode
from tracedmodule.graph.owner import Owner, all_modules, holdings
from tracedmodule.graph.results import Record
from tracedmodule.ops import dispatch, spelling
from tracedmodule.ops.methods import METHODS
from tracedmodule.ops.operators import Operable, ScalarLike, TensorLike
from tracedmodule.ops.spelling import attributes
from tracedmodule.ops.table import Op, OpDef
from tracedmodule.ops.types import Symbolic, is_value
from tracedmodule.ops.user_code import UserFunction
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing.memory import ALWAYS_VIEWS, RESHAPES, View

_READ_ONLY_VIEWS = frozenset({"broadcast_to", "diagonal", "sliding_window_view", "view", "real", "imag"})
_VIEWS = (ALWAYS_VIEWS - {"diag"}) | RESHAPES | _READ_ONLY_VIEWS


class _Scratch(Builder):
    """Records in a graph of its own. It copies arrays, except the model's weights."""

    def __init__(self, model: TracedModule) -> None:
        super().__init__(InternalGraph(TracedModule("intervention")))
        self._weights = {id(held) for module in all_modules(model) for held in holdings(module)}

    def node_for(self, value: Any) -> Node:
        if isinstance(value, np.ndarray) and id(value) not in self._weights:
            return self.constant(np.array(value, order="C"))
        return super().node_for(value)


class Recording(dispatch.Interpreter):
    """Records what is computed from proxies. Whatever involves none is computed at once, as it would be outside."""

    def __init__(self, model: TracedModule, *, keeps_values: bool) -> None:
        self.builder, self.open = _Scratch(model), True
        self.saved: dict[Node, Any] | None = {} if keeps_values else None  # each value, once the model has run
        self.ran = False
        self.holders: dict[Proxy, object] = {}  # the port that each site's own array belongs to
        self.sized: Callable[[Node], Any] | None = None  # finds a size's value, where the run's inputs are known
        self._written: list[Proxy] | None = None  # by the NumPy call in progress, if there is one

    def proxy(self, node: Node) -> Any:
        return (TensorProxy if isinstance(node, TensorNode) else SizeProxy)(self, node)

    def node(self, value: Any) -> Node:
        """The Node for an array, or for what a proxy holds now."""
        self.require_open()
        if not isinstance(value, Symbolic):
            return self.builder.node_for(value)
        if not isinstance(value, Proxy) or value._recording is not self:
            raise GraphError(f"{value!r} is not from this block; for a value saved in another, use its .value")
        return value._current()

    def require_open(self) -> None:
        if not self.open:
            raise GraphError("this value's `with` block has ended. Call .save() on it in there, and read .value here")

    def _record(self, method: Callable[..., Any], target: Any, *arguments: Any) -> Any:
        """Call a method of the builder, with Nodes for the proxies among its arguments and proxies for its results."""
        template, leaves = trees.flatten(arguments, lambda item: is_value(item) or isinstance(item, Owner))
        nodes = [self.node(leaf) if isinstance(leaf, Symbolic) else leaf for leaf in leaves]
        with dispatch.interpreting(self.builder):
            template, results = trees.flatten(method(target, *trees.fill(template, nodes)))
        return trees.fill(template, [self.proxy(self.builder.node_for(result)) for result in results])

    def _record_or_run(self, name: str, target: Any, *arguments: Any) -> Any:
        if self._written is not None or trees.flatten(arguments, lambda x: isinstance(x, Symbolic), opaque=True)[1]:
            return self._record(getattr(self.builder, name), target, *arguments)
        with dispatch.interpreting(dispatch.EAGER):
            return getattr(dispatch.EAGER, name)(target, *arguments)

    def apply(self, op: Op, args: tuple[Any, ...]) -> Any:
        return self._record_or_run("apply", op, args)

    def apply_def(self, opdef: OpDef, args: tuple[Any, ...]) -> Any:
        return self._record_or_run("apply_def", opdef, args)

    def call_function(self, function: UserFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return self._record_or_run("call_function", function, args, kwargs)

    def call_module(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if module._category() == "plain":  # its code gets the proxies themselves, so that it may write in place
            return module.forward(*args, **kwargs)
        return self._record_or_run("call_module", module, args, kwargs)

    def concretize(self, value: Any, use: str) -> Any:
        if (
            self.sized
            and isinstance(value, SizeProxy)
            and not isinstance(size := self.sized(self.node(value)), Symbolic)
        ):
            return size
        raise GraphError(
            f"{use} needs the value of {value!r}, but the model runs only when the `with` block ends. Use NumPy calls "
            "that take it as it is (np.where, np.zeros_like), a function wrapped with tm.wrap, or .save() and .value"
        )

    def assign(self, target: Any, new: Any) -> None:
        if not isinstance(target, TensorProxy):
            raise GraphError("a real array cannot be written with a value that is not known yet; compute a new one")
        target._write(new)
        if self._written is not None:
            self._written.append(target)

    def call(self, name: str, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """A NumPy call on proxies. Each result is a new array, a view, or the array that the call wrote to."""
        self.require_open()
        if self._written is not None:  # a step of an adapter, whose values nobody else can reach
            return function(*args, **kwargs)
        written = self._written = []
        try:
            with dispatch.interpreting(self):
                result = function(*args, **kwargs)
        finally:
            self._written = None

        def own(item: Any, place: int | None) -> Any:
            if not isinstance(item, TensorProxy) or any(item is target for target in written):
                return item
            fresh = self.proxy(item._current())
            if args and isinstance(args[0], TensorProxy) and _makes_view(name, args, fresh):

                def get(x: Any) -> Any:
                    found = function(x, *args[1:], **kwargs)
                    return found if place is None else found[place]

                fresh._look_into(args[0], name, View(None, get, args[1:] if name == "__getitem__" else None))
            return fresh

        if type(result) in (tuple, list):
            return type(result)(own(item, place) for place, item in enumerate(result))
        return own(result, None)


def _makes_view(name: str, args: tuple[Any, ...], result: TensorProxy) -> bool:
    if name != "__getitem__":
        return name in _VIEWS and not (name.startswith("atleast") and len(args) > 1)
    parts = args[1] if isinstance(args[1], tuple) else args[1:]
    gathers = any(isinstance(part, TensorProxy | np.ndarray | list | tuple | range | bool | np.bool_) for part in parts)
    return not gathers and result.ndim > 0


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
        return self._recording.call(ufunc.__name__, spelling.ufunc, ufunc, method, inputs, kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return self._recording.call(
            function.__name__, lambda *a, **k: spelling.function(function, a, k), *args, **kwargs
        )

    def __repr__(self) -> str:
        return f"<proxy {self.type}>"


class SizeProxy(Proxy, ScalarLike):
    __slots__ = ()

    def _operate(self, method: str, *others: Any) -> Any:
        return self._recording.call(method, super()._operate, method, *others)


class TensorProxy(Proxy, TensorLike):
    """A view has a `_base`, and is taken from it again whenever that has been written."""

    __slots__ = ("_base", "_base_node", "_contiguous", "_view", "_writable")

    def __init__(self, recording: Recording, node: Node) -> None:
        super().__init__(recording, node)
        self._base: TensorProxy | None = None
        self._contiguous = self._writable = True

    def _whole(self) -> TensorProxy:
        return self if self._base is None else self._base._whole()

    def _look_into(self, base: TensorProxy, name: str, view: View) -> None:
        self._base, self._base_node, self._view = base, base._current(), view
        self._contiguous = base._contiguous and name in RESHAPES
        # Whether NumPy copies to reshape another view depends on the sizes.
        self._writable = name not in _READ_ONLY_VIEWS and (base._contiguous or name not in RESHAPES)

    def _current(self) -> Node:
        base = self._base
        if base is not None and base._current() is not self._base_node:
            if not self._writable:
                raise GraphError(f"{self!r} may share memory with a value that was written since; take a .copy() of it")
            self._node = self._recording.call("get", self._view.get, base)._current()
            self._base_node = base._current()
        return self._node

    def _write(self, new: Any) -> None:
        if not self._writable:
            raise GraphError(f"{self!r} is read-only, or a view for some sizes only; write to the original instead")
        if self._base is not None:
            self._base._write(self._view.put(self._base, new))
        else:
            self._node = self._recording.node(new)

    def _operate(self, method: str, *others: Any) -> Any:
        return self._recording.call(method, spelling.operator, method, self, *others)

    def __getitem__(self, key: Any) -> Any:
        return self._recording.call("__getitem__", spelling.getitem, self, key)

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(value, TensorProxy) and value._base is self and value._view.key and value._view.key[0] is key:
            return  # the second half of `x[key] += y`, whose first half has written through the view
        self._recording.call("__setitem__", spelling.setitem, self, key, value)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if attributes.is_method(name):
            return partial(self._recording.call, name, partial(attributes.method, name), self)
        return self._recording.call(name, lambda x: spelling.attribute(x, name), self)

    def __copy__(self) -> Any:
        return self.copy()

    def __deepcopy__(self, memo: Any) -> Any:
        return self.copy()


for _method in (method for method in METHODS if method.startswith("__i") and f"__{method[3:]}" in METHODS):
    setattr(TensorProxy, _method, lambda self, other, _method=_method: self._operate(_method, other))


class _Savable:
    """Gives a tuple, list or mapping of proxies their `save` and `value`."""

    __slots__ = ()

    def _each(self, function: Callable[[Proxy], Any]) -> Any:
        template, leaves = trees.flatten(self, opaque=True)
        return trees.fill(template, [function(leaf) if isinstance(leaf, Proxy) else leaf for leaf in leaves])

    def save(self) -> Any:
        return savable(self._each(Proxy.save))

    @property
    def value(self) -> Any:
        return self._each(lambda proxy: proxy.value)


class _List(_Savable, list[Any]):
    pass


class _Dict(_Savable, dict[Any, Any]):
    pass


class _Record(_Savable, Record):
    def __setattr__(self, name: str, value: Any) -> None:
        if name.startswith("_"):
            super().__setattr__(name, value)
        else:
            self[name] = value

    def __getattribute__(self, name: str) -> Any:
        return self[name] if name in ("save", "value") and name in self else super().__getattribute__(name)


def savable(value: Any) -> Any:
    """The value, in which each container also has `save` and `value`, unless it has fields of those names."""
    if isinstance(value, Record):
        return _Record(zip(value, map(savable, value.values()), strict=True), value._name, value._absent)
    if isinstance(value, tuple):
        return tuple.__new__(type("tuple", (type(value), _Savable), {"__slots__": ()}), map(savable, value))
    if isinstance(value, dict):
        return _Dict(zip(value, map(savable, value.values()), strict=True))
    return _List(map(savable, value)) if isinstance(value, list) else value
