"""Whether a site can be edited: what flows round it, and what is computed from it."""

from __future__ import annotations

from tracedmodule.editing.sites import Side
from tracedmodule.graph import pytree, search
from tracedmodule.graph.calls import Call, CallMethod
from tracedmodule.graph.nodes import Node, TensorNode
from tracedmodule.nn import Dropout, Flatten, Identity
from tracedmodule.ops import types
from tracedmodule.runtime.flatten import Chain


def _memory(node: Node) -> Node:
    """The earliest Node of its graph that this one is, or is a view of."""
    while True:
        expr = node.expr
        if isinstance(expr, Call) and expr.op and expr.op.view:
            node = expr.inputs[0]
        elif search.is_call_module(expr, (Dropout, Flatten, Identity)):
            node = expr.inputs[1]
        elif isinstance(expr, CallMethod) and (graph := expr.graph):
            inner = [_memory(output) for output in expr.graph_results(graph, graph.outputs)]
            source = inner[expr.outputs.index(node)]
            if source not in graph.inputs:
                return expr.outputs[inner.index(source)]
            node = expr.inputs[expr.input_slots()[graph.inputs.index(source) - 1]]
        else:
            return node


def _is_own(port: Node) -> bool:
    """Whether a tensor flowed here in the original model too."""
    return isinstance(port, TensorNode) and port not in port.top_graph.added_ports


def bypass(chain: Chain, side: Side, index: int) -> str | None:
    """How a value gets past a port, so that an edit there might not do what a hook on the original does."""
    if not chain or not (graph := chain[-1].graph):
        return None
    call = chain[-1]
    first_escape = 0 if graph.bypassed else pytree.slot_count(call.result_spec)
    escapes = [node for node in call.outputs[first_escape:] if _is_own(node)]
    if side == "output":
        if any(_memory(node) is _memory(call.outputs[index]) for node in escapes):
            return "it also leaves the module by another way, such as through memory that is written in place"
        return None
    given = [call.inputs[slot] for slot in call.input_slots()]
    if any(
        types.compatible(node.type, given[index].type) or _memory(node) is _memory(given[index]) for node in escapes
    ):
        return "it may be written in place, and read again outside the module"
    declared, inputs = pytree.slot_count(graph.signature.arguments), graph.inputs[1:]
    for other, port in enumerate(inputs):
        if other != index and _is_own(port) and _memory(given[other]) is _memory(given[index]):
            if other >= declared:
                return "the module also gets it by another way than its arguments"
            if graph.signature.refusal and not (port.uses and inputs[index].uses):
                return "the module was traced with this one tensor as several of its arguments"
    return None


def only_returned(chain: Chain, index: int) -> bool:
    """Whether the model does nothing with an output of a site but return it."""
    nodes = [chain[-1].outputs[index]] if chain else []
    for depth in reversed(range(len(chain))):
        holder = chain[depth].top_graph
        if any(user is not holder.return_expr for node in nodes for user, _ in node.uses):
            return False
        if depth:
            caller = chain[depth - 1]
            pairs = zip(caller.graph_results(holder, holder.outputs), caller.outputs, strict=True)
            nodes = [outer for inner, outer in pairs if inner in nodes]
    return True
