"""The verifier: everything that a well-formed model promises, checked from scratch."""

from __future__ import annotations

from tracedmodule.errors import GraphError
from tracedmodule.graph import pytree
from tracedmodule.graph.expr import Expr, GetAttr, Input
from tracedmodule.graph.internal_graph import InternalGraph
from tracedmodule.graph.module_base import MAX_EXPRS, Owner, all_modules
from tracedmodule.graph.nodes import ModuleNode, Node
from tracedmodule.graph.printer import printable
from tracedmodule.graph.pytree import MAX_NESTING
from tracedmodule.ops import types
from tracedmodule.ops.types import ModuleType


def graphs_in_order(modules: list[Owner]) -> list[InternalGraph]:
    """The graphs of these modules, each after those that it calls. Calls that loop or exceed a limit are refused."""
    measures: dict[InternalGraph, tuple[int, int] | None] = {}  # Exprs once calls are expanded, and levels of calls
    ordered = []

    def measure(graph: InternalGraph, depth: int) -> tuple[int, int]:
        if graph not in measures and depth <= MAX_NESTING:
            measures[graph] = None
            count, levels = len(graph.body), 0
            for expr in graph.body.snapshot():
                for called in expr.subgraphs:
                    below = measure(called, depth + 1)
                    count, levels = count + below[0], max(levels, below[1] + 1)
            measures[graph] = count, levels
            ordered.append(graph)
        found = measures.get(graph, (0, MAX_NESTING))
        if found is None:
            raise GraphError(f"{printable(graph.qualname)} calls itself")
        if depth + found[1] > MAX_NESTING:
            raise GraphError(f"calls are nested deeper than the limit of {MAX_NESTING}")
        if found[0] > MAX_EXPRS:
            raise GraphError(f"the model has more than the limit of {MAX_EXPRS:,} Exprs once calls are expanded")
        return found

    for module in modules:
        for graph in module._graphs:
            measure(graph, 0)
    return ordered


def _check_edges(graph: InternalGraph) -> None:
    """Order, names, uses and each Expr's form. `__setstate__` derives or checks these; only an edit can break them."""
    uses: dict[Node, int] = dict.fromkeys(graph._inputs, 0)
    order = 0
    for expr in (*graph.body.snapshot(), graph.return_expr):
        if expr.parent is not graph or expr.order <= order:
            raise GraphError(f"`{expr}` is out of place")
        order = expr.order
        expr._check_form()
        for slot, node in enumerate(expr._inputs):
            if node not in uses or (expr, slot) not in node._uses:
                raise GraphError(f"`{expr}` uses {node!r}, which no earlier Expr of its graph makes")
            uses[node] += 1
        for node in expr._outputs:
            uses[node] = 0
    for node, count in uses.items():
        if count != len(node._uses) or graph.names.get(node._name) is not node:
            raise GraphError(f"the users or the name of {node!r} are not as recorded")
    if len(graph.names) != len(uses):
        raise GraphError("a name belongs to no Node of the graph")


def _check_form(graph: InternalGraph) -> None:
    """All that can be checked without looking at types or at other graphs."""
    exprs, signature, inputs, outputs = graph.body.snapshot(), graph.signature, graph._inputs, graph.outputs
    if [isinstance(node, ModuleNode) for node in (*inputs, *outputs)] != [True] + [False] * (len(inputs + outputs) - 1):
        raise GraphError("the first input, and no other input or output, must be a module")
    pytree.check_slots(signature.arguments, len(inputs) - 1, "the signature", hidden=True)
    pytree.check_slots(signature.result, len(outputs), "the result", hidden=True)
    pytree.check_slots(signature.defaults, 0, "the defaults", hidden=False)
    if state := signature.state:
        has_inputs = pytree.slot_count(signature.arguments) + len(state.reads) < len(inputs)
        if not has_inputs or pytree.slot_count(signature.result) + len(state.writes) > len(outputs):
            raise GraphError("the graph lacks an input or an output for its state")
    if len(set(signature.positional)) != len(signature.positional):
        raise GraphError("two parameters have one name")
    depths: dict[Expr, int] = {}
    for expr in exprs:
        if type(expr) is GetAttr:
            depths[expr] = depth = 1 + (depths.get(expr._inputs[0].expr, 0) if expr._inputs else 0)
            if depth > MAX_NESTING + 1:
                raise GraphError(f"attributes are nested deeper than the limit of {MAX_NESTING}")
        elif type(expr) is Input:
            raise GraphError(f"`{expr}` is out of place")


def _follows(expr: Expr, nodes: set[Node]) -> bool:
    """Whether an Expr takes one of these Nodes, or calls a graph that returns one."""
    returned = [node for called in expr.subgraphs for node in called.outputs]
    return not nodes.isdisjoint([*expr._inputs, *returned])


def _check_types(graph: InternalGraph, passed: set[object], repaired: set[Node] | None = None) -> None:
    """Check each Expr's outputs against its inputs.

    A type may say more than inference can find, as an importer's does. `passed` collects what need not be checked
    again, since a loaded model's repeated layers share their Exprs' specs. Given `repaired`, a Node that
    disagrees takes the inferred type and joins that set, as does all that is computed from it.
    """
    try:
        for expr in (graph._inputs[0].expr, *graph.body.snapshot()):
            stale = repaired and _follows(expr, repaired)
            key = None if stale else expr._typing()
            if key in passed:
                continue
            inferred = expr.infer_types()
            if len(inferred) != len(expr._outputs):
                raise GraphError(f"it gives {len(inferred)} results, not {len(expr._outputs)}")
            for index, node in enumerate(expr._outputs):
                found = inferred[index]
                if type(found) is ModuleType and type(node) is ModuleNode:
                    node.type = found
                elif stale or (found is not node.type and not types.compatible(node.type, found)):
                    if repaired is None or type(found) is not type(node.type):
                        raise GraphError(f"{node.name} is {found}, not {node.type}")
                    repaired.add(node)
                    node.type, node._example, key = found, None, None
            if key:
                passed.add(key)
    except GraphError as error:
        raise GraphError(f"in {printable(graph.qualname)}, `{expr}`: {printable(str(error))}") from error


def verify_graph(graph: InternalGraph) -> None:
    """Raise `GraphError` unless this one graph is well formed and well typed."""
    _check_edges(graph)
    _check_form(graph)
    _check_types(graph, set())


def verify_form(modules: list[Owner]) -> None:
    """What a loader checks first, of modules as `all_modules` orders them. Old ops may still be among the calls."""
    for module in modules:
        for graph in module._graphs:
            _check_form(graph)


def verify_types(modules: list[Owner], *, repair: bool = False) -> None:
    """What a loader checks once all calls are of today's versions."""
    passed: set[object] = set()
    repaired: set[Node] | None = set() if repair else None
    for graph in graphs_in_order(modules):
        _check_types(graph, passed, repaired)


def verify(root: Owner, *, repair: bool = False) -> list[Owner]:
    """Raise `GraphError` unless the whole model is well formed, well typed and within the limits.

    With `repair`, types follow any weight or child that was replaced. Returns all the model's modules.
    """
    modules = all_modules(root)
    for graph in (graph for module in modules for graph in module._graphs):
        _check_edges(graph)
    verify_form(modules)
    verify_types(modules, repair=repair)
    return modules
