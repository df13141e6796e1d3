"""Inlining the calls of traced modules."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracedmodule.graph import finalize, inference, verifier
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Call, CallMethod, called_graphs
from tracedmodule.graph.edit.rewiring import callers
from tracedmodule.graph.expr import Constant, Expr, GetAttr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, all_modules, category_of, graphs_of, join
from tracedmodule.graph.nodes import ModuleNode, Node
from tracedmodule.ops import dispatch
from tracedmodule.runtime.copying import copy_model
from tracedmodule.runtime.traced_module import TracedModule
from tracedmodule.utils.garbage_collection import collector_paused

Chain = tuple[CallMethod, ...]  # one call in a run: the Exprs that lead to it from the top graph


def _blank_copy(expr: Expr, inputs: Sequence[Node]) -> Expr:
    """The same step on other inputs, in no graph and without outputs."""
    if isinstance(expr, Constant):
        return Constant(expr.value, expr.source)
    if isinstance(expr, GetAttr):
        return GetAttr(inputs[0], expr.name, expr.source)
    assert isinstance(expr, Call)
    call = type(expr)(expr.target, inputs, expr.args_spec, expr.kwargs_spec, expr.result_spec, method=expr._method)
    call.callee, call.source = expr.callee, expr.source
    return call


class Inlining:
    """Builds `graph`: a copy of `source`, in which the calls that `inlines` picks are replaced by their Exprs.

    It becomes the last graph of the same module. `copies` has the latest Node made for each of the originals.
    """

    def __init__(self, source: InternalGraph, inlines: Callable[[Chain], bool] = lambda chain: True) -> None:
        self.source, self._inlines = source, inlines
        self.graph = InternalGraph(source.owner, source.method, source.qualname)
        self.graph.signature, self.graph.ids = source.signature, source.ids
        self.copies: dict[Node, Node] = {}
        self._builder = Builder(self.graph)
        self._members: dict[tuple[Node, str], list[Node]] = {}

    def run(self) -> InternalGraph:
        inputs = [self._builder.input(node.name, node.type, node.example) for node in self.source.inputs[1:]]
        outputs = self._expand(self.source, [self.graph.inputs[0], *inputs], (), "")
        self.graph.return_expr.set_inputs(self.left((), outputs))
        for expr in reversed(self.graph.body):
            if any(isinstance(node, ModuleNode) and not node.uses for node in expr.outputs) and not expr.kept:
                self.graph.erase(expr)
        return self.graph

    def replace_source(self) -> None:
        """Put the finished graph in the place of the one that it was made from."""
        for call in callers(self.source):
            self.graph.known_callers.add(call)
            if isinstance(call, CallMethod):
                call.callee = self.graph
        graphs = graphs_of(self.graph.owner)
        graphs.remove(self.graph)
        graphs[graphs.index(self.source)] = self.graph

    def entered(self, chain: Chain, inputs: Sequence[Node]) -> None:
        """Called before each call that is inlined."""

    def made(self, chain: Chain, expr: Expr) -> None:
        """Called for each new Expr, with the inlined call that it is part of."""

    def left(self, chain: Chain, outputs: list[Node]) -> list[Node]:
        """Called after each module call, inlined or not. Returns what later Exprs take for its outputs."""
        return outputs

    def _expand(self, graph: InternalGraph, inputs: Sequence[Node], chain: Chain, path: str) -> list[Node]:
        nodes = dict(zip(graph.inputs, inputs, strict=True))
        for expr in graph.body.snapshot():
            given = [nodes[node] for node in expr.inputs]
            if isinstance(expr, CallMethod) and expr.target is None:
                outputs = self._module_call(expr, given, chain, path)
            elif isinstance(expr, GetAttr) and not expr.kept:
                key = given[0], expr.name
                outputs = self._members[key] = self._members.get(key) or self._copy(expr, given, chain, path)
            else:
                outputs = self._copy(expr, given, chain, path)
            nodes.update(zip(expr.outputs, outputs, strict=True))
        self.copies |= nodes
        return [nodes[node] for node in graph.return_expr.inputs]

    def _copy(self, expr: Expr, inputs: Sequence[Node], chain: Chain, path: str) -> list[Node]:
        copy = _blank_copy(expr, inputs)
        copy.kept = expr.kept or any(call.kept for call in chain)
        self.graph.insert(copy)
        for node in expr.outputs:
            self.graph.new_output(copy, node.type, join(path, node.name)).example = node.example
        for called in called_graphs(copy):
            called.known_callers.add(copy)
        self.made(chain, copy)
        return copy.outputs

    def _module_call(self, call: CallMethod, given: list[Node], outer: Chain, path: str) -> list[Node]:
        graph, chain = call.graph, (*outer, call)
        if graph is None or not self._inlines(chain):
            return self.left(chain, self._copy(call, given, outer, path))
        path = join(path, call.inputs[0].expr.path_of(call.inputs[0]))
        ports = [given[slot] for slot in call.graph_inputs(graph, range(len(given)))]
        self.entered(chain, ports)
        self._builder.source, self._builder.added = call.source, []
        with dispatch.interpreting(self._builder):
            for node, port in zip(graph.inputs[1:], ports, strict=True):
                inference.admit(join(path, node.name), node.type, port)
        for expr in self._builder.added:
            self.made(chain, expr)
        return self.left(chain, call.graph_results(graph, self._expand(graph, [given[0], *ports], chain, path)))


def run_by_user_code(modules: Sequence[Owner]) -> list[Owner]:
    """The user's own leaves among these, and all that they hold, which their code may use in any way."""
    return [held for module in modules if category_of(module) == "user" for held in all_modules(module)]


@collector_paused()
def flatten(module: TracedModule) -> TracedModule:
    """A copy whose graphs call only leaves. The traced children remain as holders of weights, without graphs."""
    flat = copy_model(module)
    modules = all_modules(flat)
    entered: list[Owner] = [flat, *run_by_user_code(modules)]
    done: set[int] = set()
    for owner in entered:
        if id(owner) not in done:
            done.add(id(owner))
            for graph in list(graphs_of(owner)):
                inlining = Inlining(graph)
                entered += [branch.owner for expr in inlining.run().body for branch in called_graphs(expr)]
                inlining.replace_source()
    for owner in modules:
        if id(owner) not in done:
            graphs_of(owner).clear()
    finalize.renumber(flat)
    verifier.verify(flat)
    return flat
