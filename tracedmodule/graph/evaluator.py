"""The one walk that gives each Node of a graph a value. Subclasses choose what a value is."""

from __future__ import annotations

from collections.abc import Iterable, MutableMapping, Sequence
from typing import TYPE_CHECKING, Generic, TypeVar

from tracedmodule.graph import inference
from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.expr import Expr, Kind
from tracedmodule.graph.nodes import Node

if TYPE_CHECKING:
    from tracedmodule.graph.internal_graph import InternalGraph

V = TypeVar("V")


class Evaluator(Generic[V]):
    """Runs Exprs in order, with a hook for each `Kind`. A hook maps the values of an Expr's inputs to its outputs'.

    By default a graph call runs the called graph, and any other Expr goes to the current interpreter. An op's
    subgraphs reach `run_op` as modules among its inputs; `run_graph` can run each of `call.subgraphs`.
    """

    expr: Expr | None = None  # the latest one to start

    def run_graph(self, graph: InternalGraph, inputs: Sequence[V]) -> list[V]:
        """The values of the graph's outputs, from a value for each input, the module first."""
        values = dict(zip(graph._inputs, inputs, strict=True))
        self.run_exprs(graph.body.snapshot(), values)
        self.leave_graph(graph, values)
        return [values[node] for node in graph.return_expr._inputs]

    def run_exprs(self, exprs: Iterable[Expr], values: MutableMapping[Node, V]) -> None:
        """Add the outputs of these Exprs to `values`, which must have all else that they take."""
        for expr in exprs:
            self.expr, kind = expr, expr.kind
            inputs = [values[node] for node in expr._inputs]
            if not isinstance(expr, Call):
                outputs = self.run_read(expr, inputs)
            elif kind is Kind.OP_CALL:
                outputs = self.run_op(expr, inputs)
            elif kind is Kind.USER_CALL:
                outputs = self.run_user_call(expr, inputs)
            else:
                assert isinstance(expr, CallMethod)
                outputs = (self.run_graph_call if kind is Kind.GRAPH_CALL else self.run_layer_call)(expr, inputs)
            values.update(zip(expr._outputs, outputs, strict=True))

    def run_read(self, expr: Expr, inputs: list[V]) -> Sequence[V]:
        """A `Constant` or a `GetAttr`."""
        return expr.interpret(*inputs)

    def run_op(self, call: Call, inputs: list[V]) -> Sequence[V]:
        return call.interpret(*inputs)

    def run_user_call(self, call: Call, inputs: list[V]) -> Sequence[V]:
        return call.interpret(*inputs)

    def run_layer_call(self, call: CallMethod, inputs: list[V]) -> Sequence[V]:
        return call.interpret(*inputs)

    def run_graph_call(self, call: CallMethod, inputs: list[V]) -> Sequence[V]:
        (graph,) = call.subgraphs
        slots = call.graph_inputs(graph, range(len(inputs)))
        given = [inputs[slot] for slot in slots]
        self.enter_graph(graph, [call._inputs[slot] for slot in slots], given)
        return call.graph_results(graph, self.run_graph(graph, [inputs[0], *given]))

    def enter_graph(self, graph: InternalGraph, arguments: Sequence[Node], values: Sequence[V]) -> None:
        """Check the caller's values against a called graph's inputs after the module. `arguments` are their Nodes."""
        for port, value in zip(graph._inputs[1:], values, strict=True):
            inference.admit(port.name, port.type, value)

    def leave_graph(self, graph: InternalGraph, values: dict[Node, V]) -> None:
        """Called at the end of each graph, with the value of each of its Nodes."""
