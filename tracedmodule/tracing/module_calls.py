"""What a trace does at a module or a wrapped function: give it a graph of its own, or keep it as one step."""

from __future__ import annotations

import operator
from collections.abc import Callable, Container
from typing import Any

import attrs
import numpy as np

from tracedmodule.graph import opaque_types, pytree
from tracedmodule.graph.calls import callee_name
from tracedmodule.graph.expr import Expr
from tracedmodule.graph.finalize import content_key
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, category_of, graphs_of
from tracedmodule.graph.nodes import Node
from tracedmodule.graph.pytree import MAX_NESTING
from tracedmodule.graph.signature import Signature
from tracedmodule.ops.types import TensorType, type_of
from tracedmodule.ops.user_code import UserFunction
from tracedmodule.ops.views import Family
from tracedmodule.runtime import state_store
from tracedmodule.runtime.inputs import Entry
from tracedmodule.runtime.traced_module import runtime_of
from tracedmodule.tracing import nested_state, views
from tracedmodule.tracing.leaves import copy_with, map_leaves
from tracedmodule.tracing.module_copy import is_tensor
from tracedmodule.tracing.proxy import FROM_VALUES, FROM_WEIGHTS, SIZED_BY_VALUES, Proxy, real
from tracedmodule.tracing.reachable_state import CONTAINERS, Found
from tracedmodule.tracing.scope import Scope
from tracedmodule.tracing.snapshot import SavedContainer
from tracedmodule.tracing.subgraphs import SubgraphRecorder
from tracedmodule.tracing.tracer import Tracer
from tracedmodule.tracing.views import BARE_ARRAY

_BYPASSED = "it was traced with a bare array, or with one tensor as several of its arguments"
_UNSAVED_RESULT = "its result holds an object that a file cannot"


class ModelTracer(Tracer):
    """The whole interpreter of a trace: ops, the graph's ends, and the calls and attributes of modules."""

    follows_state = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.scopes: dict[InternalGraph, Scope] = {}
        self.weights: dict[int, Proxy] = {}  # by the id of the original's array, or of our copy of its tensor
        self.notes: dict[str, None] = {}
        self._containers: dict[int, tuple[Any, SavedContainer]] = {}  # each with its copy that has proxies for weights

    def enter(self, module: Any, method: str) -> Scope:
        """Start a graph of a traced module, and record into it from here on."""
        graph = InternalGraph(module, method, self.mirror.paths.get(id(module)))
        self.scope = Scope(graph, getattr(self, "scope", None), self.scopes)
        return self.scope

    def discard(self, scope: Scope) -> None:
        """Take a graph, and those of the calls in it, out of their modules again."""
        for inner in [inner for inner in self.scopes.values() if scope in inner.open_scopes()]:
            graph = inner.graph
            del self.scopes[graph]
            if graph in graphs_of(graph.owner):
                graphs_of(graph.owner).remove(graph)
            graph.mark_edited()

    # The ends of a graph

    def example_of(self, value: Any) -> Any:
        """The array that one of the model's tensors now holds."""
        return real(value)

    def real_like(self, example: Any, like: Any) -> Any:
        """A copy of an array or a number, as a real value of the library that `like` is from."""
        return example.copy() if isinstance(example, np.ndarray) else example

    def new_value(self, example: Any, node: Node, origin: int, family: Family) -> Any:
        """What the model gets for a Node, whose real value is `example`."""
        return self.housed(self.proxy(node, example, origin), family)

    def unconnected(self, example: Any) -> Any:
        """What the model gets for a tensor or number that `connect` will make an input."""
        return self.proxy(None, example, type_=type_of(example))

    def connect(self, proxy: Proxy, name: str, dynamic_axes: Container[int], origin: int, family: Family) -> None:
        """Make a proxy an input of the graph that is being recorded."""
        example = proxy._value
        if isinstance(proxy._type, TensorType):
            example = example.shape
            proxy._type = proxy._type.with_shape(None if axis in dynamic_axes else n for axis, n in enumerate(example))
        proxy._ref = self.scope.builder.input(name, proxy._type, example)
        proxy._origin, proxy._text = origin, name
        self.housed(proxy, family)

    def flatten(self, value: Any) -> tuple[Any, list[Any]]:
        """The pytree spec and the leaves of the arguments or the result of a child."""
        return pytree.flatten(value, self.is_leaf, opaque=True)

    def finish(self, signature: Signature, result: Any) -> None:
        """Close the top graph."""
        spec, leaves = pytree.flatten_result(result)
        self.scope.builder.finish(signature, pytree.fill(spec, list(map(self.node_for, leaves)), registered=False))

    # Attributes

    def read_member(self, module: Any, name: str, value: Any) -> Any:
        if not self.is_watching() or isinstance(value, Proxy):
            return value
        return self._with_weights(module, value, f"self.{name}", 0)

    def _with_weights(self, module: Any, value: Any, path: str, depth: int) -> Any:
        """The proxy for a weight, or a copy of a container that has those in place of its weights."""
        if is_tensor(value):
            return self._weight(module, value)
        if id(value) in self._containers:
            return self._containers[id(value)][1].value
        if isinstance(value, Owner | Proxy) or depth > MAX_NESTING:
            return value
        copied = copy_with(value, lambda key, item: self._with_weights(module, item, path, depth + 1))
        if copied is not value and isinstance(copied, CONTAINERS):
            self._containers[id(value)] = value, SavedContainer(Found(copied, path, True))
        return copied

    def _weight(self, module: Any, array: Any) -> Proxy:
        if id(array) not in self.weights:
            with self.recording():
                self.mirror.module(module)
                copied = self.mirror.constant(array)
            self.weights[id(array)] = self.housed(self.proxy(copied, array, FROM_WEIGHTS), Family(serial=0))
        return self.weights[id(array)]

    def write_back(self) -> None:
        """Repeat in the model's own containers what it wrote to their copies."""
        originals = {id(saved.value): original for original, saved in self._containers.values()}
        for original, saved in self._containers.values():
            for place in saved.places(operator.is_not):
                value = place.get()
                attrs.evolve(place, holder=original).set(originals.get(id(value), value))

    def weight_for(self, value: Any) -> Proxy | None:
        """The proxy for a real tensor of the model's, if the run has used it as a weight."""
        return self.weights.get(id(value))

    # Control flow

    def cond(self, test: Any, if_true: Callable[..., Any], if_false: Callable[..., Any], operands: Any) -> Any:
        if not self.is_watching():
            return NotImplemented
        return SubgraphRecorder(self, "cond").cond(test, if_true, if_false, operands)

    def while_loop(self, test: Callable[..., Any], step: Callable[..., Any], carried: Any) -> Any:
        if not self.is_watching():
            return NotImplemented
        return SubgraphRecorder(self, "while_loop").while_loop(test, step, carried)

    def scan(self, step: Callable[..., Any], carry: Any, xs: Any) -> Any:
        return SubgraphRecorder(self, "scan").scan(step, carry, xs) if self.is_watching() else NotImplemented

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
        if self.is_running(mirrored):
            return module.forward(*args, **kwargs)
        if category_of(module) == "plain" or state_store.uses_state(module):
            return self.call_inside(module.forward, module.forward, mirrored, args, kwargs)
        return self._call_whole(module, args, kwargs)

    def call_with_state(self, module: Any, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return nested_state.call_with_state(module, method, *self.as_arrays((args, kwargs)))

    def is_running(self, mirrored: Any) -> bool:
        """Whether a call of this module is open. It cannot be a callee of itself."""
        return any(scope.graph.owner is mirrored for scope in self.scope.open_scopes())

    def _call_whole(self, callee: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Call a wrapped function, a leaf or a model that is traced already, as one Expr."""
        with self.recording():
            spec, leaves = pytree.flatten((args, kwargs))
            nodes = pytree.fill(spec, [self.node_for(leaf) for leaf in leaves], registered=False)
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
            origin = self.origin_of(leaves) | (FROM_VALUES | SIZED_BY_VALUES if foreign else FROM_WEIGHTS)
            # A number in the result is an output, or else a constant of the spec, which stays as it is.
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

    def call_inside(
        self,
        run: Callable[..., Any],
        forward: Callable[..., Any],
        mirrored: Any,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
    ) -> Any:
        """Record `run(*args, **kwargs)`, which is a call of a module with this `forward`, as a graph of its own.

        The module gets the caller's own values and containers, so that what it writes to them is seen outside.
        """
        parent = self.scope
        with self.recording():
            args, kwargs = self._distinct(args, kwargs)
            signature, leaves = self._child_signature(forward, args, kwargs)
            outer = [self.node_for(leaf) for leaf in leaves]
            scope, connected = self.enter(mirrored, "forward"), {}
            for name, leaf, node in zip(signature.input_names(), map(self.proxy_of, leaves), outer, strict=True):
                port = scope.add_input(name, node)
                if isinstance(leaf, Proxy) and leaf._tracer is self and id(leaf) not in connected:
                    connected[id(leaf)] = leaf, leaf._ref, port
                    self._repoint(leaf, port)
            if len(connected) < len(outer):
                signature = signature.replace(refusal=_BYPASSED)
        result = None
        try:
            result = run(*args, **kwargs)
        finally:  # the caller may catch an error, and then needs the guards that led to it
            with self.recording():
                spec, returned = self.flatten(result)
                if pytree.tokens(spec):
                    signature = signature.replace(refusal=_UNSAVED_RESULT)
                inner = [self.node_for(leaf) for leaf in returned]
                scope.builder.finish(signature, pytree.fill(spec, inner, registered=False))
                self.scope = parent
            for leaf, ref, port in connected.values():
                leaf._ref = ref if leaf._ref is port else leaf._ref
            with self.recording():
                called = parent.node_for(mirrored)
                parent.builder.call_graph(called, scope.graph, *signature.call(outer, len(args)), scope.hidden)
                outputs = scope.close(parent.builder.added[-1])
        with self.recording():
            ports = {id(leaf): output for leaf, output in zip(returned, outputs, strict=True)}
            written = {id(leaf): leaf for leaf, ref, _ in connected.values() if leaf._memory and leaf._ref is not ref}
            result = self._at_top_level(result, lambda leaf: self._returned(leaf, scope, ports[id(leaf)], written))
            taken = {leaf._memory for leaf, _, _ in connected.values() if leaf._memory}
            given = [leaf._memory for leaf in map(self.proxy_of, returned) if isinstance(leaf, Proxy)]
            for home in taken.intersection(given):
                home.crossed.append(scope.mark_bypassed)
            for leaf in written.values():
                leaf._ref = None  # so that `current` sees the caller read it again
            return result

    def _child_signature(self, forward: Callable[..., Any], args: Any, kwargs: Any) -> tuple[Signature, list[Any]]:
        spec, leaves = self.flatten((args, kwargs))
        args, kwargs = pytree.fill(spec, list(map(pytree.Slot, range(len(leaves)))), registered=False)
        signature, order = Signature.of(forward, args, kwargs, lambda item: type(item) is pytree.Slot, opaque=True)
        return signature.replace(ordered=True), [leaves[slot.number] for slot in order]

    def _returned(self, value: Any, scope: Scope, output: Node, written: dict[int, Proxy]) -> Any:
        """What the caller gets for a result. An argument that comes back is one array, but two Nodes."""
        proxy = self.proxy_of(value)
        is_own = isinstance(proxy, Proxy) and isinstance(proxy._ref, Node) and scope.outside.get(proxy._ref) is output
        return value if is_own and id(proxy) not in written else self.alias(value, output)

    def _distinct(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The arguments, with a proxy of its own for each bare array and for each tensor that is passed again."""
        seen: set[int] = set()

        def distinct(value: Any) -> Any:
            is_repeat = id(value) in seen and self.separates_repeats()
            seen.add(id(value))
            if is_repeat or not isinstance(self.proxy_of(value), Proxy):
                return self.alias(value, self.node_for(value))
            return value

        args = self._at_top_level(args, distinct)
        return args, {name: self._at_top_level(value, distinct) for name, value in kwargs.items()}

    def separates_repeats(self) -> bool:
        """Asked for each tensor that a module is given again: whether it should arrive as another object."""
        return True

    def _repoint(self, proxy: Proxy, node: Node) -> Proxy:
        if proxy._memory is not None:
            self.settle(proxy._memory)
            proxy._writes = proxy._memory.writes
        proxy._ref = node
        return proxy

    def alias(self, value: Any, node: Node) -> Any:
        """Another object for the same tensor or number, which `node` also holds."""
        proxy = self.proxy_of(value)
        if not isinstance(proxy, Proxy) or proxy._tracer is not self:
            return self.housed(self.proxy(node, real(value)), Family(frozen=BARE_ARRAY))
        alias = self.proxy(node, proxy._value, proxy._origin)
        alias._text, alias._memory, alias._view = proxy._text, proxy._memory, proxy._view
        return self.exposed(self._repoint(alias, node), value)

    def _at_top_level(self, value: Any, function: Callable[[Any], Any]) -> Any:
        """Replace a tensor, or those in plain tuples. Other containers keep their identity, and so their contents."""
        if type(value) is tuple:
            return tuple(self._at_top_level(item, function) for item in value)
        return function(value) if self.is_leaf(value) else value
