"""The interpreter that adds Exprs to a graph. Tracers, importers, loaders and edits all record through it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tracedmodule.errors import GraphError
from tracedmodule.graph import inference, opaque_types, pytree
from tracedmodule.graph.calls import Apply, Call, Callee, CallFunction, CallMethod, callee_name
from tracedmodule.graph.expr import Constant, Expr, GetAttr, type_of_member
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, as_traced, place_of
from tracedmodule.graph.nodes import Example, MemberReader, ModuleNode, Node
from tracedmodule.graph.pytree import Slot, Spec
from tracedmodule.graph.signature import Signature
from tracedmodule.ops import dispatch, types
from tracedmodule.ops.methods import METHODS
from tracedmodule.ops.table import Op, OpDef
from tracedmodule.ops.types import Symbolic, Type, Value
from tracedmodule.ops.user_code import UserFunction


class Builder(MemberReader):
    """Records before the Expr `before`, or at the end. Use it under `dispatch.interpreting`, or call it directly.

    Arguments may be Nodes of the graph, arrays and modules. Arrays are held as they are, not copied. Each new Expr
    gets `source` as its place in the user's code, and is listed in `added`.
    """

    def __init__(self, graph: InternalGraph, before: Expr | None = None) -> None:
        self.graph, self.before = graph, before
        self.source: tuple[str, int] | None = None
        self.added: list[Expr] = []
        self._known: dict[int, tuple[object, Node]] = {id(graph.owner): (graph.owner, graph._inputs[0])}
        self._sizes: dict[tuple[object, ...] | None, object] = {}

    def input(self, name: str, type_: Type, example: Example = None) -> Node:
        """Add an input. `example` is the shape, or the scalar, that the trace saw."""
        node = self.graph.new_input(name, type_)
        node._example = example
        return node

    def finish(self, signature: Signature, result: object, hidden: Sequence[object] = ()) -> None:
        """Close the graph: it is called by `signature`, and returns `result`, then any captured outputs."""
        spec, leaves = pytree.flatten(result)
        self.graph.return_expr.set_inputs([self.node_for(leaf) for leaf in (*leaves, *hidden)])
        self.graph.signature = signature.replace(result=spec)

    def node_for(self, value: Any) -> Node:
        """The Node for an array or module: a `GetAttr` if the graph's module has it below, else a `Constant`."""
        if isinstance(value, Symbolic):
            if not isinstance(value, Node) or value.expr.parent is not self.graph:
                raise GraphError(f"{value!r} is not a Node of the graph {self.graph.qualname}")
            return value
        if id(value) not in self._known:
            place = place_of(self.graph.owner, value)
            node = self.member(self.node_for(place[0]), place[1]) if place else self.constant(value)
            self._known[id(value)] = value, node
        return self._known[id(value)][1]

    def member(self, module: Node, name: str) -> Node:
        """Add a `GetAttr`."""
        expr = GetAttr(module, name, self.source)
        return self._add(expr, expr.infer_types(), name)[0]

    def constant(self, value: Value | Owner) -> Node:
        """Add a `Constant`."""
        held = value if isinstance(value, Owner) else np.asarray(value, types.type_of(value).dtype)
        name = held._type_name().lower() if isinstance(held, Owner) else "const"
        return self._add(Constant(held, self.source), [type_of_member(held)], name)[0]

    def _add(self, expr: Expr, results: Sequence[Type], name: str) -> list[Node]:
        self.graph.insert(expr, self.before)
        self.added.append(expr)
        for result in results:
            self.graph.new_output(expr, result, name)
        return expr._outputs.copy()

    def op_spec(self, op: Op, args: tuple[object, ...]) -> tuple[tuple[Spec, ...], list[Node]]:
        """The `args_spec` and the inputs of an Expr for an op's bound arguments."""
        inputs: list[Node] = []

        def slot(value: object) -> Slot:
            inputs.append(self.node_for(value))
            return pytree.slot(len(inputs) - 1)

        return op.map_values(args, slot), inputs

    def _record(self, cls: type[Call], op: Op, args: tuple[object, ...], method: str | None = None) -> Any:
        results = op.infer(args)
        spec, inputs = self.op_spec(op, args)
        # A size or a guard that is asked for again is the same one. The repr tells 1 from 1.0.
        key = (op, repr(spec), *map(id, inputs)) if op.host and op.is_repeatable else None
        if key in self._sizes:
            return self._sizes[key]
        expr = cls(op, inputs, spec, method=method, source=self.source)
        result = op.pack(self._add(expr, results, "size" if op.name.startswith("size") else f"{op.name}_out"))
        if key:
            self._sizes[key] = result
        return result

    def apply(self, op: Op, args: tuple[object, ...]) -> Any:
        method = dispatch.current_method()
        if method is not None and METHODS.get(method) == op.name:
            return self._record(CallMethod, op, args, method)
        return self._record(CallFunction, op, args)

    def apply_def(self, opdef: OpDef, args: tuple[object, ...]) -> Any:
        return self._record(Apply, opdef.op, args)

    def call_function(self, function: UserFunction, args: tuple[object, ...], kwargs: dict[str, Any]) -> Any:
        """Record a wrapped function. Its result's types come from one run on made-up arrays."""
        spec, results = opaque_types.result_of(function, args, kwargs)
        return pytree.fill(spec, self.call_opaque(function, args, kwargs, spec, results))

    def call_module(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Record a call of a module, or of a ModuleNode. One that is neither a leaf nor traced is inlined."""
        called = module.owner if isinstance(module, ModuleNode) else module
        category = called._category()
        if category == "plain":
            with dispatch.interpreting(self):
                return called.forward(*args, **kwargs)
        if category == "traced":
            return self.call_graph(module, as_traced(called)._graph_for("forward", args, kwargs), args, kwargs)[0]
        if category == "user":
            spec, results = opaque_types.result_of(called, args, kwargs)
        else:
            call, leaves = pytree.flatten((args, kwargs))
            result = inference.layer_result(called, call, [types.type_of(leaf) for leaf in leaves])
            spec, outputs = pytree.flatten(result)
            results = [types.type_of(output) for output in outputs]
        return pytree.fill(spec, self.call_opaque(module, args, kwargs, spec, results))

    def call_opaque(
        self,
        callee: Callee | Node,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        result: Spec,
        results: Sequence[Type],
    ) -> list[Any]:
        """Record a call of a wrapped function or a leaf, given its result's spec and types. Gives the outputs."""
        if not isinstance(callee, UserFunction):
            return self._call_module(callee, "__call__", args, kwargs, (), result, results).outputs
        (specs, named), leaves = pytree.flatten((tuple(args), kwargs))
        expr = CallFunction(callee, list(map(self.node_for, leaves)), specs, named, result, source=self.source)
        return self._add(expr, results, f"{callee_name(callee).rpartition('.')[2]}_out")

    def call_graph(
        self,
        module: Any,
        graph: InternalGraph,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        hidden: Sequence[Any] = (),
    ) -> tuple[Any, list[Node]]:
        """Record a call of one finished graph of a traced module. Gives the result, and the captured outputs.

        The arguments may be given as `graph._signature.call(leaves)` makes them.
        """
        outputs, result = self.add_graph_call(module, graph, args, kwargs, hidden), graph.signature.result
        return pytree.fill(result, outputs), outputs[pytree.slot_count(result) :]

    def add_graph_call(
        self,
        module: Owner | Node,
        graph: InternalGraph,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        hidden: Sequence[object] = (),
    ) -> list[Node]:
        """`call_graph` that gives the flat outputs, and so runs no code of a registered type."""
        method = "__call__" if graph.method == "forward" else graph.method
        results = [node.type for node in graph.outputs]
        expr = self._call_module(module, method, args, kwargs, hidden, graph.signature.result, results)
        expr.set_graph(graph)
        return expr.outputs

    def _call_module(
        self,
        module: Owner | Node,
        method: str,
        args: Sequence[object],
        kwargs: Mapping[str, object],
        hidden: Sequence[object],
        result: Spec,
        results: Sequence[Type],
    ) -> CallMethod:
        node = self.node_for(module)
        leaves: list[Any] = [node, *args]
        named: dict[str, Spec] = {}
        if not kwargs and all(map(types.is_value, leaves)):
            specs = tuple(map(pytree.slot, range(len(leaves))))
        else:
            (specs, named), leaves = pytree.flatten((tuple(leaves), kwargs), opaque=True)
        inputs = [self.node_for(leaf) for leaf in (*leaves, *hidden)]
        expr = CallMethod(None, inputs, specs, named, result, method=method, source=self.source)
        self._add(expr, results, f"{node.name}_out")
        return expr
