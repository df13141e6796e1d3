"""The interpreter under which the block of an intervention runs."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tracedmodule.editing.interventions import views
from tracedmodule.editing.interventions.proxies import Deferred, DeferredScalar, DeferredTensor
from tracedmodule.errors import GraphError
from tracedmodule.graph import pytree
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, all_modules, category_of, holdings
from tracedmodule.graph.nodes import Node, TensorNode
from tracedmodule.ops import dispatch
from tracedmodule.ops.table import Op, OpDef
from tracedmodule.ops.types import Symbolic, is_value
from tracedmodule.ops.user_code import UserFunction
from tracedmodule.ops.views import Memory
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.tracing.views import VIEW_OP


class _Scratch(Builder):
    """Records in a graph of its own. It copies arrays, except the model's weights."""

    def __init__(self, model: TracedModule) -> None:
        super().__init__(InternalGraph(TracedModule("intervention")))
        self._weights = {id(held) for module in all_modules(model) for held in holdings(module)}

    def node_for(self, value: object) -> Node:
        if isinstance(value, np.ndarray) and id(value) not in self._weights:
            return self.constant(np.array(value, order="C"))
        return super().node_for(value)


class BlockRecorder(dispatch.Interpreter):
    """Records what is computed from proxies. Whatever involves none is computed at once, as it would be outside."""

    def __init__(self, model: TracedModule, *, keeps_values: bool) -> None:
        self.builder, self.open = _Scratch(model), True
        self.saved: dict[Node, Any] | None = {} if keeps_values else None  # each value, once the model has run
        self.ran = False
        self._holders: dict[Memory, object] = {}  # the port that each site's own array belongs to
        self.sized: Callable[[Node], Any] | None = None  # finds a size's value, where the run's inputs are known
        self._written: list[Deferred] | None = None  # by the NumPy call in progress, if there is one

    def proxy(self, node: Node) -> Any:
        return (DeferredTensor if isinstance(node, TensorNode) else DeferredScalar)(self, node)

    def node(self, value: object) -> Node:
        """The Node for an array, or for what a proxy holds now."""
        self.require_open()
        if not isinstance(value, Symbolic):
            return self.builder.node_for(value)
        if not isinstance(value, Deferred) or value._recording is not self:
            raise GraphError(f"{value!r} is not from this block; for a value saved in another, use its .value")
        return value._current()

    def held_by(self, port: object, proxy: Deferred) -> Deferred:
        """A value that another site holds, or may hold, is copied, so that a write to it changes one site only."""
        if isinstance(proxy, DeferredTensor):
            memory = proxy._own_memory()
            if memory.overlaps or self._holders.setdefault(memory, port) != port:
                proxy = proxy.copy()
                self._holders[proxy._own_memory()] = port
        return proxy

    def require_open(self) -> None:
        if not self.open:
            raise GraphError("this value's `with` block has ended. Call .save() on it in there, and read .value here")

    def _record(self, method: Callable[..., Any], target: object, *arguments: object) -> Any:
        """Call a method of the builder, with Nodes for the proxies among its arguments and proxies for its results."""
        spec, leaves = pytree.flatten(arguments, lambda item: is_value(item) or isinstance(item, Owner))
        nodes = [self.node(leaf) if isinstance(leaf, Symbolic) else leaf for leaf in leaves]
        with dispatch.interpreting(self.builder):
            spec, results = pytree.flatten(method(target, *pytree.fill(spec, nodes)))
        return pytree.fill(spec, [self.proxy(self.builder.node_for(result)) for result in results])

    def _record_or_run(self, name: str, target: object, *arguments: object) -> Any:
        op = target.op if isinstance(target, OpDef) else target
        is_needed = self._written is not None or (isinstance(op, Op) and op.random)  # a draw differs in every call
        if is_needed or pytree.flatten(arguments, lambda x: isinstance(x, Symbolic), opaque=True)[1]:
            return self._record(getattr(self.builder, name), target, *arguments)
        with dispatch.interpreting(dispatch.EAGER):
            return getattr(dispatch.EAGER, name)(target, *arguments)

    def apply(self, op: Op, args: tuple[object, ...]) -> Any:
        result = self._record_or_run("apply", op, args)
        if op.view and self._written is None and isinstance(result, DeferredTensor):
            views.relate(result, VIEW_OP, args, {})
        return result

    def apply_def(self, opdef: OpDef, args: tuple[object, ...]) -> Any:
        return self._record_or_run("apply_def", opdef, args)

    def call_function(self, function: UserFunction, args: tuple[object, ...], kwargs: dict[str, Any]) -> Any:
        return self._record_or_run("call_function", function, args, kwargs)

    def call_module(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if category_of(module) == "plain":  # its code gets the proxies themselves, so that it may write in place
            return module.forward(*args, **kwargs)
        return self._record_or_run("call_module", module, args, kwargs)

    def concretize(self, value: object, use: str) -> Any:
        size = self.sized(self.node(value)) if self.sized and isinstance(value, DeferredScalar) else None
        if size is not None:
            return size
        raise GraphError(
            f"{use} needs the value of {value!r}, but the model runs only when the `with` block ends. Use NumPy calls "
            "that take it as it is (np.where, np.zeros_like), a function wrapped with tm.wrap, or .save() and .value"
        )

    def assign(self, target: object, new: object) -> None:
        if not isinstance(target, DeferredTensor):
            raise GraphError("a real array cannot be written with a value that is not known yet; compute a new one")
        target._write(new)
        if self._written is not None:
            self._written.append(target)

    @contextmanager
    def adapting(self) -> Iterator[list[Deferred]]:
        """A context for an adapter's steps, which are all recorded. It lists the tensors that they write."""
        outer, self._written = self._written, []
        try:
            with dispatch.interpreting(self):
                yield self._written
        finally:
            self._written = outer

    def call(self, name: str, function: Callable[..., Any], *args: object, **kwargs: object) -> Any:
        """A NumPy call on proxies. Each result is a new array, a view, or the array that the call wrote to."""
        self.require_open()
        if self._written is not None:  # a step of an adapter, whose values nobody else can reach
            return function(*args, **kwargs)
        with self.adapting() as written:
            result = function(*args, **kwargs)

        def own(item: object, place: int | None) -> Any:
            if not isinstance(item, DeferredTensor) or any(item is target for target in written):
                return item
            fresh = self.proxy(item._current())

            def get(x: object) -> Any:
                found = function(x, *args[1:], **kwargs)
                return found if place is None else found[place]

            views.relate(fresh, name, args, kwargs, get)
            return fresh

        if type(result) in (tuple, list):
            return type(result)(own(item, place) for place, item in enumerate(result))
        return own(result, None)
