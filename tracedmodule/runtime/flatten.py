"""Inlining the calls of traced modules."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tracedmodule.graph import finalize, inference, verifier
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.captured_members import anchor_captured, is_subgraph
from tracedmodule.graph.evaluator import Evaluator
from tracedmodule.graph.expr import Constant, Expr, GetAttr
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, all_modules, category_of, graphs_of, join
from tracedmodule.graph.nodes import ModuleNode, Node
from tracedmodule.ops import dispatch
from tracedmodule.ops.types import ModuleType
from tracedmodule.runtime.copying import copy_model, copy_subgraph
from tracedmodule.runtime.traced_module import TracedModule, require_built
from tracedmodule.utils.garbage_collection import collector_paused

Chain = tuple[CallMethod, ...]  # one call in a run: the Exprs that lead to it from the top graph


class Inlining(Evaluator[Node]):
    """Builds `graph`: a copy of `source`, in which the calls that `inlines` picks are replaced by their Exprs.

    It becomes the last graph of the same module. `copies` has the latest Node made for each of the originals.
    """

    def __init__(self, source: InternalGraph, inlines: Callable[[Chain], bool] = lambda chain: True) -> None:
        self.source, self._inlines = source, inlines
        self.graph = InternalGraph(source.owner, source.method, source.qualname)
        self.graph.signature, self.graph.ids = source.signature, source.ids
        self.graph.bypassed = source.bypassed
        self.copies: dict[Node, Node] = {}
        self._builder = Builder(self.graph)
        self._chain: Chain = ()  # the inlined calls that are under way, and the path of the last one's module
        self._path = ""
        self._members: dict[tuple[Node, str], list[Node]] = {}

    def run(self) -> InternalGraph:
        inputs = [self._builder.input(node.name, node.type, node.example) for node in self.source.inputs[1:]]
        pairs = zip(self.source.inputs[1:], inputs, strict=True)
        self.graph.added_ports.update(new for old, new in pairs if old in self.source.added_ports)
        outputs = self.run_graph(self.source, [self.graph.inputs[0], *inputs])
        self.graph.return_expr.set_inputs(self.left((), outputs))
        for expr in reversed(self.graph.body):
            if any(isinstance(node, ModuleNode) and not node.uses for node in expr.outputs) and not expr.kept:
                self.graph.erase(expr)
        return self.graph

    def replace_source(self) -> None:
        """Put the finished graph in the place of the one that it was made from."""
        self.graph.take_place_of(self.source)

    def entered(self, chain: Chain, inputs: Sequence[Node]) -> None:
        """Called before each call that is inlined."""

    def made(self, chain: Chain, expr: Expr) -> None:
        """Called for each new Expr, with the inlined call that it is part of."""

    def left(self, chain: Chain, outputs: list[Node]) -> list[Node]:
        """Called after each module call, inlined or not. Returns what later Exprs take for its outputs."""
        return outputs

    def _copy(self, expr: Expr, inputs: Sequence[Node]) -> list[Node]:
        copy = self.graph.insert_clone(expr, inputs, self._path)
        copy.kept = expr.kept or any(call.kept for call in self._chain)
        self.made(self._chain, copy)
        return copy.outputs

    def _copy_subgraph(self, constant: Constant) -> list[Node]:
        """It moves to another module, and must then read its weights from there; see `anchor_captured`."""
        (node,) = self._copy(constant, ())
        module = copy_subgraph(constant.value)
        assert isinstance(node.expr, Constant)
        node.expr.set_value(module)
        node.type = ModuleType(module)
        return [node]

    def run_read(self, expr: Expr, inputs: list[Node]) -> list[Node]:
        if self._chain and isinstance(expr, Constant) and is_subgraph(expr):
            return self._copy_subgraph(expr)
        if not isinstance(expr, GetAttr) or expr.kept:
            return self._copy(expr, inputs)
        key = inputs[0], expr.name
        if key not in self._members:
            self._members[key] = self._copy(expr, inputs)
        return self._members[key]

    def run_op(self, call: Call, inputs: list[Node]) -> list[Node]:
        return self._copy(call, inputs)

    def run_user_call(self, call: Call, inputs: list[Node]) -> list[Node]:
        return self.run_layer_call(call, inputs) if isinstance(call, CallMethod) else self._copy(call, inputs)

    def run_layer_call(self, call: CallMethod, inputs: list[Node]) -> list[Node]:
        return self.left((*self._chain, call), self._copy(call, inputs))

    def run_graph_call(self, call: CallMethod, inputs: list[Node]) -> list[Node]:
        outer, path = self._chain, self._path
        chain, module = (*outer, call), call.inputs[0]
        if not self._inlines(chain):
            return self.left(chain, self._copy(call, inputs))
        self._chain, self._path = chain, join(path, module.expr.path_of(module))
        outputs = list(super().run_graph_call(call, inputs))
        self._chain, self._path = outer, path
        return self.left(chain, outputs)

    def enter_graph(self, graph: InternalGraph, arguments: Sequence[Node], values: Sequence[Node]) -> None:
        """A size that only the called graph fixes becomes a guard."""
        self.entered(self._chain, values)
        self._builder.source, self._builder.added = self._chain[-1].source, []
        with dispatch.interpreting(self._builder):
            for port, node in zip(graph.inputs[1:], values, strict=True):
                inference.admit(join(self._path, port.name), port.type, node)
        for expr in self._builder.added:
            self.made(self._chain, expr)

    def leave_graph(self, graph: InternalGraph, values: dict[Node, Node]) -> None:
        self.copies |= values


def run_by_user_code(modules: Sequence[Owner]) -> list[Owner]:
    """The user's own leaves among these, and all that they hold, which their code may use in any way."""
    return [held for module in modules if category_of(module) == "user" for held in all_modules(module)]


@collector_paused()
def flatten(module: TracedModule) -> TracedModule:
    """A copy whose graphs call only leaves. The traced children remain as holders of weights, without graphs."""
    require_built(module)
    flat = copy_model(module)
    modules = all_modules(flat)
    entered: list[Owner] = [flat, *run_by_user_code(modules)]
    done: set[int] = set()
    for owner in entered:
        if id(owner) not in done:
            done.add(id(owner))
            for graph in list(graphs_of(owner)):
                inlining = Inlining(graph)
                entered += [branch.owner for expr in inlining.run().body for branch in expr.subgraphs]
                inlining.replace_source()
    for owner in modules:
        if id(owner) not in done:
            graphs_of(owner).clear()
    anchor_captured(flat)
    finalize.renumber(flat)
    verifier.verify(flat)
    return flat
