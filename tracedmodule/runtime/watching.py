"""Watch points and end points: a look into a run that leaves the graphs as they are."""

from __future__ import annotations

from collections.abc import Iterable

from tracedmodule.backends.program import Program
from tracedmodule.errors import GraphError
from tracedmodule.graph.expr import Kind
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, graphs_of, type_name
from tracedmodule.graph.nodes import ModuleNode, Node
from tracedmodule.ops.types import Value


def _expanded(graph: InternalGraph) -> set[InternalGraph]:
    """The graphs that every run of this one goes through, so not an op's subgraphs."""
    found, pending = {graph}, [graph]
    while pending:
        calls = [expr for expr in pending.pop().body if expr.kind is Kind.GRAPH_CALL]
        new = {called for expr in calls for called in expr.subgraphs} - found
        found |= new
        pending += new
    return found


def _checked(module: Owner, nodes: Node | Iterable[Node]) -> tuple[Node, ...]:
    listed = (nodes,) if isinstance(nodes, Node) else tuple(nodes)
    graphs = {inner for graph in graphs_of(module) for inner in _expanded(graph)} if listed else set()
    for node in listed:
        if not isinstance(node, Node) or isinstance(node, ModuleNode) or node.expr.parent not in graphs:
            raise GraphError(f"{node!r} is not a tensor or size that {type_name(module)} computes")
    return listed


class Watch:
    def __init__(self, points: tuple[Node, ...] = (), ends: tuple[Node, ...] = ()) -> None:
        self.points, self.ends = points, ends
        self.values: dict[Node, Value] = {}
        self._reached: dict[InternalGraph, list[Node]] = {}

    def with_points(self, module: Owner, nodes: Node | Iterable[Node]) -> Watch:
        return Watch(_checked(module, nodes), self.ends)

    def with_ends(self, module: Owner, nodes: Node | Iterable[Node]) -> Watch:
        return Watch(self.points, _checked(module, nodes))

    def nodes(self, graph: InternalGraph) -> list[Node]:
        """The Nodes whose values a run of `graph` must also give: the end points, then the watch points in it."""
        graphs = _expanded(graph) if self.points or self.ends else set()
        if missing := [node for node in self.ends if node.expr.parent not in graphs]:
            raise GraphError(f"{graph.qualname}.{graph.method} does not compute the end point {missing[0]!r}")
        self._reached[graph] = [node for node in self.points if node.expr.parent in graphs]
        return [*self.ends, *self._reached[graph]]

    def trim(self, graph: InternalGraph, program: Program) -> Program:
        """With end points, the program without the graph's own outputs, and without the steps after the last one."""
        if self.ends:
            del program.outputs[: len(graph.outputs)]
            wanted = set(map(id, program.outputs))
            needed = [i for i, step in enumerate(program.steps, 1) if wanted.intersection(map(id, step.outputs))]
            stop = max(needed, default=0)
            del program.steps[stop:]
            program.calls = [call for call in program.calls if call.start < stop or not call.depth]
            for call in (call for call in program.calls if call.stop > stop):
                call.stop, call.outputs = stop, ()
        return program

    def result(self, graph: InternalGraph, outputs: list[Value]) -> object:
        """What the call returns, from the outputs of the trimmed program."""
        if watched := self._reached.get(graph):
            self.values = {n: _own(v) for n, v in zip(watched, outputs[-len(watched) :], strict=True)}
        return outputs[: len(self.ends)] if self.ends else graph.pack_result(outputs)


def _own(value: Value) -> Value:
    """A copy that writing to the call's result cannot change."""
    return value.copy() if hasattr(value, "copy") else value
