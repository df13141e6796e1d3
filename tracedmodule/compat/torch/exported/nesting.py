"""Dividing a flat graph among the modules whose calls its Exprs were made in.

An archive does not say what a child took and returned. Where one tensor goes in, it is the child's argument, and where
one comes out, it is the result. All else passes through captured ports.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from tracedmodule.compat.torch.exported.module_tree import ModuleCall, ModuleTree, Stack
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.expr import Constant, Expr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import graphs_of, join, type_name
from tracedmodule.graph.nodes import Node, TensorNode
from tracedmodule.graph.pytree import slot
from tracedmodule.graph.signature import Signature

_NEEDS_GUARDS = "it relies on guards that need the sizes of the whole model's inputs"
_NO_SIGNATURE = "the archive does not say what it takes and returns"


def has_static_inputs(graph: InternalGraph) -> bool:
    return all(isinstance(node, TensorNode) and None not in node.type.shape for node in graph.inputs[1:])


def _last_use(node: Node) -> int:
    return max([user.order for user, _ in node.uses], default=0)


class _Scope:
    """A graph under construction. A Node of the flat graph that it lacks becomes an input, and is listed in `taken`."""

    def __init__(self, graph: InternalGraph, path: str, weights: Mapping[Node, list[str]]) -> None:
        self.builder, self._prefix, self._weights = Builder(graph), f"{path}." if path else "", weights
        self._members = {path: graph.inputs[0]}
        self.nodes: dict[Node, Node] = {}
        self.taken: list[Node] = []

    def node(self, flat: Node) -> Node:
        if flat not in self.nodes:
            self.nodes[flat] = self._fetch(flat)
        return self.nodes[flat]

    def member(self, path: str) -> Node:
        """A weight or a module below this one, by its path in the model."""
        if path not in self._members:
            parent, _, name = path.rpartition(".")
            self._members[path] = self.builder.member(self.member(parent), name)
        return self._members[path]

    def _fetch(self, flat: Node) -> Node:
        if isinstance(flat.expr, Constant):
            return self.builder.constant(flat.expr.value)
        own_paths = [path for path in self._weights.get(flat, ()) if path.startswith(self._prefix)]
        if own_paths:
            return self.member(own_paths[0])
        self.taken.append(flat)
        return self.builder.input(flat.name, flat.type)


class Nesting:
    """`weights` has the paths of each input of `flat` that is one, and `state` the inputs that are state."""

    def __init__(
        self,
        flat: InternalGraph,
        stacks: Mapping[Expr, Stack],
        tree: ModuleTree,
        weights: Mapping[Node, list[str]],
        state: Sequence[Node],
    ) -> None:
        self._flat, self._stacks, self._tree, self._weights = flat, stacks, tree, weights
        self._members = {*weights, *state}
        self._last_uses = {expr: [(node, _last_use(node)) for node in expr.outputs] for expr in flat.body}
        self._is_static = has_static_inputs(flat)  # only then do a child's input types say all that export assumed

    def build(self, inputs: Sequence[Node]) -> tuple[Builder, list[Node], list[Node]]:
        """The model's unfinished graph, with its Nodes for these inputs of the flat one and for all its outputs."""
        scope = _Scope(InternalGraph(self._tree.root), "", self._weights)
        own_inputs = [scope.node(node) for node in inputs]
        self._fill(scope, [expr for expr in self._flat.body if not isinstance(expr, Constant)], 0)
        return scope.builder, own_inputs, [scope.node(node) for node in self._flat.outputs]

    def _fill(self, scope: _Scope, exprs: list[Expr], depth: int) -> None:
        def call_of(expr: Expr) -> ModuleCall | None:
            stack = self._stacks.get(expr, ())
            return stack[depth] if depth < len(stack) else None

        for call, run in itertools.groupby(exprs, call_of):
            if call is None:
                self._copy(scope, list(run))
            else:
                self._call(scope, call, list(run), depth)

    def _copy(self, scope: _Scope, exprs: list[Expr]) -> None:
        for expr in exprs:
            scope.builder.source = expr.source
            copy = scope.builder.graph.insert_clone(expr, [scope.node(node) for node in expr.inputs])
            scope.nodes.update(zip(expr.outputs, copy.outputs, strict=True))

    def _call(self, outer: _Scope, call: ModuleCall, exprs: list[Expr], depth: int) -> None:
        module = self._tree.module(call.path)
        graph = InternalGraph(module, qualname=join(type_name(self._tree.root), call.path))
        inner = _Scope(graph, call.path, self._weights)
        self._fill(inner, exprs, depth + 1)
        end = exprs[-1].order
        given = [node for expr in exprs for node, last in self._last_uses[expr] if last > end]
        arguments, hidden_inputs = self._one_tensor(inner.taken)
        results, hidden_outputs = self._one_tensor(given)
        earlier = graphs_of(module)[:-1]
        if len(earlier) == 1:  # the calls may have differed in a number, which the archive does not record
            earlier[0].signature = earlier[0].signature.replace(refusal=_NO_SIGNATURE)
        is_known = arguments and results and not hidden_inputs and not earlier
        refusal = _NO_SIGNATURE if not is_known else None if self._is_static else _NEEDS_GUARDS
        names = ("input",) if arguments else ()
        graph.keep_inputs([inner.node(node) for node in (*arguments, *hidden_inputs)])
        inner.builder.finish(
            Signature(names, dict.fromkeys(names, slot(0)), refusal=refusal),
            inner.node(results[0]) if results else None,
            [inner.node(node) for node in hidden_outputs],
        )
        outer.builder.source = None
        args, hidden = ([outer.node(node) for node in nodes] for nodes in (arguments, hidden_inputs))
        outputs = outer.builder.add_graph_call(outer.member(call.path), graph, args, {}, hidden)
        outer.nodes.update(zip((*results, *hidden_outputs), outputs, strict=True))

    def _one_tensor(self, ports: list[Node]) -> tuple[list[Node], list[Node]]:
        """The one tensor among some ports that is no weight, if there is just one; and all the others."""
        tensors: list[Node] = [node for node in ports if isinstance(node, TensorNode) and node not in self._members]
        if len(tensors) != 1:
            return [], ports
        return tensors, [node for node in ports if node is not tensors[0]]
