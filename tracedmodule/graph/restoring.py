"""Making a graph's Exprs and Nodes from its state."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tracedmodule.errors import FormatError
from tracedmodule.graph.calls import Apply, CallFunction, CallMethod
from tracedmodule.graph.expr import Constant, Expr, GetAttr, Input
from tracedmodule.graph.nodes import Node
from tracedmodule.graph.states import GraphState

if TYPE_CHECKING:
    from tracedmodule.graph.internal_graph import InternalGraph

EXPR_CLASSES: dict[str, type[Expr]] = {
    cls.__name__: cls for cls in (Input, Constant, GetAttr, CallMethod, CallFunction, Apply)
}


def expr_from_state(state: Any) -> Expr:
    """An Expr that is in no graph. The loader gives it to `connect` in the place of its state, as often as needed."""
    cls = EXPR_CLASSES.get(state.get("kind")) if type(state) is dict else None  # type: ignore[arg-type]
    if cls is None:
        raise FormatError("an Expr is of no known kind")
    expr = object.__new__(cls)
    expr.__setstate__(state)
    return expr


def connect(graph: InternalGraph, state: GraphState) -> tuple[list[Expr], list[Node], list[Node]]:
    """The state's Exprs, with every edge in place; all their Nodes; and those that the graph returns."""
    ids, names, operands = state["node_ids"], state["node_names"], state["operands"]
    if not len(set(ids)) == len(ids) == len(names) == len(set(names)):
        raise FormatError("the Nodes of a graph do not each have an id and a name of their own")
    if min([0, *operands, *state["outputs"]]) < 0 or len(state["exprs"]) != len(state["expr_ids"]):
        raise FormatError("a graph has a negative place, or has not one id for each Expr")
    exprs: list[Expr] = []
    nodes: list[Node] = []
    taken = 0
    try:
        for given, id in zip(state["exprs"], state["expr_ids"], strict=True):
            original: Any = expr_from_state(given) if type(given) is dict else given
            expr = original._copy()
            expr.id, expr.parent, expr.order, expr._inputs, expr._outputs = id, graph, 0, [], []
            for slot in original._inputs:
                node = nodes[operands[taken]]
                node._uses[expr, slot] = None
                expr._inputs.append(node)
                taken += 1
            for like in original._outputs:
                node = type(like)(expr, like.type, names[len(nodes)], ids[len(nodes)], like._example)
                expr._outputs.append(node)
                nodes.append(node)
            exprs.append(expr)
        outputs = [nodes[place] for place in state["outputs"]]
    except IndexError:
        raise FormatError("a Node is used before any Expr makes it, or a graph lists too few") from None
    if taken != len(operands) or len(nodes) != len(names):
        raise FormatError("a graph lists more Nodes or operands than its Exprs have")
    return exprs, nodes, outputs
