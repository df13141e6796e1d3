"""What a trace does at a module or a wrapped function: give it a graph of its own, or keep it as one step."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from tracedmodule.graph import opaque_types, pytree
from tracedmodule.graph.calls import callee_name
from tracedmodule.graph.expr import Expr
from tracedmodule.graph.finalize import content_key
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import category_of, graphs_of
from tracedmodule.graph.nodes import Node
from tracedmodule.graph.signature import Signature
from tracedmodule.ops.types import is_value
from tracedmodule.ops.user_code import UserFunction
from tracedmodule.ops.views import Family
from tracedmodule.runtime.inputs import Entry
from tracedmodule.runtime.traced_module import runtime_of
from tracedmodule.tracing import views
from tracedmodule.tracing.leaves import map_leaves
from tracedmodule.tracing.module_copy import is_tensor
from tracedmodule.tracing.proxy import FROM_VALUES, Proxy, real
from tracedmodule.tracing.reachable_state import CONTAINERS, Found
from tracedmodule.tracing.scope import Scope
from tracedmodule.tracing.state import SavedContainer, write_refusal
from tracedmodule.tracing.tracer import Tracer
from tracedmodule.tracing.views import BARE_ARRAY

_BYPASSED = "one of its arguments holds a bare array, or the same tensor as another"
_UNSAVED_RESULT = "its result holds an object that a file cannot"


class ModelTracer(Tracer):
    """The whole interpreter of a trace: ops, and the calls and attributes of modules."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.scopes: dict[InternalGraph, Scope] = {}
        self._weights: dict[int, Proxy] = {}
        self._containers: dict[int, tuple[Any, Any]] = {}  # each with the copy that has proxies for its weights
        self.copied_state: list[SavedContainer] = []  # a write to such a copy is one that the model meant for itself

    def enter(self, module: Any, method: str) -> Scope:
        """Start a graph of a traced module, and record into it from here on."""
        graph = InternalGraph(module, method, self.mirror.paths.get(id(module)))
        self.scope = Scope(graph, getattr(self, "scope", None), self.scopes)
        return self.scope

    # Attributes

    def read_member(self, module: Any, name: str, value: Any) -> Any:
        if not self.is_watching() or isinstance(value, Proxy):
            return value
        if is_tensor(value):
            return self._weight(module, value)
        if id(value) not in self._containers:
            self._containers[id(value)] = value, self._with_weights(module, name, value)
        return self._containers[id(value)][1]

    def _with_weights(self, module: Any, name: str, container: Any) -> Any:
        def watched(copied: Any) -> Any:
            if isinstance(copied, CONTAINERS):
                self.copied_state.append(SavedContainer(Found(copied, f"self.{name}", True)))
            return copied

        return map_leaves(container, lambda array: self._weight(module, array), is_tensor, watched)

    def _weight(self, module: Any, array: Any) -> Proxy:
        if id(array) not in self._weights:
            with self.recording():
                self.mirror.module(module)
                copied = self.mirror.constant(array)
            family = Family(frozen=write_refusal(f"the weight {self.mirror.paths.get(id(copied), '')}".strip()))
            self._weights[id(array)] = self.housed(self.proxy(copied, array), family)
        return self._weights[id(array)]

    def write_member(self, module: Any, name: str) -> None:
        if self.is_watching() and module in self.mirror:
            self.refuse(write_refusal(f"{self.mirror.paths.get(id(self.mirror.module(module)), 'self')}.{name}"))

    # Calls

    def call_function(self, function: UserFunction, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.is_watching():
            return function.definition()(*args, **kwargs)
        return self._call_whole(function, args, kwargs)

    def call_module(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.is_watching():
            return module.forward(*args, **kwargs)
        if category_of(module) == "layer" and any(isinstance(member, Proxy) for member in vars(module).values()):
            return module.forward(*args, **kwargs)  # the model has just made it, from traced values
        with self.recording():
            mirrored = self.mirror.module(module)
        if any(scope.graph.owner is mirrored for scope in self.scope.open_scopes()):
            return module.forward(*args, **kwargs)
        if category_of(module) == "plain":
            return self._call_inside(module, mirrored, args, kwargs)
        return self._call_whole(module, args, kwargs)

    def _call_whole(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a wrapped function, a leaf or a model that is traced already, as one Expr."""
        with self.recording():
            template, leaves = pytree.flatten((args, kwargs))
            nodes = pytree.fill(template, [self.node_for(leaf) for leaf in leaves], registered=False)
            given = map_leaves((args, kwargs), real)
            foreign = isinstance(callee, UserFunction) or category_of(callee) == "user"
            arrays = [real(leaf) for leaf in leaves if isinstance(leaf, np.ndarray)]
            before = [array.copy() for array in arrays] if foreign else []
        result = self.run_for_real(callee, *given)
        with self.recording():
            for array, saved in zip(arrays, before, strict=False):
                if content_key(array) != content_key(saved):
                    array[...] = saved
                    self.refuse(f"{callee_name(callee)} writes to its argument. Make it return a new array instead")
            expr = self._record_whole(callee, nodes, given, result, foreign)
            origin = self.origin_of(leaves) | (FROM_VALUES if foreign else 0)
            # A number in the result is an output, or else a constant of the template, which stays as it is.
            outputs = iter(pytree.flatten(expr.return_val, opaque_types.is_result)[1])

            def traced(value: Any) -> Any:
                node = next(outputs)
                if not isinstance(node, Node):
                    return value
                return self.housed(self.proxy(node, value, origin), self._family_of(value, leaves))

            return map_leaves(result, traced, opaque_types.is_result)

    def _record_whole(self, callee: Any, nodes: Any, given: Any, result: Any, foreign: bool) -> Expr:
        builder = self.scope.builder
        target = callee if isinstance(callee, UserFunction) else self.node_for(callee)
        if foreign:
            builder.call_opaque(target, nodes[0], nodes[1], *opaque_types.result_types(result))
        elif category_of(callee) == "traced":
            builder.call_graph(target, graphs_of(self.mirror.module(callee))[self._graph_taken(callee, *given)], *nodes)
        else:
            builder.call_module(target, *nodes)
        return builder.added[-1]

    @staticmethod
    def _graph_taken(traced: Any, args: Any, kwargs: Any) -> int:
        """Which of a traced model's graphs the example runs; its guards decide, as well as its types."""
        graphs = runtime_of(traced).graphs_of("forward")

        def attempt(graph: InternalGraph) -> InternalGraph:
            graph.eval(*Entry(graph).values(args, kwargs))
            return graph

        return int(
            graphs_of(traced).index(
                graphs[0] if len(graphs) == 1 else runtime_of(traced).first_that_fits("forward", attempt)
            )
        )

    def _family_of(self, value: Any, arguments: list[Any]) -> Family:
        """The family of a result of code that we cannot see into: that of an argument whose memory it shares."""
        for argument in arguments:
            if views.owner(real(argument)) is views.owner(value):
                if not isinstance(argument, Proxy) or argument._memory is None:
                    return Family(frozen=BARE_ARRAY)
                self.settle(argument._memory)
                return argument._memory.family
        return Family()

    def _call_inside(self, module: Any, mirrored: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run a module's `forward` into a graph of its own.

        The module gets the caller's own proxies and containers, so that what it writes to them is seen outside.
        """
        parent = self.scope
        with self.recording():
            args, kwargs = self._distinct(args, kwargs)
            signature, leaves = Signature.of(module.forward, args, kwargs, opaque=True)
            outer = [self.node_for(leaf) for leaf in leaves]
            scope, connected = self.enter(mirrored, "forward"), {}
            for name, leaf, node in zip(signature.input_names(), leaves, outer, strict=True):
                port = scope.add_input(name, node)
                if isinstance(leaf, Proxy) and leaf._tracer is self and id(leaf) not in connected:
                    connected[id(leaf)] = leaf, leaf._ref, port
                    self._repoint(leaf, port)
            signature = attrs.evolve(
                signature, ordered=True, refusal=_BYPASSED if len(connected) < len(outer) else None
            )
        result = None
        try:
            result = module.forward(*args, **kwargs)
        finally:  # the caller may catch an error, and then needs the guards that led to it
            with self.recording():
                template, returned = pytree.flatten(result, opaque=True)
                if pytree.tokens(template):
                    signature = attrs.evolve(signature, refusal=_UNSAVED_RESULT)
                inner = [self.node_for(leaf) for leaf in returned]
                scope.builder.finish(signature, pytree.fill(template, inner, registered=False))
                self.scope = parent
            for leaf, ref, port in connected.values():
                leaf._ref = ref if leaf._ref is port else leaf._ref
            with self.recording():
                called = self.node_for(module)
                parent.builder.call_graph(called, scope.graph, *signature.call(outer, len(args)), scope.hidden)
                outputs = scope.close(parent.builder.added[-1])
        with self.recording():
            ports = {id(leaf): output for leaf, output in zip(returned, outputs, strict=True)}
            written = {id(leaf): leaf for leaf, ref, _ in connected.values() if leaf._memory and leaf._ref is not ref}
            result = _at_top_level(result, lambda leaf: self._returned(leaf, scope, ports[id(leaf)], written))
            taken = {leaf._memory for leaf, _, _ in connected.values() if leaf._memory}
            for home in taken.intersection(leaf._memory for leaf in returned if isinstance(leaf, Proxy)):
                home.crossed.append(scope)
            for leaf in written.values():
                leaf._ref = None  # so that `current` sees the caller read it again
            return result

    def _returned(self, value: Any, scope: Scope, output: Node, written: dict[int, Proxy]) -> Any:
        """What the caller gets for a result. An argument that comes back is one array, but two Nodes."""
        if isinstance(value, Proxy) and isinstance(value._ref, Node) and scope.outside.get(value._ref) is output:
            return self._alias(value, output) if id(value) in written else value
        return self._alias(value, output)

    def _distinct(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The arguments, with a proxy of its own for each bare array and for each tensor that is passed again."""
        seen: set[int] = set()

        def distinct(value: Any) -> Any:
            if id(value) in seen or not isinstance(value, Proxy):
                return self._alias(value, self.node_for(value))
            seen.add(id(value))
            return value

        return _at_top_level(args, distinct), {name: _at_top_level(value, distinct) for name, value in kwargs.items()}

    def _repoint(self, proxy: Proxy, node: Node) -> Proxy:
        if proxy._memory is not None:
            self.settle(proxy._memory)
            proxy._writes = proxy._memory.writes
        proxy._ref = node
        return proxy

    def _alias(self, value: Any, node: Node) -> Proxy:
        """Another proxy for the same array or number, which `node` also holds."""
        if not isinstance(value, Proxy) or value._tracer is not self:
            return self.housed(self.proxy(node, real(value)), Family(frozen=BARE_ARRAY))
        alias = self.proxy(node, value._value, value._origin)
        alias._text, alias._memory, alias._view = value._text, value._memory, value._view
        return self._repoint(alias, node)


def _at_top_level(value: Any, function: Callable[[Any], Any]) -> Any:
    """Replace a tensor, or those in plain tuples. Other containers keep their identity, and so their contents."""
    if type(value) is tuple:
        return tuple(_at_top_level(item, function) for item in value)
    return function(value) if is_value(value) else value
