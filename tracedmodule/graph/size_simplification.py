"""`simplify_sizes`: taking out the size arithmetic and the guards that the dimension analysis proves needless.

Each graph is simplified from its own inputs alone, and of a module's result only the type is used. So a child stays
right when it is called on its own, and its parent stays right when the child is replaced.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import NamedTuple

from tracedmodule.errors import OpError
from tracedmodule.graph.builder import Builder
from tracedmodule.graph.calls import Call
from tracedmodule.graph.dimension_analysis import DimensionAnalysis
from tracedmodule.graph.expr import Expr, Kind
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import Owner, all_modules, graphs_of
from tracedmodule.graph.nodes import ModuleNode, Node, SizeNode
from tracedmodule.ops import indexing, layout, rules, scalars, types
from tracedmodule.ops.dimensions import sort_key
from tracedmodule.ops.table import Op, static_key

_ARITHMETIC = (scalars.size, scalars.size_math)
_MAY_DO_NOTHING = (layout.reshape, layout.broadcast_to, indexing.slice_)
_MAX_REVISITS = 64  # of earlier scalars, after a new fact; more would make the pass quadratic


class _Findings(NamedTuple):
    """What one graph can do without. Exprs and Nodes are given by number, so that equal graphs can share this."""

    guards: list[int]
    copies: dict[int, int]  # for a Node, the earlier one that has its value
    numbers: dict[int, int]  # for a Node, the value that it always has


def simplify_sizes(root: Owner) -> None:
    """Simplify every graph of a model, in place.

    Equal scalars share one Node, and an op takes a known size as a number. These are dropped: a guard that follows
    from what runs before it; a reshape, broadcast or slice that changes nothing; and size arithmetic that nothing uses.
    """
    found: dict[Hashable, _Findings] = {}  # the layers of a model repeat a few graphs
    for graph in (graph for module in all_modules(root) for graph in graphs_of(module)):
        exprs = graph.body.snapshot()
        if any(_op_of(expr) in (*_ARITHMETIC, *_MAY_DO_NOTHING, scalars.guard) for expr in exprs):
            nodes = [*graph.inputs, *(node for expr in exprs for node in expr.outputs)]
            numbers = {node: number for number, node in enumerate(nodes)}
            form = _form(graph, exprs, numbers)
            if form not in found:
                found[form] = _Search(graph, numbers).run(exprs)
            _rewrite(graph, exprs, nodes, found[form])


def _op_of(expr: Expr) -> Op | None:
    return expr.op if isinstance(expr, Call) else None


def _form(graph: InternalGraph, exprs: list[Expr], numbers: dict[Node, int]) -> Hashable:
    """All that the search reads of a graph."""

    def form(expr: Expr) -> Hashable:
        if not isinstance(expr, Call) or expr.op is None:
            return len(expr.outputs)
        args = repr(expr.args_spec) if expr.op is scalars.size_math else static_key(expr.args_spec)  # -0.0 is not 0.0
        return expr.op, expr.kept, args, *map(numbers.__getitem__, expr.inputs)

    node_types = tuple(None if type(node) is ModuleNode else node.type for node in numbers)
    return node_types, tuple(map(form, exprs)), *map(numbers.__getitem__, graph.outputs)


class _Search:
    def __init__(self, graph: InternalGraph, numbers: dict[Node, int]) -> None:
        self._numbers, self._results = numbers, set(graph.outputs)
        self._found = _Findings([], {}, {})
        self._analysis = analysis = DimensionAnalysis(enters_calls=False)
        self._scalars: list[Node] = []  # those that stay
        self._by_value: dict[Hashable, Node] = {}
        self._version = 0  # of the facts that the latest values were simplified with
        analysis.enter(graph, [analysis.unknown(node.type, node.name) for node in graph.inputs[1:]])
        self._note_scalars(graph.inputs)

    def run(self, exprs: list[Expr]) -> _Findings:
        analysis = self._analysis
        for number, expr in enumerate(exprs):
            op, version = _op_of(expr), analysis.facts.version
            if op is scalars.guard and not expr.kept and analysis.decide(expr.named_args["condition"]):
                self._found.guards.append(number)
                continue
            analysis.step(expr)
            if analysis.failure:
                break
            enforces_nothing = analysis.facts.version == version
            if op in _ARITHMETIC and not expr.kept:
                self._share(expr.outputs[0])
            elif op in _MAY_DO_NOTHING and enforces_nothing and self._does_nothing(expr):
                self._found.copies[self._numbers[expr.outputs[0]]] = self._numbers[expr.inputs[0]]
            else:
                self._note_scalars(expr.outputs)
        return self._found

    def _key(self, node: Node) -> Hashable:
        return sort_key(self._analysis.value(node))

    def _note_scalars(self, nodes: list[Node]) -> None:
        for node in nodes:
            if type(node) is SizeNode:
                self._scalars.append(node)
                self._by_value.setdefault(self._key(node), node)

    def _share(self, node: Node) -> None:
        if self._version != self._analysis.facts.version:
            self._version = self._analysis.facts.version
            for earlier in self._scalars[-_MAX_REVISITS:]:
                self._by_value.setdefault(self._key(earlier), earlier)
        if type(value := self._analysis.value(node)) is int:
            self._found.numbers[self._numbers[node]] = value
        if (same := self._by_value.get(self._key(node))) is not None:
            self._found.copies[self._numbers[node]] = self._numbers[same]
        else:
            self._note_scalars([node])

    def _does_nothing(self, expr: Expr) -> bool:
        """Whether a view gives its input as it is, and never fails."""
        source, result, facts = expr.inputs[0], expr.outputs[0], self._analysis.facts
        before, after, arguments = self._analysis.value(source), self._analysis.value(result), expr.named_args
        if expr.kept or before != after or not types.admits(result.type, source.type):
            return False
        if source in self._results and result in self._results:  # two results stay two values
            return False
        if _op_of(expr) is indexing.slice_:
            return (rules.static(arguments["step"]) or 0) > 0
        given = [self._analysis.value(size) for size in arguments["shape"]]
        others = [size for size in given if size != -1]
        return -1 not in given or all(facts.holds("ne", size, 0) for size in others)  # or -1 could be anything


def _rewrite(graph: InternalGraph, exprs: list[Expr], nodes: list[Node], found: _Findings) -> None:
    for number in found.guards:
        graph.erase(exprs[number])
    values = {nodes[number]: value for number, value in found.numbers.items()}
    for user in {user: None for node in values for user, _ in node.uses}:
        if isinstance(user, Call) and user.kind is Kind.OP_CALL:
            _give_numbers(graph, user, values)
    for old, new in reversed(found.copies.items()):  # last first, since a copy's source may be a copy itself
        graph.replace_all_uses(nodes[old], nodes[new])
        graph.erase(nodes[old].expr)
    for expr in reversed(exprs):
        if expr.parent and _op_of(expr) in _ARITHMETIC and not expr.kept and not expr.outputs[0].uses:
            graph.erase(expr)


def _give_numbers(graph: InternalGraph, call: Call, values: dict[Node, int]) -> None:
    """Put numbers in the place of Nodes among an op's arguments, unless it takes them only during a run."""
    op = call.op
    if op is None or op.has_subgraphs or op is scalars.guard:
        return
    try:
        args = op.bind(call.bound_args([values.get(node, node) for node in call.inputs]), {})
        results = op.infer(args)
    except OpError:
        return
    if all(map(types.compatible, results, [node.type for node in call.outputs])):
        call.args_spec, inputs = Builder(graph).op_spec(op, args)
        call.set_inputs(inputs)
