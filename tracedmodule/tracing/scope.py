"""One graph for each call of a module, and the captured inputs and outputs that carry values between them."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tracedmodule.errors import TraceError
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Call
from tracedmodule.graph.expr import Expr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner
from tracedmodule.graph.nodes import Node
from tracedmodule.graph.signature import Signature
from tracedmodule.ops.scalars import size, size_math


class Scope:
    """The graph of one call. `scopes` has that of every graph in the trace."""

    def __init__(self, graph: InternalGraph, parent: Scope | None, scopes: dict[InternalGraph, Scope]) -> None:
        self.graph, self.builder, self.parent, self._scopes = graph, Builder(graph), parent, scopes
        self.call: Expr | None = None  # the parent's call of this graph, once it has returned
        self.hidden: list[Node] = []  # the parent's Nodes for the captured inputs
        self.outside: dict[Node, Any] = {}  # for an input or an output, the same value in the parent
        self.inside: dict[Node, Node] = {}  # for a Node of the parent's, the input that takes it
        self.tried: set[Expr] = set()  # those whose failure the model might have caught
        scopes[graph] = self

    def node_for(self, value: Any) -> Node:
        """This graph's Node for an array, a module, or a Node of any graph in the trace."""
        while isinstance(value, Node) and (home := self._scopes[value.top_graph]).call is not None:
            value = home.exported(value)
        return self.imported(value) if isinstance(value, Node) else self.builder.node_for(value)

    def open_scopes(self) -> Iterator[Scope]:
        """This scope, and those of the calls that led to it."""
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent

    def close(self, call: Expr) -> list[Node]:
        """Note the parent's call of the finished graph, and give its outputs."""
        self.call = call
        for node, output in zip(self.graph.outputs, call.outputs, strict=True):
            self.outside.setdefault(node, output)
        return call.outputs

    def mark_bypassed(self) -> None:
        """Tell an edit that values get round this call."""
        self.graph.bypassed = True

    def add_input(self, name: str, outer: Node) -> Node:
        node = self.builder.input(name, outer.type, outer.example)
        self.outside[node] = outer
        self.inside.setdefault(outer, node)
        return node

    def imported(self, node: Node) -> Node:
        if node.top_graph is self.graph:
            return node
        if self.parent is None:
            raise TraceError(
                "a value from inside a function of cond or of a loop is used after it. Return it from that function"
            )
        outer = self.parent.imported(node)
        if outer not in self.inside:
            self.hidden.append(outer)
            self.add_input(outer.name, outer)
        return self.inside[outer]

    def exported(self, node: Node) -> Any:
        assert self.parent is not None and self.call is not None
        if node not in self.outside:
            self.graph.return_expr.set_inputs([*self.graph.outputs, node])
            self.outside[node] = self.parent.graph.new_output(self.call, node.type, node.name)
        return self.outside[node]

    def drop_unused(self, *, every_op: bool) -> None:
        """Remove the sizes, weights and constants that were only looked at, and with `every_op` all unused ops.

        One that was tried only to see if it raises is as good as a guard, so no later pass may remove it either.
        """
        idle: set[Expr] = set()
        for expr in reversed(self.builder.added):
            users = [user for node in expr.outputs for user, _ in node.uses]
            op = expr.op if isinstance(expr, Call) else None
            if expr.parent is None or (op and op.kept) or not idle.issuperset(users):
                continue
            if op not in (None, size) and expr in self.tried:
                expr.disable_remove()
            elif not users and (op in (size, size_math) or not isinstance(expr, Call) or (op and every_op)):
                self.graph.erase(expr)
            else:
                idle.add(expr)


def close_subgraphs(
    scopes: Sequence[Scope], inputs: Sequence[Sequence[Node]], outputs: Sequence[Sequence[Node]]
) -> tuple[list[Owner], list[Node]]:
    """Finish the graphs of one branch or loop, so that all take the same captured values after their own `inputs`.

    Gives their modules, and those values.
    """
    captured = list(dict.fromkeys(node for scope in scopes for node in scope.hidden))
    for scope, own, results in zip(scopes, inputs, outputs, strict=True):
        ports = [scope.inside[node] if node in scope.inside else scope.add_input(node.name, node) for node in captured]
        scope.graph.keep_inputs([*own, *ports])
        scope.builder.finish(Signature.of(None, [*own, *ports], {})[0], tuple(results))
    return [scope.graph.owner for scope in scopes], captured


def recorded_number(number: bool | int | float) -> Any:
    """A Python number as the result of an Expr, since a graph returns only Nodes."""
    return size_math("and" if type(number) is bool else "mul", (number, type(number)(1)))
